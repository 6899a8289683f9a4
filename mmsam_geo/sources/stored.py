"""A raster as it is stored, and how its numbers become physical values with voids."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from pyproj.exceptions import CRSError
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import chosen_crs, split_crs
from mmsam_geo.sources.paths import is_local_file, open_binary

Values = NDArray[np.float32]  # (bands, rows, columns), NaN where void
ReadWindow = Callable[["StoredRaster", Window, tuple[int, int]], Values]

WHITE_8_BIT, WHITE_16_BIT = 255, 65535


@dataclass(frozen=True)
class Band:
    number: int  # from 1
    name: str = ""
    colour: str = "undefined"  # GDAL's colour interpretation
    unit: str = ""
    scale: float = 1.0
    offset: float = 0.0
    wavelength: float | None = None  # nanometres
    bad: bool = False  # by the file's own list


def nearest_indices(window: Window, shape: tuple[int, int]) -> list[NDArray[np.intp]]:
    """The rows and the columns that stand for a window when it is reduced to `shape`."""
    return [
        (start + (np.arange(count) + 0.5) * (stop - start) / count).astype(np.intp)
        for (start, stop), count in zip(window.toranges(), shape, strict=True)
    ]


class StoredRaster(ABC):
    """One file or array, read in its own pixels."""

    label: str
    grid: GeoBox
    dtype: np.dtype
    bands: tuple[Band, ...]
    nodata: float | None = None
    vertical_unit: float | None = None  # metres, if the CRS states it
    may_average = True

    @abstractmethod
    def numbers(self, bands: Sequence[Band], window: Window, shape: tuple[int, int]) -> NDArray:
        """The stored numbers of a window, reduced to `shape`."""

    def masked(self, window: Window, shape: tuple[int, int]) -> NDArray[np.bool_] | None:
        """Where a mask or alpha band hides the pixels."""
        return None

    @property
    def data_bands(self) -> tuple[Band, ...]:
        """The bands that hold measurements: all but a true alpha band."""
        return self.bands

    @property
    def averages(self) -> bool:
        """Whether `numbers` reduces by averaging. Not where an undeclared -9999 could blend into its neighbours."""
        return False

    def chosen_crs(self, wkt: str | None, location: str, given: CRS | None) -> CRS:
        """The CRS of the file's `wkt`, else of a .prj beside it, else the `given` one. Also notes the vertical unit."""
        crs = None
        with suppress(OSError, CRSError):
            if wkt is None and is_local_file(location):
                with open_binary(Path(location.removesuffix(".gz")).with_suffix(".prj")) as (file, _):
                    wkt = file.read().decode("utf-8-sig", errors="replace")
            if wkt:
                crs, self.vertical_unit = split_crs(wkt)
        if (crs := chosen_crs(crs, given)) is None:
            raise InputError(f"{self.label}: states no usable CRS. Name it with --crs, such as --crs EPSG:2154.")
        return crs

    def read(self, bands: Sequence[Band], window: Window, shape: tuple[int, int]) -> Values:
        """Physical values; of complex numbers, the magnitude."""
        numbers = self.numbers(bands, window, shape)
        with np.errstate(over="ignore"):
            values = (np.abs(numbers) if numbers.dtype.kind == "c" else numbers).astype(np.float32)
        for void in (self._void(numbers, values), self.masked(window, shape)):
            if void is not None and void.any():
                np.copyto(values, np.nan, where=void)
        for layer, band in zip(values, bands, strict=True):
            if (band.scale, band.offset) != (1, 0):
                layer *= band.scale
                layer += band.offset
        return values

    def _void(self, numbers: NDArray, values: Values) -> NDArray[np.bool_] | None:
        void = None
        if self.nodata is not None:
            void = numbers == self.nodata
            if self.nodata == 0 or self.dtype.kind == "u":  # one band of a real pixel may well hold this value
                void = void.all(axis=0)
        elif len(numbers) >= 3:
            black = ~numbers.any(axis=0)
            void = black if black.any() and self._has_black_collar else None
        if self.dtype.kind in "if":
            undeclared = (values <= -9999) | (values == -999) | (values > 1e30)
            void = undeclared if void is None else undeclared | void
        return void

    @cached_property
    def _has_black_collar(self) -> bool:
        corners = [Window(x, y, 1, 1) for y in (0, self.grid.height - 1) for x in (0, self.grid.width - 1)]
        return any(not self.numbers(self.data_bands[:3], corner, (1, 1)).any() for corner in corners)
