"""Neighbours that share a direction, a party wall or a front. Points are complex numbers, in metres.

Each wall is a line that may be turned and moved. Walls that face each other, or that go on from each other, are put
on one line, and the corners are then found again where the lines cross.
"""

import cmath
import math

import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.polygons.walls import Floats, Indices, Points, Shapes, as_pairs

STREET = 20.0
"""In metres. Buildings this close have a say in each other's direction."""
MAX_TURN = math.radians(10)
TURN = 0.75
"""In pixels: how far a turn may move a building's corners."""
GAP = 0.25
"""In metres. Walls that face each other across a narrower gap are one party wall."""
ROOFED_GAP = 5.0
"""In pixels. The same, where the heights show a roof over the gap."""
MAX_SLIVER = 0.8
"""In metres. The same, for two houses that share a wall already."""
MOVE = 2.0
"""In pixels: how far a wall may move onto a shared line, besides closing its gap or undoing its overlap."""
FRONT = 0.6
"""In pixels: a smaller step between two fronts is no step."""
MAX_OVERLAP = 4.0
"""In metres. Walls that have passed each other by more are not taken for one."""
MAX_ANGLE = math.radians(20)
"""Between walls that may become one."""
MAX_MEMBERS = 64
"""Of one line or one direction, which keeps the work on a block linear."""


class Walls:
    """The walls of many valid MultiPolygons, in ring order, each with its building on the left."""

    def __init__(self, shapes: Shapes) -> None:
        parts, self._shape_of = shapely.get_parts(shapely.orient_polygons(shapes), return_index=True)
        rings, self._part_of = shapely.get_rings(parts, return_index=True)
        xy, ring = shapely.get_coordinates(rings, return_index=True)
        points = xy.view(np.complex128)[:, 0]
        starts = np.flatnonzero((ring[:-1] == ring[1:]) & (points[:-1] != points[1:]))
        self.start, self.end, self.ring = points[starts], points[starts + 1], ring[starts]
        self.owner = self._shape_of[self._part_of[self.ring]]
        self.length = np.abs(self.end - self.start)
        self.centre, self.direction = (self.start + self.end) / 2, (self.end - self.start) / self.length
        self.before = np.arange(len(starts)) - 1
        first = np.flatnonzero(np.diff(self.ring, prepend=-1))
        self.before[first] = np.append(first[1:], len(starts)) - 1
        self.count = len(shapes)

    def lines(self) -> Shapes:
        return shapely.linestrings(as_pairs(np.column_stack([self.start, self.end])).reshape(-1, 2, 2))

    def total(self, values: Floats) -> Floats:
        """The sum over each building's walls."""
        return np.bincount(self.owner, values, self.count).astype(float)

    def shapes(self, vertices: Points, walls: Indices | slice = slice(None)) -> Shapes:
        """The same buildings with other vertices, each in the ring of the wall that `walls` names."""
        rings = shapely.linearrings(as_pairs(vertices), indices=self.ring[walls])
        return shapely.multipolygons(shapely.polygons(rings, indices=self._part_of), indices=self._shape_of)


def near_pairs(shapes: Shapes, others: Shapes, distance: float | Floats) -> tuple[Indices, Indices]:
    """The indices of shapes and others within `distance`, in an order that the rest of the shapes do not change."""
    first, second = shapely.STRtree(others).query(shapes, "dwithin", distance).reshape(2, -1)
    order = np.lexsort((second, first))
    return first[order], second[order]


def surroundings(shapes: Shapes, margin: float) -> Shapes:
    """Each shape's bounds, with a margin."""
    return shapely.box(*(shapely.bounds(shapes) + margin * np.array([-1, -1, 1, 1])).T)


def join_walls(
    shapes: Shapes, fixed: NDArray[np.bool_], nearby: Shapes, roofed: Points, pixel: float, corners: str
) -> Shapes:
    """The shapes with their walls on shared lines. They may come back invalid, and may still overlap.

    `nearby` shapes only vote on directions. `roofed` are the middles of the walls beyond which a roof goes on.
    """
    walls = Walls(shapes)
    gaps = np.where(np.isin(walls.centre, roofed), max(GAP, ROOFED_GAP * pixel), GAP)
    own, other = near_pairs(shapes, shapes, np.maximum.reduceat(gaps, np.searchsorted(walls.owner, range(len(shapes)))))
    pairs = np.unique((np.minimum(own, other) * len(shapes) + np.maximum(own, other))[own != other])
    touching = np.divmod(pairs, len(shapes))
    direction = walls.direction
    if corners != "free":
        axes, weights, square = _axes(walls)
        limits = 4 * np.minimum(TURN * pixel / np.sqrt(shapely.area(shapes) / 2), MAX_TURN) * (weights > 0) * ~fixed
        goals = _street_axes(shapes, nearby, axes, weights, limits)
        # Houses at different angles cannot share a wall and both be square, so for square corners they give more.
        give = 5 if corners == "square" else 1.5
        goals = _block_axes(touching, axes, goals, np.where(fixed, 1e9, 1) * weights, give * limits)
        direction = direction * np.exp(0.25j * (np.angle(goals / axes) * ~fixed)[walls.owner] * square)
    # A wall's error grows with the depth of the house behind it, so a narrow house gives way less than a wide one.
    depths = shapely.area(shapes)[walls.owner] / walls.length
    lines = _Lines(walls, direction, walls.length / depths**2, fixed[walls.owner], pixel, rigid=corners == "square")
    for first, second, overlap in _facing(walls, direction, shapes, touching, gaps, pixel):
        lines.join(first, second, overlap)
    return walls.shapes(_corners(walls, *lines.placed()))


