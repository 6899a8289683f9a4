"""One traced outline, redrawn with straight walls, sharp corners and smooth curves."""

import numpy as np
import shapely

from mmsam_geo.polygons.corners import fitted_axis, vertices
from mmsam_geo.polygons.slivers import without_slivers
from mmsam_geo.polygons.trace import main_parts, repaired
from mmsam_geo.polygons.walls import Points, as_pairs, as_points, find_walls, main_axis, started_at

WALL_PRICE = 2.5
"""Times the square root of the ring's length in pixels, since a larger roof is traced with larger wobbles."""
MIN_IOU = 0.8
ATTEMPTS = ((1, 0.96), (1 / 5, MIN_IOU), (1 / 16, MIN_IOU))
"""Ever cheaper walls, each with the IoU that the footprint must then have with its outline."""
MIN_WIDTH = 2.0
"""In pixels: half a cell of the logits."""


def regularise(shape: shapely.MultiPolygon | None, resolution: float) -> shapely.MultiPolygon | None:
    """The footprint of a valid outline that was traced on pixels of size `resolution`. None only if it has no area."""
    if shape is None or not shape.area:
        return None
    origin = shapely.get_coordinates(shape.centroid)
    outline = shapely.transform(shape, lambda xy: (xy - origin) / resolution)
    for discount, least_iou in ATTEMPTS:
        parts = [_redraw(part, discount * WALL_PRICE) for part in shapely.get_parts(outline)]
        drawn = repaired(shapely.transform(shapely.multipolygons(parts), lambda xy: xy * resolution + origin))
        footprint = without_slivers(drawn, MIN_WIDTH * resolution)
        if footprint and _iou(footprint, shape) >= least_iou:
            return footprint
    simple = main_parts(repaired(shape.simplify(resolution / 2)))
    return simple if simple and _iou(simple, shape) >= MIN_IOU else shape


def _redraw(part: shapely.Polygon, price: float) -> shapely.Polygon:
    """The polygon with each ring redrawn. Courtyards share the axis of the outer walls."""
    rings = [_from_a_corner(ring) for ring in shapely.get_rings(part)]
    axis, drawn = main_axis(rings[0]), []
    for ring in rings:
        walls = find_walls(ring, axis, price * np.abs(np.diff(ring)).sum() ** 0.5)
        if ring is rings[0]:
            axis = fitted_axis(walls, axis)
        corners = as_pairs(np.array(vertices(walls, axis)))
        is_ring = len(corners) >= 3 and (len(walls) >= 3 or any(wall.kind == "arc" for wall in walls))
        drawn.append(corners if is_ring else as_pairs(_rectangle(ring, axis)))
    return shapely.Polygon(drawn[0], drawn[1:])


def _from_a_corner(ring: shapely.LinearRing) -> Points:
    """The ring, starting at its outermost point, which is a corner unless it is on a curve."""
    points = as_points(ring)
    points = points[1:][np.abs(np.diff(points)) > 0]
    return started_at(points, int(np.abs(points - as_points(ring.centroid)).argmax()))


def _rectangle(ring: Points, axis: complex) -> Points:
    """A rectangle with the area and proportions of a ring too small to show its walls."""
    turned = shapely.Polygon(as_pairs(ring / axis))
    box, centre = turned.envelope, as_points(turned.centroid)
    return (centre + (as_points(box) - as_points(box.centroid)) * (turned.area / box.area) ** 0.5) * axis


def _iou(first: shapely.Geometry, second: shapely.Geometry) -> float:
    shared = (first & second).area
    return float(shared / (first.area + second.area - shared))
