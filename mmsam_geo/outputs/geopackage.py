"""Putting a layer into a GeoPackage without risk to what else it holds.

GDAL replaces a layer in several steps, and pyogrio deletes a file that it finds locked. So the layer is written to a
draft, whose table is copied into the target in one SQLite transaction. SQLite's own locks and journal then cover
other writers, an open QGIS, a full disk and a killed process.
"""

import shutil
import sqlite3
import struct
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, count
from pathlib import Path

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.drafts import LAYER, check_writable, holds_data, not_written, put_in_place
from mmsam_geo.outputs.staging import INDEX, empty_geopackage, insert, triggers

CHECK_WAIT, WRITE_WAIT = 5.0, 30.0  # seconds to wait for another writer
# Changes wait in memory until the commit. Once they reach the file, a kill leaves a journal, and programs that open
# the file read-only fail until one that may write has rolled it back.
HELD_KIB = 256 * 1024

# Tables with rows about a layer, parents first.
REGISTERS = ("gpkg_contents", "gpkg_geometry_columns", "gpkg_extensions", "gpkg_ogr_contents")
DESCRIPTIONS = ("gpkg_data_columns", "gpkg_metadata_reference")
EXTENSIONS = (*DESCRIPTIONS, "gpkg_data_column_constraints", "gpkg_metadata")


def check_geopackage(path: Path, overwrite: bool) -> None:
    check_writable(path)
    if _exists(path):
        with _transaction(path, CHECK_WAIT) as database:
            _check_layer(database, path, overwrite)


def place_layer(draft: Path, path: Path, overwrite: bool) -> None:
    """Make the one layer of `draft` a layer of `path`, wholly or not at all."""
    if not _exists(path):
        try:
            return put_in_place(draft, path, overwrite=False)
        except InputError:
            pass  # another run has just made the file
    with _transaction(path, WRITE_WAIT, draft) as database:
        _check_layer(database, path, overwrite)
        _check_room(draft, path)
        _drop_layer(database)
        _copy_layer(database)
        _add_triggers(database, draft.with_name("template.gpkg"))  # last: they call functions that only GDAL provides
        database.execute("COMMIT")


def _exists(path: Path) -> bool:
    journals = [file for file in (Path(f"{path}-wal"), Path(f"{path}-journal")) if holds_data(file)]
    if holds_data(path):
        return True
    if journals:  # SQLite would replay it into a new file
        raise InputError(
            f"{journals[0]}: is left from a deleted file of the same name. Close it in QGIS or delete it, "
            "or choose another output."
        )
    return False


@contextmanager
def _transaction(path: Path, wait: float, draft: Path | None = None) -> Iterator[sqlite3.Connection]:
    """Hold the write lock. What is not committed is rolled back."""
    try:
        with closing(sqlite3.connect(path, timeout=wait, isolation_level=None)) as database:
            if draft:
                database.execute("ATTACH ? AS draft", [str(draft)])
            database.execute(f"PRAGMA main.cache_size = -{HELD_KIB}")
            database.execute("BEGIN EXCLUSIVE")
            yield database
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise InputError(
                f"{path}: is locked by another program. Save your edits and close it there, or choose another output."
            ) from error
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise _not_a_geopackage(path) from error
        raise not_written(path, error) from error


def _not_a_geopackage(path: Path) -> InputError:
    return InputError(f"{path}: is not a GeoPackage, or is damaged. Move it away, or choose another output.")


def _objects(database: sqlite3.Connection) -> dict[str, str]:
    return dict(database.execute("SELECT lower(name), type FROM main.sqlite_master"))


def _rows(database: sqlite3.Connection, table: str, condition: str, *values: object) -> list[dict[str, object]]:
    cursor = database.execute(f"SELECT * FROM {table} WHERE {condition}", values)  # nosec B608
    return [dict(zip([column[0] for column in cursor.description], row, strict=True)) for row in cursor]


def _about_layer(database: sqlite3.Connection, table: str) -> list[dict[str, object]]:
    return _rows(database, table, "lower(table_name) = ?", LAYER)


def _check_layer(database: sqlite3.Connection, path: Path, overwrite: bool) -> None:
    objects = _objects(database)
    if not {"gpkg_contents", "gpkg_spatial_ref_sys"} <= objects.keys():
        raise _not_a_geopackage(path)
    if LAYER not in objects:
        return
    kinds = [row["data_type"] for row in _about_layer(database, "main.gpkg_contents")]
    if kinds != ["features"] or objects[LAYER] != "table":
        raise InputError(f"{path}: holds a raster, view or plain table named {LAYER}. Choose another output.")
    if not overwrite:
        raise InputError(
            f"{path}: already has a layer {LAYER}. Use --overwrite to replace it, or choose another output."
        )


def _check_room(draft: Path, path: Path) -> None:
    """Better not to start: even a rollback can fail on a full copy-on-write disk, or under a limit on file size."""
    needed, room = draft.stat().st_size, shutil.disk_usage(path.parent).free
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if limit != resource.RLIM_INFINITY:
            room = min(room, limit - path.stat().st_size)
    if needed > room:
        raise not_written(path, f"it needs {needed / 1e6:.1f} MB more")


def _drop_layer(database: sqlite3.Connection) -> None:
    objects = _objects(database)
    database.execute(f"DROP TABLE IF EXISTS main.{LAYER}")
    if "gpkg_geometry_columns" in objects:
        for row in _about_layer(database, "main.gpkg_geometry_columns"):
            index = f"rtree_{LAYER}_{row['column_name']}".replace('"', '""')
            database.execute(f'DROP TABLE IF EXISTS main."{index}"')
    if "gpkg_metadata_reference" in objects:  # the documents that describe only this layer
        referred = "SELECT md_file_id FROM main.gpkg_metadata_reference WHERE lower(table_name)"
        database.execute(
            f"DELETE FROM main.gpkg_metadata WHERE id IN ({referred} IS :layer) "  # nosec B608
            f"AND id NOT IN ({referred} IS NOT :layer)",
            {"layer": LAYER},
        )
    for table in objects.keys() & {*REGISTERS, *DESCRIPTIONS}:
        database.execute(f"DELETE FROM main.{table} WHERE lower(table_name) = ?", [LAYER])  # nosec B608


