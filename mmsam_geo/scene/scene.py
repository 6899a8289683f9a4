"""The sources of one place, read by window."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyproj
import shapely
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.scene.alignment import COARSEST_PIXEL, Pair, Read, ShiftField
from mmsam_geo.scene.grid import plan_grid
from mmsam_geo.scene.normalise import normaliser
from mmsam_geo.sources.ground import crs_name, project, stated_crs
from mmsam_geo.sources.hyperspectral import false_colour_bands
from mmsam_geo.sources.sensors import SourceLike, open_sources
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.stored import Values

if TYPE_CHECKING:
    import xarray

logger = logging.getLogger(__name__)

_TOO_COARSE = 2  # metres


class Scene:
    """Sensors on one grid: north-up, with square pixels in metres of ground. Safe to read from any thread."""

    def __init__(self, sources: Mapping[str, Source], *, resolution: float | None = None, align: bool = True) -> None:
        self.sources = dict(sources)
        self.sensors = {sensor: len(source.bands) for sensor, source in sources.items()}
        self.reference = "rgb" if "rgb" in sources else min(sources, key=lambda sensor: sources[sensor].resolution)
        self.grid = plan_grid(list(sources.values()), sources[self.reference], resolution, "height" in sources)
        assert self.grid.crs is not None  # nosec B101
        self.resolution: float = self.grid.affine.a
        self.crs: pyproj.CRS = next(iter(sources.values())).crs.proj
        self.footprints = {sensor: project(source.footprint, self.grid.crs).geom for sensor, source in sources.items()}
        self.coverage = shapely.union_all(list(self.footprints.values()))
        self._normalise = {sensor: normaliser(sensor, source) for sensor, source in sources.items()}
        self.shifts = self._shift_fields() if align else {}
        self._reopen: Callable[[], Scene] = partial(Scene, sources, resolution=resolution, align=align)
        name = crs_name(self.grid.crs)
        logger.info("Reading %s at %g m per pixel in %s.", " + ".join(sources), self.resolution, name)
        finest = min(sources.values(), key=lambda source: source.resolution)
        if finest.resolution > _TOO_COARSE:
            logger.warning("%s: pixels of %.3g m are too coarse to outline houses.", finest.label, finest.resolution)

    @classmethod
    def open(
        cls,
        sources: Mapping[str, SourceLike],
        *,
        crs: object = None,
        resolution: float | None = None,
        align: bool = True,
        bands: Mapping[str, Sequence[int]] | None = None,
    ) -> "Scene":
        """Open a path, folder, glob, URL, list or DataArray for each sensor.

        `crs` is for sources that state none. `bands` picks a source's bands, counting from 1.
        """
        opened = open_sources(sources, None if crs is None else stated_crs(crs), bands or {})
        scene = cls(opened, resolution=resolution, align=align)
        scene._reopen = partial(cls.open, dict(sources), crs=crs, resolution=resolution, align=align, bands=bands)
        return scene

    def __reduce__(self) -> tuple[Callable[[], "Scene"], tuple[()]]:
        """A scene travels to another process as the arguments that opened it."""
        return self._reopen, ()

    def read(self, sensor: str, window: GeoBox) -> Pixels:
        """Co-registered values in about 0..1, for any north-up window in the grid's CRS."""
        return self._normalise[sensor](self._co_registered(sensor, window))

    def read_unaligned(self, sensor: str, window: GeoBox) -> Pixels:
        """Like `read`, but where the files' own georeferencing places the pixels."""
        return self._normalise[sensor](self.sources[sensor].read(window))

    def read_physical(self, sensor: str, window: GeoBox) -> Values:
        """Co-registered metres, decibels or digital numbers, with NaN in the voids."""
        pixels = self._co_registered(sensor, window)
        return np.where(pixels.valid, pixels.values, np.float32("nan"))

    def false_colour(self, sensor: str, pixels: Pixels) -> Pixels:
        """Three bands in 0..1 from what `read` gave."""
        return Pixels(np.clip(pixels.values[false_colour_bands(self.sources[sensor].bands)], 0, 1), pixels.valid)

    def to_xarray(self) -> "xarray.Dataset":
        """`read_physical` of the whole grid as a lazy Dataset, with a variable for each sensor."""
        try:
            from mmsam_geo.scene.dataset import lazy_dataset
        except ModuleNotFoundError as error:
            raise InputError(f"to_xarray needs {error.name}. Run: pip install 'mmsam-geo[xarray]'") from error
        return lazy_dataset(
            self.grid, {name: source.bands for name, source in self.sources.items()}, self.read_physical
        )

    def _co_registered(self, sensor: str, window: GeoBox) -> Pixels:
        read = self.sources[sensor].read
        return self.shifts[sensor].read(read, window) if sensor in self.shifts else read(window)

    def _shift_fields(self) -> dict[str, ShiftField]:
        fields = {}
        for sensor, source in self.sources.items():
            overlap = self.footprints[sensor] & self.footprints[self.reference]
            resolution = max(source.resolution, self.sources[self.reference].resolution)
            if sensor != self.reference and overlap.area and resolution <= COARSEST_PIXEL:
                shadows = {sensor, self.reference} in ({"height", "rgb"}, {"height", "hsi"})
                pair = Pair(source.label, self._picture(self.reference), self._picture(sensor), shadows)
                fields[sensor] = ShiftField(pair, overlap, self.grid, resolution)
        return fields

    def _picture(self, sensor: str) -> Read:
        """What is matched: three colours, or the first band of a sensor that has none.

        It holds no reference to the scene, whose files therefore close as soon as it is dropped.
        """
        source, normalise = self.sources[sensor], self._normalise[sensor]
        bands = false_colour_bands(source.bands) if sensor in ("rgb", "hsi") else [0]

        def read(window: GeoBox) -> Pixels:
            pixels = normalise(source.read(window))
            return Pixels(pixels.values[bands], pixels.valid)

        return read
