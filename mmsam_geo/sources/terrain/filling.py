"""Close the gaps between points by medians, which move no roof edge and invent no height between roof and ground."""

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.sources.terrain.cells import Cells

_RADIUS = 5  # cells; gaps up to twice as wide are closed
MARGIN = 3 * _RADIUS + 3
"""Cells at the edge of an array whose result depends on what lies beyond it."""


def fill_gaps(cells: Cells, water: NDArray[np.bool_] | None) -> Cells:
    """Give each void in a narrow gap the median of its neighbours, working inwards. Water stays void."""
    cells = cells.copy()
    void = np.isnan(cells)
    gaps = void & ~dilated(~dilated(~void, _RADIUS), _RADIUS)
    if water is not None:
        gaps &= ~dilated(water, 2)
    gaps[[0, -1]] = gaps[:, [0, -1]] = False
    width, flat = cells.shape[1], cells.reshape(-1)
    ring = np.array([-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1])
    todo = np.flatnonzero(gaps)
    for _ in range(_RADIUS):
        medians = np.empty(len(todo), np.float32)
        for start in range(0, len(todo), 2**14):  # small enough for the processor's cache
            part = slice(start, start + 2**14)
            medians[part] = _lower_median([flat.take(todo[part] + offset) for offset in ring])
        flat[todo] = medians
        todo = todo[np.isnan(medians)]
    return cells


_SORT_EIGHT = (
    *((0, 2), (1, 3), (4, 6), (5, 7), (0, 4), (1, 5), (2, 6), (3, 7), (0, 1), (2, 3)),
    *((4, 5), (6, 7), (2, 4), (3, 5), (1, 4), (3, 6), (1, 2), (3, 4), (5, 6)),
)


def _lower_median(values: list[Cells]) -> Cells:
    """Of eight arrays, without their NaNs. A sorting network, which moves NaN to the end, is the fastest way."""
    for low, high in _SORT_EIGHT:
        values[low], values[high] = np.fmin(values[low], values[high]), np.maximum(values[low], values[high])
    median = values[0]
    for rank in 1, 2, 3:  # the value of rank r counts if there are more than 2r
        median = np.fmax(median, np.minimum(values[rank], values[2 * rank]))
    return median


def despeckle(cells: Cells) -> Cells:
    """Hold each cell within the range of its neighbours. That removes pits and birds, and keeps corners."""
    result = cells.copy()
    inner = result[1:-1, 1:-1]
    for extreme, limit in (np.fmax, np.minimum), (np.fmin, np.maximum):
        sides = extreme(cells[:, :-2], cells[:, 2:])
        triples = extreme(sides, cells[:, 1:-1])
        limit(inner, extreme(extreme(triples[:-2], triples[2:]), sides[1:-1]), out=inner)
    return result


def dilated(mask: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    """Dilation by a square, without the cost of importing SciPy."""
    spread = mask.copy()
    for view in spread, spread.T:
        source = view.copy(order="K")
        for step in range(1, radius + 1):
            view[step:] |= source[:-step]
            view[:-step] |= source[step:]
    return spread
