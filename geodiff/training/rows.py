"""Training data as checked rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from ..manifolds.layout import FreeVectors, mask_of
from ..model import ScoreModel
from ..noise import Noise
from ..tensors import as_rows, as_tensor, require_rows, take
from .sources import FARTHEST, ImageSource, pair_hashes, typical_size, unpack

_FEWEST_CALIBRATED, _MOST_CALIBRATED, _CALIBRATED_VALUES = 32, 2048, 2**21
_KEPT_LATENTS = 2**28  # values; up to this many are encoded once, not at every visit


@dataclass
class Rows:
    """Points with their conditions and weights, row for row."""

    points: Tensor
    conditions: Tensor | None
    weights: Tensor
    hashes: Tensor | None = None  # of each point and of its condition, if copies are to be found

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Tensor | slice) -> "Rows":
        conditions, hashes = take(self.conditions, rows), take(self.hashes, rows)
        return Rows(self.points[rows], conditions, self.weights[rows], hashes)

    def loaded(self) -> "Rows":
        return self

    def some(self) -> "Rows":
        """Enough rows to calibrate on."""
        return self

    def evidence(self) -> Iterator[Tensor | None]:
        """What tells these rows from any others."""
        yield from (self.points, self.conditions, self.weights)

    def to(self, device: torch.device) -> "Rows":
        conditions, hashes = (
            None if each is None else each.to(device) for each in (self.conditions, self.hashes)
        )
        return Rows(self.points.to(device), conditions, self.weights.to(device), hashes)

    def encoded(self, model: ScoreModel) -> "Rows":
        """In the model's units, on its device."""
        points, conditions = model.compress(self.points, self.conditions)
        return replace(self, points=model.encode(points), conditions=conditions).to(model.device)


@dataclass
class StreamedRows:
    """Images that are read when they are needed, so that they may be more than memory holds."""

    source: ImageSource
    places: Tensor
    weights: Tensor
    hashes: Tensor | None = None
    model: ScoreModel | None = None  # which encodes them as they are read

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Tensor | slice) -> "StreamedRows":
        own = rows.cpu() if isinstance(rows, Tensor) else rows
        places, hashes = self.places[own], take(self.hashes, own)
        return replace(self, places=places, weights=self.weights[rows], hashes=hashes)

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
    model: ScoreModel,
    name: str,
    data: Any,
    condition: Any = None,
    weights: Any = None,
    *,
    recurring: bool = False,
) -> AnyRows:
    """Check the data, and drop the rows of weight zero. `recurring` rows get no hashes."""
    if isinstance(data, Dataset):
        if isinstance(data, IterableDataset) or not hasattr(data, "__len__"):
            raise TypeError(f"{name} must be a Dataset with a length and an index")
        if not len(data):
            raise ValueError(f"{name} is empty")
    if ImageSource.suits(model, data):
        source = ImageSource(model, name, data, condition, recurring)
        weights = _checked_weights(weights, len(data), name)
        return StreamedRows(source, torch.arange(len(data)), weights, source.hashes)[weights > 0]
    if isinstance(data, Dataset):
        items = [data[row] for row in range(len(data))]  # type: ignore[arg-type]
        data, condition = unpack(items, condition, model.condition is not None, name)
    data = as_tensor(data, name)
    points, conditions, _ = model.check(data, condition, name)
    weights = _checked_weights(weights, len(points), name)
    conditions = None if conditions is None else conditions.detach().cpu()
    # As they came, since projecting two copies need not round them alike.
    hashes = None if recurring else pair_hashes(data.reshape(points.shape), conditions)
    rows = Rows(points.detach().cpu(), conditions, weights, hashes)
    _require_near(model, rows, name)
    return rows[weights > 0]


def _require_near(model: ScoreModel, rows: Rows, name: str) -> None:
    """Refuse a row so far from the rest that no one range of noise could serve both."""
    free = rows.points.flatten(1)[:, mask_of(model.domain.layout, FreeVectors)]
    counted = free[rows.weights > 0]
    some = counted[:: 1 + len(counted) // _MOST_CALIBRATED].double()
    if not some.numel():
        return
    centre = some.median(0).values
    reach = FARTHEST * typical_size((some - centre).abs())
    far = ((free < centre - reach) | (free > centre + reach)).any(1) & (rows.weights > 0)
    problem = f"lies over {FARTHEST:,} times as far out as the rest; drop it, or take logarithms"
    require_rows(~far, rows.points, name, problem)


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


def _alike(first: Rows, second: Rows) -> bool:
    pairs = zip(first.evidence(), second.evidence(), strict=True)
    return all(a is None or b is None or torch.equal(a, b) for a, b in pairs)
