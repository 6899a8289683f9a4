"""Encoded images on disk, found again by their pixels."""

import logging
import shutil
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from mmsam_geo.cache import cache_root, cap_bytes, digest, make_room, mark_used
from mmsam_geo.inference.subgraphs import Runtime, Subgraph

logger = logging.getLogger(__name__)

CAP_VARIABLE, DEFAULT_GB = "MMSAM_GEO_EMBEDDING_CACHE_GB", 2.0
LEFT_FREE = 10**9
"""Bytes of the disk that the cache leaves to the job's own results."""


def with_embedding_cache(runtime: Runtime) -> Runtime:
    most_bytes = cap_bytes(CAP_VARIABLE, DEFAULT_GB)
    return CachedRuntime(runtime, cache_root() / "embeddings", most_bytes) if most_bytes else runtime


class CachedRuntime:
    """A runtime that encodes each image once. Trouble with the cache costs time, and nothing else."""

    def __init__(self, runtime: Runtime, folder: Path, most_bytes: float) -> None:
        self._runtime, self._folder, self._most_bytes = runtime, folder, most_bytes
        self.fingerprint, self.tiles_in_hand = runtime.fingerprint, runtime.tiles_in_hand
        self.decoded_together = runtime.decoded_together

    def prepare(self, parts: Iterable[Subgraph]) -> None:
        self._runtime.prepare(parts)

    def load(self, part: Subgraph) -> object:
        return self._runtime.load(part)

    def interrupt(self, thread: int) -> None:
        self._runtime.interrupt(thread)

    def run(self, part: Subgraph, inputs: Sequence[NDArray]) -> list[NDArray]:
        if part.kind != "encode":
            return self._runtime.run(part, inputs)
        contents = [(a.dtype.str, a.shape, xxhash.xxh3_128_digest(np.ascontiguousarray(a).data)) for a in inputs]
        entry = self._folder / f"{digest(self.fingerprint, part, contents)}.npz"
        with suppress(Exception):  # a damaged archive fails in many ways, its checksums among them
            return _read(entry)
        levels = self._runtime.run(part, inputs)
        try:
            self._write(entry, levels)
        except OSError as error:
            logger.debug("%s: not cached (%s)", entry, error)
        return levels

    def _write(self, entry: Path, levels: Sequence[NDArray]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._folder).free < LEFT_FREE:
            return
        draft = self._folder / f"{uuid.uuid4().hex}.draft.npz"
        try:
            np.savez(draft, np.array(len(levels)), *levels)
            draft.replace(entry)
        finally:
            draft.unlink(missing_ok=True)
        make_room(entry, self._most_bytes)


def _read(entry: Path) -> list[NDArray]:
    with entry.open("rb") as file, np.load(file) as archive:
        levels = [archive[f"arr_{number + 1}"] for number in range(archive["arr_0"])]
    mark_used(entry)
    return levels
