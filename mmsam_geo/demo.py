"""The real model on a synthetic town, whose true outlines are known."""

from pathlib import Path

import numpy as np

from mmsam_geo.batch import segment_tiles
from mmsam_geo.errors import InputError
from mmsam_geo.evaluation import score_layer
from mmsam_geo.outputs.picture import draw_outlines, save_panels
from mmsam_geo.scene import Scene
from mmsam_geo.scene.tiling import to_pixels
from mmsam_geo.synthetic import make_town

TOWN, LAYER, PICTURE = "town", "buildings.gpkg", "buildings.png"


def run_demo(folder: Path, seed: int, overwrite: bool) -> str:
    """Write the town, the buildings and a picture of them into `folder`, and say how it went."""
    if not overwrite and any((folder / name).exists() for name in (TOWN, LAYER, PICTURE)):
        raise InputError(
            f"{folder}: already holds {TOWN}, {LAYER} or {PICTURE}. Name another folder, or pass --overwrite."
        )
    town = make_town(folder / TOWN, seed)
    found = segment_tiles(town.sources, town.boxes, folder / LAYER, overwrite=overwrite)
    scores = score_layer(found, town.buildings)

    scene = Scene.open(town.sources)
    x0, y0, x1, y1 = to_pixels(scene.grid, np.array(scene.footprints["rgb"].bounds)).round().astype(int)
    window, outlines = scene.grid[y0:y1, x0:x1], {"#ffe000": found.to_crs(scene.grid.crs).geometry}
    captions = {"rgb": "Synthetic orthophoto", "height": "Height above ground, from its DSM"}
    panels = {
        caption: draw_outlines(scene.false_colour(sensor, scene.read(sensor, window)), window, outlines)
        for sensor, caption in captions.items()
    }
    save_panels(folder / PICTURE, panels)
    return (
        f"Outlined {found.geometry.notna().sum()} of the synthetic town's {scores.reference} buildings, "
        f"with a mean IoU of {scores.building_iou:.1f}.\nWrote {folder / LAYER} and {folder / PICTURE}"
    )
