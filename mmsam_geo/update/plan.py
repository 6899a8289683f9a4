"""The blocks of an update: a search of the ground, in which each tile also maps what it shows."""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.detection import Search
from mmsam_geo.inference.placing import LARGEST_BUILDING, ShapedPrompt
from mmsam_geo.inference.predictor import Embedding, Predictor
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.jobs.blocks import Block, Result, outline_block
from mmsam_geo.jobs.plan import Plan, numbered_blocks, read_parcels
from mmsam_geo.jobs.request import Request
from mmsam_geo.polygons.trace import offset
from mmsam_geo.prompts import Layer, read_layer, read_polygons
from mmsam_geo.scene.tiles import Tile, plan_tiles
from mmsam_geo.scene.tiling import to_pixels
from mmsam_geo.update.changes import CHANGED, NEW
from mmsam_geo.update.evidence import Evidence, NewestFirst, map_tile, moved

SURROUNDINGS = 15.0
"""Metres round `area` that are also compared, so that a building at its edge is judged as in a run on the whole."""
PROMPT_ROOM = 1.0
"""Metres round an old footprint that its prompt also takes in."""


@dataclass(frozen=True)
class Register:
    """The old layer, and where it lies on the data. Shapes are in the grid's CRS."""

    layer: Layer
    rows: NDArray[np.intp]
    """The rows of the layer that have a footprint on the data or beside it."""
    footprints: NDArray[np.object_]
    """One for each of `rows`."""
    area: shapely.Geometry | None
    surveyed: NDArray[np.object_]
    """The footprints as they were before any earlier update: the model is not measured against its own outlines."""

    def owns(self, shapes: NDArray[np.object_]) -> NDArray[np.bool_]:
        """Which shapes belong to the area. One point of each decides, so two halves never share a building."""
        if self.area is None:
            return np.ones(len(shapes), bool)
        # The nudge keeps a point off a border that was drawn through it.
        return shapely.intersects(self.area, moved(shapely.point_on_surface(shapes), np.array([1.3e-4, 0.7e-4])))

    def compared(self) -> NDArray[np.intp]:
        """The indices of the footprints that are in the area or near it."""
        if self.area is None:
            return np.arange(len(self.footprints))
        return np.flatnonzero(shapely.dwithin(self.area, self.footprints, SURROUNDINGS))


@dataclass(frozen=True, kw_only=True)
class UpdatePlan(Plan):
    register: Register
    offset: NDArray[np.float64] | None = None
    """From the layer to the data, if the plan needed it. Otherwise it is measured on the finished blocks."""


def plan_update(request: Request, predictor: Predictor, redraw: bool) -> UpdatePlan:
    """`request.boxes` is the old layer."""
    request.limits.lowest_roof(predictor)  # It refuses a height limit with no heights, before the work.
    scene = predictor.scene
    newest = shapely.union_all([scene.footprints[sensor] for sensor in scene.newest])
    register = _read_register(request, predictor, newest)
    scene.anchor_to(register.footprints)
    compared, region = register.compared(), newest
    if register.area is not None:
        across = compared[~shapely.covers(register.area, register.footprints[compared])]
        region &= shapely.union_all([register.area, *register.footprints[across]]).buffer(SURROUNDINGS)
    shapely.prepare(region)
    search = Search(NewestFirst.of(predictor), region, predictor.encode)
    blocks = numbered_blocks([(tile, None) for tile in search.tiles])
    parcels = read_parcels(request, predictor)
    plan = UpdatePlan(blocks, search=search, task=compare_block, parcels=parcels, register=register)
    if not redraw:
        return plan
    shift = Evidence(predictor).layer_offset(register.surveyed)
    shapes = dict(zip(compared.tolist(), moved(register.footprints[compared], shift), strict=True))
    return replace(plan, blocks=_with_prompts(blocks, predictor, shapes), offset=shift)


def compare_block(shaper: Shaper, embedding: Embedding, block: Block) -> Result:
    """Search a tile and map it, and outline the old footprints that it was given to redraw.

    The map is recorded under the block's number. Each outline is recorded under its `redrawn_record`.
    """
    predictor, result = NewestFirst.of(shaper.predictor), Result(block.number)
    if block.prompts is None:
        result = outline_block(replace(shaper, predictor=predictor), embedding, block)
        result.records[block.number] = map_tile(predictor, embedding), None
    if block.payload:
        prompts = [prompt_for(predictor.grid, shapely.from_wkb(footprint)) for footprint in block.payload.values()]
        outlines = shaper.shape(predictor.predict(embedding, prompts))
        result.records.update((redrawn_record(i), (one, None)) for i, one in zip(block.payload, outlines, strict=True))
    return result


