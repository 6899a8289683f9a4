"""One sensor's encoder: the frozen SAM with its own patch embedding and a light tuning (the paper's UCMT)."""

import math
from copy import deepcopy
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmsam_geo.models.backbone import Corner, Encoder, Levels
from mmsam_geo.models.heads import DetailNeck
from mmsam_geo.models.spec import AdapterSpec
from mmsam_geo.models.tuning import TUNE_BLOCK

RGB_MEAN, RGB_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MEAN, STD = 0.45, 0.225
LOG_RANGE = 20
"""The `log` normalisation treats 0..1 much as a scene treats heights from 0 to this many metres."""


class SensorEncoder(nn.Module):
    """Without an adapter this is SAM's own RGB encoder.

    A new adapter gives what SAM gives for the false colour `mixing @ bands`, where `mixing` is (3, bands).
    """

    def __init__(self, stock: Encoder, adapter: AdapterSpec | None = None, mixing: Tensor | None = None) -> None:
        super().__init__()
        self.normalisation = adapter.normalisation if adapter else "scene"
        self.mean = nn.Buffer(torch.tensor(MEAN if adapter else RGB_MEAN).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(STD if adapter else RGB_STD).view(-1, 1, 1))
        self.encoder = stock
        self.neck = DetailNeck(adapter.bands, stock.channels) if adapter and adapter.half_resolution else None
        if adapter:
            shared = {id(tensor): tensor for tensor in chain(stock.parameters(), stock.buffers())}
            self.encoder = deepcopy(stock, shared)
            mixing = torch.zeros(3, adapter.bands) if mixing is None else mixing
            self.encoder.patches = _patches(stock.patches, torch.tensor(RGB_MEAN), torch.tensor(RGB_STD), mixing)
            for block in self.encoder.blocks:
                TUNE_BLOCK[adapter.tuning](block)

    def imitate(self, other: "SensorEncoder", mixing: Tensor) -> None:
        """Give what `other`, an adapter of the same kind, gives for the bands `mixing @ bands`."""
        self.encoder.patches = _patches(other.encoder.patches, other.mean.flatten(), other.std.flatten(), mixing)
        self.encoder.blocks.load_state_dict(other.encoder.blocks.state_dict())
        if self.neck and other.neck:
            self.neck.load_state_dict(other.neck.state_dict())

    def forward(self, image: Tensor, corner: Corner = (0, 0)) -> Levels:
        """`image` is (batch, bands, height, width), in about 0..1."""
        return self.encode(self.standardise(image), corner)

    def encode(self, image: Tensor, corner: Corner = (0, 0)) -> Levels:
        """`image` is standardised."""
        if self.neck is None:
            return self.encoder(image, corner)
        rows, columns = image.shape[2:]
        image = functional.pad(image, (0, -columns % 64, 0, -rows % 64))  # Half a side must be a multiple of 32.
        halved = self.encoder(functional.avg_pool2d(image, 2), (corner[0] // 64 * 32, corner[1] // 64 * 32))
        levels = zip(self.neck(image, halved), (4, 8, 16), strict=True)
        return [level[..., : rows // step, : columns // step] for level, step in levels]

    def standardise(self, image: Tensor) -> Tensor:
        if self.normalisation == "z-score":
            centred = image - image.mean((2, 3), keepdim=True)
            return centred / (centred.square().mean((2, 3), keepdim=True).sqrt() + 1e-6)
        if self.normalisation == "log-min-max":
            logs = torch.log1p(image - image.amin((2, 3), keepdim=True))
            return logs / (logs.amax((2, 3), keepdim=True) + 1e-6)
        if self.normalisation == "min-max":
            lifted = image - image.amin((2, 3), keepdim=True)
            return lifted / (lifted.amax((2, 3), keepdim=True) + 1e-6)
        if self.normalisation == "log":
            image = torch.log1p(LOG_RANGE * image) / math.log1p(LOG_RANGE)
        return (image - self.mean) / self.std


@torch.no_grad()
def _patches(original: nn.Conv2d, mean: Tensor, std: Tensor, mixing: Tensor) -> nn.Conv2d:
    """A patch embedding for the sensor's bands, with the mixing and the original's standardisation folded in."""
    assert original.bias is not None  # nosec B101
    weight = original.weight.cpu()
    patches = deepcopy(original)
    patches.in_channels = mixing.shape[1]
    patches.weight = nn.Parameter(torch.einsum("ochw,cb->obhw", weight, mixing * STD / std[:, None]).contiguous())
    patches.bias = nn.Parameter(original.bias.cpu() + weight.sum((2, 3)) @ ((mixing.sum(1) * MEAN - mean) / std))
    return patches
