"""Neighbours that claim the same ground."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely

from mmsam_geo.polygons.slivers import without_slivers
from mmsam_geo.polygons.trace import offset

SAME_BUILDING = 0.8
"""From this IoU, two shapes are one building prompted twice. Cutting either would leave only a rim."""
NESTED = 0.5
"""A shape with this share of its area inside a larger one is cut out of that one, whatever their scores."""
MIN_WIDTH = 0.6
"""In metres. A cut leaves no narrower strip, unless the shape itself is about as thin."""
CLEARANCE = 0.001
"""In metres. A cut leaves this gap, so that rounding and reprojection bring no overlap back."""


def separate(
    shapes: Sequence[shapely.MultiPolygon | None], scores: Sequence[float]
) -> list[shapely.MultiPolygon | None]:
    """Valid shapes in metres, in the same order, with shared ground left to the one that has the higher score.

    A result depends only on the shapes that directly overlap it, and not on their order. Two copies of one building
    both stay whole, as does a shape of which others would leave nothing.
    """
    results = list(shapes)
    for loser, winners in _winners(shapes, scores).items():
        rest = shapes[loser]
        for winner in sorted(winners, key=shapely.to_wkb):
            rest = shapely.difference(rest, offset(winner, CLEARANCE))
        half_width = shapely.area(shapes[loser]) / shapely.length(shapes[loser])
        results[loser] = without_slivers(rest, min(MIN_WIDTH, half_width)) or shapes[loser]
    return results


def _winners(
    shapes: Sequence[shapely.MultiPolygon | None], scores: Sequence[float]
) -> dict[int, list[shapely.MultiPolygon]]:
    """For each shape that must give way, the shapes that it gives way to."""
    tree = shapely.STRtree(shapes)
    geometries, areas, ranks = tree.geometries, shapely.area(tree.geometries), np.nan_to_num(scores, nan=-np.inf)
    pairs = tree.query(geometries, "intersects")
    winners = defaultdict(list)
    for pair in pairs.T[pairs[0] < pairs[1]].tolist():
        small, large = sorted(pair, key=lambda index: (areas[index], geometries[index].wkb))
        shared = (geometries[small] & geometries[large]).area
        if 0 < shared < SAME_BUILDING * (areas[small] + areas[large] - shared):
            small_wins = shared >= NESTED * areas[small] or ranks[small] >= ranks[large]
            winner, loser = (small, large) if small_wins else (large, small)
            winners[loser].append(geometries[winner])
    return winners
