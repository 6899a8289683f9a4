"""Where a file's points are: in the CRS that it states, else the user's, else that of a source which fits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import pyproj
from odc.geo import CRS, Geometry
from odc.geo.geom import box, point

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import LONLAT, chosen_crs, crs_name, is_local, metres_per_unit, split_crs, unit_length
from mmsam_geo.sources.points.files import PointFile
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
    unit_is_stated: bool

    @property
    def extent(self) -> Geometry | None:
        return box(*self.file.bounds, self.crs) if self.file.bounds else None


def place(
    files: Sequence[PointFile], crs: CRS | None, candidates: Sequence[Source], z_unit: float | None = None
) -> list[Cloud]:
    """`z_unit` is the metres in a unit of z, if the user stated it."""
    lost = [file for file in files if _doubt(file)]
    if lost and crs is None:
        crs = _borrowed(lost, files, candidates)
    return [_placed(file, crs, z_unit) for file in files]


def _placed(file: PointFile, fallback: CRS | None, user_unit: float | None) -> Cloud:
    crs, z_unit = file.stated
    if fallback is not None and (_doubt(file) or chosen_crs(crs, fallback) != crs):
        crs, given_unit = split_crs(fallback.wkt)
        z_unit = given_unit or z_unit
    assert crs is not None  # nosec B101
    if crs.geographic and not _are_degrees(*file.anchor):
        raise InputError(f"{file.path}: its coordinates are not degrees. Name its projected CRS with --crs.")
    x, y = file.anchor
    unit = unit_length(crs)
    if crs.projected and not 0.1 < metres_per_unit(crs, x, y) / unit < 10:  # no map is so far from true scale
        raise InputError(
            f"{file.path}: its coordinates ({x:.0f}, {y:.0f}) do not fit {crs_name(crs)}. Assign the right CRS."
        )
    return Cloud(file, crs, user_unit or z_unit or unit, bool(user_unit or z_unit))


def _are_degrees(x: float, y: float) -> bool:
    return abs(x) <= 360 and abs(y) <= 90


def _doubt(file: PointFile) -> str | None:
    """Why the file's own CRS cannot be used."""
    crs, (x, y) = file.stated[0], file.anchor
    if crs is None:
        return "it states no CRS that can be read"
    if is_local(crs):
        return None
    if crs.geographic:
        return None if _are_degrees(x, y) else f"it states {crs_name(crs)}, but its coordinates are not degrees"
    factor, unit = (_FOOT, "feet") if unit_length(crs) == 1 else (1 / _FOOT, "metres")
    if _in_area_of_use(crs, x * factor, y * factor, slack=0) and not _in_area_of_use(crs, x, y, _SLACK):
        return f"it states {crs_name(crs)}, but its coordinates lie in that area only as {unit}"
    return None


def _in_area_of_use(crs: CRS, x: float, y: float, slack: float) -> bool:
    area = _area_of_use(crs)
    if area is None or crs.proj.utm_zone:  # whole countries are mapped in one zone
        return True
    longitude, latitude = crs.transformer_to_crs(LONLAT)(x, y)
    west, south, east, north = area
    return bool(west - slack <= longitude <= east + slack and south - slack <= latitude <= north + slack)


@lru_cache
def _area_of_use(crs: CRS) -> tuple[float, float, float, float] | None:
    """WKT 1 leaves the area out, so it is looked up by the code."""
    code = crs.proj.to_epsg()
    area = pyproj.CRS(code).area_of_use if code else None
    return area.bounds if area else None


def _borrowed(lost: Sequence[PointFile], files: Sequence[PointFile], candidates: Sequence[Source]) -> CRS:
    """The CRS of another source that these coordinates overlap, or of a tile that they adjoin."""
    known = [(source.label, source.footprint) for source in candidates]
    known += [
        (str(file.path), _surroundings(file, file.stated[0], adjoining=True))
        for file in files
        if file.stated[0] and not _doubt(file)
    ]
    for label, area in known:
        assert area.crs is not None  # nosec B101
        if any(area.intersects(_surroundings(file, area.crs, adjoining=False)) for file in lost):
            logger.warning(
                "%s: %s. Using %s, the CRS of %s, which fits its coordinates.",
                *(lost[0].path, _doubt(lost[0]), crs_name(area.crs), label),
            )
            return area.crs
    raise InputError(f"{lost[0].path}: {_doubt(lost[0])}. Name its CRS with --crs, such as --crs EPSG:2154.")


def _surroundings(file: PointFile, crs: CRS, *, adjoining: bool) -> Geometry:
    known = box(*file.bounds, crs) if file.bounds else point(*file.anchor, crs)
    return known.buffer(_NEARBY) if not crs.geographic and (adjoining or not file.bounds) else known
