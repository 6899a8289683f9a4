"""Running the network on only the part of a large tile that has data, as at the edge of a scene.

To encode a strip of data takes up to three small tiles, and a corner one. Each costs under a quarter of the large tile.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.inference.subgraphs import Levels, Runtime, Subgraph
from mmsam_geo.models.prompting import LOGIT
from mmsam_geo.pixels import LARGE_TILE, SMALL_TILE
from mmsam_geo.scene.tiles import CELL

MAX_PIECES = 3


def encode_data(runtime: Runtime, part: Subgraph, image: NDArray[np.float32], valid: NDArray[np.bool_]) -> Levels:
    """The levels of a tile's image, (bands, side, side). Far from its `valid` pixels they are only filled in."""
    side = len(valid)
    rows, columns = (_starts(valid.max(axis)) for axis in (1, 0))
    if side != LARGE_TILE or len(rows) * len(columns) > MAX_PIECES:
        return runtime.run(part, [image[None]])
    part = Subgraph("encode", part.sensors, SMALL_TILE)
    pieces = [
        runtime.run(part, [np.ascontiguousarray(image[None, :, y : y + SMALL_TILE, x : x + SMALL_TILE])])
        for y, x in product(rows, columns)
    ]
    return [_stitched(level, rows, columns) for level in zip(*pieces, strict=True)]


def run_on_data(runtime: Runtime, part: Subgraph, inputs: Sequence[NDArray], seen: NDArray[np.bool_]) -> list[NDArray]:
    """Fuse or detect in the rectangle that holds a tile's data. `seen` has a cell for each 4 px of the tile."""
    if len(seen) * LOGIT != LARGE_TILE:
        return runtime.run(part, inputs)
    # In quarters of the tile's side, so that few shapes occur.
    ends = np.array([_span(seen.any(axis).repeat(LOGIT)) for axis in (1, 0)]) * 4 / LARGE_TILE
    (top, left), (bottom, right) = np.floor(ends[:, 0]).astype(int), np.ceil(ends[:, 1]).astype(int)
    if (top, left, bottom, right) == (0, 0, 4, 4):
        return runtime.run(part, inputs)

    def cut(maps: NDArray) -> NDArray:
        step = maps.shape[-1] // 4
        return np.ascontiguousarray(maps[..., top * step : bottom * step, left * step : right * step])

    def filled(maps: NDArray) -> NDArray:
        quarters = np.array([(0, 0), (0, 0), (top, 4 - bottom), (left, 4 - right)])
        return np.pad(maps, quarters * maps.shape[-1] // (right - left), "edge")

    return [filled(maps) for maps in runtime.run(part, [cut(array) if array.ndim == 4 else array for array in inputs])]


def _span(has_data: NDArray[np.bool_]) -> tuple[int, int]:
    """Along one axis, the pixels at which the data begins and ends, with a cell of void beyond it."""
    first, last = (np.flatnonzero(has_data)[[0, -1]] // CELL).tolist()
    return max(first - 1, 0) * CELL, min((last + 2) * CELL, LARGE_TILE)


def _starts(has_data: NDArray[np.bool_]) -> list[int]:
    """Along one axis, where the small tiles begin that hold the data."""
    low, high = _span(has_data)
    if high - low <= SMALL_TILE:
        return [min(low, LARGE_TILE - SMALL_TILE)]
    return [0, (LARGE_TILE - SMALL_TILE) // 2, LARGE_TILE - SMALL_TILE]


def _stitched(pieces: tuple[NDArray[np.float16], ...], rows: list[int], columns: list[int]) -> NDArray[np.float16]:
    """One level of the large tile. Each cell comes from the piece whose middle is nearest."""
    cells = pieces[0].shape[-1]
    step = SMALL_TILE // cells

    def sources(starts: list[int]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        within = np.arange(LARGE_TILE // step) - np.array(starts)[:, None] // step
        piece = np.abs(within + 0.5 - cells / 2).argmin(0)
        return piece, np.choose(piece, within).clip(0, cells - 1)

    (piece_y, y), (piece_x, x) = sources(rows), sources(columns)
    joined = np.concatenate(pieces, 2 if len(rows) > 1 else 3)
    return joined.take(piece_y * cells + y, 2).take(piece_x * cells + x, 3)
