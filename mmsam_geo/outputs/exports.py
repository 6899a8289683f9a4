"""The formats other than GeoPackage, each streamed from the staged layer."""

import json
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import pyogrio.raw
from pyproj import CRS

from mmsam_geo.outputs.cityjson import write_cityjson
from mmsam_geo.outputs.drafts import LAYER, check_file, parts_of, put_in_place
from mmsam_geo.outputs.osm import write_osm
from mmsam_geo.outputs.staging import Layout, Staged

DRIVERS = {".geojson": "GeoJSON", ".json": "GeoJSON", ".fgb": "FlatGeobuf", ".shp": "ESRI Shapefile"}
WRITERS = {".city.json": write_cityjson, ".osm": write_osm}
PARQUET = (".parquet", ".geoparquet")


def export(staged: Path, draft: Path, layout: Layout, rows: int, crs: CRS | None) -> None:
    """Convert to the layout's format, and see that all `rows` arrived."""
    if layout.suffix in WRITERS:
        with closing(sqlite3.connect(staged)) as database:
            return WRITERS[layout.suffix](Staged(database, crs), draft, layout.metadata)
    if layout.suffix in PARQUET:
        return _export_parquet(staged, draft, layout)
    driver = DRIVERS[layout.suffix]
    with pyogrio.raw.open_arrow(staged) as (meta, stream):
        options = {
            "GeoJSON": _geojson_options(layout, list(meta["fields"])),
            "FlatGeobuf": {"SPATIAL_INDEX": "NO"},  # its index cannot hold rows without geometry
            "ESRI Shapefile": {"ENCODING": "UTF-8"},
        }
        pyogrio.raw.write_arrow(
            stream,
            draft,
            layer=LAYER,
            driver=driver,
            geometry_name=meta["geometry_name"],
            geometry_type=layout.geometry_type,
            crs=meta["crs"],
            layer_metadata=dict(layout.metadata) if driver == "FlatGeobuf" and layout.metadata else None,
            layer_options=options[driver],
        )
    with warnings.catch_warnings(action="ignore"):  # GDAL does not report every failed write
        found = len(pyogrio.raw.read(draft, columns=[], return_fids=True)[1])
    if found != rows:
        raise OSError(f"only {found} of {rows} rows were stored")


def _geojson_options(layout: Layout, fields: list[str]) -> dict[str, str]:
    """GeoJSON names a CRS only by a code, if at all, so it is in WGS 84 as its standard says."""
    options = {
        "RFC7946": "YES",
        "COORDINATE_PRECISION": "15" if layout.as_given else "8",  # a millimetre is enough for new outlines
        "AUTODETECT_JSON_STRINGS": "NO",  # or the text "[1]" becomes a list
    }
    if layout.feature_id in fields:
        options["ID_FIELD"] = str(layout.feature_id)
    if layout.metadata:
        options["FOREIGN_MEMBERS_COLLECTION"] = json.dumps({"metadata": dict(layout.metadata)})
    return options


def _export_parquet(staged: Path, draft: Path, layout: Layout) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pyogrio.raw.open_arrow(staged, use_pyarrow=True) as (meta, reader):
        crs = meta["crs"] and CRS(meta["crs"]).to_json_dict()
        # No types means any, which also covers Z in only some rows.
        column = {"encoding": "WKB", "geometry_types": [] if layout.as_given else ["MultiPolygon"], "crs": crs}
        geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
        fields = [
            pa.field("geometry" if field.name == meta["geometry_name"] else field.name, field.type)
            for field in reader.schema
        ]
        schema = pa.schema(fields, {**layout.metadata, "geo": json.dumps(geo)})
        with pq.ParquetWriter(draft, schema) as writer:
            for batch in reader:
                writer.write_batch(pa.record_batch(batch.columns, schema=schema))


def place_shapefile(draft: Path, path: Path, overwrite: bool) -> None:
    """The .shp is hidden first and appears last, so that no reader meets a mix of old and new parts."""
    for part in parts_of(path):
        check_file(part, overwrite)
    moves = [(old, draft.with_name(f"old{old.suffix}")) for old in parts_of(path) if old.exists()]
    moves += [(new, name) for new, name in zip(parts_of(draft), parts_of(path), strict=True) if new.exists()][::-1]
    done = []
    try:
        for source, target in moves:
            put_in_place(source, target, overwrite=True)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise
