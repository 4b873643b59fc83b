"""What a conditional model is given beside the noisy point."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .groups import Action, CoordinateAction, PixelAction, SymmetryGroup
from .manifolds import Domain
from .manifolds.checks import require_count, require_unmasked
from .manifolds.layout import is_image
from .robust import fit_asinh, inlier_range, squash
from .tensors import as_rows, per_row, require_rows

_LEAST_MARGIN = 4.0  # standard deviations beyond the values seen, within which a model answers
_MOST_LOG_MARGIN = math.log(1000)
_OUTLIER_FACTOR = 4  # a value within this factor of the outliers seen counts as one of them


class Condition(nn.Module, ABC):
    """Declares a kind of condition, checks users' values and turns them into network input.

    Attributes:
        size: The number of features that the network receives.
        turns: Whether the group moves the features along with the point.
        dropout: How often training hides the condition, so that samples can be guided by it.
        probe_rows: A few training rows, by which a file recognises a condition of your own.
    """

    size: int
    turns = False
    dropout = 0.0
    probe_rows: Tensor | None = None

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
        """Take any scale from the training rows, and note what they cover."""

    def observe(self, rows: Tensor) -> None:
        """Note a batch that is trained on, without waiting for the device."""

    def extend(self, rows: Tensor) -> None:
        """Also cover the rows of a later fit."""
        self.observe(rows)

    def require_seen(self, rows: Tensor, name: str) -> None:
        """Refuse rows of which training has taught the model nothing."""

    def _neutral(self) -> dict[str, Tensor]:
        """Buffers, at the values with which they change nothing and refuse nothing."""
        return {}

    def _register_neutral(self) -> None:
        for name, value in self._neutral().items():
            self.register_buffer(name, value)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """The migration of files that hold no record of the training conditions."""
        neutral = {prefix + name: value for name, value in self._neutral().items()}
        if not neutral.keys() & state.keys():
            state.update(neutral)
        super()._load_from_state_dict(state, prefix, *rest)


class Classes(Condition):
    """A class label: `Classes(3)` takes 0, 1 and 2, and `Classes(["A", "C"])` takes those names.

    The network receives it one-hot. A class that had no rows in training is refused.
    """

    seen: Tensor

    def __init__(self, classes: int | Sequence[str], *, dropout: float = 0.0) -> None:
        super().__init__()
        self._set_dropout(dropout)
        self.names = _as_names(classes).tolist() if np.ndim(classes) else None
        self.size = require_count(
            "the number of classes", classes if self.names is None else len(self.names)
        )
        if self.names and len(set(self.names)) < self.size:
            raise ValueError("the names of the classes must differ; give sorted(set(labels))")
        self._register_neutral()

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

    def calibrate(self, rows: Tensor) -> None:
        self.seen.fill_(False)
        self.observe(rows)

    def observe(self, rows: Tensor) -> None:
        self.seen.index_fill_(0, rows.to(self.seen.device), True)

    def require_seen(self, rows: Tensor, name: str) -> None:
        seen, labels = self.seen.cpu(), np.array(self.names or range(self.size))
        unseen = (~seen[rows.cpu()]).nonzero()[:, 0].tolist()
        if unseen:
            known = np.array2string(labels[seen.numpy()], separator=", ", threshold=20)
            raise ValueError(
                f"row {unseen[0]} of {name} is class {labels[int(rows[unseen[0]])]}, which had "
                f"no rows in training; the classes seen are {known} "
                f"({len(unseen)} of {len(rows)} rows)"
            )

    def settings(self) -> dict[str, Any]:
        return {"classes": self.names or self.size, "dropout": self.dropout}

    def _neutral(self) -> dict[str, Tensor]:
        return {"seen": torch.ones(self.size, dtype=torch.bool)}


def _as_names(labels: Any) -> np.ndarray:
    """Labels as text, in which 2 and 2.0 are one label."""
    array = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    whole = array.dtype.kind == "f" and (array % 1 == 0).all()
    return (array.astype(int) if whole else array).astype(str)


class _Numbers(Condition):
    """Real values, in columns along axis 1. Each is standardised, robustly where it needs that.

    z = (u - shift) / scale, where u is the value, or asinh((value - centre) / width) in a column
    that is skewed or has heavy tails. Outliers have no say in any of these. Beyond a fence round
    the inliers z grows only as log log z, so that no value can swamp the network.

    Attributes:
        seen: The least and the greatest inlier.
        fence: The least and the greatest z that count as near those.
        outliers: The least and the greatest value that was trained on below the fence, and above.
    """

    shift: Tensor
    scale: Tensor
    asinh_centre: Tensor
    asinh_width: Tensor
    seen: Tensor
    fence: Tensor
    outliers: Tensor
    _column: str  # what a message calls one
    _crowding: tuple[float, float]  # `central` and `most`, for `fit_asinh`
    _radial = False  # whether the one column is the length of each row
    _bends = False  # whether any column takes the asinh, which is slow; known without the device

    def _register(self, *shape: int) -> None:
        self.register_buffer("shift", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(shape, dtype=torch.float64))
        self._register_neutral()

    def _neutral(self) -> dict[str, Tensor]:
        endless = torch.full_like(self.shift, math.inf)
        everything = torch.stack([-endless, endless])
        return {
            "asinh_centre": torch.zeros_like(endless),
            "asinh_width": endless,
            "seen": everything,
            "fence": everything.clone(),
            "outliers": torch.stack([-everything] * 2),  # two empty ranges
        }

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._bends = bool(self.asinh_width.isfinite().any())

    @abstractmethod
    def _standardise(self, rows: Tensor) -> None:
        """Set `shift` and `scale` from all of these rows."""

    def calibrate(self, rows: Tensor) -> None:
        self._standardise(rows.double())
        for name, value in self._neutral().items():
            self.get_buffer(name).copy_(value)
        for place, values, inliers in self._inliers(rows):
            centre, width = fit_asinh(inliers, *self._crowding, lengths=self._radial)
            self.asinh_centre[place], self.asinh_width[place] = centre, width
            if width < math.inf or len(inliers) < len(values):
                bent = inliers.astype(float)
                bent = np.arcsinh((bent - centre) / width) if width < math.inf else bent
                if self._radial:
                    self.scale[place] = np.sqrt(np.square(bent).mean() / self.size)
                else:
                    self.shift[place], self.scale[place] = bent.mean(), bent.std()
            self.seen[0, place], self.seen[1, place] = float(inliers.min()), float(inliers.max())
        self._bends = bool(self.asinh_width.isfinite().any())
        self.fence.copy_(self._fence_for(rows))
        self._note_outliers(self._values(rows.detach()))

    def extend(self, rows: Tensor) -> None:
        for place, _, inliers in self._inliers(rows):
            self.seen[0, place].clamp_(max=float(inliers.min()))
            self.seen[1, place].clamp_(min=float(inliers.max()))
        low, high = self._fence_for(rows)
        self.fence[0].clamp_(max=low)
        self.fence[1].clamp_(min=high)
        self._note_outliers(self._values(rows.detach()))

    def observe(self, rows: Tensor) -> None:
        values, pooled = self._values(rows.detach()), [0, *range(2, rows.ndim)]
        self._note_outliers(torch.cat([values.amin(pooled, True), values.amax(pooled, True)]))

    def _note_outliers(self, values: Tensor) -> None:
        values = values.to(self.shift)
        z, pooled = self._z(values), [0, *range(2, values.ndim)]
        sides = z < self.fence[0], z > self.fence[1]
        for (low, high), beyond in zip(self.outliers, sides, strict=True):
            low.clamp_(max=values.where(beyond, math.inf).amin(pooled).view_as(low))
            high.clamp_(min=values.where(beyond, -math.inf).amax(pooled).view_as(high))

    def encode(self, rows: Tensor) -> Tensor:
        values = self._values(rows)
        z = squash(self._z(values), *self.fence)
        # Changing only a vector's length commutes with every group.
        return rows / self.scale * (z / (values / self.scale)) if self._radial else z

    def require_seen(self, rows: Tensor, name: str) -> None:
        values = self._values(rows.detach().to(self.shift))
        z = self._z(values)
        known, middle = z == z.clamp(*self.fence), self.seen.mean(0)
        for low, high in self.outliers - middle:
            least = torch.minimum(low * _OUTLIER_FACTOR, low / _OUTLIER_FACTOR)
            most = torch.maximum(high * _OUTLIER_FACTOR, high / _OUTLIER_FACTOR)
            known |= (values >= middle + least) & (values <= middle + most)
        if not known.all():
            bad = ~known.flatten(1).all(1)
            place = np.unravel_index(int(known.flatten().byte().argmin()), known.shape)
            low, high = self.seen[:, place[1]].flatten().tolist()
            where = "a length of" if self._radial else f"in {self._column} {place[1]} the value"
            raise ValueError(
                f"row {place[0]} of {name} has {where} {float(values[place]):.6g}, far outside the "
                f"range seen in training, {low:.6g} to {high:.6g} ({int(bad.sum())} of {len(rows)} "
                "rows). Check its units, or fit on such conditions too"
            )

    def _values(self, rows: Tensor) -> Tensor:
        if not self._radial:
            return rows
        return rows.to(self.shift).norm(dim=1, keepdim=True).clamp(min=1e-30).expand_as(rows)

    def _z(self, values: Tensor) -> Tensor:
        if self._bends:
            bent = ((values - self.asinh_centre) / self.asinh_width).asinh()
            values = bent.where(self.asinh_width.isfinite(), values)
        return (values - self.shift) / self.scale

    def _inliers(self, rows: Tensor) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Each column's place in the buffers, its values, and those that are no outliers."""
        columns = self._values(rows.detach()).cpu().transpose(0, 1)
        for place in [slice(None)] if self._radial else range(self.size):
            values = columns[0 if self._radial else place].flatten().numpy()
            low, high = inlier_range(values, lengths=self._radial)
            yield place, values, values[(values >= low) & (values <= high)]

    def _fence_for(self, rows: Tensor) -> Tensor:
        """Fresh draws reach further past `seen` if the tails are heavy, or the rows were few."""
        low, high = self._z(self.seen)
        reach = (high - low) / 2
        margin = (1.5 * (reach - 2).relu() ** 2).minimum(6 * reach).clamp(min=_LEAST_MARGIN)
        margin *= 1 + 20 / rows[:, 0].numel() ** 0.5
        margin = margin.where(
            self.asinh_width.isinf(), margin.minimum(_MOST_LOG_MARGIN / self.scale)
        )
        return torch.stack([low - margin, high + margin])


