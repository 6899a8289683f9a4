"""Buildings with no prompts: the detector proposes boxes on a tile's features, and the decoder outlines them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmsam_geo.errors import InputError
from mmsam_geo.inference.engine import Embedding, Engine, Outline
from mmsam_geo.inference.parts import Part
from mmsam_geo.inference.routing import train_command
from mmsam_geo.models.prompting import LOGIT, Prompt
from mmsam_geo.models.proposals import propose
from mmsam_geo.polygons.trace import main_parts
from mmsam_geo.scene.cover import covering_tiles, own_square
from mmsam_geo.scene.tiles import Tile

LEAST_AREA = 6.0
"""Square metres."""
LEAST_CONFIDENCE = 0.75
REACH = 30.0
"""Metres that a building may extend beyond the area searched."""
EDGE = 8
"""A proposal within this many pixels of its tile's edge may go on beyond it."""
SAME_BUILDING = 0.5
"""Two tiles saw one building if their outlines share this much of the smaller, where both could see."""


@dataclass(frozen=True)
class Sighting:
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


def tiles_for(engine: Engine, area: shapely.Geometry) -> list[Tile]:
    """The tiles that see the buildings in `area` whole, also those that reach out of it."""
    return covering_tiles(engine.grid, area.buffer(REACH, quad_segs=2) & engine.scene.coverage)


def search_tile(engine: Engine, embedding: Embedding) -> list[Sighting]:
    """What one tile of the cover shows."""
    if not embedding.levels:
        return []
    tile = embedding.tile
    [logits] = engine.runtime.run(Part("detect"), embedding.levels)
    seen = np.max(list(embedding.valid.values()), 0) > 0
    own = own_square(engine.grid, tile)
    origin = np.array([tile.x, tile.y] * 2)
    proposals = [p for p in propose(np.where(seen, logits[0], -LOGIT)) if p.confidence >= LEAST_CONFIDENCE]
    outlines = engine.outline(embedding, [Prompt(proposal.box + origin) for proposal in proposals])
    view = tile.window(engine.grid).extent.geom
    return [
        Sighting(
            replace(outline, score=outline.score * proposal.confidence),
            view,
            bool(proposal.box.min() > EDGE and proposal.box.max() < tile.size - EDGE),
            own.intersects(outline.geometry.centroid),
        )
        for proposal, outline in zip(proposals, outlines, strict=True)
        if outline.geometry is not None and own.intersects(outline.geometry)
    ]


def group_sightings(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """The sightings of each building, in the order of its first one."""
    shapes = np.array([sighting.outline.geometry for sighting in sightings], object)
    views = np.array([sighting.view for sighting in sightings], object)
    a, b = shapely.STRtree(shapes).query(shapes, "intersects").reshape(2, -1) if sightings else np.empty((2, 0), int)
    a, b = (index[(a < b) & ~shapely.equals_exact(views[a], views[b])] for index in (a, b))
    visible = [shapely.area(shapely.intersection(shapes[one], views[other])) for one, other in ((a, b), (b, a))]
    same = shapely.area(shapely.intersection(shapes[a], shapes[b])) > SAME_BUILDING * np.minimum(*visible)
    count, numbers = connected_components(coo_array((same[same], (a[same], b[same])), (len(shapes),) * 2), False)
    groups: list[list[Sighting]] = [[] for _ in range(count)]
    for sighting, number in zip(sightings, numbers, strict=True):
        groups[number].append(sighting)
    return groups


def join(group: Sequence[Sighting]) -> Outline | None:
    """One outline from the sightings of a building, or None if it is not to be believed."""
    if len(group) == 1 and group[0].whole and not group[0].owned:
        return None  # The tile that sees it best did not find it.
    union = shapely.union_all([sighting.outline.geometry for sighting in group])
    if union.area < LEAST_AREA:
        return None
    entire = [s for s in group if s.whole and shapely.area(s.outline.geometry) > 0.8 * union.area]
    if entire:
        return max(entire, key=lambda sighting: (sighting.owned, sighting.outline.score)).outline
    largest = max((sighting.outline for sighting in group), key=lambda outline: shapely.area(outline.geometry))
    return replace(largest, geometry=main_parts(union))


def settle(sightings: Iterable[Sighting], area: shapely.Geometry) -> list[Outline]:
    """Each building that meets `area`, once."""
    outlines = (join(group) for group in group_sightings(list(sightings)))
    return [outline for outline in outlines if outline and area.intersects(outline.geometry)]
