"""What the logits, the pictures and the prompt say of an outline: where it is sure, its axis, and where walls lie."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from mmsam_geo.polygons.blocks import Walls
from mmsam_geo.polygons.edges import EdgeMap
from mmsam_geo.polygons.rings import Rings, unit
from mmsam_geo.polygons.trace import Shape
from mmsam_geo.polygons.walls import Floats, Indices, Points, Wall

EDGE_VOTE = 2.0
"""How many times the outline's own vote the photo has in choosing the axis."""
PROMPT_VOTE = 8.0
"""The same, for a prompt that has a direction of its own."""
EDGE_PULL = 0.65
"""In pixels: the standard deviation of the distance between a wall and the edge that it belongs on."""
PLAIN_STEP = 2.0
"""In metres. A lower step in the heights does not show where a wall is."""
GUESS = 0.15
"""What a guessed stretch of an outline counts. It is so little that a party wall runs straight through it."""
UPPER_FLOOR = 5.0
"""In metres. Lower roofs often have alleys between them that the heights are too coarse to show."""
BATCH = 64

_ACROSS = np.array([[-2], [0], [2]])
"""Pixels inwards from a ring, at which the logits and the photo are read."""
_NO_LOGITS = np.zeros((2, 2), np.float32), Affine.identity()
_BINS = np.exp(2j * np.pi * np.arange(45) / 45)
_AGREEMENT = np.exp(3 * (_BINS[:, None] / _BINS).real)


@dataclass(frozen=True)
class Evidence:
    """What is known of a building besides its outline."""

    logits: tuple[NDArray[np.float32], Affine] | None = None
    """The mask before its threshold, and the transform of its cells. The fit is closest where they are steepest."""
    edges: EdgeMap | None = None
    """They pull each wall onto themselves, and the photo's vote on the axis."""
    prompt: shapely.Geometry | None = None
    """A turned box or an old footprint. Its sides vote on the axis."""


def batches(shapes: Sequence[Shape], evidence: Sequence[Evidence]) -> Iterator[tuple[EdgeMap | None, list[int]]]:
    """The indices of the shapes that have an area, in groups that share their edges."""
    tiles = defaultdict(list)
    for index in np.flatnonzero(shapely.area(np.array(shapes, object)) > 0).tolist():
        tiles[evidence[index].edges].append(index)
    for edges, members in tiles.items():
        for start in range(0, len(members), BATCH):
            yield edges, members[start : start + BATCH]


def sureness(rings: Rings, evidence: Sequence[Evidence]) -> Floats:
    """Each point's weight: the square of the logits' slope there, over its ring's mean."""
    masks, transforms = zip(*(own.logits or _NO_LOGITS for own in evidence), strict=True)
    shape = rings.shape[rings.owner]
    height, width = np.array([mask.shape for mask in masks]).T
    start, height, width = (np.cumsum(height * width) - height * width)[shape], height[shape], width[shape]
    a, c, e, f = np.array([(own.a, own.c, own.e, own.f) for own in transforms]).T[:, shape]
    points = rings.beside(_ACROSS)
    x = np.clip((points.real - c) / a - 0.5, 0, width - 1.001)
    y = np.clip((points.imag - f) / e - 0.5, 0, height - 1.001)
    column, row, values = x.astype(np.intp), y.astype(np.intp), np.concatenate(masks, None)
    cell, x, y = start + row * width + column, x - column, y - row
    upper, lower = (values.take(left) * (1 - x) + values.take(left + 1) * x for left in (cell, cell + width))
    outside, here, inside = upper * (1 - y) + lower * y
    weights = (np.abs(inside - outside) + 0.1) ** 2
    traced = here <= 0.5  # The prompt drew the rest.
    usual = (rings.total(weights * traced) + 1e-9) / (rings.total(1.0 * traced) + 1e-9)
    return np.where(traced, weights / usual[rings.owner], 1)


def visibility(rings: Rings, edges: EdgeMap) -> Floats:
    """What each point counts, from 0 to 1. Where the heights show the roof going on, the model guessed the wall."""
    outside, inside = edges.heights(rings.beside(np.array([[-0.5], [0.5]]) / rings.pixel))
    return np.where((inside > PLAIN_STEP) & (np.abs(outside - inside) < PLAIN_STEP), GUESS, 1)


