"""Areas on the map in pixels of the grid, and the tiles that cover them."""

import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.scene.tiles import Tile

SIZE, STRIDE = 1024, 864
"""A building up to 128 px across lies whole, with context, in one of the tiles."""


def to_pixels(grid: GeoBox, bounds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Bounds, (..., 4) as xmin, ymin, xmax, ymax, as x0, y0, x1, y1 in pixels of a north-up grid."""
    west, north, size = grid.affine.c, grid.affine.f, grid.affine.a
    return (bounds[..., [0, 3, 2, 1]] - [west, north, west, north]) / [size, -size, size, -size]


def covering_tiles(grid: GeoBox, area: shapely.Geometry) -> list[Tile]:
    """The tiles of a fixed lattice whose own, central square meets `area`, which is in the grid's CRS."""
    if area.is_empty:
        return []
    x0, y0, x1, y1 = to_pixels(grid, np.array(area.bounds)) / STRIDE
    columns = np.arange(np.floor(x0 + 1e-6), max(np.ceil(x1 - 1e-6), np.floor(x0) + 1)) * STRIDE
    margin, tiles = (SIZE - STRIDE) // 2 // 32 * 32, []
    shapely.prepare(area)
    for row in np.arange(np.floor(y0 + 1e-6), max(np.ceil(y1 - 1e-6), np.floor(y0) + 1)) * STRIDE:
        squares = shapely.box(*(grid.affine @ (columns, row)), *(grid.affine @ (columns + STRIDE, row + STRIDE)))
        tiles += [
            Tile(int(column) - margin, int(row) - margin) for column in columns[shapely.intersects(area, squares)]
        ]
    return tiles
