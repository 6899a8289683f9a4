"""Buildings, a chunk at a time, into a new GeoPackage. Every output format starts from it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio.raw
import shapely
from numpy.typing import NDArray

from mmsam_geo.outputs.attributes import field_values, safe_names
from mmsam_geo.outputs.geopackage import LAYER

RESERVED = ("fid", "geom", "geometry")
UTC = 100  # in GDAL's code for time zones


def stage(chunks: Iterable[gpd.GeoDataFrame], path: Path, max_name_bytes: int) -> int:
    """Write the chunks, which must agree in their columns, and return the number of rows."""
    first, rows = None, 0
    for chunk in _filled(chunks):
        table = pd.DataFrame(chunk).drop(columns=chunk.active_geometry_name)
        columns = [column for _, column in table.items()]
        fields = [field_values(column) for column in columns]
        if first is None:
            first, types = chunk.iloc[:0], [values.dtype for values in fields]
            names = safe_names(table.columns, RESERVED, max_name_bytes)
        elif not chunk.columns.equals(first.columns) or chunk.crs != first.crs:
            raise ValueError("every chunk must have the columns and the CRS of the first")
        pyogrio.raw.write(
            path,
            shapely.to_wkb(_multipolygons(chunk.geometry.to_numpy())),
            [_as_type(*field) for field in zip(fields, columns, types, strict=True)],
            names,
            field_mask=[column.isna().to_numpy(copy=True) for column in columns],
            layer=LAYER,
            driver="GPKG",
            geometry_type="MultiPolygon",
            crs=chunk.crs and (f"EPSG:{code}" if (code := chunk.crs.to_epsg(90)) else chunk.crs.to_wkt()),
            append=rows > 0,
            dataset_options={"VERSION": "1.2"},  # older QGIS warns of newer versions
            gdal_tz_offsets={
                name: np.full(len(chunk), UTC)
                for name, column, values in zip(names, columns, fields, strict=True)
                if values.dtype.kind == "M"
                and any(getattr(moment, "tzinfo", None) for moment in column.dropna().head(1))
            },
        )
        rows += len(chunk)
    return rows


def _filled(chunks: Iterable[gpd.GeoDataFrame]) -> Iterator[gpd.GeoDataFrame]:
    """The chunks that have rows, since empty ones often lack their types; failing those, an empty one."""
    empty, found = gpd.GeoDataFrame(geometry=[]), False
    for chunk in chunks:
        if len(chunk):
            found = True
            yield chunk
        else:
            empty = chunk
    if not found:
        yield empty


def _as_type(values: NDArray, column: pd.Series, dtype: np.dtype) -> NDArray:
    """GDAL would cut 1.5 to fit an integer field without a word."""
    present = column.notna().to_numpy()
    if values.dtype == dtype:
        return values
    if dtype.kind == "O":
        return values.astype(str).astype(object)
    converted = np.zeros(len(values), dtype)
    converted[present] = values[present]
    if (converted[present] != values[present]).any():
        raise ValueError(f"column {column.name} does not fit the type {dtype} that the first chunk gave it")
    return converted


def _multipolygons(shapes: NDArray) -> NDArray:
    """The polygons of each geometry, or null if it has none."""
    parts, rows = shapely.get_parts(shapely.force_2d(shapes), return_index=True)
    parts, owners = shapely.get_parts(parts, return_index=True)  # a collection may hold multipolygons
    kept = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    result = np.full(len(shapes), None)
    if kept.any():
        shapely.multipolygons(parts[kept], indices=rows[owners][kept], out=result)
    return result
