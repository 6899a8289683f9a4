"""Geometry from the coordinate columns of a table."""

import re
from collections.abc import Iterable
from itertools import combinations

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from pyproj import CRS
from pyproj.exceptions import CRSError

from mmsam_geo.errors import InputError

# In order of preference. Names are compared in lower case, without spaces, punctuation or a unit in brackets.
LAYOUTS = [
    layout.split()
    for layout in (
        "xmin ymin xmax ymax",
        "minx miny maxx maxy",
        "left bottom right top",
        "west south east north",
        "x0 y0 x1 y1",
        "x1 y1 x2 y2",
        "minlon minlat maxlon maxlat",
        "lonmin latmin lonmax latmax",
        "wkt",
        "geometry",
        "geom",
        "wktgeom",
        "x y",
        "easting northing",
        "lon lat",
        "lng lat",
        "long lat",
        "longitude latitude",
    )
]
CRS_COLUMNS = ("crs", "epsg", "srid", "srs")
NO_COORDINATES = (
    "has no geometry and no coordinate columns. "
    "Name the columns xmin, ymin, xmax, ymax for boxes; x, y or lon, lat for points; or wkt."
)
MARKS = {".": ",", ",": "."}  # each decimal mark with its thousands separator
BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


def find_column(columns: Iterable[object], names: Iterable[str]) -> str | None:
    """The column that has the first of these plain names, however it is spelled."""
    spellings = {_plain(column): str(column) for column in reversed(list(columns))}
    return next((spellings[name] for name in names if name in spellings), None)


def coordinate_columns(columns: Iterable[object]) -> list[str]:
    spellings = {_plain(column): str(column) for column in reversed(list(columns))}
    layout = next((layout for layout in LAYOUTS if all(name in spellings for name in layout)), [])
    return [spellings[name] for name in layout]


def with_geometry(table: pd.DataFrame, label: str, fallback: CRS | None) -> gpd.GeoDataFrame:
    """The table with geometry in place of its coordinate and CRS columns. Messages name rows by its index."""
    names = coordinate_columns(table.columns)
    if not names:
        raise InputError(f"{label}: {NO_COORDINATES}")
    crs_column = find_column(table.columns, CRS_COLUMNS)
    crs = _stated_crs(table[crs_column], label) if crs_column else None
    if len(names) == 1:
        geometry = _from_wkt(table[names[0]], label)
    else:
        in_degrees = re.search("lon|lng", _plain(names[0])) is not None
        numbers = _numbers(table[names], label, in_degrees)
        geometry = shapely.box(*numbers.T) if len(names) == 4 else shapely.points(numbers)
        geometry[np.isnan(numbers).any(1)] = None
        if in_degrees and crs is None:
            crs = fallback if fallback and fallback.is_geographic else CRS(4326)
    attributes = table.drop(columns=[*names, crs_column], errors="ignore").rename(columns={"geometry": "geometry_"})
    return gpd.GeoDataFrame(attributes, geometry=geometry, crs=crs)


def parse_crs(value: object, label: str) -> CRS:
    try:
        return CRS.from_user_input(value)
    except CRSError as error:
        raise InputError(f"{label}: {value!r} is not a known CRS. Give one such as EPSG:2154.") from error


def _plain(name: object) -> str:
    return re.sub(r"[(\[].*|[\W_]", "", str(name).lower())


def filled_cells(column: pd.Series) -> pd.Series:
    """The cells that hold something."""
    text = column.dropna().astype(str).str.strip()
    return text[~text.str.lower().isin(BLANKS)]


def _stated_crs(column: pd.Series, label: str) -> CRS | None:
    stated = [parse_crs(value.removesuffix(".0"), label) for value in filled_cells(column).unique()]
    for first, second in combinations(stated, 2):
        if first != second:
            raise InputError(f"{label}: mixes the CRSs {first.name} and {second.name}. Keep to one CRS in a file.")
    return stated[0] if stated else None


def _from_wkt(column: pd.Series, label: str) -> NDArray[np.object_]:
    text = filled_cells(column)
    geometry = pd.Series(shapely.from_wkt(text.to_numpy(object), on_invalid="fix"), text.index, dtype=object)
    if geometry.isna().any():
        row = geometry.isna().idxmax()
        raise InputError(f"{label}: row {row}: {text[row][:40]!r} is not WKT. Mend the cell or empty it.")
    return gpd.GeoSeries(geometry).reindex(column.index).to_numpy()


def _numbers(table: pd.DataFrame, label: str, in_degrees: bool) -> NDArray[np.float64]:
    """Coordinates, by the one decimal mark that suits them all."""
    if all(dtype.kind in "iuf" for dtype in table.dtypes):
        return table.to_numpy(float, na_value=np.nan)
    cells = pd.Series(table.to_numpy(object).ravel())
    text = filled_cells(cells).str.replace("[\\s\u00a0\u202f'\u2019°]", "", regex=True).str.replace("\u2212", "-")
    fits = {
        mark: text.str.fullmatch(
            rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+|(?=[{mark}]\d))([{mark}]\d*)?([eE][-+]?\d+)?"
        )
        for mark, group in MARKS.items()
    }
    mark, group = max(MARKS.items(), key=lambda marks: fits[marks[0]].sum())
    if not fits[mark].all():
        cell = int(fits[mark].idxmin())
        row, column = divmod(cell, table.shape[1])
        raise InputError(
            f"{label}: row {table.index[row]}, column {table.columns[column]}: {cells[cell]!r} is not a number "
            f"with {mark!r} as its decimal mark. Mend the cell or empty it."
        )
    if fits[group].all() and (commas := text[text.str.contains(",")]).size:
        if not in_degrees:
            raise InputError(
                f"{label}: the comma in {commas.iloc[0]!r} could mark decimals or thousands. "
                "Save the coordinates with a decimal point and no thousands separator."
            )
        mark, group = ",", "."
    numbers = text.str.replace(group, "").str.replace(mark, ".").astype(float)
    return numbers.reindex(cells.index).to_numpy().reshape(table.shape)
