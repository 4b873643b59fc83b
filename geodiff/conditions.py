"""What a conditional model is given beside the noisy point."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .groups import Action, CoordinateAction, PixelAction, SymmetryGroup
from .manifolds import Domain
from .manifolds.checks import require_count, require_unmasked
from .manifolds.layout import is_image
from .tensors import as_rows, per_row, require_rows


class Condition(nn.Module, ABC):
    """Declares a kind of condition, checks users' values and turns them into network input.

    Attributes:
        size: The number of features that the network receives.
        turns: Whether the group moves the features along with the point.
        dropout: How often training hides the condition, so that samples can be guided by it.
    """

    size: int
    turns = False
    dropout = 0.0

    def on(self, domain: Domain) -> Self:
        """A copy for one model, to hold its calibration."""
        return copy.deepcopy(self)

    @property
    def network_size(self) -> int:
        """`size`, and with dropout one more feature that says whether the rest are known."""
        return self.size + bool(self.dropout)

    def action(self, group: SymmetryGroup) -> Action:
        """How the group moves the features, if they turn."""
        return CoordinateAction(group, self.size)

    def hide(self, features: Tensor, known: Tensor | None) -> Tensor:
        """What the network receives: nothing of the rows that are not `known`."""
        if not self.dropout:
            return features
        features = torch.cat([features, torch.ones_like(features[:, :1])], 1)
        return features if known is None else features * per_row(known, features)

    def _set_dropout(self, dropout: float) -> None:
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must lie from 0 to below 1, got {dropout!r}")
        self.dropout = dropout

    @abstractmethod
    def check(self, values: Any, name: str) -> tuple[Tensor, torch.Size]:
        """Valid conditions, one a row, and the batch shape that they came in."""

    @abstractmethod
    def encode(self, rows: Tensor) -> Tensor:
        """Checked rows as (rows, size) features."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""

    def calibrate(self, rows: Tensor) -> None:
        """Take any scale from the training rows."""


class Classes(Condition):
    """A class label: `Classes(3)` takes 0, 1 and 2, and `Classes(["A", "C"])` takes those names.

    The network receives it one-hot.
    """

    def __init__(self, classes: int | Sequence[str], *, dropout: float = 0.0) -> None:
        super().__init__()
        self._set_dropout(dropout)
        self.names = _as_names(classes).tolist() if np.ndim(classes) else None
        self.size = require_count(
            "the number of classes", classes if self.names is None else len(self.names)
        )
        if self.names and len(set(self.names)) < self.size:
            raise ValueError("the names of the classes must differ; give sorted(set(labels))")

    def check(self, values: Any, name: str) -> tuple[Tensor, torch.Size]:
        if self.names:
            require_unmasked(values, name)
            given = _as_names(values)
            places = {label: place for place, label in enumerate(self.names)}
            for row, label in enumerate(given.flat):
                if label not in places:
                    raise ValueError(f"row {row} of {name}, '{label}', is not one of {self.names}")
            values = np.reshape([places[label] for label in given.flat], given.shape)
        rows, batch = as_rows(values, (), name)
        known = (rows == rows.round()) & (rows >= 0) & (rows < self.size)
        require_rows(known, rows, name, f"is not a class from 0 to {self.size - 1}")
        return rows.long(), batch

    def encode(self, rows: Tensor) -> Tensor:
        return rows[:, None] == torch.arange(self.size, device=rows.device)

    def settings(self) -> dict[str, Any]:
        return {"classes": self.names or self.size, "dropout": self.dropout}


def _as_names(labels: Any) -> np.ndarray:
    """Labels as text, in which 2 and 2.0 are one label."""
    array = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    whole = array.dtype.kind == "f" and (array % 1 == 0).all()
    return (array.astype(int) if whole else array).astype(str)


class Vector(Condition):
    """`size` real numbers, in any units. The network receives them standardised.

    With `turns=True` they are a direction or displacement, which the group turns with the point.
    """

    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, *, turns: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        self._set_dropout(dropout)
        self.size = require_count("the size of a Vector condition", size)
        self.turns = turns
        self.register_buffer("shift", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(size, dtype=torch.float64))

    def check(self, values: Any, name: str) -> tuple[Tensor, torch.Size]:
        return as_rows(values, (self.size,), name)

    def calibrate(self, rows: Tensor) -> None:
        rows = rows.double()
        if self.turns:
            scale = rows.square().mean().sqrt()
        else:
            self.shift.copy_(rows.mean(0))
            scale = rows.std(0, correction=0) * (rows != rows[0]).any(0)
        self.scale.copy_(torch.where(scale > 0, scale, 1))

    def encode(self, rows: Tensor) -> Tensor:
        return (rows - self.shift) / self.scale

    def settings(self) -> dict[str, Any]:
        return {"size": self.size, "turns": self.turns, "dropout": self.dropout}


class Image(Condition):
    """A picture of the data's height and width, in any units. Each channel is standardised.

    Args:
        channels: By default as many as the data has.
        turns: Whether the group turns it with the data.
    """

    shape: tuple[int, ...]
    shift: Tensor
    scale: Tensor

    def __init__(
        self, channels: int | None = None, *, turns: bool = True, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self._set_dropout(dropout)
        self.channels = None if channels is None else require_count("channels", channels)
        self.turns = turns

    def on(self, domain: Domain) -> Self:
        if not is_image(domain.layout):
            raise ValueError(
                f"an Image condition needs data of shape (channels, height, width), not {domain!r}"
            )
        bound = super().on(domain)
        bound.shape = (self.channels or domain.shape[0], *domain.shape[1:])
        bound.receive(bound.shape)
        return bound

    def receive(self, shape: tuple[int, ...]) -> None:
        """Take rows of this shape, which an autoencoder may have made of the pictures."""
        self.size, self._pixels = shape[0], shape[1:]
        self.register_buffer("shift", torch.zeros(self.size, 1, 1, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(self.size, 1, 1, dtype=torch.float64))

    def action(self, group: SymmetryGroup) -> Action:
        return PixelAction(group, *self._pixels)

    def check(self, values: Any, name: str) -> tuple[Tensor, torch.Size]:
        try:
            return as_rows(values, self.shape, name)
        except ValueError as error:
            error.add_note("For a picture that is larger than the model's, use images.translate.")
            raise

    def calibrate(self, rows: Tensor) -> None:
        scale, shift = torch.std_mean(rows.double(), (0, 2, 3), correction=0)
        self.shift.copy_(shift[:, None, None])
        self.scale.copy_(scale.where(scale > 1e-9 * shift.abs(), 1)[:, None, None])

    def encode(self, rows: Tensor) -> Tensor:
        return (rows - self.shift) / self.scale

    def settings(self) -> dict[str, Any]:
        return {"channels": self.channels, "turns": self.turns, "dropout": self.dropout}
