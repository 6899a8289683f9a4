"""Encoded tiles kept in memory for one prompt after another, and encoded ahead of the prompts."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.inference.predictor import Embedding, Predictor
from mmsam_geo.inference.subgraphs import Interrupted
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.pixels import SMALL_TILE
from mmsam_geo.scene.tiles import Tile, plan_tiles

logger = logging.getLogger(__name__)
KEPT = 48
"""Tiles in memory, at up to 7 MB each."""
AHEAD = 24
"""Tiles to encode ahead."""
LATTICE = 320
"""Pixels between the small tiles of single prompts."""


class EmbeddingCache:
    """The tiles used last. One background thread encodes ahead, and gives way whenever a prompt needs the processor."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._kept: OrderedDict[Tile, Embedding] = OrderedDict()
        self._planned: list[Tile] = []
        self._ahead: list[Tile] = []
        self._in_background: Tile | None = None
        self._urgent = 0
        self._state = threading.Condition()
        self._thread: threading.Thread | None = None

    def embeddings(self) -> list[Embedding]:
        with self._state:
            return list(self._kept.values())

    def holding(self, prompt: Prompt) -> Embedding:
        """The kept or planned tile in which the prompt is most central, or else a new, small one."""
        own = _own_tile(prompt)
        centre = prompt.extent.reshape(2, 2).mean(0)
        with self._state:
            for tiles in (self._kept, self._planned):
                if serving := [tile for tile in tiles if tile.scale == own.scale and tile.holds(prompt.extent)]:
                    own = min(serving, key=lambda tile: _off_centre(tile, *centre))
                    break
        return self.get(own)

    def get(self, tile: Tile) -> Embedding:
        with self._state:
            self._state.wait_for(lambda: tile != self._in_background)
            if tile in self._kept:
                self._kept.move_to_end(tile)
                return self._kept[tile]
        with self._first_in_line():
            return self._keep(self._predictor.encode(tile))

    def plan(self, extents: NDArray[np.float64]) -> int:
        """Choose tiles for the prompts that will come next, as a batch job would, and start to encode them.

        Returns how many of the `extents`, (n, 4), were planned for: as many as have tiles that can all be kept.
        """
        while len(plan := plan_tiles(extents)) > KEPT:
            extents = extents[: len(extents) * 3 // 4]
        self._planned = [tile for tile, members in sorted(plan, key=lambda entry: entry[1].min())]
        self.prefetch(self._planned)
        return len(extents)

    def prefetch(self, tiles: Sequence[Tile]) -> None:
        """Encode these in the background, in order, in place of any asked for earlier."""
        with self._state:
            self._ahead = [tile for tile in tiles[:AHEAD] if tile not in self._kept]
            if self._ahead and not self._thread:
                self._thread = threading.Thread(target=self._work_ahead, name="mmsam_geo prefetch")
                self._thread.start()

    def close(self) -> None:
        self.prefetch([])
        with self._first_in_line():
            thread = self._thread
        if thread:
            thread.join()
        with self._state:
            self._kept.clear()

    @contextmanager
    def _first_in_line(self) -> Iterator[None]:
        with self._state:
            self._urgent += 1
            if self._thread and self._thread.ident:
                self._predictor.runtime.interrupt(self._thread.ident)
        try:
            yield
        finally:
            with self._state:
                self._urgent -= 1
                self._state.notify_all()

    def _keep(self, embedding: Embedding) -> Embedding:
        with self._state:
            self._kept[embedding.tile] = embedding
            if len(self._kept) > KEPT:
                self._kept.popitem(last=False)
        return embedding

    def _give_way(self) -> None:
        if self._urgent:
            raise Interrupted

    def _next(self) -> Tile | None:
        with self._state:
            self._state.wait_for(lambda: not self._urgent)
            self._ahead = [tile for tile in self._ahead if tile not in self._kept]
            self._in_background = self._ahead[0] if self._ahead and threading.main_thread().is_alive() else None
            if not self._in_background:
                self._thread = None
            return self._in_background

    def _work_ahead(self) -> None:
        while tile := self._next():
            try:
                self._keep(self._predictor.encode(tile, self._give_way))
            except Interrupted:
                continue
            except Exception as error:  # A prompt on that tile will raise it to someone who can act on it.
                logger.debug("Not encoded ahead: %s", error)
                with self._state:
                    self._ahead = [other for other in self._ahead if other != tile]
            finally:
                with self._state:
                    self._in_background = None
                    self._state.notify_all()


def _own_tile(prompt: Prompt) -> Tile:
    """A small tile of a fixed lattice if one holds the prompt, since those overlap less than centred tiles do."""
    [(centred, _)] = plan_tiles([prompt.extent])
    x, y = (np.rint((prompt.extent.reshape(2, 2).mean(0) - SMALL_TILE / 2) / LATTICE).astype(int) * LATTICE).tolist()
    fixed = Tile(x, y, size=SMALL_TILE)
    return fixed if fixed.holds(prompt.extent) else centred


def _off_centre(tile: Tile, x: float, y: float) -> float:
    half = tile.size * tile.scale / 2
    return max(abs(x - tile.x - half), abs(y - tile.y - half)) - half
