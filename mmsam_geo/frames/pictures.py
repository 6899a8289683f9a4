"""Picture files and arrays as pixels."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image, ImageOps
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.frames.frame import Shape
from mmsam_geo.pixels import Pixels

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".webp", ".pgm", ".ppm", ".tif", ".tiff", ".npy"})
PLACEHOLDER = 1e30

Part = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of an image's width and height."""
WHOLE: Part = (0, 0, 1, 1)


@contextmanager
def reading(path: object, remedy: str = "Check the file.") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, IndexError, EOFError, Image.DecompressionBombError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        name = getattr(error, "filename", None) or path
        raise InputError(f"{name}: cannot be read ({str(cause).rstrip('.')}). {remedy}") from error


def read_picture(path: Path, sensor: str) -> Pixels:
    """A picture as users save it: turned by its EXIF tag, with a palette, with transparency, or grey in three bands."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            return from_array(np.load(path), sensor)
        if path.suffix.lower() in (".tif", ".tiff"):
            return as_pixels(read_raster(path), sensor)
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            return from_array(np.asarray(image), sensor)
        colour = np.asarray(image.convert("RGBA"))
        return from_array(np.ma.array(colour[..., :3], mask=np.repeat(colour[..., 3:] == 0, 3, -1)), sensor)


def read_raster(
    path: Path, part: Part = WHOLE, shape: Shape | None = None, bands: Sequence[int] | None = None, smooth: bool = False
) -> np.ma.MaskedArray:
    """(bands, height, width) of a part of a raster, with its declared nodata masked."""
    with reading(path), warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        with rasterio.open(path) as raster:
            left, top, right, bottom = np.multiply(part, [raster.width, raster.height] * 2).round().astype(int)
            window, method = Window(left, top, right - left, bottom - top), rasterio.enums.Resampling(int(smooth))
            values = raster.read(list(bands or raster.indexes), window=window, out_shape=shape, resampling=method)
            nodata = np.nan if raster.nodata is None else raster.nodata
        return np.ma.array(values, mask=np.broadcast_to((values == nodata).all(0), values.shape))


def from_array(array: NDArray[Any], sensor: str) -> Pixels:
    """`array` is (height, width) or (height, width, bands)."""
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not numbers by height, width and band")
    return as_pixels(array[None] if array.ndim == 2 else array.transpose(2, 0, 1), sensor)


def as_pixels(bands: NDArray[Any], sensor: str) -> Pixels:
    """`bands` is (bands, height, width). Zero is a hole in depth, and in measurements of more than 8 bits."""
    values = np.ma.filled(bands.astype(np.float32), np.nan)
    if sensor == "rgb":
        values = values[:3] if len(values) >= 3 else values[[0, 0, 0]]
    elif len(values) == 3 and np.array_equal(values[:2], values[1:], equal_nan=True):
        values = values[:1]
    valid = np.all(np.abs(values) < PLACEHOLDER, axis=0)
    if sensor == "depth":
        if len(values) > 1:
            raise ValueError("it shows depth in colours, and one band of distances is needed")
        valid &= values[0] > 0
    elif sensor == "height":
        valid &= values[0] > -1000
    elif sensor != "rgb" and bands.dtype != np.uint8:
        valid &= values.any(0)
    values = np.where(valid, values, np.float32(0))
    if sensor == "rgb":
        values = (values / np.float32(255 if bands.dtype == np.uint8 else _white(values))).clip(0, 1)
    return Pixels(values, valid)


def _white(colours: NDArray[np.float32]) -> float:
    top = colours.max()
    return 1 if top <= 1 else 255 if top <= 255 else float(np.percentile(colours[colours > 0], 99.5))
