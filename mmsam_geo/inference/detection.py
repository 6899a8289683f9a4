"""Buildings with no prompts: the detector proposes boxes on a tile's features, and the decoder outlines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import rasterize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmsam_geo.errors import InputError
from mmsam_geo.inference.chances import chance, cues
from mmsam_geo.inference.predictor import Embedding, Prediction, Predictor
from mmsam_geo.inference.routing import train_command
from mmsam_geo.models.prompting import LOGIT, Prompt
from mmsam_geo.models.proposals import instances, propose
from mmsam_geo.polygons.trace import main_parts
from mmsam_geo.scene.tiles import Tile, plan_tiles
from mmsam_geo.scene.tiling import MARGIN, covering_tiles, own_square, to_pixels

EDGE = 8
"""A proposal within this many pixels of its tile's edge may go on beyond it."""
SAME_BUILDING = 0.5
"""Two tiles saw one building if their outlines share this much of the smaller, where both could see."""
MAX_REPEAT = 0.4
"""A later find on a tile is dropped if this share of it is outlined already."""
SCRAP_AREA, SCRAP_CHANCE = 30.0, 0.2
"""A find under both, in square metres and in its chance, is dropped. A larger one mostly lies on a real roof."""
OPEN_GROUND = -2.5
"""Below this logit, a sensor shows that no building stands there."""
SURE = 2.0
"""Above this logit, a sensor shows that one does."""
STANDING = 1 / 3
"""A roof in the heights stands if the fused map shows this share of it."""
LONG_CUT = 16
"""Pixels. An outline that follows a tile's edge for so long was cut by it."""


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
    own, view = own_square(predictor.grid, embedding.tile), embedding.tile.window(predictor.grid).extent.geom
    inner = view.buffer(-EDGE * predictor.grid.affine.a, join_style="mitre")
    return [
        Detection(found, view, inner.contains(found.geometry), own.intersects(found.geometry.centroid))
        for found in _find(predictor, embedding, MARGIN)
        if found.geometry and own.intersects(found.geometry)
    ]


def _find(predictor: Predictor, embedding: Embedding, margin: int) -> list[Prediction]:
    """The buildings on any tile, but for those that lie wholly within `margin` pixels of its edge."""
    if not embedding.levels:
        return []
    tile, logits = embedding.tile, _whole_roofs(predictor.detector_logits(embedding), embedding)
    cells = tile.window(predictor.grid).affine @ Affine.scale(LOGIT)
    found: list[Prediction] = []

    def outlined() -> NDArray[np.bool_]:
        shapes = [prediction.geometry for prediction in found]
        return rasterize(shapes, logits.shape[1:], transform=cells) > 0 if shapes else np.zeros(logits.shape[1:], bool)

    def outline(
        roofs: NDArray[np.float32],
        done: NDArray[np.bool_] | None = None,
        features: Callable[[], Embedding] = lambda: embedding,
    ) -> None:
        proposals = propose(roofs, cells.a / LOGIT, done)
        proposals = [p for p in proposals if min(*p.box[2:], *(tile.size - p.box[:2])) > margin]
        prompts = [Prompt(proposal.box * tile.scale + [tile.x, tile.y] * 2) for proposal in proposals]
        predictions = predictor.predict(features(), prompts, clip=False) if prompts else []
        earlier = shapely.STRtree([prediction.geometry for prediction in found])
        for proposal, prediction in zip(proposals, predictions, strict=True):
            if shape := prediction.geometry:
                repeated = shapely.area(shapely.intersection(shape, earlier.geometries[earlier.query(shape)])).sum()
                if repeated < MAX_REPEAT * shape.area:
                    score = chance(cues(proposal, shape, prediction.score, roofs, cells))
                    found.append(replace(prediction, score=score, prompted=False))

    outline(logits)
    # Where one core spans two houses, the decoder outlines one of them and leaves the other.
    outline(logits, outlined())
    if newer := _newer_heights(predictor, embedding):
        # The gate leans on the photo for edges, so it can lose a building that is newer than the photo.
        built = np.where((embedding.evidence["rgb"][0] < OPEN_GROUND) & ~outlined(), embedding.evidence["height"], -9)
        valid, evidence = embedding.valid, embedding.evidence
        outline(built, features=lambda: replace(newer.encode(tile), valid=valid, evidence=evidence))
    return [find for find in found if find.score >= SCRAP_CHANCE or shapely.area(find.geometry) >= SCRAP_AREA]


def _whole_roofs(logits: NDArray[np.float32], embedding: Embedding) -> NDArray[np.float32]:
    """The fused logits, in which a roof that the heights show whole is not half gone.

    Part of a plain roof in a soft photo can look like open ground. Buildings are seldom pulled down by halves.
    """
    if "height" not in embedding.evidence or len(embedding.valid) < 2:
        return logits
    own = embedding.evidence["height"]
    roofs = instances(own)
    shown = np.bincount(roofs.ravel(), logits[0].ravel() > 0) / np.bincount(roofs.ravel()).clip(1)
    missing = (roofs > 0) & (shown >= STANDING)[roofs] & (own[0] > SURE)
    return np.where(missing, np.maximum(logits, own), logits)


def _newer_heights(predictor: Predictor, embedding: Embedding) -> Predictor | None:
    """A predictor for the heights alone, if the tile has them beside an older photo."""
    newest = predictor.scene.newest_of(embedding.evidence)
    is_newer = "rgb" in embedding.evidence and "rgb" not in newest and "height" in newest
    return predictor.subset(["height"]) if is_newer else None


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
        self._predictor, self._region, self._encode = predictor, region, encode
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
        outlines = [again for outline in join(group) for again in self._uncut(outline, group)]
        return [outline for outline in outlines if self._region.intersects(outline.geometry)]

    def _uncut(self, outline: Prediction, group: Sequence[Detection]) -> list[Prediction]:
        """An outline that ends at a tile's edge was found by one tile and not by the next. A tile round it decides."""
        grid, shape = self._predictor.grid, outline.geometry
        seams = [detection.view.exterior for detection in group if not detection.whole]
        if not shape or not seams:
            return [outline]
        cut = shape.boundary & shapely.union_all(seams).buffer(grid.affine.a)
        if (cut & self._inland).length < LONG_CUT * grid.affine.a:
            return [outline]
        bounds = to_pixels(grid, np.array(shape.bounds))
        [(tile, _)] = plan_tiles([bounds + np.array([-1, -1, 1, 1]) * (bounds[2:] - bounds[:2]).max() / 3])
        found = _find(self._predictor, self._encode(tile), 0)
        return [again for again in found if shapely.area(again.geometry & shape) > shapely.area(again.geometry) / 3]

    @cached_property
    def _inland(self) -> shapely.Geometry:
        """The data without its rim, where an outline is cut by the data's end and not by a tile."""
        return self._predictor.coverage.buffer(-EDGE * self._predictor.grid.affine.a)

    def _under(self, group: Sequence[Detection]) -> list[Tile]:
        doubtful = [detection.prediction.geometry for detection in group if not (detection.whole and detection.owned)]
        return (
            covering_tiles(self._predictor.grid, shapely.union_all(doubtful) & self._predictor.coverage)
            if doubtful
            else []
        )
