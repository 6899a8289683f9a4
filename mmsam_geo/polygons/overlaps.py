"""Ground that two footprints claim, and vertices that they have in common."""

import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.polygons.blocks import GAP, Walls, near_pairs
from mmsam_geo.polygons.trace import NOISE, Shape, main_parts, offset, repaired, without_slivers
from mmsam_geo.polygons.walls import Indices, Shapes, as_pairs, as_points

SAME_BUILDING = 0.8
"""From this IoU, two shapes are one building prompted twice. Cutting either would leave only a rim."""
DEEP = 0.25
"""An overlap of this share of the smaller shape is divided. A lesser one goes to one side whole."""
NESTED = 0.8
"""A shape with this share of its area inside a larger one is cut out of that one."""
UNEQUAL = 1.5
"""A shape this many times as large as another gives up all of a deep overlap, as a large outline strays farther."""
MIN_WIDTH = 0.6
"""In metres. A cut leaves no narrower strip, unless the shape itself is about as thin."""
MAX_WEDGE = 1.0
"""In metres. A narrower gap beside a wall that is shared with a fixed outline is filled."""
SNAP = 0.002
"""In metres. Vertices this close are one, and a vertex this close to a neighbour's wall is on it."""
SPECK = SNAP**2 / 4
"""A smaller overlap is rounding, which sharing the vertices removes."""


def overlapping(shapes: Shapes) -> tuple[Indices, Indices, NDArray[np.float64]]:
    """The pairs that share ground, the lower index first, and the area that each pair shares."""
    first, second = near_pairs(shapes, shapes, 0)
    first, second = first[first < second], second[first < second]
    areas = shapely.area(shapely.intersection(shapes[first], shapes[second]))
    return first[areas > SPECK], second[areas > SPECK], areas[areas > SPECK]


def cut_overlaps(shapes: Shapes, fixed: NDArray[np.bool_]) -> Shapes:
    """The shapes with no ground in common. One of which the others would leave nothing becomes None."""
    shapes = shapes.copy()
    first, second, shared = overlapping(shapes)
    # The deepest go first: what they leave may no longer overlap the rest.
    order = np.argsort(-(shared / np.minimum(*shapely.area([shapes[first], shapes[second]]))).round(6), kind="stable")
    for one, other in zip(first[order], second[order], strict=True):
        if (fixed[one] and fixed[other]) or not (shapes[one] and shapes[other]):
            continue
        small, large = (one, other) if shapes[one].area <= shapes[other].area else (other, one)
        unequal = shapes[large].area > UNEQUAL * shapes[small].area
        if not (fixed[one] or fixed[other] or unequal):
            shapes[small], shapes[large] = _divided(shapes[small], shapes[large])
        rests = {small: shapes[small] - shapes[large], large: shapes[large] - shapes[small]}
        if fixed[small] or fixed[large]:
            loser = large if fixed[small] else small
        elif rests[small].area < (1 - (DEEP if unequal else NESTED)) * shapes[small].area:
            loser = large
        else:  # A corner that pokes through a straight wall gives way, as that makes the fewest new corners.
            added = shapely.get_num_coordinates([rests[large], shapes[large], rests[small], shapes[small]])
            loser = large if added[0] - added[1] <= added[2] - added[3] else small
        if shapes[loser].area - rests[loser].area > SPECK:
            shapes[loser] = _trimmed(shapes[loser], shapes[small + large - loser])
    return shapes


