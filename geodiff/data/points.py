"""Points of a domain, from and to text tables and `.npy` files."""

import math
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..manifolds import Angles, Domain, Euclidean, FreeVectors
from ..manifolds.layout import mask_of
from ..manifolds.torus import wrap
from ..storage import PathLike, replacing
from ..tensors import as_points, as_rows, exact_dtype, require_rows
from .columns import DEGREES, RADIANS, Columns, choose_columns, with_hemispheres
from .geography import from_lat_lon, is_globe, radius_of, to_lat_lon
from .table import Table, words

_OTHER_FORMATS = {"ply", "obj", "stl", "off", "glb", "npz", "pt", "json", "xlsx", "parquet"}
_TURN = 2 * math.pi + 1e-3


def read_points(
    path: PathLike,
    domain: Domain,
    *,
    columns: Columns | None = None,
    degrees: bool | None = None,
    header: bool | None = None,
) -> Tensor:
    """The points in a text table or a `.npy` file, one for each row of data.

    On `Sphere(2)` a row is latitude and longitude, or x, y and z; on a torus it is angles, and
    elsewhere coordinates. The result is float32, unless that would round the data visibly.

    Args:
        columns: Names, or places counted from 0; latitude comes before longitude. Needed only
            where the header or the number of numeric columns does not settle it.
        degrees: Whether angles are degrees or radians. Needed only where neither the header nor
            the values settle it.
        header: Whether the first row names the columns. Needed only if those names are numbers.
    """
    path, size = Path(path), math.prod(domain.shape)
    angular = isinstance(domain.layout, Angles)
    if degrees is not None and not (angular or is_globe(domain)):
        raise ValueError(f"degrees= is for angles, and {domain!r} has coordinates")
    table, places, names = None, [], []
    if path.suffix.lower() == ".npy":
        values = _read_array(path, columns)
        if angular and degrees is None and values.abs().max() <= _TURN:
            degrees = False  # an array holds points as the library does
    else:
        table = Table.read(path, header)
        places = choose_columns(table, domain, columns)
        names = [word for place in places for word in words(table.names[place])]
        small = angular or (is_globe(domain) and len(places) == 2)
        values = _stack(table, places, may_be_thousands=not small)

    if is_globe(domain) and values.shape[1] == 2:
        in_degrees = _in_degrees(path, degrees, names, _lat_lon_look_like_degrees(values))
        values = radius_of(domain) * _on_globe(path, values, in_degrees, table, places)
    elif values.shape[1] != size:
        raise ValueError(
            f"{path} gives {values.shape[1]} numbers a row, and {domain!r} needs {size}; "
            "choose them with columns="
        )
    elif angular:
        large = True if values.abs().max() > 2 * _TURN else None
        if _in_degrees(path, degrees, names, large):
            require_rows(values.abs().amax(1) <= 720, values, str(path), "is over two turns")
            values = values.deg2rad()
        values = wrap(values)

    values = values.reshape(-1, *domain.shape)
    problem = (
        f"is not on {domain!r}{domain.layout.advice}. If these are the wrong columns, choose "
        f"others with columns=. To project or drop rows, read them on {Euclidean(*domain.shape)!r}"
    )
    require_rows(domain.contains(values), values, str(path), problem)
    points = domain.project(values)
    free = points.flatten(1)[:, mask_of(domain.layout, FreeVectors)]
    dtype = (
        torch.promote_types(domain.dtype, _compact(free).dtype) if free.numel() else domain.dtype
    )
    return domain.project(points.to(dtype))  # rounding can step off the domain


def read_columns(
    path: PathLike, columns: Columns | str | int, *, header: bool | None = None
) -> Tensor:
    """Other numbers from the rows that `read_points` reads, for conditions or weights.

    One column gives shape (rows,), and a list of them (rows, columns).
    """
    path, wanted = Path(path), [columns] if isinstance(columns, str | int) else columns
    if path.suffix.lower() == ".npy":
        values = _read_array(path, wanted)
    else:
        table = Table.read(path, header)
        values = _stack(table, [table.find(column) for column in wanted])
    return _compact(values[:, 0] if isinstance(columns, str | int) else values)


