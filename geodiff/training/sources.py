"""Images by index, from an array, a memory map or a `Dataset`, checked as they are read."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from ..manifolds.layout import is_image
from ..model import ScoreModel

_SCANNED_VALUES = 2**22


def unpack(items: list[Any], condition: Any, conditional: bool) -> tuple[Any, Any]:
    """A `Dataset`'s points; and its conditions, unless others are given or none are wanted."""
    batch = default_collate(items)
    if isinstance(batch, Tensor):
        return batch, condition
    return batch[0], batch[1] if conditional and condition is None and len(batch) > 1 else condition


class ImageSource:
    """The user's images and conditions. `origins` says which picture each crop is cut from."""

    def __init__(self, model: ScoreModel, name: str, data: Any, condition: Any) -> None:
        self.model, self.name, self.data = model, name, data
        self.size, self.is_dataset = math.prod(model.domain.shape), isinstance(data, Dataset)
        self.origins: Tensor | None = getattr(data, "origins", None)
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
        scanned = torch.arange(1 if self.is_dataset else len(data))
        for rows in scanned.split(max(1, _SCANNED_VALUES // self.size)):
            self.read(rows)

    @staticmethod
    def suits(model: ScoreModel, data: Any) -> bool:
        listed = isinstance(data, Tensor | np.ndarray) and data.shape[1:] == model.domain.shape
        return is_image(model.domain.layout) and (listed or isinstance(data, Dataset))

    def read(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        try:
            return self._read(rows.tolist(), self.name)
        except (ValueError, RuntimeError):
            for row in rows.tolist():  # to name the culprit by its place in the whole
                self._read([row], f"image {row} of {self.name}")
            raise

    def _read(self, rows: list[int], name: str) -> tuple[Tensor, Tensor | None]:
        condition = _take(self.condition, rows) if self.one_each else self.condition
        if self.is_dataset:
            items = [self.data[row] for row in rows]
            data, condition = unpack(items, condition, self.model.condition is not None)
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


def _take(values: Any, rows: list[int]) -> Any:
    if isinstance(values, Dataset):
        return default_collate([values[row] for row in rows])
    return values[rows]
