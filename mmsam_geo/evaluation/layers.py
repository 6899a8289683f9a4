"""Scoring a layer, or a model on every subset of a scene's sensors, against a reference layer."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from mmsam_geo.errors import InputError
from mmsam_geo.evaluation.scores import Scores, score
from mmsam_geo.evaluation.subsets import subsets
from mmsam_geo.models.spec import ModelSpec, find_model
from mmsam_geo.prompts import LayerLike, read_polygons
from mmsam_geo.prompts.layers import label_of, open_layer
from mmsam_geo.scene import Scene, SourceLike

logger = logging.getLogger(__name__)
KEY = "building_id"
DEGREES = "EPSG:4326"
HEIGHT_SOURCES = ("dsm", "dtm", "lidar")


def score_layer(
    predicted: LayerLike,
    reference: LayerLike,
    *,
    area: LayerLike | None = None,
    key: str | None = None,
    crs: object = None,
) -> Scores:
    """`key` is the column that pairs the layers' buildings: by default `building_id`, if both have it.

    With `area`, both layers are cut to it. `crs` is for layers that state none.
    """
    return _Reference(reference, area, key, crs).score(predicted)


def evaluate(
    sources: Mapping[str, SourceLike],
    reference: LayerLike,
    boxes: LayerLike | None = None,
    *,
    area: LayerLike | None = None,
    model: str | os.PathLike[str] | None = None,
    key: str | None = None,
    quality: str = "fast",
    **scene_options: Any,
) -> dict[str, Scores]:
    """The scores of `segment_tiles` on each subset of the sensors, by names such as rgb+height.

    A name that ends in * is a sensor read as false colour. Subsets that the model cannot run are left out.
    """
    from mmsam_geo.batch import segment_tiles

    spec, scene = find_model(model), Scene.open(sources, **scene_options)
    truth = _Reference(reference, area, key, scene_options.get("crs"), scene)
    every = subsets(scene.sensors)
    # If none can run, the whole set is tried, and its refusal says what to do.
    runnable = [subset for subset in every if _can_run(spec, subset, boxes is not None)] or every[-1:]
    if left_out := ["+".join(subset) for subset in every if subset not in runnable]:
        logger.warning("Left out, since %s has not learnt them: %s.", spec.name, ", ".join(left_out))
    results = {}
    for subset in runnable:
        own = {name: source for name, source in sources.items() if _sensor(name) in subset}
        options: dict[str, Any] = scene_options | {
            "resolution": scene.resolution,
            "bands": {name: bands for name, bands in (scene_options.get("bands") or {}).items() if name in own},
        }
        if next(iter(scene.sensors)) not in subset:  # A file that states no CRS had borrowed the first source's.
            options["crs"] = options.get("crs") or scene.crs
        found = segment_tiles(own, boxes, area=area, model=model, quality=quality, **options)
        results["+".join(subset) + ("" if subset[0] in spec.sensors else "*")] = truth.score(found)
    return results


def _sensor(source: str) -> str:
    return "height" if source in HEIGHT_SOURCES else source


def _can_run(spec: ModelSpec, subset: Sequence[str], prompted: bool) -> bool:
    return (prompted and len(subset) == 1) or set(subset) <= set(spec.sensors if prompted else spec.finds)


class _Reference:
    """The reference buildings that count, in the metres of their UTM zone."""

    def __init__(
        self, layer: LayerLike, area: LayerLike | None, key: str | None, crs: object, scene: Scene | None = None
    ) -> None:
        self._label, self._key = label_of(layer, "reference"), key
        self._placing = {"default_crs": scene.crs if scene else DEGREES, "crs": crs}
        buildings = read_polygons(layer, to_crs=scene.grid.crs if scene else DEGREES, **self._placing)
        if scene:
            buildings = buildings.iloc[np.sort(buildings.sindex.query(scene.coverage, "intersects"))]
        self._check(buildings, "on the imagery" if scene else "at all")
        self._metres = buildings.estimate_utm_crs()
        self._area = None if area is None else read_polygons(area, to_crs=self._metres, **self._placing).union_all()
        shapely.prepare(self._area)
        self._buildings = self._within(read_polygons(buildings, to_crs=self._metres, **self._placing))
        self._check(self._buildings, "in the area")

    def score(self, layer: LayerLike) -> Scores:
        label = label_of(layer, "predicted")
        rows = open_layer(layer, label, **self._placing)
        rows = rows[~(rows.geometry.isna() | rows.is_empty)]
        if len(rows) and not shapely.area(rows.geometry.envelope.values).any():
            raise InputError(f"{label}: holds no polygon. Give a polygon layer.")
        found = self._within(read_polygons(rows, to_crs=self._metres, **self._placing))
        key = self._key or (KEY if KEY in found and KEY in self._buildings else None)
        for name, frame in ((label, found), (self._label, self._buildings)):
            if key and key not in frame:
                raise InputError(f"{name}: has no column {key}. Name a column that both layers have.")
        truth = self._buildings
        if key:
            found, truth = (frame.assign(**{key: _as_text(frame[key])}) for frame in (found, truth))
            if len(found) and not found[key].isin(truth[key].dropna()).any():
                logger.warning("%s: no %s is the reference's, so buildings are paired by overlap.", label, key)
                key = None
        return score(found, truth, key)

    def _within(self, frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        if self._area is None:
            return frame
        frame = frame[shapely.intersects(self._area, np.array(frame.geometry))]
        shapes = np.array(frame.geometry)
        crossing = ~shapely.covers(self._area, shapes)
        shapes[crossing] = shapely.intersection(shapes[crossing], self._area)
        return frame.set_geometry(shapes, crs=frame.crs)[shapely.area(shapes) > 0]

    def _check(self, buildings: gpd.GeoDataFrame, where: str) -> None:
        if buildings.empty:
            raise InputError(f"{self._label}: has no building {where}. Check the layer and its CRS.")


def _as_text(keys: pd.Series) -> pd.Series:
    """7, 7.0 and "7" are one key, since file formats turn each into another."""
    return keys.convert_dtypes().astype("string")