class Vector(_Numbers):
    """`size` real numbers, in any units. The network receives them standardised.

    Outliers, sentinels and skew do no harm. A value far outside those of training is refused.
    With `turns=True` they are a direction or displacement, which the group turns with the point.

    Attributes:
        vetted: Whether the model's owner keeps the values within bounds, as a planner does. They
            are then only shifted and scaled, and none is refused.
    """

    vetted = False
    _column, _crowding = "column", (0.5, 0.93)  # a normal law has 0.74

    def __init__(self, size: int, *, turns: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        self._set_dropout(dropout)
        self.size = require_count("the size of a Vector condition", size)
        self.turns = self._radial = turns
        self._register(size)

    def check(self, values: Any, name: str) -> tuple[Tensor, torch.Size]:
        return as_rows(values, (self.size,), name)

    def calibrate(self, rows: Tensor) -> None:
        if self.vetted:
            self._standardise(rows.double())
        else:
            super().calibrate(rows)

    def _standardise(self, rows: Tensor) -> None:
        if self.turns:
            scale = rows.square().mean().sqrt()
        else:
            self.shift.copy_(rows.mean(0))
            scale = rows.std(0, correction=0) * (rows != rows[0]).any(0)
        self.scale.copy_(torch.where(scale > 0, scale, 1))

    def settings(self) -> dict[str, Any]:
        return {"size": self.size, "turns": self.turns, "dropout": self.dropout}


class Image(_Numbers):
    """A picture of the data's height and width, in any units. Each channel is standardised.

    Hot pixels do no harm. A value far outside those of training is refused.

    Args:
        channels: By default as many as the data has.
        turns: Whether the group turns it with the data.
    """

    shape: tuple[int, ...]
    _column, _crowding = "channel", (0.98, 0.5)  # most of a picture may be flat background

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
        self._register(self.size, 1, 1)

    def action(self, group: SymmetryGroup) -> Action:
        return PixelAction(group, *self._pixels)

    def check(self, values: Any, name: str) -> tuple[Tensor, torch.Size]:
        try:
            return as_rows(values, self.shape, name)
        except ValueError as error:
            error.add_note("For a picture that is larger than the model's, use images.translate.")
            raise

    def _standardise(self, rows: Tensor) -> None:
        scale, shift = torch.std_mean(rows, (0, 2, 3), correction=0)
        self.shift.copy_(shift[:, None, None])
        self.scale.copy_(scale.where(scale > 1e-9 * shift.abs(), 1)[:, None, None])

    def settings(self) -> dict[str, Any]:
        return {"channels": self.channels, "turns": self.turns, "dropout": self.dropout}
