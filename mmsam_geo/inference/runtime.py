"""The choice of runtime, and the parts that a job runs on it."""

import os
import platform
import shutil
from collections.abc import Iterable, Sequence

from mmsam_geo.inference.disk_cache import with_embedding_cache
from mmsam_geo.inference.subgraphs import Runtime, Subgraph
from mmsam_geo.models.spec import ModelSpec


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


def outlining_parts(encoders: Sequence[str], sizes: Iterable[int]) -> list[Subgraph]:
    """What it takes to outline prompts on tiles of these sizes."""
    parts = [Subgraph("encode", (encoder,), size) for size in sorted(set(sizes)) for encoder in encoders]
    return [*parts, Subgraph("decode"), *([Subgraph("fuse", tuple(encoders))] if len(encoders) > 1 else [])]
