"""Running the network on views, with gradients."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from mmsam_geo.models.backbone import Corner, Levels
from mmsam_geo.models.decoding import Batch, batches
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, LOGIT, Prompt
from mmsam_geo.training.samples import Views


def encode(network: Network, sensor: str, image: Tensor, false_colour: Mapping[str, Tensor]) -> Levels:
    """Through the sensor's adapter, or as false colour if it has none."""
    if network.takes(sensor, image.shape[1]):
        return network.encoder(sensor)(image)
    return network.encoder("rgb")(torch.einsum("cb,nbhw->nchw", false_colour[sensor].to(image.device), image))


def fuse(network: Network, features: Mapping[str, Levels], views: Views, sensors: Sequence[str]) -> Levels:
    valid = functional.avg_pool2d(torch.cat([views.valid[sensor] for sensor in sensors], 1), LOGIT)
    return network.fuse(sensors, [features[sensor] for sensor in sensors], valid)[0]


def decode(
    network: Network,
    levels: Levels,
    prompts: Sequence[Prompt],
    images: ArrayLike = 0,
    most: int | None = None,
    corner: Corner = (0, 0),
) -> Iterator[tuple[Batch, Tensor, Tensor]]:
    """Each batch, with its logits, (batch, 4, height, width), and scores. `images` says which each prompt is on."""
    cells, offset = levels[-1].shape[-1], np.array(corner, np.float32)
    for batch in batches(prompts, cells, network.spec.is_sam1, most):
        own = np.broadcast_to(images, len(prompts))[batch.members]
        cuts = [windows(batch, level, level.shape[-1] // cells, own) for level in levels]
        inputs = (batch.points + offset, batch.labels, batch.origins + offset)
        logits, scores = network.decoder(cuts, *(beside(levels[0], array) for array in inputs))
        yield batch, logits.float(), scores.float()


def windows(batch: Batch, maps: Tensor, per_cell: int, images: ArrayLike = 0) -> Tensor:
    """Each member's window of its image in `maps`, (images, channels, side, side), as one gather."""
    side, steps = maps.shape[-1], torch.arange(batch.side * per_cell, device=maps.device)
    columns, rows = (batch.origins // CELL * per_cell).astype(np.int64).T
    firsts = beside(maps, (np.asarray(images) * side + rows) * side + columns)
    places = firsts[:, None, None] + steps[:, None] * side + steps
    gathered = maps.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, places.flatten())
    return gathered.unflatten(0, places.shape).permute(0, 3, 1, 2)


def beside(other: Tensor, array: NDArray) -> Tensor:
    """The array on the same device, without waiting for that device's work."""
    return torch.from_numpy(array).to(other.device, non_blocking=True)


def enlarge(logits: Tensor, factor: int = LOGIT) -> Tensor:
    """(batch, height, width) logits, at a finer resolution."""
    return functional.interpolate(logits[:, None], scale_factor=float(factor), mode="bilinear")[:, 0]
