"""The split into training and held-out rows, with all copies of a point on one side."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..model import ScoreModel
from ..noise import Noise
from ..repeats import first_copies, is_discrete, is_first, is_heavy, totals
from .rows import AnyRows, Rows, StreamedRows, as_training_rows

_DEFAULT_FRACTION, _MOST_HELD_OUT = 0.1, 16_384
_MOST_HELD_OUT_IMAGES = 256


def split(
    model: ScoreModel, rows: AnyRows, validation: Any, seed: int | None
) -> tuple[AnyRows, Rows | None]:
    """The rows to train on and the rows to hold out, as `fit`'s `validation` asks."""
    if is_discrete(_same_points(rows), rows.points if isinstance(rows, Rows) else None):
        rows = replace(rows, hashes=None)
    given, rows = len(rows), _merged(rows)
    firsts, order = _same_points(rows), Noise.seeded(seed).permutation(len(rows))
    distinct = int(is_first(firsts).sum())
    spare = order[(is_first(firsts) & ~_indispensable(rows, firsts, distinct < given))[order]]
    count = min(round(_DEFAULT_FRACTION * distinct), _MOST_HELD_OUT)
    if isinstance(validation, numbers.Real):
        if not 0 <= float(validation) < 1:
            raise ValueError(f"validation must be a fraction from 0 to below 1, got {validation}")
        count = max(round(float(validation) * distinct), int(float(validation) > 0))
    if isinstance(rows, StreamedRows):  # any more would be neither judged on nor trained on
        count = min(count, _MOST_HELD_OUT_IMAGES)
    if validation is not None and not isinstance(validation, numbers.Real):
        parts = validation if isinstance(validation, tuple) else (validation,)
        own = as_training_rows(model, "validation", *parts, recurring=rows.hashes is None)
        rows, own = _disjoint(rows, _merged(own), spare, count)
        return rows, _in_memory(own) if len(own) else None
    apart = torch.isin(firsts, spare[:count])[order]
    held, trained = order[apart], order[~apart]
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


def _same_points(rows: AnyRows) -> Tensor:
    """For each row, the first that has its point, under any condition."""
    return torch.arange(len(rows)) if rows.hashes is None else first_copies(rows.hashes[:, 0])


def _merged(rows: AnyRows) -> AnyRows:
    """Each distinct pair of point and condition once, with the weight of all its copies."""
    if rows.hashes is None:
        return rows
    firsts = first_copies(rows.hashes[:, 0] + 3 * rows.hashes[:, 1])
    return replace(rows, weights=totals(rows.weights, firsts))[is_first(firsts)]


def _disjoint(train: AnyRows, held: AnyRows, spare: Tensor, count: int) -> tuple[AnyRows, AnyRows]:
    """Leave shared points to training, but for `spare` ones that fill `held` up to `count`."""
    if train.hashes is None or held.hashes is None:
        return train, held
    ours, theirs = train.hashes[:, 0], held.hashes[:, 0]
    missing = max(0, count - int((~torch.isin(theirs, ours)).sum()))
    kept = ~torch.isin(ours, ours[spare][torch.isin(ours[spare], theirs)][:missing])
    return train[kept], held[~torch.isin(theirs, ours[kept])]


def _in_memory(rows: AnyRows) -> Rows:
    return rows if isinstance(rows, Rows) else rows.some(_MOST_HELD_OUT_IMAGES)


def _indispensable(rows: AnyRows, firsts: Tensor, repeated: bool) -> Tensor:
    """First copies of the points that carry much of the weight, and of one in each class."""
    weights = totals(rows.weights, firsts)
    each = weights[is_first(firsts)]
    # A few points with very many copies would hide behind the mean that they raise.
    needed = is_heavy(weights, each.mean().minimum(each.median()) if repeated else each.mean())
    if (
        isinstance(rows, Rows)
        and rows.conditions is not None
        and not rows.conditions.is_floating_point()
    ):
        needed[firsts[np.unique(rows.conditions.numpy(), axis=0, return_index=True)[1]]] = True
    return needed