def _axes(walls: Walls) -> tuple[Points, Floats, NDArray[np.bool_]]:
    """Each building's axis, what that weighs in a vote, and which walls run along or across it.

    The axis is the direction that most of its walls have, by length. It is raised to the fourth power, so that a
    quarter turn makes no difference.
    """
    quarters = walls.direction**4
    bins = np.floor(np.angle(quarters, deg=True) / 2 + 0.37).astype(np.intp) % 180  # No edge is at a round angle.
    _, kind = np.unique(walls.owner * 180 + bins, return_inverse=True)
    order = np.lexsort((walls.length, np.bincount(kind, walls.length)[kind], walls.owner))
    axes = quarters[order[np.flatnonzero(np.diff(walls.owner[order], append=walls.count))]]
    square = np.abs(quarters - axes[walls.owner]) < 4 * math.radians(0.5)
    length = walls.total(walls.length * square)
    return axes, np.where(length > 0.4 * walls.total(walls.length), length**2, 0), square


def _street_axes(shapes: Shapes, nearby: Shapes, axes: Points, weights: Floats, limits: Floats) -> Points:
    """Each axis, turned within its limit towards the like axes in its street."""
    own, other = shapely.STRtree(np.append(shapes, nearby)).query(surroundings(shapes, STREET))
    their_axes, their_weights = _axes(Walls(nearby))[:2] if len(nearby) else (axes[:0], weights[:0])
    apart = np.angle(np.append(axes, their_axes)[other] / axes[own])
    votes = np.append(weights, their_weights)[other] * np.maximum(1 - (apart / (1.5 * limits[own] + 1e-9)) ** 2, 0)
    turns = np.bincount(own, votes * apart, len(shapes)) / (np.bincount(own, votes, len(shapes)) + 1e-9)
    return axes * np.exp(1j * np.clip(turns, -limits, limits).round(9))


def _block_axes(
    touching: tuple[Indices, Indices], axes: Points, goals: Points, weights: Floats, limits: Floats
) -> Points:
    """One axis for houses that touch, the mean of their `goals`, as far as none turns by more than its limit."""
    first, second = (side[(weights[touching[0]] > 0) & (weights[touching[1]] > 0)] for side in touching)
    groups = {index: [index] for index in np.union1d(first, second).tolist()}
    own, votes, most, shared = axes.tolist(), (goals * weights).tolist(), (limits + 1e-6).tolist(), goals.tolist()
    for pair in np.argsort(np.abs(axes[first] - axes[second]).round(6), kind="stable").tolist():
        one, two = groups[first[pair]], groups[second[pair]]
        if one is not two and len(members := one + two) <= MAX_MEMBERS:
            mean = sum(votes[member] for member in members)
            if all(abs(cmath.phase(mean / own[member])) <= most[member] for member in members):
                for member in members:
                    groups[member], shared[member] = members, mean
    return np.array(shared)


