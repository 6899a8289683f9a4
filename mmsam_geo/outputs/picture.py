"""Outlines over imagery, for a quick look."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from mmsam_geo.outputs.drafts import draft_folder, put_in_place, reporting, resolved
from mmsam_geo.pixels import Pixels
from mmsam_geo.scene import Scene
from mmsam_geo.scene.tiling import to_pixels
from mmsam_geo.sources.damage import tolerating

Chunks = Callable[[], Iterable[Sequence[shapely.Geometry]]]

VOID = 0.5  # the grey of pixels without data
OVERSAMPLING = 3  # Pillow's lines are not smoothed
LINE_WIDTH = 2
GAP = 8

SIDE = 2048  # the most pixels a side of a preview
MARGIN = 100  # pixels of the grid
CELL = 1024  # pixels of the grid that are read at once
FEW_CELLS = 100  # up to this many are all read
COLOUR = "#ffe000"


def draw_outlines(
    image: Pixels, window: GeoBox, layers: Mapping[str, Iterable[shapely.Geometry | None]]
) -> Image.Image:
    """`image`, three bands in 0..1 on `window`, under each layer's outlines in the colour that is its key."""
    values = np.where(image.valid, image.values.clip(0, 1), VOID)
    picture = Image.fromarray(np.rint(values * 255).astype(np.uint8).transpose(1, 2, 0))
    matrix = np.reshape((~window.affine)[:6], (2, 3)) * OVERSAMPLING
    size = picture.width * OVERSAMPLING, picture.height * OVERSAMPLING
    for colour, geometries in layers.items():
        mask = Image.new("L", size)
        pen = ImageDraw.Draw(mask)
        parts = shapely.get_parts(np.array(list(geometries), object))
        parts = shapely.transform(parts, lambda xy: xy @ matrix[:, :2].T + matrix[:, 2] - 0.5)
        for part in parts[shapely.intersects(shapely.envelope(parts), shapely.box(0, 0, *size))]:
            if part.geom_type == "Point":
                pen.circle((part.x, part.y), 2 * LINE_WIDTH * OVERSAMPLING, fill=255)
                continue
            for line in shapely.get_rings(part) if part.geom_type == "Polygon" else [part]:
                pen.line(shapely.get_coordinates(line).ravel().tolist(), 255, LINE_WIDTH * OVERSAMPLING, "curve")
        picture.paste(colour, mask=mask.reduce(OVERSAMPLING))
    return picture


def save_panels(path: str | os.PathLike[str], panels: Mapping[str, Image.Image]) -> None:
    """Save the panels side by side, each under its caption, replacing any earlier picture."""
    target = resolved(path)
    height = max(panel.height for panel in panels.values())
    font_size = max(14, height // 32)
    font, header = ImageFont.load_default(font_size), 2 * font_size
    sheet = Image.new("RGB", (sum(panel.width + GAP for panel in panels.values()) - GAP, header + height), "white")
    left = 0
    for caption, panel in panels.items():
        sheet.paste(panel, (left, header))
        ImageDraw.Draw(sheet).text((left + panel.width / 2, header / 2), caption, "black", font, "mm")
        left += panel.width + GAP
    with draft_folder(target) as folder, reporting(target):
        sheet.save(folder / target.name)
        put_in_place(folder / target.name, target, overwrite=True)


def write_preview(path: Path, scene: Scene, chunks: Chunks, metadata: Mapping[str, str] | None = None) -> None:
    """A job's footprints over its first sensor. Where they cover much ground, only the cells near them are read."""
    window = _window(scene.grid, chunks)
    with tolerating():  # the job has reported the damage that matters
        image = _backdrop(scene, window, chunks)
    picture = draw_outlines(image, window, {})
    for shapes in chunks():
        values = np.asarray(picture, np.float32).transpose(2, 0, 1) / np.float32(255)
        picture = draw_outlines(Pixels(values, np.ones_like(image.valid)), window, {COLOUR: shapes})
    notes = PngInfo()
    for name, value in (metadata or {}).items():
        notes.add_itxt(name, value)
    with reporting(path):
        picture.save(path, compress_level=1, pnginfo=notes)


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