def prompt_for(grid: GeoBox, footprint: shapely.Geometry) -> ShapedPrompt:
    shape = offset(footprint, PROMPT_ROOM)
    return ShapedPrompt(to_pixels(grid, shapely.bounds(shape)), shape=shape)


def redrawn_record(index: int) -> int:
    """The number under which the journal has the new outline of the register's footprint `index`."""
    return 2**40 + index


def _read_register(request: Request, predictor: Predictor, coverage: shapely.Geometry) -> Register:
    crs, default_crs, stated = predictor.grid.crs, predictor.scene.crs, request.scene_options.get("crs")
    layer = read_layer(request.boxes, default_crs=default_crs, crs=stated, role="footprints")
    shapes = layer.polygons(crs)
    shapes = shapes.iloc[np.sort(shapes.sindex.query(coverage, "dwithin", distance=SURROUNDINGS))]
    sides = np.ptp(shapely.bounds(shapes.to_numpy()).reshape(-1, 2, 2), axis=1).max(axis=1)
    if (sides > LARGEST_BUILDING).any():
        raise InputError(
            f"{layer.label}, row {shapes.index[sides.argmax()] + 1}: spans {sides.max() / 1000:,.1f} km, and the limit "
            f"for one building is {LARGEST_BUILDING / 1000:g} km. Give a layer of buildings as --footprints."
        )
    if not shapes.intersects(coverage).any():
        raise InputError(f"{layer.label}: has no footprint on the data. Check its CRS; to start a layer, use segment.")
    area = None
    if request.area is not None:
        area = read_polygons(request.area, to_crs=crs, default_crs=default_crs, crs=stated).union_all()
        if not area.intersects(coverage):
            raise InputError("--area lies outside the data, so nothing could be checked. Check its place and CRS.")
        shapely.prepare(area)
    return Register(layer, shapes.index.to_numpy(), shapes.to_numpy(), area, _surveyed(layer, shapes))


def _surveyed(layer: Layer, footprints: gpd.GeoSeries) -> NDArray[np.object_]:
    if not {"change", "old_wkt"} <= set(layer.rows.columns):
        return footprints.to_numpy()
    rows = layer.rows.loc[footprints.index]
    before = gpd.GeoSeries.from_wkt(
        rows["old_wkt"].where(rows["change"].isin([CHANGED])), crs=rows.crs, on_invalid="ignore"
    )
    rows = rows.set_geometry(before.fillna(rows.geometry))[~rows["change"].isin([NEW])]
    return replace(layer, rows=rows).polygons(footprints.crs).to_numpy() if len(rows) else footprints.to_numpy()


def _with_prompts(blocks: list[Block], predictor: Predictor, footprints: dict[int, shapely.Geometry]) -> list[Block]:
    """Each footprint goes to a search tile that holds it whole. Those that none holds get tiles of their own."""
    indices = np.array(list(footprints), int)
    shapes = np.array(list(footprints.values()), object)
    boxes = np.array([prompt_for(predictor.grid, shape).box for shape in shapes]).reshape(-1, 4)
    tree, left = shapely.STRtree(shapes), np.ones(len(shapes), bool)

    def payload(members: NDArray[np.intp]) -> dict[int, bytes]:
        return dict(zip(indices[members].tolist(), shapely.to_wkb(shapes[members]), strict=True))

    def held(tile: Tile) -> NDArray[np.intp]:
        near = np.sort(tree.query(tile.window(predictor.grid).extent.geom))
        members = near[left[near] & tile.holds(boxes[near])]
        left[members] = False
        return members

    blocks = [replace(block, payload=payload(held(block.tile))) for block in blocks]
    rest = np.flatnonzero(left)
    own_tiles = enumerate(plan_tiles(boxes[rest]), len(blocks))
    return [*blocks, *(Block(number, tile, {}, payload(rest[members])) for number, (tile, members) in own_tiles)]
