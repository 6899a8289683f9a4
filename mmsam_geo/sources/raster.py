"""One or many rasters as a single source."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Self

import numpy as np
import shapely
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox
from rasterio.enums import Resampling
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import crs_name, extent_text, ground_resolution, project
from mmsam_geo.sources.damage import salvage
from mmsam_geo.sources.lattice import Lattice, fill_from
from mmsam_geo.sources.stored import Band, ReadWindow, StoredRaster, Values

PickBands = Callable[[StoredRaster], Sequence[Band]]


def numbered_bands(raster: StoredRaster, numbers: Sequence[int] | None = None) -> Sequence[Band]:
    """The bands that the user picked, counting from 1; by default all that hold measurements."""
    if not numbers:
        return raster.data_bands
    if missing := [number for number in numbers if not 1 <= number <= len(raster.bands)]:
        raise InputError(
            f"{raster.label}: has no band {missing[0]}. Give --bands numbers from 1 to {len(raster.bands)}."
        )
    return [raster.bands[number - 1] for number in numbers]


class RasterSource:
    """A mosaic of rasters in any CRSs. Where they overlap, the first with data wins.

    `pick` chooses each raster's bands, and `convert` turns their values into those of the bands in `names`.
    """

    def __init__(
        self,
        rasters: Sequence[StoredRaster],
        label: str,
        *,
        pick: PickBands = numbered_bands,
        convert: Callable[[Values], Values] = lambda values: values,
        names: Sequence[str] | None = None,
        resampling: Resampling = Resampling.bilinear,
        notes: Mapping[str, str] | None = None,
    ) -> None:
        self.label = label
        self.rasters = rasters
        self.picked = pick(rasters[0])
        self.bands = tuple(names or [band.name or f"band {band.number}" for band in self.picked])
        assert rasters[0].grid.crs is not None  # nosec B101
        self.crs: CRS = rasters[0].grid.crs
        self._resampling, self._notes = resampling, notes or {}
        self.read_window: ReadWindow = partial(_read_window, pick=pick, convert=convert, first=rasters[0])
        probes = rasters[:: max(1, len(rasters) // 64)]
        self.resolution = min(map(_checked_resolution, probes))
        self.outlines = np.array([project(raster.grid.extent, self.crs).geom for raster in rasters])
        self._tree = shapely.STRtree(self.outlines)

    def only(self, index: int) -> Self:
        """The same reading of one raster alone."""
        part = copy(self)
        part.rasters, part.outlines = self.rasters[index : index + 1], self.outlines[index : index + 1]
        part._tree, part.resolution = shapely.STRtree(part.outlines), ground_resolution(part.rasters[0].grid)
        return part

    @cached_property
    def footprint(self) -> Geometry:
        return Geometry(shapely.union_all(self.outlines), self.crs)

    def read(self, grid: GeoBox) -> Pixels:
        values = self.read_values(grid)
        void = np.isnan(values)
        if not void.any():
            return Pixels(values, np.ones(grid.shape.yx, bool))
        # A band missing from a pixel takes the mean of the others.
        values[void] = 0
        present = (~void).sum(axis=0, dtype=np.float32)
        np.copyto(values, values.sum(axis=0) / np.maximum(present, 1), where=void)
        return Pixels(values, present > 0)

    def read_values(self, grid: GeoBox) -> Values:
        """Like `read`, with NaN in each band's voids."""
        parts = (
            lattice.resample(grid, self.read_window, len(self.bands), self._resampling)
            for lattice in self._lattices_under(grid)
        )
        values = next(parts, None)
        if values is None:
            return np.full((len(self.bands), *grid.shape), np.nan, np.float32)
        for part in parts:
            fill_from(values, part)
        return values

    def describe(self) -> dict[str, str]:
        first = self.rasters[0]
        others = {raster.grid.crs for raster in self.rasters} - {self.crs}
        facts = {
            "files": f"{len(self.rasters)}, {first.grid.width} x {first.grid.height} px of {first.dtype}",
            "other CRSs": ", ".join(sorted(crs_name(crs) for crs in others if crs)),
            "nodata": "" if first.nodata is None else f"{first.nodata:g}",
            "scale": f"{self.picked[0].scale:g}" if self.picked[0].scale != 1 else "",
        }
        return {key: text for key, text in (facts | dict(self._notes)).items() if text}

    def _lattices_under(self, grid: GeoBox) -> list[Lattice]:
        assert grid.crs is not None  # nosec B101
        reach = grid.pad(int(3 * self.resolution / ground_resolution(grid)) + 3)  # the resampling kernel's
        lattices: list[Lattice] = []
        for index in sorted(self._tree.query(project(reach.extent, self.crs).geom)):
            if not any(lattice.admit(self.rasters[index]) for lattice in lattices):
                lattices.append(Lattice(self.rasters[index]))
        return lattices


def _read_window(
    raster: StoredRaster,
    window: Window,
    shape: tuple[int, int],
    pick: PickBands,
    convert: Callable[[Values], Values],
    first: StoredRaster,
) -> Values:
    bands = pick(raster)
    if len(bands) != (expected := len(pick(first))):
        raise InputError(
            f"{raster.label}: has {len(bands)} bands where {first.label} has {expected}. "
            "Give only the tiles of one product."
        )
    return convert(salvage(partial(raster.read, bands), raster, window, (len(bands), *shape)))


def _checked_resolution(raster: StoredRaster) -> float:
    resolution = ground_resolution(raster.grid)
    if not resolution > 0:
        raise InputError(
            f"{raster.label}: its coordinates do not fit its CRS ({extent_text(raster.grid.extent)}). "
            "Assign the right CRS."
        )
    return resolution
