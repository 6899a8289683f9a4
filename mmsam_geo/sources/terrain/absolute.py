"""Tell elevations from heights above ground, by a few small windows."""

import numpy as np
import shapely
from odc.geo import Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.sources.crs import project
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.terrain.cells import CellLattice

_WINDOWS = 9
_SIZE = 32  # cells
_CELL = 2.0  # metres
_LEVEL = 0.75  # metres from zero that still count as zero
_FLAT = 0.05  # metres
_LOW_ROOF = 8.0  # metres
_OTHER_DATUM = 8.0  # metres; in most places the geoid lies further than this from the ellipsoid


def ground_level(source: Source) -> float | None:
    """The usual level of the lowest places, or None if that is zero, as it is in heights above ground."""
    floors, filled = [], []
    for grid in _sample_grids(source):
        pixels = source.read(grid)
        values = pixels.values[0][pixels.valid]
        if values.size and np.abs(values).max() > _FLAT:  # the sea is zero in both kinds
            floors.append(np.percentile(values, 3))
            filled.append(pixels.valid.mean())
    if not floors or np.mean(np.abs(floors) > _LEVEL) <= 0.5:
        return None
    level = float(np.median(floors))
    only_objects = 0 < level < _LOW_ROOF and np.median(filled) < 0.7  # heights whose ground is saved as nodata
    return None if only_objects else level


def datum_gap(surface: Source, dtm: Source) -> float | None:
    """How far the lowest places of `surface` lie above `dtm`, if the two are far apart in every window."""
    floors = []
    for grid in _sample_grids(surface):
        top, ground = surface.read(grid), dtm.read(grid)
        if (heights := (top.values[0] - ground.values[0])[top.valid & ground.valid]).size:
            floors.append(np.percentile(heights, 3))
    return float(np.median(floors)) if floors and np.abs(floors).min() > _OTHER_DATUM else None


def _sample_grids(source: Source) -> list[GeoBox]:
    lattice = CellLattice.near(source.footprint).with_cell(max(_CELL, source.resolution))
    area = project(source.footprint, lattice.crs).geom
    parts = shapely.get_parts(area)
    left, bottom, right, top = area.bounds
    steps = (np.arange(3) + 0.5) / 3
    spread = shapely.points(*np.meshgrid(left + steps * (right - left), bottom + steps * (top - bottom))).ravel()
    middles = shapely.point_on_surface(parts[:: -(-len(parts) // _WINDOWS)])
    places = [*spread[shapely.contains(area, spread)], *middles][:_WINDOWS]
    whole = lattice.window(Geometry(area, lattice.crs))
    windows = (lattice.window(Geometry(place, lattice.crs)).padded(_SIZE // 2).overlap(whole) for place in places)
    return [lattice.geobox(window) for window in windows if window]
