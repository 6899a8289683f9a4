"""Where a file's points are: in the CRS that it states, else the user's, else that of a source which fits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyproj
from odc.geo import CRS, Geometry
from odc.geo.geom import box, point

from mmsam_geo.errors import InputError
from mmsam_geo.sources.points.files import PointFile
from mmsam_geo.sources.points.georeference import Stated, split_crs
from mmsam_geo.sources.source import Source

logger = logging.getLogger(__name__)

_FOOT = 0.3048
_SLACK = 1.5  # degrees that surveys reach beyond the area of their CRS
_NEARBY = 2000  # units of a projected CRS


@dataclass(frozen=True)
class Cloud:
    file: PointFile
    crs: CRS
    z_unit: float
    """The metres in a unit of z."""

    @property
    def extent(self) -> Geometry | None:
        return box(*self.file.bounds, self.crs) if self.file.bounds else None


def place(files: Sequence[PointFile], crs: CRS | None, candidates: Sequence[Source]) -> list[Cloud]:
    lost = [file for file in files if _doubt(file)]
    fallback: Stated = None, None
    if lost:
        fallback = split_crs((crs or _borrowed(lost, files, candidates)).proj)
    unplaced = {file.path for file in lost}
    clouds = []
    for file in files:
        horizontal, z_unit = file.stated
        if file.path in unplaced:
            horizontal, z_unit = fallback[0], fallback[1] or z_unit
        if horizontal is None:
            raise InputError(f"{file.path}: {crs} is not a horizontal CRS. Name one with --crs.")
        if horizontal.is_geographic and not (abs(file.anchor[0]) <= 360 and abs(file.anchor[1]) <= 90):
            raise InputError(f"{file.path}: its coordinates are not degrees. Name its projected CRS with --crs.")
        flat_unit = horizontal.axis_info[0].unit_conversion_factor if horizontal.is_projected else 1.0
        clouds.append(Cloud(file, _as_odc(horizontal), z_unit or flat_unit))
    return clouds


@lru_cache
def _as_odc(crs: pyproj.CRS) -> CRS:
    return CRS(crs)


def _doubt(file: PointFile) -> str | None:
    """Why the file's own CRS cannot be used."""
    crs, (x, y) = file.stated[0], file.anchor
    if crs is None:
        return "it states no CRS that can be read"
    if crs.is_geographic:
        return None if abs(x) <= 360 and abs(y) <= 90 else f"it states {crs.name}, but its coordinates are not degrees"
    if not _in_area_of_use(crs, x, y):
        in_metres = crs.axis_info[0].unit_conversion_factor == 1
        factor, unit = (_FOOT, "feet") if in_metres else (1 / _FOOT, "metres")
        if _in_area_of_use(crs, x * factor, y * factor, slack=0):
            return f"it states {crs.name}, but its coordinates lie in that area only as {unit}"
    return None


def _in_area_of_use(crs: pyproj.CRS, x: float, y: float, slack: float = _SLACK) -> bool:
    area, to_degrees = _area_of_use(crs)
    if area is None or area.west > area.east:
        return True
    if crs.utm_zone and slack:  # whole countries are mapped in one zone
        return True
    longitude, latitude = to_degrees.transform(x, y)
    return bool(
        area.west - slack <= longitude <= area.east + slack and area.south - slack <= latitude <= area.north + slack
    )


@lru_cache
def _area_of_use(crs: pyproj.CRS) -> tuple[pyproj.aoi.AreaOfUse | None, pyproj.Transformer]:
    code = crs.to_epsg()
    area = pyproj.CRS.from_epsg(code).area_of_use if code else None
    return area, pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)


def _borrowed(lost: Sequence[PointFile], files: Sequence[PointFile], candidates: Sequence[Source]) -> CRS:
    """The CRS of another source that these coordinates overlap, or of a tile that they adjoin."""
    known = [(source.label, source.footprint.to_crs(source.crs)) for source in candidates]
    known += [
        (str(file.path), _surroundings(file, _as_odc(file.stated[0]), adjoining=True))
        for file in files
        if file.stated[0] and not _doubt(file)
    ]
    for label, area in known:
        assert area.crs is not None
        if any(area.intersects(_surroundings(file, area.crs, adjoining=False)) for file in lost):
            logger.warning(
                "%s: %s. Using %s, the CRS of %s, which fits its coordinates.",
                *(lost[0].path, _doubt(lost[0]), area.crs.proj.name, label),
            )
            return area.crs
    raise InputError(f"{lost[0].path}: {_doubt(lost[0])}. Name its CRS with --crs, such as --crs EPSG:2154.")


def _surroundings(file: PointFile, crs: CRS, *, adjoining: bool) -> Geometry:
    known = box(*file.bounds, crs) if file.bounds else point(*file.anchor, crs)
    return known.buffer(_NEARBY) if crs.projected and (adjoining or not file.bounds) else known
