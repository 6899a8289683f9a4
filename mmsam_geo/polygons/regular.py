"""One traced outline, redrawn with straight walls, sharp corners and smooth curves.

Points are complex numbers, in pixels from the outline's centroid.
"""

import cmath
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from mmsam_geo.polygons.corners import square_wings, vertices, without_chamfers, without_jogs
from mmsam_geo.polygons.edges import EdgeMap
from mmsam_geo.polygons.trace import Shape, main_parts, repaired, without_slivers
from mmsam_geo.polygons.walls import Floats, Points, Prices, Wall, as_pairs, as_points, find_walls

PRICES = {
    "free": Prices(skew=1.1, oblique=1.1, arc=2.0, strictness=1.0, min_oblique=6.0),
    "auto": Prices(skew=1.8, oblique=4.0, arc=6.0, strictness=4.0, min_oblique=14.0),
    "square": Prices(skew=np.inf, oblique=np.inf, arc=np.inf, strictness=1.0, min_oblique=0.0),
}
WALL_PRICE = 0.55
"""Times the square root of the ring's length, as a larger roof has larger wobbles, and over the pixel's size."""
MIN_IOU = 0.75
"""A footprint that strays farther from its outline is fitted again with cheaper walls."""
MIN_WIDTH = 2.0
EDGE_VOTE = 5.0
"""How many times the outline's own vote the pictures have in choosing the axis."""
PROMPT_VOTE = 8.0
"""The same, for a prompt that has a direction of its own."""
EDGE_PULL = 0.5
"""The standard deviation of the distance between a wall and the edge that it belongs on."""
SLOPE_POWER = 1.5
"""A point's weight is the logits' slope there, to this power."""

_BINS = np.exp(2j * np.pi * np.arange(45) / 45)
_AGREEMENT = np.exp(4 * ((_BINS[:, None] / _BINS).real - 1))


@dataclass(frozen=True)
class Evidence:
    """What is known of a building besides its outline."""

    logits: tuple[NDArray[np.float32], Affine] | None = None
    """The mask before its threshold, and the transform of its cells. The fit is closest where they are steepest."""
    edges: EdgeMap | None = None
    """They vote on the axis, and pull each wall onto themselves."""
    prompt: shapely.Geometry | None = None
    """A turned box or an old footprint. Its sides vote on the axis."""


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
    if shape is None or not shape.area:
        return None
    fit = _Fit(complex(as_points(shape.centroid)[0]), resolution, PRICES[corners], evidence or Evidence())
    parts = shapely.get_parts(shape)
    for discount in (1, 1 / 4, 1 / 16):
        drawn = shapely.multipolygons([fit.polygon(part, discount * WALL_PRICE / resolution) for part in parts])
        if len(parts) == 1 and drawn.is_valid and shapely.minimum_clearance(drawn) >= MIN_WIDTH * resolution:
            footprint = drawn
        else:
            footprint = without_slivers(repaired(drawn), MIN_WIDTH * resolution)
        if footprint and _iou(footprint, shape) >= MIN_IOU:
            return footprint
    # Too small or too ragged to show walls.
    return max(
        footprint or shapely.MultiPolygon(), main_parts(shapely.oriented_envelope(shape)), key=partial(_iou, shape)
    )


