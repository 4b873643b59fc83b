"""Scenes, paths and an animation of one."""

from typing import Any

import torch
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from ..planning import Obstacles, Plans, Scene
from ..storage import PathLike
from ..tensors import as_rows
from .pictures import figure_of, new_axes

_VALID, _INVALID, _BEST, _FIXED, _EXTRA = "tab:blue", "tab:orange", "black", "0.55", "firebrick"
_PIXELS, _LAYERS, _POSES = 300, 24, 9


def scene(scene: Scene, *, ax: Axes | None = None) -> Figure:
    """Fixed obstacles in grey and extra ones in red. A scene in space is seen from above."""
    return figure_of(_drawn(scene, ax))


def _drawn(scene: Scene, ax: Axes | None) -> Axes:
    (left, bottom), (right, top) = scene.low[:2].tolist(), scene.high[:2].tolist()
    ax = ax or new_axes((right - left) / (top - bottom))
    counts = (_PIXELS, _PIXELS, _LAYERS)[: scene.dim]
    axes = [torch.linspace(0, 1, n, dtype=torch.float64) for n in counts]
    points = scene.low.lerp(scene.high, torch.cartesian_prod(*axes))
    across, up = points.view(_PIXELS, _PIXELS, -1)[..., :2].unbind(2)

    def fill(obstacles: Obstacles, colour: str) -> None:
        distances = obstacles.distance(points).view(_PIXELS, _PIXELS, -1).amin(2)
        # What is thinner than a pixel must still show.
        levels, alpha = [-scene.size, scene.size / _PIXELS / 2], 1 if scene.dim == 2 else 0.5
        ax.contourf(across, up, distances, levels, colors=[colour], alpha=alpha)

    for obstacles, colour in ((scene.extra, _EXTRA), (scene.obstacles, _FIXED)):
        if obstacles:
            fill(obstacles, colour)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    return ax


def paths(plans: Plans, *, ax: Axes | None = None) -> Figure:
    """Where the robot's last sphere goes: blue if the path is valid, and orange if not.

    The best path is black, with the robot drawn at some moments of it.
    """
    ax, valid = _drawn(plans.scene, ax), plans.valid.cpu()
    tips = _centres(plans.scene, plans.paths)[:, :, -1]
    for rows, colour in ((~valid, _INVALID), (valid, _VALID)):
        ax.add_collection(LineCollection(list(tips[rows].numpy()), color=colour, alpha=0.4, lw=0.8))
    if valid.any():
        best = _centres(plans.scene, plans.best())
        ax.plot(*best[:, -1].T, color=_BEST, lw=1.5)
        for share in torch.linspace(0, 1, _POSES).tolist():
            _body(ax, plans.scene, best[round(share * (len(best) - 1))], 0.2 + 0.6 * share)
    for place, marker in ((0, "o"), (-1, "*")):
        ax.plot(*tips[0, place], marker, color="limegreen", mec="black", ms=10, zorder=5)
    ax.set_title(f"{int(valid.sum())} of {len(valid)} valid")
    return figure_of(ax)


def animate(path: Any, scene: Scene, file: PathLike, *, seconds: float = 3.0) -> None:
    """Write a GIF of the robot along one path, (waypoints, joints)."""
    centres = _centres(scene, as_rows(path, (scene.joints,), "path")[0])
    ax = _drawn(scene, None)
    ax.plot(*centres[:, -1].T, color=_VALID, lw=1)
    body = _body(ax, scene, centres[0], 1.0)

    def show(frame: int) -> list[EllipseCollection]:
        body.set_offsets(centres[frame].numpy())
        return [body]

    writer = PillowWriter(fps=max(1, round(len(centres) / seconds)))
    FuncAnimation(figure_of(ax), show, len(centres)).save(str(file), writer=writer, dpi=70)


def _centres(scene: Scene, q: Tensor) -> Tensor:
    centres = scene.robot.centres(q.detach().cpu().flatten(0, -2))
    return centres[..., :2].unflatten(0, q.shape[:-1])


def _body(ax: Axes, scene: Scene, centres: Tensor, alpha: float) -> EllipseCollection:
    widths = 2 * scene.robot.radii.clamp(min=scene.size / 200).cpu().numpy()
    options: dict[str, Any] = {"offsets": centres.numpy(), "offset_transform": ax.transData}
    body = EllipseCollection(widths, widths, 0, units="xy", color=_BEST, alpha=alpha, **options)
    ax.add_collection(body)
    return body
