"""The network's subgraphs as PyTorch functions with flat inputs and outputs, for running and for tracing."""

from collections.abc import Sequence

from torch import Tensor

from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.network import Network


def run_subgraph(network: Network, part: Subgraph, inputs: Sequence[Tensor]) -> list[Tensor]:
    match part.kind:
        case "encode":
            return halved(network.encoder(part.sensors[0])(*inputs))
        case "fuse":
            return fuse(network, [network.spec.sensors.index(sensor) for sensor in part.sensors], *inputs)
        case "decode":
            return decode(network, *inputs)
        case "detect":
            return detect(network, *inputs)


def halved(levels: Sequence[Tensor]) -> list[Tensor]:
    return [level.half() for level in levels]


def fuse(
    network: Network, slots: Sequence[int] | Tensor, valid: Tensor, newest: Tensor, *levels: Tensor
) -> list[Tensor]:
    depth = len(network.stock.channels)
    features = [[level.float() for level in levels[start : start + depth]] for start in range(0, len(levels), depth)]
    fused, weights = network.fuse_slots(slots, features, valid, newest)
    return [*halved(fused), weights[-1].float()]


def decode(network: Network, *inputs: Tensor) -> list[Tensor]:
    depth = len(network.stock.channels)
    return list(network.decoder([level.float() for level in inputs[:depth]], *inputs[depth:]))


def detect(network: Network, *levels: Tensor) -> list[Tensor]:
    assert network.detector is not None  # nosec B101
    return [network.detector([level.float() for level in levels]).float()]
