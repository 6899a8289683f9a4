"""Boxes to train on, for users who have none."""

from itertools import product

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.inference.buildings import MIN_AREA
from mmsam_geo.inference.detection import detect
from mmsam_geo.inference.predictor import Embedding, Prediction, Predictor
from mmsam_geo.inference.torch_runtime import TorchRuntime
from mmsam_geo.models.devices import pick_device
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.progress import progress
from mmsam_geo.scene import Scene
from mmsam_geo.scene.tiling import covering_tiles

ENOUGH, MAX_TILES = 300, 16
CLICK_SPACING = 80
AREAS = (15.0, 5000.0)
"""Square metres."""
MIN_SCORE, MIN_SQUARENESS = 0.7, 0.7


def propose_objects(scene: Scene, spec: ModelSpec, seed: int) -> NDArray[np.object_]:
    """Polygons in the grid's CRS, from one sensor: the buildings that the model finds, or SAM's squarish objects."""
    sensor = next((sensor for sensor in scene.sensors if sensor in spec.finds), next(iter(scene.sensors)))
    own = Scene({sensor: scene.sources[sensor]}, resolution=scene.resolution)
    predictor = Predictor(own, spec, runtime=TorchRuntime(spec, pick_device()))
    overlap = shapely.intersection_all(list(scene.footprints.values()))
    area = gpd.GeoSeries([overlap], crs=scene.grid.crs).to_crs(own.grid.crs).make_valid().iloc[0]
    tiles = covering_tiles(predictor.grid, area)
    found: list[Prediction] = []
    with progress("Proposing boxes", min(len(tiles), MAX_TILES), "tiles") as advance:
        for index in np.random.default_rng(seed).permutation(len(tiles))[:MAX_TILES]:
            embedding = predictor.encode(tiles[index])
            if sensor in spec.finds:
                found += [seen.prediction for seen in detect(predictor, embedding) if seen.whole and seen.owned]
            else:
                found += _squarish(predictor, embedding)
            advance()
            if len(found) >= ENOUGH:
                break
    found = [prediction for prediction in found if shapely.area(prediction.geometry) >= MIN_AREA]
    return np.array(gpd.GeoSeries(_distinct(found), crs=own.grid.crs).to_crs(scene.grid.crs))


def _squarish(predictor: Predictor, embedding: Embedding) -> list[Prediction]:
    tile = embedding.tile
    steps = range(CLICK_SPACING, tile.size - CLICK_SPACING // 2, CLICK_SPACING)
    clicks = [Prompt(None, np.array([[tile.x + x, tile.y + y, 1.0]])) for x, y in product(steps, steps)]
    return [
        outline
        for outline in predictor.predict(embedding, clicks)
        if (shape := outline.geometry)
        and outline.score >= MIN_SCORE
        and AREAS[0] <= shape.area <= AREAS[1]
        and shape.area >= MIN_SQUARENESS * shape.minimum_rotated_rectangle.area
    ]


def _distinct(outlines: list[Prediction]) -> list[shapely.Geometry]:
    """Of shapes that mostly overlap, the largest: a whole roof rather than one of its slopes."""
    kept: list[shapely.Geometry] = []
    for shape in sorted((outline.geometry for outline in outlines if outline.geometry), key=lambda shape: -shape.area):
        if not kept or shapely.area(shapely.intersection(shape, kept)).max() < shape.area / 2:
            kept.append(shape)
    return kept
