"""The contract of every reader, and a bounded sample of what one holds."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Protocol

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import metres_per_unit
from mmsam_geo.sources.stored import WHITE_16_BIT, Values

_WINDOWS = 32
_ATTEMPTS = 256
_SIDE = 96  # pixels
_EVEN_STEPS = np.array([0.6180339887, 0.7548776662, 0.5698402910])  # their multiples, modulo 1, spread evenly


class Source(Protocol):
    """One sensor's data, readable on any grid, from any thread."""

    @property
    def label(self) -> str:
        """The file or folder, for messages."""

    @property
    def crs(self) -> CRS:
        """The horizontal CRS."""

    @property
    def footprint(self) -> Geometry:
        """The ground that its files span; it may hold voids."""

    @property
    def resolution(self) -> float:
        """The size of a pixel in metres of ground."""

    @property
    def bands(self) -> tuple[str, ...]:
        """A name for each band that `read` returns."""

    def read(self, grid: GeoBox) -> Pixels:
        """Physical values (metres, decibels, digital numbers) resampled to `grid`."""

    def describe(self) -> dict[str, str]:
        """What was understood of the files, for `info`."""


def has_ground(source: Source) -> bool:
    """Whether heights are measured from a real ground. Those of a cloud of roofs alone serve only to draw outlines."""
    return getattr(source, "has_ground", True)


def sample_values(source: Source, read: Callable[[GeoBox], Values] | None = None) -> NDArray[np.float32]:
    """(bands, pixels) from windows spread over the footprint. `read` may give NaN in some bands of a pixel."""

    def measured(window: GeoBox) -> NDArray[np.float32]:
        values = (read(window) if read else source.read(window).values)[:, ::2, ::2]
        white = (np.abs(values - WHITE_16_BIT) < 1).all(axis=0)
        return values[:, (np.abs(values) > 0).any(axis=0) & ~white]  # a collar, declared or not, is no measurement

    left, bottom, right, top = source.footprint.geom.bounds
    pixel = source.resolution / metres_per_unit(source.crs, (left + right) / 2, (bottom + top) / 2)
    span = max(right - left, top - bottom)
    found = []
    if span > 4 * _SIDE * pixel:
        found = list(islice((part for part in map(measured, _windows(source, pixel)) if part.size), _WINDOWS))
    if not found:  # small, or so sparse that reading all of it is cheap
        whole = GeoBox.from_bbox((left, bottom, right, top), source.crs, resolution=max(pixel, span / 1024), tight=True)
        if not source.read(whole).valid.any():
            raise InputError(f"{source.label}: holds no data; every pixel is nodata. Check the file in a GIS.")
        values = measured(whole)
        return values if values.size else np.zeros((len(values), 1), np.float32)
    return np.concatenate(found, axis=1)


def _windows(source: Source, pixel: float) -> Iterator[GeoBox]:
    parts = shapely.get_parts(source.footprint.geom)
    shares = np.cumsum(shapely.area(parts))
    for share, across, down in (0.5 + np.arange(_ATTEMPTS)[:, None] * _EVEN_STEPS) % 1:
        left, bottom, right, top = parts[np.searchsorted(shares, share * shares[-1])].bounds
        column, row = int(across * (right - left) / pixel - _SIDE / 2), int(down * (top - bottom) / pixel - _SIDE / 2)
        yield GeoBox((_SIDE, _SIDE), Affine(pixel, 0, left + column * pixel, 0, -pixel, top - row * pixel), source.crs)