@dataclass(frozen=True)
class _Fit:
    origin: complex
    pixel: float
    prices: Prices
    evidence: Evidence

    def polygon(self, part: shapely.Polygon, price: float) -> shapely.Polygon:
        """The polygon with each ring redrawn. Courtyards share the axis of the outer walls."""
        axis, rings = None, []
        for boundary in shapely.get_rings(shapely.orient_polygons(part)):
            ring, length = _resampled((as_points(boundary) - self.origin) / self.pixel)
            reach = min(max(len(ring) // 24, 2), 6)
            tangents = np.concatenate([ring[reach:], ring[:reach]]) - np.concatenate([ring[-reach:], ring[:-reach]])
            inwards = 1j * np.exp(1j * np.angle(tangents))
            weights, cut = self._weights(ring) * length / len(ring), self._cut(ring, inwards)
            axis = axis or self._axis(ring, inwards, weights * ~cut)
            walls = find_walls(ring / axis, weights, cut, price * length**0.5, self.prices)
            rings.append(as_pairs(self._on_map(self._ring(ring / axis, walls, axis) * axis)))
        return shapely.polygons(
            shapely.linearrings(rings[0]), [shapely.linearrings(ring) for ring in rings[1:]] or None
        )

    def _ring(self, ring: Points, walls: list[Wall], axis: complex) -> Points:
        kinds = {wall.kind for wall in walls}
        if "arc" not in kinds and len(walls) < (3 if "oblique" in kinds else 4):
            return _rectangle(ring)
        square_wings(walls := without_chamfers(walls))
        straight, drawn = [wall for wall in walls if wall.kind != "arc"], vertices(walls)
        if len(drawn) < 3:
            return _rectangle(ring)
        # Sharp corners add ground to a rounded outline, and all the walls give it back.
        shifts = (_area(drawn) - _area(ring)) / np.abs(np.diff(drawn, append=drawn[0])).sum()
        for wall, shift in zip(straight, self._pulled(straight, shifts, axis).tolist(), strict=True):
            wall.centre += 1j * wall.direction * shift
        return vertices(without_jogs(walls))

    def _on_map(self, points: Points) -> Points:
        return points * self.pixel + self.origin

    def _weights(self, ring: Points) -> Floats:
        """Moving the outline costs more where the logits are steep than where the model is unsure. The mean is 1."""
        if self.evidence.logits is None:
            return np.ones(len(ring))
        (logits, transform), points = self.evidence.logits, self._on_map(ring)
        columns, rows = (points.real - transform.c) / transform.a - 0.5, (points.imag - transform.f) / transform.e - 0.5
        places = np.array([rows, columns])[:, None] + np.array([[0, -1, 1, 0, 0], [0, 0, 0, -1, 1]])[..., None]
        here, north, south, west, east = map_coordinates(logits, places, order=1, mode="nearest")
        weights = (np.hypot(east - west, south - north) + 0.1) ** SLOPE_POWER
        if (clipped := here > 0.5).any() and not clipped.all():  # The prompt drew that part.
            weights[clipped] = weights[~clipped].mean()
        return weights / weights.mean()

    def _cut(self, ring: Points, inwards: Points) -> NDArray[np.bool_]:
        """Which points are at the edge of the data."""
        if self.evidence.edges is None:
            return np.zeros(len(ring), bool)
        return self.evidence.edges.is_void(self._on_map(ring - 4 * inwards))

    def _axis(self, ring: Points, inwards: Points, weights: Floats) -> complex:
        """The unit vector that most of the ring, and most of the edges on and just inside it, run along or across."""
        votes = _votes(inwards, weights)
        if self.evidence.edges is not None:
            step = 1 + len(ring) // 64
            band = ring[::step, None] + inwards[::step, None] * np.array([-2, 0, 2, 4, 7])
            changes = self.evidence.edges.directions(self._on_map(band.ravel()))
            votes += EDGE_VOTE * _votes(changes, np.abs(changes))
        if self.evidence.prompt:
            sides = np.diff(as_points(shapely.get_rings(shapely.get_parts(self.evidence.prompt))[0]))
            votes += PROMPT_VOTE * _votes(sides, np.abs(sides))
        peak = _AGREEMENT[(_AGREEMENT @ np.abs(votes)).argmax()] @ votes
        for _ in range(2):
            peak = np.exp(4 * (_BINS * cmath.exp(-1j * cmath.phase(peak))).real) @ votes
        return cmath.exp(0.25j * cmath.phase(peak))

    def _pulled(self, walls: list[Wall], shift: float, axis: complex) -> Floats:
        """How far inwards each wall moves: by `shift`, and on towards the straight edges near it."""
        if self.evidence.edges is None or not walls:
            return np.full(len(walls), shift)
        centres, runs, lengths = np.array([(w.centre, w.direction, w.length) for w in walls]).T[..., None, None]
        offsets = EDGE_PULL * np.linspace(-2.5, 2.5, 9)
        points = centres + runs * (lengths * np.linspace(-0.4, 0.4, 10)[:, None] + 1j * (offsets + shift))
        points = self._on_map(points * axis)
        contrast = self.evidence.edges.contrast(points, 1j * runs * axis).mean(1)
        contrast[self.evidence.edges.is_void(points[..., 0]).any(1)] = 0  # The edge of the data hides the wall's.
        likelihood = (contrast / (contrast.mean(1, keepdims=True) + 1e-6) + 0.3) ** 2
        likelihood *= np.exp(-0.5 * (offsets / EDGE_PULL) ** 2)
        return shift + likelihood @ offsets / likelihood.sum(1)


def _iou(first: shapely.Geometry, second: shapely.Geometry) -> float:
    shared = (first & second).area
    return float(shared / (first.area + second.area - shared))


def _resampled(ring: Points) -> tuple[Points, float]:
    """Evenly spaced points on a closed ring, from its outermost point, which is a corner if it has any; its length."""
    travelled = np.append(0, np.cumsum(np.abs(np.diff(ring))))
    length, start = float(travelled[-1]), travelled[np.abs(ring).argmax()]
    count = min(max(int(length / 1.5), 24), 1500)
    return np.interp((start + (np.arange(count) + 0.5) * length / count) % length, travelled, ring), length


def _votes(vectors: Points, weights: Floats) -> Points:
    """A histogram of directions, in which a quarter turn makes no difference. Each bin keeps its mean direction."""
    angles = 4 * np.angle(vectors)
    bins = np.rint(angles * len(_BINS) / (2 * np.pi)).astype(np.intp) % len(_BINS)
    x, y = (np.bincount(bins, weights * part(angles), len(_BINS)) for part in (np.cos, np.sin))
    return (x + 1j * y) / (weights.sum() + 1e-12)


def _area(ring: Points) -> float:
    """Positive for an open ring that runs anticlockwise."""
    return float((np.vdot(ring[:-1], ring[1:]) + ring[-1].conjugate() * ring[0]).imag / 2)


def _rectangle(ring: Points) -> Points:
    """A rectangle with the area and proportions of a ring too small to show its walls."""
    width, height = np.ptp(ring.real), np.ptp(ring.imag)
    corners = np.array([-1, 1, 1, -1]) * width + np.array([-1j, -1j, 1j, 1j]) * height
    return ring.mean() + corners / 2 * (abs(_area(ring)) / (width * height or 1)) ** 0.5
