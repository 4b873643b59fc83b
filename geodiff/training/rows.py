"""Training data as checked rows, and its split."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, default_collate

from ..model import ScoreModel
from ..tensors import Noise, as_rows, require_rows, take

_DEFAULT_FRACTION, _MOST_HELD_OUT = 0.1, 16_384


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

    def encoded(self, model: ScoreModel) -> "Rows":
        """In the model's units, on its device."""
        conditions = None if self.conditions is None else self.conditions.to(model.device)
        return Rows(model.encode(self.points), conditions, self.weights.to(model.device))


def as_training_rows(
    model: ScoreModel, name: str, data: Any, condition: Any = None, weights: Any = None
) -> Rows:
    """Check the data, and drop the rows of weight zero."""
    if isinstance(data, Dataset):
        data, condition = _unpack(data, condition, model.condition is not None, name)
    points, conditions, _ = model.check(data, condition, name)
    if not len(points):
        raise ValueError(f"{name} is empty")
    if weights is None:
        weights = torch.ones(len(points))
    weights = as_rows(weights, (), f"the weights of {name}")[0].detach().cpu().double()
    if len(weights) != len(points):
        raise ValueError(f"{name} has {len(points)} points but {len(weights)} weights")
    require_rows(weights >= 0, weights, f"the weights of {name}", "is negative")
    if not weights.any():
        raise ValueError(f"the weights of {name} are all zero")
    conditions = None if conditions is None else conditions.detach().cpu()
    return Rows(points.detach().cpu(), conditions, weights)[weights > 0]


def _unpack(dataset: Any, condition: Any, conditional: bool, name: str) -> tuple[Any, Any]:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise TypeError(f"{name} must be a Dataset with a length and an index")
    if not len(dataset):
        raise ValueError(f"{name} is empty")
    batch = default_collate([dataset[row] for row in range(len(dataset))])
    if isinstance(batch, Tensor):
        return batch, condition
    return batch[0], batch[1] if conditional and condition is None and len(batch) > 1 else condition


def split(
    model: ScoreModel, rows: Rows, validation: Any, seed: int | None
) -> tuple[Rows, Rows | None]:
    """The rows to train on and the rows to hold out, as `fit`'s `validation` asks."""
    if validation is None:
        count = min(round(_DEFAULT_FRACTION * len(rows)), _MOST_HELD_OUT)
    elif isinstance(validation, numbers.Real):
        if not 0 <= float(validation) < 1:
            raise ValueError(f"validation must be a fraction from 0 to below 1, got {validation}")
        count = max(round(float(validation) * len(rows)), int(float(validation) > 0))
    else:
        parts = validation if isinstance(validation, tuple) else (validation,)
        return rows, as_training_rows(model, "validation", *parts)
    order = Noise.seeded(seed).permutation(len(rows))
    held = order[~_indispensable(rows)[order]][:count]
    if len(held) > max(len(rows) - 2, 0):
        raise ValueError(
            f"validation={validation} leaves too few of {len(rows)} points to train on"
        )
    return (rows[order[~torch.isin(order, held)]], rows[held]) if len(held) else (rows, None)


def _indispensable(rows: Rows) -> Tensor:
    """Rows that carry much of the weight, and one of each class."""
    needed = rows.weights > 10 * rows.weights.mean()
    if rows.conditions is not None and not rows.conditions.is_floating_point():
        needed[np.unique(rows.conditions.numpy(), axis=0, return_index=True)[1]] = True
    return needed
