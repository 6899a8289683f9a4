"""A file, a table or bare geometries as a layer in a known CRS, and the ground that its rows cover."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from pyproj import CRS
from shapely import GeometryType

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.columns import parse_crs, with_geometry
from mmsam_geo.prompts.files import read_file
from mmsam_geo.prompts.schema import Schema
from mmsam_geo.sources import crs as systems
from mmsam_geo.sources.crs import LONLAT, chosen_crs, in_metres, is_local, split_crs, stated_crs
from mmsam_geo.sources.remote import redacted

logger = logging.getLogger(__name__)

LayerLike: TypeAlias = str | os.PathLike[str] | pd.DataFrame | shapely.Geometry | Iterable[Any]


@dataclass(frozen=True)
class Layer:
    """A user's rows as they are stored, with their keys, their Z and their points and lines, in their own CRS."""

    rows: gpd.GeoDataFrame
    schema: Schema
    label: str
    """Names the layer in messages."""

    def polygons(self, to_crs: object) -> gpd.GeoSeries:
        """The ground that each row covers, as valid flat polygons under its index. Rows with none are left out."""
        shapes = gpd.GeoSeries(footprints(self.rows.geometry.to_numpy()), self.rows.index, self.rows.crs)
        shapes = _densified(shapes)
        west, south, east, north = shapes.total_bounds
        continental = max(east - west, north - south) > (20 if shapes.crs.is_geographic else 2e6)
        if continental and not is_local(shapes.crs) and not is_local(to_crs):
            held = _valid(projected(shapes, LONLAT, self.label)).intersection(_domain(to_crs))
            shapes = _densified(_valid(held))
        shapes = _valid(projected(shapes, to_crs, self.label))
        shapes = shapes[shapely.area(shapes.to_numpy()) > 0]
        if len(self.rows) and not len(shapes):
            raise InputError(
                f"{self.label}: holds no polygon that can be placed. Give a polygon layer, and check its CRS."
            )
        return shapes


def read_layer(layer: LayerLike, *, default_crs: object, crs: object = None, role: str = "layer") -> Layer:
    """The layer in its own CRS, or else in `crs`, or else in `default_crs`. `role` names one that is no file."""
    label = label_of(layer, role)
    default = parse_crs(default_crs, label)
    # Where the imagery has stayed in a site grid in spite of `crs`, so do the layers.
    given = None if crs is None or is_local(default) else parse_crs(crs, label)
    is_file = isinstance(layer, str | os.PathLike)
    table, schema = read_file(os.fspath(layer)) if isinstance(layer, str | os.PathLike) else (layer, Schema())
    rows = _as_frame(table, label, given).reset_index(drop=True)
    if _states_crs(rows):
        if is_local(rows.crs) and (chosen := chosen_crs(rows.crs, given)):
            rows = rows.set_crs(chosen.proj, allow_override=True)
        return Layer(rows, schema, label)
    assumed = given or default
    if is_file and crs is None and not rows.geometry.isna().all():
        if assumed.is_projected and _share_in_degrees(rows) == 1:
            raise InputError(
                f"{label}: states no CRS, and its coordinates look like degrees or pixels, not {assumed.name}. "
                "Save it with its CRS; in a CSV, add a column crs, such as EPSG:4326."
            )
        logger.warning("%s: states no CRS that fits its coordinates; taking them as %s", label, assumed.name)
    return Layer(rows.set_crs(assumed, allow_override=True), schema, label)


def read_polygons(layer: LayerLike, *, to_crs: object, default_crs: object, crs: object = None) -> gpd.GeoDataFrame:
    """The layer's rows that cover some ground, as valid polygons in `to_crs`."""
    opened = read_layer(layer, default_crs=default_crs, crs=crs, role="polygons")
    shapes = opened.polygons(to_crs)
    if left_out := len(opened.rows) - len(shapes):
        logger.warning("%s: left out %d rows that hold no polygon", opened.label, left_out)
    return opened.rows.loc[shapes.index].set_geometry(shapes.values).reset_index(drop=True)


def label_of(layer: LayerLike, role: str) -> str:
    return redacted(os.fspath(layer)) if isinstance(layer, str | os.PathLike) else role


def footprints(geometries: NDArray[np.object_]) -> NDArray[np.object_]:
    """The ground that each geometry covers, as a valid flat polygon, or None.

    A closed line, which is how CAD draws a building, covers what it encloses. A 3D building covers what is under it.
    """
    shapes = shapely.force_2d(geometries)
    plain = np.isin(shapely.get_type_id(shapes), (GeometryType.POLYGON, GeometryType.MULTIPOLYGON))
    for row in np.flatnonzero(~(plain & shapely.is_valid(shapes)) & (shapely.get_dimensions(shapes) > 0)):
        parts = shapely.get_parts(shapely.get_parts(shapes[row]))  # a collection may hold multi-part geometries
        rings = parts[shapely.is_closed(parts) & (shapely.get_num_points(parts) > 3)]
        faces = _repaired(parts[shapely.get_dimensions(parts) == 2])
        enclosed = _repaired(np.array([shapely.Polygon(ring.coords) for ring in rings], object))
        # A ring within a ring is a courtyard.
        shapes[row] = shapely.union_all([*faces, reduce(shapely.symmetric_difference, enclosed, shapely.Polygon())])
    shapes[~(shapely.area(shapes) > 0)] = None
    return shapes


def projected(shapes: gpd.GeoSeries, to_crs: object, label: str) -> gpd.GeoSeries:
    """In two dimensions and in `to_crs`. A geometry that has no place there becomes null."""
    target = parse_crs(to_crs, label)
    try:
        moved = systems.to_crs(shapely.force_2d(shapes.to_numpy()), shapes.crs, target)
    except InputError as error:
        raise InputError(f"{label}: {error}") from error
    coordinates, rows = shapely.get_coordinates(moved, return_index=True)
    moved[rows[~(np.abs(coordinates) < 1e10).all(1)]] = None
    return gpd.GeoSeries(moved, shapes.index, target)


def metric_crs(shapes: gpd.GeoSeries) -> CRS:
    """A CRS in which their lengths are metres of ground: their UTM zone, or their site grid in metres."""
    return in_metres(stated_crs(shapes.crs)).proj if is_local(shapes.crs) else shapes.estimate_utm_crs()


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
    if crs is None or crs.name.lower().startswith("undefined") or split_crs(crs.to_wkt())[0] is None:
        return False
    return not (crs.is_geographic and _share_in_degrees(frame) == 0)


def _share_in_degrees(frame: gpd.GeoDataFrame) -> float:
    bounds = frame.geometry.bounds.dropna().abs()
    return float((bounds <= [360, 90, 360, 90]).all(axis=1).mean())


def _valid(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    shapes = shapes.copy()
    broken = ~shapes.isna() & ~shapes.is_valid
    shapes[broken] = _repaired(shapes[broken].to_numpy())
    return shapes


def _repaired(shapes: NDArray[np.object_]) -> NDArray[np.object_]:
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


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
