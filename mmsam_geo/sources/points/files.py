"""LAS, LAZ and COPC files: what can be believed of a header, and the points in chunks."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import laspy
import lazrs
import numpy as np

from mmsam_geo.sources.damage import Unreadable
from mmsam_geo.sources.points.georeference import Stated, stated_reference

# LAZ is decompressed in parts of 50,000 points, one to a core. More than two each would only overflow its cache.
_CHUNK = 100_000 * min(os.cpu_count() or 1, 10)
_LEAST_DENSITY = 0.005  # points in a square unit; a header that claims less is stretched by a stray point, or wrong
_Field = laspy.DecompressionSelection
_FIELDS = _Field.base() | _Field.Z | _Field.CLASSIFICATION | _Field.FLAGS | _Field.RGB

Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class PointFile:
    path: Path
    count: int
    version: str
    coloured: bool
    stated: Stated
    bounds: Bounds | None
    """The header's extent, if it holds the first points and suits their number."""
    anchor: tuple[float, float]
    """Where the first points lie."""


def open_points(path: Path) -> PointFile | None:
    """None for a sound file with no points."""
    with _explained(path), laspy.open(path, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        header = reader.header
        if header.point_count == 0:
            return None
        _check_length(path, header)
        reader.read_evlrs()
        first = reader.read_points(min(64, header.point_count))
        x, y = float(np.median(first.x)), float(np.median(first.y))
    if not np.isfinite([x, y, *header.scales, *header.offsets]).all() or not header.scales.all():
        raise _damaged(path, "its scales or offsets are not usable numbers")
    left, bottom, right, top = map(float, (*header.mins[:2], *header.maxs[:2]))
    believable = (
        left <= x <= right
        and bottom <= y <= top
        and 0 < (right - left) * (top - bottom) < header.point_count / _LEAST_DENSITY
    )
    return PointFile(
        path,
        header.point_count,
        str(header.version),
        coloured="red" in header.point_format.dimension_names,
        stated=stated_reference(header),
        bounds=(left, bottom, right, top) if believable else None,
        anchor=(x, y),
    )


def read_chunks(path: Path, *, intensity: bool) -> Iterator[laspy.ScaleAwarePointRecord]:
    fields = _FIELDS | _Field.INTENSITY if intensity else _FIELDS
    with _explained(path), laspy.open(path, decompression_selection=fields, read_evlrs=False) as reader:
        yield from reader.chunk_iterator(_CHUNK)


def _check_length(path: Path, header: laspy.LasHeader) -> None:
    size, start = path.stat().st_size, header.offset_to_point_data
    if header.number_of_evlrs and header.start_of_first_evlr + 60 * header.number_of_evlrs > size:
        raise _damaged(path, "it ends before its last records")
    if header.are_points_compressed:
        with path.open("rb") as file:
            file.seek(start)
            if int.from_bytes(file.read(8), "little", signed=True) > size - 8:
                raise _damaged(path, "it ends before its last points")
            file.seek(start)
            chunks = lazrs.read_chunk_table(file, lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data))
        room = sum(points for points, _ in chunks)
    else:
        room = max(size - start, 0) // header.point_format.size
    if header.point_count > room:
        raise _damaged(path, f"its header claims {header.point_count:,} points, but it holds at most {room:,}")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        if path.stat().st_size == 0:
            raise Unreadable(f"{path}: the file is empty. Download or export it again.", str(path))
        yield
    except OSError as error:
        raise Unreadable(
            f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.", str(path)
        ) from error
    except (laspy.LaspyException, lazrs.LazrsError, ValueError, IndexError, struct.error) as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, cause: str) -> Unreadable:
    return Unreadable(
        f"{path}: truncated, damaged or not a LAS file ({cause}). Download or export it again.", str(path)
    )
