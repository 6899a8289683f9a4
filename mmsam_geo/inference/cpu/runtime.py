"""Subgraphs compiled for this processor, kept in the cache, and run from any thread."""

import mmap
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino
from numpy.typing import NDArray

from mmsam_geo.cache import CacheEntry, cache_root, digest
from mmsam_geo.inference.cpu.compiler import Compiler, definition
from mmsam_geo.inference.cpu.precision import pick_precision
from mmsam_geo.inference.cpu.templates import is_shipped
from mmsam_geo.inference.subgraphs import Interrupted, Subgraph
from mmsam_geo.models.spec import ModelSpec

BLOB, MAX_BYTES = "graph.blob", 2 * 10**9
MAX_BATCHED_WINDOW = 64
"""Logits a side. Larger windows are decoded no faster in a batch, and OpenVINO keeps the memory of its largest run."""


class _Loaded(NamedTuple):
    """A compiled graph, and the file that holds its weights, mapped and as OpenVINO's tensor."""

    graph: Any
    content: mmap.mmap
    blob: Any


@lru_cache(maxsize=1)
def _loaded_graphs(*key: object) -> tuple[dict[Subgraph, _Loaded], dict[Subgraph, threading.Lock]]:
    """The graphs of the model used last, and a lock for each. They outlive a job, as loading takes about a second."""
    return {}, {}


if hasattr(os, "register_at_fork"):  # A forked process would wait for ever on the graphs' threads, which it lacks.
    os.register_at_fork(before=_loaded_graphs.cache_clear)


class OpenVinoRuntime:
    tiles_in_hand = 2
    decoded_together: int | None = 4

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._core, self._precision, weights = spec, openvino.Core(), pick_precision(), spec.fingerprint()
        self._compiler = partial(Compiler, spec, weights, self._precision)
        processor = [self._core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        self.fingerprint = digest(weights, definition(spec), openvino.get_version(), processor, self._precision)
        self._compiled, self._loading = _loaded_graphs(self.fingerprint, cache_root())
        self._running: dict[int, Any] = {}

    def prepare(self, parts: Iterable[Subgraph]) -> None:
        """Compiling uses one core, so two encoders are compiled at a time. Tracing with torch takes its turn."""
        groups = defaultdict(list)
        for part in parts:
            groups[part.sensors if part.kind == "encode" and is_shipped(self._spec, part) else ()].append(part)

        def compile_all(group: list[Subgraph]) -> None:
            compiler = self._compiler()
            for part in group:
                if not (entry := self._cached(part, compiler)).exists:
                    entry.read(Path.exists)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(compile_all, groups.values()))

    def load(self, part: Subgraph) -> Any:
        with self._loading.setdefault(part, threading.Lock()):
            if part not in self._compiled:
                self._compiled[part] = self._import(part)
        return self._compiled[part].graph

    def is_compiled(self, part: Subgraph) -> bool:
        return self._cached(part, self._compiler()).exists

    def run(self, part: Subgraph, inputs: Sequence[NDArray]) -> list[NDArray]:
        if part.kind == "decode" and len(inputs[0]) > 1 and inputs[-1].shape[-1] > MAX_BATCHED_WINDOW:
            singles = [self.run(part, [array[None] for array in row]) for row in zip(*inputs, strict=True)]
            return [np.concatenate(outputs) for outputs in zip(*singles, strict=True)]
        request = self.load(part).create_infer_request()
        if part.kind != "encode":  # Cancelling a graph whose shapes vary leaves it with half of them changed, for good.
            return list(request.infer(list(inputs), share_inputs=True).to_tuple())
        self._running[threading.get_ident()] = request
        try:
            return list(request.infer(list(inputs), share_inputs=True).to_tuple())
        finally:
            _unmap_pages(self._compiled[part].content)
            # A cancelled request may raise, or may return half-written outputs.
            if self._running.pop(threading.get_ident(), None) is None:
                raise Interrupted

    def interrupt(self, thread: int) -> None:
        if request := self._running.pop(thread, None):
            request.cancel()

    def _cached(self, part: Subgraph, compiler: Compiler) -> CacheEntry:
        def build(folder: Path) -> None:
            compiled = self._core.compile_model(compiler.graph(part), "CPU", self._settings(part))
            (blob := compiled.export_model()).seek(0)
            # In small pieces: Linux maps a file in the pieces that wrote it, and a run reads only a few of its bytes.
            with (folder / BLOB).open("wb") as file:
                shutil.copyfileobj(blob, file, 2**16)

        return CacheEntry("graphs", digest(self.fingerprint, part), build, MAX_BYTES)

    def _import(self, part: Subgraph) -> _Loaded:
        entry, load = self._cached(part, self._compiler()), partial(self._mapped, part)
        # OpenVINO refuses a graph that was made for other instructions, as on a shared disk. It is made again.
        with suppress(RuntimeError):
            return entry.read(load)
        entry.read(shutil.rmtree)
        return entry.read(load)

    def _mapped(self, part: Subgraph, folder: Path) -> _Loaded:
        with (folder / BLOB).open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        blob = openvino.Tensor(np.frombuffer(content, np.uint8), shared_memory=True)
        compiled = self._core.import_model(blob, "CPU", self._settings(part))
        _unmap_pages(content)
        return _Loaded(compiled, content, blob)

    def _settings(self, part: Subgraph) -> dict[str, Any]:
        # The decoder is small, and its positional encoding needs float32. Pinning would make two processes share cores.
        precision = "bf16" if self._precision.bfloat16 and part.kind != "decode" else "f32"
        threads = {"INFERENCE_NUM_THREADS": 1} if part.kind == "decode" else {}
        return {"INFERENCE_PRECISION_HINT": precision, "ENABLE_CPU_PINNING": False, **threads}


def _unmap_pages(content: mmap.mmap) -> None:
    """OpenVINO has its own copy of most weights, and a run maps the few that it reads again in about a millisecond."""
    if hasattr(mmap, "MADV_DONTNEED"):
        content.madvise(mmap.MADV_DONTNEED)
