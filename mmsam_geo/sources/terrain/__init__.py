"""Height above ground, from a surface and a ground that is given, classified or estimated."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import extent_text, project
from mmsam_geo.sources.elevation import Elevation
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.terrain.cells import CellLattice, Cells, Layer, Window, as_pixels
from mmsam_geo.sources.terrain.checks import Sample
from mmsam_geo.sources.terrain.filling import dilated
from mmsam_geo.sources.terrain.ground_filter import filtered_ground
from mmsam_geo.sources.terrain.interpolation import interpolated

logger = logging.getLogger(__name__)

_COARSEST = 10  # metres
_HOLE = 16  # metres; farther than this from any of its data, a DTM gives way to the surface's own ground
_EAVES, _ROOF_REACH = 3.0, 15  # metres; with no ground, a roof is set this high at its lowest within this reach


@dataclass(frozen=True)
class Ground:
    """Elevations of bare earth on metre cells, void under buildings and trees."""

    lattice: CellLattice
    samples: Layer
    origin: str
    lowest: Layer | None = None
    """Of a ground that is only estimated: the cells that the filter chose from."""
    is_real: bool = True


def open_heights(source: Elevation, dtm: Source | None, key: str) -> Source:
    """Metres above the ground, from the raster that was given as `key`: height, dsm or lidar."""
    sample = Sample(source)
    if not source.unit_is_stated:
        sample.check_metres(key)
    if key == "height":
        if sample.is_raised_amid_zeros():
            sample = Sample(source := source.without_fill())
        if (level := sample.ground_level()) is None:
            return source
        _refuse_picture(source, key)
        message = "%s: the ground lies near %.0f m, not 0, so this is taken as a DSM and its ground is estimated. %s"
        logger.warning(message, source.label, level, "Give it as --dsm, with --dtm if you have one.")
        source = source.without_fill()
    _refuse_picture(source, key)
    return AboveGround(source, chosen_ground(source, sample, _estimated_ground(source), dtm))


def chosen_ground(surface: Source, sample: Sample, own: Ground, dtm: Source | None) -> Ground:
    """The DTM where it has data and suits the surface, and elsewhere the surface's `own` ground."""
    only_roofs = own.lowest is not None and sample.has_only_roofs(own.lowest, own.lattice)
    if dtm is not None:
        _check_overlap(dtm, surface, own.lattice.crs)
        if only_roofs or not (gap := sample.datum_gap(dtm)):
            return _given_ground(dtm, surface, own)
        message = "%s: its ground lies %+.0f m from %s, so their vertical datums differ. The DTM is left out."
        logger.warning(message, surface.label, gap, dtm.label)
    if only_roofs and own.lowest:
        message = (
            "%s: holds only separate patches, such as roofs, and no ground. Buildings get no height without --dtm."
        )
        logger.warning(message, surface.label)
        return Ground(own.lattice, _under_roofs(own.lowest), "none; heights are not measured", is_real=False)
    return own


def _refuse_picture(source: Elevation, key: str) -> None:
    if source.is_plain_bytes and not source.unit_is_stated:
        raise InputError(
            f"{source.label}: holds bytes with no unit, as a hillshade or another picture of the terrain does. "
            f"Give the elevations themselves. If these are they, state their unit, as in --unit {key}=m."
        )


def _estimated_ground(surface: Source) -> Ground:
    if surface.resolution > _COARSEST * 1.01:
        raise InputError(
            f"{surface.label}: pixels of {surface.resolution:.3g} m are too coarse to tell buildings from the ground. "
            f"Give a DSM of {_COARSEST} m or finer, or leave it out."
        )
    lattice = CellLattice.near(surface.footprint)
    cells = _elevations(surface, lattice)
    return Ground(lattice, filtered_ground(cells), "estimated by a ground filter", cells)


def _elevations(source: Source, lattice: CellLattice) -> Layer:
    def read(window: Window) -> Cells:
        pixels = source.read(lattice.geobox(window))
        return np.where(pixels.valid, pixels.values[0], np.float32("nan"))

    return read


def _under_roofs(lowest: Layer) -> Layer:
    """A made-up ground, which lets the model see the roofs as raised."""

    def samples(window: Window) -> Cells:
        from scipy.ndimage import minimum_filter

        wide = window.padded(_ROOF_REACH)
        eaves = minimum_filter(np.nan_to_num(lowest(wide), nan=np.inf), 2 * _ROOF_REACH + 1)[window.within(wide)]
        return np.where(np.isfinite(eaves), eaves - np.float32(_EAVES), np.float32("nan"))

    return samples


def _check_overlap(dtm: Source, surface: Source, crs: CRS) -> None:
    if not project(dtm.footprint, crs).intersects(project(surface.footprint, crs)):
        raise InputError(
            f"{dtm.label} ({extent_text(dtm.footprint)}) does not overlap {surface.label} "
            f"({extent_text(surface.footprint)}). Give a DTM of the same place, or leave --dtm out."
        )


def _given_ground(dtm: Source, surface: Source, otherwise: Ground) -> Ground:
    lattice, origin = otherwise.lattice, f"from {dtm.label}"
    given, needed = (project(source.footprint, lattice.crs) for source in (dtm, surface))
    if not given.buffer((2 * dtm.resolution + 2) * lattice.step).contains(needed):
        logger.warning("%s covers part of %s. Elsewhere the ground is %s.", dtm.label, surface.label, otherwise.origin)
        origin += f", elsewhere {otherwise.origin}"
    read = _elevations(dtm, lattice)

    def samples(window: Window) -> Cells:
        wide = window.padded(_HOLE)
        cells = read(wide)
        far = ~dilated(~np.isnan(cells), _HOLE)[window.within(wide)]
        cells = cells[window.within(wide)]
        if not far.any() or (otherwise.lowest and np.isnan(otherwise.lowest(window)[far]).all()):
            return cells
        return np.where(far, otherwise.samples(window), cells)

    return replace(otherwise, samples=samples, origin=origin)


class AboveGround:
    """A surface whose first band is measured from the ground."""

    def __init__(self, surface: Source, ground: Ground) -> None:
        self._surface, self._ground = surface, ground
        self._area = project(surface.footprint, ground.lattice.crs)
        self.label: str = surface.label
        self.crs: CRS = surface.crs
        self.footprint: Geometry = surface.footprint
        self.resolution: float = surface.resolution
        self.bands: tuple[str, ...] = ("height", *surface.bands[1:])
        self.has_ground = ground.is_real

    def read(self, grid: GeoBox) -> Pixels:
        surface = self._surface.read(grid)
        values, valid = surface.values.copy(), surface.valid.copy()
        ground = self._ground_on(grid, lambda piece: bool(valid[piece].any()))
        valid &= ~np.isnan(ground)
        np.maximum(values[0] - ground, 0, out=values[0])
        values[:, ~valid] = 0
        return Pixels(values, valid)

    def read_ground(self, grid: GeoBox) -> Pixels:
        """The elevation of the ground, in metres."""
        return as_pixels(self._ground_on(grid, lambda piece: self.has_ground)[None])

    def describe(self) -> dict[str, str]:
        return {**self._surface.describe(), "ground": self._ground.origin}

    def _ground_on(self, grid: GeoBox, is_wanted: Callable[[tuple[slice, slice]], bool]) -> Cells:
        lattice, ground = self._ground.lattice, np.full(grid.shape.yx, np.nan, np.float32)
        for piece in filter(is_wanted, lattice.pieces(grid, self._area)):
            ground[piece] = lattice.resample(lambda w: interpolated(self._ground.samples, w)[None], grid[piece])[0]
        return ground
