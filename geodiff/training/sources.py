"""Images by index, from an array, a memory map or a `Dataset`, checked as they are read."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, TensorDataset, default_collate

from ..manifolds.checks import require_unmasked
from ..manifolds.layout import is_image
from ..model import ScoreModel
from ..repeats import row_hashes

FARTHEST = 10**6  # typical offsets; one row ten times further already spoils the rest's density
_SCANNED_VALUES = 2**22
_FEWEST_TYPICAL = 32  # images, to tell what size is typical


def typical_size(sizes: Tensor) -> Tensor:
    """For each column, what nine tenths of the sizes above 0 stay within; infinite with none."""
    positive = sizes.double().where(sizes > 0, math.nan)
    return positive.nanquantile(0.9, 0, interpolation="lower").nan_to_num(math.inf)


def pair_hashes(points: Tensor, conditions: Tensor | None) -> Tensor:
    """(rows, 2): of each point, and of its condition."""
    own = row_hashes(points)
    return torch.stack([own, 0 * own if conditions is None else row_hashes(conditions)], 1)


def unpack(items: list[Any], condition: Any, conditional: bool, name: str) -> tuple[Any, Any]:
    """A `Dataset`'s points; and its conditions, unless others are given or none are wanted."""
    require_unmasked(items, name)
    batch = default_collate(items)
    if isinstance(batch, Tensor):
        return batch, condition
    return batch[0], batch[1] if conditional and condition is None and len(batch) > 1 else condition


class ImageSource:
    """The user's images and conditions. `origins` says which picture each crop is cut from."""

    def __init__(
        self, model: ScoreModel, name: str, data: Any, condition: Any, recurring: bool
    ) -> None:
        self.model, self.name, self.data = model, name, data
        self.size, self.is_dataset = math.prod(model.domain.shape), isinstance(data, Dataset)
        self.origins: Tensor | None = getattr(data, "origins", None)
        if not recurring:
            self.origins = getattr(data, "originals", self.origins)
        self.typical = 0.0  # of an image's largest value
        require_unmasked(condition, f"the condition of {name}")
        if condition is not None and not isinstance(condition, Tensor | np.ndarray | Dataset):
            condition = np.asarray(condition)
        self.condition = condition
        self.one_each = condition is not None and not self._is_one(condition)
        if self.one_each and len(condition) != len(data):
            raise ValueError(
                f"{name} holds {len(data)} images, but has {len(condition)} conditions; give one "
                "for each, or one for all"
            )
        # An array is cheap to scan, so that a bad row stops the run before it starts.
        whole = not self.is_dataset or isinstance(data, TensorDataset)
        scanned = torch.arange(len(data) if whole else 1)
        chunks = scanned.split(max(1, _SCANNED_VALUES // self.size))
        hashes = [pair_hashes(*self.read(rows)) for rows in chunks]
        self.hashes = torch.cat(hashes) if whole and not recurring else None

    @staticmethod
    def suits(model: ScoreModel, data: Any) -> bool:
        listed = isinstance(data, Tensor | np.ndarray) and data.shape[1:] == model.domain.shape
        return is_image(model.domain.layout) and (listed or isinstance(data, Dataset))

    def read(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        try:
            points, conditions = self._read(rows.tolist(), self.name)
        except (ValueError, RuntimeError):
            for row in rows.tolist():  # to name the culprit by its place in the whole
                self._read([row], f"image {row} of {self.name}")
            raise
        self._require_near(rows, points.abs().flatten(1).amax(1))
        return points, conditions

    def _require_near(self, rows: Tensor, sizes: Tensor) -> None:
        if sizes.any() and len(rows) >= min(_FEWEST_TYPICAL, len(self.data) // 2):
            self.typical = max(self.typical, float(typical_size(sizes)))
        if 0 < FARTHEST * self.typical < sizes.max():
            raise ValueError(
                f"image {int(rows[sizes.argmax()])} of {self.name} holds a value of size "
                f"{sizes.max():.3g}, where the rest reach {self.typical:.3g}; mend it, or drop it"
            )

    def _read(self, rows: list[int], name: str) -> tuple[Tensor, Tensor | None]:
        condition = _take(self.condition, rows, name) if self.one_each else self.condition
        if self.is_dataset:
            items = [self.data[row] for row in rows]
            data, condition = unpack(items, condition, self.model.condition is not None, name)
        else:
            data = self.data[rows]
        points, conditions, batch = self.model.check(data, condition, name)
        if batch != (len(rows),):
            raise ValueError(f"{name} must hold single images of shape {self.model.domain.shape}")
        return points.detach().cpu(), None if conditions is None else conditions.detach().cpu()

    def _is_one(self, condition: Any) -> bool:
        declared = self.model.condition
        if isinstance(condition, Dataset) or declared is None:
            return declared is None
        if condition.ndim and len(condition) == len(self.data) > 1:
            condition = condition[:2]
        return declared.check(condition, f"the condition of {self.name}")[1].numel() == 1


def _take(values: Any, rows: list[int], name: str) -> Any:
    if isinstance(values, Dataset):
        items = [values[row] for row in rows]
        require_unmasked(items, f"the condition of {name}")
        return default_collate(items)
    return values[rows]
