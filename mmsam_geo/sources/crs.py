"""Coordinate reference systems: reading them, measuring ground in them, and converting between them.

A local CRS, such as a drone survey's site grid, has a unit but no place on the Earth. It converts only to another
local CRS, which is taken to share its origin.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox
from pyproj.exceptions import CRSError, ProjError
from rasterio.env import PROJDataFinder, set_proj_data_search_path
from rasterio.warp import reproject

from mmsam_geo.errors import InputError

LONLAT = CRS("EPSG:4326")
EARTH = pyproj.Geod(ellps="WGS84")
TRUE_SCALE = 0.005  # a projection this close to the ground's scale is taken at its word
_TWIN_OF = "In metres: "  # starts the remark in which a local CRS in metres names the one that it was made from

Transform = Callable[[Any, Any], tuple[Any, Any]]

# PostGIS and OSGeo4W set these for the whole machine, to a database that the PROJ in rasterio's wheel cannot read.
# rasterio looks them up again whenever it opens a file, so they have to go.
if _own_database := PROJDataFinder().search_wheel():
    for _variable in ("PROJ_LIB", "PROJ_DATA"):
        os.environ.pop(_variable, None)
    set_proj_data_search_path(_own_database)


def stated_crs(crs: object) -> CRS:
    """The CRS that the user named."""
    try:
        parsed = CRS(crs)
    except CRSError as error:
        raise InputError(f"{crs} is not a CRS. Give --crs a code such as EPSG:2154, or WKT.") from error
    if not (parsed.projected or parsed.geographic or is_local(parsed)):
        raise InputError(f"{crs} is not a map's CRS. Give --crs a projected or geographic one, such as EPSG:2154.")
    return parsed


@lru_cache(maxsize=64)
def split_crs(wkt: str) -> tuple[CRS | None, float | None]:
    """The horizontal CRS, if it is more than a placeholder, and the metres in one vertical unit, if that is stated."""
    crs = pyproj.CRS(wkt)
    vertical = next((axis.unit_conversion_factor for axis in crs.axis_info if axis.direction == "up"), None)
    horizontal = crs.to_2d() if vertical else crs
    if horizontal.is_engineering:
        names = f"{horizontal.name} {horizontal.axis_info[0].unit_name}".lower()
        return None if names.startswith("undefined") or names.endswith("unknown") else CRS(horizontal), vertical
    if not (horizontal.is_projected or horizontal.is_geographic):
        return None, vertical
    code = horizontal.to_epsg(min_confidence=100)
    return CRS(code or horizontal), vertical


def chosen_crs(stated: object, given: object) -> CRS | None:
    """A file's CRS: the one that it states, else the one given with --crs.

    Programs also write a local CRS when they do not know a projection, so a given CRS of the same unit replaces it.
    """
    own, other = (None if crs is None else CRS(crs) for crs in (stated, given))
    if own and other and is_local(own) and not other.geographic:
        return other if np.isclose(unit_length(own), unit_length(other), rtol=1e-4) else own
    return own or other


def is_local(crs: object) -> bool:
    """Whether this is an engineering CRS, which is not tied to the Earth."""
    return bool(CRS(crs).proj.is_engineering)


def unit_length(crs: CRS) -> float:
    """The metres in one unit of x, as the CRS defines it; 1 for degrees."""
    return 1.0 if crs.geographic else float(crs.proj.axis_info[0].unit_conversion_factor)


def in_metres(crs: CRS) -> CRS:
    """The same projection or site grid, with its axes in metres."""
    if unit_length(crs) == 1:
        return crs
    definition = crs.proj.to_json_dict()
    inner = definition.get("source_crs", definition)
    inner.pop("id", None)
    inner["name"] += " in metres"
    for axis in inner["coordinate_system"]["axis"]:
        axis["unit"] = "metre"
    if is_local(crs):
        inner["remarks"] = _TWIN_OF + crs.wkt
    return CRS(pyproj.CRS.from_json_dict(definition))


def raster_profile(grid: GeoBox) -> dict[str, Any]:
    """rasterio's keywords that place a file on `grid`. A site grid gets its own unit back, as no GIS converts it."""
    crs, transform = grid.crs, grid.affine
    if crs is not None and (remark := crs.proj.remarks or "").startswith(_TWIN_OF):
        crs = CRS(remark.removeprefix(_TWIN_OF))
        transform = Affine.scale(1 / unit_length(crs)) @ transform
    return {"width": grid.width, "height": grid.height, "transform": transform, "crs": crs and crs.wkt}


def transformer(source: object, target: object) -> Transform:
    """A function from x and y in `source` to x and y in `target`, easting or longitude first.

    Where PROJ would leave out the shift between two datums, which can be hundreds of metres, this takes the nearest
    known shift or goes by way of WGS 84. It raises an `InputError` if neither exists.
    """
    return _transformer(CRS(source), CRS(target))


@lru_cache(maxsize=64)
def _transformer(source: CRS, target: CRS) -> Transform:
    if is_local(source) and is_local(target):
        scale = unit_length(source) / unit_length(target)
        return lambda x, y: (np.multiply(x, scale), np.multiply(y, scale))
    if is_local(source) or is_local(target):
        local, other = (source, target) if is_local(source) else (target, source)
        raise InputError(
            f"{crs_name(local)} is a local grid with no place on the Earth, so it cannot be used with "
            f"{crs_name(other)}. Give every input in the same local grid, or georeference them all."
        )
    if direct := _exact(source, target):
        return direct
    there, back = _exact(source, LONLAT), _exact(LONLAT, target)
    if there and back:
        return lambda x, y: back(*there(x, y))
    raise InputError(
        f"No shift is known between the datums of {crs_name(source)} and {crs_name(target)}, and leaving it out may "
        "be wrong by hundreds of metres. Reproject one input to the other's CRS with your survey's transformation."
    )


