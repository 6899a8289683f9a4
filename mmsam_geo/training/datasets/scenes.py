"""Georeferenced scenes as samples, with a strip of each one's ground held out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from rasterio.features import rasterize

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.progress import progress
from mmsam_geo.scene import Scene
from mmsam_geo.scene.tiles import Tile, plan_tiles
from mmsam_geo.scene.tiling import covering_tiles, to_pixels
from mmsam_geo.training.samples import UNKNOWN, Sample, TrainingData, sample_bytes
from mmsam_geo.training.settings import Settings

HELD_OUT_SHARE, MAX_HELD_OUT, MAX_HELD_OUT_TILES = 0.15, 200, 6
MIN_BUILDINGS = 8
READERS = 4
BORDER = 96
"""Pixels added round a training tile, so that turned crops stay on the data."""
KNOWN_GROUND = 1.5
"""Metres round incomplete masks that count as free of other buildings."""


@dataclass(frozen=True)
class Place:
    scene: Scene
    shapes: NDArray[np.object_]
    """One polygon for each building, in the grid's CRS."""
    are_masks: bool = False
    """Whether the shapes are true outlines. If not, only their bounds are used."""
    complete: bool = False
    """Whether the masks hold every building in the scene."""
    weight: float | None = None
    """How often to draw from it, relative to the others."""


@dataclass(frozen=True)
class _Cut:
    """A sample that has not been read yet."""

    place: Place
    tile: Tile
    members: NDArray[np.intp]
    weight: float = 1.0
    east: float = np.inf
    """Ground beyond this column of the grid is left void."""

    @property
    def size(self) -> int:
        return sample_bytes(self.tile.size, self.place.scene.sensors.values())


def read_places(places: Sequence[Place], settings: Settings) -> TrainingData:
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT / max(1, sum(len(place.shapes) for place in places)))
    splits = [_split(place, share) for place in places]
    train = [cut for cuts, _ in splits for cut in cuts]
    order = np.random.default_rng(settings.seed).permutation(len(train))
    within = np.cumsum([train[index].size for index in order]) <= 1e9 * settings.memory
    train = [train[index] for rank, index in enumerate(order) if within[rank] or rank < 2]
    held_out = [cut for _, cuts in splits for cut in cuts[: max(1, MAX_HELD_OUT_TILES // len(places))]]
    samples = []
    with progress("Reading", len(train) + len(held_out), "tiles") as advance, ThreadPoolExecutor(READERS) as pool:
        for sample in pool.map(_read, [*train, *held_out]):
            samples.append(sample)
            advance()
    groups = samples[: len(train)], [sample for sample in samples[len(train) :] if len(sample.boxes)]
    if not all(any(len(sample.boxes) for sample in group) for group in groups):
        raise InputError(
            f"{_label(places[0])}: too few buildings lie where all the sources have data. Training needs at least "
            f"{MIN_BUILDINGS} there, side by side, so that some can be held out. "
            "Give them with --boxes, and check their CRS."
        )
    return TrainingData(*groups, _false_colour(places), places[0].are_masks, places[0].complete)


def _label(place: Place) -> str:
    return next(iter(place.scene.sources.values())).label


def _split(place: Place, held_out_share: float) -> tuple[list[_Cut], list[_Cut]]:
    """Training tiles, and held-out tiles from the easternmost buildings, the fullest first."""
    grid = place.scene.grid
    overlap = shapely.intersection_all(list(place.scene.footprints.values()))
    shapely.prepare(overlap)
    usable = np.flatnonzero(shapely.intersects(overlap, place.shapes))
    boxes = to_pixels(grid, shapely.bounds(place.shapes)).clip(0, [grid.width, grid.height] * 2)
    enough = len(usable) >= MIN_BUILDINGS
    east = float(np.quantile(boxes[usable, 0], 1 - held_out_share, method="lower")) if enough else np.inf
    train, held_out = usable[boxes[usable, 2] <= east], usable[boxes[usable, 0] >= east]

    # A place with many buildings is drawn more often, but does not drown the others.
    weight = place.weight or (len(train) + 20) ** (1 / 3)
    empty = [tile for tile in covering_tiles(grid, overlap) if tile.x + tile.size / 2 < east] if place.complete else []
    empty_share = 0.3 + 0.65 * 10 / (len(train) + 10) if empty else 0
    cuts = [_Cut(place, tile, train[:0], weight * empty_share / len(empty), east) for tile in empty]
    for tile, members in plan_tiles(boxes[train]):
        border = BORDER * tile.scale
        wider = Tile(tile.x - border, tile.y - border, tile.scale, tile.size + 2 * BORDER)
        cuts.append(_Cut(place, wider, train[members], weight * (1 - empty_share) * len(members) / len(train), east))
    plan = sorted(plan_tiles(boxes[held_out]), key=lambda entry: -len(entry[1]))
    return cuts, [_Cut(place, tile, held_out[members]) for tile, members in plan]


def _read(cut: _Cut) -> Sample:
    scene, tile = cut.place.scene, cut.tile
    window = tile.window(scene.grid)
    allowed = tile.x + np.arange(tile.size) * tile.scale < cut.east
    pixels = {sensor: scene.read(sensor, window) for sensor in scene.sensors}
    images = {sensor: torch.from_numpy(read.values * allowed).half() for sensor, read in pixels.items()}
    valid = {sensor: torch.from_numpy(read.valid & allowed) for sensor, read in pixels.items()}
    shared = np.all([read.valid for read in pixels.values()], 0)
    boxes = to_pixels(window, shapely.bounds(cut.place.shapes[cut.members])).clip(0, tile.size)
    seen = np.array([shared[y0 : y1 + 1, x0 : x1 + 1].mean() > 0.5 for x0, y0, x1, y1 in boxes.astype(int)], bool)
    ids = _paint(cut, cut.members[seen], shared & allowed) if cut.place.are_masks else None
    return Sample(images, valid, boxes[seen], ids, cut.weight)


def _paint(cut: _Cut, members: NDArray[np.intp], seen: NDArray[np.bool_]) -> torch.Tensor:
    window, shapes = cut.tile.window(cut.place.scene.grid), cut.place.shapes
    others = np.setdiff1d(np.flatnonzero(shapely.intersects(window.extent.geom, shapes)), members)
    shapes = shapes[np.concatenate([members, others])][: np.iinfo(np.int16).max - 1]
    ids = np.full(window.shape.yx, 0 if cut.place.complete else UNKNOWN, np.int16)
    known = [] if cut.place.complete else [(shape, 0) for shape in shapely.buffer(shapes, KNOWN_GROUND)]
    if len(shapes):
        rasterize([*known, *zip(shapes, range(1, len(shapes) + 1), strict=True)], out=ids, transform=window.affine)
    return torch.from_numpy(np.where(seen, ids, np.int16(UNKNOWN)))


def _false_colour(places: Sequence[Place]) -> dict[str, torch.Tensor]:
    matrices: dict[str, torch.Tensor] = {}
    for place in places:
        for sensor, bands in place.scene.sensors.items():
            each_band = Pixels(np.eye(bands, dtype=np.float32)[..., None], np.ones((bands, 1), bool))
            matrix = torch.from_numpy(place.scene.false_colour(sensor, each_band).values[..., 0])
            if matrices.setdefault(sensor, matrix).shape != matrix.shape:
                raise InputError(
                    f"{place.scene.sources[sensor].label}: has {bands} bands, and the first scene's {sensor} has "
                    f"{matrices[sensor].shape[1]}. Give every scene the same bands."
                )
    return matrices
