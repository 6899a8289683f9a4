"""Many files as one set of layers. In a large survey a file is binned only when a read touches it."""

from collections.abc import Sequence

import numpy as np
import shapely
from odc.geo import Geometry
from odc.geo.geom import point

from mmsam_geo.sources.crs import project
from mmsam_geo.sources.points.binning import Binned, binned
from mmsam_geo.sources.points.placement import Cloud
from mmsam_geo.sources.points.spill import BLOCK
from mmsam_geo.sources.terrain.cells import CellLattice, Cells, Window

_FEW_POINTS = 10_000_000  # so few are all read at once, and no header has to be believed


class Survey:
    def __init__(self, clouds: Sequence[Cloud], *, intensity: bool) -> None:
        self.clouds, self._intensity = clouds, intensity
        typical = _typical(clouds)
        self.metres = CellLattice.near(point(*clouds[typical].file.anchor, clouds[typical].crs))
        self.sample = binned(clouds[typical], self.metres, None, intensity=intensity)
        """The cells of a typical file, whose density chose the cell size of all."""
        self.fine = self.metres.with_cell(BLOCK / self.sample.size)
        self._binned = {typical: self.sample}
        small = sum(cloud.file.count for cloud in clouds) <= _FEW_POINTS
        areas = [self._area(index, exact=small or index == typical) for index in range(len(clouds))]
        self._areas = shapely.STRtree(areas)
        self.sample_area = Geometry(areas[typical], self.metres.crs)
        # Neighbouring tiles end a point's spacing apart.
        joint = 2 * self.fine.step
        whole = shapely.union_all(shapely.buffer(areas, joint, join_style="mitre")).buffer(-joint, join_style="mitre")
        self.footprint = Geometry(whole, self.metres.crs)

    def cells(self, layer: str, window: Window, lattice: CellLattice, among: Sequence[int] | None = None) -> Cells:
        """The layers whose name starts with `layer`, on their own `lattice`, merged over all files or `among` some."""
        cells = np.full(window.shape, -np.inf, np.float32)
        for index in self._areas.query(lattice.outline(window.padded(2)).geom).tolist():
            if among is None or index in among:
                stored = self._cells_of(index)
                for name in stored.layers:
                    if name.startswith(layer):
                        stored.merge_into(cells, window, name)
        with np.errstate(invalid="ignore"):
            return cells + (cells - cells)  # turns infinity into NaN, several times faster than a mask

    def holds(self, layer: str, window: Window, lattice: CellLattice) -> bool:
        """Whether any file under `window` has this layer."""
        under = self._areas.query(lattice.outline(window).geom).tolist()
        return any(layer in self._cells_of(index).layers for index in under)

    def overlap(self, groups: Sequence[Sequence[int]]) -> bool:
        """Whether these groups of files, by index, cover mostly the same ground."""
        areas = [shapely.union_all(self._areas.geometries[list(group)]) for group in groups]
        return bool(shapely.intersection_all(areas).area > 0.5 * min(shapely.area(areas)))

    def _cells_of(self, index: int) -> Binned:
        if index not in self._binned:
            self._binned[index] = binned(self.clouds[index], self.metres, self.sample.size, intensity=self._intensity)
        return self._binned[index]

    def _area(self, index: int, *, exact: bool) -> shapely.Geometry:
        extent = self.clouds[index].extent
        if extent is not None and not exact:
            return project(extent, self.metres.crs).geom
        windows = [layers["top"] for layers in self._cells_of(index).windows.values() if "top" in layers]
        return shapely.union_all([self.fine.outline(window).geom for window in windows])


def _typical(clouds: Sequence[Cloud]) -> int:
    """The file that holds the median point, so that scraps at the edge of a survey do not set the cell size."""
    counts = np.array([cloud.file.count for cloud in clouds])
    order = np.argsort(counts, kind="stable")
    return int(order[np.searchsorted(counts[order].cumsum(), counts.sum() / 2)])
