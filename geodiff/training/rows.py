"""Training data as checked rows, and its split."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from ..model import ScoreModel
from ..noise import Noise
from ..tensors import as_rows, require_rows, take
from .sources import ImageSource, unpack

_DEFAULT_FRACTION, _MOST_HELD_OUT = 0.1, 16_384
_MOST_HELD_OUT_IMAGES = 256
_FEWEST_CALIBRATED, _MOST_CALIBRATED, _CALIBRATED_VALUES = 32, 2048, 2**21
_KEPT_LATENTS = 2**28  # values; up to this many are encoded once, not at every visit


@dataclass
class Rows:
    """Points with their conditions and weights, row for row."""

    points: Tensor
    conditions: Tensor | None
    weights: Tensor

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Tensor | slice) -> "Rows":
        return Rows(self.points[rows], take(self.conditions, rows), self.weights[rows])

    def loaded(self) -> "Rows":
        return self

    def some(self) -> "Rows":
        """Enough rows to calibrate on."""
        return self

    def evidence(self) -> Iterator[Tensor | None]:
        """What tells these rows from any others."""
        yield from (self.points, self.conditions, self.weights)

    def to(self, device: torch.device) -> "Rows":
        conditions = None if self.conditions is None else self.conditions.to(device)
        return Rows(self.points.to(device), conditions, self.weights.to(device))

    def encoded(self, model: ScoreModel) -> "Rows":
        """In the model's units, on its device."""
        points, conditions = model.compress(self.points, self.conditions)
        return Rows(model.encode(points), conditions, self.weights).to(model.device)


