"""The choice of runtime, and getting it ready for a job."""

import os
import platform
import shutil
from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from mmsam_geo.inference.embedding_cache import CachedRuntime, with_embedding_cache
from mmsam_geo.inference.parts import Part, Runtime
from mmsam_geo.models.spec import ModelSpec


@runtime_checkable
class _Compiler(Protocol):
    def prepare(self, parts: Iterable[Part]) -> None: ...


def open_runtime(spec: ModelSpec) -> Runtime:
    """torch on a GPU, else compiled graphs. torch takes seconds to import, so it is asked only if a GPU is likely."""
    asked = os.environ.get("MMSAM_GEO_DEVICE")
    likely = shutil.which("nvidia-smi") or (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if (asked or likely) and asked != "cpu":
        from mmsam_geo.models.devices import pick_device

        if (device := pick_device()).type != "cpu":
            from mmsam_geo.inference.torch_runtime import TorchRuntime

            return TorchRuntime(spec, device)
    from mmsam_geo.inference.openvino_runtime import OpenVinoRuntime

    return with_embedding_cache(OpenVinoRuntime(spec))  # a GPU encodes a tile about as fast as a disk stores it


def outlining_parts(encoders: Sequence[str], sizes: Iterable[int]) -> list[Part]:
    """What it takes to outline prompts on tiles of these sizes."""
    parts = [Part("encode", (encoder,), size) for size in sorted(set(sizes)) for encoder in encoders]
    return [*parts, Part("decode"), *([Part("fuse", tuple(encoders))] if len(encoders) > 1 else [])]


def prepare(runtime: Runtime, parts: Iterable[Part]) -> None:
    """Name the parts that will run. A runtime that compiles them needs far less memory if it does so beforehand."""
    plain = runtime.uncached if isinstance(runtime, CachedRuntime) else runtime
    if isinstance(plain, _Compiler):
        plain.prepare(parts)
