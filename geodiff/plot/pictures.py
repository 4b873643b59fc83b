"""Densities, samples, score fields and training curves."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..data.distributions import Distribution
from ..data.geography import is_globe
from ..manifolds import Angles, Domain, Torus
from ..model import ScoreModel
from ..tensors import as_points, as_tensor
from ..training import History
from .surface import Surface
from .views import AngleSquare, Globe, Plane, View, WorldMap

COLOURS = "YlOrRd"
_SHOWN_NATS = 8  # below the top of the colour scale
_MOST_DOTS = 20_000

ViewName = str | Sequence[Any]


def density(
    model: ScoreModel | Distribution,
    *,
    data: Any = None,
    condition: Any = None,
    view: ViewName = "map",
    coastlines: bool = True,
    pixels: int = 20_000,
    ax: Axes | None = None,
) -> Figure:
    """The log density on a surface, a torus of two angles or in the plane, with `data` as dots.

    A model's density is blurred to the size of a pixel, so that no narrow peak falls between two.

    Args:
        condition: One condition, if the model takes any.
        view: On a sphere, "map" or "globe". A map zooms in on data that is all in one region.
            On another surface, the direction (x, y, z) from which it is seen, or a pair: that
            and the direction that is up.
        coastlines: Whether a sphere is the Earth.
        pixels: About how many points to evaluate.
    """
    _require_one(model, condition)
    dots = None if data is None else _rows(data, model.domain)
    shown = _view_of(
        model.domain, _some(model, condition) if dots is None else dots, view, coastlines
    )
    places, side = shown.pixels(pixels)
    if isinstance(model, ScoreModel):
        blur = min(0.4 * side * shown.unit, model.sigma_range[1])
        function = partial(model.log_prob, condition=condition, blur=blur)
    else:
        function = partial(model.log_prob)
    grid = _on_grid(function, shown.lift(places), model.domain)

    ax = ax or new_axes(shown.aspect)
    bottom, top = colour_range(grid[grid.isfinite()])
    _paint(ax, shown, grid.clamp(min=bottom), COLOURS, (bottom, top), "log density (nats)")
    if dots is not None:
        _scatter(ax, shown.flatten(dots), "black", size=0.5)
    return _finish(ax, shown)


def values(
    function: Callable[[Tensor], Tensor],
    domain: Domain,
    *,
    view: ViewName = "map",
    pixels: int = 20_000,
    ax: Axes | None = None,
) -> Figure:
    """A `function` from rows of points to numbers, over all of a compact domain."""
    some = domain.sample_uniform(2000, generator=torch.Generator().manual_seed(0))
    shown = _view_of(domain, some, view, coastlines=False)
    grid = _on_grid(function, shown.lift(shown.pixels(pixels)[0]), domain)
    top, signed = float(grid[grid.isfinite()].abs().max()), grid[grid.isfinite()].min()
    ax = ax or new_axes(shown.aspect)
    colours, bottom = ("RdBu_r", -top) if signed < -0.01 * top else (COLOURS, 0)
    _paint(ax, shown, grid, colours, (bottom, top), "")
    return _finish(ax, shown)


def samples(
    points: Any,
    domain: Domain,
    *,
    view: ViewName = "map",
    coastlines: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Points as dots, up to 20,000 of them. The options are those of `density`."""
    dots = _rows(points, domain)
    shown = _view_of(domain, dots, view, coastlines)
    ax = ax or new_axes(shown.aspect)
    _scatter(ax, shown.flatten(dots), "firebrick", size=2)
    return _finish(ax, shown)


