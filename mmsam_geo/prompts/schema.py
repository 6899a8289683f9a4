"""What a file knows about its rows beyond their values: keys, aliases, domains and curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree  # nosec B405

import pyogrio.raw

Row = Mapping[str, Any]

FID = "fid"


@dataclass(frozen=True)
class Schema:
    """Travels from the reader to the writer, so that an output describes the user's columns as the input did.

    Aliases and domains are held as the rows of GeoPackage's own tables for them.
    """

    key: str | None = None
    """The column of whole numbers that was the file's primary key. If the rows lack it, they counted from 1."""
    last_key: int = 0
    """New rows get keys or ids above this one, which may have belonged to a row since deleted."""
    feature_id: str | None = None
    """The column that holds GeoJSON's feature ids."""
    columns: Sequence[Row] = ()
    """Rows of `gpkg_data_columns`."""
    domains: Sequence[Row] = ()
    """Rows of `gpkg_data_column_constraints`."""
    geometry_type: str = "Unknown"
    stored: Mapping[bytes, bytes] = field(default_factory=dict)
    """The WKB of geometries with curves or M values, by the WKB of the plain geometry that stands for each."""


def describe_geopackage(schema: Schema, path: Path, layer: str) -> Schema:
    """`schema` with the layer's aliases, domains and highest key."""
    tables = {row["name"] for row in _query(path, "SELECT name FROM sqlite_master")}
    if "sqlite_sequence" in tables:
        for row in _query(path, f"SELECT CAST(seq AS TEXT) AS last FROM sqlite_sequence WHERE name = {_text(layer)}"):  # nosec B608
            schema = replace(schema, last_key=max(schema.last_key, int(row["last"])))
    if "gpkg_data_columns" not in tables:
        return schema
    columns = _query(path, f"SELECT * FROM gpkg_data_columns WHERE {_about(layer)}")  # nosec B608
    used, domains = {column["constraint_name"] for column in columns}, []
    if "gpkg_data_column_constraints" in tables:
        bounds = "min + 0.0 AS min, min_is_inclusive, max + 0.0 AS max, max_is_inclusive"
        rows = _query(
            path,
            f"SELECT constraint_name, constraint_type, value, {bounds}, description FROM gpkg_data_column_constraints",  # nosec B608
        )
        domains = [row for row in rows if row["constraint_name"] in used]
    return replace(schema, columns=columns, domains=domains)


def curved_or_measured(path: Path, layer: str, key: str) -> dict[int, bytes]:
    """By key, the WKB of a GeoPackage's geometries, if the layer has curves or M values. GEOS holds neither."""
    [column] = _query(path, f"SELECT column_name, m FROM gpkg_geometry_columns WHERE {_about(layer)}")  # nosec B608
    curves = _query(path, "SELECT name FROM sqlite_master WHERE name = 'gpkg_extensions'") and _query(
        path,
        f"SELECT scope FROM gpkg_extensions WHERE {_about(layer)} AND extension_name LIKE 'gpkg_geom_%'",  # nosec B608
    )
    if not (curves or column["m"]):
        return {}
    fields = f"CAST({quoted(key)} AS TEXT) AS number, hex({quoted(column['column_name'])}) AS blob"
    rows = _query(path, f"SELECT {fields} FROM {quoted(layer)}")  # nosec B608
    return {int(row["number"]): wkb_of(bytes.fromhex(row["blob"])) for row in rows if row["blob"]}


def wkb_of(blob: bytes) -> bytes:
    """A GeoPackage's geometry without its 8 bytes of header and its envelope, whose size the flags give."""
    return blob[8 + (0, 32, 48, 48, 64)[blob[3] >> 1 & 7] :]


def describe_geodatabase(schema: Schema, path: Path, layer: str) -> Schema:
    """`schema` with the aliases and domains of a layer of Esri's file geodatabase, which lists them as XML."""
    _, _, _, (names, texts) = pyogrio.raw.read(
        path, layer="GDB_Items", columns=["Name", "Definition"], read_geometry=False, LIST_ALL_TABLES="YES"
    )
    items = [(name, ElementTree.fromstring(text)) for name, text in zip(names, texts, strict=True) if text]  # nosec B314
    columns = [
        {
            "column_name": entry.findtext("Name"),
            "name": entry.findtext("AliasName") or None,
            "constraint_name": entry.findtext("DomainName") or None,
        }
        for name, item in items
        if name == layer
        for entry in item.iter("GPFieldInfoEx")
    ]
    used, domains = {column["constraint_name"] for column in columns} - {None}, []
    for _, item in items:
        if (name := item.findtext("DomainName")) in used:
            domains += [{"constraint_name": name, **row} for row in allowed_values(item)]
    return replace(schema, columns=columns, domains=domains)


def allowed_values(domain: ElementTree.Element) -> list[Row]:
    if codes := list(domain.iter("CodedValue")):
        return [
            {"constraint_type": "enum", "value": code.findtext("Code"), "description": code.findtext("Name")}
            for code in codes
        ]
    try:
        low, high = (float(domain.findtext(end, "")) for end in ("MinValue", "MaxValue"))
    except ValueError:  # a range of dates, which GeoPackage cannot hold
        return []
    return [{"constraint_type": "range", "min": low, "max": high, "min_is_inclusive": 1, "max_is_inclusive": 1}]


def quoted(name: str) -> str:
    """A table's or column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _about(layer: str) -> str:
    return f"lower(table_name) = lower({_text(layer)})"


def _query(path: Path, sql: str) -> list[Row]:
    """Through GDAL, which also reads a GeoPackage that is zipped, or open in QGIS in a read-only folder."""
    meta, _, _, fields = pyogrio.raw.read(path, sql=sql, read_geometry=False)
    columns = [[None if value != value else value for value in values.tolist()] for values in fields]
    return [dict(zip(meta["fields"], row, strict=True)) for row in zip(*columns, strict=True)]
