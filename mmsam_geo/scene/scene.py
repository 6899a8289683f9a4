"""The sources of one place, read by window."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.extras import require
from mmsam_geo.pixels import Pixels, sensor_of
from mmsam_geo.scene.dates import Date, DateLike, newest_sensors, parse_date
from mmsam_geo.scene.grid import plan_grid
from mmsam_geo.scene.normalise import normaliser
from mmsam_geo.scene.registration import Registration, centres_of, same_cloud
from mmsam_geo.sources.crs import crs_name, project, stated_crs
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

    def __init__(
        self,
        sources: Mapping[str, Source],
        *,
        resolution: float | None = None,
        align: bool = True,
        align_to: str | None = None,
        dates: Mapping[str, DateLike] | None = None,
    ) -> None:
        """From opened sources by sensor. See `open` for the rest."""
        self.sources = dict(sources)
        self.dates = self._dates_by_sensor(dates or {})
        self._photos = ["rgb", *same_cloud(sources, "rgb")]
        self.newest = self.newest_of(sources)
        self.sensors = {sensor: len(source.bands) for sensor, source in sources.items()}
        self.reference = "rgb" if "rgb" in sources else min(sources, key=lambda sensor: sources[sensor].resolution)
        self.grid = plan_grid(list(sources.values()), sources[self.reference], resolution, "height" in sources)
        assert self.grid.crs is not None  # nosec B101
        self.resolution: float = self.grid.affine.a
        self.crs: pyproj.CRS = next(iter(sources.values())).crs.proj
        self.footprints = {sensor: project(source.footprint, self.grid.crs).geom for sensor, source in sources.items()}
        self.coverage = shapely.union_all(list(self.footprints.values()))
        self._normalise = {sensor: normaliser(sensor, source) for sensor, source in sources.items()}
        self.registration = Registration(sources, self._normalise, self.footprints, self.grid, self.reference, align)
        self._anchor_is_given = align_to is not None
        if align_to is not None:
            self.registration.keep_in_place(self._sensor_named(align_to, "--align-to"))
        self._reopen: Callable[..., Scene] = partial(Scene, sources, resolution=resolution, align=align, dates=dates)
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
        dates: Mapping[str, DateLike] | None = None,
        align_to: str | None = None,
        units: Mapping[str, str] | None = None,
        extent: tuple[float, float, float, float] | None = None,
    ) -> "Scene":
        """Open the sources of one place.

        Args:
            sources: A path, folder, glob, URL, list or DataArray for each sensor.
            crs: The CRS of sources that state none.
            resolution: Metres per pixel to work at. By default it is chosen from the data.
            align: Whether to estimate and undo the shifts between sensors.
            bands: The bands to read from a source, counting from 1, as in `{"rgb": [3, 2, 1]}`.
            dates: When each source was flown, as in `{"rgb": "2021-06", "lidar": 2023}`. Where sensors contradict
                each other, the newest decides. A photo with no date counts as the newest.
            align_to: The source that stays in place while the others move onto it. By default it is the one that
                the prompts fit, or with no prompts a point cloud, or else the photo.
            units: The unit of a source's heights, as in `{"dsm": "cm"}`: m, dm, cm, mm, ft or us-ft.
            extent: West, south, east and north in degrees: the part of an XYZ or WMS service to read. By default
                it is where the other sources lie.
        """
        opened = open_sources(
            sources, None if crs is None else stated_crs(crs), bands or {}, units=units, extent=extent
        )
        scene = cls(opened, resolution=resolution, align=align, align_to=align_to, dates=dates)
        scene._reopen = partial(
            cls.open,
            dict(sources),
            crs=crs,
            resolution=resolution,
            align=align,
            bands=bands,
            dates=dates,
            units=units,
            extent=extent,
        )
        return scene

    def __reduce__(self) -> tuple[Callable[[], "Scene"], tuple[()]]:
        """A scene travels to another process as the arguments that opened it."""
        return partial(self._reopen, align_to=self.anchor), ()

    @property
    def anchor(self) -> str:
        """The sensor that stays in place, while the others move onto it."""
        return self.registration.anchor

    def newest_of(self, sensors: Collection[str]) -> frozenset[str]:
        """Those of `sensors` that have the latest date among them."""
        return newest_sensors(sensors, self.dates, self._photos)

    def anchor_to(self, prompts: NDArray[np.object_]) -> None:
        """Keep in place the sensor that these boxes or footprints fit, unless `align_to` named one.

        They are in the grid's CRS. Call this before any pixel is read.
        """
        if not self._anchor_is_given:
            self.registration.anchor_to(prompts)

    def provenance(self, places: NDArray[np.object_] | None = None) -> dict[str, object]:
        """The dates, the sensor kept in place, and a sample of the others' moves in metres, as plain JSON values.

        `places` are geometries in the grid's CRS where a job worked, such as its tiles. Moves are listed for up to
        nine regions of them; by default, for the regions that this process has read.
        """
        points = self.registration.read_centres() if places is None else centres_of(places)
        return {
            "dates": {sensor: "-".join(f"{part:02}" for part in date) for sensor, date in self.dates.items()},
            "newest": sorted(self.newest),
            "align_to": self.anchor,
            "shifts": self.registration.sampled_moves(points),
        }

    def read(self, sensor: str, window: GeoBox) -> Pixels:
        """Co-registered values in about 0..1, for any north-up window in the grid's CRS."""
        return self._normalise[sensor](self.registration.read(sensor, window))

    def read_unaligned(self, sensor: str, window: GeoBox) -> Pixels:
        """Like `read`, but where the files' own georeferencing places the pixels."""
        return self._normalise[sensor](self.sources[sensor].read(window))

    def read_physical(self, sensor: str, window: GeoBox) -> Values:
        """Co-registered metres, decibels or digital numbers, with NaN in the voids."""
        pixels = self.registration.read(sensor, window)
        return np.where(pixels.valid, pixels.values, np.float32("nan"))

    def false_colour(self, sensor: str, pixels: Pixels) -> Pixels:
        """Three bands in 0..1 from what `read` gave."""
        return Pixels(np.clip(pixels.values[false_colour_bands(self.sources[sensor].bands)], 0, 1), pixels.valid)

    def to_xarray(self) -> "xarray.Dataset":
        """`read_physical` of the whole grid as a lazy Dataset, with a variable for each sensor."""
        require("xarray", "to_xarray")
        from mmsam_geo.scene.dataset import lazy_dataset

        return lazy_dataset(
            self.grid, {name: source.bands for name, source in self.sources.items()}, self.read_physical
        )

    def _sensor_named(self, name: str, option: str) -> str:
        """A source may be named as it was given, such as `lidar`, or by its sensor, `height`."""
        sensor = sensor_of(name)
        if sensor not in self.sources:
            raise InputError(f"{option} names {name}, which is not a source. Name one of: {', '.join(self.sources)}.")
        return sensor

    def _dates_by_sensor(self, given: Mapping[str, DateLike]) -> dict[str, Date]:
        stated: dict[str, Date] = {}
        for name, text in given.items():
            sensor, date = self._sensor_named(name, "--date"), parse_date(name, text)
            if name != "dtm" and stated.setdefault(sensor, date) != date:  # bare ground shows no buildings
                raise InputError(f"--date gives two dates for the sensor {sensor}. Keep one of them.")
        dates = {other: date for sensor, date in stated.items() for other in same_cloud(self.sources, sensor)} | stated
        if dates and "rgb" in self.sources and "rgb" not in dates:
            logger.warning("The photo has no date, so it counts as the newest. Give one as in --date rgb=2021-06.")
        return dates
