"""A block is the work on one tile. It depends on nothing but the job's inputs, so it may be done twice."""

import ctypes
import sys
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import shapely

from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.polygons.footprints import Shape
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.sources.damage import Damage, Unreadable, tolerating
from mmsam_geo.sources.ground import project

if TYPE_CHECKING:
    from mmsam_geo.inference.detection import Detection

QUEUED = 16
DETECTIONS_PER_BLOCK = 2**20


@dataclass(frozen=True, slots=True)
class Block:
    number: int
    tile: Tile
    prompts: dict[int, Prompt] | None = None
    """By row. With None, the tile is searched."""


@dataclass(frozen=True)
class ReadFailure:
    """A damaged file, and the ground that it left unread, in the grid's CRS. That is empty if it is unknown."""

    file: str
    message: str
    ground: shapely.Geometry


@dataclass(frozen=True)
class Result:
    number: int
    outlines: dict[int, Prediction] = field(default_factory=dict)
    """By row, shaped."""
    detections: "dict[int, tuple[Detection, Shape]]" = field(default_factory=dict)
    """Each with its shaped footprint, by a number that does not depend on the order of the work."""
    losses: Sequence[ReadFailure] = ()


@dataclass(frozen=True)
class Worker:
    predictor: Predictor
    shaper: Shaper

    def run(self, blocks: Sequence[Block]) -> Generator[Result, None, None]:
        if blocks:
            sizes = {block.tile.size for block in blocks}
            self.predictor.runtime.prepare(self.predictor.subgraphs(sizes, detecting=blocks[0].prompts is None))
        pool = ThreadPoolExecutor(self.predictor.runtime.tiles_in_hand)
        queue: deque[Future[Result]] = deque()
        try:
            for block in blocks:
                queue.append(pool.submit(self._attempt, block))
                while queue and (len(queue) >= QUEUED or queue[0].done()):
                    yield queue.popleft().result()
            while queue:
                yield queue.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def losses(self, damage: Iterable[Damage]) -> list[ReadFailure]:
        crs = self.predictor.grid.crs
        assert crs is not None  # nosec B101
        return by_file(
            ReadFailure(d.file, d.message, project(d.ground, crs).geom if d.ground else shapely.Polygon())
            for d in damage
        )

    def _attempt(self, block: Block) -> Result:
        result = Result(block.number)
        with tolerating() as damage:
            try:
                result = self._search(block) if block.prompts is None else self._outline(block, block.prompts)
            except Unreadable as error:  # of a kind that cannot be read around, such as a point cloud
                damage.append(Damage(error.file, str(error), block.tile.window(self.predictor.grid).extent))
        _release_freed_memory()
        return replace(result, losses=self.losses(damage))

    def _outline(self, block: Block, prompts: dict[int, Prompt]) -> Result:
        predictions = self.predictor.predict(self.predictor.encode(block.tile), list(prompts.values()))
        return Result(block.number, outlines=dict(zip(prompts, self.shaper.shape(predictions), strict=True)))

    def _search(self, block: Block) -> Result:
        from mmsam_geo.inference.detection import detect

        detections = detect(self.predictor, self.predictor.encode(block.tile))
        shaped = self.shaper.shape([detection.prediction for detection in detections])
        pairs = (
            (replace(detection, prediction=replace(detection.prediction, logits=None)), footprint.geometry)
            for detection, footprint in zip(detections, shaped, strict=True)
        )
        return Result(block.number, detections=dict(enumerate(pairs, block.number * DETECTIONS_PER_BLOCK)))


def _release_freed_memory() -> None:
    """glibc keeps for each thread the most that it ever needed, such as for co-registering a region."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def by_file(losses: Iterable[ReadFailure]) -> list[ReadFailure]:
    """One for each file."""
    groups = defaultdict(list)
    for loss in losses:
        groups[loss.file].append(loss)
    return [
        replace(group[0], ground=shapely.union_all([loss.ground for loss in group]))
        for _, group in sorted(groups.items())
    ]
