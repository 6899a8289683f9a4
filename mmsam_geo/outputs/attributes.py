"""The user's columns, under names and types that a vector file can hold."""

import datetime
import json
import logging
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

logger = logging.getLogger(__name__)

PREFIX = "prompt_"
NARROW_TYPES = {"int8": "SMALLINT", "int16": "SMALLINT", "int32": "MEDIUMINT", "float32": "FLOAT"}
TYPES = {
    **dict.fromkeys(("floating", "mixed-integer-float", "integer-na", "decimal"), "REAL"),
    **dict.fromkeys(("datetime64", "datetime"), "DATETIME"),
    **{"date": "DATE", "boolean": "BOOLEAN", "integer": "INTEGER", "bytes": "BLOB"},
}
"""By what pandas infers of a column."""


def join_results(own: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The user's columns, then the results, row for row. One named like a result, in any case, gains a prefix."""
    renamed = own.set_axis(safe_names(own.columns, results.columns), axis="columns")
    return pd.concat([renamed.reset_index(drop=True), results.reset_index(drop=True)], axis="columns")


def safe_names(columns: Iterable[object], reserved: Iterable[str], max_bytes: int = 255) -> list[str]:
    """Names that differ from one another and from `reserved`, whatever the case. Those that are free stay."""

    def cut(name: str, suffix: str = "") -> str:
        return name.encode()[: max_bytes - len(suffix)].decode(errors="ignore") + suffix

    names, forbidden = [str(column) for column in columns], {name.lower() for name in reserved}
    keepers: dict[str, int] = {}
    for position, name in enumerate(names):
        if name and name == cut(name) and name.lower() not in forbidden:
            keepers.setdefault(name.lower(), position)
    taken = forbidden | set(keepers)
    for position, name in enumerate(names):
        if keepers.get(name.lower()) != position:
            stem = PREFIX + name if name.lower() in forbidden else name or "column"
            candidates = (cut(stem, f"_{number}" if number > 1 else "") for number in count(1))
            names[position] = next(candidate for candidate in candidates if candidate.lower() not in taken)
            taken.add(names[position].lower())
            logger.info("Column %s is kept as %s", name, names[position])
    return names


def field_type(column: pd.Series) -> str:
    """The type of field that holds the column, by GeoPackage's name for it."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if narrow := NARROW_TYPES.get(column.dtype.name.lower()):
        return narrow
    kind = pd.api.types.infer_dtype(column)
    if kind == "integer" and not (column.dropna().abs() < 2**63).all():
        return "TEXT"
    return TYPES.get(kind, "TEXT")


def field_values(column: pd.Series, field: str) -> list[Any]:
    """The column as the plain values that a field of this type stores, with None for nulls."""
    present = column.notna().to_numpy()
    values = column[present].tolist()
    stored = [STORED[field](value) for value in values]
    if STORED[field] is int and stored != values:
        raise ValueError(f"column {column.name} does not fit the type {field} that the first chunk gave it")
    filled = iter(stored)
    return [next(filled) if there else None for there in present]


def _as_text(value: object) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else str(value)


def _as_time(moment: datetime.datetime) -> str:
    if moment.tzinfo is None:
        return moment.isoformat(timespec="milliseconds")
    return moment.astimezone(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


STORED: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("BOOLEAN", "SMALLINT", "MEDIUMINT", "INTEGER"), int),
    **dict.fromkeys(("FLOAT", "REAL"), float),
    "DATE": lambda day: day.isoformat()[:10],
    "DATETIME": _as_time,
    "BLOB": bytes,
    "TEXT": _as_text,
}
