"""What the data shows of the ground: a map of the probability of a building, and a layer's offset against it."""

import base64
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from scipy.special import expit, logit

from mmsam_geo.inference.predictor import Embedding, Predictor
from mmsam_geo.models.prompting import LOGIT
from mmsam_geo.polygons.trace import offset
from mmsam_geo.scene.matching import centre_of_peak, standard_errors
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.scene.tiling import MARGIN, STRIDE
from mmsam_geo.sources.damage import Unreadable, tolerating

SIDE = STRIDE // LOGIT
"""Cells across the part of the map that one tile gives."""
VOID, BLANK, SEEN = range(3)
"""A cell has no data, or only a pure white or black photo, or something to look at."""
OPEN, BUILT = 0.1, 0.75
"""Ground is plainly open below the first probability of a building, and plainly built on above the second."""
MIN_BARE, USUAL_BARE = 0.001, 0.005
"""The lowest `Thresholds.bare`, and the one for a layer that is too small to measure it."""
MAX_MISSED = 0.15
"""Where the detector misses this share of the buildings that stand, its doubt counts for least."""
FLAT, CANOPY = 1.0, 3.0
"""Metres. Under the first of the newest heights nothing stands, and over the second a tree may hide a roof."""
COLLAR = 0.25
"""Blank ground is a collar or a cloud, and not a white roof, if this share of the ground round it is blank too."""
MAX_POINTS = 900
"""About how many points a shape is sampled at."""

MIN_OFFSET, MAX_OFFSET, OFFSET_STEP = 0.5, 6.0, 0.5
"""Metres."""
MIN_OFFSET_GAIN = 3.0
"""Standard errors by which the footprints must fit better with the offset than without."""
SAMPLE_TILES, SAMPLE_FOOTPRINTS = 8, 40
"""What holds for the whole layer is measured in the tiles with the most footprints, on the largest in each.

The sample does not depend on the area of a job, so that the parts of a layer are all judged alike.
"""


class NewestFirst(Predictor):
    """A predictor whose detector follows the newest sensors where they are sure, and the fusion elsewhere.

    The gate weighs dates too, but it has only learnt to. In an update, old data must never outvote new.
    """

    @classmethod
    def of(cls, other: Predictor) -> "NewestFirst":
        return cls(other.scene, other.spec, other.quality, other.runtime)

    def detector_logits(self, embedding: Embedding) -> NDArray[np.float32]:
        fused, newest = super().detector_logits(embedding), self.scene.newest.intersection(embedding.evidence)
        if not newest or newest == set(embedding.valid):
            return fused
        own = np.max([np.where(embedding.valid[s] > 0, embedding.evidence[s], -np.inf) for s in newest], axis=0)
        sure = np.isfinite(own[0]) & ((own[0] < logit(OPEN)) | (own[0] > logit(BUILT)))
        return np.where(sure, own, fused)


