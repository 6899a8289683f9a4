"""Buildings with no prompts: the detector proposes boxes on a tile's features, and the decoder outlines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmsam_geo.errors import InputError
from mmsam_geo.inference.predictor import Embedding, Prediction, Predictor
from mmsam_geo.inference.routing import train_command
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.models.proposals import propose
from mmsam_geo.polygons.trace import main_parts
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.scene.tiling import MARGIN, covering_tiles, own_square

MIN_CONFIDENCE = 0.75
EDGE = 8
"""A proposal within this many pixels of its tile's edge may go on beyond it."""
SAME_BUILDING = 0.5
"""Two tiles saw one building if their outlines share this much of the smaller, where both could see."""


@dataclass(frozen=True)
class Detection:
    """A building, or a piece of one, as one tile saw it."""

    prediction: Prediction
    view: shapely.Polygon
    """The tile's ground."""
    whole: bool
    owned: bool
    """Whether its middle is in the part of the tile that no other tile sees better."""


def check_searchable(predictor: Predictor) -> None:
    spec, sensors = predictor.spec, predictor.sensors
    if untaught := [sensor for sensor in sensors if sensor not in spec.finds]:
        raise InputError(
            f"{spec.name}: has not learnt to find buildings in {' or '.join(untaught)}. Give boxes or points, "
            f"or teach it from some outlines: {train_command(sensors, '--masks FILE')}"
        )


def detect(predictor: Predictor, embedding: Embedding) -> list[Detection]:
    """The buildings on one tile of `covering_tiles`."""
    if not embedding.levels:
        return []
    tile = embedding.tile
    own = own_square(predictor.grid, tile)
    origin = np.array([tile.x, tile.y] * 2)
    proposals = [
        proposal
        for proposal in propose(predictor.detector_logits(embedding))
        if proposal.confidence >= MIN_CONFIDENCE and min(*proposal.box[2:], *(tile.size - proposal.box[:2])) > MARGIN
    ]
    outlines = predictor.predict(embedding, [Prompt(proposal.box + origin) for proposal in proposals])
    view = tile.window(predictor.grid).extent.geom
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


def group_detections(detections: Sequence[Detection]) -> list[list[Detection]]:
    """The detections of each building, in the order of its first one."""
    shapes = np.array([detection.prediction.geometry for detection in detections], object)
    views = np.array([detection.view for detection in detections], object)
    a, b = shapely.STRtree(shapes).query(shapes, "intersects").reshape(2, -1) if detections else np.empty((2, 0), int)
    a, b = (index[(a < b) & ~shapely.equals_exact(views[a], views[b])] for index in (a, b))
    visible = [shapely.area(shapely.intersection(shapes[one], views[other])) for one, other in ((a, b), (b, a))]
    same = shapely.area(shapely.intersection(shapes[a], shapes[b])) > SAME_BUILDING * np.minimum(*visible)
    count, numbers = connected_components(coo_array((same[same], (a[same], b[same])), (len(shapes),) * 2), False)
    groups: list[list[Detection]] = [[] for _ in range(count)]
    for detection, number in zip(detections, numbers, strict=True):
        groups[number].append(detection)
    return groups


def join(group: Sequence[Detection]) -> list[Prediction]:
    """The outlines to believe from detections that overlap: one, unless the tile that sees them best sees several."""
    if len(group) == 1 and group[0].whole and not group[0].owned:
        return []  # The tile that sees it best did not find it.
    union = shapely.union_all([detection.prediction.geometry for detection in group])
    whole = [detection for detection in group if detection.whole]
    by_view = [[other for other in whole if other.view == detection.view] for detection in whole]
    entire = [seen for seen in by_view if sum(shapely.area(s.prediction.geometry) for s in seen) > 0.8 * union.area]
    if entire:
        best = max(entire, key=lambda seen: np.mean([s.owned + s.prediction.score / 2 for s in seen]))
        return [detection.prediction for detection in best]
    largest = max((detection.prediction for detection in group), key=lambda outline: shapely.area(outline.geometry))
    return [replace(largest, geometry=main_parts(union), logits=largest.logits if len(group) == 1 else None)]


class Search:
    """The search of one region, in the grid's CRS. `encode` gives a tile's embedding."""

    def __init__(self, predictor: Predictor, region: shapely.Geometry, encode: Callable[[Tile], Embedding]) -> None:
        check_searchable(predictor)
        self._predictor, self._region = predictor, region
        self.tiles = covering_tiles(predictor.grid, region)
        self._planned = set(self.tiles)
        self._detections = cache(lambda tile: detect(predictor, encode(tile)))

    def run(self) -> list[Prediction]:
        groups = group_detections([detection for tile in self.tiles for detection in self._detections(tile)])
        return [outline for group in groups for outline in self.settle(group)]

    def settle(self, group: Sequence[Detection]) -> list[Prediction]:
        """The group's buildings that meet the region. One that leaves the planned tiles is followed into the next."""
        if not any(self._region.intersects(detection.prediction.geometry) for detection in group):
            return []
        followed: set[Tile] = set()
        while beyond := [tile for tile in self._under(group) if tile not in self._planned and tile not in followed]:
            followed.update(beyond)
            group = group_detections([*group, *(seen for tile in beyond for seen in self._detections(tile))])[0]
        return [outline for outline in join(group) if self._region.intersects(outline.geometry)]

    def _under(self, group: Sequence[Detection]) -> list[Tile]:
        doubtful = [detection.prediction.geometry for detection in group if not (detection.whole and detection.owned)]
        return (
            covering_tiles(self._predictor.grid, shapely.union_all(doubtful) & self._predictor.coverage)
            if doubtful
            else []
        )
