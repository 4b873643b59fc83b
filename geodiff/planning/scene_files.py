"""A scene as JSON."""

import difflib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from ..extras import is_built_in
from ..manifolds.checks import require_size
from ..storage import PathLike
from .obstacles import Obstacles, Occupancy
from .robots import Disc, PlanarArm, Robot

Built = TypeVar("Built")

FORMAT_VERSION = 1
_MOST_BYTES = 2**28
_KEYS = ("format", "limits", "fixed", "extra", "robot", "margins")
_SHAPE_KEYS = ("center", "radius", "size", "corner_radius")
_MARGIN_KEYS = ("evaluation", "evaluation_beyond_robot_spheres")
_ROBOT_KEYS: tuple[str, ...] = (
    "type",
    "radius",
    "tip_radius",
    "base",
    "q_low",
    "q_high",
    "link_lengths",
)
_ROBOT_KEYS += ("link_spheres_offset_radius", "self_collision_pairs")
_SPELLINGS = {"centre": "center", "circles": "spheres", "rectangles": "boxes"}


def read(path: PathLike, robot: Robot | None, build: Callable[..., Built]) -> Built:
    """`build` of the arguments of the `Scene` in a file."""
    path = Path(path)
    require_size(path, _MOST_BYTES, "a scene")
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_plain_keys)
        return build(**parse(content, robot, path.parent))
    except KeyError as error:
        raise ValueError(f"cannot read the scene in {path}: {error} is missing") from error
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise ValueError(f"cannot read the scene in {path}: {error}") from error


def parse(content: dict[str, Any], robot: Robot | None, folder: Path | None) -> dict[str, Any]:
    """The arguments of a `Scene`. Pictures are looked for in `folder`."""
    if not isinstance(content, dict):
        raise ValueError("it must be an object with 'limits' and 'fixed'")
    if content.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(f"its format is {content['format']!r}; upgrade geodiff")
    _refuse_near_misses(content, _KEYS, "obstacle|extra|wall|sphere|box|occupancy")
    low, high = content["limits"]["low"], content["limits"]["high"]
    robot = robot or _robot(content.get("robot") or {"type": "point_mass"})
    margins = content.get("margins") or {}
    _refuse_near_misses(margins, _MARGIN_KEYS, "clearance|safety")
    margin = margins.get("evaluation_beyond_robot_spheres", 0.0)
    if isinstance(robot, Disc):
        margin = max(margin, margins.get("evaluation", 0.0) - robot.radius)
    elif "evaluation_beyond_robot_spheres" not in margins:
        margin = margins.get("evaluation", 0.0)
    fixed, extra = (
        _obstacles(each or {}, low, high, folder)
        for each in (content["fixed"], content.get("extra"))
    )
    parts = {"obstacles": fixed, "extra": extra, "robot": robot, "margin": margin}
    return {"low": low, "high": high} | parts


def describe(
    low: Tensor, high: Tensor, fixed: Obstacles, extra: Obstacles, robot: Robot, margin: float
) -> dict[str, Any]:
    """What `parse` takes."""
    own = not is_built_in(robot)
    return {
        "format": FORMAT_VERSION,
        "limits": {"low": low.tolist(), "high": high.tolist()},
        "fixed": _describe_obstacles(fixed),
        "extra": _describe_obstacles(extra),
        "robot": {"type": f"your own {type(robot).__name__}"} if own else robot.settings(),
        "margins": {"evaluation_beyond_robot_spheres": margin},
    }


def _plain_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        key = _SPELLINGS.get(key.strip().lower(), key.strip().lower())
        if key in found:
            raise ValueError(f"{key!r} stands twice in one object")
        found[key] = value
    return found


def _robot(entry: dict[str, Any]) -> Robot:
    kind, radius = entry["type"].lower(), entry.get("radius", 0.0)
    _refuse_near_misses(entry, _ROBOT_KEYS, "diameter|width|size")
    limits = {end: entry[f"q_{end}"] for end in ("low", "high") if f"q_{end}" in entry}
    if kind in ("point_mass", "disc"):
        return Disc(radius, **limits)
    if kind != "planar_arm":
        raise ValueError(
            f"its robot is {entry['type']!r}, not point_mass or planar_arm; give one as robot="
        )
    lengths, tip = entry["link_lengths"], entry.get("tip_radius", 0.0)
    for link, spheres in enumerate(entry.get("link_spheres_offset_radius") or ()):
        for offset, own in spheres:
            if link == len(lengths) - 1 and offset == lengths[-1]:
                tip = max(tip, own)
            else:
                radius = max(radius, own)
    apart = None
    if "self_collision_pairs" in entry:
        apart = [
            [int(name.lower().removeprefix("link_")) - 1 for name in (first, second)]
            for first, others in (entry["self_collision_pairs"] or {}).items()
            for second in others
        ]
    base = entry.get("base", (0, 0))
    return PlanarArm(lengths, radius=radius, tip_radius=tip, base=base, apart=apart, **limits)


def _obstacles(entry: dict[str, Any], low: Any, high: Any, folder: Path | None) -> Obstacles:
    _require_only(entry, "spheres", "boxes", "occupancy")
    spheres, boxes, occupancy = entry.get("spheres") or [], entry.get("boxes") or [], None
    for shape in (*spheres, *boxes):
        _refuse_near_misses(shape, _SHAPE_KEYS, "angle|rot|orient|quat|yaw|theta|pose")
    if grid := entry.get("occupancy"):
        _require_only(grid, "image", "rows", "shape", "low", "high")
        ends = grid.get("low", low), grid.get("high", high)
        if "image" in grid and folder is not None:
            occupancy = Occupancy.from_image(str(folder / grid["image"]), *ends)
        else:
            cells = np.frombuffer("".join(grid["rows"]).encode(), np.uint8) != ord(".")
            occupancy = Occupancy(cells.reshape(grid["shape"]), *ends)
    return Obstacles(
        [(each["center"], each["radius"]) for each in spheres],
        [(each["center"], each["size"], each.get("corner_radius", 0)) for each in boxes],
        occupancy,
    )


def _refuse_near_misses(entry: dict[str, Any], keys: tuple[str, ...], telling: str) -> None:
    """Other keys are notes, unless leaving one out could send a path through an obstacle."""
    for key in entry.keys() - keys:
        if difflib.get_close_matches(key, keys, 1, 0.8) or re.search(telling, key):
            raise ValueError(f"{key!r} would not be read; the keys there are {list(keys)}")


def _require_only(entry: dict[str, Any], *keys: str) -> None:
    if unknown := entry.keys() - keys:
        raise ValueError(f"{min(unknown)!r} is not one of {list(keys)}")


def _describe_obstacles(obstacles: Obstacles) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "spheres": [{"center": c, "radius": r} for c, r in obstacles.spheres],
        "boxes": [{"center": c, "size": s, "corner_radius": r} for c, s, r in obstacles.boxes],
    }
    if grid := obstacles.occupancy:
        marks = np.where(grid.blocked, b"#", b".").reshape(-1, grid.blocked.shape[-1])
        entry["occupancy"] = {
            "low": grid.low.tolist(),
            "high": grid.high.tolist(),
            "shape": grid.blocked.shape,
            "rows": [row.tobytes().decode() for row in marks],
        }
    return entry
