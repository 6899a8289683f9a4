"""Encoding only the part of a large tile that has data, as at the edge of a scene.

A strip of data takes up to three small tiles, and a corner one. Each costs less than a fifth of the large tile.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.inference.passes import Levels
from mmsam_geo.inference.subgraphs import Runtime, Subgraph
from mmsam_geo.scene.tiles import CELL, LARGE_TILE, SMALL_TILE

MAX_PIECES = 3


def encode_data(runtime: Runtime, encoder: str, image: NDArray[np.float32], valid: NDArray[np.bool_]) -> Levels:
    """The levels of a tile's image, (bands, side, side). Far from its `valid` pixels they are only filled in."""
    side = len(valid)
    rows, columns = (_starts(valid.max(axis)) for axis in (1, 0))
    if side != LARGE_TILE or len(rows) * len(columns) > MAX_PIECES:
        return runtime.run(Subgraph("encode", (encoder,), side), [image[None]])
    part = Subgraph("encode", (encoder,), SMALL_TILE)
    pieces = [
        runtime.run(part, [np.ascontiguousarray(image[None, :, y : y + SMALL_TILE, x : x + SMALL_TILE])])
        for y, x in product(rows, columns)
    ]
    return [_stitched(level, rows, columns) for level in zip(*pieces, strict=True)]


def _starts(has_data: NDArray[np.bool_]) -> list[int]:
    """Along one axis, where the small tiles begin that hold the data, with a cell of void beyond it."""
    first, last = (np.flatnonzero(has_data)[[0, -1]] // CELL).tolist()
    low, high = max(first - 1, 0) * CELL, min((last + 2) * CELL, LARGE_TILE)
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
