"""A ring as the cheapest chain of square walls, oblique walls and arcs.

Points are complex numbers, in pixels, turned so that the building's axis is the x axis. A wall costs a fixed price,
plus the squared distance from the ring integrated along it. The cheapest chain is a shortest path through the ring's
bends.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray

Points = NDArray[np.complex128]
Floats = NDArray[np.float64]
Kind = Literal["along", "across", "oblique", "arc"]

MIN_RADIUS = 12.0
"""Of a round building. A smaller one cannot be told from a square one that the model rounded."""
MIN_CURVE = 24.0
"""The least radius of a curve in a wall."""
MIN_SWEEP = np.radians(60)
"""A flatter curve is a wall that the model bowed."""
MAX_SKEW = np.radians(9)
MAX_KNOTS = 192
"""Walls start and end at knots. The search is quadratic in their number."""


@dataclass(frozen=True)
class Prices:
    """What a wall costs beside a square one, and how many times its error counts. Infinite forbids that kind."""

    skew: float
    """Of an oblique wall that is nearly square. Under 3, it is cheaper than a wall with a step in it."""
    oblique: float
    arc: float
    strictness: float
    """At more than 1, only a stretch that is cleanly straight or round can be oblique or an arc."""
    min_oblique: float
    """In pixels. A shorter oblique wall is a corner that the model rounded."""


@dataclass(eq=False, slots=True)
class Wall:
    kind: Kind
    points: Points
    """The stretch of the ring that the wall stands for."""
    length: float
    centre: complex
    direction: complex
    """A unit vector, the way the ring runs."""

    def nearest(self, point: complex) -> complex:
        return self.centre + self.direction * ((point - self.centre) / self.direction).real


def as_points(ring: shapely.Geometry) -> Points:
    return shapely.get_coordinates(ring).view(np.complex128)[:, 0]


def as_pairs(points: Points) -> Floats:
    return np.ascontiguousarray(points).view(np.float64).reshape(-1, 2)


def find_walls(ring: Points, weights: Floats, cut: NDArray[np.bool_], price: float, prices: Prices) -> list[Wall]:
    """The walls of a ring of evenly spaced points that starts at a corner.

    `weights` is what each point's error counts. `cut` marks the points at the edge of the data, which crosses a
    building at any angle.
    """
    walls = _walls_from_start(ring, weights, cut, price, prices)
    if len(walls) == 1 or all(wall.kind != "arc" for wall in walls):
        return walls
    # A building with one plain curve is likely to have more, so they become cheap. And the start may have been the
    # middle of a curve, so each new search starts from a break that the last one chose freely.
    prices = replace(prices, arc=min(prices.arc, 1.5), strictness=1.0)
    for _ in range(2):
        start = -sum(len(wall.points) for wall in walls[: len(walls) // 2])
        ring, weights, cut = np.roll(ring, start), np.roll(weights, start), np.roll(cut, start)
        walls = _walls_from_start(ring, weights, cut, price, prices)
    return walls


def _walls_from_start(
    ring: Points, weights: Floats, cut: NDArray[np.bool_], price: float, prices: Prices
) -> list[Wall]:
    knots = _knots(ring)
    x, y = ring.real, ring.imag
    terms = [np.ones_like(x), x, y, x * x, y * y, x * y]
    if curves := prices.arc < np.inf:
        norm = x * x + y * y
        terms += [x * norm, y * norm, norm * norm]
    sums = np.zeros((len(terms), len(ring) + 1))
    np.cumsum(np.array(terms) * weights, 1, out=sums[:, 1:])
    sums = sums[:, knots]
    forwards = knots[:, None] > knots
    moments = (sums[:, :, None] - sums[:, None, :])[:, forwards]
    mass, sx, sy = moments[:3]
    xx, yy, xy = moments[3] - sx * sx / mass, moments[4] - sy * sy / mass, moments[5] - sx * sy / mass
    length = (knots[:, None] - knots)[forwards] * abs(ring[1] - ring[0])
    elongation = np.hypot((xx - yy) / 2, xy)
    errors = (xx + yy) / 2 - elongation
    factors = np.where(np.abs(xy) < np.sin(2 * MAX_SKEW) * elongation, prices.skew, prices.oblique)
    free = np.where(length >= prices.min_oblique, prices.strictness * errors + price * factors, np.inf)
    if cut.any() and prices.oblique < np.inf:
        inland = np.append(0, np.cumsum(~cut))[knots]
        at_edge = (inland[:, None] - inland <= 0.2 * (knots[:, None] - knots))[forwards]
        free = np.where(at_edge & (length >= prices.min_oblique), errors + 1.2 * price, free)
    round_ = np.full(len(free), np.inf)
    if curves:  # A curve among straight walls is more often a wall that the model bowed, so it costs more.
        arcs = prices.strictness * _arc_errors(moments, xx, yy, xy, length)
        round_ = arcs + price * prices.arc * np.where(length == length.max(), 1, 2)
    costs = np.full((4, len(knots), len(knots)), np.inf)
    costs[0][forwards], costs[1][forwards], costs[2][forwards], costs[3][forwards] = (
        yy + price,
        xx + price,
        free,
        round_,
    )
    kinds: tuple[Kind, ...] = ("along", "across", "oblique", "arc")
    return [_wall(kinds[kind], ring[knots[a] : knots[b]], weights[knots[a] : knots[b]]) for kind, a, b in _chain(costs)]


def _wall(kind: Kind, points: Points, weights: Floats) -> Wall:
    centre, run = complex(points @ weights / weights.sum()), complex(points[-1] - points[0])
    direction = {"along": 1 + 0j, "across": 1j}.get(kind) or complex((points - centre) ** 2 @ weights) ** 0.5 or 1 + 0j
    direction /= abs(direction) if (run / direction).real >= 0 else -abs(direction)
    return Wall(kind, points, abs(run) + 1, centre, direction)


def _knots(ring: Points) -> NDArray[np.intp]:
    """The indices at which the ring bends, with a few between, where a staircase could step."""
    count = len(ring)
    line = shapely.linestrings(np.append(ring.real, ring[0].real), np.append(ring.imag, ring[0].imag), range(count + 1))
    tolerance = 0.6
    while (
        len(bends := shapely.get_coordinates(line.simplify(tolerance, preserve_topology=False), include_z=True))
        > MAX_KNOTS
    ):
        tolerance *= 1.5
    return np.union1d(bends[:, 2].astype(np.intp), np.arange(13) * count // 12)


def _arc_errors(moments: Floats, xx: Floats, yy: Floats, xy: Floats, length: Floats) -> Floats:
    """What each stretch leaves over from Kåsa's circle fit; infinite where that circle is no curved wall."""
    mass, sx, sy = moments[:3]
    norm = (moments[3] + moments[4]) / mass
    xn, yn, nn = moments[6] - sx * norm, moments[7] - sy * norm, moments[8] - mass * norm**2
    with np.errstate(all="ignore"):
        a, b = np.array([yy * xn - xy * yn, xx * yn - xy * xn]) / (xx * yy - xy * xy)
        squared_radius = (a * a + b * b) / 4 + norm - (a * sx + b * sy) / mass
        errors = np.abs(nn - a * xn - b * yn) / (4 * squared_radius)
    least = np.where(length == length.max(), MIN_RADIUS, MIN_CURVE)
    return np.where((squared_radius >= least**2) & (length**2 >= MIN_SWEEP**2 * squared_radius), errors, np.inf)


def _chain(costs: Floats) -> list[tuple[int, int, int]]:
    """Kind, start and end of each wall on the cheapest way from the first knot to the last.

    `costs` is (kind, end, start). Walls along and across the axis must alternate, so a step pays for both its walls.
    """
    free, count = costs[2:].min(0), costs.shape[1]
    totals = np.full((3, count), np.inf)
    totals[:, 0] = 0
    along, across, other = totals
    for _ in range(count):
        before = totals.copy()
        np.minimum(along, (costs[0] + np.minimum(across, other)).min(1), out=along)
        np.minimum(across, (costs[1] + np.minimum(along, other)).min(1), out=across)
        np.minimum(other, (free + totals.min(0)).min(1), out=other)
        if (before == totals).all():
            break
    chain, end, kind = [], count - 1, int(totals[:, -1].argmin())
    while end:
        options = totals + (costs[kind, end] if kind < 2 else free[end])
        if kind < 2:
            options[kind] = np.inf
        previous, start = divmod(int(options.argmin()), count)
        chain.append((kind if kind < 2 else 2 + int(costs[2:, end, start].argmin()), start, end))
        kind, end = previous, start
    return chain[::-1]
