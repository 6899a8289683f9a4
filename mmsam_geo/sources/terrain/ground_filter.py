"""Which cells of a surface are bare earth.

dsm2dtm's progressive morphological filter finds what stands out. With windows wide enough for a warehouse it also
shaves hills, so what only those windows remove counts as an object only when walls cut it off from the ground.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mmsam_geo.sources.terrain.cells import Cells, Layer, Window
from mmsam_geo.sources.terrain.interpolation import box_mean, fill_voids

_BLOCK = 512  # metres
_CONTEXT = 256  # metres round a block
_CELL = 2  # metres; the filter sees the lowest of each 2 by 2 metre cells
_HEDGE, _HOUSE, _WAREHOUSE = 9, 17, 145  # widest windows, in the filter's cells
_STEEP, _GENTLE = 0.15, 0.03  # slopes that the filter allows the ground
_TREND = 5  # cells over which the terrain's trend is averaged; with more, the tops of real slopes would be cut off
_TOLERANCE = 0.4  # metres above the ground that still count as ground
_STOREY = 2.3  # metres
_WALL = 1.2  # metres of second difference
_PIT = 3.0  # metres below all neighbours
_NOISE_REACH, _COMPANY = 3, 1.0  # metres across, and up or down, within which a true point has others
_SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))
_BROAD = 1000  # cells


def filtered_ground(surface: Layer) -> Layer:
    """The metre cells of `surface` that are ground. Each is judged once, with its block, so windows agree."""

    @lru_cache(maxsize=64)
    def block(column: int, row: int) -> Cells:
        window = Window(column, row, column + 1, row + 1).scaled(_BLOCK)
        if np.isnan(surface(window)).all():
            return window.void()
        context = window.padded(_CONTEXT)
        return _bare_earth(without_low_noise(surface(context)))[window.within(context)].copy()

    def samples(window: Window) -> Cells:
        cells = window.void()
        for column, row in window.blocks(_BLOCK):
            whole = Window(column, row, column + 1, row + 1).scaled(_BLOCK)
            if shared := whole.overlap(window):
                cells[shared.within(window)] = block(column, row)[shared.within(whole)]
        return cells

    return samples


def without_low_noise(cells: Cells) -> Cells:
    """Void each metre cell that lies well below the cells round it, with hardly any near its own level.

    Reflections leave such points metres under the ground. True ground under trees has company at the same level.
    """
    padded = np.pad(cells, _NOISE_REACH, constant_values=np.nan)
    around = sliding_window_view(padded, (2 * _NOISE_REACH + 1,) * 2)
    adjacent = [around[..., _NOISE_REACH + row, _NOISE_REACH + column] for row, column in _SIDES]
    company = sum((side < cells + _COMPANY).astype(np.uint8) for side in adjacent)
    rows, columns = np.nonzero(~np.isnan(cells) & (company < len(_SIDES) - 1))
    for _ in range(2):  # once the deepest have gone, their shallower neighbours stand alone
        rises = around[rows, columns].reshape(len(rows), (2 * _NOISE_REACH + 1) ** 2) - cells[rows, columns, None]
        level, above = (np.abs(rises) < _COMPANY).sum(axis=1) - 1, (rises > _PIT).sum(axis=1)
        noise = (level < 3) & (above > 0.6 * (~np.isnan(rises)).sum(axis=1))
        padded[rows[noise] + _NOISE_REACH, columns[noise] + _NOISE_REACH] = np.nan
    return padded[_NOISE_REACH:-_NOISE_REACH, _NOISE_REACH:-_NOISE_REACH]


def _bare_earth(surface: Cells) -> Cells:
    from scipy import ndimage

    lowest = np.fmin.reduce([surface[row::_CELL, column::_CELL] for row, column in np.ndindex(_CELL, _CELL)])
    (extent,) = ndimage.find_objects((~np.isnan(lowest)).astype(np.uint8))
    level = np.full_like(lowest, np.nan)
    level[extent] = np.where(_is_ground(lowest[extent]), lowest[extent], np.nan)
    rise = surface - level.repeat(_CELL, axis=0).repeat(_CELL, axis=1)
    return np.where(rise < _TOLERANCE, surface, np.float32("nan"))


def _is_ground(surface: Cells) -> NDArray[np.bool_]:
    from scipy import ndimage

    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)
    around = ndimage.minimum_filter(np.nan_to_num(surface, nan=np.inf), footprint=ring)
    known = ~np.isnan(surface) & ~(np.isfinite(around) & (surface < around - _PIT))
    filled = _nearest(surface, known)
    without_houses = _opened(filled, 3, _HOUSE, _STEEP)
    raised = without_houses - _opened(without_houses, 2 * _HOUSE - 1, _WAREHOUSE, _STEEP) > _STOREY
    ground = known & (filled - without_houses < _TOLERANCE) & ~_walled(without_houses, raised, known)
    for _ in range(2 if ground.any() else 0):
        ground &= _is_low(np.where(ground, surface, np.float32("nan")))
    return np.asarray(ground)


def _is_low(ground: Cells) -> NDArray[np.bool_]:
    """A stricter pass, with the terrain's trend subtracted. It drops hedges and the blurred feet of walls."""
    rough = fill_voids(ground)
    rough = _nearest(rough, ~np.isnan(rough))
    relief = rough - box_mean(np.pad(rough, _TREND, mode="reflect", reflect_type="odd"), _TREND)
    return relief - _opened(relief, 3, _HEDGE, _GENTLE) < _TOLERANCE / 2


def _nearest(cells: Cells, known: NDArray[np.bool_]) -> Cells:
    from scipy.ndimage import distance_transform_edt

    return cells[tuple(distance_transform_edt(~known, return_distances=False, return_indices=True))]


def _opened(cells: Cells, first: int, last: int, slope: float) -> Cells:
    from dsm2dtm.algorithm import progressive_morphological_filter

    return np.asarray(progressive_morphological_filter(cells, np.inf, first, last, slope * _CELL, 0.1, _STOREY))


def _walled(surface: Cells, raised: NDArray[np.bool_], known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The smooth patches that are mostly `raised`, with their walls. A hill is joined to its valley, so it is not."""
    from scipy import ndimage

    padded = np.pad(surface, 1, mode="reflect", reflect_type="odd")
    bends = np.stack([np.diff(padded[1:-1], 2, axis=1), np.diff(padded[:, 1:-1], 2, axis=0)])
    wall = ndimage.binary_dilation((np.abs(bends) > _WALL).any(axis=0))
    patches, count = ndimage.label(~wall & known)

    def total(where: NDArray[np.bool_], labels: NDArray[np.int32]) -> NDArray[np.intp]:
        return np.bincount(labels[where], minlength=count + 1)

    area = total(known, patches)
    rim = total(bends.min(axis=0) < -_WALL, ndimage.maximum_filter(patches, 5))
    # A plateau between gullies is raised too, but little of its edge is the top of a wall.
    is_object = (total(raised & known, patches) > 0.6 * area) & ((area < _BROAD) | (rim > 1.5 * np.sqrt(area)))
    is_object[0] = False
    objects = is_object[patches]
    return np.asarray(objects | (wall & (raised | ndimage.maximum_filter(objects, 7))))
