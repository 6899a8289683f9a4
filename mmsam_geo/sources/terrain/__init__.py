"""Height above ground, from a surface and a ground that is given, classified or estimated."""

import logging
from dataclasses import dataclass

import numpy as np
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox
from rasterio.features import geometry_mask

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import extent_text, project
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.terrain.absolute import datum_gap, ground_level
from mmsam_geo.sources.terrain.cells import CellLattice, Cells, Layer, Window
from mmsam_geo.sources.terrain.ground_filter import filtered_ground
from mmsam_geo.sources.terrain.interpolation import interpolated

logger = logging.getLogger(__name__)

_COARSEST = 10  # metres


@dataclass(frozen=True)
class Ground:
    """Elevations of bare earth on metre cells, void under buildings and trees."""

    lattice: CellLattice
    samples: Layer
    origin: str


def above_ground(surface: Source, dtm: Source | None, ground: Ground | None = None) -> Source:
    """`surface` with its first band measured from `dtm`, and where that ends from `ground`, by default a filter's."""
    if ground is None:
        ground = _estimated_ground(surface)
        if dtm is not None and (gap := datum_gap(surface, dtm)):
            logger.warning(
                "%s: its ground lies %+.0f m from %s, so their vertical datums or units differ. "
                "The DTM is left out, and the ground is estimated.",
                *(surface.label, gap, dtm.label),
            )
            dtm = None
    return _AboveGround(surface, ground if dtm is None else _given_ground(dtm, surface, ground))


def checked_height(height: Source) -> Source:
    """`height` itself, unless its values are elevations: then it is taken as a DSM."""
    level = ground_level(height)
    if level is None:
        return height
    logger.warning(
        "%s: the ground lies near %.0f m, not 0, so this is taken as a DSM and its ground is estimated. "
        "Give it as --dsm, with --dtm if you have one.",
        height.label,
        level,
    )
    return above_ground(height, None)


def _estimated_ground(surface: Source) -> Ground:
    if surface.resolution > _COARSEST * 1.01:
        raise InputError(
            f"{surface.label}: pixels of {surface.resolution:.3g} m are too coarse to tell buildings from the ground. "
            f"Give a DSM of {_COARSEST} m or finer, or leave it out."
        )
    lattice = CellLattice.near(surface.footprint)
    return Ground(lattice, filtered_ground(_elevations(surface, lattice)), "estimated by a ground filter")


def _elevations(source: Source, lattice: CellLattice) -> Layer:
    def read(window: Window) -> Cells:
        pixels = source.read(lattice.geobox(window))
        return np.where(pixels.valid, pixels.values[0], np.float32("nan"))

    return read


def _given_ground(dtm: Source, surface: Source, otherwise: Ground) -> Ground:
    lattice = otherwise.lattice
    given, needed = (project(source.footprint, lattice.crs) for source in (dtm, surface))
    if not given.intersects(needed):
        raise InputError(
            f"{dtm.label} ({extent_text(dtm.footprint)}) does not overlap {surface.label} "
            f"({extent_text(surface.footprint)}). Give a DTM of the same place, or leave --dtm out."
        )
    read = _elevations(dtm, lattice)
    beyond = needed - given.buffer((2 * dtm.resolution + 2) * lattice.step)
    if beyond.is_empty:
        return Ground(lattice, read, f"from {dtm.label}")
    logger.warning("%s covers only part of %s. Elsewhere the ground is %s.", dtm.label, surface.label, otherwise.origin)

    def samples(window: Window) -> Cells:
        cells = read(window)
        if not beyond.intersects(lattice.outline(window)):
            return cells
        covered = geometry_mask([beyond.geom], window.shape, lattice.geobox(window).affine)
        return np.where(covered, cells, otherwise.samples(window))

    return Ground(lattice, samples, f"from {dtm.label}, elsewhere {otherwise.origin}")


class _AboveGround:
    def __init__(self, surface: Source, ground: Ground) -> None:
        self._surface, self._ground = surface, ground
        self._area = project(surface.footprint, ground.lattice.crs)
        self.label: str = surface.label
        self.crs: CRS = surface.crs
        self.footprint: Geometry = surface.footprint
        self.resolution: float = surface.resolution
        self.bands: tuple[str, ...] = ("height", *surface.bands[1:])

    def read(self, grid: GeoBox) -> Pixels:
        surface, lattice = self._surface.read(grid), self._ground.lattice
        values, valid = surface.values.copy(), surface.valid.copy()
        ground = np.full(grid.shape.yx, np.nan, np.float32)
        for piece in lattice.pieces(grid, self._area):
            if valid[piece].any():
                ground[piece] = lattice.resample(lambda w: interpolated(self._ground.samples, w)[None], grid[piece])[0]
        valid &= ~np.isnan(ground)
        np.maximum(values[0] - ground, 0, out=values[0])
        values[:, ~valid] = 0
        return Pixels(values, valid)

    def describe(self) -> dict[str, str]:
        return {**self._surface.describe(), "ground": self._ground.origin}
