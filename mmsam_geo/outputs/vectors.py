"""The layer `buildings`, in the format that the output's extension names."""

import os
import shutil
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
from pyogrio.errors import DataLayerError, DataSourceError
from pyogrio.util import vsi_path

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.drafts import check_file, draft_folder, not_written, put_in_place, reporting, rescuing, resolved
from mmsam_geo.outputs.exports import DRIVERS, PARQUET, check_shapefile, export, place_shapefile
from mmsam_geo.outputs.geopackage import check_draft, check_geopackage, place_layer
from mmsam_geo.outputs.staging import stage


def check_output(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Before the work starts, raise the `InputError` that writing would."""
    target = resolved(path)
    {".gpkg": check_geopackage, ".shp": check_shapefile}.get(_format(target), check_file)(target, overwrite)


def write_buildings(
    buildings: gpd.GeoDataFrame | Iterable[gpd.GeoDataFrame], path: str | os.PathLike[str], overwrite: bool = False
) -> None:
    """Write all rows or none. Chunks are streamed, and the first one sets the columns and their types.

    A finished result that cannot be put in place is saved beside the target, and the `InputError` says where.
    """
    target = resolved(path)
    extension = _format(target)
    chunks = [buildings] if isinstance(buildings, gpd.GeoDataFrame) else buildings
    with draft_folder(target) as folder:
        draft = folder / f"draft{extension}"
        if vsi_path(draft) == str(draft):
            _write_draft(chunks, draft, target)
        else:  # pyogrio takes a "!" in a folder's name for the end of an archive's
            with TemporaryDirectory() as elsewhere:
                _write_draft(chunks, Path(elsewhere, draft.name), target)
                with reporting(target):
                    for part in Path(elsewhere).glob("draft.*"):
                        shutil.move(part, folder)
        with rescuing(draft, target):
            {".gpkg": place_layer, ".shp": place_shapefile}.get(extension, put_in_place)(draft, target, overwrite)


def _write_draft(chunks: Iterable[gpd.GeoDataFrame], draft: Path, target: Path) -> None:
    staged = draft if draft.suffix == ".gpkg" else draft.with_name("staged.gpkg")
    try:
        rows = stage(chunks, staged, max_name_bytes=10 if draft.suffix == ".shp" else 255)
        with reporting(target):  # not round `stage`, where an OSError comes from whatever makes the chunks
            check_draft(staged, rows)
            if staged != draft:
                export(staged, draft, rows)
    except (DataSourceError, DataLayerError) as error:
        raise not_written(target, error) from error


def _format(path: Path) -> str:
    extension = path.suffix.lower()
    if extension not in (".gpkg", *DRIVERS, *PARQUET):
        raise InputError(f"{path}: names no known format. End the name in .gpkg, .geojson, .fgb, .parquet or .shp.")
    if extension in PARQUET and not find_spec("pyarrow"):
        raise InputError(f'{path}: GeoParquet needs pyarrow. Run: pip install "mmsam-geo[parquet]"')
    return extension
