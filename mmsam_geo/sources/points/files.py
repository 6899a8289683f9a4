"""LAS, LAZ and COPC files, on disk or in a ZIP: what can be believed of a header, and the points in chunks."""

import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import laspy
import lazrs
import numpy as np

from mmsam_geo.sources.damage import Unreadable
from mmsam_geo.sources.paths import open_binary
from mmsam_geo.sources.points.georeference import Stated, stated_reference

# LAZ is decompressed in parts of 50,000 points, one to a core. More than two each would only overflow its cache.
_LAZ_PART = 50_000
_CHUNK = 2 * _LAZ_PART * min(os.cpu_count() or 1, 10)
_MIN_DENSITY = 0.005  # points in a square unit; a header that claims less is stretched by a stray point, or wrong
_PROBES = 8  # points spread through a file that its header's extent must hold
_POINTWISE = 1  # LASzip 1's compressor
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
    flown: float | None
    """When they were measured, as a year with its fraction, if their GPS time tells."""


def open_points(path: Path) -> PointFile | None:
    """None for a sound file with no points."""
    with _opened(path) as (file, size):
        _check_header_length(path, file, size)
        reader = laspy.open(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
        header = reader.header
        if header.point_count == 0:
            return None
        _check_length(path, file, size, header)
        first = reader.read_points(min(64, header.point_count))
        probes = _probes(reader) if not header.vlrs.get("CopcInfoVlr") else np.c_[first.x, first.y]
        reader.read_evlrs()
        x, y, z = (float(np.median(first[axis])) for axis in "xyz")
    if not (np.abs([x, y, z, *header.scales, *header.offsets]) < 1e15).all() or not header.scales.all():
        raise _damaged(path, "its scales or offsets are not usable numbers")
    left, bottom, right, top = map(float, (*header.mins[:2], *header.maxs[:2]))
    slack = np.array([right - left, top - bottom]) / 1000  # extents are often rounded
    believable = 0 < (right - left) * (top - bottom) < header.point_count / _MIN_DENSITY and np.all(
        (probes >= header.mins[:2] - slack) & (probes <= header.maxs[:2] + slack)
    )
    dimensions = list(header.point_format.dimension_names)
    seconds = float(np.median(first.gps_time)) if "gps_time" in dimensions else 0.0
    return PointFile(
        path,
        header.point_count,
        str(header.version),
        coloured="red" in dimensions,
        stated=stated_reference(header),
        bounds=(left, bottom, right, top) if believable else None,
        anchor=(x, y),
        # Adjusted GPS time starts in September 2011. A value under a week counts from some Sunday instead.
        flown=2011.7 + seconds / (365.25 * 86400) if 7 * 86400 < abs(seconds) < 1e9 else None,
    )


def read_chunks(path: Path, *, intensity: bool) -> Iterator[laspy.ScaleAwarePointRecord]:
    fields = _FIELDS | _Field.INTENSITY if intensity else _FIELDS
    with _opened(path) as (file, _):
        yield from laspy.open(file, closefd=False, decompression_selection=fields, read_evlrs=False).chunk_iterator(
            _CHUNK
        )


def _probes(reader: laspy.LasReader) -> np.ndarray:
    """The x and y of points from all through the file. In LAZ, only the first of a part is cheap to reach."""
    step = _LAZ_PART if reader.header.are_points_compressed else 1
    places = []
    for index in np.unique(np.linspace(0, reader.header.point_count - 1, _PROBES).astype(np.int64) // step * step):
        reader.seek(int(index))
        point = reader.read_points(1)
        places.append((point.x[0], point.y[0]))
    return np.array(places)


def _number(file: IO[bytes], offset: int, layout: str) -> int:
    """One number from the file, whose position is kept."""
    position = file.tell()
    file.seek(offset)
    (number,) = struct.unpack(layout, file.read(struct.calcsize(layout)))
    file.seek(position)
    return int(number)


def _check_header_length(path: Path, file: IO[bytes], size: int) -> None:
    """laspy sets memory aside for whatever these two numbers claim."""
    signature, start, records = struct.unpack("<4s92xII", file.read(104))
    file.seek(0)
    if signature == b"LASF" and not 54 * records <= start <= size:
        raise _damaged(path, "it ends within its header")


def _check_length(path: Path, file: IO[bytes], size: int, header: laspy.LasHeader) -> None:
    """Refuse a file that is too short. Given a bad table of chunks, lazrs would abort the whole process."""
    start = header.offset_to_point_data
    if header.number_of_evlrs and header.start_of_first_evlr + 60 * header.number_of_evlrs > size:
        raise _damaged(path, "it ends before its last records")
    room = max(size - start, 0) // header.point_format.size
    if header.are_points_compressed:
        compressor, part = struct.unpack_from("<H10xI", header.vlrs.get("LasZipVlr")[0].record_data)
        if compressor == _POINTWISE:
            raise _unsupported(path, "it was written with the old pointwise compressor of LASzip 1")
        table = _number(file, start, "<q")
        if table <= start:  # a file written as a stream gives the place at its end
            table = _number(file, size - 8, "<q")
        if not start < table <= size - 8:
            raise _damaged(path, "it ends before its last points")
        if (parts := _number(file, table + 4, "<I")) > room:
            raise _damaged(path, "its table of chunks is not sound")
        room = parts * part
    if header.point_count > room:
        raise _damaged(path, f"its header claims {header.point_count:,} points, but it holds at most {room:,}")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    """The file and its size. Any failure to read it becomes an `Unreadable` that names the cause."""
    try:
        with open_binary(path) as (file, size):
            if size == 0:
                raise Unreadable(f"{path}: the file is empty. Download or export it again.", str(path))
            yield file, size
    except OSError as error:
        message = f"{path}: cannot be read ({error.strerror}). Check the path and its permissions."
        raise Unreadable(message, str(path)) from error
    except (laspy.LaspyException, ValueError, IndexError, struct.error, zipfile.BadZipFile, zlib.error) as error:
        raise _damaged(path, str(error)) from error
    except lazrs.LazrsError as error:
        raise (_unsupported if "support" in str(error).lower() else _damaged)(path, str(error)) from error
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
            raise
        raise _unsupported(path, str(error)) from None


def _damaged(path: Path, cause: str) -> Unreadable:
    message = f"{path}: truncated, damaged or not a LAS file ({cause}). Download or export it again."
    return Unreadable(message, str(path))


def _unsupported(path: Path, cause: str) -> Unreadable:
    message = f"{path}: is a kind of LAZ that lazrs cannot read ({cause}). Save it again with laszip, PDAL or QGIS."
    return Unreadable(message, str(path))
