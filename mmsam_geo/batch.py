"""A whole job: sources and prompts in, a layer of buildings out."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from mmsam_geo.errors import InputError
from mmsam_geo.inference.engine import Engine, Outline
from mmsam_geo.inference.placing import place
from mmsam_geo.inference.prompted import outline_prompts, overlapped
from mmsam_geo.models.spec import find_model
from mmsam_geo.outputs.attributes import join_results
from mmsam_geo.outputs.vectors import check_output, write_buildings
from mmsam_geo.polygons.footprints import finish
from mmsam_geo.prompts import LayerLike, Prompts, read_polygons, read_prompts
from mmsam_geo.prompts.layers import label_of
from mmsam_geo.scene import Scene, SourceLike

logger = logging.getLogger(__name__)


def segment_tiles(
    sources: Mapping[str, SourceLike],
    boxes: LayerLike | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    points: LayerLike | None = None,
    area: LayerLike | None = None,
    model: str | os.PathLike[str] | None = None,
    quality: str = "fast",
    raw_outlines: bool = False,
    overwrite: bool = False,
    **scene_options: Any,
) -> gpd.GeoDataFrame:
    """Outline one building for each prompt, in the CRS of the first source (RGB when given).

    `sources` maps a sensor to a path, folder, glob, list or xarray DataArray. `boxes`, `points` and `area` are each a
    path, a GeoDataFrame or geometries. A prompt that gives no outline keeps its row, with no geometry. The other
    keywords are `crs`, `resolution`, `align` and `bands`. Bad input raises `InputError`.
    """
    if output is not None:
        check_output(Path(output), overwrite)
    spec = find_model(model)
    scene = Scene.open(sources, **scene_options)
    engine = Engine(scene, spec, quality)
    placing = {"to_crs": scene.grid.crs, "default_crs": scene.crs, "crs": scene_options.get("crs")}
    region = scene.coverage if area is None else read_polygons(area, **placing).union_all() & scene.coverage
    shapely.prepare(region)
    if boxes is None and points is None:
        outlines = _search(engine, region)
        attributes = pd.DataFrame(index=range(len(outlines)))
    else:
        prompts = read_prompts(boxes, points, **placing)
        label = label_of(boxes if boxes is not None else points, "prompts")
        attributes, outlines = prompts.attributes, _prompted(engine, prompts, region, label)
    buildings = _table(engine, attributes, outlines, raw_outlines)
    if output is not None:
        write_buildings(buildings, Path(output), overwrite)
    return buildings


def _search(engine: Engine, region: shapely.Geometry) -> list[Outline]:
    from mmsam_geo.inference import search

    search.check_searchable(engine)
    found = overlapped(
        lambda tile: search.search_tile(engine, engine.encode(tile)), search.tiles_for(engine, region), "Searching"
    )
    return search.settle((sighting for sightings in found for sighting in sightings), region)


def _prompted(engine: Engine, prompts: Prompts, region: shapely.Geometry, label: str) -> list[Outline]:
    placed = [
        place(engine.grid, region, box, clicks, f"{label}, row {row}")
        for row, (box, clicks) in enumerate(zip(prompts.boxes, prompts.points, strict=True), 1)
    ]
    outlines = outline_prompts(engine, placed)
    _report(outlines, label)
    return outlines


def _table(engine: Engine, attributes: pd.DataFrame, outlines: Sequence[Outline], raw: bool) -> gpd.GeoDataFrame:
    geometries, scores = [outline.geometry for outline in outlines], [outline.score for outline in outlines]
    shapes = gpd.GeoSeries(geometries if raw else finish(geometries, scores, engine.grid.affine.a), crs=engine.grid.crs)
    results = pd.DataFrame(
        {
            "score": np.array([outline.score for outline in outlines], float).round(3),
            "area_m2": shapes.area.round(2),
            "sensors": pd.Series(["+".join(outline.sensors) for outline in outlines], dtype="str"),
            "model": pd.Series([engine.spec.name] * len(outlines), dtype="str"),
        }
    )
    if "height" in engine.scene.sensors:
        results.insert(2, "height_m", np.array([outline.height for outline in outlines], float).round(1))
    return gpd.GeoDataFrame(join_results(attributes, results), geometry=shapes.to_crs(engine.scene.crs))


def _report(outlines: Sequence[Outline], label: str) -> None:
    outside = sum(not outline.sensors for outline in outlines)
    empty = sum(outline.geometry is None for outline in outlines) - outside
    for count, cause in ((outside, "are outside the data or have no geometry"), (empty, "gave no outline")):
        if count:
            logger.warning("%s: %d of %d prompts %s. Their rows have no geometry.", label, count, len(outlines), cause)
