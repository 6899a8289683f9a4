"""Running the network on crops, with gradients."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from mmsam_geo.models.backbone import Corner, Levels
from mmsam_geo.models.decoding import Batch, batches
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, LOGIT, Prompt
from mmsam_geo.training.samples import CropBatch


def encode(network: Network, sensor: str, image: Tensor, false_colour: Mapping[str, Tensor]) -> Levels:
    """Through the sensor's adapter, or as false colour if it has none."""
    if network.takes(sensor, image.shape[1]):
        return network.encoder(sensor)(image)
    return network.encoder("rgb")(torch.einsum("cb,nbhw->nchw", false_colour[sensor].to(image.device), image))


def fuse(network: Network, features: Mapping[str, Levels], crops: CropBatch, sensors: Sequence[str]) -> Levels:
    """The first sensor counts as the newest."""
    valid = functional.avg_pool2d(torch.cat([crops.valid[sensor] for sensor in sensors], 1), LOGIT)
    newest = torch.eye(len(sensors), device=valid.device)[:1]
    return network.fuse(sensors, [features[sensor] for sensor in sensors], valid, newest)[0]


def decode(
    network: Network, levels: Levels, prompts: Sequence[Prompt], images: ArrayLike = 0, most: int | None = None
) -> Iterator[tuple[Batch, Tensor, Tensor]]:
    """Each batch, with its logits, (batch, candidates, height, width), and scores.

    `images` says which image of `levels` each prompt is on.
    """
    for batch in batches(prompts, levels[-1].shape[-1], network.spec, most):
        arrays = np.broadcast_to(images, len(prompts))[batch.members], batch.points, batch.labels, batch.origins
        own, points, labels, origins = (torch.tensor(array, device=levels[0].device) for array in arrays)
        logits, scores = network.decoder(cut_windows(levels, own, origins, batch.side), points, labels, origins)
        yield batch, logits.float(), scores.float()


def cut_windows(levels: Levels, images: Tensor, origins: Tensor, side: int) -> Levels:
    """Each prompt's window, `side` cells across, of its image's levels. `origins` are x and y in pixels."""
    cuts, (columns, rows) = [], (origins // CELL).long().T
    for level in levels:
        width, per_cell = level.shape[-1], level.shape[-1] // levels[-1].shape[-1]
        steps = torch.arange(side * per_cell, device=level.device)
        firsts = (images * width + rows * per_cell) * width + columns * per_cell
        places = firsts[:, None, None] + steps[:, None] * width + steps
        gathered = level.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, places.flatten())
        cuts.append(gathered.unflatten(0, places.shape).permute(0, 3, 1, 2))
    return cuts


def enlarge(logits: Tensor, side: int) -> Tensor:
    """(batch, height, width) logits, at one per pixel of a square that is `side` pixels across."""
    return functional.interpolate(logits[:, None], (side, side), mode="bilinear")[:, 0]


class FrozenFeatures:
    """A cache for the features of encoders that are not being trained."""

    def __init__(self, max_bytes: float) -> None:
        self._kept: OrderedDict[Hashable, Levels] = OrderedDict()
        self._room = max_bytes

    def encode(self, encoder: nn.Module, image: Tensor, key: Hashable, corner: Corner = (0, 0)) -> Levels:
        """The encoder's levels, with gradients if it is being trained. `key` names the encoder and the image."""
        if any(parameter.requires_grad for parameter in encoder.parameters()):
            return encoder(image, corner)
        if key not in self._kept:
            with torch.no_grad():
                self._kept[key] = [level.half() for level in encoder(image, corner)]
            self._room -= sum(level.nbytes for level in self._kept[key])
        levels = [level.float() for level in self._kept[key]]
        while self._room < 0:
            self._room += sum(level.nbytes for level in self._kept.popitem(last=False)[1])
        return levels
