"""Whatever the user calls a layer, as flat geometries in a known CRS."""

import logging
import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.columns import parse_crs, with_geometry
from mmsam_geo.prompts.files import read_file
from mmsam_geo.sources.ground import LONLAT

logger = logging.getLogger(__name__)

LayerLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | shapely.Geometry | Iterable[Any]


def read_polygons(layer: LayerLike, *, to_crs: object, default_crs: object, crs: object = None) -> gpd.GeoDataFrame:
    """The layer's rows that cover some ground, as valid polygons in `to_crs`."""
    label = label_of(layer, "polygons")
    frame = open_layer(layer, label, default_crs, crs)
    polygons = placed_polygons(frame, to_crs, label).reset_index(drop=True)
    if len(polygons) < len(frame):
        logger.warning("%s: left out %d rows that hold no polygon", label, len(frame) - len(polygons))
    return polygons


def placed_polygons(frame: gpd.GeoDataFrame, to_crs: object, label: str) -> gpd.GeoDataFrame:
    """As `read_polygons`, for a layer that is open. Rows keep their index."""
    polygons = frame.set_geometry(_densified(_valid(frame.geometry)))
    west, south, east, north = polygons.total_bounds
    if max(east - west, north - south) > (20 if frame.crs.is_geographic else 2e6):  # a continent, or the world
        degrees = projected(polygons, LONLAT, label)
        held = _valid(degrees.geometry).intersection(_domain(to_crs))
        polygons = degrees.set_geometry(_densified(_valid(held)))
    polygons = projected(polygons, to_crs, label)
    polygons = polygons.set_geometry(_valid(polygons.geometry))
    polygons = polygons[shapely.area(polygons.geometry.values) > 0]
    if len(frame) and not len(polygons):
        raise InputError(f"{label}: holds no polygon that can be placed. Give a polygon layer, and check its CRS.")
    return polygons


def label_of(layer: LayerLike, role: str) -> str:
    return os.fspath(layer) if isinstance(layer, str | os.PathLike) else role


def open_layer(layer: LayerLike, label: str, default_crs: object, crs: object) -> gpd.GeoDataFrame:
    """The layer in its own CRS; if it states none, in `crs`, or else `default_crs`."""
    is_file = isinstance(layer, str | os.PathLike)
    given = None if crs is None else parse_crs(crs, label)
    frame = _as_frame(read_file(label) if is_file else layer, label, given).reset_index(drop=True)
    if _states_crs(frame):
        return frame
    assumed = given or parse_crs(default_crs, label)
    if is_file and crs is None and not frame.geometry.isna().all():
        if assumed.is_projected and _share_in_degrees(frame) == 1:
            raise InputError(
                f"{label}: states no CRS, and its coordinates look like degrees or pixels, not {assumed.name}. "
                "Save it with its CRS; in a CSV, add a column crs, such as EPSG:4326."
            )
        logger.warning("%s: states no CRS that fits its coordinates; taking them as %s", label, assumed.name)
    return frame.set_crs(assumed, allow_override=True)


def projected(frame: gpd.GeoDataFrame, to_crs: object, label: str) -> gpd.GeoDataFrame:
    """In two dimensions and in `to_crs`. A geometry that has no place there becomes null."""
    try:
        shapes = frame.geometry.force_2d().to_crs(parse_crs(to_crs, label))
    except ProjError as error:
        raise InputError(
            f"{label}: its CRS, {frame.crs.name}, cannot be converted to that of the imagery. Assign it the right CRS."
        ) from error
    coordinates, rows = shapely.get_coordinates(shapes.values, return_index=True)
    shapes.iloc[np.unique(rows[~(np.abs(coordinates) < 1e10).all(1)])] = None
    return frame.set_geometry(shapes)


def _as_frame(layer: Any, label: str, crs: CRS | None) -> gpd.GeoDataFrame:
    if isinstance(layer, gpd.GeoDataFrame) and layer.active_geometry_name in layer:
        others = [name for name in layer.select_dtypes("geometry") if name != layer.active_geometry_name]
        table = pd.DataFrame(layer).drop(columns=layer.active_geometry_name)
        table = table.assign(**{name: layer[name].to_wkt() for name in others})
        if any(layer.index.names) and not set(layer.index.names) & set(table.columns):
            table = table.reset_index()
        return gpd.GeoDataFrame(table.rename(columns={"geometry": "geometry_"}), geometry=layer.geometry.values)
    if isinstance(layer, pd.DataFrame):
        return with_geometry(layer, label, crs)
    if isinstance(layer, gpd.GeoSeries):
        return gpd.GeoDataFrame(geometry=layer.values)
    try:
        items = [layer] if isinstance(layer, shapely.Geometry) else list(layer)
        if items and all(np.isscalar(item) for item in items):
            items = [items]
        return gpd.GeoDataFrame(geometry=[_as_geometry(item) for item in items])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{label}: not a layer. Give a path, a GeoDataFrame, geometries, (xmin, ymin, xmax, ymax) or (x, y)."
        ) from error


def _as_geometry(item: Any) -> shapely.Geometry | None:
    if item is None or isinstance(item, shapely.Geometry):
        return item
    numbers = np.asarray(item, float)
    return shapely.box(*numbers) if numbers.shape == (4,) else shapely.Point(numbers.reshape(2))


def _states_crs(frame: gpd.GeoDataFrame) -> bool:
    """GeoPackage has placeholders for no CRS, and GeoJSON claims degrees whatever it holds."""
    crs: CRS | None = frame.crs
    if crs is None or crs.name.lower().startswith("undefined"):
        return False
    return not (crs.is_geographic and _share_in_degrees(frame) == 0)


def _share_in_degrees(frame: gpd.GeoDataFrame) -> float:
    bounds = frame.geometry.bounds.dropna().abs()
    return float((bounds <= [360, 90, 360, 90]).all(axis=1).mean())


def _valid(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    shapes = shapes.copy()
    broken = ~shapes.isna() & ~shapes.is_valid
    shapes[broken] = shapes[broken].make_valid(method="structure", keep_collapsed=False)
    return shapes


def _densified(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """Edges of at most about a kilometre, since a long straight edge is curved in another CRS."""
    step = np.fmax(shapely.length(shapes.values) / 1000, 0.01 if shapes.crs.is_geographic else 1000)
    return shapes.segmentize(step)


def _domain(crs: object) -> shapely.Geometry:
    """The degrees that `crs` maps without tearing or much stretching. A polygon that goes beyond turns inside out."""
    west, south = np.mgrid[-180:180:5, -90:90:5].reshape(2, -1)
    cells = gpd.GeoSeries(shapely.box(west, south, west + 5, south + 5), crs=LONLAT)
    with np.errstate(invalid="ignore"):
        return cells[shapely.length(cells.to_crs(crs).values) < 1e7].union_all()
