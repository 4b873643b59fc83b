"""How far a model's samples are from turning with what they are made from."""

from typing import Any

import torch

from ..groups import SymmetryGroup
from ..model import ScoreModel
from ..noise import Noise
from ..symmetry import Frames, action_on
from ..tensors import evaluating


def equivariance_error(
    model: ScoreModel,
    group: SymmetryGroup | None = None,
    *,
    condition: Any = None,
    n: int = 4,
    seed: int = 0,
    **options: Any,
) -> float:
    """The largest gap in any coordinate, in the data's units, between turning first and last.

    With a condition that turns, that is between `sample(condition=g c)` and `g sample(condition=c)`
    for one seed. Otherwise the prior's draw turns, and by default the sampler adds no noise.

    Args:
        group: By default the model's own.
        n: How many samples to compare, if there is no condition.
        options: `sampler`, `steps` and `guidance`, as for `model.sample`.
    """
    group = group or model.symmetry
    if group is None:
        raise ValueError("the model has no symmetry; name the group to test")
    action = action_on(model.domain, group).to(model.device)
    given, _ = model.check_condition(condition, "condition")
    if given is not None and model.condition is not None and model.condition.turns:
        turning = action if given.ndim == 4 else model.condition.action(group).to(model.device)
        orbit = [given, *turning.orbit(given.to(model.device))]
        ends = [model.sample(condition=each, seed=seed, **options) for each in orbit]
    else:
        options = {"sampler": "multistep" if model.sde.gaussian else "rk4"} | options
        features, noise = (
            model.features(model.compress(None, given)[1]),
            Noise.seeded(seed, model.device),
        )
        start = model.sde.sample_prior(n if given is None else len(given), noise, features)
        starts = [start, *Frames(group, model.sde, None).to(model.device).action.orbit(start)]
        with evaluating(model):
            ends = [model.decode(model.run_from(x, features, noise, **options)) for x in starts]
    centre = ends[0].new_tensor(group.centre or 0.0)
    return float((torch.stack(ends[1:]) - centre - action.orbit(ends[0] - centre)).abs().max())