def read_labels(path: PathLike, column: str | int, *, header: bool | None = None) -> list[str]:
    """A column of text from the rows that `read_points` reads, for `Classes`."""
    table = Table.read(Path(path), header)
    return table.cells(table.find(column))


def write_points(path: PathLike, points: Any, domain: Domain, *, degrees: bool = True) -> None:
    """Write what `read_points` reads back with no options, atomically.

    A `.npy` file holds the coordinates. Any other is text with a header, split by tabs if it
    ends in `.tsv` and otherwise by commas.
    """
    path = Path(path)
    if path.suffix[1:].lower() in _OTHER_FORMATS:
        raise ValueError(f"points are written as text or .npy, not as {path.suffix}; take .csv")
    as_points(points, domain, "points")
    rows = as_rows(points, domain.shape, "points")[0].detach().cpu()
    values, unit = rows.flatten(1).double(), "deg" if degrees else "rad"
    names, angular = [f"x{place}" for place in range(values.shape[1])], True
    if is_globe(domain):
        values = torch.stack(to_lat_lon(values), 1)
        names = [f"latitude_{unit}", f"longitude_{unit}"]
    elif isinstance(domain.layout, Angles):
        names = [f"angle{place}_{unit}" for place in range(values.shape[1])]
    else:
        angular = False
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, rows.numpy())
            return
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        np.savetxt(
            file,
            (values.rad2deg() if angular and degrees else values).numpy(),
            fmt="%.17g" if rows.dtype == torch.float64 else "%.9g",
            delimiter=separator,
            header=separator.join(names),
            comments="",
        )


def _read_array(path: Path, columns: Columns | None) -> Tensor:
    try:
        array = np.load(path, mmap_mode="r")  # so that a false size costs no memory
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(
            f"{path} is empty, truncated or not an array of numbers: {error}"
        ) from error
    if not array.size or not array.ndim:
        raise ValueError(f"{path} is empty")
    array = array.reshape(len(array), -1)
    if columns is not None:
        width = array.shape[1]
        if any(isinstance(column, str) or not -width <= column < width for column in columns):
            raise ValueError(f"{path} has columns 0 to {width - 1} and no names, got {columns}")
        array = array[:, list(columns)]
    return as_rows(array, array.shape[1:], str(path))[0].double()


def _stack(table: Table, places: list[int], may_be_thousands: bool = True) -> Tensor:
    columns = [table.numbers(place, may_be_thousands=may_be_thousands) for place in places]
    return torch.from_numpy(np.stack(columns, 1))


def _compact(values: Tensor) -> Tensor:
    spread = values.std(0, correction=0)
    return values.to(exact_dtype(values.abs().amax(0) * (spread > 0), spread))


def _on_globe(
    path: Path, values: Tensor, in_degrees: bool, table: Table | None, places: list[int]
) -> Tensor:
    """Unit vectors from latitudes and longitudes."""
    for column, (what, limit) in enumerate((("latitude", 90), ("longitude", 360))):
        good = values[:, column].abs() <= (limit if in_degrees else math.radians(limit) + 1e-6)
        problem = (
            f"is not a {what} from -{limit} to {limit} degrees (if longitude comes first, "
            "say so with columns=, latitude first)"
        )
        if table is None:
            require_rows(good, values[:, column], str(path), problem)
        else:
            table.require(good.numpy(), places[column], problem)
            own, letters = values[:, column].numpy(), ("ns", "ew")[column]
            own[:] = with_hemispheres(table, places[column], own, letters)
    return from_lat_lon(*(values.deg2rad() if in_degrees else values).T)


def _lat_lon_look_like_degrees(values: Tensor) -> bool | None:
    """Degrees are the custom, but many rows that all fit in radians leave it open."""
    fits = values[:, 0].abs().max() <= _TURN / 4 and values[:, 1].abs().max() <= _TURN
    return None if fits and len(values) >= 5 else True


def _in_degrees(path: Path, given: bool | None, names: list[str], seems: bool | None) -> bool:
    stated = {word in DEGREES for word in names if word in DEGREES | RADIANS}
    if given is None and len(stated) > 1:
        raise ValueError(f"{path} mixes columns in degrees with columns in radians")
    for answer in (given, *stated, seems):
        if answer is not None:
            return answer
    raise ValueError(
        f"the angles in {path} could be degrees or radians; set degrees=True or degrees=False"
    )
