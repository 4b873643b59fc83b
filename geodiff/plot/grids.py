"""Rows of images."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from ..tensors import as_tensor

_INCHES = 12


def images(rows: Any, *, columns: int = 12, span: tuple[float, float] = (0, 1)) -> Figure:
    """Grey, RGB or RGBA images of shape (channels, height, width), side by side.

    Args:
        rows: Images, which fill as many rows as they need; or a dict of titled rows, of which the
            first `columns` images are shown.
        span: The values of black and white.
    """
    named = rows if isinstance(rows, Mapping) else {"": rows}
    lines = []
    for title, values in named.items():
        values = as_tensor(values, title or "images").detach().cpu()
        if values.ndim != 4 or values.shape[1] not in (1, 3, 4) or not len(values):
            raise ValueError(
                f"{title or 'images'} needs shape (images, 1 or 3 or 4, height, width), "
                f"got {tuple(values.shape)}"
            )
        shades = ((values - span[0]) / (span[1] - span[0])).clamp(0, 1).movedim(1, -1)
        lines += [(title, line) for line in shades.split(columns)[: 1 if title else None]]
    across, (height, width) = max(len(line) for _, line in lines), lines[0][1].shape[1:3]
    side = min(_INCHES / across, 3)
    size = side * across + 0.8, side * height / width * len(lines)
    figure = Figure(size, dpi=110, layout="constrained")
    for (title, line), axes in zip(
        lines, figure.subplots(len(lines), across, squeeze=False), strict=True
    ):
        for ax in axes:
            ax.set(xticks=[], yticks=[], frame_on=False)
        for picture, ax in zip(line, axes, strict=False):
            ax.imshow(picture.squeeze(2).numpy(), cmap="gray", vmin=0, vmax=1)
        axes[0].set_ylabel(title, fontsize=8, rotation=0, ha="right", va="center")
    return figure
