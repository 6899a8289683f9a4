"""A raster as it is stored, and how its numbers become physical values with voids."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from rasterio.windows import Window

Values = NDArray[np.float32]  # (bands, rows, columns), NaN where void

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


class StoredRaster(ABC):
    """One file or array, read in its own pixels."""

    label: str
    grid: GeoBox
    dtype: np.dtype
    bands: tuple[Band, ...]
    nodata: float | None = None
    vertical_unit: float | None = None  # metres, if the CRS states it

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
