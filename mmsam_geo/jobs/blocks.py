"""A block is the work on one tile. It depends on nothing but the job's inputs, so it may be done twice."""

import ctypes
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import shapely

from mmsam_geo.inference.buildings import Heights, measure
from mmsam_geo.inference.predictor import Embedding, Prediction, Predictor
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.polygons.footprints import Shape
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.sources.crs import project
from mmsam_geo.sources.damage import Damage, Unreadable, tolerating
from mmsam_geo.sources.remote import redacted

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
    payload: Any = None
    """Anything else that the job's task needs here. Its pickle is part of the job's identity."""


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
    records: dict[int, tuple[Any, shapely.Geometry | None]] = field(default_factory=dict)
    """What another task gives, by numbers that are unique in the job, each with the shape to find it by."""
    failures: Sequence[ReadFailure] = ()


Task = Callable[[Shaper, Embedding, Block], Result]
"""What a job does with each encoded tile. It must pickle, to reach Dask workers."""


def outline_block(shaper: Shaper, embedding: Embedding, block: Block) -> Result:
    """The task of `segment`: outline the block's prompts, or else search its tile."""
    if block.prompts is not None:
        predictions = shaper.predictor.predict(embedding, list(block.prompts.values()))
        return Result(block.number, outlines=dict(zip(block.prompts, shaper.shape(predictions), strict=True)))
    from mmsam_geo.inference.detection import detect

    detections = detect(shaper.predictor, embedding)
    shaped = shaper.shape([detection.prediction for detection in detections])
    pairs = (
        (replace(detection, prediction=replace(footprint, geometry=detection.prediction.geometry)), footprint.geometry)
        for detection, footprint in zip(detections, shaped, strict=True)
    )
    return Result(block.number, detections=dict(enumerate(pairs, block.number * DETECTIONS_PER_BLOCK)))


@dataclass(frozen=True)
class Worker:
    """Runs blocks in this process, several at a time."""

    predictor: Predictor
    shaper: Shaper
    task: Task = outline_block

    def run(self, blocks: Sequence[Block]) -> Generator[Result, None, None]:
        if blocks:
            sizes = {block.tile.size for block in blocks}
            prompted = all(block.prompts is not None for block in blocks)
            self.predictor.runtime.prepare(self.predictor.subgraphs(sizes, prompted))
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

    def measure(self, footprints: Sequence[Prediction]) -> Heights:
        return measure(self.predictor, footprints)

    def _attempt(self, block: Block) -> Result:
        result = Result(block.number)
        with tolerating() as damage:
            try:
                embedding = self.predictor.encode(block.tile, prompted=block.prompts is not None)
                _release_freed_memory()
                result = self.task(self.shaper, embedding, block)
                del embedding
            except Unreadable as error:  # of a kind that cannot be read around, such as a point cloud
                damage.append(Damage(error.file, str(error), block.tile.window(self.predictor.grid).extent))
        _release_freed_memory()
        return replace(result, failures=read_failures(damage, self.predictor))


def _release_freed_memory() -> None:
    """Hand freed memory back. Otherwise glibc keeps each thread's peak, which co-registration makes high."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def read_failures(damage: Iterable[Damage], predictor: Predictor) -> list[ReadFailure]:
    """The damage by file, in words that are safe to store and to share: an address has no login or token."""
    crs, nowhere = predictor.grid.crs, shapely.Polygon()
    assert crs is not None  # nosec B101
    return by_file(
        ReadFailure(redacted(one.file), redacted(one.message), project(one.ground, crs).geom if one.ground else nowhere)
        for one in damage
    )


def by_file(failures: Iterable[ReadFailure]) -> list[ReadFailure]:
    """One for each file."""
    groups = defaultdict(list)
    for failure in failures:
        groups[failure.file].append(failure)
    return [
        replace(group[0], ground=shapely.union_all([failure.ground for failure in group]))
        for _, group in sorted(groups.items())
    ]
