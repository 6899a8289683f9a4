"""The zero contour of a mask's logits, as a valid polygon without specks or slivers."""

from itertools import pairwise
from typing import TypeAlias

import numpy as np
import shapely
from affine import Affine
from contourpy import FillType, contour_generator
from numpy.typing import NDArray

Shape: TypeAlias = shapely.MultiPolygon | None

MIN_PART = 0.1
"""A detached part stays if it has this share of the largest part's area."""
NOISE = 1e-4
"""In metres. Overlays leave vertices this close to a straight line."""
MIN_HOLE = 6.0
"""In cells of the logits. Smaller holes are chimneys and skylights."""


def trace(logits: NDArray[np.float32], transform: Affine) -> Shape:
    """Where the logits are positive. `transform` places the corners of their cells on the map."""
    rows, columns = (np.r_[0, np.arange(count) + 0.5, count] for count in logits.shape)
    contours = contour_generator(columns, rows, np.pad(logits, 1, "edge"), fill_type=FillType.OuterOffset)
    matrix = np.array(transform.column_vectors)
    least_hole = MIN_HOLE * abs(transform.determinant)
    parts = []
    for points, offsets in zip(*contours.filled(0, np.inf), strict=True):
        placed = points @ matrix[:2] + matrix[2]
        shell, *holes = (placed[start:end] for start, end in pairwise(offsets))
        parts.append(shapely.Polygon(shell, [hole for hole in holes if shapely.Polygon(hole).area >= least_hole]))
    return main_parts(repaired(shapely.MultiPolygon(parts)))


def repaired(shape: shapely.Geometry) -> shapely.Geometry:
    return shape if shape.is_valid else shapely.make_valid(shape, method="structure", keep_collapsed=False)


def offset(shape: shapely.Geometry, distance: float) -> shapely.Geometry:
    """A buffer that keeps corners. GEOS can return an invalid one, on which the next overlay would fail."""
    return repaired(shape.buffer(distance, join_style="mitre"))


def main_parts(shape: shapely.Geometry) -> Shape:
    """The shape without its specks, or None if it has no area."""
    parts = shapely.get_parts(shape)
    areas = shapely.area(parts)
    return shapely.multipolygons(parts[areas >= MIN_PART * areas.max()]) if areas.any() else None


def without_slivers(shape: shapely.Geometry, width: float) -> Shape:
    """The shape without specks, and without spikes and strips narrower than `width`. It never grows."""
    opened = offset(offset(shape, -width / 2), width / 2 + NOISE / 10)
    return main_parts(shape if opened.covers(shape) else repaired((shape & opened).simplify(NOISE)))
