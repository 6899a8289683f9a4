"""Georeferenced scenes as samples, with a strip of each one's ground held out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from rasterio.features import rasterize

from mmsam_geo.errors import InputError
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.pixels import Pixels
from mmsam_geo.progress import progress
from mmsam_geo.scene import Scene
from mmsam_geo.scene.tiles import Tile, plan_tiles
from mmsam_geo.scene.tiling import covering_tiles, to_pixels
from mmsam_geo.training.samples import UNKNOWN, Sample, TrainingData, sample_bytes
from mmsam_geo.training.settings import Settings

MIN_BUILDINGS = 8
MIN_HELD_OUT, MAX_HELD_OUT, MAX_HELD_OUT_TILES = 30, 200, 6
HELD_OUT_SHARES = (0.15, 1 / 3)
FEW_MASKS = 100
"""With fewer, each half of the ground is held out in turn, so that the report rests on every building."""
READERS = 4
BORDER, MAX_SIDE = 64, 1024
"""Pixels added round a training tile, so that turned crops stay on the data, as far as SAM's input has room."""
KNOWN_GROUND = 1.5
"""Metres round a mask that count as free of other buildings, even where the masks are not complete."""

Columns = tuple[float, float]
"""A strip of a grid, from one column up to another."""


@dataclass(frozen=True)
class Place:
    scene: Scene
    shapes: NDArray[np.object_]
    """One polygon for each building, in the grid's CRS."""
    are_masks: bool = False
    """Whether the shapes are true outlines. If not, only their bounds are used."""
    complete: shapely.Geometry | None = None
    """The ground on which the masks hold every building."""
    weight: float | None = None
    """How often to draw from it, relative to the others."""


@dataclass(frozen=True)
class _Cut:
    """A sample that has not been read yet. Ground outside its `columns` is void or, if it is held out, unlabelled."""

    place: Place
    tile: Tile
    members: NDArray[np.intp]
    columns: Columns
    weight: float = 1.0
    held_out: bool = False

    @property
    def size(self) -> int:
        return sample_bytes(self.tile.size, self.place.scene.sensors.values())


def read_places(places: Sequence[Place], spec: ModelSpec, settings: Settings) -> list[TrainingData]:
    """One fold, which holds out the easternmost buildings, or for few masks two, which hold out a half each."""
    count = max(1, sum(len(place.shapes) for place in places))
    if places[0].are_masks and count < FEW_MASKS:
        return [_fold(places, 0.5, east, spec, settings) for east in (True, False)]
    share = min(float(np.clip(MIN_HELD_OUT / count, *HELD_OUT_SHARES)), MAX_HELD_OUT / count)
    return [_fold(places, share, True, spec, settings)]


def read_images(scene: Scene, window: GeoBox, spec: ModelSpec) -> dict[str, Pixels]:
    """Each sensor's pixels as the model's adapter takes them."""
    images = {}
    for sensor, source in scene.sources.items():
        pixels, mixing = scene.read(sensor, window), spec.band_mixing(sensor, source.bands)
        images[sensor] = pixels if mixing is None else Pixels(np.tensordot(mixing, pixels.values, 1), pixels.valid)
    return images


