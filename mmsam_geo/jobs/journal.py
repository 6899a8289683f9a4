"""A job's finished blocks, in SQLite: each block is one transaction, and its values are JSON."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmsam_geo.jobs.blocks import ReadFailure, Result, by_file
from mmsam_geo.outputs.drafts import not_written

logger = logging.getLogger(__name__)

FORMAT = 2
CHUNK = 5000
"""Rows in memory at once."""
_HOMES = {
    "Building": "inference.buildings",
    "Prediction": "inference.predictor",
    "Detection": "inference.detection",
    "ReadFailure": "jobs.blocks",
}
"""The only classes that are rebuilt from the file."""


class SpatialTable:
    """Values by number, which can also be found by the bounds of a shape.

    A value is made of JSON's types, geometries and the classes in `_HOMES`.
    """

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database, self._name = database, name
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} (id INTEGER PRIMARY KEY, block INTEGER, value TEXT)")
        database.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS {name}_bounds USING rtree(id, x0, x1, y0, y1)")

    def put(self, entries: Iterable[tuple[int, object, shapely.Geometry | None]], block: int | None = None) -> None:
        for number, value, shape in entries:
            self._database.execute(f"INSERT INTO {self._name} VALUES (?, ?, ?)", (number, block, _dumps(value)))  # nosec B608
            if shape:
                x0, y0, x1, y1 = shape.bounds
                self._database.execute(
                    f"INSERT OR REPLACE INTO {self._name}_bounds VALUES (?, ?, ?, ?, ?)", (number, x0, x1, y0, y1)
                )

    def chunks(self) -> Iterator[list[int]]:
        """All the numbers, in order."""
        numbers = [-1]
        query = f"SELECT id FROM {self._name} WHERE id > ? ORDER BY id LIMIT {CHUNK}"  # nosec B608
        while numbers := [number for (number,) in self._database.execute(query, numbers[-1:])]:
            yield numbers

    def get(self, numbers: Collection[int]) -> dict[int, Any]:
        """Those that exist, in order."""
        return self._select("SELECT value FROM json_each(:numbers)", numbers)

    def with_neighbours(self, numbers: Collection[int], margin: float = 0) -> dict[int, Any]:
        """Like `get`, with every value whose bounds come within `margin` of theirs."""
        return self._select(
            f"""SELECT value FROM json_each(:numbers) UNION
            SELECT b.id FROM json_each(:numbers) AS n
            CROSS JOIN {self._name}_bounds AS a ON a.id = n.value
            CROSS JOIN {self._name}_bounds AS b ON b.x0 <= a.x1 + {margin} AND b.x1 >= a.x0 - {margin}
                AND b.y0 <= a.y1 + {margin} AND b.y1 >= a.y0 - {margin}""",  # nosec B608
            numbers,
        )

    def within(self, bounds: tuple[float, float, float, float]) -> dict[int, Any]:
        """Those whose bounds meet these."""
        query = f"SELECT id FROM {self._name}_bounds WHERE x1 >= ? AND y1 >= ? AND x0 <= ? AND y0 <= ?"  # nosec B608
        return self.get([number for (number,) in self._database.execute(query, bounds)])

    def drop_unsaved(self) -> None:
        self._database.execute(f"DELETE FROM {self._name} WHERE block IS NULL OR block NOT IN (SELECT id FROM blocks)")  # nosec B608

    def _select(self, wanted: str, numbers: Collection[int]) -> dict[int, Any]:
        query = f"SELECT id, value FROM {self._name} WHERE id IN ({wanted}) ORDER BY id"  # nosec B608
        rows = self._database.execute(query, {"numbers": json.dumps(list(numbers))})
        return {number: _loads(value) for number, value in rows}


class Journal:
    """The tables of a job, in the order that they are filled.

    Blocks save `detections` in a search, `outlines` for prompts, and `records` for any other task. The merge joins
    detections into outlines, settles neighbouring outlines into `footprints`, and splits and describes those as
    `pieces`.

    Opening a journal forgets any merge that was begun, and the blocks that met damage, so that they are tried again.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self.transaction = self._database = database
        with database:
            database.execute("CREATE TABLE IF NOT EXISTS blocks (id INTEGER PRIMARY KEY, failures TEXT)")
            database.execute("DELETE FROM blocks WHERE failures IS NOT NULL")
            tables = [
                SpatialTable(database, name) for name in ("detections", "outlines", "footprints", "pieces", "records")
            ]
            for table in tables:
                table.drop_unsaved()
        self.detections, self.outlines, self.footprints, self.pieces, self.records = tables

    def done(self) -> set[int]:
        return {number for (number,) in self._database.execute("SELECT id FROM blocks")}

    def save(self, result: Result) -> None:
        with self.transaction:
            failures = _dumps(result.failures) if result.failures else None
            self._database.execute("INSERT INTO blocks VALUES (?, ?)", (result.number, failures))
            self.outlines.put(((row, found, found.geometry) for row, found in result.outlines.items()), result.number)
            self.detections.put(((n, s, s[0].prediction.geometry) for n, s in result.detections.items()), result.number)
            self.records.put(((n, *record) for n, record in result.records.items()), result.number)

    def failures(self) -> list[ReadFailure]:
        rows = self._database.execute("SELECT failures FROM blocks WHERE failures IS NOT NULL ORDER BY id")
        return by_file(failure for (failures,) in rows for failure in _loads(failures))


@contextmanager
def open_journal(folder: Path, key: str | None) -> Iterator[Journal]:
    """The journal in `folder` if it is sound and was begun with this key, else a new one. None matches nothing."""
    path, stamp = folder / "journal.sqlite", f"{FORMAT} {key}"
    try:
        if path.exists() and (key is None or _stamp(path) != stamp):
            logger.info("Starting afresh: the unfinished job had other inputs or settings, or they cannot be compared.")
            for file in sorted(folder.glob(f"{path.name}*")):
                file.unlink()
        with closing(_connect(path)) as database:
            with database:
                database.execute("CREATE TABLE IF NOT EXISTS job AS SELECT ? AS stamp", [stamp])
            journal = Journal(database)
            # Waiting for the disk is worth it only while there is work that a power cut could cost.
            database.execute(f"PRAGMA synchronous = {'NORMAL' if key else 'OFF'}")
            yield journal
            database.execute("PRAGMA synchronous = OFF")
    except sqlite3.OperationalError as error:
        raise not_written(path, error) from error


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    try:
        # An exclusive lock lets the log do without shared memory, which network disks lack.
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _stamp(path: Path) -> str | None:
    try:
        with closing(_connect(path)) as database:
            if database.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return database.execute("SELECT stamp FROM job").fetchone()[0]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise  # the work may well be sound
    return None


def _dumps(value: object) -> str:
    return json.dumps(value, default=_plain)


def _loads(text: str) -> Any:
    return json.loads(text, object_hook=_rebuilt)


def _plain(value: Any) -> object:
    if isinstance(value, shapely.Geometry):
        return {"wkb": value.wkb.hex()}
    if is_dataclass(value):
        return {"class": type(value).__name__, **vars(value)}
    return np.asarray(value).item()


def _rebuilt(fields: dict[str, Any]) -> object:
    if "wkb" in fields:
        return shapely.from_wkb(bytes.fromhex(fields["wkb"]))
    if (name := fields.pop("class", None)) is None:
        return fields
    kind = getattr(import_module(f"mmsam_geo.{_HOMES[name]}"), name)
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()})
