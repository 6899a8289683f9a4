"""The tile plan: the cheapest set of model inputs found that holds every box whole, with context.

Tile origins lie on a lattice of 32-pixel cells, so a box is reduced to the cells that it and its context touch, and
a group of boxes fits a tile exactly when their cells span no more than the tile does.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, product
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike, NDArray

from mmsam_geo.pixels import LARGE_TILE, SMALL_TILE

if TYPE_CHECKING:
    from odc.geo.geobox import GeoBox

CONTEXT = 16  # tile pixels kept round every box
CELL = 32  # the encoder's coarsest stride
LARGE, SMALL = LARGE_TILE // CELL, SMALL_TILE // CELL
COST = {LARGE: 4, SMALL: 1}  # the time to encode a tile, in small tiles
SEARCH_BUDGET = 40_000  # boxes times sweep directions: small jobs try all eight, large ones a single one
ROW = 2**44 + 1  # a bucket's key is its row times this, plus its column; no row has so many columns

T = TypeVar("T")
Extent = tuple[int, int, int, int]  # left, top, right, bottom, in cells


@dataclass(frozen=True)
class Tile:
    """A model input of `size` pixels a side that covers `size * scale` grid pixels from (x, y)."""

    x: int
    y: int
    scale: int = 1
    size: int = LARGE_TILE

    def window(self, grid: "GeoBox") -> "GeoBox":
        placement = Affine(self.scale, 0, self.x, 0, self.scale, self.y)
        return type(grid)((self.size, self.size), grid.affine @ placement, grid.crs)

    def holds(self, boxes: ArrayLike) -> NDArray[np.bool_]:
        """Which boxes (..., 4), in grid pixels, lie whole in the tile, with context."""
        corners = np.asarray(boxes, float)
        origin, margin = np.array([self.x, self.y]), CONTEXT * self.scale
        inside = (corners[..., :2] - margin >= origin) & (corners[..., 2:] + margin <= origin + self.size * self.scale)
        return inside.all(-1)


def plan_tiles(boxes: ArrayLike) -> list[tuple[Tile, NDArray[np.intp]]]:
    """Tiles for boxes (n, 4) given as x0, y0, x1, y1 in grid pixels, each with the indices of the boxes it serves.

    Every box is served once, at the finest scale that holds it. The order of the boxes does not matter.
    """
    corners = np.asarray(boxes, float).reshape(-1, 4)
    if not (np.abs(corners) < 2**52).all() or (corners[:, :2] > corners[:, 2:]).any():
        raise ValueError("boxes must be finite, with x0 <= x1 and y0 <= y1")
    scales = _finest_scales(corners)
    plan: list[tuple[Tile, NDArray[np.intp]]] = []
    for scale in np.unique(scales).tolist():
        chosen = np.flatnonzero(scales == scale)
        extents = [tuple(extent) for extent in _cells(corners[chosen], scale).tolist()]
        groups = _cheapest_cover(sorted(set(extents)))
        group_of = {extent: number for number, group in enumerate(groups) for extent in group.members}
        numbers = np.array([group_of[extent] for extent in extents])
        order = chosen[np.argsort(numbers, kind="stable")]
        starts = np.r_[0, np.bincount(numbers).cumsum()[:-1]]
        plan += zip(_centred_tiles(groups, corners[order], starts, scale), np.split(order, starts[1:]), strict=True)
    return sorted(plan, key=lambda entry: (entry[0].scale, entry[0].y, entry[0].x, entry[0].size))


@dataclass(slots=True)
class _Group:
    """Boxes that share a tile of `span` cells."""

    span: int
    members: list[Extent]
    bounds: Extent


def _cells(boxes: NDArray, scale: int | NDArray) -> NDArray[np.int64]:
    margin, step = CONTEXT * scale, CELL * scale
    return np.hstack([(boxes[:, :2] - margin) // step, -(-(boxes[:, 2:] + margin) // step)]).astype(np.int64)


def _finest_scales(boxes: NDArray) -> NDArray[np.int64]:
    sides = (boxes[:, 2:] - boxes[:, :2]).max(1)
    scales = np.maximum(sides // (LARGE * CELL), 1).astype(np.int64)
    todo = np.arange(len(boxes))
    while len(todo):
        cells = _cells(boxes[todo], scales[todo, None])
        todo = todo[(cells[:, 2:] - cells[:, :2]).max(1) > LARGE]
        scales[todo] += 1 + scales[todo] // 1000  # absurd boxes end quickly too
    return scales


def _centred_tiles(groups: list[_Group], boxes: NDArray, starts: NDArray, scale: int) -> list[Tile]:
    """`boxes` are in order of group, and `starts` says where each group's begin."""
    spans, bounds = np.array([[group.span] for group in groups]), np.array([group.bounds for group in groups])
    centres = (np.minimum.reduceat(boxes[:, :2], starts) + np.maximum.reduceat(boxes[:, 2:], starts)) / 2
    origins = np.rint(centres / (CELL * scale) - spans / 2).astype(np.int64).clip(bounds[:, 2:] - spans, bounds[:, :2])
    return [Tile(x * scale, y * scale, scale, size) for x, y, size in (np.hstack([origins, spans]) * CELL).tolist()]


