"""The ground between its samples. Exact on any plane, so that a wide roof on a slope keeps its height."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mmsam_geo.sources.terrain.cells import Cells, Layer, Window

_NEAR = 32
_BLUR = 6  # cells
_BASE = 48  # cells over which a slope is measured, to carry it on to the edge of the data
REACH = 320
"""How many cells away a sample still counts."""


def interpolated(samples: Layer, window: Window) -> Cells:
    """Each void cell from the nearest samples on its row and its column. Far ones are read only when needed."""
    wide = window.padded(_BLUR)
    cells = samples(wide.padded(_NEAR))
    measured = cells[window.within(wide.padded(_NEAR))]
    ground, enclosed = _across(cells, _NEAR)
    if not enclosed:
        ground, _ = _across(samples(wide.padded(REACH)), REACH)
        ground = fill_voids(ground)  # roofs in a corner of the data have no ground on their row or column
    return np.where(np.isnan(measured), box_mean(ground, _BLUR), measured)  # or each sample would leave a streak


def fill_voids(cells: Cells) -> Cells:
    """The same interpolation, unsmoothed, within one array."""
    return _across(np.pad(cells, 1, constant_values=np.nan), 1)[0] if np.isnan(cells).any() else cells


def box_mean(cells: Cells, radius: int) -> Cells:
    """The mean of the square round each cell that is at least `radius` from the edge."""
    side, total = 2 * radius + 1, cells.astype(np.float64)
    for _ in range(2):
        total = sliding_window_view(total, side, axis=0).sum(axis=-1).T.copy()
    return np.asarray(total / side**2, np.float32)


def _across(cells: Cells, margin: int) -> tuple[Cells, bool]:
    """The cells inside the margin, filled, and whether every void had samples on all four sides."""
    inner = slice(margin, -margin)
    ground = cells[inner, inner].copy()
    rows, columns = np.nonzero(np.isnan(ground))
    first, first_weight, first_enclosed = _along(cells[inner], rows, columns + margin)
    second, second_weight, second_enclosed = _along(np.ascontiguousarray(cells[:, inner].T), columns, rows + margin)
    weight = first_weight + second_weight
    ground[rows, columns] = (first * first_weight + second * second_weight) / np.where(weight > 0, weight, np.nan)
    return ground, first_enclosed and second_enclosed


def _along(
    lines: Cells, line: NDArray[np.intp], place: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.float64], bool]:
    """A linear estimate for each void, and its weight. From samples on one side only, it weighs little."""
    length = lines.shape[1]
    known = np.flatnonzero(~np.isnan(lines))
    if not known.size:
        return np.zeros(len(line)), np.zeros(len(line)), False
    void = line * length + place
    first, last = void - np.minimum(place, REACH), void + np.minimum(length - 1 - place, REACH)
    following = np.searchsorted(known, void)
    before, after = known.take(following - 1, mode="clip"), known.take(following, mode="clip")
    has_before, has_after = (first <= before) & (before < void), (void < after) & (after <= last)
    enclosed = has_before & has_after
    near, far = np.where(has_before, before, after), after.copy()
    lone = np.flatnonzero(has_before != has_after)
    behind = np.searchsorted(known, near[lone] + np.where(has_before[lone], -_BASE, _BASE)) - has_before[lone]
    far[lone] = known.take(behind, mode="clip")
    sloped = enclosed | ((first <= far) & (far <= last) & (np.abs(far - near) >= _BASE))
    level = lines.take(near).astype(np.float64)
    slope = np.divide(lines.take(far) - level, far - near, out=np.zeros(len(void)), where=sloped)
    weight = np.where(enclosed, 1 / np.abs(after - void), 1e-7 * (has_before | has_after)) / np.abs(void - near)
    return level + slope * (void - near), weight, bool(enclosed.all())
