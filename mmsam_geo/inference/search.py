"""Buildings with no prompts: the detector proposes boxes on a tile's features, and the decoder outlines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmsam_geo.errors import InputError
from mmsam_geo.inference.engine import Embedding, Engine, Outline
from mmsam_geo.inference.routing import train_command
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.models.proposals import propose
from mmsam_geo.polygons.trace import main_parts
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.scene.tiling import MARGIN, covering_tiles, own_square

MIN_AREA = 6.0
"""Square metres."""
MIN_CONFIDENCE = 0.75
EDGE = 8
"""A proposal within this many pixels of its tile's edge may go on beyond it."""
SAME_BUILDING = 0.5
"""Two tiles saw one building if their outlines share this much of the smaller, where both could see."""


@dataclass(frozen=True)
class Detection:
    """A building, or a piece of one, as one tile saw it."""

    outline: Outline
    view: shapely.Polygon
    """The tile's ground."""
    whole: bool
    owned: bool
    """Whether its middle is in the part of the tile that no other tile sees better."""


def check_searchable(engine: Engine) -> None:
    spec, sensors = engine.spec, engine.scene.sensors
    if untaught := [sensor for sensor in sensors if sensor not in spec.finds]:
        raise InputError(
            f"{spec.name}: has not learnt to find buildings in {' or '.join(untaught)}. Give boxes or points, "
            f"or teach it from some outlines: {train_command(sensors, '--masks FILE')}"
        )


def search_tile(engine: Engine, embedding: Embedding) -> list[Detection]:
    """What one tile of the cover shows."""
    if not embedding.levels:
        return []
    tile = embedding.tile
    [logits] = engine.runtime.run(Subgraph("detect"), embedding.levels)
    own = own_square(engine.grid, tile)
    origin = np.array([tile.x, tile.y] * 2)
    proposals = [
        proposal
        for proposal in propose(np.where(embedding.seen, logits[0], -1))
        if proposal.confidence >= MIN_CONFIDENCE and min(*proposal.box[2:], *(tile.size - proposal.box[:2])) > MARGIN
    ]
    outlines = engine.outline(embedding, [Prompt(proposal.box + origin) for proposal in proposals])
    view = tile.window(engine.grid).extent.geom
    return [
        Detection(
            replace(outline, score=outline.score * proposal.confidence),
            view,
            bool(proposal.box.min() > EDGE and proposal.box.max() < tile.size - EDGE),
            own.intersects(outline.geometry.centroid),
        )
        for proposal, outline in zip(proposals, outlines, strict=True)
        if outline.geometry is not None and own.intersects(outline.geometry)
    ]


def group_sightings(sightings: Sequence[Detection]) -> list[list[Detection]]:
    """The sightings of each building, in the order of its first one."""
    shapes = np.array([sighting.outline.geometry for sighting in sightings], object)
    views = np.array([sighting.view for sighting in sightings], object)
    a, b = shapely.STRtree(shapes).query(shapes, "intersects").reshape(2, -1) if sightings else np.empty((2, 0), int)
    a, b = (index[(a < b) & ~shapely.equals_exact(views[a], views[b])] for index in (a, b))
    visible = [shapely.area(shapely.intersection(shapes[one], views[other])) for one, other in ((a, b), (b, a))]
    same = shapely.area(shapely.intersection(shapes[a], shapes[b])) > SAME_BUILDING * np.minimum(*visible)
    count, numbers = connected_components(coo_array((same[same], (a[same], b[same])), (len(shapes),) * 2), False)
    groups: list[list[Detection]] = [[] for _ in range(count)]
    for sighting, number in zip(sightings, numbers, strict=True):
        groups[number].append(sighting)
    return groups


def join(group: Sequence[Detection]) -> list[Outline]:
    """The outlines to believe from sightings that overlap: one, unless the tile that sees them best sees several."""
    if len(group) == 1 and group[0].whole and not group[0].owned:
        return []  # The tile that sees it best did not find it.
    union = shapely.union_all([sighting.outline.geometry for sighting in group])
    whole = [sighting for sighting in group if sighting.whole]
    by_view = [[other for other in whole if other.view == sighting.view] for sighting in whole]
    entire = [seen for seen in by_view if sum(shapely.area(s.outline.geometry) for s in seen) > 0.8 * union.area]
    if entire:
        best = max(entire, key=lambda seen: np.mean([s.owned + s.outline.score / 2 for s in seen]))
        outlines = [sighting.outline for sighting in best]
    else:
        largest = max((sighting.outline for sighting in group), key=lambda outline: shapely.area(outline.geometry))
        outlines = [replace(largest, geometry=main_parts(union))]
    return [outline for outline in outlines if shapely.area(outline.geometry) >= MIN_AREA]


class Search:
    """The search of one region, in the grid's CRS. `encode` gives a tile's embedding."""

    def __init__(self, engine: Engine, region: shapely.Geometry, encode: Callable[[Tile], Embedding]) -> None:
        check_searchable(engine)
        self._engine, self._region = engine, region
        self.tiles = covering_tiles(engine.grid, region)
        self._planned = set(self.tiles)
        self._sightings = cache(lambda tile: search_tile(engine, encode(tile)))

    def run(self) -> list[Outline]:
        groups = group_sightings([sighting for tile in self.tiles for sighting in self._sightings(tile)])
        return [outline for group in groups for outline in self.settle(group)]

    def settle(self, group: Sequence[Detection]) -> list[Outline]:
        """The group's buildings that meet the region. One that leaves the planned tiles is followed into the next."""
        if not any(self._region.intersects(sighting.outline.geometry) for sighting in group):
            return []
        followed: set[Tile] = set()
        while beyond := [tile for tile in self._under(group) if tile not in self._planned and tile not in followed]:
            followed.update(beyond)
            group = group_sightings([*group, *(seen for tile in beyond for seen in self._sightings(tile))])[0]
        return [outline for outline in join(group) if self._region.intersects(outline.geometry)]

    def _under(self, group: Sequence[Detection]) -> list[Tile]:
        doubtful = [sighting.outline.geometry for sighting in group if not (sighting.whole and sighting.owned)]
        return (
            covering_tiles(self._engine.grid, shapely.union_all(doubtful) & self._engine.scene.coverage)
            if doubtful
            else []
        )