def map_tile(predictor: Predictor, embedding: Embedding) -> str:
    """The map of a search tile's own square, as text for the journal. It is empty if the tile has no data.

    Only the newest sensors count as having seen the ground, since an older one cannot say what stands today.
    """
    scene, newest = predictor.scene, predictor.scene.newest.intersection(embedding.valid)
    if not newest:
        return ""
    own = np.s_[MARGIN // LOGIT : -MARGIN // LOGIT]
    logits = predictor.detector_logits(embedding)
    probability, state = expit(logits[0, own, own].astype(np.float32)), np.full((SIDE, SIDE), VOID)
    window = embedding.tile.window(predictor.grid).zoom_out(LOGIT)[own, own]
    for sensor in newest:
        shown = np.where(embedding.valid[sensor][own, own] > 0.5, SEEN, VOID)
        if sensor == "rgb":
            colours = scene.read(sensor, window)
            blank = (colours.values.min(axis=0) > 0.98) | (colours.values.max(axis=0) < 0.01)
            shown[blank & colours.valid] = BLANK
        elif sensor == "height":
            [heights] = scene.read_physical(sensor, window)
            probability = np.where(heights < FLAT, 0, np.maximum(probability, 2 * OPEN * (heights > CANOPY)))
        state = np.maximum(state, shown)
    # The fourth root gives the small probabilities, which decide whether a building is gone, the finest steps.
    planes = np.stack([np.rint(255 * probability**0.25), state]).astype(np.uint8)
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


@dataclass(frozen=True)
class Sight:
    """What the data shows within a shape."""

    probability: float
    """The mean probability of a building, over the part that is seen."""
    seen: float
    """The share of the shape that is seen."""


@dataclass(frozen=True)
class Thresholds:
    """Mean probabilities of a building."""

    bare: float
    """Up to this, a building is gone whatever outlines there are: a foundation has an outline too."""
    doubtful: float
    """Up to this, it is gone unless the search or the decoder outlines it."""


class Evidence:
    """The map of the whole scene. `saved` gives what `map_tile` made of a tile, or None; then it is made here."""

    def __init__(self, predictor: Predictor, saved: Callable[[Tile], str | None] = lambda tile: None) -> None:
        self._predictor, self._saved = NewestFirst.of(predictor), saved
        self._to_cells = ~(predictor.grid.affine @ Affine.scale(LOGIT))
        self._cell = predictor.grid.affine.a * LOGIT
        self._square = lru_cache(maxsize=64)(self._load)

    def sight(self, shape: shapely.Geometry) -> Sight:
        probability, state = self._at(self._points(shape))
        seen = state != VOID
        if (state == BLANK).any():
            around = self._at(self._points(offset(shape, 6) - offset(shape, 2)))[1]
            if (around == BLANK).sum() > COLLAR * (around != VOID).sum():
                seen = state == SEEN
        return Sight(float(probability[seen].mean()) if seen.any() else math.nan, float(seen.mean()))

    def squares_of(self, shapes: NDArray[np.object_]) -> NDArray[np.int64]:
        """The row and column of the tile that each shape lies in, (n, 2)."""
        columns, rows = self._to_cells @ tuple(shapely.get_coordinates(shapely.centroid(shapes)).T)
        return (np.c_[rows, columns] // SIDE).astype(np.int64)

    def layer_offset(self, footprints: NDArray[np.object_]) -> NDArray[np.float64]:
        """Metres east and north from the footprints to their roofs, or zeros if no such offset shows clearly."""
        steps = np.arange(-MAX_OFFSET, MAX_OFFSET + OFFSET_STEP / 2, OFFSET_STEP)
        shifts = np.stack(np.meshgrid(steps, steps), axis=-1)
        fits = []
        for square, shape in self._sample(footprints):
            # Only the walls tell one offset from another: a roof just inside them, and none just outside.
            zones = shape - offset(shape, -1.5), offset(shape, 1.5) - shape
            maps = [self._at(self._points(zone, 60) + shifts[..., None, :], square) for zone in zones]
            if all((state != VOID).mean() > 0.9 for _, state in maps):
                fits.append(maps[0][0].mean(axis=-1) - maps[1][0].mean(axis=-1))
        if len(fits) < 3:
            return np.zeros(2)
        surfaces, middle = np.array(fits), len(steps) // 2
        row, column = np.unravel_index(surfaces.sum(axis=0).argmax(), surfaces.shape[1:])
        north, east = (np.array(centre_of_peak(surfaces.sum(axis=0), int(row), int(column))) - middle) * OFFSET_STEP
        gain = standard_errors(surfaces[:, row, column] - surfaces[:, middle, middle])
        clear = gain >= MIN_OFFSET_GAIN and math.hypot(east, north) >= MIN_OFFSET
        return np.array([east, north]).round(1) if clear else np.zeros(2)

    def thresholds(self, footprints: NDArray[np.object_]) -> Thresholds:
        """What a low probability means in this place and for this model, as the layer itself shows.

        Copies of the footprints, set down where the layer has no building, show what unbuilt ground gets. The
        footprints themselves show how often the detector misses a building.
        """
        tree, unbuilt, built = shapely.STRtree(footprints), [], []
        for square, shape in self._sample(footprints):
            points, step = self._points(shape, 60), np.ptp(np.reshape(shape.bounds, (2, 2)), axis=0) + 8
            for shift in step * [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)]:
                probability, state = self._at(points + shift, square)
                if (state == SEEN).all() and not shift.any():
                    built.append(probability.mean())
                elif (state == SEEN).all() and not len(tree.query(moved(shape, shift), "dwithin", 3)):
                    unbuilt.append(probability.mean())
        unbuilt = [probability for probability in unbuilt if probability < 0.5]  # The others are new buildings.
        bare = float(np.clip(np.quantile(unbuilt, 0.75), MIN_BARE, OPEN)) if len(unbuilt) >= 10 else USUAL_BARE
        lowest = min(5 * bare, OPEN)
        standing = np.array([probability for probability in built if probability > lowest])
        trust = max(0, 1 - (standing < 0.5).sum() / max(len(standing), 20) / MAX_MISSED)
        return Thresholds(bare, float(lowest * (OPEN / lowest) ** trust))

    def _sample(self, footprints: NDArray[np.object_]) -> Iterator[tuple[tuple[int, ...], shapely.Geometry]]:
        """Footprints, each after the square of its tile."""
        squares = self.squares_of(footprints)
        for square, _ in Counter(sorted(map(tuple, squares.tolist()))).most_common(SAMPLE_TILES):
            members = footprints[(squares == square).all(axis=1)]
            for shape in members[np.argsort(shapely.area(members), kind="stable")][-SAMPLE_FOOTPRINTS:]:
                yield square, shape

    def _points(self, shape: shapely.Geometry, count: int = MAX_POINTS) -> NDArray[np.float64]:
        """Points spread evenly over the shape, (n, 2); at least one."""
        west, south, east, north = shape.bounds
        step = max(self._cell / 2, math.sqrt(shape.area / count), max(east - west, north - south) / 500)
        xs, ys = np.meshgrid(np.arange(west + step / 2, east, step), np.arange(south + step / 2, north, step))
        shapely.prepare(shape)
        inside = shapely.contains_xy(shape, xs, ys)
        return np.c_[xs[inside], ys[inside]] if inside.any() else shapely.get_coordinates(shape.representative_point())

    def _at(
        self, points: NDArray[np.float64], only: tuple[int, ...] | None = None
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """The probability and the state at points (..., 2). With `only`, every other tile's square counts as void."""
        cells = np.floor(self._to_cells @ (points[..., 0], points[..., 1])).astype(np.int64)[::-1]
        squares, (rows, columns) = np.divmod(cells, SIDE)
        values = np.zeros((2, *rows.shape), np.uint8)
        for row, column in [only] if only else product(*(range(axis.min(), axis.max() + 1) for axis in squares)):
            if (here := (squares[0] == row) & (squares[1] == column)).any():
                values[:, here] = self._square(row, column)[:, rows[here], columns[here]]
        return (values[0] / np.float32(255)) ** 4, values[1]

    def _load(self, row: int, column: int) -> NDArray[np.uint8]:
        tile = Tile(column * STRIDE - MARGIN, row * STRIDE - MARGIN)
        text = self._saved(tile)
        if text is None and self._predictor.coverage.intersects(tile.window(self._predictor.grid).extent.geom):
            with tolerating(), suppress(Unreadable):  # Damaged ground stays void, and so is not checked.
                text = map_tile(self._predictor, self._predictor.encode(tile))
        if not text:
            return np.zeros((2, SIDE, SIDE), np.uint8)
        return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(2, SIDE, SIDE)


def moved(shapes: Any, shift: NDArray[np.float64]) -> Any:
    """A shape, or an array of them, moved east and north."""
    return shapely.transform(shapes, partial(np.add, shift)) if shift.any() else shapes
