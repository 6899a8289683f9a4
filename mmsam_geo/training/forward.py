"""Running the network on views, with gradients."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from mmsam_geo.models.backbone import Levels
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
    network: Network, images: Sequence[Levels], prompts: Sequence[Prompt], most: int | None = None, shift: ArrayLike = 0
) -> Iterator[tuple[Batch, Tensor, Tensor]]:
    """Each batch, with its logits, (batch, 4, height, width), and scores. `images` has one for each prompt.

    `shift` is where in a tile the decoder should take the images to lie.
    """
    offset = np.asarray(shift, np.float32)
    if not prompts:
        return
    cells, device = images[0][-1].shape[-1], images[0][-1].device
    for batch in batches(prompts, cells, network.spec.is_sam1, most):
        levels = [
            torch.stack(batch.cut(level, cells)) for level in zip(*(images[i] for i in batch.members), strict=True)
        ]
        inputs = (
            torch.from_numpy(array).to(device)
            for array in (batch.points + offset, batch.labels, batch.origins + offset)
        )
        logits, scores = network.decoder(levels, *inputs)
        yield batch, logits.float(), scores.float()


def unbatch(levels: Levels) -> list[Levels]:
    return [list(image) for image in zip(*(level.unbind() for level in levels), strict=True)]


def windows(batch: Batch, maps: Sequence[Tensor], pixels: int) -> Tensor:
    """Each member's window of its own map, whose cells are `pixels` across. `maps` has one for each prompt."""
    return torch.stack(batch.cut([maps[i] for i in batch.members], maps[0].shape[-1] * pixels // CELL))


def enlarge(logits: Tensor, factor: int = LOGIT) -> Tensor:
    """(batch, height, width) logits, at a finer resolution."""
    return functional.interpolate(logits[:, None], scale_factor=float(factor), mode="bilinear")[:, 0]