def roofed_walls(footprints: Sequence[Shape], evidence: Sequence[Evidence]) -> list[list[tuple[float, float]]]:
    """For each footprint, the middles of those walls beyond which the heights show an upper floor's roof."""
    middles: list[list[tuple[float, float]]] = [[] for _ in footprints]
    for edges, batch in batches(footprints, evidence):
        if edges and edges.has_heights:
            walls = Walls(np.array([footprints[index] for index in batch]))
            along = walls.centre + np.linspace(-0.4, 0.4, 7)[:, None] * (walls.end - walls.start)
            lowest = edges.heights(along - 1j * walls.direction * np.linspace(0, 0.8, 5)[:, None, None]).min(0)
            roofed = (lowest > UPPER_FLOOR).mean(0) > 0.7
            for owner, middle in zip(walls.owner[roofed].tolist(), walls.centre[roofed].tolist(), strict=True):
                middles[batch[owner]].append((middle.real, middle.imag))
    return middles


def find_axes(rings: Rings, weights: Floats, edges: EdgeMap | None, evidence: Sequence[Evidence]) -> Points:
    """For each ring, the unit vector that most of it, and most of the photo's edges on it, run along or across.

    Courtyards and detached parts share their outline's axis.
    """
    count, owner = len(evidence), rings.shape[rings.owner]
    votes = _votes(rings.inwards, weights * rings.spacing, owner, count)
    if edges and edges.has_photo:
        changes = edges.directions(rings.beside(_ACROSS)).ravel()
        votes += EDGE_VOTE * _votes(changes, np.abs(changes), np.tile(owner, len(_ACROSS)), count)
    if any(own.prompt for own in evidence):
        outer = shapely.get_exterior_ring(shapely.get_geometry([own.prompt for own in evidence], 0))
        xy, shape = shapely.get_coordinates(outer, return_index=True)
        sides = np.diff(xy @ [1, 1j]) * (shape[1:] == shape[:-1])
        votes += PROMPT_VOTE * _votes(sides, np.abs(sides), shape[1:], count)
    peaks = (_AGREEMENT[(np.abs(votes) @ _AGREEMENT).argmax(1)] * votes).sum(1)
    for _ in range(2):
        peaks = (np.exp(3 * (_BINS * unit(peaks).conj()[:, None]).real) * votes).sum(1)
    return np.exp(0.25j * np.angle(peaks))[rings.shape]


def pull_onto_edges(walls: list[tuple[int, Wall]], rings: Rings, axes: Points, edges: EdgeMap) -> None:
    """Move each wall, given after the index of its ring, towards the straight edges near it."""
    owner = np.array([ring for ring, _ in walls])[:, None, None]
    centres, runs, lengths = np.array([(w.centre, w.direction, w.length) for _, w in walls]).T[..., None, None]
    offsets = EDGE_PULL * np.linspace(-2, 2, 5)
    points = centres + runs * (lengths * np.linspace(-0.4, 0.4, 8)[:, None] + 1j * offsets)
    points = rings.on_map(points * axes[owner], owner)
    contrast = edges.contrast(points, 1j * runs * axes[owner]).mean(1)
    contrast[edges.is_void(points[..., 0]).any(1)] = 0  # The edge of the data hides the wall's.
    likelihood = (contrast / (contrast.mean(1, keepdims=True) + 1e-6) + 0.3) ** 2
    likelihood *= np.exp(-0.5 * (offsets / EDGE_PULL) ** 2)
    for (_, wall), shift in zip(walls, (likelihood @ offsets / likelihood.sum(1)).tolist(), strict=True):
        wall.centre += 1j * wall.direction * shift


def _votes(vectors: Points, weights: Floats, owner: Indices, count: int) -> Points:
    """Each owner's histogram of directions, in which a quarter turn makes no difference. A bin keeps its mean."""
    quarters = np.square(np.square(unit(vectors)))
    bins = owner * len(_BINS) + np.rint(np.angle(quarters) * len(_BINS) / (2 * np.pi)).astype(np.intp) % len(_BINS)
    x, y = (np.bincount(bins, weights * part, count * len(_BINS)) for part in (quarters.real, quarters.imag))
    return (x + 1j * y).reshape(count, -1) / (np.bincount(owner, weights, count)[:, None] + 1e-12)
