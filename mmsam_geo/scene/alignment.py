"""The shift of one sensor against the scene's reference, estimated by region as it is first read."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.pixels import Pixels
from mmsam_geo.scene.matching import match

Read = Callable[[GeoBox], Pixels]
Region = tuple[int, int]
"""A region's row and column."""

# All in metres.
REGION = 512
BLOCK = 38
FINEST_PIXEL, COARSEST_PIXEL = 0.6, 5.0
MIN_SHIFT = 0.75  # about the error of an estimate
USUAL_LEAN = 1.3  # the lean of buildings alone gives about this much on data that is aligned
SMALL_REGION = 300
MAX_LEAN = 2.7  # in a small region, a few tall buildings give up to this much
AGREEMENT = 1.0  # two regions whose shifts differ by less have the same one

# In standard errors.
MIN_GAIN = 4  # of a shift that lean could explain: lean shows in some blocks, and a true shift in all
MIN_CONFIRMED_GAIN = 2  # of an unclear shift that a neighbouring region confirms


@dataclass(frozen=True)
class Tolerances:
    """How far to look for a shift, and how clearly it must show."""

    reach: float = 12  # metres
    rival_distance: float = 3  # metres from the best shift to the nearest that counts as another
    min_confidence: float = 3
    speckle: bool = False


RADAR = Tolerances(reach=24, rival_distance=12, min_confidence=2.5, speckle=True)
"""Radar displaces each roof by its own height (layover), so the best shifts form a broad hill, often far from zero."""


@dataclass(frozen=True)
class Pair:
    """The two pictures to match, each read where its files place it."""

    reference: Read
    moving: Read
    shadows: bool  # one shows heights, and the other is lit by the sun
    tolerances: Tolerances


@dataclass(frozen=True)
class Shift:
    """The move, in metres along the grid's axes, that brings a sensor onto the reference in one region."""

    region: GeoBox
    east: float = 0.0
    north: float = 0.0
    confidence: float = 0.0
    gain: float = 0.0
    certain: bool = False
    clearest: tuple[float, float] | None = None  # the place that shows it best

    @property
    def length(self) -> float:
        return math.hypot(self.east, self.north)

    def applies(self, undo_lean: bool) -> bool:
        """Whether to make the move. One that leaning buildings could explain is made only with `undo_lean`."""
        may_be_lean = self.gain < MIN_GAIN and self.region.extent.area < SMALL_REGION**2
        smallest = MIN_SHIFT if undo_lean else MAX_LEAN if may_be_lean else USUAL_LEAN
        return self.certain and self.length >= max(smallest, self.region.affine.a / 2)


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
        self._estimates: dict[Region, Shift] = {}
        self._lock = threading.Lock()

    def regions(self) -> list[Region]:
        """The regions in which both sensors have files."""
        return [(row, column) for row, column in np.ndindex(*self._counts) if self._has_data(self._window(row, column))]

    def estimated(self) -> list[GeoBox]:
        """The regions in which a shift has been found so far."""
        with self._lock:
            return [shift.region for shift in self._estimates.values() if shift.clearest]

    def regions_at(self, points: NDArray[np.float64]) -> list[Region]:
        """The nearest region to each of the points, which are (n, 2) as x and y."""
        columns, rows = ~self._first.affine @ (points[:, 0], points[:, 1])
        cells = np.clip(np.c_[rows, columns] // self._first.shape.yx, 0, self._counts - 1).astype(int)
        return [(row, column) for row, column in cells.tolist()]

    def shift(self, row: int, column: int) -> Shift:
        """A region's shift. An unclear one counts as certain if a region beside it clearly shows the same."""
        shift = self._estimate(row, column)
        if shift.certain or shift.gain < MIN_CONFIRMED_GAIN:
            return shift
        beside = (self._estimate(row + down, column + right) for down, right in ((0, 1), (0, -1), (1, 0), (-1, 0)))
        differences = (math.hypot(b.east - shift.east, b.north - shift.north) for b in beside if b.certain)
        return replace(shift, certain=any(difference < AGREEMENT for difference in differences))

    def moves(self, window: GeoBox, undo_lean: bool) -> NDArray[np.float64]:
        """East and north at each pixel, (2, rows, columns), or (2, 1, 1) if they are the same throughout."""
        relative = ~self._first.affine @ window.affine
        ys = (relative.f + relative.e * (np.arange(window.height) + 0.5)) / self._first.height
        xs = (relative.c + relative.a * (np.arange(window.width) + 0.5)) / self._first.width
        (rows, row_weights), (columns, column_weights) = _tents(ys, self._counts[0]), _tents(xs, self._counts[1])
        shifts = [[self.shift(row, column) for column in columns] for row in rows]
        nodes = np.array([[(s.east, s.north, s.certain, s.applies(undo_lean)) for s in line] for line in shifts])
        nodes = nodes.transpose(2, 0, 1)
        nodes[:2] *= nodes[3]
        if len(rows) == len(columns) == 1 or not nodes[:2].any():
            return nodes[:2, :1, :1]
        blended = row_weights @ nodes[:3] @ column_weights.T
        # A region's own weight is at least a quarter within it, so uncertain neighbours do not dilute its shift.
        return blended[:2] / np.maximum(blended[2], 0.25)

    def _window(self, row: int, column: int) -> GeoBox:
        return self._first.translate_pix(column * self._first.width, row * self._first.height)

    def _has_data(self, window: GeoBox) -> bool:
        return bool(self._overlap.intersects(window.extent.geom))

    def _estimate(self, row: int, column: int) -> Shift:
        with self._lock:
            if (row, column) not in self._estimates:
                inside = 0 <= row < self._counts[0] and 0 <= column < self._counts[1]
                window = self._window(row, column)
                self._estimates[row, column] = self._matched(window) if inside else Shift(window)
            return self._estimates[row, column]

    def _matched(self, window: GeoBox) -> Shift:
        pixel, tolerances = window.affine.a, self._pair.tolerances
        if not self._has_data(window) or min(window.shape) * pixel < BLOCK:
            return Shift(window)
        found = match(
            self._pair.reference(window),
            self._pair.moving(window),
            block=max(16, 8 * round(BLOCK / pixel / 8)),
            reach=max(8, math.ceil(tolerances.reach / pixel - 1e-6)),
            apart=max(3, tolerances.rival_distance / pixel),
            shadows=self._pair.shadows,
            speckle=tolerances.speckle,
        )
        if found is None:
            return Shift(window)
        east, north = -found.right * pixel, found.down * pixel
        certain = found.confidence >= tolerances.min_confidence
        return Shift(window, east, north, found.confidence, found.gain, certain, window.affine @ found.clearest)


def read_moved(read: Read, window: GeoBox, moves: NDArray[np.float64]) -> Pixels:
    """What `read` gives for the window, after `moves` as `ShiftField.moves` gives them."""
    east, north = moves
    if np.ptp(east) < 1e-3 and np.ptp(north) < 1e-3:
        back = Affine.translation(-east.flat[0], -north.flat[0])
        return read(GeoBox(window.shape, back @ window.affine, window.crs))
    pixel = window.affine.a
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
