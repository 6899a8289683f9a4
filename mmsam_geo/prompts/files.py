"""One layer of a vector file, with its attributes in their own types."""

import glob
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import geopandas as gpd
import pandas as pd
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError
from pyogrio.util import vsi_path

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.spreadsheets import read_csv
from mmsam_geo.sources.paths import check_access

UNNAMED_KEYS = {"", "fid", "ogc_fid"}


def read_file(location: str) -> pd.DataFrame:
    """Read `FILE`, or `FILE|layername=NAME|subset=FILTER` as QGIS writes it. Tables come back without geometry."""
    location, _, subset = location.partition("|subset=")
    name, *settings = location.split("|")
    path = Path(name).expanduser()
    check_access(path)
    if not name or not path.exists():
        raise InputError(f"{name}: no such file. Check the path.")
    try:
        if path.suffix.lower() in {".csv", ".tsv", ".txt"}:
            return read_csv(path)
        if path.suffix.lower() in {".parquet", ".geoparquet"}:
            return _read_parquet(path)
        with _plainly_named(path) as plain, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Measured|Non closed ring|.*Retrying with IMMUTABLE")
            layer = _chosen_layer(plain, dict(setting.partition("=")[::2] for setting in settings), name)
            return _read_layer(plain, layer, subset or None)
    except (DataSourceError, DataLayerError, OSError, ValueError) as error:
        cause = str(error).split(";")[0].rstrip(".")
        raise InputError(
            f"{path}: cannot be read as a vector layer ({cause}). Save it again as a GeoPackage, GeoJSON or CSV."
        ) from error


def layer_name(location: str) -> str:
    name, *settings = location.partition("|subset=")[0].split("|")
    with _plainly_named(Path(name).expanduser()) as plain:
        return _chosen_layer(plain, dict(setting.partition("=")[::2] for setting in settings), name)


@contextmanager
def _plainly_named(path: Path) -> Iterator[Path]:
    """pyogrio parses paths as URIs, and loses part of one with "!" or ";" in it. Such a file is read from a copy."""
    if vsi_path(path).endswith(str(path)):
        yield path
        return
    with TemporaryDirectory() as folder:
        for part in path.parent.glob(f"{glob.escape(path.stem)}.*"):
            (shutil.copytree if part.is_dir() else shutil.copy)(
                part, Path(folder, "layer" + part.name[len(path.stem) :])
            )
        yield Path(folder, f"layer{path.suffix}")


def _read_parquet(path: Path) -> gpd.GeoDataFrame:
    try:
        return gpd.read_parquet(path, to_pandas_kwargs={"integer_object_nulls": True})
    except ImportError as error:
        raise InputError(f'{path}: GeoParquet needs pyarrow. Run: pip install "mmsam-geo[parquet]"') from error


def _chosen_layer(file: Path, settings: dict[str, str], path: str) -> str:
    layers = pyogrio.list_layers(file).tolist()
    names = [name for name, _ in layers]
    if "layername" in settings:
        matches = [name for name in names if name.lower() == settings["layername"].lower()]
    elif "layerid" in settings:
        matches = [name for number, name in enumerate(names) if str(number) == settings["layerid"]]
    else:
        matches = [name for name, geometry in layers if geometry] or names
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise InputError(f"{path}: holds no vector layer. Give a file of boxes, polygons or points.")
    cause, choices = ("holds several layers", matches) if matches else ("has no such layer", names)
    raise InputError(f'{path}: {cause}. Name one of {", ".join(choices)}, as in "{path}|layername={choices[0]}".')


def _read_layer(path: Path, layer: str, where: str | None) -> pd.DataFrame:
    def read(**options: Any) -> pd.DataFrame:
        return pyogrio.read_dataframe(path, layer=layer, fid_as_index=True, force_2d=True, on_invalid="fix", **options)

    info = pyogrio.read_info(path, layer=layer)
    frame = read(where=where)
    for name, dtype in zip(info["fields"], info["dtypes"], strict=True):
        if name not in frame:
            continue
        if dtype == "datetime64[D]":
            frame[name] = frame[name].dt.date
        elif dtype.startswith(("int", "bool")) and frame[name].dtype.kind == "f":  # nulls turned them to floats
            values = frame[name]
            if values.abs().max() >= 2**53:
                values = read(columns=[name], where=f'"{name}" IS NOT NULL')[name]
            frame[name] = values.astype("boolean" if dtype == "bool" else dtype.title())
    key = info["fid_column"] or ""
    if key.lower() not in UNNAMED_KEYS and key not in frame:
        frame.insert(0, key, frame.index)
    return frame.reset_index(drop=True)
