"""Areas on the map in pixels of the grid, and the tiles that cover them."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.pixels import LARGE_TILE
from mmsam_geo.scene.tiles import Tile

MARGIN = 64
STRIDE = LARGE_TILE - 2 * MARGIN
"""Pixels between tiles. A building up to 96 px across lies whole, with context, in one of the tiles."""


def to_pixels(grid: GeoBox, bounds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Bounds, (..., 4) as xmin, ymin, xmax, ymax, as x0, y0, x1, y1 in pixels of a north-up grid."""
    west, north, size = grid.affine.c, grid.affine.f, grid.affine.a
    return (bounds[..., [0, 3, 2, 1]] - [west, north, west, north]) / [size, -size, size, -size]


def covering_tiles(grid: GeoBox, area: shapely.Geometry) -> list[Tile]:
    """The tiles of a fixed lattice whose own squares meet `area`, which is in the grid's CRS, row by row."""
    corners = set()
    for part in shapely.get_parts(area):
        if part.is_empty:
            continue
        low, high = to_pixels(grid, np.array(part.bounds)).reshape(2, 2) / STRIDE
        first = np.floor(low + 1e-6).astype(int)
        columns, rows = (
            np.arange(a, max(b, a + 1)) * STRIDE for a, b in zip(first, np.ceil(high - 1e-6).astype(int), strict=True)
        )
        shapely.prepare(part)
        for row in rows.tolist():
            corners |= {(row, column) for column in columns[part.intersects(_squares(grid, columns, row))].tolist()}
    return [Tile(column - MARGIN, row - MARGIN) for row, column in sorted(corners)]


def own_square(grid: GeoBox, tile: Tile) -> shapely.Polygon:
    """The ground that a tile of the cover sees better than its neighbours do."""
    return _squares(grid, tile.x + MARGIN, tile.y + MARGIN)


def _squares(grid: GeoBox, columns: Any, row: int) -> Any:
    return shapely.box(*(grid.affine @ (columns, row)), *(grid.affine @ (columns + STRIDE, row + STRIDE)))
