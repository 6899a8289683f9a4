"""The network in torch, for CUDA and MPS."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from numpy.typing import NDArray

from mmsam_geo.cache import digest
from mmsam_geo.inference.graphs import Graph
from mmsam_geo.inference.parts import Part
from mmsam_geo.models.devices import mixed_precision
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import ModelSpec


class TorchRuntime:
    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._network, self._device = Network(spec).to(device), device
        self._busy = threading.Lock()  # MPS is not thread-safe
        self.fingerprint = digest(spec.fingerprint(), torch.__version__, device)

    def load(self, part: Part) -> Graph:
        return Graph(self._network, part)

    def run(self, part: Part, inputs: Sequence[NDArray]) -> list[NDArray]:
        precision = nullcontext() if part.kind == "decode" else mixed_precision(self._device)
        with self._busy, torch.inference_mode(), precision:
            outputs = self.load(part)(*(torch.tensor(array, device=self._device) for array in inputs))
            return [output.cpu().numpy() for output in outputs]

    def interrupt(self, thread: int) -> None:
        """A tile is too quick on a GPU to be worth abandoning."""