def _exact(source: CRS, target: CRS) -> Transform | None:
    """PROJ's conversion, if it knows the datum shift or none is needed."""
    with suppress(ProjError):
        return pyproj.Transformer.from_crs(source.proj, target.proj, always_xy=True, allow_ballpark=False).transform
    sizes = [crs.proj.ellipsoid.semi_major_metre if crs.proj.ellipsoid else np.nan for crs in (source, target)]
    unnamed = any(crs.proj.datum and "unknown" in crs.proj.datum.name.lower() for crs in (source, target))
    # Datums on the satellite ellipsoid with no published shift, such as China's CGCS2000, agree within a metre or two.
    if sizes[0] == sizes[1] and (unnamed or sizes[0] == EARTH.a):
        return source.transformer_to_crs(target)
    return None


def to_crs(shapes: Any, source: object, target: object) -> Any:
    """A shapely geometry, or an array of them, in another CRS by `transformer`. Z is kept as it is."""
    if CRS(source) == CRS(target):
        return shapes
    convert = transformer(source, target)

    def moved(points: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.column_stack([*convert(points[:, 0], points[:, 1]), points[:, 2:]])

    return shapely.transform(shapes, moved, include_z=None)


def project(area: Geometry, crs: CRS) -> Geometry:
    """An area in another CRS, with its edges bent as they should be. Empty if that CRS cannot hold it."""
    if area.crs == crs:
        return area
    span = max(area.boundingbox.span_x, area.boundingbox.span_y)
    moved = to_crs(area.geom.segmentize(span / 16) if span > 0 else area.geom, area.crs, crs)
    if not np.isfinite(moved.bounds).all():
        return Geometry(type(area.geom)(), crs)
    return Geometry(moved if moved.is_valid else moved.buffer(0), crs)


def warp(values: NDArray, source: GeoBox, into: NDArray, target: GeoBox, **options: Any) -> None:
    """rasterio's `reproject` between two grids, placing pixels as `transformer` places points."""
    assert source.crs is not None and target.crs is not None  # nosec B101
    systems, transform = (source.crs.wkt, target.crs.wkt), source.affine
    if source.crs != target.crs or is_local(source.crs):
        convert = transformer(source.crs, target.crs)
        column, row = source.width / 2, source.height / 2
        x, y = np.transpose([transform @ place for place in ((column, row), (column + 1, row), (column, row + 1))])
        places = np.array(convert(x, y))
        if is_local(source.crs) or np.abs(places - source.crs.transformer_to_crs(target.crs)(x, y)).max() > 1e-7:
            # GDAL would fail or leave out the datum shift. Over one window, the true conversion is nearly affine.
            (a, b), (d, e) = places[:, 1:] - places[:, :1]
            transform = Affine(a, b, places[0, 0], d, e, places[1, 0]) @ Affine.translation(-column, -row)
            systems = ("EPSG:3857", "EPSG:3857")
    place = {"src_transform": transform, "src_crs": systems[0], "dst_transform": target.affine, "dst_crs": systems[1]}
    reproject(values, into, **place, **options)


def ground_steps(crs: CRS, x: float, y: float) -> NDArray[np.float64]:
    """Columns: the metres east and north that one unit of x, and of y, covers at this place. NaN off the Earth."""
    if is_local(crs):
        return np.eye(2) * unit_length(crs)
    step = 1e-5 if crs.geographic else 1.0
    lon, lat = crs.transformer_to_crs(LONLAT)(np.array([x, x + step, x]), np.array([y, y, y + step]))
    azimuth, _, metres = EARTH.inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])
    return np.array([np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))]) * metres / step


def metres_per_unit(crs: CRS, x: float, y: float) -> float:
    """The ground length of one unit at this place: exactly 1 in UTM, less in Web Mercator."""
    steps = ground_steps(crs, x, y)
    measured = float(np.sqrt(abs(steps[0, 0] * steps[1, 1] - steps[0, 1] * steps[1, 0])))
    nominal = unit_length(crs)
    return nominal if abs(measured / nominal - 1) <= TRUE_SCALE else measured


def ground_resolution(grid: GeoBox) -> float:
    """The side in metres of a square as large as the grid's central pixel."""
    assert grid.crs is not None  # nosec B101
    x, y = grid.affine @ (grid.width / 2, grid.height / 2)
    return float(np.sqrt(abs(grid.affine.determinant))) * metres_per_unit(grid.crs, x, y)


def crs_name(crs: CRS) -> str:
    return f"{crs} ({crs.proj.name})" if str(crs).startswith("EPSG:") else crs.proj.name


def extent_text(area: Geometry) -> str:
    assert area.crs is not None  # nosec B101
    left, bottom, right, top = (f"{value:.{5 if area.crs.geographic else 0}f}" for value in area.geom.bounds)
    return f"x {left} to {right}, y {bottom} to {top} in {crs_name(area.crs)}"
