"""A ring as the cheapest chain of square walls, oblique walls and arcs.

Points are complex numbers, in pixels, near the origin. A wall costs a fixed price, plus the squared distance from the
ring integrated along it.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray

Points = NDArray[np.complex128]
Kind = Literal["square", "oblique", "arc"]

PRICES: dict[Kind, float] = {"square": 1.0, "oblique": 2.2, "arc": 3.5}
ARC_STRICTNESS = 5.0
"""An arc's error counts this many times, or every ragged corner would pass for a curve."""
MIN_RADIUS = 12.0
"""A tighter curve is a corner that the model rounded."""
MIN_SWEEP = np.radians(60)
"""A flatter curve is a wall that the model bowed."""
MAX_KNOTS = 256
"""Walls start and end at knots. The search is quadratic in their number."""


@dataclass
class Wall:
    kind: Kind
    points: Points
    """The stretch of the ring that the wall stands for."""
    length: float
    centre: complex
    spread: complex
    """The integral of (point - centre) squared. Half its angle is the stretch's own direction."""


def as_points(ring: shapely.Geometry) -> Points:
    return shapely.get_coordinates(ring).view(np.complex128)[:, 0]


def as_pairs(points: Points) -> NDArray[np.float64]:
    return np.ascontiguousarray(points).view(np.float64).reshape(-1, 2)


def simplified(points: Points, tolerance: float) -> Points:
    return as_points(shapely.simplify(shapely.linestrings(as_pairs(points)), tolerance, preserve_topology=False))


def started_at(points: Points, start: int) -> Points:
    """The closed ring through the points, from index `start`."""
    return np.concatenate([points[start:], points[: start + 1]])


def main_axis(ring: Points) -> complex:
    """The unit vector that most of the ring runs along or across."""
    edges = np.diff(simplified(simplified(ring, 0.5), 1.5))
    quarters = np.exp(4j * np.angle(edges))
    votes = np.abs(edges) ** 1.5 * np.exp(4 * ((quarters[:, None] * quarters.conj()).real - 1))
    return complex(np.exp(0.25j * np.angle(votes[votes.sum(1).argmax()] @ quarters)))


def find_walls(ring: Points, axis: complex, price: float) -> list[Wall]:
    """The walls of a closed ring that starts at a corner, if it has any. Square walls run along or across `axis`."""
    walls = _walls_from_start(ring, axis, price)
    if all(wall.kind != "arc" for wall in walls) or len(walls) == 1:
        return walls
    # The start may have been the middle of a curve, so search again from a break that was freely chosen.
    start = sum(len(wall.points) - 1 for wall in walls[: len(walls) // 2])
    return _walls_from_start(started_at(ring[:-1], start), axis, price)


def _walls_from_start(ring: Points, axis: complex, price: float) -> list[Wall]:
    knots = _knots(ring)
    sums = _running_moments(ring)[:, knots]
    ends, starts = np.tril_indices(len(knots), -1)
    moments = sums[:, ends] - sums[:, starts]
    length = moments[0].real
    centre = moments[1] / length
    spread, inertia = moments[2] - moments[1] * centre, moments[3].real - length * np.abs(centre) ** 2
    errors = {
        "square": (inertia - np.abs((spread / axis**2).real)) / 2,
        "oblique": (inertia - np.abs(spread)) / 2,
        "arc": ARC_STRICTNESS * _arc_errors(moments, centre, spread, inertia),
    }
    costs = np.array([errors[kind] + price * factor for kind, factor in PRICES.items()])
    walls = []
    for start, end in pairwise(_cheapest_chain(costs.min(0), len(knots))):
        pair = end * (end - 1) // 2 + start
        kind, points = list(PRICES)[costs[:, pair].argmin()], ring[knots[start] : knots[end] + 1]
        walls.append(Wall(kind, points, float(length[pair]), complex(centre[pair]), complex(spread[pair])))
    return walls


def _knots(ring: Points) -> list[int]:
    """The indices of the points at which the ring bends."""
    tolerance = 0.4
    while len(bends := simplified(ring, tolerance)) > MAX_KNOTS:
        tolerance *= 1.5
    inner = set(bends[1:-1].tolist())
    return [0, *(index for index, point in enumerate(ring[1:-1].tolist(), 1) if point in inner), len(ring) - 1]


def _running_moments(ring: Points) -> Points:
    """The integrals of 1, z, z², |z|², z|z|² and |z|⁴ from the ring's start to each point, by Gauss's rule."""
    edges = np.diff(ring)
    z = ring[:-1] + edges * (0.5 + 0.15**0.5 * np.array([[-1], [0], [1]]))
    norm = z * z.conj()
    means = np.array([5, 8, 5]) / 18 @ np.array([np.ones_like(z), z, z * z, norm, z * norm, norm * norm])
    return np.concatenate([np.zeros((6, 1)), np.cumsum(means * np.abs(edges), 1)], 1)


def _arc_errors(moments: Points, centre: Points, spread: Points, inertia: NDArray[np.float64]) -> NDArray[np.float64]:
    """What each stretch leaves over from Kåsa's circle fit; infinite where that circle is no curved wall."""
    length, offset, mirrored = moments[0].real, np.abs(centre) ** 2, centre.conj()
    third = moments[4] - mirrored * spread - centre * (2 * inertia + length * offset)
    fourth = moments[5].real - (mirrored * (4 * third + 2 * mirrored * spread)).real
    fourth -= offset * (4 * inertia + length * offset)
    with np.errstate(all="ignore"):
        hub = (inertia * third - spread * third.conj()) / (inertia**2 - np.abs(spread) ** 2)
        radius = np.sqrt(np.abs(hub) ** 2 + inertia / length)
        errors = np.abs(fourth - inertia**2 / length - 2 * (hub.conj() * third).real) / (2 * radius) ** 2
    return np.where((radius >= MIN_RADIUS) & (length >= MIN_SWEEP * radius), errors, np.inf)


def _cheapest_chain(costs: NDArray[np.float64], count: int) -> list[int]:
    """The knots on the cheapest way from first to last. `costs` is the lower triangle of (end, start), row by row."""
    totals, previous = np.zeros(count), [0] * count
    for end in range(1, count):
        options = totals[:end] + costs[end * (end - 1) // 2 : end * (end + 1) // 2]
        previous[end] = int(options.argmin())
        totals[end] = options[previous[end]]
    chain = [count - 1]
    while chain[-1]:
        chain.append(previous[chain[-1]])
    return chain[::-1]
