"""The formats other than GeoPackage, each streamed from the staged layer."""

import json
import warnings
from pathlib import Path

import pyogrio.raw
from pyproj import CRS

from mmsam_geo.outputs.drafts import check_file, put_in_place
from mmsam_geo.outputs.geopackage import LAYER

# GeoJSON names a CRS only by a code, if at all, so it is in WGS 84 as its standard says.
GEOJSON = ("GeoJSON", {"RFC7946": "YES", "COORDINATE_PRECISION": "8"})
DRIVERS = {
    ".geojson": GEOJSON,
    ".json": GEOJSON,
    ".fgb": ("FlatGeobuf", {"SPATIAL_INDEX": "NO"}),  # its index cannot hold rows without geometry
    ".shp": ("ESRI Shapefile", {"ENCODING": "UTF-8"}),
}
PARQUET = (".parquet", ".geoparquet")
SHAPEFILE_SIDECARS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj")


def export(staged: Path, draft: Path, rows: int) -> None:
    """Convert to the format of the draft's extension, and see that all `rows` arrived."""
    if draft.suffix in PARQUET:
        return _export_parquet(staged, draft)
    driver, options = DRIVERS[draft.suffix]
    with pyogrio.raw.open_arrow(staged) as (meta, stream):
        pyogrio.raw.write_arrow(
            stream,
            draft,
            layer=LAYER,
            driver=driver,
            geometry_name=meta["geometry_name"],
            geometry_type="MultiPolygon",
            crs=meta["crs"],
            layer_options=options,
        )
    with warnings.catch_warnings(action="ignore"):  # GDAL does not report every failed write
        found = len(pyogrio.raw.read(draft, columns=[], return_fids=True)[1])
    if found != rows:
        raise OSError(f"only {found} of {rows} rows were stored")


def check_shapefile(path: Path, overwrite: bool) -> None:
    """Every part counts: a .prj or .dbf of the same name may belong to a raster or be a table of its own."""
    for part in _parts(path):
        check_file(part, overwrite)


def place_shapefile(draft: Path, path: Path, overwrite: bool) -> None:
    """The .shp is hidden first and appears last, so that no reader meets a mix of old and new parts."""
    check_shapefile(path, overwrite)
    moves = [(old, draft.with_name(f"old{old.suffix}")) for old in _parts(path) if old.exists()]
    moves += [(new, path.with_suffix(end)) for end in SHAPEFILE_SIDECARS if (new := draft.with_suffix(end)).exists()]
    done = []
    try:
        for source, target in [*moves, (draft, path)]:
            put_in_place(source, target, overwrite=True)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise


def _parts(shapefile: Path) -> list[Path]:
    return [shapefile, *(shapefile.with_suffix(suffix) for suffix in SHAPEFILE_SIDECARS)]


def _export_parquet(staged: Path, draft: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pyogrio.raw.open_arrow(staged, use_pyarrow=True) as (meta, reader):
        crs = meta["crs"] and CRS(meta["crs"]).to_json_dict()
        column = {"encoding": "WKB", "geometry_types": ["MultiPolygon"], "crs": crs}
        geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
        fields = [
            pa.field("geometry" if field.name == meta["geometry_name"] else field.name, field.type)
            for field in reader.schema
        ]
        schema = pa.schema(fields, {"geo": json.dumps(geo)})
        with pq.ParquetWriter(draft, schema) as writer:
            for batch in reader:
                writer.write_batch(pa.record_batch(batch.columns, schema=schema))
