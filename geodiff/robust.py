"""Robust statistics of one column of values: its outliers, and a transform for its skew."""

from itertools import product
from typing import Any

import numpy as np
from scipy.special import ndtri
from torch import Tensor

_MOST_OUTLIERS = 0.1  # as a share of the distinct values
_LEVELS = (np.arange(1024) + 0.5) / 1024
_WIDTH_LEVELS = (0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.99)


def inlier_range(values: np.ndarray, *, lengths: bool = False) -> tuple[float, float]:
    """The least and the greatest value that no wide gap parts from the rest.

    A gap is wide if it exceeds the span of the values within it. Each distinct value counts once,
    so a sentinel is found however many rows hold it. `lengths` are taken to start at 0.
    """
    distinct = np.unique(np.append(values, values.dtype.type(0)) if lengths else values)
    rounding, distinct = 64 * np.finfo(values.dtype).eps, distinct.astype(float)
    count = len(distinct)
    core = max(count - max(2, int(_MOST_OUTLIERS * count)), min(count, 2))
    first = 0 if lengths else (distinct[core - 1 :] - distinct[: count - core + 1]).argmin()
    factor = 1 + 100 / count  # among a few values, wide gaps come by chance

    def edge(start: float, outward: np.ndarray) -> float:
        spans = np.abs(outward[:-1] - start) + rounding * abs(start)
        return outward[np.append(np.abs(np.diff(outward)) > factor * spans, True).argmax()]

    last = first + core - 1
    return edge(distinct[last], distinct[first::-1]), edge(distinct[first], distinct[last:])


def fit_asinh(
    values: np.ndarray, central: float, most: float, *, lengths: bool = False
) -> tuple[float, float]:
    """The centre and width at which asinh((x - centre) / width) is most nearly normal.

    That is Johnson's S_U transform: a logarithm for skewed values, and for heavy tails on both
    sides. The width is infinite, for no transform, unless the standard deviation clearly exceeds
    `most` times the span of the `central` share of the values.
    """
    distinct, counts = np.unique(values.astype(float), return_counts=True)
    if len(distinct) < 3:
        return 0.0, np.inf
    # A sparse column's zero, or a mask's black and white, say nothing of the other values' spread.
    counts[np.argpartition(counts, -2)[-2:]] = 1
    ordered = distinct.repeat(counts)
    ordered = np.concatenate([-ordered[::-1], ordered]) if lengths else ordered
    span = np.ptp(_quantiles(ordered, np.array([1 - central, 1 + central]) / 2))
    if ordered.std() <= most * (1 + 3 / len(ordered) ** 0.5) * max(span, np.diff(distinct).min()):
        return 0.0, np.inf
    quantiles = _quantiles(ordered, _LEVELS)

    def normality(choice: tuple[float, float]) -> float:
        """The correlation in a normal probability plot."""
        bent = np.arcsinh((quantiles - choice[0]) / choice[1])
        return float(np.corrcoef(bent, ndtri(_LEVELS))[0, 1]) if np.ptp(bent) else 0.0

    choices: list[tuple[float, float]] = []
    # The least value may be a sentinel, such as -1 among amounts.
    for centre in [0.0] if lengths else [0.0, *distinct[[0, 1, -1]], np.median(ordered)]:
        distances = np.abs(np.append(quantiles, distinct[[0, -1]]) - centre)
        choices += product([centre], np.quantile(distances[distances > 0], _WIDTH_LEVELS))
    return max(choices, key=normality)


def squash(x: Tensor, low: Any, high: Any) -> Tensor:
    """`x` itself from `low` to `high`; beyond them it grows only as log log x."""
    within = x.clamp(low, high)
    return within + (x - within).asinh().asinh()


def _quantiles(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return ordered[(levels * len(ordered)).astype(int)]
