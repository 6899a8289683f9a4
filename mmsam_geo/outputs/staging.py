"""Rows, a chunk at a time, into a new GeoPackage. Every output format starts from it.

GDAL makes the empty file, and SQLite fills it: pyogrio can write no BLOB, alias or domain, and no key as it appends.
"""

import io
import sqlite3
import struct
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio.raw
import shapely
from numpy.typing import NDArray
from pyproj import CRS

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.attributes import PREFIX, field_type, field_values, safe_names
from mmsam_geo.outputs.drafts import LAYER
from mmsam_geo.prompts.schema import FID, Schema, quoted, wkb_of

GEOJSON = (".geojson", ".json")
SHAPEFILE_TEXT = 254
INDEX = f"rtree_{LAYER}_geom"
CURVES = {8: "CIRCULARSTRING", 9: "COMPOUNDCURVE", 10: "CURVEPOLYGON", 11: "MULTICURVE", 12: "MULTISURFACE"}
"""By their number in WKB. A GeoPackage lists those that it holds as extensions."""
SPECIFICATION = "http://www.geopackage.org/spec120/#extension_"
DESCRIPTION_TABLES = {
    "gpkg_data_columns": "table_name TEXT NOT NULL, column_name TEXT NOT NULL, name TEXT, title TEXT, "
    "description TEXT, mime_type TEXT, constraint_name TEXT, "
    "PRIMARY KEY (table_name, column_name), UNIQUE (table_name, name)",
    "gpkg_data_column_constraints": "constraint_name TEXT NOT NULL, constraint_type TEXT NOT NULL, value TEXT, "
    "min NUMERIC, min_is_inclusive BOOLEAN, max NUMERIC, max_is_inclusive BOOLEAN, description TEXT, "
    "UNIQUE (constraint_name, constraint_type, value)",
}


@dataclass(frozen=True)
class Layout:
    """What the staged layer is to be like."""

    suffix: str
    """Of the format that it is bound for."""
    geometry_type: str
    schema: Schema
    metadata: Mapping[str, str] = field(default_factory=dict)
    as_given: bool = False
    """Whether the geometries are the user's own, and not only footprints drawn here."""

    @property
    def feature_id(self) -> str | None:
        """The column that becomes GeoJSON's feature ids."""
        wanted = self.schema.feature_id or (FID if self.schema.key == FID else None)
        return wanted if self.suffix in GEOJSON else None


