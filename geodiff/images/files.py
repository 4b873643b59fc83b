"""Folders and arrays of images, alone or in pairs."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..manifolds.checks import require_unmasked
from ..storage import PathLike, replacing
from .formats import SUFFIXES, encode, from_array, read_file, suffix_of

_KEPT_BYTES = 2**31  # of decoded files, since a small crop would cost a whole one
_NAMED = 5  # files, in a message
_OVERSHOOT = 0.75  # how far beyond black and white a model's samples may plausibly stray


def read_images(
    source: Any, *, key: str | None = None, channels_last: bool | None = None
) -> Tensor:
    """A folder, a file or an array as (images, channels, height, width), in float32.

    Unsigned 8 and 16 bit values come back from 0 to 1. Any others keep their units.

    Args:
        key: Which array of a `.npz` file.
        channels_last: For an array whose shape does not tell. With it, three axes are one image.
    """
    if not isinstance(source, str | os.PathLike):
        require_unmasked(source, "the images")
        array = source.detach().cpu() if isinstance(source, Tensor) else source
        return torch.from_numpy(from_array(np.asarray(array), channels_last))
    paths = [Path(source)] if Path(source).is_file() else _files_in(source)
    return _stack({path: read_file(path, key, channels_last) for path in paths})


def read_pairs(sources: Any, targets: Any) -> tuple[Tensor, Tensor]:
    """Two sets as `read_images` gives them, row for row. Two folders' files are paired by name."""
    if all(
        isinstance(each, str | os.PathLike) and Path(each).is_dir() for each in (sources, targets)
    ):
        pairs = [_read_pair(*paths) for paths in _matched(sources, targets)]
        first, second = (_stack(dict(side)) for side in zip(*pairs, strict=True))
        return first, second
    first, second = read_images(sources), read_images(targets)
    names = [
        str(each) if isinstance(each, str | os.PathLike) else role
        for each, role in ((sources, "sources"), (targets, "targets"))
    ]
    _require_same_size(names[0], first, names[1], second)
    return first, second


class ImageFolder(Dataset):
    """A folder's images, read when they are needed. They may differ in size, for `Augmented`.

    The first 2 GB that are read stay in memory.

    Args:
        condition: A folder of images with the same names. Items are then (image, condition).
        channels: Of the images, by default the first file's. Others are converted if nothing is
            lost.
    """

    def __init__(
        self, folder: PathLike, *, condition: PathLike | None = None, channels: int | None = None
    ) -> None:
        self.paths: Sequence[tuple[Path, ...]] = (
            _matched(folder, condition) if condition else [(path,) for path in _files_in(folder)]
        )
        self.channels = [read_file(path, None, None).shape[1] for path in self.paths[0]]
        self.channels[0] = channels or self.channels[0]
        self._kept: dict[int, Tensor | tuple[Tensor, ...]] = {}
        self._room = _KEPT_BYTES

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, ...]:
        if index in self._kept:
            return self._kept[index]
        images = []
        for (path, values), channels in zip(
            _read_pair(*self.paths[index]), self.channels, strict=True
        ):
            if len(values) != 1:
                raise ValueError(f"{path} holds {len(values)} pictures; read_images reads stacks")
            images.append(torch.from_numpy(_with_channels(path, values, channels)[0]))
        item = images[0] if len(images) == 1 else tuple(images)
        self._room -= sum(image.nbytes for image in images)
        if self._room >= 0:
            self._kept[index] = item
        return item


def write_images(
    folder: PathLike, images: Any, *, bits: int | None = None, overwrite: bool = False
) -> list[Path]:
    """Write numbered files that `read_images` gives back, and return their paths.

    Args:
        images: (..., channels, height, width), with 1 to 4 channels.
        bits: 8 or 16 for PNG, with values clipped to 0 and 1; or 32 for grey TIFF in any units.
            By default 8 if that holds the values exactly, and otherwise 16.
        overwrite: Whether these may replace an earlier set of numbered files in the folder.
    """
    if suffix_of(Path(folder)):
        raise ValueError(f"write_images takes a folder, and {folder} looks like a file")
    images = images.reshape(-1, *images.shape[-3:]) if getattr(images, "ndim", 0) > 4 else images
    values = read_images(images, channels_last=False if np.ndim(images) > 2 else None).numpy()
    if bits not in (None, 8, 16, 32) or values.shape[1] > (1 if bits == 32 else 4):
        raise ValueError(
            f"files hold 1 to 4 channels of 8 or 16 bits, or one of 32; got bits={bits} and "
            f"(images, channels, height, width) = {values.shape}"
        )
    if bits != 32:
        if not np.abs(values - 0.5).max() <= 0.5 + _OVERSHOOT:
            raise ValueError(
                f"values run from {values.min():.4g} to {values.max():.4g}, but black is 0 and "
                "white 1; scale or clip them, or keep their units with bits=32"
            )
        bits = bits or (8 if np.array_equal((values * 255).round() / 255, values) else 16)
        values = (values.clip(0, 1) * (2**bits - 1)).round().astype(f"uint{bits}")
    suffix, digits = ".tif" if bits == 32 else ".png", max(5, len(str(len(values))))
    paths = [Path(folder, f"{row:0{digits}}{suffix}") for row in range(len(values))]
    numbered = re.compile(r"\d{5,}\.(png|tif)")
    taken = sorted(path for path in Path(folder).glob("*") if numbered.fullmatch(path.name))
    if taken and not overwrite:
        raise FileExistsError(f"there is already {_listed(taken)}; give overwrite=True to replace")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, pixels in zip(paths, values, strict=True):
        with replacing(path) as file:
            file.write(encode(pixels, suffix))
    for path in {*taken} - {*paths}:
        path.unlink()
    return paths


