"""Rasters that share one pixel lattice are pasted together before they are resampled, which leaves no seams."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from mmsam_geo.sources.crs import ground_resolution, project, warp
from mmsam_geo.sources.stored import WHITE_8_BIT, WHITE_16_BIT, ReadWindow, StoredRaster, Values

# rasterio hides this warning about its own scratch arrays in a way that fails between threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=r"rasterio\.warp")


_TOLERANCE = 0.01  # pixels
_STRIP_VALUES = 2**24  # read at once from a file, so that hundreds of bands fit in memory


def placement(grid: GeoBox, lattice: GeoBox) -> tuple[int, int, int] | None:
    """The column, row and zoom at which each pixel of `grid` is a whole block of the lattice's, if there are any."""
    if grid.crs != lattice.crs:
        return None
    relative = ~lattice.affine @ grid.affine
    column, row, zoom = round(relative.c), round(relative.f), round(relative.a)
    corners = [(0, 0), (grid.width, 0), (0, grid.height)]
    error = max(math.dist(relative @ (x, y), (column + zoom * x, row + zoom * y)) for x, y in corners)
    return (column, row, zoom) if zoom >= 1 and error < _TOLERANCE else None


def fill_from(values: Values, later: Values) -> None:
    """Let a later tile show through the voids of `values`, and through what may be an undeclared collar."""
    gaps = np.isnan(values)
    if len(values) >= 3 and not gaps.all():
        gaps |= is_blank(values) & ~is_blank(later) & ~np.isnan(later)
    np.copyto(values, later, where=gaps)


def is_blank(values: Values) -> NDArray[np.bool_]:
    """Pure black or white. Shadows and bright roofs are too, so such pixels are not simply void."""
    low, high = values.min(axis=0), values.max(axis=0)
    return np.any(
        [(low >= level * 0.999) & (high <= level * 1.001) for level in (0, WHITE_8_BIT, WHITE_16_BIT)], axis=0
    )


class Lattice:
    def __init__(self, first: StoredRaster) -> None:
        self._grid = first.grid
        self._members = [(first, 0, 0)]

    def admit(self, raster: StoredRaster) -> bool:
        """Take in a raster if its pixels lie on this lattice."""
        place = placement(raster.grid, self._grid)
        if place is None or place[2] != 1:
            return False
        self._members.append((raster, *place[:2]))
        return True

    def resample(self, grid: GeoBox, read: ReadWindow, bands: int, resampling: Resampling) -> Values:
        averages = all(raster.averages for raster, _, _ in self._members)
        place = placement(grid, self._grid)
        if place and (place[2] == 1 or averages):
            return self._paste(*place, grid.shape.yx, read, bands)
        values = np.full((bands, *grid.shape), np.nan, np.float32)
        ratio = ground_resolution(grid) / ground_resolution(self._grid)
        # Let GDAL reduce by a power of two, from overviews if it has any. Picked pixels are left more to average.
        zoom = 2 ** max(0, math.floor(math.log2(ratio) + 0.01) - (not averages))
        left, top, right, bottom = self._cells_under(grid, zoom, margin=math.ceil(2 * max(1, ratio / zoom)) + 1)
        if right <= left or bottom <= top:
            return values
        patch = self._paste(left * zoom, top * zoom, zoom, (bottom - top, right - left), read, bands)
        nodata = np.nan if np.isnan(patch).any() else None  # GDAL is several times as fast without
        scale = 1 if ratio / zoom < 1.1 else round(zoom / ratio, 2)  # fixed, or the kernel would vary by window
        corner = self._grid.affine @ Affine.scale(zoom) @ Affine.translation(left, top)
        warp(
            patch,
            GeoBox(patch.shape[1:], corner, self._grid.crs),
            values,
            grid,
            src_nodata=nodata,
            dst_nodata=nodata,
            init_dest_nodata=False,
            resampling=resampling if scale == 1 else Resampling.bilinear,
            XSCALE=scale,
            YSCALE=scale,
        )
        return values

    def _cells_under(self, grid: GeoBox, zoom: int, margin: int) -> Sequence[int]:
        """Left, top, right and bottom of the members' part under `grid`, in blocks of `zoom` pixels."""
        assert self._grid.crs is not None  # nosec B101
        outline = project(grid.extent, self._grid.crs).transform(~self._grid.affine)
        under = np.array(outline.geom.bounds) / zoom + np.array([-1, -1, 1, 1]) * margin
        spans = np.array([(x, y, x + r.grid.width, y + r.grid.height) for r, x, y in self._members]) / zoom
        low, high = np.fmax(under[:2], spans[:, :2].min(axis=0)), np.fmin(under[2:], spans[:, 2:].max(axis=0))
        return [*map(math.floor, low), *map(math.ceil, high)]

    def _paste(self, column: int, row: int, zoom: int, shape: tuple[int, int], read: ReadWindow, bands: int) -> Values:
        values = np.full((bands, *shape), np.nan, np.float32)
        for index, (raster, x, y) in enumerate(self._members):
            step = max(1, _STRIP_VALUES // (len(raster.bands) * shape[1]))
            down = _runs(y - row, raster.grid.height, zoom, shape[0], step)
            across = _runs(x - column, raster.grid.width, zoom, shape[1], shape[1])
            for (top, bottom), (left, right) in product(down, across):
                rows, columns = bottom - top, right - left
                window = Window(column - x + left * zoom, row - y + top * zoom, columns * zoom, rows * zoom)
                part = read(raster, window.crop(*raster.grid.shape), (rows, columns))
                (fill_from if index else np.copyto)(values[:, top:bottom, left:right], part)
        return values


def _runs(start: int, length: int, zoom: int, count: int, longest: int) -> list[tuple[int, int]]:
    """The cells, of `count`, whose centres lie in a stretch of pixels, as ranges to read at once.

    A cell that the stretch fills only in part stands alone, or the others would be drawn out to make up for it.
    """
    begin, end = start / zoom, (start + length) / zoom
    first, last = max(0, math.ceil(begin - 0.5)), min(count, math.ceil(end - 0.5))
    cuts = {*range(first, last, longest), math.ceil(begin), math.floor(end), last}
    return list(pairwise(sorted(cut for cut in cuts if first <= cut <= last)))
