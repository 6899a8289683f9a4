"""Files that cannot be read. They raise, except within `tolerating`, where they read as voids and are noted."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from odc.geo import Geometry
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.sources.stored import StoredRaster, Values

Location = TypeVar("Location")
Opened = TypeVar("Opened")

_SMALLEST_PIECE = 128  # pixels
_SLOW = 2.0  # seconds. Such a failure is a server's, and halving would only repeat the wait.


class Unreadable(InputError):
    """A file is damaged or out of reach."""

    def __init__(self, message: str, file: str = "") -> None:
        super().__init__(message)
        self.file = file


@dataclass(frozen=True)
class Damage:
    file: str
    message: str
    ground: Geometry | None = None
    """Unknown for a file that does not open."""


_noted: ContextVar[list[Damage] | None] = ContextVar("damage", default=None)


@contextmanager
def tolerating() -> Iterator[list[Damage]]:
    """Yield a list that gathers the damage which this thread meets."""
    damage: list[Damage] = []
    token = _noted.set(damage)
    try:
        yield damage
    finally:
        _noted.reset(token)


def open_each(open_one: Callable[[Location], Opened], locations: Iterable[Location]) -> list[Opened]:
    """The files that open. At least one must."""
    noted, opened, errors = _noted.get(), [], []
    for location in locations:
        try:
            opened.append(open_one(location))
        except Unreadable as error:
            if noted is None:
                raise
            noted.append(Damage(error.file, str(error)))
            errors.append(error)
    if errors and not opened:
        raise errors[0]
    return opened


def salvage(
    read: Callable[[Window, tuple[int, int]], Values],
    raster: StoredRaster,
    window: Window,
    shape: tuple[int, int, int],
) -> Values:
    """What `read` gives, in `shape`. A window that fails is halved, so that a bad block costs little but itself."""
    began = time.monotonic()
    try:
        return read(window, shape[1:])
    except Unreadable as error:
        if (noted := _noted.get()) is None:
            raise
        if max(shape[1:]) <= _SMALLEST_PIECE or time.monotonic() - began > _SLOW:
            noted.append(Damage(error.file, str(error), raster.grid[window.toslices()].extent))
            return np.full(shape, np.nan, np.float32)
    axis = 1 if shape[1] >= shape[2] else 2
    (start, stop), cells = window.toranges()[axis - 1], shape[axis]
    middle = start + (stop - start) * (cells // 2) // cells
    halves = []
    for span, count in (((start, middle), cells // 2), ((middle, stop), cells - cells // 2)):
        rows, columns = window.toranges()
        half = Window.from_slices(span, columns) if axis == 1 else Window.from_slices(rows, span)
        size = (shape[0], count, shape[2]) if axis == 1 else (shape[0], shape[1], count)
        halves.append(salvage(read, raster, half, size))
    return np.concatenate(halves, axis)
