"""Traced outlines, each redrawn on its own with straight walls, sharp corners and smooth curves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from mmsam_geo.polygons.corners import square_wings, vertices, without_chamfers, without_jogs
from mmsam_geo.polygons.evidence import Evidence, batches, find_axes, pull_onto_edges, sureness, visibility
from mmsam_geo.polygons.rings import Rings
from mmsam_geo.polygons.trace import Shape, repaired, without_slivers
from mmsam_geo.polygons.walls import Floats, Points, Prices, Samples, Shapes, Wall, find_walls

PRICES = {
    "free": Prices(skew=1.1, oblique=1.1, arc=2.0, strictness=1.0, min_oblique=6.0),
    "auto": Prices(skew=1.8, oblique=4.0, arc=6.0, strictness=4.0, min_oblique=14.0),
    "square": Prices(skew=np.inf, oblique=np.inf, arc=np.inf, strictness=1.0, min_oblique=0.0),
}
WALL_PRICE = 0.25
"""Times the square root of the ring's length in pixels, as a larger roof has larger wobbles.

It is divided by the pixel's size to the power of 1.5, as finer pixels show details that no mapper draws.
"""
FINE, COARSE = 0.2, 0.3
"""Sizes of pixels, in metres. Beyond the coarse one, a wall gets no cheaper."""
MIN_IOU = 0.75
"""A footprint that strays farther from its outline is fitted again with cheaper walls."""
MIN_WIDTH = 2.0
"""In pixels."""


def regularise(shape: Shape, resolution: float, corners: str = "auto", evidence: Evidence | None = None) -> Shape:
    """The footprint of one outline, whatever its neighbours.

    Args:
        shape: A valid outline, in metres.
        resolution: The size of the pixels that it was traced on, in metres.
        corners: "free", "auto" or "square".
        evidence: The logits, the pictures and the prompt that the outline came from.

    Returns:
        A valid footprint, or None if the outline has no area.
    """
    return regularise_all([shape], resolution, corners, [evidence or Evidence()])[0]


def regularise_all(
    shapes: Sequence[Shape], resolution: float, corners: str, evidence: Sequence[Evidence]
) -> list[Shape]:
    """`regularise` for each shape, with its own evidence. Many take little longer than one."""
    outlines, footprints = np.array(shapes, object), np.full(len(shapes), None, object)
    # Coarse pixels make steps cheap, but they show a slight skew no better, so that keeps its price.
    coarseness = min(max(resolution, FINE), COARSE) / FINE
    prices = replace(PRICES[corners], skew=1 + (PRICES[corners].skew - 1) * coarseness**1.5)
    for _, batch in batches(shapes, evidence):
        footprints[batch] = _footprints(outlines[batch], resolution, prices, [evidence[i] for i in batch])
    return footprints.tolist()


def _footprints(
    outlines: Shapes, pixel: float, prices: Prices, evidence: list[Evidence], discount: float = 1
) -> Shapes:
    rings = Rings(outlines, pixel)
    drawn = _drawn(rings, discount * WALL_PRICE * np.sqrt(rings.lengths / min(pixel, COARSE) ** 3), prices, evidence)
    sound = shapely.is_valid(drawn) & (shapely.get_num_geometries(drawn) == 1)
    for index in np.flatnonzero(~sound | (shapely.minimum_clearance(drawn) < MIN_WIDTH * pixel)):
        drawn[index] = without_slivers(repaired(drawn[index]), MIN_WIDTH * pixel)
    if len(strayed := np.flatnonzero(~(_iou(drawn, outlines) >= MIN_IOU))):
        if discount > 0.1:
            drawn[strayed] = _footprints(outlines[strayed], pixel, prices, [evidence[i] for i in strayed], discount / 4)
        else:  # Too small or too ragged to show walls.
            boxes = shapely.multipolygons(shapely.oriented_envelope(outlines[strayed])[:, None])
            better = _iou(drawn[strayed], outlines[strayed]) >= _iou(boxes, outlines[strayed])
            drawn[strayed] = np.where(better, drawn[strayed], boxes)
    return drawn


def _drawn(rings: Rings, price: Floats, prices: Prices, evidence: list[Evidence]) -> Shapes:
    """The outlines with each ring redrawn. They may be invalid. All the evidence has the same edges."""
    edges, weights = evidence[0].edges, sureness(rings, evidence)
    cut = edges.is_void(rings.beside(-4)) if edges else np.zeros(len(weights), bool)
    axes = find_axes(rings, weights * ~cut, edges, evidence)
    turned = rings.points / axes[rings.owner]
    if edges and edges.has_heights and not edges.has_photo:  # A photo may show a wall that the heights do not.
        weights = weights * visibility(rings, edges)
    found = list(map(_tidied, find_walls(Samples(turned, weights * rings.spacing, cut), rings.counts, price, prices)))
    straight = [(ring, wall) for ring, walls in enumerate(found) for wall in walls if wall.kind != "arc"]
    if edges and straight:
        pull_onto_edges(straight, rings, axes, edges)
    corners = [vertices(without_jogs(walls)) for walls in found]
    for ring in [ring for ring, own in enumerate(corners) if len(own) < 3]:
        corners[ring] = _rectangle(turned[rings.starts[ring] :][: rings.counts[ring]])
    return rings.shapes(corners, axes)


def _tidied(walls: list[Wall]) -> list[Wall]:
    """The walls without chamfers, and with square wings; none, if they are too few for a ring."""
    kinds = {wall.kind for wall in walls}
    if "arc" not in kinds and len(walls) < (3 if "oblique" in kinds else 4):
        return []
    square_wings(walls := without_chamfers(walls))
    return walls


def _iou(first: Shapes, second: Shapes) -> Floats:
    shared = shapely.area(shapely.intersection(first, second))
    return np.asarray(shared / (shapely.area(first) + shapely.area(second) - shared))


def _rectangle(ring: Points) -> list[complex]:
    """A rectangle with the area and proportions of a ring too small to show its walls."""
    width, height, area = np.ptp(ring.real), np.ptp(ring.imag), np.vdot(ring, np.roll(ring, -1)).imag / 2
    corners = np.array([-1, 1, 1, -1]) * width + np.array([-1j, -1j, 1j, 1j]) * height
    return list(ring.mean() + corners / 2 * (abs(area) / (width * height or 1)) ** 0.5)
