"""Removal of what is too thin to be part of a building."""

import shapely

from mmsam_geo.polygons.trace import main_parts

NOISE = 1e-4
"""In metres. Overlays leave vertices this close to a straight line."""


def without_slivers(shape: shapely.Geometry, width: float) -> shapely.MultiPolygon | None:
    """The shape without specks, and without spikes and strips narrower than `width`. It never grows."""
    opened = shape.buffer(-width / 2, join_style="mitre").buffer(width / 2 + NOISE / 10, join_style="mitre")
    return main_parts(shape if opened.covers(shape) else (shape & opened).simplify(NOISE))
