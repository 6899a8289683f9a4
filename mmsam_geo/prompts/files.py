"""One layer of a vector file, with its rows as they are stored."""

import datetime
import glob
import json
import logging
import shutil
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pyogrio.raw
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from pyogrio.util import vsi_path

from mmsam_geo.errors import InputError
from mmsam_geo.extras import require
from mmsam_geo.prompts.schema import FID, Schema, curved_or_measured, describe_geodatabase, describe_geopackage, quoted
from mmsam_geo.prompts.spreadsheets import read_csv, text_encoding
from mmsam_geo.sources.paths import check_access
from mmsam_geo.sources.remote import HTTP_OPTIONS, brief, redacted

logger = logging.getLogger(__name__)

DIMENSIONS = {"point": 0, "linestring": 1, "polygon": 2}
SURFACES = {15: 6, 16: 6, 17: 3}
"""WKB's polyhedral surface and TIN are laid out as a multipolygon is, and its triangle as a polygon."""
BYTES = "ISO-8859-1"
"""The encoding in which each byte is the character of the same number."""


@dataclass(frozen=True)
class _Location:
    """`FILE|layername=NAME|encoding=NAME|subset=FILTER`, as QGIS writes it."""

    path: Path
    settings: dict[str, str]
    subset: str | None

    @classmethod
    def parse(cls, text: str) -> "_Location":
        if "://" in text.partition("|")[0] or text.startswith("/vsicurl"):
            raise InputError(f"{redacted(text)}: is not a file. Download it first.")
        text, _, subset = text.partition("|subset=")
        name, *pairs = text.split("|")
        check_access(path := Path(name).expanduser())
        if not name or not path.exists():
            raise InputError(f"{name}: no such file. Check the path.")
        settings = (pair.partition("=") for pair in pairs)
        return cls(path, {key.lower().removeprefix("option:"): value for key, _, value in settings}, subset or None)


def read_file(text: str) -> tuple[pd.DataFrame, Schema]:
    """The rows of the layer that `text` names. A table comes back without geometry."""
    location = _Location.parse(text)
    path, suffix = location.path, location.path.suffix.lower()
    with _reading(path):
        if suffix in {".csv", ".tsv", ".txt", ".parquet", ".geoparquet"}:
            if location.subset:
                raise InputError(f"{path}: cannot be filtered. Save the rows that you want as a file of their own.")
            rows = _read_parquet(path) if "parquet" in suffix else read_csv(path, location.settings.get("encoding"))
            return rows, Schema()
        with _plainly_named(path) as plain:
            layers = {name: _read_layer(plain, name, location) for name in _chosen_layers(plain, location)}
    if len(layers) > 1:
        return _joined_folders({name: rows for name, (rows, _) in layers.items()}), Schema()
    [(rows, schema)] = layers.values()
    return rows, schema


def layer_name(text: str) -> str:
    """The layer that `read_file` would read."""
    location = _Location.parse(text)
    with _reading(location.path), _plainly_named(location.path) as plain:
        return _chosen_layers(plain, location)[0]


