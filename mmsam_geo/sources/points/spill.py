"""One pass over a file that sorts its points into blocks on disk, so that their order and number cost no memory."""

from collections import defaultdict
from collections.abc import Iterator
from typing import BinaryIO

import laspy
import numpy as np
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import transformer
from mmsam_geo.sources.points.placement import Cloud
from mmsam_geo.sources.terrain.cells import CellLattice

BLOCK = 256
"""Metres. Within a block, a point's place is in 65,536ths of it."""

RECORD = np.dtype(
    [("x", "u2"), ("y", "u2"), ("z", "f4"), ("colour", "u4"), ("intensity", "u2"), ("channel", "u1"), ("kind", "u1")]
)
FIRST, GROUND, WATER = 1, 2, 4
"""The bits of `kind`. No class but ground, water and noise is ever looked at."""

_NOISE = 8
_KINDS = np.zeros(256, np.uint8)
_KINDS[[2, 9, 7, 18]] = GROUND, WATER, _NOISE, _NOISE
_MAX_BLOCKS = 40_000
_FARTHEST = 1e8  # metres from the origin

Block = tuple[int, int]


class Spill:
    def __init__(self, store: BinaryIO, cloud: Cloud, lattice: CellLattice, *, intensity: bool) -> None:
        self._store, self._cloud, self._lattice, self._intensity = store, cloud, lattice, intensity
        self._runs: dict[Block, list[tuple[int, int]]] = defaultdict(list)
        self._colour_shift = 0
        self._ground_points = 0
        self.has_colour = False

    @property
    def has_ground(self) -> bool:
        """Whether enough points are classed as ground to describe it."""
        return self._ground_points > self._cloud.file.count / 200

    @property
    def blocks(self) -> list[Block]:
        return list(self._runs)

    def add(self, points: laspy.ScaleAwarePointRecord) -> None:
        kind = _KINDS.take(np.asarray(points.classification))
        x, y = self._places(points)
        dropped = (kind == _NOISE) | (np.asarray(points.withheld) > 0)
        records = self._records(points, x, y, kind)
        blocks = ((y >> 16) << 32) + ((x >> 16) + 2**31)
        if dropped.any():
            records, blocks = records.compress(~dropped), blocks[~dropped]
        if len(records):
            self._ground_points += int(np.count_nonzero(records["kind"] & GROUND))
            self._write(records, blocks)

    def read(self, block: Block) -> Iterator[NDArray[np.void]]:
        for offset, count in self._runs[block]:
            self._store.seek(offset)
            yield np.frombuffer(self._store.read(count * RECORD.itemsize), RECORD)

    def _places(self, points: laspy.ScaleAwarePointRecord) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        x, y = np.asarray(points.x), np.asarray(points.y)
        if self._cloud.crs != self._lattice.crs:
            x, y = np.nan_to_num(transformer(self._cloud.crs, self._lattice.crs)(x, y), nan=np.inf)
        fine = 2**16 / BLOCK / self._lattice.step
        for values, factor in (x, fine), (y, -fine):
            np.clip(values, -_FARTHEST, _FARTHEST, out=values)
            np.floor(np.multiply(values, factor, out=values), out=values)
        return x.astype(np.int64), y.astype(np.int64)

    def _records(
        self, points: laspy.ScaleAwarePointRecord, x: NDArray[np.int64], y: NDArray[np.int64], kind: NDArray[np.uint8]
    ) -> NDArray[np.void]:
        records = np.zeros(len(points), RECORD)
        records["x"], records["y"] = x, y  # keeps the low 16 bits
        records["z"] = np.asarray(points.z) * self._cloud.z_unit
        records["kind"] = kind | (np.asarray(points.return_number) <= 1)
        if self._cloud.file.coloured:
            records["colour"] = self._packed_colour(points)
        if self._intensity:
            records["intensity"] = points.intensity
            if "scanner_channel" in points.point_format.dimension_names:
                records["channel"] = points.scanner_channel
        return records

    def _packed_colour(self, points: laspy.ScaleAwarePointRecord) -> NDArray[np.uint32]:
        """Eight bits each of green, red and blue, so that order is roughly brightness. Files hold 8 bits or 16."""
        bands = [points[name].astype(np.uint32) for name in ("green", "red", "blue")]
        brightest = max(band.max() for band in bands)
        self.has_colour |= bool(brightest)
        if brightest > 255:
            self._colour_shift = 8
        green, red, blue = (np.right_shift(band, self._colour_shift, out=band) for band in bands)
        return np.asarray(green << 16 | red << 8 | blue, np.uint32)

    def _write(self, records: NDArray[np.void], blocks: NDArray[np.int64]) -> None:
        # Points come in long runs within one block, so the runs are numbered rather than the points.
        starts = np.flatnonzero(np.concatenate([[True], blocks[1:] != blocks[:-1]]))
        names, numbers = np.unique(blocks[starts], return_inverse=True)
        if max(len(names), len(self._runs)) > _MAX_BLOCKS:
            raise InputError(
                f"{self._cloud.file.path}: its points are scattered over more than "
                f"{_MAX_BLOCKS * BLOCK**2 / 1e6:,.0f} km². Check its CRS, or split it into tiles."
            )
        lengths = np.diff(starts, append=len(blocks))
        order = np.argsort(numbers.astype(np.uint16).repeat(lengths), kind="stable")
        offset = self._store.tell()
        self._store.write(records.take(order).data)
        for name, count in zip(names.tolist(), np.bincount(numbers, lengths).astype(int).tolist(), strict=True):
            self._runs[(name & 0xFFFFFFFF) - 2**31, name >> 32].append((offset, count))
            offset += count * RECORD.itemsize
