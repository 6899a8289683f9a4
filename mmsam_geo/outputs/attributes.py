"""The user's columns, under names and types that a vector file can hold."""

import json
import logging
from collections.abc import Iterable
from itertools import count

import numpy as np
import pandas as pd
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

PREFIX = "prompt_"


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


def field_values(column: pd.Series) -> NDArray:
    """An array of the type that the field should have. What stands in its null cells does not matter."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    kind = pd.api.types.infer_dtype(column)
    if kind in ("datetime64", "datetime"):
        zoned = any(moment.tzinfo for moment in column.dropna().head(1))
        return pd.to_datetime(column, utc=zoned).dt.tz_localize(None).to_numpy("datetime64[ms]")
    if kind == "date":
        return np.array(column.where(column.notna(), None).tolist(), "datetime64[D]")
    if kind == "boolean":
        return column.to_numpy(bool, na_value=False)
    if kind == "integer" and (column.dropna().abs() < 2**63).all():
        return column.to_numpy(np.int64, na_value=0)
    if kind in ("floating", "mixed-integer-float", "integer-na", "decimal"):
        return column.to_numpy(np.float64, na_value=np.nan)
    return np.array([_as_text(value) for value in column.astype(object)], object)


def _as_text(value: object) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else str(value)
