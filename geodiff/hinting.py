"""Fields that tell the network more, or less, than it was given.

Classifier-free guidance hides the condition, and self-conditioning shows an earlier estimate.
"""

import torch
from torch import Tensor

from .manifolds import State
from .noise import Noise
from .sde import Process
from .symmetry import Hints
from .symmetry.frames import HintedField
from .tensors import take, tile


def training_hints(
    field: HintedField,
    process: Process,
    inputs: tuple[State, Tensor, Tensor | None],
    dropout: float,
    self_conditioning: bool,
    noise: Noise,
) -> Hints:
    """Hide the condition at random, and give every other row an estimate from a first pass."""
    state, t, features = inputs
    known = noise.uniform(len(t)) >= dropout if dropout else None
    if not self_conditioning:
        return Hints(None, known)
    estimate, rows = torch.zeros_like(state.x), slice(None, None, 2)
    with torch.no_grad():
        x, given = state.x[rows], take(features, rows)
        score = field(State(x), t[rows], given, Hints(None, take(known, rows)))
        estimate[rows] = process.denoise(x, score, t[rows], given)
    return Hints(estimate, known)


class SamplingField:
    """The field of one run of a sampler, which remembers its last estimate.

    With `guidance` w, the score is the unconditional one plus w times what the condition adds.
    """

    def __init__(
        self,
        field: HintedField,
        process: Process,
        guidance: float,
        self_conditioning: bool,
        estimate: Tensor | None = None,
    ) -> None:
        self.field, self.process = field, process
        self.guidance, self.self_conditioning = guidance, self_conditioning
        self.estimate = estimate if self_conditioning else None

    def __call__(self, state: State, t: Tensor, features: Tensor | None) -> Tensor:
        if self.guidance == 1:
            score = self.field(state, t, features, Hints(self.estimate))
        else:
            rows = torch.arange(2 * len(t), device=t.device)
            hints = Hints(tile(self.estimate, 2), rows >= len(t))
            both = self.field(state.select(rows % len(t)), t.repeat(2), tile(features, 2), hints)
            without, given = both.chunk(2)
            score = without.lerp(given, self.guidance)
        if self.self_conditioning:
            self.estimate = self.process.denoise(state.x, score, t, features).detach()
        return score
