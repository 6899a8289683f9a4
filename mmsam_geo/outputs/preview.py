"""A job's footprints over its first sensor, as one picture of bounded size."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.outputs.drafts import reporting
from mmsam_geo.outputs.picture import draw_outlines
from mmsam_geo.pixels import Pixels
from mmsam_geo.scene import Scene
from mmsam_geo.scene.tiling import to_pixels
from mmsam_geo.sources.damage import tolerating

Chunks = Callable[[], Iterable[Sequence[shapely.Geometry]]]

SIDE = 2048
MARGIN = 100  # pixels of the grid
CELL = 1024  # pixels of the grid that are read at once
FEW_CELLS = 100
COLOUR = "#ffe000"


def write_preview(path: Path, scene: Scene, chunks: Chunks) -> None:
    """The part of the scene that holds the footprints. Of a large part, only the cells near them are read."""
    window = _window(scene.grid, chunks)
    with tolerating():  # the job has reported the damage that matters
        image = _backdrop(scene, window, chunks)
    picture = draw_outlines(image, window, {})
    for shapes in chunks():
        values = np.asarray(picture, np.float32).transpose(2, 0, 1) / np.float32(255)
        picture = draw_outlines(Pixels(values, np.ones_like(image.valid)), window, {COLOUR: shapes})
    with reporting(path):
        picture.save(path, compress_level=1)


def _window(grid: GeoBox, chunks: Chunks) -> GeoBox:
    low, high = np.zeros(2), np.array(grid.shape.xy, float)
    if bounds := [shapely.total_bounds(shapes) for shapes in chunks() if shapes]:
        corners = to_pixels(grid, np.array(bounds))
        low, high = np.maximum(corners[:, :2].min(0) - MARGIN, low), np.minimum(corners[:, 2:].max(0) + MARGIN, high)
    zoom = math.ceil((high - low).max() / SIDE)
    shape = np.ceil((high - low)[::-1] / zoom).astype(int).tolist()
    return GeoBox(shape, grid.affine @ Affine.translation(*np.floor(low)) @ Affine.scale(zoom), grid.crs)


def _backdrop(scene: Scene, window: GeoBox, chunks: Chunks) -> Pixels:
    sensor, step = next(iter(scene.sensors)), max(1, round(CELL * scene.resolution / window.affine.a))
    image = Pixels(np.zeros((3, *window.shape), np.float32), np.zeros(window.shape.yx, bool))
    for row, column in np.argwhere(_wanted(window, step, chunks)) * step:
        cell = np.s_[row : min(row + step, window.height), column : min(column + step, window.width)]
        pixels = scene.false_colour(sensor, scene.read(sensor, window[cell]))
        image.values[:, *cell], image.valid[cell] = pixels.values, pixels.valid
    return image


def _wanted(window: GeoBox, step: int, chunks: Chunks) -> NDArray[np.bool_]:
    wanted = np.zeros([math.ceil(side / step) for side in window.shape.yx], bool)
    if wanted.size <= FEW_CELLS:
        return ~wanted
    for shapes in filter(len, chunks()):
        for left, top, right, bottom in (to_pixels(window, shapely.bounds(shapes)).clip(0) // step).astype(int):
            wanted[top : bottom + 1, left : right + 1] = True
    return wanted
