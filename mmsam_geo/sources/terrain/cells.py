"""Endless grids of square cells. A layer is computed window by window, and any two windows agree where they meet."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox
from odc.geo.geom import box
from PIL import Image
from rasterio.enums import Resampling

from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import LONLAT, metres_per_unit, project, unit_length, warp

Cells = NDArray[np.float32]
"""Values by row and column, with or without a leading axis of bands. NaN is void."""

_MAX_CELLS = 2200**2


class Window(NamedTuple):
    """Cells from (left, top) up to, but without, (right, bottom). Rows count southwards."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def padded(self, margin: int) -> "Window":
        return Window(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def scaled(self, factor: int) -> "Window":
        return Window(*(edge * factor for edge in self))

    def blocks(self, size: int) -> Iterator[tuple[int, int]]:
        """The column and row of each block of `size` cells that it touches."""
        for row in range(self.top // size, (self.bottom - 1) // size + 1):
            for column in range(self.left // size, (self.right - 1) // size + 1):
                yield column, row

    def overlap(self, other: "Window") -> "Window | None":
        left, top = max(self.left, other.left), max(self.top, other.top)
        right, bottom = min(self.right, other.right), min(self.bottom, other.bottom)
        return Window(left, top, right, bottom) if left < right and top < bottom else None

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Its rows and columns in an array that holds `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def void(self) -> Cells:
        return np.full(self.shape, np.nan, np.float32)


Layer = Callable[[Window], Cells]


@dataclass(frozen=True)
class CellLattice:
    """Cells of `cell` metres, counted from the origin of a projected CRS."""

    crs: CRS
    cell: float = 1.0

    @classmethod
    def near(cls, place: Geometry) -> "CellLattice":
        """Metre cells in the CRS of `place`, or in its UTM zone if that CRS does not measure the ground."""
        crs = place.crs
        assert crs is not None  # nosec B101
        centre = place.centroid
        scale = metres_per_unit(crs, *centre.coords[0]) / unit_length(crs)
        return cls(CRS.utm(centre.to_crs(LONLAT)) if crs.geographic or abs(scale - 1) > 0.02 else crs)

    def with_cell(self, cell: float) -> "CellLattice":
        return replace(self, cell=cell)

    @cached_property
    def step(self) -> float:
        """The size of a cell in the units of the CRS."""
        return self.cell / unit_length(self.crs)

    def geobox(self, window: Window) -> GeoBox:
        transform = Affine(self.step, 0, window.left * self.step, 0, -self.step, -window.top * self.step)
        return GeoBox(window.shape, transform, self.crs)

    def outline(self, window: Window) -> Geometry:
        left, top, right, bottom = (edge * self.step for edge in window)
        return box(left, -bottom, right, -top, self.crs)

    def window(self, area: Geometry) -> Window:
        left, bottom, right, top = (edge / self.step for edge in project(area, self.crs).boundingbox)
        return Window(math.floor(left), math.floor(-top), math.ceil(right), math.ceil(-bottom))

    def resample(self, layer: Layer, grid: GeoBox) -> Cells:
        """A layer with bands, on `grid`. The cells under `grid` must fit in memory: see `pieces`."""
        under = self.window(grid.extent)
        shrink = math.sqrt(math.prod(under.shape) / math.prod(grid.shape))
        window = under.padded(2 + min(math.ceil(shrink), 64))
        cells, source = layer(window), self.geobox(window)
        to_cells = ~source.affine @ grid.affine
        if grid.crs == self.crs and to_cells.b == to_cells.d == 0 and min(to_cells.a, to_cells.e) > 0:
            return np.stack([_resize(band, to_cells, grid) for band in cells])
        warped = np.full((len(cells), *grid.shape), np.nan, np.float32)
        warp(
            cells,
            source,
            warped,
            grid,
            src_nodata=np.nan,
            dst_nodata=np.nan,
            resampling=Resampling.average if shrink > 2 else Resampling.bilinear,
            XSCALE=1,
            YSCALE=1,
        )
        return warped

    def pieces(self, grid: GeoBox, footprint: Geometry) -> Iterator[tuple[slice, slice]]:
        """The parts of `grid` that meet `footprint` (in this CRS), each over few enough cells to resample."""
        assert grid.crs is not None  # nosec B101
        hull = project(footprint.envelope, grid.crs)
        if hull.is_empty:
            return
        x, y = ~grid.affine @ tuple(np.array(hull.exterior.coords).T)
        held = Window(math.floor(x.min()), math.floor(y.min()), math.ceil(x.max()), math.ceil(y.max()))
        shared = held.padded(1).overlap(Window(0, 0, grid.width, grid.height))
        todo = [(shared.top, shared.bottom, shared.left, shared.right)] if shared else []
        while todo:
            top, bottom, left, right = todo.pop()
            extent = project(grid[top:bottom, left:right].extent, self.crs)
            if not extent.intersects(footprint):
                continue
            if math.prod(self.window(extent).shape) <= _MAX_CELLS:
                yield slice(top, bottom), slice(left, right)
            elif bottom - top > right - left:
                todo += [((top + bottom) // 2, bottom, left, right), (top, (top + bottom) // 2, left, right)]
            elif right - left > 1:
                todo += [(top, bottom, (left + right) // 2, right), (top, bottom, left, (left + right) // 2)]


def _resize(band: Cells, to_cells: Affine, grid: GeoBox) -> Cells:
    """Bilinear resampling between parallel grids, which Pillow does several times faster than GDAL."""
    edges = (*(to_cells @ (0, 0)), *(to_cells @ (grid.width, grid.height)))
    if math.isclose(to_cells.a, 1) and math.isclose(to_cells.e, 1) and np.allclose(edges, np.round(edges), 0, 1e-4):
        left, top, right, bottom = map(round, edges)
        return band[top:bottom, left:right]

    def resized(values: Cells) -> Cells:
        return np.asarray(Image.fromarray(values).resize((grid.width, grid.height), Image.Resampling.BILINEAR, edges))

    void = np.isnan(band)
    if not void.any():
        return resized(band)
    weight = resized((~void).astype(np.float32))
    total = resized(np.where(void, np.float32(0), band))
    return np.asarray(total / np.where(weight >= 0.5, weight, np.float32("nan")), np.float32)


def as_pixels(cells: Cells) -> Pixels:
    valid = np.asarray(~np.isnan(cells).any(axis=0))
    return Pixels(np.where(valid, cells, np.float32(0)), valid)
