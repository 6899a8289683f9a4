"""The layer `buildings`, in the format that the output's extension names."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from pyogrio.util import vsi_path
from shapely import GeometryType

from mmsam_geo.errors import InputError
from mmsam_geo.extras import require
from mmsam_geo.outputs.drafts import (
    check_file,
    draft_folder,
    not_written,
    parts_of,
    put_in_place,
    reporting,
    rescuing,
    resolved,
    suffix_of,
)
from mmsam_geo.outputs.exports import DRIVERS, PARQUET, WRITERS, export, place_shapefile
from mmsam_geo.outputs.geopackage import check_geopackage, place_layer
from mmsam_geo.outputs.staging import GEOJSON, Layout, stage
from mmsam_geo.prompts.schema import Schema
from mmsam_geo.sources.crs import LONLAT, is_local, to_crs

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, overwrite: bool = False) -> None:
    """Before the work starts, raise the `InputError` that writing would."""
    target = resolved(path)
    if _format(target) == ".gpkg":
        return check_geopackage(target, overwrite)
    for part in parts_of(target):  # a .prj or .dbf of the same name may belong to a raster, or be a table of its own
        check_file(part, overwrite)


def check_format(path: PathLike, crs: object, has_heights: bool = True) -> None:
    """Before the work starts, refuse a format that cannot hold a result in this CRS, or without heights."""
    suffix = _format(target := resolved(path))
    if suffix in (*GEOJSON, ".osm") and crs is not None and is_local(crs):
        raise InputError(
            f"{target}: this format is in degrees, and a site grid has no place on the Earth. Write a .gpkg."
        )
    if suffix == ".city.json" and not has_heights:
        raise InputError(f"{target}: 3D buildings need heights. Give --lidar, --dsm or --height, or write a .geojson.")


def write_buildings(
    buildings: gpd.GeoDataFrame | Iterable[gpd.GeoDataFrame],
    path: PathLike,
    overwrite: bool = False,
    *,
    schema: Schema | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write all rows or none, each as a flat MultiPolygon or null. The arguments are those of `draft_layer`.

    A finished result that cannot be put in place is saved beside the target, and the `InputError` says where.
    """
    target = resolved(path)
    with draft_folder(target) as folder:
        chunks = [buildings] if isinstance(buildings, gpd.GeoDataFrame) else buildings
        draft = folder / f"draft{_format(target)}"
        draft_layer(chunks, draft, schema=schema, metadata=metadata, target=target)
        publish(draft, target, overwrite)