def _cheapest_cover(extents: list[Extent]) -> list[_Group]:
    """A greedy sweep is only as good as its direction suits the town, so try several."""
    if len(extents) == 1:
        return _cover(extents, False, False, False)
    directions = list(product((False, True), repeat=3))[: max(1, SEARCH_BUDGET // len(extents))]
    covers = (_cover(extents, *direction) for direction in directions)
    return min(covers, key=lambda groups: (sum(COST[group.span] for group in groups), len(groups)))


def _cover(extents: list[Extent], transpose: bool, flip_x: bool, flip_y: bool) -> list[_Group]:
    cells = np.array(extents)
    if flip_x:
        cells[:, [0, 2]] = -cells[:, [2, 0]]
    if flip_y:
        cells[:, [1, 3]] = -cells[:, [3, 1]]
    if transpose:
        cells = cells[:, [1, 0, 3, 2]]
    original = dict(zip(map(tuple, cells.tolist()), extents, strict=True))
    swept = _sweep(original, LARGE)
    narrow = [group for group in swept if _side(group.bounds) <= SMALL]
    wide = _dissolve([group for group in swept if _side(group.bounds) > SMALL])
    groups = _dissolve([part for group in wide + narrow for part in _shrink(group)])
    if not (transpose or flip_x or flip_y):
        return groups
    return [_group(group.span, [original[member] for member in group.members]) for group in groups]


def _sweep(extents: Iterable[Extent], span: int) -> list[_Group]:
    """Hang a tile from the topmost box left, slid sideways to where it holds the most boxes."""
    todo = sorted(extents, key=lambda extent: (extent[1], extent))
    waiting = defaultdict(set)
    for extent in todo:
        waiting[_bucket(extent)].add(extent)
    groups = []
    for first in todo:
        if first not in waiting[_bucket(first)]:
            continue
        lowest, highest, bottom = first[2] - span, first[0], first[1] + span
        near = [
            extent
            for extent in _buckets_round(waiting, first, rows=(0, 1))
            if extent[3] <= bottom and extent[0] >= lowest and extent[2] <= highest + span
        ]
        if len(near) > 1:
            left = _busiest_column(near, lowest, highest, span)
            near = sorted(extent for extent in near if extent[0] >= left and extent[2] <= left + span)
        for extent in near:
            waiting[_bucket(extent)].remove(extent)
        groups.append(_group(span, near))
    return groups


def _busiest_column(extents: list[Extent], lowest: int, highest: int, span: int) -> int:
    changes = [0] * (highest - lowest + 2)
    for left, _, right, _ in extents:
        changes[max(right - span, lowest) - lowest] += 1
        changes[min(left, highest) - lowest + 1] -= 1
    counts = list(accumulate(changes))
    return lowest + counts.index(max(counts))


def _shrink(group: _Group) -> list[_Group]:
    """Small tiles in place of a large one, where they cost less."""
    if _side(group.bounds) <= SMALL:
        return [_Group(SMALL, group.members, group.bounds)]
    if any(_side(member) > SMALL for member in group.members):
        return [group]
    parts = _dissolve(_sweep(group.members, SMALL))
    return parts if len(parts) * COST[SMALL] < COST[LARGE] else [group]


def _dissolve(groups: list[_Group]) -> list[_Group]:
    """Drop each group whose boxes can all join its neighbours, whose tiles may move to take them."""
    placed = defaultdict(list)
    for group in groups:
        placed[_bucket(group.bounds)].append(group)
    for group in sorted(groups, key=lambda group: len(group.members)):
        near = _buckets_round(placed, group.bounds, rows=(-1, 0, 1))
        if neighbours := [other for other in near if other.members and other is not group]:
            _hand_over(group, neighbours)
    return [group for group in groups if group.members]


def _hand_over(group: _Group, neighbours: list[_Group]) -> None:
    """Move all of the group's boxes to its neighbours, or none."""
    bounds, moves = [other.bounds for other in neighbours], []
    for member in group.members:
        for number, other in enumerate(neighbours):
            grown = _union(bounds[number], member)
            if _side(grown) <= other.span:
                bounds[number] = grown
                moves.append((number, member))
                break
        else:
            return
    for number, member in moves:
        neighbours[number].members.append(member)
        neighbours[number].bounds = bounds[number]
    group.members = []


def _group(span: int, members: list[Extent]) -> _Group:
    return _Group(span, members, reduce(_union, members))


def _union(a: Extent, b: Extent) -> Extent:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def _side(extent: Extent) -> int:
    return max(extent[2] - extent[0], extent[3] - extent[1])


def _bucket(extent: Extent) -> int:
    """Boxes that can share a tile lie in the same or adjoining buckets."""
    return extent[1] // LARGE * ROW + extent[0] // LARGE


def _buckets_round(buckets: Mapping[int, Iterable[T]], extent: Extent, rows: tuple[int, ...]) -> list[T]:
    centre = _bucket(extent)
    keys = [key for row in rows for column in (-1, 0, 1) if (key := centre + row * ROW + column) in buckets]
    return [item for key in keys for item in buckets[key]]
