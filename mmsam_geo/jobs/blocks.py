"""A block is the work on one tile. It depends on nothing but the job's inputs, so it may be done twice."""

import ctypes
import sys
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import shapely

from mmsam_geo.inference.engine import Engine, Outline
from mmsam_geo.inference.runtime import outlining_parts
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.polygons.footprints import Shape, regularise
from mmsam_geo.scene.tiles import Tile
from mmsam_geo.sources.damage import Damage, Unreadable, tolerating
from mmsam_geo.sources.ground import project

if TYPE_CHECKING:
    from mmsam_geo.inference.search import Detection

QUEUED = 16
SIGHTINGS_PER_BLOCK = 2**20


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
    outlines: dict[int, Outline] = field(default_factory=dict)
    """By row, regularised."""
    sightings: "dict[int, tuple[Detection, Shape]]" = field(default_factory=dict)
    """Each with its regularised shape, by a number that does not depend on the order of the work."""
    losses: Sequence[ReadFailure] = ()


@dataclass(frozen=True)
class Worker:
    engine: Engine
    raw_outlines: bool

    def run(self, blocks: Sequence[Block]) -> Generator[Result, None, None]:
        if blocks:
            parts = outlining_parts(list(self.engine.encoders.values()), (block.tile.size for block in blocks))
            self.engine.runtime.prepare([*parts, Subgraph("detect")] if blocks[0].prompts is None else parts)
        pool = ThreadPoolExecutor(self.engine.runtime.tiles_in_hand)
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

    def regular(self, shape: Shape) -> Shape:
        return shape if self.raw_outlines else regularise(shape, self.engine.grid.affine.a)

    def losses(self, damage: Iterable[Damage]) -> list[ReadFailure]:
        crs = self.engine.grid.crs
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
                damage.append(Damage(error.file, str(error), block.tile.window(self.engine.grid).extent))
        _release_freed_memory()
        return replace(result, losses=self.losses(damage))

    def _outline(self, block: Block, prompts: dict[int, Prompt]) -> Result:
        outlines = self.engine.outline(self.engine.encode(block.tile), list(prompts.values()))
        regular = (replace(outline, geometry=self.regular(outline.geometry)) for outline in outlines)
        return Result(block.number, outlines=dict(zip(prompts, regular, strict=True)))

    def _search(self, block: Block) -> Result:
        from mmsam_geo.inference.search import search_tile

        seen = enumerate(search_tile(self.engine, self.engine.encode(block.tile)), block.number * SIGHTINGS_PER_BLOCK)
        return Result(block.number, sightings={key: (s, self.regular(s.outline.geometry)) for key, s in seen})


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