def stage(chunks: Iterable[gpd.GeoDataFrame], path: Path, layout: Layout) -> tuple[int, CRS | None]:
    """Write the chunks, which must agree in their columns. Returns the number of rows and their CRS."""
    frames = _filled(chunks)
    first = next(frames)
    # In other formats the key is a column like any other, which may well be named fid.
    key = FID if layout.suffix == ".gpkg" else "mmsam_row"
    with closing(empty_geopackage(path, first.crs, layout.geometry_type, layout.metadata, key=key)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")  # a broken draft is thrown away
        database.execute("BEGIN")
        suspended = triggers(database)  # they call functions that only GDAL provides
        for name in suspended:
            database.execute(f"DROP TRIGGER {name}")
        table = _Table(database, first, layout, key)
        for chunk in chain([first], frames):
            if not chunk.columns.equals(first.columns) or chunk.crs != first.crs:
                raise ValueError("every chunk must have the columns and the CRS of the first")
            table.append(chunk)
        table.finish()
        for statement in suspended.values():
            database.execute(statement)
        database.execute("COMMIT")
    return len(table.keys), first.crs


class Batch(NamedTuple):
    numbers: list[int]
    attributes: list[dict[str, Any]]
    shapes: NDArray[np.object_]


class Staged:
    """A staged layer as plain values, for the formats that GDAL does not write."""

    def __init__(self, database: sqlite3.Connection, crs: CRS | None) -> None:
        self._database, self.crs = database, crs
        self._fields = dict(database.execute("SELECT name, type FROM pragma_table_info(?) WHERE cid > 1", [LAYER]))
        [bounds] = database.execute("SELECT min_x, min_y, max_x, max_y FROM gpkg_contents")
        self.extent = None if None in bounds else shapely.box(*bounds)

    def any_filled(self, name: str) -> bool:
        sql = f"SELECT count({quoted(name)}) FROM {LAYER}"  # nosec B608
        return name in self._fields and self._database.execute(sql).fetchone()[0] > 0

    def batches(self) -> Iterator[Batch]:
        cursor = self._database.execute(f"SELECT * FROM {LAYER}")  # nosec B608
        while rows := cursor.fetchmany(5000):
            shapes = shapely.from_wkb([row[1] and wkb_of(row[1]) for row in rows])
            yield Batch([row[0] for row in rows], [self._attributes(row[2:]) for row in rows], shapes)

    def _attributes(self, values: Iterable[Any]) -> dict[str, Any]:
        return {
            name: bool(value) if kind == "BOOLEAN" else value
            for (name, kind), value in zip(self._fields.items(), values, strict=True)
            if value not in (None, np.inf, -np.inf)  # JSON has no infinity
        }


def empty_geopackage(
    path: Path,
    crs: CRS | None = None,
    geometry_type: str = "Unknown",
    metadata: Mapping[str, str] | None = None,
    version: str = "1.2",  # older QGIS warns of newer versions
    key: str = FID,
) -> sqlite3.Connection:
    """A new file, with a layer that has no rows or attributes. pyogrio mistakes some paths, so it writes to memory."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided|.*extension should be")
        pyogrio.raw.write(
            *(file, np.empty(0, object), [], []),
            layer=LAYER,
            driver="GPKG",
            geometry_type=geometry_type,
            crs=crs and (f"EPSG:{code}" if (code := crs.to_epsg(90)) else crs.to_wkt()),
            layer_metadata=dict(metadata) if metadata else None,
            dataset_options={"VERSION": version},
            layer_options={"FID": key},
        )
    try:
        path.write_bytes(file.getvalue())
    except OSError as error:
        raise sqlite3.OperationalError(error.strerror) from error  # as any later write to it would
    return sqlite3.connect(path, isolation_level=None)


def triggers(database: sqlite3.Connection) -> dict[str, str]:
    """The layer's triggers, by name. They keep its index and its count of rows up to date."""
    return dict(
        database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ?", [LAYER])
    )


def insert(database: sqlite3.Connection, table: str, row: Mapping[str, object]) -> int | None:
    """Returns the new row's number."""
    sql = f"INSERT INTO main.{table} ({', '.join(map(quoted, row))}) VALUES ({', '.join('?' * len(row))})"  # nosec B608
    return database.execute(sql, [*row.values()]).lastrowid


class _Table:
    """The layer as it is filled. The first chunk sets its fields."""

    def __init__(self, database: sqlite3.Connection, first: gpd.GeoDataFrame, layout: Layout, key: str) -> None:
        self._database, self._layout = database, layout
        self._is_geopackage = layout.suffix == ".gpkg"
        self._key = layout.schema.key if self._is_geopackage else None
        self._last_key = layout.schema.last_key if self._key in first else 0
        self._stored = layout.schema.stored if self._is_geopackage and layout.as_given else {}
        self._last_id = layout.schema.last_key
        self._kinds: set[int] = set()
        self.keys: set[int] = set()
        [(self._srs_id,)] = database.execute("SELECT srs_id FROM gpkg_geometry_columns")

        attributes = self._attributes(first)
        names = safe_names(attributes.columns, (key, "geom", "geometry"), 10 if layout.suffix == ".shp" else 255)
        self._types = [field_type(column) for _, column in attributes.items()]
        if layout.suffix not in (".gpkg", ".fgb", ".parquet", ".geoparquet"):  # the others hold no bytes
            self._types = [kind.replace("BLOB", "TEXT") for kind in self._types]
        for name, kind in zip(names, self._types, strict=True):
            database.execute(f"ALTER TABLE {LAYER} ADD COLUMN {quoted(name)} {kind}")
        self._describe(attributes.set_axis(names, axis="columns"))

    def append(self, chunk: gpd.GeoDataFrame) -> None:
        if self._layout.feature_id in chunk:
            chunk = self._with_ids(chunk, str(self._layout.feature_id))
        keys, shapes = self._keys(chunk), chunk.geometry.to_numpy()
        columns = (column for _, column in self._attributes(chunk).items())
        fields = [field_values(column, kind) for column, kind in zip(columns, self._types, strict=True)]
        if self._layout.suffix == ".shp":
            _check_lengths(dict(zip(self._attributes(chunk).columns, fields, strict=True)))
        envelopes = shapely.bounds(shapes)[:, [0, 2, 1, 3]]
        rows = zip(keys, self._blobs(shapes, envelopes), *fields, strict=True)
        self._database.executemany(f"INSERT INTO {LAYER} VALUES (?, ?{', ?' * len(fields)})", rows)  # nosec B608
        boxes = [(key, *box) for key, box in zip(keys, envelopes.tolist(), strict=True) if not np.isnan(box[0])]
        self._database.executemany(f"INSERT INTO {INDEX} VALUES (?, ?, ?, ?, ?)", boxes)  # nosec B608

    def finish(self) -> None:
        """Record what the rows turned out to hold."""
        extent = f"SELECT min(minx), min(miny), max(maxx), max(maxy) FROM {INDEX}"  # nosec B608
        self._database.execute(f"UPDATE gpkg_contents SET (min_x, min_y, max_x, max_y) = ({extent})")  # nosec B608
        self._database.execute("UPDATE gpkg_ogr_contents SET feature_count = ?", [len(self.keys)])
        self._database.execute("UPDATE sqlite_sequence SET seq = max(seq, ?)", [self._last_key])
        # WKB adds 1000 to a type for Z, and 2000 for M. GeoPackage says 0 for never, 1 for always and 2 for some rows.
        for column, bit in (("z", 1), ("m", 2)):
            if found := {bool(kind // 1000 & bit) for kind in self._kinds}:
                self._database.execute(f"UPDATE gpkg_geometry_columns SET {column} = ?", [len(found) * (True in found)])  # nosec B608
        if any(kind % 1000 in CURVES for kind in self._kinds):  # each may hold the others
            for name in CURVES.values():
                self._extend(LAYER, "geom", f"gpkg_geom_{name}", "geometry_types")

    def _attributes(self, chunk: gpd.GeoDataFrame) -> pd.DataFrame:
        """A key with a name of its own is an attribute too."""
        table = pd.DataFrame(chunk).drop(columns=chunk.active_geometry_name)
        return table.drop(columns=FID, errors="ignore") if self._key == FID else table

    def _with_ids(self, chunk: gpd.GeoDataFrame, name: str) -> gpd.GeoDataFrame:
        """New rows get feature ids of their own. GDAL would give them all 0."""
        ids, missing = chunk[name].astype(object), chunk[name].isna()
        numbers = [self._last_id + count for count in range(1, missing.sum() + 1)]
        self._last_id += len(numbers)
        ids[missing] = numbers if field_type(chunk[name]) == "INTEGER" else [f"new/{number}" for number in numbers]
        return chunk.assign(**{name: ids})

    def _keys(self, chunk: gpd.GeoDataFrame) -> list[int]:
        """Each row's own key. A row with none, or the second part of a row that was split, gets a new one."""
        own = chunk[self._key] if self._key in chunk else pd.Series(None, chunk.index)
        keys = []
        for key in field_values(own, "INTEGER"):
            if key is None or key in self.keys:
                key = self._last_key + 1
            self._last_key = max(self._last_key, key)
            self.keys.add(key)
            keys.append(key)
        return keys

    def _blobs(self, shapes: NDArray[np.object_], envelopes: NDArray[np.float64]) -> Iterator[bytes | None]:
        """GeoPackage's header, and then WKB. The flags say little-endian, and "has an envelope" or "is empty"."""
        for shape, wkb, box in zip(shapes, shapely.to_wkb(shapes, byte_order=1, flavor="iso"), envelopes, strict=True):
            if wkb is None:
                yield None
                continue
            if self._stored:
                wkb = self._stored.get(shape.wkb, wkb)
            self._kinds.add(int.from_bytes(wkb[1:5], "little" if wkb[0] else "big"))
            if np.isnan(box[0]):
                yield struct.pack("<2sBBi", b"GP", 0, 0b10001, self._srs_id) + wkb
            else:
                yield struct.pack("<2sBBi4d", b"GP", 0, 0b00011, self._srs_id, *box) + wkb

    def _describe(self, attributes: pd.DataFrame) -> None:
        """Aliases and domains, for a GeoPackage only: GDAL would export a domain's labels in place of its codes."""
        described = {}
        if self._is_geopackage:
            for row in self._layout.schema.columns:
                names = (name for name in (PREFIX + row["column_name"], row["column_name"]) if name in attributes)
                if name := next(names, None):
                    described[name] = {**row, "column_name": name}
        elif self._layout.suffix in GEOJSON:  # so that lists and objects are not written as text
            for name, column in attributes.items():
                if column.count() and all(isinstance(value, list | dict | np.ndarray) for value in column.dropna()):
                    described[name] = {"column_name": name, "mime_type": "application/json"}
        if not described:
            return
        for table, columns in DESCRIPTION_TABLES.items():
            self._database.execute(f"CREATE TABLE {table} ({columns})")
            self._extend(table, None, "gpkg_schema", "schema")
        aliases = set()
        for row in described.values():
            if row.get("name") in aliases:  # a geodatabase allows one alias twice, and GeoPackage does not
                row |= {"name": None, "title": row.get("title") or row["name"]}
            aliases.add(row.get("name") or "")
            insert(self._database, "gpkg_data_columns", row | {"table_name": LAYER})
        for row in self._layout.schema.domains if self._is_geopackage else ():
            insert(self._database, "gpkg_data_column_constraints", row)

    def _extend(self, table: str, column: str | None, name: str, section: str) -> None:
        row = {"table_name": table, "column_name": column, "extension_name": name}
        insert(self._database, "gpkg_extensions", row | {"definition": SPECIFICATION + section, "scope": "read-write"})


def _check_lengths(fields: Mapping[str, list[Any]]) -> None:
    """GDAL would cut the text. That does no harm only to our own messages, in the column `error`."""
    for name, values in fields.items():
        if name != "error" and any(isinstance(value, str) and len(value.encode()) > SHAPEFILE_TEXT for value in values):
            raise InputError(
                f"Column {name} has text over {SHAPEFILE_TEXT} bytes, which a Shapefile would cut. Write a .gpkg."
            )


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
