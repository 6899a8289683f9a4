"""From a request to its blocks."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.inference.buildings import Limits
from mmsam_geo.inference.placing import ground_of, tile_prompts
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.jobs.blocks import Block, Task, outline_block
from mmsam_geo.jobs.request import Request
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.prompts import read_layer, read_polygons, read_prompts
from mmsam_geo.prompts.files import with_room_for_nulls
from mmsam_geo.prompts.layers import label_of, projected
from mmsam_geo.prompts.schema import Schema
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.scene.tiling import STRIDE
from mmsam_geo.sources.crs import LONLAT
from mmsam_geo.sources.sensors import needs_extent
from mmsam_geo.sources.web_maps import WEB_MERCATOR

if TYPE_CHECKING:
    from mmsam_geo.inference.detection import Search

logger = logging.getLogger(__name__)

NEIGHBOURHOOD = 4 * STRIDE
"""Pixels. Tiles in one such square run in a row, as they share file blocks, estimated ground and shifts."""


@dataclass(frozen=True)
class Rows:
    """The prompts that get a row in the result."""

    label: str
    numbers: NDArray[np.intp]
    attributes: pd.DataFrame
    ground: NDArray[np.object_]
    schema: Schema


@dataclass(frozen=True)
class Parcels:
    """The polygons or lines to split footprints along, in the grid's CRS."""

    shapes: shapely.STRtree
    attributes: pd.DataFrame


@dataclass(frozen=True)
class Plan:
    blocks: list[Block]
    rows: Rows | None = None
    search: "Search | None" = None
    """A `segment` job has rows or a search."""
    task: Task = outline_block
    parcels: Parcels | None = None


def with_extent(request: Request) -> Request:
    """If its only sources are web maps, which cover the world, the request narrowed to its area or prompts."""
    roles = ["area"] if request.area is not None else ["boxes", "points"]
    given = {role: layer for role in roles if (layer := getattr(request, role)) is not None}
    if not (given and needs_extent(request.sources)):
        return request
    given = {role: list(layer) if isinstance(layer, Iterator) else layer for role, layer in given.items()}
    shapes = []
    for role, layer in given.items():
        opened = read_layer(layer, default_crs=WEB_MERCATOR, crs=request.scene_options.get("crs"), role=role)
        shapes.append(projected(opened.rows.geometry, LONLAT, opened.label).dropna().to_numpy())
    extent = tuple(shapely.total_bounds(found).tolist()) if len(found := np.concatenate(shapes)) else None
    return replace(request, **given, scene_options={**request.scene_options, "extent": extent})


def plan_job(request: Request, predictor: Predictor) -> Plan:
    """The blocks of a `segment` job."""
    scene, crs = predictor.scene, request.scene_options.get("crs")
    placing = {"to_crs": predictor.grid.crs, "default_crs": scene.crs, "crs": crs}
    area = None if request.area is None else read_polygons(request.area, **placing).union_all()
    region = predictor.coverage if area is None else area & predictor.coverage
    shapely.prepare([area, region])
    parcels = read_parcels(request, predictor)
    if request.boxes is None and request.points is None:
        from mmsam_geo.inference.detection import Search

        request.limits.lowest_roof(predictor)  # It refuses a height limit with no heights, before the work.
        search = Search(predictor, region, predictor.encode)
        if region.is_empty:
            logger.warning("%s: lies outside the data, so nothing is searched.", label_of(request.area, "area"))
        return Plan(numbered_blocks([(tile, None) for tile in search.tiles]), search=search, parcels=parcels)
    if request.limits != Limits():
        raise InputError("--min-area, --min-height and --min-score are for a search. Leave them out, or the prompts.")
    prompts = read_prompts(request.boxes, request.points, **placing)
    label = label_of(request.boxes if request.boxes is not None else request.points, "prompts")
    ground = ground_of(prompts)
    if predictor.sensors == scene.sensors:
        scene.anchor_to(ground)
    numbers = np.arange(len(prompts)) if area is None else _within(area, ground, label)
    attributes = prompts.attributes_of(numbers)
    if parcels and prompts.schema.key and prompts.schema.key not in attributes:
        attributes.insert(0, prompts.schema.key, numbers + 1)  # Split rows would shift keys that only count the rows.
    tiles = tile_prompts(predictor.grid, predictor.coverage, prompts, numbers, label)
    rows = Rows(label, numbers, attributes, ground[numbers], prompts.schema)
    return Plan(numbered_blocks(tiles), rows, parcels=parcels)


def read_parcels(request: Request, predictor: Predictor) -> Parcels | None:
    """The rows of `split_by` that meet the data."""
    if request.split_by is None:
        return None
    crs = request.scene_options.get("crs")
    layer = read_layer(request.split_by, default_crs=predictor.scene.crs, crs=crs, role="split_by")
    shapes = projected(layer.rows.geometry, predictor.grid.crs, layer.label).make_valid().to_numpy()
    useful = (shapely.get_dimensions(shapes) > 0) & shapely.intersects(predictor.coverage, shapes)
    if not useful.any():
        raise InputError(f"{layer.label}: has no polygon or line on the data. Check the layer and its CRS.")
    attributes = pd.DataFrame(layer.rows).drop(columns="geometry")[useful].reset_index(drop=True)
    return Parcels(shapely.STRtree(shapes[useful]), with_room_for_nulls(attributes))


def _within(area: shapely.Geometry, ground: NDArray[np.object_], label: str) -> NDArray[np.intp]:
    """A prompt with no geometry is outside nothing, and keeps its row."""
    kept = np.flatnonzero(shapely.intersects(area, ground) | shapely.is_missing(ground))
    if left_out := len(ground) - len(kept):
        logger.warning("%s: %d of %d prompts are outside the area, and are left out.", label, left_out, len(ground))
    return kept


def numbered_blocks(tiles: Sequence[tuple[Tile, dict[int, Prompt] | None]]) -> list[Block]:
    """A block for each tile and its prompts, with neighbours in a row."""
    ordered = sorted(tiles, key=lambda entry: (entry[0].y // NEIGHBOURHOOD, entry[0].x // NEIGHBOURHOOD))
    return [Block(number, tile, prompts) for number, (tile, prompts) in enumerate(ordered)]
