"""Encoded images on disk, found again by their pixels."""

import errno
import logging
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from mmsam_geo.cache import CacheEntry, CacheError, cap_bytes, digest
from mmsam_geo.inference.subgraphs import Runtime, Subgraph

logger = logging.getLogger(__name__)

CAP_VARIABLE, DEFAULT_GB = "MMSAM_GEO_EMBEDDING_CACHE_GB", 2.0
FILE = "levels"
"""The number of levels and then each of them, as NumPy saves arrays."""
LEFT_FREE = 10**9
"""Bytes of the disk that the cache leaves to the job's own results."""


def with_embedding_cache(runtime: Runtime) -> Runtime:
    max_bytes = cap_bytes(CAP_VARIABLE, DEFAULT_GB)
    return CachedRuntime(runtime, max_bytes) if max_bytes else runtime


class CachedRuntime:
    """A runtime that encodes each image once. Trouble with the cache costs time, and nothing else."""

    def __init__(self, runtime: Runtime, max_bytes: float) -> None:
        self._runtime, self._max_bytes = runtime, max_bytes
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
        made: list[NDArray] = []

        def build(folder: Path) -> None:
            if shutil.disk_usage(folder).free < LEFT_FREE:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            made.extend(self._runtime.run(part, inputs))
            with (folder / FILE).open("wb") as file:
                for array in (np.array(len(made)), *made):
                    np.save(file, array)

        key = digest(self.fingerprint, part, contents)
        try:
            entry = CacheEntry("embeddings", key, build, self._max_bytes, spared_seconds=0)
            return entry.read(lambda folder: made or _read(folder))
        except (CacheError, OSError) as error:
            logger.debug("An embedding was not cached: %s", error)
            return made or self._runtime.run(part, inputs)


def _read(folder: Path) -> list[NDArray]:
    with (folder / FILE).open("rb") as file:
        return [np.load(file) for _ in range(np.load(file))]