def _divided(small: shapely.MultiPolygon, large: shapely.MultiPolygon) -> tuple[Shape, Shape]:
    """Both shapes, with a deep overlap divided by one straight wall through its middle.

    The wall runs along or across one of their longest walls, whichever crosses the two by the shortest way.
    """
    shared, both = small & large, small | large
    if not DEEP * small.area < shared.area < NESTED * small.area:
        return small, large
    middle, first, second = (as_points(shape.centroid)[0] for shape in (shared, small - large, large - small))
    walls = Walls(np.array([small, large]))
    normals = (walls.direction[np.argsort(-walls.length)[:6], None] * 1j ** np.arange(4)).ravel() * both.length
    lines = shapely.linestrings(as_pairs(middle + normals[:, None] * [-1j, 1j]).reshape(-1, 2, 2))
    facing = np.maximum(np.cos(np.angle((second - first) / normals)), 1e-3)
    normal = normals[(shapely.length(shapely.intersection(lines, both)) / facing**2).argmin()]
    sides = [shapely.Polygon(as_pairs(middle + way * np.array([-1j, 1 - 1j, 1 + 1j, 1j]))) for way in (normal, -normal)]
    rim = offset(shared, NOISE / 10)
    halves = [_trimmed(shape, rim & side) for shape, side in zip((small, large), sides, strict=True)]
    return (halves[0], halves[1]) if all(halves) else (small, large)


def _trimmed(shape: shapely.MultiPolygon, other: shapely.Geometry) -> Shape:
    return without_slivers(repaired((shape - other).simplify(NOISE)), min(MIN_WIDTH, shape.area / shape.length))


def close_gaps(shapes: Shapes, fixed: NDArray[np.bool_]) -> Shapes:
    """The shapes, grown across the narrow gaps that a kink or a skew in a fixed neighbour's wall has left."""
    shapes = shapes.copy()
    new, old = np.flatnonzero(~fixed), np.flatnonzero(fixed)
    first, second = near_pairs(shapes[new], shapes[old], GAP)
    tree = shapely.STRtree(shapes)
    for index, neighbour in zip(new[first], old[second], strict=True):
        shape, both = shapes[index], shapes[index] | shapes[neighbour]
        joined = (shape.boundary & offset(shapes[neighbour], SNAP)).length > MAX_WEDGE
        width = MAX_WEDGE if joined else GAP
        gaps = shapely.get_parts(offset(offset(both, width / 2), -width / 2 - NOISE / 10) - both)
        gaps = gaps[
            (shapely.area(gaps) > 10 * NOISE)
            & shapely.dwithin(gaps, shape, NOISE)
            & shapely.dwithin(gaps, shapes[neighbour], NOISE)
        ]
        if len(gaps):
            filling = offset(shapely.multipolygons(gaps), NOISE / 5)
            others = np.setdiff1d(tree.query(filling, "dwithin", GAP), [index])
            shapes[index] = _trimmed(shape | filling, shapely.union_all(shapes[others])) or shape
    return shapes


def share_vertices(shapes: Shapes, fixed: NDArray[np.bool_] | None = None) -> Shapes:
    """The shapes with the same vertices on both sides of each shared wall, so that no projection can part them."""
    walls, fixed = Walls(shapes), np.zeros(len(shapes), bool) if fixed is None else fixed
    order = np.argsort(~fixed[walls.owner], kind="stable")
    corners = shapely.points(as_pairs(walls.start[order]))
    near, leaders = shapely.STRtree(corners).query(corners, "dwithin", SNAP), np.arange(len(order))
    while (leaders[near[0]] != leaders[near[1]]).any():
        np.minimum.at(leaders, near[0], leaders[near[1]])
    vertices = walls.start.copy()
    vertices[order] = walls.start[order[leaders]]

    vertex, wall = near_pairs(shapely.points(as_pairs(vertices)), walls.lines(), SNAP)
    along = ((vertices[vertex] - walls.start[wall]) / walls.direction[wall]).real
    inside = (walls.owner[vertex] != walls.owner[wall]) & (along > SNAP) & (along < walls.length[wall] - SNAP)
    points = np.append(vertices, vertices[vertex[inside]])
    places = np.append(np.arange(len(vertices)), wall[inside])
    order = np.lexsort((np.append(np.zeros(len(vertices)), along[inside]), places))
    noded = walls.shapes(points[order], places[order])
    for index in np.flatnonzero(~shapely.is_valid(noded)):
        noded[index] = main_parts(repaired(noded[index])) or shapes[index]
    return np.where(fixed, shapes, shapely.remove_repeated_points(noded))
