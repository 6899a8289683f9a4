"""LAS, LAZ and COPC files: what can be believed of a header, and the points in chunks."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import laspy
import lazrs
import numpy as np
from numpy.typing import NDArray

from mmsam_geo.sources.damage import Unreadable
from mmsam_geo.sources.points.georeference import Stated, stated_reference

# LAZ is decompressed in parts of 50,000 points, one to a core. More than two each would only overflow its cache.
_CHUNK = 100_000 * min(os.cpu_count() or 1, 10)
_MIN_DENSITY = 0.005  # points in a square unit; a header that claims less is stretched by a stray point, or wrong
_PROBES = 32  # points spread through a file that its header's extent must hold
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
    """The header's extent, if it holds a sample of the points and suits their number."""
    anchor: tuple[float, float]
    """Where the first points lie."""


def open_points(path: Path) -> PointFile | None:
    """None for a sound file with no points."""
    with _explained(path):
        _check_header_length(path)
    with _explained(path), laspy.open(path, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        header = reader.header
        if header.point_count == 0:
            return None
        probes = _probes(path, header, _record_offsets(path, header))
        reader.read_evlrs()
        first = reader.read_points(min(64, header.point_count))
        x, y, z = (float(np.median(first[axis])) for axis in "xyz")
    if not (np.abs([x, y, z, *header.scales, *header.offsets]) < 1e15).all() or not header.scales.all():
        raise _damaged(path, "its scales or offsets are not usable numbers")
    left, bottom, right, top = map(float, (*header.mins[:2], *header.maxs[:2]))
    slack = np.array([right - left, top - bottom]) / 1000  # extents are often rounded
    believable = 0 < (right - left) * (top - bottom) < header.point_count / _MIN_DENSITY and np.all(
        (probes >= header.mins[:2] - slack) & (probes <= header.maxs[:2] + slack)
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


def _check_header_length(path: Path) -> None:
    """laspy sets memory aside for whatever these two numbers claim."""
    with path.open("rb") as file:
        signature, start, records = struct.unpack("<4s92xII", file.read(104))
    if signature == b"LASF" and not 54 * records <= start <= path.stat().st_size:
        raise _damaged(path, "it ends within its header")


def _probes(path: Path, header: laspy.LasHeader, offsets: Sequence[int]) -> NDArray[np.float64]:
    """The x and y of some of the records at these offsets, from the first to the last."""
    numbers = []
    with path.open("rb", buffering=0) as file:
        for index in np.unique(np.linspace(0, len(offsets) - 1, _PROBES).astype(int)):
            file.seek(offsets[index])
            numbers.append(struct.unpack("<2i", file.read(8)))
    return np.array(numbers) * header.scales[:2] + header.offsets[:2]


def _record_offsets(path: Path, header: laspy.LasHeader) -> Sequence[int]:
    """Where points are stored uncompressed: in LAZ, at the start of each chunk. Refuses a file that is too short."""
    size, start = path.stat().st_size, header.offset_to_point_data
    if header.number_of_evlrs and header.start_of_first_evlr + 60 * header.number_of_evlrs > size:
        raise _damaged(path, "it ends before its last records")
    if header.are_points_compressed:
        chunks = _chunk_table(path, header)
        room = sum(points for points, _ in chunks)
        offsets: Sequence[int] = list(accumulate((length for _, length in chunks if length), initial=start + 8))[:-1]
    else:
        room = max(size - start, 0) // header.point_format.size
        offsets = range(start, size, header.point_format.size)[: header.point_count]
    if header.point_count > room:
        raise _damaged(path, f"its header claims {header.point_count:,} points, but it holds at most {room:,}")
    return offsets


def _chunk_table(path: Path, header: laspy.LasHeader) -> list[tuple[int, int]]:
    """The points and bytes in each chunk of a LAZ file."""
    size, start = path.stat().st_size, header.offset_to_point_data
    with path.open("rb") as file:

        def number(offset: int, layout: str) -> int:
            file.seek(offset)
            return int(struct.unpack(layout, file.read(struct.calcsize(layout)))[0])

        table = number(start, "<q")
        if table <= start:  # a file written as a stream gives the place at its end
            table = number(size - 8, "<q")
        if not start < table <= size - 8:
            raise _damaged(path, "it ends before its last points")
        if number(table + 4, "<I") > size // header.point_format.size:  # lazrs would abort the process
            raise _damaged(path, "its table of chunks is not sound")
        file.seek(start)
        return list(lazrs.read_chunk_table(file, lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)))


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
