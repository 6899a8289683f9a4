"""From a request to its blocks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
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
from mmsam_geo.prompts import read_polygons, read_prompts
from mmsam_geo.prompts.layers import label_of
from mmsam_geo.prompts.schema import Schema
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.scene.tiling import STRIDE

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

    shapes: NDArray[np.object_]
    attributes: pd.DataFrame


@dataclass(frozen=True)
class Plan:
    blocks: list[Block]
    rows: Rows | None = None
    search: "Search | None" = None
    """A `segment` job has rows or a search."""
    task: Task = outline_block
    parcels: Parcels | None = None


def plan_job(request: Request, predictor: Predictor) -> Plan:
    placing = {
        "to_crs": predictor.grid.crs,
        "default_crs": predictor.scene.crs,
        "crs": request.scene_options.get("crs"),
    }
    area = None if request.area is None else read_polygons(request.area, **placing).union_all()
    region = predictor.coverage if area is None else area & predictor.coverage
    shapely.prepare([area, region])
    if request.boxes is None and request.points is None:
        from mmsam_geo.inference.detection import Search

        request.limits.lowest_roof(predictor)  # It refuses a height limit with no heights, before the work.
        search = Search(predictor, region, predictor.encode)
        if region.is_empty:
            logger.warning("%s: lies outside the data, so nothing is searched.", label_of(request.area, "area"))
        return Plan(numbered_blocks([(tile, None) for tile in search.tiles]), search=search)
    if request.limits != Limits():
        raise InputError("--min-area, --min-height and --min-score are for a search. Leave them out, or the prompts.")
    prompts = read_prompts(request.boxes, request.points, **placing)
    label = label_of(request.boxes if request.boxes is not None else request.points, "prompts")
    ground = ground_of(prompts)
    if predictor.sensors == predictor.scene.sensors:
        predictor.scene.anchor_to(ground)
    numbers = np.arange(len(prompts)) if area is None else _within(area, ground, label)
    tiles = tile_prompts(predictor.grid, predictor.coverage, prompts, numbers, label)
    return Plan(
        numbered_blocks(tiles), Rows(label, numbers, prompts.attributes_of(numbers), ground[numbers], prompts.schema)
    )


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
