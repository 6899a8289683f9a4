"""CSV as spreadsheets save it, and the encoding of text that states none."""

import codecs
import csv
import io
import re
from itertools import islice
from pathlib import Path

import pandas as pd

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.columns import NO_COORDINATES, coordinate_columns, filled_cells

TITLE_LINES = 30
ASSUMED = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
NEED_NAMING = ("cp1250", "cp1251", "cp1253", "cp1254", "gb18030", "cp932")
"""A few words do not tell these from one another for certain, so they are only suggested."""
FAVOUR = 2.2
"""How much likelier than the `ASSUMED` encodings another must be. "Crèche" alone might as well be Czech."""


def text_encoding(data: bytes, path: Path, named: str | None = None) -> str:
    """The encoding that the user `named`, or else the one that `data` is in."""
    if named:
        try:
            return codecs.lookup(named).name
        except LookupError:
            raise InputError(f"{path}: {named} is not an encoding. Name one such as UTF-8 or windows-1250.") from None
    if data.isascii():
        return "utf-8"
    import chardet

    phrases = [phrase for phrase in re.split(rb"[^A-Za-z \x80-\xff]+", data) if not phrase.isascii()]  # no numbers
    guesses = chardet.detect_all(b" ".join(phrases), ignore_threshold=True, include_encodings=ASSUMED + NEED_NAMING)
    odds = {codecs.lookup(guess["encoding"] or "cp1252").name: guess["confidence"] for guess in guesses}
    encoding = max(odds, key=lambda name: odds[name] * (1 if name in NEED_NAMING else FAVOUR))
    if encoding in NEED_NAMING:
        raise InputError(
            f"{path}: its text is not UTF-8, and does not look like Windows-1252. In {encoding} it reads "
            f'"{phrases[0].decode(encoding, "replace").strip()[:40]}". Name its encoding, as in '
            f'"{path}|encoding={encoding}", or save it as UTF-8.'
        )
    return encoding


def read_csv(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """The table under the first line that names coordinate columns, indexed by row number. Those columns stay text."""
    data = path.read_bytes()
    text = data.decode(text_encoding(data, path, encoding)).removeprefix("\ufeff")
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
    groups = ",." if separator == ";" else ","  # where cells end in semicolons, a point may mark thousands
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
