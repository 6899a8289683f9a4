"""The sources of one place, read by window."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pyproj
import shapely
from odc.geo.geobox import GeoBox

from mmsam_geo.pixels import Pixels
from mmsam_geo.scene.grid import plan_grid
from mmsam_geo.scene.normalise import normaliser
from mmsam_geo.sources.ground import crs_name, project, stated_crs
from mmsam_geo.sources.hyperspectral import false_colour_bands
from mmsam_geo.sources.sensors import SourceLike, open_sources
from mmsam_geo.sources.source import Source

logger = logging.getLogger(__name__)


class Scene:
    """Sensors on one grid: north-up, with square pixels in metres of ground. Safe to read from any thread."""

    def __init__(self, sources: Mapping[str, Source], *, resolution: float | None = None, align: bool = True) -> None:
        self.sources = dict(sources)
        self.sensors = {sensor: len(source.bands) for sensor, source in sources.items()}
        self.reference = "rgb" if "rgb" in sources else min(sources, key=lambda sensor: sources[sensor].resolution)
        self.grid = plan_grid(list(sources.values()), sources[self.reference], resolution)
        assert self.grid.crs is not None
        self.resolution: float = self.grid.affine.a
        self.crs: pyproj.CRS = next(iter(sources.values())).crs.proj
        self.footprints = {sensor: project(source.footprint, self.grid.crs).geom for sensor, source in sources.items()}
        self.coverage = shapely.union_all(list(self.footprints.values()))
        self._normalise = {sensor: normaliser(sensor, source) for sensor, source in sources.items()}
        logger.info(
            "Reading %s at %g m per pixel in %s.", " + ".join(sources), self.resolution, crs_name(self.grid.crs)
        )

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
        return cls(opened, resolution=resolution, align=align)

    def read(self, sensor: str, window: GeoBox) -> Pixels:
        """Co-registered values in about 0..1, for any window in the grid's CRS."""
        pixels = self.sources[sensor].read(window)
        values = self._normalise[sensor](pixels.values)
        values *= pixels.valid
        return Pixels(values, pixels.valid)

    def false_colour(self, sensor: str, pixels: Pixels) -> Pixels:
        """Three bands in 0..1 from what `read` gave."""
        return Pixels(np.clip(pixels.values[false_colour_bands(self.sources[sensor].bands)], 0, 1), pixels.valid)
