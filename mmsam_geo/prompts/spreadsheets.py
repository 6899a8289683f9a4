"""CSV as spreadsheets save it."""

import csv
import io
from itertools import islice
from pathlib import Path

import pandas as pd

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.columns import NO_COORDINATES, coordinate_columns, filled_cells

TITLE_LINES = 30


def read_csv(path: Path) -> pd.DataFrame:
    """The table under the first line that names coordinate columns, indexed by row number. Those columns stay text."""
    from charset_normalizer import from_path

    text = str(from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best() or "")
    lines = io.StringIO(text, newline=None)
    first_row, start, separator = _find_header(lines, path)
    lines.seek(start)
    try:
        rows = pd.read_csv(
            lines, sep=separator, header=None, dtype=str, na_filter=False, skipinitialspace=True, skip_blank_lines=False
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"{path}: its rows do not match its header ({str(error).rpartition(': ')[2].strip()}). "
            f"Put quotes round cells that contain {separator!r}."
        ) from error
    rows = rows.apply(lambda column: column.str.strip()).set_axis(rows.index + first_row)
    rows = rows.where(rows != "").dropna(how="all").dropna(how="all", axis="columns")
    names = rows.iloc[0].fillna("column")
    repeats = names.groupby(names).cumcount()
    names = names.where(repeats == 0, names + "_" + (repeats + 1).astype(str))
    table = rows[~(rows.fillna("") == rows.iloc[0].fillna("")).all(axis=1)].set_axis(list(names), axis="columns")
    coordinates = coordinate_columns(table.columns)
    groups = ",." if separator == ";" else ","  # semicolons come from where a point can mark thousands
    return pd.DataFrame({name: table[name] if name in coordinates else _typed(table[name], groups) for name in table})


def _find_header(lines: io.StringIO, path: Path) -> tuple[int, int, str]:
    """The header's row number, where it starts, and its separator."""
    start = 0
    for number, line in enumerate(islice(iter(lines.readline, ""), TITLE_LINES), 1):
        splits = {mark: next(csv.reader([line[:50_000]], delimiter=mark, skipinitialspace=True)) for mark in ";\t|,"}
        if marks := [mark for mark, names in splits.items() if coordinate_columns(names)]:
            return number, start, max(marks, key=lambda mark: len(splits[mark]))
        start = lines.tell()
    raise InputError(f"{path}: {NO_COORDINATES}")


def _typed(column: pd.Series, groups: str) -> pd.Series:
    """Numbers where nothing is lost by it: 007, 1,234 and a column with both 12.1 and 12.10 stay text.

    `groups` are the marks that may separate thousands.
    """
    text = filled_cells(column)
    if text.empty:
        return column
    if text.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        return text.astype("int64").astype("Int64").reindex(column.index)
    decimal = text.str.fullmatch(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][-+][0-9]+)?").all()
    marked = text[text.str.contains(f"[{groups}]")]
    if not decimal or (marked.size and marked.str.fullmatch(rf"-?[1-9][0-9]{{0,2}}[{groups}][0-9]{{3}}").all()):
        return column
    numbers = text.str.replace(",", ".").astype(float)
    return numbers.reindex(column.index) if numbers.nunique() == text.nunique() else column