def _facing(
    walls: Walls, direction: Points, shapes: Shapes, touching: tuple[Indices, Indices], gaps: Floats, pixel: float
) -> list[tuple[int, int, float]]:
    """Pairs of walls that may be one line, the surest first, each with the area of their overlap or roofed gap."""
    joined = np.flatnonzero(np.isin(walls.owner, np.union1d(*touching)))
    lines = walls.lines()[joined]
    a, b = joined[shapely.STRtree(lines).query(surroundings(lines, MAX_OVERLAP))]
    cosine = (direction[a] / direction[b]).real
    kept = np.abs(cosine) > math.cos(MAX_ANGLE)
    kept &= np.isin(walls.owner[a] * walls.count + walls.owner[b], touching[0] * walls.count + touching[1])
    a, b, opposed = a[kept], b[kept], cosine[kept] < 0
    # The second wall, as seen from the middle of the first: x runs along that, and y into its building.
    middle, run = (walls.centre[b] - walls.centre[a]) / direction[a], direction[b] / direction[a]
    half = np.abs(run.real) * walls.length[b] / 2
    low = np.maximum(middle.real - half, -walls.length[a] / 2)
    high = np.minimum(middle.real + half, walls.length[a] / 2)
    common, along = high - low, (low + high) / 2
    depth = middle.imag + (along - middle.real) * run.imag / run.real
    between = walls.centre[a] + direction[a] * (along + 0.5j * depth)
    in_both = np.logical_and(*(shapely.contains_xy(shapes[walls.owner[w]], between.real, between.imag) for w in (a, b)))
    thickness = (2 * shapely.area(shapes) / shapely.length(shapes))[walls.owner]
    deepest = np.minimum(np.minimum(thickness[a], thickness[b]), MAX_OVERLAP)
    passed = in_both & (depth > 0) & (depth < np.minimum(common, deepest))
    gap = np.abs(depth) - np.abs(run.imag) * common / 4  # A wedge is measured in its narrower half.
    widest = np.maximum(gaps[a], gaps[b])
    party = opposed & (passed | ((gap < widest) & (common > 2 * widest)))
    houses = walls.owner[a] * walls.count + walls.owner[b]
    party |= opposed & np.isin(houses, houses[party]) & (np.abs(depth) < MAX_SLIVER) & (common > 2 * GAP)
    front = ~opposed & (np.abs(depth) < FRONT * pixel) & (common > -2 * GAP) & (common < MAX_OVERLAP)
    order = np.lexsort((b, a, np.where(party, -common, np.abs(depth)).round(6), ~party))
    order = order[(party | front)[order]]
    overlap = np.where(party & (passed | (widest > GAP)), np.abs(depth) * common, 0)
    return list(zip(a[order].tolist(), b[order].tolist(), overlap[order].tolist(), strict=True))


class _Lines:
    """Groups of walls, each on one line: the weighted mean of its walls' lines, or the line of a fixed wall."""

    def __init__(
        self, walls: Walls, direction: Points, weights: Floats, fixed: NDArray[np.bool_], pixel: float, rigid: bool
    ) -> None:
        self._centre, self._direction, self._length = walls.centre.tolist(), direction.tolist(), walls.length.tolist()
        self._weight = weights.tolist()
        self._fixed, self._rigid = fixed.tolist(), rigid
        self._limit = np.where(fixed, 1e-3, GAP / 2 + MOVE * pixel).tolist()
        self._groups: dict[int, list[int]] = {}
        self._lines: dict[int, tuple[complex, complex]] = {}

    def join(self, first: int, second: int, overlap: float) -> None:
        """Put two walls, and those already with them, on one line, unless that moves any of them too far."""
        one, two = self._groups.get(first, [first]), self._groups.get(second, [second])
        if one is two or len(members := one + two) > MAX_MEMBERS:
            return
        limits = {wall: self._limit[wall] for wall in members}
        for wall in (first, second):
            limits[wall] += 0 if self._fixed[wall] else overlap / self._length[wall]
        centre, direction = self._mean([wall for wall in members if self._fixed[wall]][:1] or members)
        for wall in members:
            skew = abs((self._direction[wall] / direction).imag)
            moved = abs(((self._centre[wall] - centre) / direction).imag) + skew * self._length[wall] / 4
            if moved > limits[wall] or (self._rigid and skew > 1e-3):
                return
        for wall in members:
            self._groups[wall], self._lines[wall], self._limit[wall] = members, (centre, direction), limits[wall]

    def placed(self) -> tuple[Points, Points]:
        """A point on each wall's line, and its direction."""
        centres, directions = np.array(self._centre), np.array(self._direction)
        for wall, line in self._lines.items():
            if not self._fixed[wall]:
                centres[wall], directions[wall] = line
        return centres, directions

    def _mean(self, members: list[int]) -> tuple[complex, complex]:
        origin, total = self._centre[members[0]], sum(self._weight[wall] for wall in members)
        centre = origin + sum((self._centre[wall] - origin) * self._weight[wall] for wall in members) / total
        direction = cmath.sqrt(sum((self._direction[wall] * self._length[wall]) ** 2 for wall in members))
        return centre, direction / abs(direction)


def _corners(walls: Walls, centres: Points, directions: Points) -> Points:
    """Where each wall's line crosses the one before; at a flat angle, the old corner on the line that moved most."""
    offsets = ((centres - walls.start) / directions).imag
    earlier = ((centres[walls.before] - walls.start) / directions[walls.before]).imag
    sine = (directions / directions[walls.before]).imag
    crossing = (earlier * directions - offsets * directions[walls.before]) / np.where(np.abs(sine) > 0.3, sine, 1)
    nearest = 1j * np.where(np.abs(offsets) > np.abs(earlier), offsets * directions, earlier * directions[walls.before])
    return walls.start + np.where(np.abs(sine) > 0.3, crossing, nearest)
