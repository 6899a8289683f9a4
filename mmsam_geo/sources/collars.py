"""The fill that a clip or a warp leaves round the data without declaring it: zeros in elevations, white in photos.

The same values are also real, as the sea and bright roofs, so each is judged by its surroundings. That is done in
fixed blocks of the file, which makes the verdict the same in every window and its cost independent of the file's size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from mmsam_geo.sources.crs import ground_resolution
from mmsam_geo.sources.stored import WHITE_8_BIT, WHITE_16_BIT, ReadWindow, StoredRaster, Values, nearest_indices

Mask = NDArray[np.bool_]

_CELL = 2.0  # metres
_BLOCK, _CONTEXT = 128, 64  # cells in a block, and round it
_CLIFF = 1.5  # metres; land does not meet the sea with a step this high all along its edge
_TOWER = 30.0  # metres; nor are most walls this high
_BROAD = 5000  # m²; larger than a roof, as a rule
_LONG = 60  # metres; longer than a house


class Collar(ABC):
    """Reads through `read`, and voids the fill."""

    def __init__(self, read: ReadWindow) -> None:
        self._read, self._verdict = read, lru_cache(maxsize=256)(partial(_judge_block, read, self._judge))

    @abstractmethod
    def _suspects(self, raster: StoredRaster, values: Values) -> Mask:
        """The pixels that have the fill's value."""

    @staticmethod  # or the cache would keep its owner, and so the files, open
    @abstractmethod
    def _judge(raster: StoredRaster, cells: Values, window: Window, cell: float) -> Mask:
        """Where suspects are fill, on the `cells` of `cell` metres that stand for `window`."""

    def __call__(self, raster: StoredRaster, window: Window, shape: tuple[int, int]) -> Values:
        values = self._read(raster, window, shape)
        if not (suspect := self._suspects(raster, values)).any():
            return values
        rows, columns = (indices // _zoom(raster) for indices in nearest_indices(window, shape))
        for row in np.unique(rows[suspect.any(axis=1)] // _BLOCK).tolist():
            down = rows // _BLOCK == row
            for column in np.unique(columns[suspect[down].any(axis=0)] // _BLOCK).tolist():
                across = columns // _BLOCK == column
                verdict = self._verdict(raster, row, column)
                suspect[np.ix_(down, across)] &= verdict[np.ix_(rows[down] % _BLOCK, columns[across] % _BLOCK)]
        values[:, suspect] = np.nan
        return values


class Zeros(Collar):
    """Zeros are fill if they end at a cliff that is the edge of the land, and not the walls of buildings on them."""

    def _suspects(self, raster: StoredRaster, values: Values) -> Mask:
        return np.asarray(values[0] == 0)

    @staticmethod
    def _judge(raster: StoredRaster, cells: Values, window: Window, cell: float) -> Mask:
        return np.full(cells.shape[1:], _zeros_are_fill(cells[0], cell))


class White(Collar):
    """In a file with a long white edge at a corner, white is fill if it reaches the file's edge or is very large."""

    def __init__(self, read: ReadWindow) -> None:
        super().__init__(read)
        self._has_collar = lru_cache(maxsize=256)(partial(_has_white_edge, read))

    def _suspects(self, raster: StoredRaster, values: Values) -> Mask:
        if not np.fmax.reduce(values[0, ::4, ::4], axis=None) >= WHITE_8_BIT or not self._has_collar(raster):
            return np.zeros((1, 1), bool)
        return _is_white(raster, values)

    @staticmethod
    def _judge(raster: StoredRaster, cells: Values, window: Window, cell: float) -> Mask:
        from scipy import ndimage

        white = _is_white(raster, cells)
        pieces, _ = ndimage.label(white, np.ones((3, 3)))
        is_fill = np.bincount(pieces.ravel()) * cell**2 > 2 * _BROAD
        for lines, (start, stop), size in zip((pieces, pieces.T), window.toranges(), raster.grid.shape, strict=True):
            is_fill[lines[0]] |= start == 0
            is_fill[lines[-1]] |= stop == size
        return np.asarray(ndimage.maximum_filter(is_fill[pieces] & white, 5))


def _judge_block(read: ReadWindow, judge: Callable[..., Mask], raster: StoredRaster, row: int, column: int) -> Mask:
    zoom = _zoom(raster)
    left, top = (max(0, index * _BLOCK - _CONTEXT) for index in (column, row))
    right, bottom = ((index + 1) * _BLOCK + _CONTEXT for index in (column, row))
    window = Window(left * zoom, top * zoom, (right - left) * zoom, (bottom - top) * zoom).crop(*raster.grid.shape)
    cells = read(raster, window, (max(1, window.height // zoom), max(1, window.width // zoom)))
    verdict = np.pad(judge(raster, cells, window, zoom * ground_resolution(raster.grid)), (0, _BLOCK), "edge")
    return verdict[row * _BLOCK - top :, column * _BLOCK - left :][:_BLOCK, :_BLOCK].copy()


def _has_white_edge(read: ReadWindow, raster: StoredRaster) -> bool:
    height, width = raster.grid.shape
    run = int(_LONG / ground_resolution(raster.grid)) + 1
    along_rows = [Window(x, y, run, 1) for y in (0, height - 1) for x in (0, width - run) if run <= width]
    along_columns = [Window(x, y, 1, run) for x in (0, width - 1) for y in (0, height - run) if run <= height]
    return any(
        _is_white(raster, read(raster, edge, (edge.height, edge.width))).all() for edge in along_rows + along_columns
    )


def _is_white(raster: StoredRaster, values: Values) -> Mask:
    return np.asarray((values == (WHITE_8_BIT if raster.dtype == np.uint8 else WHITE_16_BIT)).all(axis=0))


def _zoom(raster: StoredRaster) -> int:
    return max(1, round(_CELL / ground_resolution(raster.grid)))


def _zeros_are_fill(cells: Values, cell: float) -> bool:
    from scipy import ndimage

    zero, data = cells == 0, np.abs(cells) > 0
    if not data.any():
        return True  # whether sea or nothing, there is no building to lose
    edge = data & ndimage.binary_dilation(zero) if zero.any() else data
    if not edge.any() or np.percentile(np.abs(cells[edge]), 75) <= _CLIFF:
        return False
    level = np.median(cells[edge])
    if level < 0 or level > _TOWER:
        return True
    pieces, count = ndimage.label(data)
    areas = np.bincount(pieces[data], minlength=count + 1) * cell**2
    reaches_border = np.isin(np.arange(count + 1), np.concatenate([*pieces[[0, -1]], *pieces.T[[0, -1]]]))
    is_land = (areas > 0.25 * areas.sum()) & (reaches_border | (areas > _BROAD))
    return bool(is_land[pieces[edge]].mean() > 0.5)
