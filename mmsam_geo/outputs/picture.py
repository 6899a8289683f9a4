"""Outlines over imagery, for a quick look."""

import os
from collections.abc import Iterable, Mapping

import numpy as np
import shapely
from odc.geo.geobox import GeoBox
from PIL import Image, ImageDraw, ImageFont

from mmsam_geo.outputs.drafts import draft_folder, put_in_place, reporting, resolved
from mmsam_geo.pixels import Pixels

VOID = 0.5  # the grey of pixels without data
OVERSAMPLING = 3  # Pillow's lines are not smoothed
LINE_WIDTH = 2
GAP = 8


def draw_outlines(
    image: Pixels, window: GeoBox, layers: Mapping[str, Iterable[shapely.Geometry | None]]
) -> Image.Image:
    """`image`, three bands in 0..1 on `window`, under each layer's outlines in the colour that is its key."""
    values = np.where(image.valid, image.values.clip(0, 1), VOID)
    picture = Image.fromarray(np.rint(values * 255).astype(np.uint8).transpose(1, 2, 0))
    to_pixels = np.reshape((~window.affine)[:6], (2, 3)) * OVERSAMPLING
    size = picture.width * OVERSAMPLING, picture.height * OVERSAMPLING
    for colour, geometries in layers.items():
        mask = Image.new("L", size)
        pen = ImageDraw.Draw(mask)
        parts = shapely.get_parts(np.array(list(geometries), object))
        parts = shapely.transform(parts, lambda xy: xy @ to_pixels[:, :2].T + to_pixels[:, 2] - 0.5)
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