def _copy_layer(database: sqlite3.Connection) -> None:
    existing = _objects(database)
    tables = dict(database.execute("SELECT name, sql FROM draft.sqlite_master WHERE type = 'table'"))
    for table in (*REGISTERS, *EXTENSIONS, LAYER, INDEX):
        if table in tables and table not in existing:
            database.execute(tables[table])
            for row in _rows(database, "draft.gpkg_extensions", "table_name = ? AND column_name IS NULL", table):
                insert(database, "gpkg_extensions", row)

    srs_id = _adopt_crs(database)
    for table in REGISTERS:
        for row in _about_layer(database, f"draft.{table}"):
            if "identifier" in row and _rows(database, "main.gpkg_contents", "identifier = ?", LAYER):
                row["identifier"] = None  # another layer has that title, and titles are unique
            insert(database, table, row | {"srs_id": srs_id} if "srs_id" in row else row)

    def with_srs_id(blob: bytes | None) -> bytes | None:
        """Each geometry's header repeats the id, in the byte order that its flags give."""
        return blob and blob[:4] + struct.pack("<i" if blob[3] & 1 else ">i", srs_id) + blob[8:]

    database.create_function("with_srs_id", 1, with_srs_id)
    database.execute(f"INSERT INTO main.{LAYER} SELECT * FROM draft.{LAYER}")  # nosec B608
    if srs_id != _about_layer(database, "draft.gpkg_contents")[0]["srs_id"]:
        database.execute(f"UPDATE main.{LAYER} SET geom = with_srs_id(geom)")  # nosec B608
    database.execute(f"INSERT INTO main.{INDEX} SELECT * FROM draft.{INDEX}")  # nosec B608
    database.execute(
        "UPDATE main.sqlite_sequence SET seq = (SELECT seq FROM draft.sqlite_sequence WHERE name = :layer) "
        "WHERE name = :layer",
        {"layer": LAYER},
    )
    if "gpkg_metadata" in tables:
        _copy_metadata(database)
    if "gpkg_data_columns" in tables:
        _copy_descriptions(database)


def _add_triggers(database: sqlite3.Connection, scratch: Path) -> None:
    """Those that GDAL writes for the target's version: GeoPackage 1.4 replaced some of the index's."""
    [(version,)] = database.execute("PRAGMA main.user_version")
    with closing(empty_geopackage(scratch, version="1.4" if version >= 10400 else "1.2")) as template:
        for statement in triggers(template).values():
            database.execute(statement)


def _copy_metadata(database: sqlite3.Connection) -> None:
    for reference in _about_layer(database, "draft.gpkg_metadata_reference"):
        [document] = _rows(database, "draft.gpkg_metadata", "id = ?", reference["md_file_id"])
        number = insert(database, "gpkg_metadata", document | {"id": None})
        insert(database, "gpkg_metadata_reference", reference | {"md_file_id": number})


def _copy_descriptions(database: sqlite3.Connection) -> None:
    """The columns' aliases and domains. A domain whose name the target uses for other values gets another name."""

    def values(schema: str, name: object) -> set[tuple[object, ...]]:
        columns = "constraint_type, value, min, max, description"
        sql = f"SELECT {columns} FROM {schema}.gpkg_data_column_constraints WHERE constraint_name = ?"  # nosec B608
        return set(database.execute(sql, [name]))

    for column in _about_layer(database, "draft.gpkg_data_columns"):
        if name := column["constraint_name"]:
            names = chain([name], (f"{name}_{number}" for number in count(2)))
            free = next(other for other in names if values("main", other) in (set(), values("draft", name)))
            if not values("main", free):
                for row in _rows(database, "draft.gpkg_data_column_constraints", "constraint_name = ?", name):
                    insert(database, "gpkg_data_column_constraints", row | {"constraint_name": free})
            column["constraint_name"] = free
        try:
            insert(database, "gpkg_data_columns", column)
        except sqlite3.IntegrityError:  # before version 1.2.1, no two layers could have the same alias
            insert(database, "gpkg_data_columns", column | {"name": None, "title": column["title"] or column["name"]})


def _adopt_crs(database: sqlite3.Connection) -> int:
    """The id of the draft's CRS in the target, where it is added if need be."""
    table = "gpkg_spatial_ref_sys"
    [crs] = _rows(database, f"draft.{table}", "srs_id IN (SELECT srs_id FROM draft.gpkg_contents)")
    wkt2 = crs.pop("definition_12_063", "undefined")
    crs.pop("epoch", None)
    if crs["definition"] == "undefined":
        crs["definition"] = wkt2
    known = {int(str(row["srs_id"])): row for row in _rows(database, f"main.{table}", "1")}
    same = ("organization", "organization_coordsys_id") if crs["organization"] == "EPSG" else ("definition",)
    for srs_id, row in known.items():
        if all(str(row[name]).upper() == str(crs[name]).upper() for name in same):
            return srs_id
    srs_id = int(str(crs["srs_id"]))
    if srs_id in known:
        srs_id = max(*known, 100_000) + 1
    if any("definition_12_063" in row for row in known.values()):
        crs["definition_12_063"] = wkt2
    insert(database, table, crs | {"srs_id": srs_id})
    return srs_id
