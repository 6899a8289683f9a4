"""Removal of what is too thin to be part of a building."""

import shapely

from mmsam_geo.polygons.trace import main_parts, offset, repaired

NOISE = 1e-4
"""In metres. Overlays leave vertices this close to a straight line."""


def without_slivers(shape: shapely.Geometry, width: float) -> shapely.MultiPolygon | None:
    """The shape without specks, and without spikes and strips narrower than `width`. It never grows."""
    opened = offset(offset(shape, -width / 2), width / 2 + NOISE / 10)
    return main_parts(shape if opened.covers(shape) else repaired((shape & opened).simplify(NOISE)))
