"""The penalty |s(g x) - g s'(x)|^2, where s' has a running average of the weights."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ..manifolds import State
from ..noise import Noise
from ..sde import Process
from ..tensors import per_row
from .frames import Frames, Hints

_STRENGTH = 20.0  # against the denoising loss
_MEMORY = 0.5  # a longer one holds the weights back, and leaves more error


class Regulariser:
    """Follows a network through training, in `fit` or in any other loop."""

    def __init__(self) -> None:
        self.average: dict[str, Tensor] = {}

    @torch.no_grad()
    def follow(self, network: nn.Module) -> None:
        for name, weight in network.named_parameters():
            self.average[name] = weight.lerp(self.average.get(name, weight).to(weight), _MEMORY)

    def penalty(
        self,
        score: Tensor,
        field: Callable[..., Tensor],
        network: nn.Module,
        frames: Frames,
        process: Process,
        inputs: tuple[State, Tensor, Tensor | None, Hints],
        noise: Noise,
    ) -> Tensor:
        """For each row and dimension, given the `score` that `field` has at `inputs`."""
        (state, t, features, hints), domain = inputs, process.domain
        turn = frames.at_random(len(t), noise)
        with torch.no_grad():
            if hints.estimate is not None:
                hints = hints._replace(estimate=turn.point(hints.estimate))
            averaged = partial(torch.func.functional_call, network, self.average)
            turned = field(
                domain.locate(turn.point(state.x)),
                t,
                turn.condition(features),
                hints,
                lambda *arguments, **options: averaged(arguments, options),
            )
        gap = (score - turn.back(turned)) * per_row(process.resolution(t), score)
        return _STRENGTH * domain.inner(state.x, gap) / domain.dim
