"""A ring as the cheapest chain of square walls, oblique walls and arcs.

Points are complex numbers, in pixels, turned so that the building's axis is the x axis. A wall costs a fixed price,
plus the squared distance from the ring integrated along it. The cheapest chain is a shortest path through the ring's
bends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

Points = NDArray[np.complex128]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Shapes = NDArray[np.object_]
Kind = Literal["along", "across", "oblique", "arc"]

MIN_RADIUS = 12.0
"""Of a round building. A smaller one cannot be told from a square one that the model rounded."""
MIN_CURVE = 24.0
"""The least radius of a curve in a wall."""
MIN_SWEEP = np.radians(60)
"""A flatter curve is a wall that the model bowed."""
MAX_SKEW = np.radians(12)
"""An oblique wall this close to square is only skewed, and costs less."""
MAX_KNOTS = 192
"""Walls start and end at knots. The search is quadratic in their number."""
MAX_STRETCHES = 16_000
"""Of the rings that are searched together. A stretch is the part of a ring between any two knots."""
KINDS: tuple[Kind, ...] = ("along", "across", "oblique", "arc")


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
    start: complex
    end: complex
    """The ends of the stretch of the ring that the wall stands for."""
    length: float
    centre: complex
    direction: complex
    """A unit vector, the way the ring runs."""
    points: Points | None = None
    """The whole stretch, for an arc."""

    def nearest(self, point: complex) -> complex:
        return self.centre + self.direction * ((point - self.centre) / self.direction).real


class Samples(NamedTuple):
    """The evenly spaced points of some rings, one ring after the other."""

    points: Points
    weights: Floats
    """What each point's error counts."""
    cut: NDArray[np.bool_]
    """Which points are at the edge of the data, which crosses a building at any angle."""


def as_points(ring: shapely.Geometry | Shapes) -> Points:
    return shapely.get_coordinates(ring).view(np.complex128)[:, 0]


def as_pairs(points: Points) -> Floats:
    return np.ascontiguousarray(points).view(np.float64).reshape(-1, 2)


def find_walls(samples: Samples, counts: Indices, price: Floats, prices: Prices) -> list[list[Wall]]:
    """The walls of rings that start at a corner. Each ring has a count of points, and a price for a square wall."""
    walls, middles = _walls_from_start(samples, counts, price, prices)
    curved = [ring for ring, own in enumerate(walls) if len(own) > 1 and any(wall.kind == "arc" for wall in own)]
    if not curved:
        return walls
    # A building with one plain curve is likely to have more, so they become cheap. And the start may have been the
    # middle of a curve, so each new search starts from a break that the last one chose freely.
    prices = replace(prices, arc=min(prices.arc, 1.5), strictness=1.0)
    rings = np.split(np.arange(counts.sum()), np.cumsum(counts))
    rings, middles = [rings[ring] for ring in curved], [middles[ring] for ring in curved]
    for _ in range(2):
        rings = [np.roll(ring, -middle) for ring, middle in zip(rings, middles, strict=True)]
        order = np.concatenate(rings)
        again, middles = _walls_from_start(
            Samples(*(own[order] for own in samples)), counts[curved], price[curved], prices
        )
    for ring, own in zip(curved, again, strict=True):
        walls[ring] = own
    return walls


