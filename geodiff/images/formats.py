"""One file's pictures, as (pictures, channels, height, width). White is 1 in 8 and 16 bit files."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from ..extras import optional

_PICTURES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".ppm")
SUFFIXES = (*_PICTURES, ".npy", ".dcm", ".nii", ".nii.gz")
_MOST_VALUES = 2**31  # in one file, which may be compressed from far more than memory holds
_MOST_CHANNELS = 4  # in an axis that is taken for colour with no more to go by


def suffix_of(path: Path) -> str | None:
    return next((each for each in SUFFIXES if path.name.lower().endswith(each)), None)


def read_file(path: Path, key: str | None, channels_last: bool | None) -> np.ndarray:
    suffix = suffix_of(path) or path.suffix.lower()
    try:
        if suffix in (".npy", ".npz"):
            return from_array(_read_array(path, key), channels_last)
        if suffix in (".nii", ".nii.gz"):
            return _read_nifti(path)
        if suffix in (".tif", ".tiff"):
            return _read_tiff(path)
        return _read_dicom(path) if suffix == ".dcm" else _read_picture(path)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each library has its own kinds for a damaged file
        raise ValueError(f"cannot read {path}: {error}") from error


def from_array(array: np.ndarray, channels_last: bool | None) -> np.ndarray:
    if not 2 <= array.ndim <= 4 or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(f"images are 2 to 4 axes of numbers, got {array.dtype} in {array.shape}")
    if array.ndim == 3 and channels_last is None and array.shape[2] in (1, 3, 4):
        channels_last = True
    if array.ndim == 2 or (array.ndim == 3 and channels_last is None):
        return _to_unit(array.reshape(-1, 1, *array.shape[-2:]))
    array = array.reshape(-1, *array.shape[-3:])
    if channels_last is None:
        first, middle, last = array.shape[1:]
        if (first <= _MOST_CHANNELS) == (last <= _MOST_CHANNELS):
            if (first == middle) == (middle == last):
                raise ValueError(
                    f"the channels of shape {array.shape} could come first or last; "
                    "give channels_last="
                )
            channels_last = first == middle
        else:
            channels_last = last <= _MOST_CHANNELS
    return _to_unit(array.transpose(0, 3, 1, 2) if channels_last else array)


def encode(pixels: np.ndarray, suffix: str) -> bytes:
    """(channels, height, width) values, in their own type, as a PNG or TIFF file."""
    import imagecodecs

    rows = np.ascontiguousarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return bytes(
        imagecodecs.png_encode(rows) if suffix == ".png" else imagecodecs.tiff_encode(rows)
    )


def _require_fits(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MOST_VALUES:
        raise ValueError(f"its shape {shape} is larger than {_MOST_VALUES} values; split it")


def _to_unit(array: np.ndarray) -> np.ndarray:
    white = 256**array.itemsize - 1 if array.dtype.kind == "u" and array.itemsize <= 2 else 1
    return array.astype(np.float32, order="C") / np.float32(white)


def _read_array(path: Path, key: str | None) -> np.ndarray:
    found = np.load(path, mmap_mode="r")  # so that a false size costs no memory
    if isinstance(found, np.ndarray):
        return found
    with found:
        if key not in found.files and (key is not None or len(found.files) != 1):
            raise ValueError(f"it holds the arrays {found.files}; choose one with key=")
        return found[key or found.files[0]]


def _read_picture(path: Path) -> np.ndarray:
    with Image.open(path) as picture:
        # Pillow would drop the low 8 bits of colour.
        if picture.mode in ("RGB", "RGBA") and re.search(r";16B|65535", str(picture.tile)):
            if picture.format != "PNG":
                raise ValueError("16 bits of colour are read only from PNG and TIFF")
            import imagecodecs

            return from_array(imagecodecs.png_decode(path.read_bytes()), True)
        # A camera's JPEG may hold a second frame, which is only a preview.
        frames = [picture] if picture.format == "MPO" else ImageSequence.Iterator(picture)
        planes = np.stack(np.broadcast_arrays(*(_to_unit(_planes(frame)) for frame in frames)))
        from_palette = picture.format == "GIF" or picture.mode == "P"
    grey = from_palette and planes.shape[1] == 3 and not np.ptp(planes, axis=1).any()
    return planes[:, :1] if grey else planes


def _planes(frame: Image.Image) -> np.ndarray:
    picture = ImageOps.exif_transpose(frame)
    if picture.mode not in ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "F"):
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    array = np.asarray(picture, np.uint16 if picture.mode == "I" else None)
    return np.atleast_3d(array).transpose(2, 0, 1)


def _read_tiff(path: Path) -> np.ndarray:
    """Its channels and samples as channels, and its pages, depths and times as images."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        main, page = file.series[0], file.series[0].keyframe
        colouring = page.photometric.name
        if colouring not in ("MINISBLACK", "MINISWHITE", "RGB") or page.tags.valueof(274, 1) != 1:
            return _read_picture(path)  # a palette, inks or a turned camera
        alike = [each for each in file.series if each.shape == main.shape]
        others = [each for each in file.series if each.shape != main.shape and _is_page(each)]
        if others:
            raise ValueError(f"its pages differ in shape: {main.shape} and {others[0].shape}")
        _require_fits((len(alike), *main.shape))
        array = np.stack([each.asarray() for each in alike])
    channels = [1 + main.axes.index(axis) for axis in "CS" if axis in main.axes]
    pixels = [1 + main.axes.index(axis) for axis in "YX"]
    array = np.moveaxis(array, channels + pixels, range(-len(channels) - 2, 0))
    count = int(np.prod(array.shape[: -len(channels) - 2]))
    planes = _to_unit(array.reshape(count, -1, *array.shape[-2:]))
    return 1 - planes if colouring == "MINISWHITE" else planes


def _is_page(series: Any) -> bool:
    """Whether it is data, and not a thumbnail or a slide's label."""
    return series.kind in ("generic", "shaped") and not series.keyframe.is_reduced


def _read_nifti(path: Path) -> np.ndarray:
    """Axial slices from the feet up, with the front at the top, in the scan's own units."""
    nibabel = optional("nibabel", "medical")
    scan = nibabel.load(path)
    _require_fits(scan.shape)
    scan = nibabel.funcs.squeeze_image(scan)
    if scan.ndim > 3:
        raise ValueError(f"it holds a series of volumes, of shape {scan.shape}; save one alone")
    volume = (nibabel.as_closest_canonical(scan) if scan.ndim == 3 else scan).get_fdata()
    return np.atleast_3d(volume).T[:, None, ::-1, ::-1].astype(np.float32, order="C")


def _read_dicom(path: Path) -> np.ndarray:
    """In the modality's own units, such as Hounsfield's."""
    pydicom = optional("pydicom", "medical")
    scan = pydicom.dcmread(path)
    values = pydicom.pixels.apply_modality_lut(scan.pixel_array, scan).astype(np.float32)
    return from_array(values.reshape(-1, scan.Rows, scan.Columns, scan.SamplesPerPixel), True)
