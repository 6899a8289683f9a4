"""The network's parts as modules with flat inputs and outputs, for running and for export."""

from typing import Any

import torch
from torch import Tensor, nn

from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.network import Network


class Graph(nn.Module):
    def __init__(self, network: Network, part: Subgraph) -> None:
        super().__init__()
        self.network, self.part, self.depth = network, part, len(network.stock.channels)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        tensors = [tensor.float() if tensor.is_floating_point() else tensor for tensor in inputs]
        network, depth = self.network, self.depth
        match self.part.kind:
            case "encode":
                return [level.half() for level in network.encoder(self.part.sensors[0])(*tensors)]
            case "fuse":
                features = [tensors[start : start + depth] for start in range(1, len(tensors), depth)]
                levels, weights = network.fuse(self.part.sensors, features, tensors[0])
                return [*(level.half() for level in levels), weights[-1].float()]
            case "decode":
                return list(network.decoder(tensors[:depth], *tensors[depth:]))
            case "detect":
                assert network.detector is not None  # nosec B101
                return [network.detector(tensors).float()]

    def export(self) -> tuple[torch.export.ExportedProgram, list[list[int]]]:
        """The graph, and the shapes of its inputs with -1 for what varies."""
        examples = self._examples()
        free: list[Any] = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in examples]
        with torch.no_grad():
            program = torch.export.export(self, tuple(t for t, _ in examples), dynamic_shapes=(tuple(free),))
        return program, [[-1 if axis in axes else n for axis, n in enumerate(t.shape)] for t, axes in examples]

    def _examples(self) -> list[tuple[Tensor, tuple[int, ...]]]:
        """An input for each argument, and its axes that vary."""

        def levels(batch: int, axes: tuple[int, ...]) -> list[tuple[Tensor, tuple[int, ...]]]:
            sides = (8 << (self.depth - 1 - level) for level in range(self.depth))
            shapes = zip(self.network.stock.channels, sides, strict=True)
            return [(torch.zeros(batch, channels, side, side).half(), axes) for channels, side in shapes]

        sensors, size = self.part.sensors, self.part.size
        match self.part.kind:
            case "encode":
                adapter = self.network.spec.adapters.get(sensors[0])
                return [(torch.zeros(1, adapter.bands if adapter else 3, size, size), ())]
            case "fuse":
                return [(torch.ones(1, len(sensors), 32, 32), (2, 3)), *(e for _ in sensors for e in levels(1, (2, 3)))]
            case "decode":
                prompts = (torch.zeros(2, 3, 2), (0, 1)), (torch.zeros(2, 3).long(), (0, 1)), (torch.zeros(2, 2), (0,))
                return [*levels(2, (0, 2, 3)), *prompts]
            case "detect":
                return levels(1, (2, 3))
