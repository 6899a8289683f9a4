"""The network in torch, for CUDA and MPS. One thread owns the device, and tiles that wait for it run as a batch."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmsam_geo.cache import digest
from mmsam_geo.inference.graphs import Graph
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.devices import mixed_precision
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import ModelSpec

logger = logging.getLogger(__name__)
BATCH = 4
CAPTURE_AFTER = 50
"""Full batches that a part runs before it is captured as a CUDA graph, which only a long job repays."""


class TorchRuntime:
    tiles_in_hand = 2 * BATCH
    decoded_together: int | None = None

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._network, self._device = Network(spec).to(device), device
        self.fingerprint = digest(spec.fingerprint(), torch.__version__, device)
        self._owner = ThreadPoolExecutor(1)
        self._waiting: dict[Subgraph, deque[tuple[Sequence[NDArray], Future[list[NDArray]]]]] = defaultdict(deque)
        self._full_batches: Counter[Subgraph] = Counter()
        self._captured: dict[Subgraph, Callable[..., list[Tensor]]] = {}

    def prepare(self, parts: Iterable[Subgraph]) -> None:
        """torch compiles nothing beforehand."""

    def load(self, part: Subgraph) -> Graph:
        return Graph(self._network, part)

    def run(self, part: Subgraph, inputs: Sequence[NDArray]) -> list[NDArray]:
        if part.kind != "encode" or self._network.spec.is_sam1:  # SAM 1's attention takes gigabytes for each tile.
            return self._owner.submit(self._compute, part, self.load(part), inputs).result()
        result: Future[list[NDArray]] = Future()
        self._waiting[part].append((inputs, result))
        self._owner.submit(self._encode_waiting, part)
        return result.result()

    def interrupt(self, thread: int) -> None:
        """A tile is too quick on a GPU to be worth abandoning."""

    def _encode_waiting(self, part: Subgraph) -> None:
        queue = self._waiting[part]
        if not (batch := [queue.popleft() for _ in range(min(BATCH, len(queue)))]):
            return
        images = [image for (image,), _ in batch]
        try:
            try:
                levels = self._encode(part, np.concatenate(images))
            except torch.OutOfMemoryError:
                levels = list(map(np.concatenate, zip(*(self._encode(part, image) for image in images), strict=True)))
            for index, (_, result) in enumerate(batch):
                result.set_result([level[index : index + 1] for level in levels])
        except Exception as error:
            for _, result in batch:
                result.set_exception(error)

    def _encode(self, part: Subgraph, images: NDArray) -> list[NDArray]:
        if len(images) == BATCH:
            self._full_batches[part] += 1
            if self._full_batches[part] == CAPTURE_AFTER:
                self._captured[part] = torch.compile(self.load(part), backend="cudagraphs", dynamic=False)
            try:
                if part in self._captured:
                    return self._compute(part, self._captured[part], [images])
            except RuntimeError as error:  # Capture needs more memory, and not every driver supports it.
                logger.debug("Running without a captured graph: %s", error)
                del self._captured[part]
        return self._compute(part, self.load(part), [images])

    def _compute(self, part: Subgraph, graph: Callable[..., list[Tensor]], inputs: Sequence[NDArray]) -> list[NDArray]:
        with torch.no_grad(), nullcontext() if part.kind == "decode" else mixed_precision(self._device):
            outputs = graph(*(torch.tensor(array, device=self._device) for array in inputs))
            return [output.cpu().numpy() for output in outputs]
