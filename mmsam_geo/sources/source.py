"""The contract of every reader."""

from typing import Protocol

from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.pixels import Pixels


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