def _walls_from_start(
    samples: Samples, counts: Indices, price: Floats, prices: Prices
) -> tuple[list[list[Wall]], list[int]]:
    """Each ring's walls, and the point of the ring at which the middle one starts."""
    points, weights = samples.points, samples.weights
    knots, sizes = _knots(points, counts, np.clip(0.09 * np.sqrt(price), 0.4, 1))
    x, y, norm = points.real, points.imag, np.abs(points) ** 2
    terms = np.array([np.ones_like(x), x, y, x * x, y * y, x * y, x * norm, y * norm, norm * norm]) * weights
    between = np.add.reduceat(np.vstack([terms, np.ones_like(x), samples.cut]), knots, 1)
    between, knots = np.pad(between, ((0, 0), (0, 1))), np.append(knots, len(points))
    first = np.cumsum(sizes) - sizes
    spacing = np.abs(points[knots[first] + 1] - points[knots[first]])
    chains: list[list[tuple[int, int, int]]] = [[] for _ in counts]
    for group in _like_sized(sizes):
        # Every ring is padded to the longest. The sums run from its own first knot, which keeps them exact.
        steps = np.arange(sizes[group].max())[:, None]
        sums = np.zeros((len(between), len(steps) + 1, len(group)))
        np.cumsum(between[:, np.where(steps < sizes[group], first[group] + steps, -1)], 1, out=sums[:, 1:])
        costs = _costs(sums, counts[group], spacing[group], price[group], prices)
        for ring, chain in zip(group.tolist(), _chains(costs, sizes[group]), strict=True):
            chains[ring] = chain
    kinds, starts, ends = np.array([wall for chain in chains for wall in chain]).T
    offsets = np.repeat(first, [len(chain) for chain in chains])
    found = iter(_walls(samples, kinds, knots[starts + offsets], knots[ends + offsets]))
    middles = knots[first + [chain[len(chain) // 2][1] for chain in chains]] - knots[first]
    return [list(islice(found, len(chain))) for chain in chains], middles.tolist()


def _like_sized(sizes: Indices) -> Iterator[Indices]:
    """Groups of rings that waste little on padding, and whose stretches fit in the processor's cache."""
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        pairs = sizes[order] ** 2 // 2
        padding = np.cumsum(pairs[0] - pairs)
        count = max(1, min(np.searchsorted(padding, MAX_STRETCHES // 4), MAX_STRETCHES // pairs[0]))
        yield order[:count]
        order = order[count:]


def _knots(points: Points, counts: Indices, tolerance: Floats) -> tuple[Indices, Indices]:
    """The points at which the rings bend, with a few between, where a staircase could step; how many each ring has."""
    ends = np.cumsum(counts)
    closed = np.insert(np.arange(len(points)), ends, ends - counts)
    ring = np.repeat(np.arange(len(counts)), counts + 1)
    lines = shapely.linestrings(points.real[closed], points.imag[closed], closed, indices=ring)
    bends = shapely.simplify(lines, tolerance, preserve_topology=False)
    while (many := shapely.get_num_coordinates(bends) > MAX_KNOTS).any():
        tolerance = 1.5 * tolerance
        bends[many] = shapely.simplify(lines[many], tolerance[many], preserve_topology=False)
    is_knot = np.zeros(len(points), bool)
    is_knot[shapely.get_coordinates(bends, include_z=True)[:, 2].astype(np.intp)] = True
    is_knot[(ends - counts)[:, None] + np.arange(12) * counts[:, None] // 12] = True
    return np.flatnonzero(is_knot), np.add.reduceat(is_knot, ends - counts, dtype=np.intp)


def _costs(sums: Floats, counts: Indices, spacing: Floats, price: Floats, prices: Prices) -> Floats:
    """The cost of each kind of wall, (kind, stretch, ring), from the running sums, (term, knot, ring).

    The stretches are in the order of their ends, then of their starts.
    """
    ends, starts = _stretches(sums.shape[1])
    moments = sums.take(ends, 1)
    moments -= sums.take(starts, 1)
    mass, sx, sy, count, cut = moments[0] + 1e-12, moments[1], moments[2], moments[9], moments[10]
    xx, yy, xy = moments[3] - sx * sx / mass, moments[4] - sy * sy / mass, moments[5] - sx * sy / mass
    costs = np.full((len(KINDS), *mass.shape), np.inf)
    costs[0], costs[1] = yy + price, xx + price
    length = count * spacing
    if prices.oblique < np.inf:
        elongation = np.sqrt(((xx - yy) / 2) ** 2 + xy * xy)
        errors = (xx + yy) / 2 - elongation
        factors = np.where(np.abs(xy) < np.sin(2 * MAX_SKEW) * elongation, prices.skew, prices.oblique)
        free = np.where(cut >= 0.8 * count, errors + 1.2 * price, prices.strictness * errors + price * factors)
        np.copyto(costs[2], free, where=length >= prices.min_oblique)
    if prices.arc < np.inf:  # A curve among straight walls is more often a wall that the model bowed, so it costs more.
        whole = count == counts
        errors = _arc_errors(mass, moments, xx, yy, xy, length, np.where(whole, MIN_RADIUS, MIN_CURVE))
        costs[3] = prices.strictness * errors + price * prices.arc * (2 - whole)
    return costs


@cache
def _stretches(knots: int) -> tuple[Indices, Indices]:
    ends, starts = np.tril_indices(knots, -1)
    return ends, starts


def _arc_errors(
    mass: Floats, moments: Floats, xx: Floats, yy: Floats, xy: Floats, length: Floats, min_radius: Floats
) -> Floats:
    """What each stretch leaves over from Kåsa's circle fit; infinite where that circle is no curved wall."""
    sx, sy, norm = moments[1], moments[2], (moments[3] + moments[4]) / mass
    xn, yn, nn = moments[6] - sx * norm, moments[7] - sy * norm, moments[8] - mass * norm**2
    with np.errstate(all="ignore"):
        determinant = xx * yy - xy * xy
        a, b = (yy * xn - xy * yn) / determinant, (xx * yn - xy * xn) / determinant
        squared_radius = (a * a + b * b) / 4 + norm - (a * sx + b * sy) / mass
        errors = np.abs(nn - a * xn - b * yn) / (4 * squared_radius)
    return np.where((squared_radius >= min_radius**2) & (length**2 >= MIN_SWEEP**2 * squared_radius), errors, np.inf)


def _chains(costs: Floats, lasts: Indices) -> Iterator[list[tuple[int, int, int]]]:
    """For each ring, the kind, start and end of each wall on the cheapest way from its first knot to its last.

    Walls along and across the axis must alternate, so a step pays for both its walls.
    """
    is_arc = costs[3] < costs[2]
    np.minimum(costs[2], costs[3], out=costs[2])
    # The cheapest way to each knot that ends in each kind of wall, and the cheapest that each kind may follow.
    totals, before = np.zeros((2, 3, lasts.max() + 1, len(lasts)))
    starts = np.zeros(totals.shape, np.intp)
    for end in range(1, totals.shape[1]):
        options = costs[:3, end * (end - 1) // 2 : end * (end + 1) // 2] + before[:, :end]
        options.argmin(1, out=starts[:, end])
        best = np.minimum.reduce(options, 1, out=totals[:, end])
        np.minimum(best[1::-1], best[2], out=before[:2, end])
        np.minimum(before[0, end], best[0], out=before[2, end])
    previous = np.array([1 + (totals[2] < totals[1]), 2 * (totals[2] < totals[0]), totals.argmin(0)])
    for ring, end in enumerate(lasts.tolist()):
        chain, kind = [], previous.item(2, end, ring)
        while end:
            start = starts.item(kind, end, ring)
            chain.append((kind + (kind == 2 and is_arc.item(end * (end - 1) // 2 + start, ring)), start, end))
            kind, end = previous.item(kind, start, ring), start
        yield chain[::-1]


def _walls(samples: Samples, kinds: Indices, starts: Indices, ends: Indices) -> list[Wall]:
    """The walls of stretches that follow each other through all the points."""
    points, weights = samples.points, samples.weights
    centres = np.add.reduceat(points * weights, starts) / np.add.reduceat(weights, starts)
    spreads = np.add.reduceat((points - np.repeat(centres, ends - starts)) ** 2 * weights, starts)
    runs = points[ends - 1] - points[starts]
    directions = np.where(kinds == 0, 1, np.where(kinds == 1, 1j, np.exp(0.5j * np.angle(spreads))))
    directions[(runs * directions.conj()).real < 0] *= -1
    columns = (points[starts], points[ends - 1], np.abs(runs) + 1, centres, directions)
    walls = [Wall(KINDS[kind], *row) for kind, *row in zip(*(own.tolist() for own in (kinds, *columns)), strict=True)]
    for arc in np.flatnonzero(kinds == 3):
        walls[arc].points = points[starts[arc] : ends[arc]]
    return walls
