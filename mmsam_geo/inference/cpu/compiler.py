"""From a model to the graph that OpenVINO compiles: filled with weights, fixed in size, and in int8 where that pays."""

import logging
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash
from openvino.passes import ConstantFolding, Manager

from mmsam_geo.cache import digest
from mmsam_geo.errors import InputError
from mmsam_geo.extras import require
from mmsam_geo.inference.cpu import int8, rewrites, sparse, templates
from mmsam_geo.inference.cpu.precision import Precision
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.models.stock import TINY

if TYPE_CHECKING:
    from mmsam_geo.models.network import Network

logger = logging.getLogger(__name__)
PACKAGE = Path(__file__).parents[2]
WINDOW = 224
"""Pixels in a window of SAM 2's attention, and so in the smallest image that calibrates every layer."""


def definition(spec: ModelSpec) -> str:
    """A key that changes with the files that define the graphs, so that an upgrade never runs stale ones."""
    traced = [] if spec.backbone == TINY else ["models/*.py", "inference/graphs.py"]
    patterns = ["inference/cpu/*.py", "inference/cpu/graphs/*.xz", *traced]
    files = sorted(path for pattern in patterns for path in PACKAGE.glob(pattern))
    return digest([xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in files])


class Compiler:
    """It holds the weights that it has read, for the next size of the same encoder. So drop it after use."""

    def __init__(self, spec: ModelSpec, fingerprint: str, precision: Precision) -> None:
        self._spec, self._fingerprint, self._precision = spec, fingerprint, precision
        self._encoders: dict[tuple[str, ...], tuple[Any, list[int8.Range]]] = {}

    def graph(self, part: Subgraph) -> Any:
        if not templates.is_shipped(self._spec, part):
            model = self._traced(part)
        elif part.kind == "encode":
            model = self._sized_encoder(part)
        else:
            model = templates.build(self._spec, part)
        if self._spec.fingerprint() != self._fingerprint:
            raise InputError(f"{self._spec.name}: was replaced while it was in use. Open it again.")
        return model

    def _sized_encoder(self, part: Subgraph) -> Any:
        bands, adapter = templates.bands_of(self._spec, part), self._spec.adapters.get(part.sensors[0])
        if part.sensors not in self._encoders:
            free = _folded(templates.build(self._spec, part))  # which merges LoRA into the weights
            side = 2 * WINDOW if adapter and adapter.half_resolution else WINDOW
            ranges = int8.calibrate(_sized(free, bands, side)) if self._precision.int8 else []
            self._encoders[part.sensors] = free, ranges
        free, ranges = self._encoders[part.sensors]
        model = _sized(free, bands, part.size)
        rewrites.keep_channels_last(model)
        if part.sparse:
            sparse.sample_global_attention(model)
        if ranges:
            int8.quantize(model, ranges, self._precision.vnni)
        return model

    def _traced(self, part: Subgraph) -> Any:
        network = self._network
        from mmsam_geo.inference.cpu.tracing import trace_subgraph

        return trace_subgraph(network, part)

    @cached_property
    def _network(self) -> "Network":
        spec = self._spec
        need = f"Fusing over {templates.MAX_FUSED} sensors" if spec.backbone == TINY else spec.backbone
        require("sam1" if spec.is_sam1 else "sam2", need)
        logger.info("Preparing %s for this processor. This is done once, and takes up to a few minutes.", spec.name)
        from mmsam_geo.models.network import Network

        return Network(spec)


def _sized(model: Any, bands: int, side: int) -> Any:
    model = model.clone()
    model.reshape([1, bands, side, side])
    return _folded(model)


def _folded(model: Any) -> Any:
    passes = Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(model)
    return model
