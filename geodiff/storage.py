"""The model file: safetensors, with a JSON description and a format version in its header."""

import glob
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from .extras import is_built_in

FORMAT_VERSION = 1
_HEADER_KEY, _TENSOR_KEY = "geodiff", "stored as"

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Any]:
    """A binary file that takes the place of `path` once it is whole, or not at all."""
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path.name}: there is no folder {path.parent}")
    partial = path.with_name(f"{_partial_prefix(path)}{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial(path: Path) -> None:
    """Delete what writers of `path` left behind when they were killed."""
    for partial in path.resolve().parent.glob(f"{glob.escape(_partial_prefix(path.resolve()))}*"):
        partial.unlink(missing_ok=True)


def _partial_prefix(path: Path) -> str:
    return f".{path.name[:40]}.partial-"


def describe(part: Any) -> Any:
    """A part's class and settings. A class from outside the library leaves only its name."""
    if part is None or isinstance(part, str | dict):
        return part
    kind = type(part)
    if is_built_in(part) and (settings := part.settings()) is not None:
        if "factors" in settings:
            settings = {"factors": [describe(factor) for factor in settings["factors"]]}
        if all("settings" in factor for factor in settings.get("factors", ())):
            return {"type": kind.__name__, "settings": settings}
    return {"type": kind.__name__}


def write(
    path: PathLike, parts: dict[str, Any], tensors: dict[str, Tensor], training: Any = None
) -> None:
    """Store the description of the named parts, the tensors, and any state of a run."""
    description = {"format": FORMAT_VERSION, "parts": {k: describe(v) for k, v in parts.items()}}
    description |= {} if training is None else {"training": training}
    # Cloning unties shared weights, which safetensors would refuse.
    tensors = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}

    def plain(setting: Any) -> Any:
        if not isinstance(setting, Tensor) or not setting.ndim:
            return float(setting)
        tensors[name := f"setting {len(tensors)}"] = setting.detach().cpu().contiguous().clone()
        return {_TENSOR_KEY: name}

    header = json.dumps(description, default=plain)
    content = safetensors.torch.save(tensors, {_HEADER_KEY: header})
    with replacing(path) as file:
        file.write(content)


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description, which has "parts" and may have "training"; and the tensors."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no model file at {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = (file.metadata() or {}).get(_HEADER_KEY)
            # Copies, as Windows cannot replace a file while a tensor keeps it mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a model file ({error})") from error
    if header is None:
        raise ValueError(f"{path} holds tensors, but no description of a geodiff model")
    try:
        description = json.loads(
            header, object_hook=lambda d: tensors.pop(d[_TENSOR_KEY]) if _TENSOR_KEY in d else d
        )
        version, description["parts"] = description["format"], dict(description["parts"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"the description in {path} is damaged ({error!r})") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version!r}, and this geodiff reads format {FORMAT_VERSION}; "
            "upgrade geodiff"
        )
    return description, tensors
