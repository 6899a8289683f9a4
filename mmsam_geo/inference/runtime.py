"""The choice of runtime, and the parts that a job runs on it."""

import logging
import os
import runpy
import shutil
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from mmsam_geo.extras import is_installed, pip_line, require
from mmsam_geo.inference.disk_cache import with_embedding_cache
from mmsam_geo.inference.subgraphs import Runtime, Subgraph
from mmsam_geo.models.spec import ModelSpec, find_model
from mmsam_geo.models.stock import TINY
from mmsam_geo.pixels import LARGE_TILE, TILE_SIZES, sensor_of

logger = logging.getLogger(__name__)


def open_runtime(spec: ModelSpec) -> Runtime:
    """torch on a GPU, else compiled graphs. torch takes seconds to import, so it is asked only if a GPU is likely."""
    if _may_use_gpu():
        require("gpu", f"MMSAM_GEO_DEVICE={os.environ.get('MMSAM_GEO_DEVICE')}")
        from mmsam_geo.models.devices import pick_device

        if (device := pick_device()).type != "cpu":
            from mmsam_geo.inference.torch_runtime import TorchRuntime

            return TorchRuntime(spec, device)
        _say_why_idle("PyTorch finds no card that it can use. Check the driver with nvidia-smi")
    from mmsam_geo.inference.cpu.runtime import OpenVinoRuntime

    return with_embedding_cache(OpenVinoRuntime(spec))  # a GPU encodes a tile about as fast as a disk stores it


def preload(model: str | None, sources: Iterable[str], prompted: bool) -> threading.Thread | None:
    """Start to load the graphs that a job on these sources is likely to run, while the caller imports the rest.

    It compiles and downloads nothing. Any trouble is left for the job to meet and report.
    """
    if _may_use_gpu():
        return None
    from mmsam_geo.inference.cpu.runtime import OpenVinoRuntime

    def load() -> None:
        with suppress(Exception):
            runtime = OpenVinoRuntime(spec := find_model(model))
            given = set(map(sensor_of, sources))
            for part in outlining_parts(spec, [name for name in spec.sensors if name in given], TILE_SIZES, prompted):
                if threading.main_thread().is_alive() and runtime.is_compiled(part):
                    runtime.load(part)

    (thread := threading.Thread(target=load, name="mmsam_geo preload")).start()
    return thread


def _may_use_gpu() -> bool:
    asked = os.environ.get("MMSAM_GEO_DEVICE")
    return asked != "cpu" if asked else _cuda_is_likely()


def _cuda_is_likely() -> bool:
    """Whether there are NVIDIA's driver and a torch that was built for it."""
    if not shutil.which("nvidia-smi"):
        return False
    torch = find_spec("torch")
    if not (torch and torch.origin and is_installed("gpu")):
        _say_why_idle(f"it needs PyTorch. Run: {pip_line('gpu')}")
        return False
    if not runpy.run_path(str(Path(torch.origin).with_name("version.py")))["cuda"]:  # which does not import torch
        _say_why_idle("this PyTorch is built for the CPU only. Install its CUDA build, as pytorch.org describes")
        return False
    return True


@cache
def _say_why_idle(cause: str) -> None:
    logger.info("The NVIDIA card is not used: %s. (MMSAM_GEO_DEVICE=cpu hides this.)", cause)


def encoding_parts(spec: ModelSpec, encoders: Collection[str], size: int, prompted: bool) -> dict[str, Subgraph]:
    """The parts that encode a tile, by encoder. A `prompted` tile is one that will not be searched.

    Only a search with no heights needs the whole of global attention, to find faint roofs.
    """
    sparse = (prompted or "height" in encoders) and size == LARGE_TILE and spec.backbone == TINY
    halved = {name for name, adapter in spec.adapters.items() if adapter.half_resolution}
    return {name: Subgraph("encode", (name,), size, sparse and name not in halved) for name in encoders}


def outlining_parts(spec: ModelSpec, encoders: Sequence[str], sizes: Iterable[int], prompted: bool) -> list[Subgraph]:
    """What it takes to outline prompts on tiles of these sizes."""
    parts = [part for size in sorted(set(sizes)) for part in encoding_parts(spec, encoders, size, prompted).values()]
    return [*parts, Subgraph("decode"), *([Subgraph("fuse", tuple(encoders))] if len(encoders) > 1 else [])]