@dataclass
class StreamedRows:
    """Images that are read when they are needed, so that they may be more than memory holds."""

    source: ImageSource
    places: Tensor
    weights: Tensor
    model: ScoreModel | None = None  # which encodes them as they are read

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Tensor | slice) -> "StreamedRows":
        own = rows.cpu() if isinstance(rows, Tensor) else rows
        return replace(self, places=self.places[own], weights=self.weights[rows])

    def loaded(self) -> Rows:
        rows = Rows(*self.source.read(self.places), self.weights)
        return rows if self.model is None else rows.encoded(self.model)

    def some(self, most: int | None = None) -> Rows:
        most = most or min(
            max(_FEWEST_CALIBRATED, _CALIBRATED_VALUES // self.source.size), _MOST_CALIBRATED
        )
        return self[Noise.seeded(0).permutation(len(self))[:most].sort().values].loaded()

    def evidence(self) -> Iterator[Tensor | None]:
        """All of an array. Of a `Dataset`, some items, unless it gives new ones each time."""
        yield from (self.places, self.weights)
        if not self.source.is_dataset:
            for rows in self.places.argsort().split(1 + _CALIBRATED_VALUES // self.source.size):
                yield from self[rows].loaded().evidence()
        elif _alike(first := self.some(), self.some()):
            yield from first.evidence()

    def to(self, device: torch.device) -> "StreamedRows":
        return replace(self, weights=self.weights.to(device))

    def encoded(self, model: ScoreModel) -> "AnyRows":
        rows = replace(self.to(model.device), model=model)
        if model.latents is None or len(self) * model.sde.domain.dim > _KEPT_LATENTS:
            return rows
        if self.source.is_dataset:  # which may give something new each time
            return rows
        parts = [rows[chunk].loaded() for chunk in model.chunks(len(rows))]
        given = [part.conditions for part in parts if part.conditions is not None]
        points = torch.cat([part.points for part in parts])
        return Rows(points, torch.cat(given) if given else None, rows.weights)


AnyRows = Rows | StreamedRows


def as_training_rows(
    model: ScoreModel, name: str, data: Any, condition: Any = None, weights: Any = None
) -> AnyRows:
    """Check the data, and drop the rows of weight zero."""
    if isinstance(data, Dataset):
        if isinstance(data, IterableDataset) or not hasattr(data, "__len__"):
            raise TypeError(f"{name} must be a Dataset with a length and an index")
        if not len(data):
            raise ValueError(f"{name} is empty")
    if ImageSource.suits(model, data):
        source = ImageSource(model, name, data, condition)
        weights = _checked_weights(weights, len(data), name)
        return StreamedRows(source, torch.arange(len(data)), weights)[weights > 0]
    if isinstance(data, Dataset):
        items = [data[row] for row in range(len(data))]  # type: ignore[arg-type]
        data, condition = unpack(items, condition, model.condition is not None)
    points, conditions, _ = model.check(data, condition, name)
    weights = _checked_weights(weights, len(points), name)
    conditions = None if conditions is None else conditions.detach().cpu()
    return Rows(points.detach().cpu(), conditions, weights)[weights > 0]


def _checked_weights(weights: Any, count: int, name: str) -> Tensor:
    if not count:
        raise ValueError(f"{name} is empty")
    if weights is None:
        weights = torch.ones(count)
    weights = as_rows(weights, (), f"the weights of {name}")[0].detach().cpu().double()
    if len(weights) != count:
        raise ValueError(f"{name} has {count} points but {len(weights)} weights")
    require_rows(weights >= 0, weights, f"the weights of {name}", "is negative")
    if not weights.any():
        raise ValueError(f"the weights of {name} are all zero")
    return weights


def split(
    model: ScoreModel, rows: AnyRows, validation: Any, seed: int | None
) -> tuple[AnyRows, Rows | None]:
    """The rows to train on and the rows to hold out, as `fit`'s `validation` asks."""
    if validation is None:
        count = min(round(_DEFAULT_FRACTION * len(rows)), _MOST_HELD_OUT)
    elif isinstance(validation, numbers.Real):
        if not 0 <= float(validation) < 1:
            raise ValueError(f"validation must be a fraction from 0 to below 1, got {validation}")
        count = max(round(float(validation) * len(rows)), int(float(validation) > 0))
    else:
        parts = validation if isinstance(validation, tuple) else (validation,)
        return rows, _in_memory(as_training_rows(model, "validation", *parts))
    if isinstance(rows, StreamedRows):  # any more would be neither judged on nor trained on
        count = min(count, _MOST_HELD_OUT_IMAGES)
    order = Noise.seeded(seed).permutation(len(rows))
    held = order[~_indispensable(rows)[order]][:count]
    trained = order[~torch.isin(order, held)]
    origins = rows.source.origins if isinstance(rows, StreamedRows) else None
    if isinstance(rows, StreamedRows) and origins is not None and count:
        # Crops of one picture must not fall on both sides.
        origins = origins[rows.places]
        pictures = origins.unique()
        chosen = pictures[Noise.seeded(seed).permutation(len(pictures))]
        share = _DEFAULT_FRACTION if validation is None else float(validation)
        apart = torch.isin(origins[order], chosen[: min(round(share * len(pictures)), count)])
        held, trained = order[apart][:count], order[~apart]
    if len(held) and len(trained) < 2:
        raise ValueError(
            f"validation={validation} leaves too few of {len(rows)} points to train on"
        )
    return (rows[trained], _in_memory(rows[held])) if len(held) else (rows, None)


def _alike(first: Rows, second: Rows) -> bool:
    pairs = zip(first.evidence(), second.evidence(), strict=True)
    return all(a is None or b is None or torch.equal(a, b) for a, b in pairs)


def _in_memory(rows: AnyRows) -> Rows:
    return rows if isinstance(rows, Rows) else rows.some(_MOST_HELD_OUT_IMAGES)


def _indispensable(rows: AnyRows) -> Tensor:
    """Rows that carry much of the weight, and one of each class."""
    needed = rows.weights > 10 * rows.weights.mean()
    if (
        isinstance(rows, Rows)
        and rows.conditions is not None
        and not rows.conditions.is_floating_point()
    ):
        needed[np.unique(rows.conditions.numpy(), axis=0, return_index=True)[1]] = True
    return needed
