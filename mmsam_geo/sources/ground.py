"""How a CRS relates to metres of ground."""

from functools import lru_cache

import numpy as np
import pyproj
from numpy.typing import NDArray
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError

LONLAT = CRS("EPSG:4326")
EARTH = pyproj.Geod(ellps="WGS84")
TRUE_SCALE = 0.005  # a projection this close to the ground's scale is taken at its word


def stated_crs(crs: object) -> CRS:
    """The CRS that the user named."""
    try:
        parsed = CRS(crs)
    except pyproj.exceptions.CRSError as error:
        raise InputError(f"{crs} is not a CRS. Give --crs a code such as EPSG:2154, or WKT.") from error
    if not (parsed.projected or parsed.geographic):
        raise InputError(f"{crs} is not a map's CRS. Give --crs a projected or geographic one, such as EPSG:2154.")
    return parsed


@lru_cache(maxsize=64)
def split_crs(wkt: str) -> tuple[CRS | None, float | None]:
    """The horizontal CRS, if it is tied to the Earth, and the metres in one vertical unit, if that is stated."""
    crs = pyproj.CRS(wkt)
    vertical = next((axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"), None)
    horizontal = crs.to_2d() if vertical else crs
    if not (horizontal.is_projected or horizontal.is_geographic):
        return None, vertical
    code = horizontal.to_epsg(min_confidence=100)
    return CRS(code or horizontal), vertical


def ground_steps(crs: CRS, x: float, y: float) -> NDArray[np.float64]:
    """Columns: the metres east and north that one unit of x, and of y, covers at this place. NaN off the Earth."""
    step = 1e-5 if crs.geographic else 1.0
    lon, lat = crs.transformer_to_crs(LONLAT)(np.array([x, x + step, x]), np.array([y, y, y + step]))
    azimuth, _, metres = EARTH.inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])
    return np.array([np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))]) * metres / step


def metres_per_unit(crs: CRS, x: float, y: float) -> float:
    """The ground length of one unit at this place: exactly 1 in UTM, less in Web Mercator."""
    steps = ground_steps(crs, x, y)
    measured = float(np.sqrt(abs(steps[0, 0] * steps[1, 1] - steps[0, 1] * steps[1, 0])))
    nominal = crs.proj.axis_info[0].unit_conversion_factor
    return nominal if abs(measured / nominal - 1) <= TRUE_SCALE else measured


def ground_resolution(grid: GeoBox) -> float:
    """The side in metres of a square as large as the grid's central pixel."""
    assert grid.crs is not None  # nosec B101
    x, y = grid.affine @ (grid.width / 2, grid.height / 2)
    return float(np.sqrt(abs(grid.affine.determinant))) * metres_per_unit(grid.crs, x, y)


def project(area: Geometry, crs: CRS) -> Geometry:
    """An area in another CRS, with its edges bent as they should be. Empty if that CRS cannot hold it."""
    if area.crs == crs:
        return area
    moved = Geometry(area.geom.segmentize(max(area.boundingbox.span_x, area.boundingbox.span_y) / 16), area.crs)
    moved = moved.to_crs(crs)
    if not np.isfinite(moved.geom.bounds).all():
        return Geometry(type(area.geom)(), crs)
    return moved if moved.is_valid else moved.buffer(0)


def crs_name(crs: CRS) -> str:
    return f"{crs} ({crs.proj.name})" if str(crs).startswith("EPSG:") else crs.proj.name


def extent_text(area: Geometry) -> str:
    assert area.crs is not None  # nosec B101
    left, bottom, right, top = (f"{value:.{5 if area.crs.geographic else 0}f}" for value in area.geom.bounds)
    return f"x {left} to {right}, y {bottom} to {top} in {crs_name(area.crs)}"
