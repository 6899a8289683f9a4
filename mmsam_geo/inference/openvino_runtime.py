"""Compiled graphs on the CPU. Once they are in the cache, neither torch nor transformers is imported."""

import gc
import json
import logging
import mmap
import os
import shutil
import subprocess  # nosec B404
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from mmsam_geo.cache import cache_root, cached_folder, digest
from mmsam_geo.errors import InputError
from mmsam_geo.inference.subgraphs import Interrupted, Subgraph
from mmsam_geo.models.spec import ModelSpec, find_model
from mmsam_geo.models.stock import fetch

if TYPE_CHECKING:
    from mmsam_geo.models.network import Network

# Importing openvino reports to Google Analytics through this package. Without it, openvino uses a stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino  # noqa: E402

logger = logging.getLogger(__name__)
GRAPHS, MAX_BYTES = "graphs", 2 * 10**9
PACKAGE = Path(__file__).parent.parent
DEFINITION = [
    "inference/graphs",
    "inference/int8",
    *(f"models/{name}" for name in "adapter attention backbone heads gate network sam1 sam2 tuning".split()),  # noqa: SIM905
]
"""The modules that define the graphs, so that an upgrade never runs stale ones."""


class OpenVinoRuntime:
    tiles_in_hand = 2
    decoded_together: int | None = 4

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._core = spec, openvino.Core()
        self._weights = spec.fingerprint()
        abilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        asked = os.environ.get("MMSAM_GEO_PRECISION", "")
        self._precision = {"float32": "f32", "int8": "int8"}.get(asked, "bf16" if "BF16" in abilities else "int8")
        definition = [(PACKAGE / name).with_suffix(".py").read_bytes() for name in DEFINITION]
        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME"), abilities
        self.fingerprint = digest(self._weights, definition, openvino.get_version(), processor, self._precision)
        self._compiled: dict[Subgraph, Any] = {}
        self._running: dict[int, Any] = {}
        self._loading = threading.Lock()
        self._announced = False

    def prepare(self, parts: Iterable[Subgraph]) -> None:
        """Compile what the cache lacks in a process of its own, whose end gives torch's gigabyte back.

        What that process leaves undone is compiled here at its first use, which also raises any error.
        """
        missing = [astuple(part) for part in parts if not (cache_root() / GRAPHS / self._key(part)).is_dir()]
        # In a program that embeds Python, such as QGIS, the executable is that program.
        if missing and "torch" not in sys.modules and Path(sys.executable).name.lower().startswith("python"):
            fetch(self._spec.backbone)
            self._announce()
            command = [sys.executable, "-P", "-m", __name__]
            order = json.dumps([str(self._spec.folder or self._spec.backbone), missing]).encode()
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            with suppress(OSError):
                done = subprocess.run(command, input=order, env=environment, capture_output=True)  # nosec B603
                logger.debug("Compiling ended with status %d: %r", done.returncode, done.stderr)

    def compiled_folder(self, part: Subgraph) -> Path:
        return cached_folder(GRAPHS, self._key(part), partial(self._compile, part), MAX_BYTES)

    def load(self, part: Subgraph) -> Any:
        if part not in self._compiled:
            with self._loading:
                if part not in self._compiled:
                    self._compiled[part] = self._import(part)
        return self._compiled[part][0]

    def run(self, part: Subgraph, inputs: Sequence[NDArray]) -> list[NDArray]:
        request = self._running[threading.get_ident()] = self.load(part).create_infer_request()
        try:
            return list(request.infer(list(inputs), share_inputs=True).to_tuple())
        finally:
            # A cancelled request may raise, or may return half-written outputs.
            if self._running.pop(threading.get_ident(), None) is None:
                raise Interrupted

    def interrupt(self, thread: int) -> None:
        if request := self._running.pop(thread, None):
            request.cancel()

    def _key(self, part: Subgraph) -> str:
        return digest(self.fingerprint, part)

    def _import(self, part: Subgraph) -> tuple[Any, Any]:
        """The compiled graph, and the memory that holds its weights. A damaged file is made again."""
        for _ in range(2):
            folder = self.compiled_folder(part)
            for path in folder.glob("*.blob"):
                # An empty file cannot be mapped, and OpenVINO refuses one that was made for other instructions.
                with suppress(ValueError, RuntimeError):
                    return self._mapped(path, part)
            shutil.rmtree(folder, ignore_errors=True)
        raise InputError(
            f"{folder}: damaged, and cannot be replaced. Delete it, or set MMSAM_GEO_CACHE to another folder."
        )

    def _mapped(self, path: Path, part: Subgraph) -> tuple[Any, Any]:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        if xxhash.xxh3_64_hexdigest(content) != path.stem:
            raise ValueError(f"{path}: damaged")
        blob = openvino.Tensor(np.frombuffer(content, np.uint8), shared_memory=True)
        compiled = self._core.import_model(blob, "CPU", self._settings(part))
        if hasattr(mmap, "MADV_DONTNEED"):  # OpenVINO has made its own copy of most weights.
            content.madvise(mmap.MADV_DONTNEED)
        return compiled, blob

    def _settings(self, part: Subgraph) -> dict[str, Any]:
        # The decoder is small, and its positional encoding needs float32. Pinning would make two processes share cores.
        precision = "bf16" if self._precision == "bf16" and part.kind != "decode" else "f32"
        threads = {"INFERENCE_NUM_THREADS": 1} if part.kind == "decode" else {}
        return {"INFERENCE_PRECISION_HINT": precision, "ENABLE_CPU_PINNING": False, **threads}

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            name = self._spec.name
            logger.info("Preparing %s for this processor. This is done once, and takes up to a minute.", name)

    @cached_property
    def _network(self) -> "Network":
        self._announce()
        from mmsam_geo.models.network import Network

        network = Network(self._spec)
        if self._spec.fingerprint() != self._weights:
            raise InputError(f"{self._spec.name}: was replaced while it was in use. Open it again.")
        return network

    def _compile(self, part: Subgraph, folder: Path) -> None:
        network = self._network
        from mmsam_geo.inference.graphs import Graph
        from mmsam_geo.inference.int8 import has_vnni, quantize

        with warnings.catch_warnings(action="ignore"):
            program, shapes = Graph(network, part).export()
            model = openvino.convert_model(program)
        model.reshape(dict(enumerate(map(openvino.PartialShape, shapes))))
        if self._precision == "int8" and part.kind == "encode" and has_vnni():
            quantize(model)
        compiled = self._core.compile_model(model, "CPU", self._settings(part))
        content = compiled.export_model().getbuffer()
        (folder / f"{xxhash.xxh3_64_hexdigest(content)}.blob").write_bytes(content)


def _compile_order() -> None:
    """The process that `prepare` starts. Collecting among torch's million objects, or freeing them, takes seconds."""
    gc.disable()
    model, parts = json.load(sys.stdin)
    runtime = OpenVinoRuntime(find_model(model))
    for kind, sensors, size in parts:
        runtime.compiled_folder(Subgraph(kind, tuple(sensors), size))
        gc.collect(0)
    os._exit(0)


if __name__ == "__main__":
    _compile_order()
