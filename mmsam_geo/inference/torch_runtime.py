"""The network in torch, for CUDA and MPS.

One thread owns the device. A GPU spends most of a small run in starting its kernels, so runs of one shape that wait for
it, from any tile, go as one batch.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmsam_geo.cache import digest
from mmsam_geo.errors import InputError
from mmsam_geo.inference.graphs import run_subgraph
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.devices import is_out_of_memory, mixed_precision
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import ModelSpec

TILES = 4
"""In a batch."""
DECODED_CELLS = 8192
"""In a batch of prompts. It is padded to this, so that each size of window has one shape, and CUDA plans it once."""


class _Run(NamedTuple):
    inputs: Sequence[NDArray]
    result: Future[list[NDArray]]


class TorchRuntime:
    tiles_in_hand = 3 * TILES
    decoded_together: int | None = None

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._network, self._device = Network(spec).to(device), device
        self.fingerprint = digest(spec.fingerprint(), torch.__version__, device)
        self._owner = ThreadPoolExecutor(1)
        self._waiting: dict[object, deque[_Run]] = defaultdict(deque)
        self._shrunk = 1
        """Batches are this many times smaller, since the device's memory ran out."""

    def prepare(self, parts: Iterable[Subgraph]) -> None:
        """torch compiles nothing beforehand."""

    def load(self, part: Subgraph) -> Network:
        return self._network

    def run(self, part: Subgraph, inputs: Sequence[NDArray]) -> list[NDArray]:
        run = _Run(inputs, Future())
        queue = self._waiting[part, *(array.shape[1:] for array in run.inputs)]
        queue.append(run)
        self._owner.submit(self._serve, part, queue)
        return run.result.result()

    def interrupt(self, thread: int) -> None:
        """A tile is too quick on a GPU to be worth abandoning."""

    def _serve(self, part: Subgraph, queue: deque[_Run]) -> None:
        if not (runs := [queue.popleft() for _ in range(len(queue))]):
            return
        try:
            inputs = [np.concatenate(arrays) for arrays in zip(*(run.inputs for run in runs), strict=True)]
            outputs = self._in_batches(part, inputs)
        except Exception as error:
            for run in runs:
                run.result.set_exception(error)
            return
        ends = np.cumsum([len(run.inputs[0]) for run in runs])[:-1]
        for run, *own in zip(runs, *(np.split(output, ends) for output in outputs), strict=True):
            run.result.set_result([array.copy() for array in own])  # A view would keep the whole batch in memory.

    def _in_batches(self, part: Subgraph, inputs: Sequence[NDArray]) -> list[NDArray]:
        while True:
            size = self._batch_size(part, inputs)
            try:
                starts = range(0, len(inputs[0]), size)
                results = [self._compute(part, [array[i : i + size] for array in inputs], size) for i in starts]
                return [np.concatenate(arrays) for arrays in zip(*results, strict=True)]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise InputError(
                        f"{self._network.spec.name}: the GPU's memory is full. Close other programs that use it, "
                        "or set MMSAM_GEO_DEVICE=cpu."
                    ) from error
                self._shrunk *= 2

    def _batch_size(self, part: Subgraph, inputs: Sequence[NDArray]) -> int:
        if part.kind == "decode":
            rows, columns = inputs[len(self._network.stock.channels) - 1].shape[2:]
            return max(1, DECODED_CELLS // (rows * columns * self._shrunk))
        return 1 if self._network.spec.is_sam1 else max(1, TILES // self._shrunk)  # SAM 1 takes gigabytes a tile.

    def _compute(self, part: Subgraph, inputs: Sequence[NDArray], size: int) -> list[NDArray]:
        count, decoding = len(inputs[0]), part.kind == "decode"
        with torch.no_grad(), nullcontext() if decoding else mixed_precision(self._device):
            tensors = [torch.from_numpy(array).to(self._device) for array in inputs]
            if decoding:
                tensors = [_padded(tensor, size) for tensor in tensors]
            return [output[:count].cpu().numpy() for output in run_subgraph(self._network, part, tensors)]


def _padded(tensor: Tensor, size: int) -> Tensor:
    return torch.cat([tensor, tensor.new_zeros(size - len(tensor), *tensor.shape[1:])])
