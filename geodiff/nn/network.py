"""What a network may tell the model about itself."""

from typing import Any

import torch
from torch import Tensor, nn

from ..conditions import Condition
from ..extras import is_built_in
from ..groups import ContinuousGroup, SymmetryGroup
from ..manifolds import Domain
from ..summary import Summary


class Network(nn.Module):
    """A base for networks that want more than being called. Any other module gets these defaults.

    Attributes:
        group: One under which the network is equivariant, whatever its weights.
        self_conditioning: Whether it takes `estimate=`, an earlier guess at the clean point.
        learning_rate: The default of `fit`.
        takes_rows_last: Whether points may come with their rows last in memory, which is quicker
            for a few coordinates, but which `view` may refuse.
        stored: Whether `load` built it. What was saved opens, whether or not it `require_suits`.
    """

    group: SymmetryGroup | None = None
    self_conditioning = False
    learning_rate = 0.01
    takes_rows_last = False
    stored = False

    def require_suits(self, domain: Domain, condition: Condition | None) -> None:
        """Raise a `ValueError`, as a model is built, if the network cannot serve it."""

    def calibrate(self, summary: Summary, sigma_min: float) -> None:
        """Take any scale from the training points."""

    @property
    def untrained(self) -> bool:
        """The library's networks tell by their last layer, `exit`, which starts at zero."""
        last = getattr(self, "exit", None)
        known = is_built_in(self) and isinstance(last, nn.Module)
        return known and not any(weight.any() for weight in last.parameters())  # type: ignore[union-attr]

    @property
    def data_variance(self) -> Tensor | float:
        """Of each coordinate of the standardised data, which tells guidance how far to go."""
        return 1.0

    def emphasis(self, sigma: Tensor) -> Tensor | float:
        """The weight of the loss at each row's noise, against a plain error in sigma x score."""
        return 1.0

    def respects(self, group: SymmetryGroup) -> bool:
        """Whether the network's own group holds all of this one."""
        own = self.group
        if own is None or own.matrices.shape[1:] != group.matrices.shape[1:]:
            return False
        gaps = torch.cdist(group.matrices.flatten(1), own.matrices.flatten(1)).amin(1)
        return isinstance(own, ContinuousGroup) or bool((gaps < 1e-4).all())

    def settings(self) -> dict[str, Any] | None:
        """The constructor's arguments as plain data, or None where they hold code."""
        return None