def with_room_for_nulls(table: pd.DataFrame) -> pd.DataFrame:
    """In types that nulls do not change: they would turn plain integers into floats."""
    table = table.copy()
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind in "iub":
            table.isetitem(position, table.iloc[:, position].convert_dtypes())
    return table


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    # A file such as a VRT may refer to a server, which must not stall the job or have its address shown.
    unset = {name: value for name, value in HTTP_OPTIONS.items() if pyogrio.get_gdal_config_option(name) is None}
    pyogrio.set_gdal_config_options(unset)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Measured|Non closed ring|Several features|.*(with IMMUTABLE|://)")
            yield
    except UnicodeError as error:
        raise InputError(
            f'{path}: its text is in another encoding. Name the right one, as in "{path}|encoding=windows-1250".'
        ) from error
    except (DataSourceError, DataLayerError, OSError, ValueError, shapely.errors.GEOSException) as error:
        cause = brief(str(error).split(";")[0])
        raise InputError(
            f"{path}: cannot be read as a vector layer ({cause}). Save it again as a GeoPackage, GeoJSON or CSV."
        ) from None


@contextmanager
def _plainly_named(path: Path) -> Iterator[Path]:
    """pyogrio parses paths as URIs, and loses part of one with "!" or ";" in it. Such a file is read from a copy."""
    if vsi_path(path).endswith(str(path)):
        yield path
        return
    with TemporaryDirectory() as folder:
        for part in path.parent.glob(f"{glob.escape(path.stem)}.*"):
            copy = shutil.copytree if part.is_dir() else shutil.copy
            copy(part, Path(folder, "layer" + part.name[len(path.stem) :]))
        yield Path(folder, f"layer{path.suffix}")


def _read_parquet(path: Path) -> gpd.GeoDataFrame:
    require("parquet", f"{path}: GeoParquet")
    return gpd.read_parquet(path, to_pandas_kwargs={"integer_object_nulls": True})


def _chosen_layers(file: Path, location: _Location) -> list[str]:
    """One layer, or all those of a KML: GDAL shows each of its folders as a layer."""
    path, settings, layers = location.path, location.settings, pyogrio.list_layers(file).tolist()
    names = [name for name, _ in layers]
    if not names:
        raise InputError(f"{path}: holds no vector layer. Give a file of boxes, polygons or points.")
    if "layername" in settings:
        matches = [name for name in names if name.lower() == settings["layername"].lower()]
    elif "layerid" in settings:
        matches = [name for number, name in enumerate(names) if str(number) == settings["layerid"]]
    elif path.suffix.lower() in (".kml", ".kmz"):
        return names
    else:
        matches = [name for name, geometry in layers if geometry] or names
    if len(matches) == 1:
        return matches
    cause, choices = ("holds several layers", matches) if matches else ("has no such layer", names)
    raise InputError(f'{path}: {cause}. Name one of {", ".join(choices)}, as in "{path}|layername={choices[0]}".')


def _joined_folders(folders: dict[str, pd.DataFrame]) -> pd.DataFrame:
    column = "folder_" if any("folder" in rows for rows in folders.values()) else "folder"
    tables = [with_room_for_nulls(rows).assign(**{column: name}) for name, rows in folders.items()]
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def _read_layer(path: Path, layer: str, location: _Location) -> tuple[pd.DataFrame, Schema]:
    info = pyogrio.read_info(path, layer=layer, encoding=BYTES if path.suffix.lower() == ".shp" else None)
    driver = info["driver"]
    options: dict[str, Any] = {"layer": layer, "return_fids": True, "datetime_as_string": True}
    if encoding := location.settings.get("encoding"):
        options["encoding"] = text_encoding(b"", location.path, encoding)
    elif driver == "ESRI Shapefile":
        options["encoding"] = _shapefile_encoding(path, layer, location.path)
    if driver == "GeoJSON":
        options["DATE_AS_STRING"] = "YES"  # or a parcel 1204/05/11 becomes a date
    meta, keys, wkb, fields = pyogrio.raw.read(path, where=location.subset, **options)

    columns = {}
    for name, dtype, subtype, values in zip(meta["fields"], meta["dtypes"], meta["ogr_subtypes"], fields, strict=True):
        column = pd.Series(values, keys)
        if dtype == "int64" and column.dtype.kind == "f" and column.abs().max() >= 2**53:  # nulls made them floats
            only = {"columns": [name], "where": f"{quoted(name)} IS NOT NULL", "read_geometry": False}
            _, filled, _, [exact] = pyogrio.raw.read(path, **only, **options)
            column = pd.Series(exact, filled, "Int64").reindex(keys)
        columns[name] = _typed(column, dtype, subtype, driver).array
    rows = pd.DataFrame(columns, index=pd.RangeIndex(len(keys)))

    schema = Schema(geometry_type=meta["geometry_type"] or "Unknown")
    if driver == "GeoJSON" and path.suffix.lower() in (".geojson", ".json"):
        order = pyogrio.raw.read(path, columns=[], read_geometry=False, **options)[1] if location.subset else keys
        schema = _add_feature_ids(rows, schema, path, pd.Index(order).get_indexer(keys))
    elif info["fid_column"] and driver != "GeoJSON":
        schema = _add_keys(rows, schema, info["fid_column"], keys)
    if wkb is None:
        return rows, schema

    shapes = _geometries(wkb)
    if driver == "GPKG":
        schema = describe_geopackage(schema, path, layer)
        exact = curved_or_measured(path, layer, info["fid_column"]) if info["fid_column"] else {}
        pairs = zip(shapes, keys, strict=True)
        schema = replace(schema, stored={shape.wkb: exact[key] for shape, key in pairs if key in exact and shape})
    elif driver == "OpenFileGDB":
        with suppress(DataLayerError):  # a lone table, or a geodatabase of ArcGIS 9, has no such list
            schema = describe_geodatabase(schema, path, layer)
    frame = gpd.GeoDataFrame(rows.rename(columns={"geometry": "geometry_"}), geometry=shapes, crs=meta["crs"])
    wanted = location.settings.get("geometrytype", "").lower().removeprefix("multi")
    for kind, dimension in DIMENSIONS.items():
        if wanted.startswith(kind):  # QGIS shows each kind of geometry in a file as a layer
            frame = frame[shapely.get_dimensions(shapes) == dimension].reset_index(drop=True)
    return frame, schema


def _shapefile_encoding(path: Path, layer: str, label: Path) -> str | None:
    """None where the Shapefile states its encoding, which GDAL then applies."""
    parts = {part.suffix.lower(): part for part in path.parent.glob(f"{glob.escape(path.stem)}.???")}
    if ".dbf" in parts and path.suffix.lower() in (".shp", ".dbf"):
        with parts[".dbf"].open("rb") as table:
            # 0x57 is "the code page of the computer that wrote this", which says as little as 0 does.
            stated = ".cpg" in parts or table.read(30)[29:] not in (b"\0", b"\x57")
    else:
        stated = pyogrio.read_info(path, layer=layer)["encoding"] != BYTES
    if stated:
        return None
    meta, _, _, fields = pyogrio.raw.read(path, layer=layer, encoding=BYTES, read_geometry=False)
    cells = (cell for values in (meta["fields"], *fields) if values.dtype == object for cell in values)
    words = [cell.encode(BYTES) for cell in cells if isinstance(cell, str) and not cell.isascii()]
    encoding = text_encoding(b"\n".join(words), label)
    if words:
        logger.warning(
            '%s: has no .cpg file, so its text is read as %s: "%s". If not, add "|encoding=NAME" to its name.',
            *(label, encoding, words[0].decode(encoding)),
        )
    return encoding


def _typed(column: pd.Series, dtype: str, subtype: str, driver: str) -> pd.Series:
    """The column in the type of its field. pyogrio gives dates as text, and integers with nulls as floats."""
    if dtype.startswith(("int", "bool")) and column.dtype.kind == "f":
        return column.astype("boolean" if dtype == "bool" else dtype.title())
    with suppress(ValueError, TypeError):  # what does not parse stays text
        if subtype == "OFSTJSON":
            return _mapped(column, json.loads)
        if dtype == "datetime64[D]":
            return _mapped(column, lambda day: datetime.date.fromisoformat(str(day)[:10]))
        if dtype.startswith("datetime"):
            moments = _mapped(column, datetime.datetime.fromisoformat)
            return moments.infer_objects() if column.count() else moments.astype("datetime64[ms]")
        if driver == "GeoJSON" and dtype == "object" and column.count():
            days = _mapped(column, datetime.date.fromisoformat)
            if (days.dropna().astype(str) == column.dropna()).all():  # these are written back exactly as they came
                return days
    return column


def _mapped(column: pd.Series, parse: Any) -> pd.Series:
    return pd.Series([None if pd.isna(text) else parse(text) for text in column], column.index, object)


def _add_keys(rows: pd.DataFrame, schema: Schema, name: str, keys: NDArray[np.int64]) -> Schema:
    """A key with no name of its own becomes a column only if it does more than count the rows."""
    if unnamed := name.lower() in (FID, "ogc_fid"):
        name = FID
    if name not in rows and not (unnamed and np.array_equal(keys, np.arange(1, len(keys) + 1))):
        rows.insert(0, name, keys)
    return replace(schema, key=name, last_key=int(keys.max(initial=0)))


def _add_feature_ids(rows: pd.DataFrame, schema: Schema, path: Path, positions: NDArray[np.intp]) -> Schema:
    """GDAL renumbers ids that repeat, drops some text ids, and cannot say whether there were any."""

    def without_coordinates(member: dict[str, Any]) -> dict[str, Any]:
        member.pop("coordinates", None)
        return member

    document = json.loads(path.read_bytes(), object_hook=without_coordinates, strict=False)
    features = [item for item in document.get("features", [document]) if isinstance(item, dict)]
    ids = pd.Series([feature.get("id") for feature in features], dtype=object)
    if not ids.count():
        return schema
    name = "feature_id" if any("id" in (feature.get("properties") or {}) for feature in features) else "id"
    while name != "id" and name in rows:
        name += "_"
    if name in rows:  # what GDAL made of the ids
        del rows[name]
    rows.insert(0, name, ids.convert_dtypes().array[positions])
    return replace(schema, feature_id=name, last_key=max((id for id in ids if isinstance(id, int)), default=len(ids)))


def _geometries(wkb: NDArray[np.object_]) -> NDArray[np.object_]:
    try:
        return shapely.from_wkb(wkb, on_invalid="raise")
    except shapely.errors.GEOSException:  # a MultiPatch's surfaces, or rings that are not closed
        return shapely.from_wkb([blob and _as_polygons(blob) for blob in wkb], on_invalid="fix")


def _as_polygons(wkb: bytes) -> bytes:
    """GDAL's WKB, with the `SURFACES` that GEOS does not know renamed to the polygons that they are made of."""
    data = bytearray(wkb)

    def rename(start: int) -> int:
        """Returns where the geometry ends."""
        (code,) = struct.unpack_from("<I", data, start + 1)
        extra, kind = divmod(code & 0xFFFF, 1000)  # ISO's way to say Z or M; the older way is the top bit
        size = 8 * (2 + (code >> 31) + (extra + 1) // 2)
        struct.pack_into("<I", data, start + 1, code - kind + SURFACES.get(kind, kind))
        kind = SURFACES.get(kind, kind)
        if kind == 1:
            return start + 5 + size
        (count,), end = struct.unpack_from("<I", data, start + 5), start + 9
        if kind == 2:
            return end + count * size
        for _ in range(count):
            end = end + 4 + size * struct.unpack_from("<I", data, end)[0] if kind == 3 else rename(end)
        return end

    rename(0)
    return bytes(data)
