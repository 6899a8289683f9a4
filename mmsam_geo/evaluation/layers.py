"""Scoring a layer, or a model on every subset of a scene's sensors, against a reference layer."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.evaluation.scores import Comparison, Outlines, Scores
from mmsam_geo.inference.buildings import MIN_AREA, Limits
from mmsam_geo.inference.placing import ground_of
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.jobs.plan import with_extent
from mmsam_geo.jobs.request import Request
from mmsam_geo.jobs.run import collect_rows
from mmsam_geo.models.spec import ModelSpec, find_model
from mmsam_geo.outputs.drafts import protect_inputs
from mmsam_geo.outputs.provenance import provenance
from mmsam_geo.outputs.vectors import check_output, write_buildings
from mmsam_geo.prompts import Layer, LayerLike, read_layer, read_polygons, read_prompts
from mmsam_geo.prompts.layers import footprints, metric_crs, projected
from mmsam_geo.scene import DateLike, Scene, SourceLike
from mmsam_geo.sources.sensors import input_files

logger = logging.getLogger(__name__)

KEY = "building_id"
DEGREES = "EPSG:4326"


def score_layer(
    predicted: LayerLike,
    reference: LayerLike,
    *,
    area: LayerLike | None = None,
    key: str | None = None,
    crs: object = None,
    errors: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Scores:
    """Score a layer of outlines. Each layer is a path, a GeoDataFrame or a list of geometries.

    Args:
        predicted: The outlines to score.
        reference: The correct outlines.
        area: Polygons within which the reference is complete. Only that ground is scored.
        key: The column that pairs the layers' buildings. By default `building_id`, if both have it.
        crs: The CRS of layers that state none.
        errors: A vector file to write, with what became of each building.
        overwrite: Whether to replace the layer `buildings` of `errors`.
    """
    layers = {"predicted": predicted, "reference": reference, "area": area}
    _check_errors(errors, overwrite, {}, layers)
    truth = _Reference(reference, area, key, crs)
    comparison = truth.compare(predicted)
    if errors is not None:
        metadata = provenance({}, layers | {"key": key, "crs": crs})
        write_buildings(truth.errors(comparison), errors, overwrite, metadata=metadata)
    return comparison.scores()


def evaluate(
    sources: Mapping[str, SourceLike],
    reference: LayerLike,
    boxes: LayerLike | None = None,
    *,
    area: LayerLike | None = None,
    model: str | os.PathLike[str] | None = None,
    key: str | None = None,
    quality: str = "fast",
    min_area: float = MIN_AREA,
    min_height: float | None = None,
    min_score: float = 0.0,
    corners: str = "auto",
    errors: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    crs: object = None,
    resolution: float | None = None,
    bands: Mapping[str, Sequence[int]] | None = None,
    units: Mapping[str, str] | None = None,
    dates: Mapping[str, DateLike] | None = None,
    align: bool = True,
    align_to: str | None = None,
) -> dict[str, Scores]:
    """Score what `segment_tiles` gives on each subset of the sensors.

    Args:
        sources: For each sensor, such as "rgb" or "lidar": a path, folder, glob, URL, list or DataArray.
        reference: The correct outlines. The model never sees them.
        boxes: A box round each building. With none, the buildings are searched for.
        area: Polygons within which the reference is complete. Only that ground is searched and scored.
        model: A model's name or folder.
        key: The column that pairs boxes with reference buildings. By default `building_id`, if both have it.
        quality: "fast" or "best".
        min_area: In a search, the smallest building, in square metres.
        min_height: In a search, the lowest roof, in metres, for the subsets that have heights.
        min_score: In a search, the lowest score to keep.
        corners: "free", "auto" or "square".
        errors: A vector file to write, with what became of each building in each subset.
        overwrite: Whether to replace the layer `buildings` of `errors`.
        crs: The CRS of inputs that state none.
        resolution: Metres per pixel to work at.
        bands: The bands to read from a source, counting from 1.
        units: The unit of a source's heights, where its files do not state it.
        dates: When each source was flown.
        align: Whether to estimate and undo the shifts between sensors.
        align_to: The source that stays in place.

    Returns:
        The scores by names such as rgb+height. A name that ends in * is a sensor read as false colour. Subsets that
        the model cannot run are left out.
    """
    layers = {"reference": reference, "boxes": boxes, "area": area}
    _check_errors(errors, overwrite, sources, layers)
    options: dict[str, Any] = {"crs": crs, "resolution": resolution, "bands": bands, "units": units, "dates": dates}
    options |= {"align": align, "align_to": align_to}
    place = Request(sources, reference if boxes is None else boxes, area=area, scene_options=options)
    options = dict(with_extent(place).scene_options)
    spec, scene = find_model(model), Scene.open(sources, **options)
    truth = _Reference(reference, area, key, crs, scene)
    runnable = _runnable(spec, scene, prompted=boxes is not None)
    predictor = Predictor(scene, spec, quality, sensors=runnable[-1])
    if boxes is not None and len(runnable[-1]) > 1:
        scene.anchor_to(ground_of(read_prompts(boxes, None, to_crs=scene.grid.crs, default_crs=scene.crs, crs=crs)))
    limits = Limits(min_area, min_height, min_score)
    request = Request(sources, boxes, area=area, corners=corners, limits=limits, scene_options=options)
    comparisons = {}
    for subset in runnable:
        by_height = "height" in subset or "height" not in scene.sensors  # with no heights at all, the limit is refused
        own = request if by_height else replace(request, limits=replace(limits, min_height=None))
        found = collect_rows(own, predictor.subset(subset, co_registered=len(subset) > 1))
        comparisons["+".join(subset) + ("" if subset[0] in spec.sensors else "*")] = truth.compare(found)
    if errors is not None:
        settings = {"model": spec.name, "model_hash": spec.fingerprint(), "quality": quality, "corners": corners}
        metadata = provenance(sources, layers | options | settings | vars(limits), scene)
        rows = [truth.errors(comparison).assign(sensors=name) for name, comparison in comparisons.items()]
        write_buildings(rows, errors, overwrite, metadata=metadata)
    return {name: comparison.scores() for name, comparison in comparisons.items()}


def subsets(sensors: Collection[str]) -> list[tuple[str, ...]]:
    """Each sensor alone, then each pair, and so on."""
    return [subset for size in range(1, len(sensors) + 1) for subset in combinations(sensors, size)]


def _check_errors(
    errors: str | os.PathLike[str] | None,
    overwrite: bool,
    sources: Mapping[str, SourceLike],
    layers: Mapping[str, LayerLike | None],
) -> None:
    if errors is not None:
        protect_inputs([errors], [file for files in input_files(sources).values() for file in files], layers.values())
        check_output(errors, overwrite)


def _runnable(spec: ModelSpec, scene: Scene, prompted: bool) -> list[tuple[str, ...]]:
    """If no subset can run, the whole set is tried, and its refusal says what to do."""
    every, learnt = subsets(scene.sensors), set(spec.sensors if prompted else spec.finds)
    runnable = [subset for subset in every if (prompted and len(subset) == 1) or set(subset) <= learnt] or every[-1:]
    if left_out := ["+".join(subset) for subset in every if subset not in runnable]:
        logger.warning("Left out, since %s has not learnt them: %s.", spec.name, ", ".join(left_out))
    return runnable


class _Reference:
    """The reference buildings that count, in metres of ground."""

    def __init__(
        self, layer: LayerLike, area: LayerLike | None, key: str | None, crs: object, scene: Scene | None = None
    ) -> None:
        self._layer = read_layer(layer, default_crs=scene.crs if scene else DEGREES, crs=crs, role="reference")
        self._key, self._placing = key, {"default_crs": scene.crs if scene else self._layer.rows.crs, "crs": crs}
        shapes = self._layer.polygons(scene.grid.crs if scene else self._layer.rows.crs)
        if scene:
            shapes = shapes.iloc[np.sort(shapes.sindex.query(scene.coverage, "intersects"))]
        if shapes.empty:
            raise self._no_building("on the imagery" if scene else "at all")
        self._metres = metric_crs(shapes)
        shapes = replace(self._layer, rows=self._layer.rows.loc[shapes.index]).polygons(self._metres)
        self._area = None if area is None else read_polygons(area, to_crs=self._metres, **self._placing).union_all()
        shapely.prepare(self._area)
        whole = shapes.to_numpy()
        cut = self._cut(whole)
        counts = shapely.area(cut) > shapely.area(whole) / 2
        if not counts.any():
            raise self._no_building("in the area")
        self._rows, self._uncounted = shapes.index[counts], cut[~counts]
        self._outlines = Outlines(cut[counts], whole[counts], self._keys(self._layer, self._rows))

    def compare(self, layer: LayerLike) -> Comparison:
        opened = read_layer(layer, role="predicted", **self._placing)
        opened = replace(opened, rows=opened.rows[~(opened.rows.geometry.isna() | opened.rows.is_empty)])
        if len(opened.rows) and not any(footprints(opened.rows.geometry.to_numpy())):
            raise InputError(f"{opened.label}: holds no polygon. Give a polygon layer.")
        shapes = opened.polygons(self._metres)
        whole = shapes.to_numpy()
        counts = self._counts(whole, cut := self._cut(whole))
        return Comparison(
            Outlines(cut[counts], whole[counts], self._keys(opened, shapes.index[counts])), self._outlines
        )

    def errors(self, comparison: Comparison) -> gpd.GeoDataFrame:
        """A row for each reference building, and then for each prediction that lies on none."""
        table, extra = comparison.errors()
        table = pd.concat([table, pd.DataFrame({"outcome": ["extra"] * len(extra)})], ignore_index=True)
        if self._outlines.keys is not None:
            table.insert(0, self._key or KEY, self._outlines.keys.reset_index(drop=True))
        shapes = gpd.GeoSeries(np.r_[self._outlines.whole, comparison.found.whole[extra]], crs=self._metres)
        geometry = projected(shapes, self._layer.rows.crs, self._layer.label)
        return gpd.GeoDataFrame(table.assign(area_m2=shapes.area.round(2)), geometry=geometry)

    def _cut(self, shapes: NDArray[np.object_]) -> NDArray[np.object_]:
        """What lies in the area, or None."""
        if self._area is None:
            return shapes
        cut = shapes.copy()
        cut[~shapely.intersects(self._area, shapes)] = None
        crossing = ~shapely.is_missing(cut) & ~shapely.covers(self._area, shapes)
        cut[crossing] = footprints(shapely.intersection(shapes[crossing], self._area))
        return cut

    def _counts(self, whole: NDArray[np.object_], cut: NDArray[np.object_]) -> NDArray[np.bool_]:
        """A prediction mostly outside the area is neither right nor wrong, unless it covers a building inside."""
        inside = shapely.area(cut)
        if self._area is None:
            return inside > 0
        on_counted, on_others = (
            _area_on(cut, others) > inside / 2 for others in (self._outlines.shapes, self._uncounted)
        )
        return ((inside > shapely.area(whole) / 2) & ~on_others) | (on_counted & (inside > MIN_AREA))

    def _keys(self, layer: Layer, rows: pd.Index) -> pd.Series | None:
        """As text: 7, 7.0 and "7" are one key, since file formats turn each into another."""
        name = self._key or KEY
        if name in layer.rows:
            return layer.rows[name].loc[rows].convert_dtypes().astype("string")
        if self._key:
            raise InputError(f"{layer.label}: has no column {name}. Name a column that both layers have.")
        return None

    def _no_building(self, where: str) -> InputError:
        return InputError(f"{self._layer.label}: has no building {where}. Check the layer and its CRS.")


def _area_on(shapes: NDArray[np.object_], others: NDArray[np.object_]) -> NDArray[np.float64]:
    shape, other = shapely.STRtree(others).query(shapes, "intersects")
    return np.bincount(shape, shapely.area(shapely.intersection(shapes[shape], others[other])), len(shapes)).astype(
        float
    )
