"""From traced outlines to footprints: `regularise` draws each alone, and `separate` fits neighbours together."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.polygons.blocks import GAP, STREET, join_walls
from mmsam_geo.polygons.evidence import Evidence
from mmsam_geo.polygons.overlaps import (
    MIN_WIDTH,
    NESTED,
    SAME_BUILDING,
    close_gaps,
    cut_overlaps,
    overlapping,
    share_vertices,
)
from mmsam_geo.polygons.regular import PRICES, regularise, regularise_all
from mmsam_geo.polygons.trace import NOISE, Shape, repaired, without_slivers
from mmsam_geo.polygons.walls import Floats, Indices, Points, Shapes

__all__ = ["CORNERS", "STREET", "Evidence", "Shape", "finish", "reach", "regularise", "regularise_all", "separate"]

MULTIPOLYGON = shapely.GeometryType.MULTIPOLYGON
CORNERS = tuple(PRICES)
MAX_GROWTH = 6.0
"""In pixels. No corner ends farther outside the shape that `separate` was given."""


def reach(resolution: float) -> float:
    """In metres. Shapes that are farther apart cannot meet in `separate`, so they may be given to it separately."""
    return 2 * (GAP + MAX_GROWTH * resolution)


def finish(shapes: Sequence[Shape], scores: Sequence[float], resolution: float, corners: str = "auto") -> list[Shape]:
    """`regularise` each outline, then `separate` them. The arguments are theirs."""
    regular = regularise_all(shapes, resolution, corners, [Evidence()] * len(shapes))
    return separate(regular, scores, resolution=resolution, corners=corners)


def separate(
    shapes: Sequence[Shape],
    scores: Sequence[float],
    *,
    resolution: float = 0.2,
    corners: str = "auto",
    fixed: Sequence[shapely.Geometry] = (),
    nearby: Sequence[Shape] = (),
    roofed: Sequence[tuple[float, float]] = (),
) -> list[Shape]:
    """Footprints that share directions and party walls, with the same vertices on both sides and no overlap.

    The order of the shapes makes no difference. Only duplicates still overlap: a building that was given twice, and
    one of which the others would leave nothing.

    Args:
        shapes: Valid shapes from `regularise`, in metres.
        scores: One for each shape. Of two copies of one building, both get the shape with the higher score.
        resolution: The size of the pixels that they were traced on, in metres.
        corners: "free" leaves each building its own direction, and "square" lets no party wall skew a corner.
        fixed: Outlines that already exist. The shapes meet them, and they stay as they are.
        nearby: Other shapes within `STREET`, which only have a say in directions.
        roofed: The middles, as x, y, of the walls beyond which a roof goes on. They meet walls up to 5 pixels away.

    Returns:
        A footprint for each shape, in the same order, or None where it was None.
    """
    given = np.array([*shapes, *fixed], object)
    for index in np.flatnonzero(
        (shapely.get_type_id(given) != MULTIPOLYGON) | shapely.has_z(given) | ~shapely.is_valid(given)
    ):
        given[index] = _multipolygon(given[index])
    ranks = np.append(np.nan_to_num(np.array(scores, float)), np.full(len(fixed), -np.inf))
    order = np.flatnonzero(shapely.area(given) > 0)
    order = order[np.lexsort((shapely.area(given[order]), *shapely.bounds(given[order]).T))]
    results: list[Shape] = [None] * len(given)
    if (order < len(shapes)).any():
        context = np.array([shape for shape in nearby if shape], object)
        footprints = _partition(
            given[order], ranks[order], context, np.array([complex(*xy) for xy in roofed]), resolution, corners
        )
        for row, footprint in zip(order.tolist(), footprints, strict=True):
            results[row] = footprint
    return results[: len(shapes)]


def _multipolygon(outline: shapely.Geometry | None) -> Shape:
    """The polygons of any geometry, valid and flat."""
    parts = shapely.get_parts(shapely.get_parts(repaired(shapely.force_2d(outline)))) if outline else []
    return shapely.MultiPolygon([part for part in parts if part.area])


def _partition(shapes: Shapes, scores: Floats, nearby: Shapes, roofed: Points, pixel: float, corners: str) -> Shapes:
    """Fixed shapes have a score of minus infinity."""
    original, redundant = _duplicates(shapes, scores)
    before, fixed = shapes[~redundant], scores[~redundant] == -np.inf
    joined = join_walls(before, fixed, np.concatenate([nearby, shapes[redundant]]), roofed, pixel, corners)
    cut = cut_overlaps(np.where(fixed, before, _checked(joined, before, pixel)), fixed)
    left = ~shapely.is_missing(cut)
    results = shapes.copy()
    results[np.flatnonzero(~redundant)[left]] = share_vertices(close_gaps(cut[left], fixed[left]), fixed[left])
    return results[original]


def _duplicates(shapes: Shapes, scores: Floats) -> tuple[Indices, NDArray[np.bool_]]:
    """For each shape, the best copy of its building; and which shapes are lesser copies, or blocks of other shapes."""
    own, areas = np.arange(len(shapes)), shapely.area(shapes)
    first, second, shared = overlapping(shapes)
    same = shared >= SAME_BUILDING * (areas[first] + areas[second] - shared)
    original = own.copy()
    for one, other in zip(first[same], second[same], strict=True):
        stays, goes = (other, one) if scores[other] > scores[one] else (one, other)
        if scores[stays] > -np.inf and original[stays] == stays:
            original[goes] = stays
    while (original != original[original]).any():
        original = original[original]
    small, large = np.where(areas[first] < areas[second], [first, second], [second, first])
    inside = (original[small] == small) & ~same & (shared > NESTED * areas[small])
    blocks = (np.bincount(large, shared * inside, len(shapes)) > SAME_BUILDING * areas) & (scores > -np.inf)
    return original, (original != own) | blocks


def _checked(joined: Shapes, before: Shapes, pixel: float) -> Shapes:
    """The joined shapes, mended where walls have passed each other, or as before where they have changed too much."""
    valid = shapely.is_valid(joined)
    joined[valid] = shapely.simplify(joined[valid], NOISE)
    thin = shapely.minimum_clearance(joined) < np.minimum(MIN_WIDTH, shapely.minimum_clearance(before) / 2)
    for index in np.flatnonzero(~valid | thin):
        joined[index] = without_slivers(repaired(joined[index]), MIN_WIDTH) or before[index]
    for index in np.flatnonzero(shapely.get_type_id(joined) != MULTIPOLYGON):
        joined[index] = shapely.multipolygons(joined[index : index + 1])
    points, owner = shapely.get_coordinates(joined, return_index=True)
    strayed = owner[~shapely.dwithin(before[owner], shapely.points(points), GAP + MAX_GROWTH * pixel)]
    changed = (shapely.area(joined) < 0.4 * shapely.area(before)) | np.isin(np.arange(len(joined)), strayed)
    return np.where(changed, before, joined)