def ramachandran(
    source: Any,
    *,
    angles: tuple[int, int] = (0, 1),
    labels: tuple[str, str] | None = None,
    data: Any = None,
    condition: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """The joint histogram of two `angles`, of points on a torus or of a model's samples."""
    is_model = isinstance(source, ScoreModel | Distribution)
    points = _some(source, condition, 30_000) if is_model else as_tensor(source, "source")
    domain, shown = Torus(points.shape[-1]), AngleSquare()
    if len(angles) != 2 or not all(0 <= angle < domain.dim for angle in angles):
        raise ValueError(f"angles must be two places from 0 to {domain.dim - 1}, got {angles}")
    shown.labels = labels or (f"angle {angles[0]} (degrees)", f"angle {angles[1]} (degrees)")
    ax = ax or new_axes(1.0)
    places = shown.flatten(_rows(points, domain)[:, angles]).numpy()
    *_, image = ax.hist2d(
        places[:, 0],
        places[:, 1],
        bins=np.linspace(-180, 180, 91),
        density=True,
        norm="log",
        cmap=COLOURS,
    )
    ax.figure.colorbar(image, ax=ax, label="share per square degree", shrink=0.75)
    if data is not None:
        _scatter(ax, shown.flatten(_rows(data, domain)[:, angles]), "black", size=0.5)
    return _finish(ax, shown)


def score_field(
    model: ScoreModel,
    sigma: float,
    *,
    data: Any = None,
    condition: Any = None,
    view: ViewName = "map",
    coastlines: bool = True,
    arrows: int = 900,
    ax: Axes | None = None,
) -> Figure:
    """The score's direction at noise `sigma` as arrows, coloured by sigma x its length."""
    _require_one(model, condition)
    domain = model.domain
    dots = _some(model, condition) if data is None else _rows(data, domain)
    shown = _view_of(domain, dots, view, coastlines)
    places, side = shown.pixels(arrows)
    places = places[_shown(shown.lift(places), domain)]
    points = shown.lift(places)
    score = model.score(points, sigma, condition=condition)
    length = domain.norm(points, score, keepdim=True).clamp(min=1e-30)
    nudged = domain.exp(points, score / length * side * shown.unit * 1e-3)
    heading = shown.flatten(nudged) - shown.flatten(points)

    ax = ax or new_axes(shown.aspect)
    _scatter(ax, shown.flatten(dots), "0.6", size=1)
    heading = heading / heading.norm(dim=1, keepdim=True) * 0.8 * side
    image = ax.quiver(
        *places.T,
        *heading.T,
        sigma * length[:, 0],
        angles="xy",
        scale_units="xy",
        scale=1,
        pivot="middle",
        cmap="viridis",
    )
    ax.figure.colorbar(image, ax=ax, label="sigma x |score|", shrink=0.75)
    return _finish(ax, shown)


def training_curve(history: History, *, ax: Axes | None = None) -> Figure:
    """The losses against the step, and the step whose weights were kept."""
    ax = ax or new_axes(1.5)
    ax.plot(history.steps, history.train_loss, marker=".", label="training")
    if history.validation_loss:
        ax.plot(history.steps, history.validation_loss, marker=".", label="held out")
    ax.axvline(history.best_step, color="0.6", linestyle=":", label="kept")
    ax.set(xlabel="step", ylabel="loss")
    ax.legend()
    return figure_of(ax)


def _view_of(domain: Domain, points: Tensor, view: ViewName, coastlines: bool) -> View:
    if view not in ("map", "globe") and np.shape(view) not in ((3,), (2, 3)):
        raise ValueError(f"view must be 'map', 'globe' or a direction (x, y, z), got {view!r}")
    if is_globe(domain) and isinstance(view, str):
        return (WorldMap if view == "map" else Globe)(domain, points, coastlines)
    if domain.dim == 2 and domain.shape == (3,) and domain.compact:
        return Surface(domain, (0.5, -1, 0.9) if isinstance(view, str) else view)
    if domain.shape != (2,) or domain.dim != 2:
        raise ValueError(
            f"only a two-dimensional domain can be drawn, in two or three coordinates, and "
            f"{domain!r} has {domain.dim} in {math.prod(domain.shape)}; plot.ramachandran shows "
            "any two angles of a torus"
        )
    return AngleSquare() if isinstance(domain.layout, Angles) else Plane(domain, points)


def colour_range(log_densities: Tensor) -> tuple[float, float]:
    top = float(np.quantile(log_densities, 0.9995))
    return max(top - _SHOWN_NATS, float(log_densities.min())), top


def _on_grid(function: Callable[[Tensor], Tensor], points: Tensor, domain: Domain) -> Tensor:
    inside = _shown(points, domain)
    found = function(points[inside]).detach().to("cpu", torch.float32)
    return torch.full(inside.shape, math.nan).index_put((inside,), found)


def _paint(
    ax: Axes, shown: View, grid: Tensor, colours: str, limits: tuple[float, float], label: str
) -> None:
    image = ax.imshow(
        grid.numpy(),
        extent=shown.limits,
        origin="lower",
        cmap=colours,
        vmin=limits[0],
        vmax=limits[1],
        interpolation="bilinear",
        aspect="auto",
    )
    ax.figure.colorbar(image, ax=ax, label=label, shrink=0.75)


def _shown(points: Tensor, domain: Domain) -> Tensor:
    finite = points.isfinite().all(-1)
    return finite.index_put((finite,), domain.contains(points[finite]))


def _rows(points: Any, domain: Domain) -> Tensor:
    rows = as_points(points, domain, "the points to draw")[0].detach().cpu()
    if not len(rows):
        raise ValueError("there are no points to draw")
    return rows


def _require_one(model: ScoreModel | Distribution, condition: Any) -> None:
    if isinstance(model, ScoreModel):
        count = model.check_condition(condition, "the picture's condition=")[1].numel()
        if count != 1:
            raise ValueError(f"a picture shows one condition, and condition= holds {count}")


def _some(model: ScoreModel | Distribution, condition: Any, n: int = 2000) -> Tensor:
    if isinstance(model, ScoreModel):
        return _rows(model.sample(n, condition=condition, seed=0), model.domain)
    return model.sample(n, seed=0)


def new_axes(aspect: float) -> Axes:
    height = min(5.0, 9 / aspect)
    return Figure((height * aspect + 1.5, height + 0.3), dpi=130, layout="constrained").subplots()


def _scatter(ax: Axes, places: Tensor, colour: str, size: float) -> None:
    places = places[:: 1 + len(places) // _MOST_DOTS]
    size *= min(12, max(1, 4000 / len(places)))
    across, up = places.numpy().T
    ax.scatter(across, up, s=size, color=colour, alpha=0.6, linewidths=0)


def _finish(ax: Axes, shown: View) -> Figure:
    shown.decorate(ax)
    ax.set_box_aspect(1 / shown.aspect)
    return figure_of(ax)


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure
