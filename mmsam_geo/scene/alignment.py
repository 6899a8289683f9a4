"""The residual shift of one sensor against the reference, estimated by region as it is first read."""

import logging
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.pixels import Pixels
from mmsam_geo.scene.matching import match

logger = logging.getLogger(__name__)

Read = Callable[[GeoBox], Pixels]

# All in metres.
REGION = 512
BLOCK = 38
REACH = 12
RIVAL_DISTANCE = 3
FINEST_PIXEL, COARSEST_PIXEL = 0.6, 2.5
SMALLEST_SHIFT = 1.3  # the lean of buildings alone gives about this much on data that is aligned
SMALL_REGION = 300
LARGEST_LEAN = 2.7  # in a small region, a few tall buildings give up to this much

MIN_CONFIDENCE = 3
MIN_GAIN = 4  # of a shift that lean could explain: lean shows in some blocks, and a true shift in all


@dataclass(frozen=True)
class Pair:
    """The two pictures to match, each read where its files place it."""

    label: str
    reference: Read
    moving: Read
    shadows: bool  # one is of height and the other of sunlight


@dataclass(frozen=True)
class Shift:
    """The move, in metres along the grid's axes, that brings a sensor onto the reference in one region."""

    region: GeoBox
    east: float = 0.0
    north: float = 0.0
    confidence: float = 0.0
    gain: float = 0.0
    clearest: tuple[float, float] | None = None  # the place that shows it best

    @property
    def certain(self) -> bool:
        return self.confidence >= MIN_CONFIDENCE

    @property
    def applied(self) -> bool:
        may_be_lean = self.gain < MIN_GAIN and self.region.extent.area < SMALL_REGION**2
        smallest = LARGEST_LEAN if may_be_lean else SMALLEST_SHIFT
        return self.certain and math.hypot(self.east, self.north) >= max(smallest, self.region.affine.a)


class ShiftField:
    """Shifts at the centres of regions that tile the overlap, blended smoothly between them.

    `resolution` is that of the coarser sensor.
    """

    def __init__(self, pair: Pair, overlap: shapely.Geometry, grid: GeoBox, resolution: float) -> None:
        self._pair, self._overlap = pair, overlap
        left, bottom, right, top = overlap.bounds
        (first_column, first_row), (last_column, last_row) = ~grid.affine @ (left, top), ~grid.affine @ (right, bottom)
        zoom = max(1, round(max(FINEST_PIXEL, resolution) / grid.affine.a))
        extent = np.ceil(np.round([last_row - first_row, last_column - first_column], 3) / zoom)
        self._counts = np.maximum(1, np.round(extent * zoom * grid.affine.a / REGION)).astype(int)
        shape = np.maximum(1, np.ceil(extent / self._counts)).astype(int)
        transform = grid.affine @ Affine.translation(round(first_column), round(first_row)) @ Affine.scale(zoom)
        self._first = GeoBox(shape.tolist(), transform, grid.crs)
        self._shifts: dict[tuple[int, int], Shift] = {}
        self._lock = threading.Lock()

    def regions(self) -> list[tuple[int, int]]:
        """The row and column of each region in which both sensors have files."""
        return [(row, column) for row, column in np.ndindex(*self._counts) if self._has_data(self._region(row, column))]

    def shift(self, row: int, column: int) -> Shift:
        with self._lock:
            if (row, column) not in self._shifts:
                shift = self._estimate(self._region(row, column))
                if shift.applied and not any(earlier.applied for earlier in self._shifts.values()):
                    logger.info(
                        "%s: moved %+.1f m east and %+.1f m north%s to match the reference. --no-align turns this off.",
                        self._pair.label,
                        shift.east,
                        shift.north,
                        " in the first region read" if self._counts.max() > 1 else "",
                    )
                self._shifts[row, column] = shift
            return self._shifts[row, column]

    def moves(self, window: GeoBox) -> NDArray[np.float64]:
        """East and north at each pixel, or at a single one if they are the same throughout."""
        relative = ~self._first.affine @ window.affine
        ys = (relative.f + relative.e * (np.arange(window.height) + 0.5)) / self._first.height
        xs = (relative.c + relative.a * (np.arange(window.width) + 0.5)) / self._first.width
        (rows, row_weights), (columns, column_weights) = _tents(ys, self._counts[0]), _tents(xs, self._counts[1])
        shifts = [[self.shift(row, column) for column in columns] for row in rows]
        nodes = np.array([[(s.east * s.applied, s.north * s.applied, s.certain) for s in line] for line in shifts])
        nodes = nodes.transpose(2, 0, 1)
        if len(rows) == len(columns) == 1 or not nodes[:2].any():
            return nodes[:2, :1, :1]
        blended = row_weights @ nodes @ column_weights.T
        # A region's own weight is at least a quarter within it, so uncertain neighbours do not dilute its shift.
        return blended[:2] / np.maximum(blended[2], 0.25)

    def _region(self, row: int, column: int) -> GeoBox:
        return self._first.translate_pix(column * self._first.width, row * self._first.height)

    def _has_data(self, region: GeoBox) -> bool:
        return bool(self._overlap.intersects(region.extent.geom))

    def _estimate(self, region: GeoBox) -> Shift:
        pixel = region.affine.a
        if not self._has_data(region) or min(region.shape) * pixel < BLOCK:
            return Shift(region)
        found = match(
            self._pair.reference(region),
            self._pair.moving(region),
            block=max(24, 8 * round(BLOCK / pixel / 8)),
            reach=max(8, math.ceil(REACH / pixel - 1e-6)),
            apart=max(3, RIVAL_DISTANCE / pixel),
            shadows=self._pair.shadows,
        )
        if found is None:
            return Shift(region)
        east, north = -found.right * pixel, found.down * pixel
        return Shift(region, east, north, found.confidence, found.gain, region.affine @ found.clearest)


def read_moved(read: Read, window: GeoBox, own: ShiftField | None, anchor: ShiftField | None) -> Pixels:
    """What `read` gives for the window, moved onto the reference by its `own` shift and from there onto the anchor."""
    pixel = window.affine.a
    if pixel > REACH or not (own or anchor):  # in such coarse pixels no shift would show
        return read(window)
    east, north = (own.moves(window) if own else 0) - (anchor.moves(window) if anchor else np.zeros((2, 1, 1)))
    if np.ptp(east) < 1e-3 and np.ptp(north) < 1e-3:
        back = Affine.translation(-east.flat[0], -north.flat[0])
        return read(GeoBox(window.shape, back @ window.affine, window.crs))
    right, down = np.rint(-east / pixel).astype(int), np.rint(north / pixel).astype(int)
    margin = int(max(np.abs(right).max(), np.abs(down).max()))
    padded = read(window.pad(margin))
    rows, columns = np.indices(window.shape.yx, sparse=True)
    rows, columns = rows + margin + down, columns + margin + right
    return Pixels(padded.values[:, rows, columns], padded.valid[rows, columns])


def _tents(positions: NDArray, count: int) -> tuple[range, NDArray[np.float64]]:
    """The regions along one axis that these positions draw on, and each position's linear weights for them."""
    centred = np.clip(positions - 0.5, 0, count - 1)
    indices = range(math.floor(centred.min()), math.ceil(centred.max()) + 1)
    return indices, np.maximum(0, 1 - np.abs(centred[:, None] - np.array(indices)))
