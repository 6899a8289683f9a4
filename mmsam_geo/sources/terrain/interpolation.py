"""The ground between its samples. Exact on any plane, so that a wide roof on a slope keeps its height."""

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.sources.terrain.cells import Cells, Layer, Window

_NEAR = 32
REACH = 320
"""How many cells away a sample still counts."""


def interpolated(samples: Layer, window: Window) -> Cells:
    """Each void cell from the nearest samples on its row and its column. Far ones are read only when needed."""
    ground, enclosed = _across(samples(window.padded(_NEAR)), _NEAR)
    if enclosed:
        return ground
    cells = samples(window.padded(REACH))
    ground, _ = _across(cells, REACH)
    if np.isnan(ground).any():  # roofs in a corner of the data, with no ground on their row or column
        ground = np.where(np.isnan(ground), _across(np.pad(ground, REACH, constant_values=np.nan), REACH)[0], ground)
    return ground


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
    """A linear estimate for each void and its weight. With a sample on one side only, it is level and weighs little."""
    length = lines.shape[1]
    known = np.flatnonzero(~np.isnan(lines))
    if not known.size:
        return np.zeros(len(line)), np.zeros(len(line)), False
    void = line * length + place
    following = np.searchsorted(known, void)
    before, after = known.take(following - 1, mode="clip"), known.take(following, mode="clip")
    back, ahead = void - before, after - void
    has_before = (back > 0) & (back <= np.minimum(place, REACH))
    has_after = (ahead > 0) & (ahead <= np.minimum(length - 1 - place, REACH))
    pull_before, pull_after = has_before / back, has_after / ahead
    pull = pull_before + pull_after
    estimate = (lines.take(before) * pull_before + lines.take(after) * pull_after) / np.maximum(pull, 1e-9)
    enclosed = has_before & has_after
    return estimate, np.where(enclosed, pull_before * pull_after, 1e-7 * pull**2), bool(enclosed.all())