def _files_in(folder: PathLike) -> list[Path]:
    """Those that are not hidden, at any depth, with numbers in their names in order of size."""
    root = Path(folder)
    if not root.is_dir():
        raise FileNotFoundError(f"there is no file or folder at {root}")
    paths = [
        path
        for path in root.rglob("*")
        if suffix_of(path) and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]
    if not paths:
        raise ValueError(f"{root} holds no images; their names end in {', '.join(SUFFIXES)}")
    return sorted(
        paths, key=lambda p: (re.sub(r"\d+", lambda m: m[0].zfill(24), str(p).lower()), p)
    )


def _matched(first: PathLike, second: PathLike) -> list[tuple[Path, ...]]:
    sides = []
    for folder in (first, second):
        named: dict[str, Path] = {}
        for path in _files_in(folder):
            name = path.relative_to(folder).as_posix().lower().removesuffix(suffix_of(path) or "")
            if named.setdefault(name, path) != path:
                raise ValueError(f"{named[name]} and {path} have one name, so cannot be paired")
        sides.append(named)
    ones, others = sides
    if alone := [(ones | others)[name] for name in sorted(ones.keys() ^ others.keys())]:
        raise ValueError(f"the other folder has no file with the name of {_listed(alone)}")
    return [(path, others[name]) for name, path in ones.items()]


def _read_pair(*paths: Path) -> list[tuple[Path, np.ndarray]]:
    read = [(path, read_file(path, None, None)) for path in paths]
    _require_same_size(*read[0], *read[-1])
    return read


def _require_same_size(name: Any, images: Any, other_name: Any, others: Any) -> None:
    sizes = ["{0} of {2} x {3} pixels".format(*each.shape) for each in (images, others)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"{name} has {sizes[0]}, but its partner {other_name} has {sizes[1]}")


def _stack(files: dict[Path, np.ndarray]) -> Tensor:
    ((size, _),) = Counter(values.shape[2:] for values in files.values()).most_common(1)
    if odd := [f"{path} {v.shape[2:]}" for path, v in files.items() if v.shape[2:] != size]:
        raise ValueError(
            f"most images have (height, width) = {size}, but not {_listed(odd)}; "
            "Augmented(ImageFolder(folder), crop=) takes crops of any sizes"
        )
    counts = Counter(values.shape[1] for values in files.values())
    try:
        parts = [_with_channels(*each, counts.most_common(1)[0][0]) for each in files.items()]
    except ValueError:
        widest = 4 if {2, 3} <= counts.keys() else max(counts)
        parts = [_with_channels(*each, widest) for each in files.items()]
    return torch.from_numpy(np.concatenate(parts))


def _with_channels(path: Path, values: np.ndarray, wanted: int) -> np.ndarray:
    """Between grey and colour, with and without opacity, where nothing is lost."""
    own = values.shape[1]
    if own == wanted:
        return values
    colour = values[:, : 3 if own > 2 else 1]
    opacity = values[:, -1:] if own % 2 == 0 else np.ones_like(values[:, :1])
    loses_colour = wanted < 3 and (colour != colour[:, :1]).any()
    if max(own, wanted) > 4 or loses_colour or (wanted % 2 and (opacity != 1).any()):
        raise ValueError(f"{path} has {own} channels, which {wanted} cannot hold")
    colour = colour[:, :1] if wanted < 3 else colour.repeat(3 // colour.shape[1], 1)
    return np.concatenate([colour, opacity], 1)[:, :wanted]


def _listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(str, names[:_NAMED])) + more