def write_rows(
    rows: gpd.GeoDataFrame,
    path: PathLike,
    overwrite: bool = False,
    *,
    schema: Schema | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """As `write_buildings`, but each geometry stays as it is given, with its Z, and may be a point or a line."""
    target = resolved(path)
    with draft_folder(target) as folder:
        draft = folder / f"draft{_format(target)}"
        draft_rows([rows], draft, schema=schema, metadata=metadata, target=target)
        publish(draft, target, overwrite)


def draft_layer(
    chunks: Iterable[gpd.GeoDataFrame],
    draft: Path,
    *,
    schema: Schema | None = None,
    metadata: Mapping[str, str] | None = None,
    target: Path | None = None,
) -> None:
    """Write footprints to a file for `publish`.

    Args:
        chunks: The rows. The first chunk sets the columns and their types.
        draft: A new file, in a folder of its own. Its extension chooses the format.
        schema: Of the layer that the rows came from, whose keys, aliases and domains are kept.
        metadata: Stored with the layer, in every format but Shapefile.
        target: The file that messages name, if not the draft.
    """
    layout = Layout(_format(draft), "MultiPolygon", schema or Schema(), metadata or {})
    flat = (chunk.set_geometry(_multipolygons(chunk.geometry.to_numpy()), crs=chunk.crs) for chunk in chunks)
    _draft(flat, draft, layout, target or draft)


def draft_rows(
    chunks: Iterable[gpd.GeoDataFrame],
    draft: Path,
    *,
    schema: Schema | None = None,
    metadata: Mapping[str, str] | None = None,
    target: Path | None = None,
) -> None:
    """As `draft_layer`, but each geometry stays as it is given, with its Z, and may be a point or a line."""
    suffix, schema, target = _format(draft), schema or Schema(), target or draft
    # The layer's type depends on every row, so the chunks wait on disk until the last has been seen.
    saved, kinds = [], set()
    for number, chunk in enumerate(chunks):
        saved.append(draft.with_name(f"chunk{number}"))
        with reporting(target):
            chunk.to_pickle(saved[-1])
        kinds |= _kinds(chunk.geometry.to_numpy())
    layout = Layout(suffix, _layer_type(kinds, schema, target), schema, metadata or {}, as_given=True)
    frames = (pd.read_pickle(file) for file in saved)  # nosec B301
    typed = (frame.set_geometry(_as_type(frame.geometry.to_numpy(), layout), crs=frame.crs) for frame in frames)
    _draft(typed, draft, layout, target)


def publish(draft: Path, target: Path, overwrite: bool) -> None:
    """Put a finished draft of any format in place. If that fails, it is saved beside the target."""
    with rescuing(draft, target):
        {".gpkg": place_layer, ".shp": place_shapefile}.get(draft.suffix, put_in_place)(draft, target, overwrite)


def _draft(chunks: Iterable[gpd.GeoDataFrame], draft: Path, layout: Layout, target: Path) -> None:
    def converted(chunk: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        """GDAL would take GeoJSON to WGS 84 itself, but without a word where it knows no shift between the datums."""
        check_format(target, chunk.crs)
        if layout.suffix not in GEOJSON or chunk.crs is None:
            return chunk
        return chunk.set_geometry(
            gpd.GeoSeries(to_crs(chunk.geometry.to_numpy(), chunk.crs, LONLAT), chunk.index, 4326).values
        )

    chunks = map(converted, chunks)
    try:
        if layout.suffix == ".gpkg":
            stage(chunks, draft, layout)
            return
        with ExitStack() as stack:
            # pyogrio takes a "!" in a folder's name for the end of an archive's name.
            plain = vsi_path(draft) == str(draft)
            made = draft if plain else Path(stack.enter_context(TemporaryDirectory()), draft.name)
            rows, crs = stage(chunks, staged := made.with_name("staged.gpkg"), layout)
            with reporting(target):  # not round `stage`, where an OSError comes from whatever makes the chunks
                export(staged, made, layout, rows, crs)
                for part in parts_of(made) if not plain else ():
                    if part.exists():
                        shutil.copyfile(part, draft.with_name(part.name))
    except (DataSourceError, DataLayerError, sqlite3.Error) as error:
        raise not_written(target, error) from error


def _format(path: Path) -> str:
    suffix = suffix_of(path)
    if suffix not in (".gpkg", *DRIVERS, *PARQUET, *WRITERS):
        raise InputError(
            f"{path}: names no known format. End the name in .gpkg, .geojson, .fgb, .parquet, .shp, .city.json or .osm."
        )
    if suffix in PARQUET:
        require("parquet", f"{path}: GeoParquet")
    return suffix


def _multipolygons(shapes: NDArray[np.object_]) -> NDArray[np.object_]:
    """The polygons of each geometry, flat, or null if it has none."""
    parts, rows = shapely.get_parts(shapely.force_2d(shapes), return_index=True)
    parts, owners = shapely.get_parts(parts, return_index=True)  # a collection may hold multipolygons
    kept = (shapely.get_type_id(parts) == GeometryType.POLYGON) & ~shapely.is_empty(parts)
    result = np.full(len(shapes), None)
    if kept.any():
        shapely.multipolygons(parts[kept], indices=rows[owners][kept], out=result)
    return result


def _kinds(shapes: NDArray[np.object_]) -> set[str]:
    """Which of "Z", "parts", "point", "line" and "polygon" occur. A collection counts as all of the last three."""
    types, dimensions = shapely.get_type_id(shapes), shapely.get_dimensions(shapes)
    mixed = types == GeometryType.GEOMETRYCOLLECTION
    found = {name: mixed | (dimensions == number) for number, name in enumerate(("point", "line", "polygon"))}
    found |= {"Z": shapely.has_z(shapes), "parts": shapely.get_num_geometries(shapes) > 1}
    return {name for name, rows in found.items() if rows.any()}


def _layer_type(kinds: set[str], schema: Schema, target: Path) -> str:
    """That of the user's layer, if the rows still fit it. Many programs cannot open a layer of mixed types."""
    suffix = suffix_of(target)
    if suffix == ".shp" and len(kinds - {"Z", "parts"}) > 1:
        raise InputError(f"{target}: a Shapefile cannot hold polygons beside points or lines. Write a .gpkg.")
    if suffix == ".fgb" and "Z" in kinds and kinds & {"point", "line"}:
        raise InputError(f"{target}: would lose Z, since not all rows are polygons. Write a .gpkg.")
    if kinds & {"point", "line"} or suffix in GEOJSON or (suffix == ".gpkg" and schema.stored):
        return "Unknown"
    single = schema.geometry_type.startswith("Polygon") and "parts" not in kinds
    return ("Polygon" if single else "MultiPolygon") + (" Z" if "Z" in kinds else "")


def _as_type(shapes: NDArray[np.object_], layout: Layout) -> NDArray[np.object_]:
    shapes, types = shapes.copy(), shapely.get_type_id(shapes)
    if layout.geometry_type.startswith("Polygon"):
        multi = types == GeometryType.MULTIPOLYGON
        shapes[multi] = shapely.get_geometry(shapes[multi], 0)
    elif layout.geometry_type.startswith("MultiPolygon") and (single := types == GeometryType.POLYGON).any():
        shapes[single] = shapely.multipolygons(shapes[single, None])
    # FlatGeobuf has Z in every row or in none.
    return shapely.force_3d(shapes) if layout.suffix == ".fgb" and layout.geometry_type.endswith("Z") else shapes