def paint(shapes: NDArray[np.object_], complete: shapely.Geometry | None, window: GeoBox) -> NDArray[np.int16]:
    """A map of ids: i + 1 on shape i, 0 on ground that is known to hold no building, and UNKNOWN elsewhere."""
    shapes = shapes[: np.iinfo(np.int16).max // 2 - 2]
    known = [ground for ground in (complete, *shapely.buffer(shapes, KNOWN_GROUND)) if ground]
    ids = np.full(window.shape.yx, UNKNOWN, np.int16)
    if known:
        layers = [*((ground, 0) for ground in known), *zip(shapes, range(1, len(shapes) + 1), strict=True)]
        rasterize(layers, out=ids, transform=window.affine)
    return ids


def _fold(places: Sequence[Place], share: float, east: bool, spec: ModelSpec, settings: Settings) -> TrainingData:
    splits = [_split(place, share, east) for place in places]
    train = [cut for cuts, _ in splits for cut in cuts]
    order = np.random.default_rng(settings.seed).permutation(len(train))
    within = np.cumsum([train[index].size for index in order]) <= 1e9 * settings.memory
    train = [train[index] for rank, index in enumerate(order) if within[rank] or rank < 2]
    held_out = [cut for _, cuts in splits for cut in cuts[: max(1, MAX_HELD_OUT_TILES // len(places))]]
    samples = []
    with progress("Reading", len(train) + len(held_out), "tiles") as advance, ThreadPoolExecutor(READERS) as pool:
        for sample in pool.map(lambda cut: _read(cut, spec), [*train, *held_out]):
            samples.append(sample)
            advance()
    groups = samples[: len(train)], [sample for sample in samples[len(train) :] if len(sample.boxes)]
    if not all(any(len(sample.boxes) for sample in group) for group in groups):
        label = next(iter(places[0].scene.sources.values())).label
        raise InputError(
            f"{label}: too few buildings lie where all the sources have data. Training needs at least "
            f"{MIN_BUILDINGS} there, side by side, so that some can be held out. "
            "Give them with --boxes, and check their CRS."
        )
    return TrainingData(*groups, _false_colour(places, spec), places[0].are_masks, places[0].complete is not None)


def _split(place: Place, share: float, east: bool) -> tuple[list[_Cut], list[_Cut]]:
    """Training tiles, and held-out tiles from the easternmost or westernmost buildings, the fullest first."""
    grid = place.scene.grid
    overlap = shapely.intersection_all(list(place.scene.footprints.values()))
    shapely.prepare(overlap)
    usable = np.flatnonzero(shapely.intersects(overlap, place.shapes))
    boxes = to_pixels(grid, shapely.bounds(place.shapes)).clip(0, [grid.width, grid.height] * 2)
    middles = boxes[usable][:, [0, 2]].mean(1)
    if len(usable) < MIN_BUILDINGS:
        line = np.inf if east else -np.inf
    else:
        line = _parting_line(boxes[usable], float(np.quantile(middles, 1 - share if east else share)))
    kept, held = ((-np.inf, line), (line, np.inf))[:: 1 if east else -1]
    train, held_out = (usable[(middles >= low) & (middles < high)] for low, high in (kept, held))

    # A place with many buildings is drawn more often, but does not drown the others.
    weight = place.weight or (len(train) + 20) ** (1 / 3)
    region = shapely.Polygon() if place.complete is None else overlap & place.complete
    empty = [tile for tile in covering_tiles(grid, region) if kept[0] < tile.x + tile.size / 2 < kept[1]]
    empty_share = 0.2 + 0.75 * 5 / (len(train) + 5) if empty else 0
    cuts = [_Cut(place, tile, train[:0], kept, weight * empty_share / len(empty)) for tile in empty]
    for tile, members in plan_tiles(boxes[train]):
        border = min(BORDER, (MAX_SIDE - tile.size) // 2)
        wider = Tile(tile.x - border * tile.scale, tile.y - border * tile.scale, tile.scale, tile.size + 2 * border)
        cuts.append(_Cut(place, wider, train[members], kept, weight * (1 - empty_share) * len(members) / len(train)))
    plan = sorted(plan_tiles(boxes[held_out]), key=lambda entry: -len(entry[1]))
    return cuts, [_Cut(place, tile, held_out[members], held, held_out=True) for tile, members in plan]


def _parting_line(boxes: NDArray[np.float64], near: float) -> float:
    """The column close to `near` that cuts the fewest boxes."""
    columns = near + np.arange(-24, 25)
    cut = ((boxes[:, :1] < columns) & (boxes[:, 2:3] > columns)).sum(0)
    return float(columns[(cut + np.abs(columns - near) / 100).argmin()])


def _read(cut: _Cut, spec: ModelSpec) -> Sample:
    place, tile = cut.place, cut.tile
    window, columns = tile.window(place.scene.grid), tile.x + np.arange(tile.size) * tile.scale
    within = (columns >= cut.columns[0]) & (columns < cut.columns[1])
    shown = within | cut.held_out
    pixels = read_images(place.scene, window, spec)
    images = {sensor: torch.from_numpy(read.values * shown).half() for sensor, read in pixels.items()}
    valid = {sensor: torch.from_numpy(read.valid & shown) for sensor, read in pixels.items()}
    shared = np.all([read.valid for read in pixels.values()], 0)
    boxes = to_pixels(window, shapely.bounds(place.shapes[cut.members])).clip(0, tile.size)
    seen = np.array([shared[y0 : y1 + 1, x0 : x1 + 1].mean() > 0.5 for x0, y0, x1, y1 in boxes.astype(int)], bool)
    if not place.are_masks:
        return Sample(images, valid, boxes[seen], None, cut.weight)
    members = cut.members[seen]
    others = np.setdiff1d(np.flatnonzero(shapely.intersects(window.extent.geom, place.shapes)), members)
    ids = paint(place.shapes[np.concatenate([members, others])], place.complete, window)
    # A held-out building that crosses the line is scored whole.
    known = shared & (within | (cut.held_out & (ids > 0) & (ids <= len(members))))
    return Sample(images, valid, boxes[seen], torch.from_numpy(np.where(known, ids, np.int16(UNKNOWN))), cut.weight)


def _false_colour(places: Sequence[Place], spec: ModelSpec) -> dict[str, torch.Tensor]:
    matrices: dict[str, torch.Tensor] = {}
    for place in places:
        for sensor, bands in place.scene.sensors.items():
            each_band = Pixels(np.eye(bands, dtype=np.float32)[..., None], np.ones((bands, 1), bool))
            matrix = torch.from_numpy(place.scene.false_colour(sensor, each_band).values[..., 0])
            if (mixing := spec.band_mixing(sensor, place.scene.sources[sensor].bands)) is not None:
                matrix = torch.eye(len(mixing))[[band % len(mixing) for band in range(3)]]
            if matrices.setdefault(sensor, matrix).shape != matrix.shape:
                raise InputError(
                    f"{place.scene.sources[sensor].label}: has {bands} bands, and the first scene's {sensor} has "
                    f"{matrices[sensor].shape[1]}. Give every scene the same bands."
                )
    return matrices
