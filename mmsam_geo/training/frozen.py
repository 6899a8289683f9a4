"""A cache for the features of encoders that are not being trained."""

from collections import OrderedDict
from collections.abc import Hashable

import torch
from torch import Tensor, nn

from mmsam_geo.models.backbone import Corner, Levels


class FrozenFeatures:
    def __init__(self, most_bytes: float) -> None:
        self._kept: OrderedDict[Hashable, Levels] = OrderedDict()
        self._room = most_bytes

    def encode(self, encoder: nn.Module, image: Tensor, key: Hashable, corner: Corner = (0, 0)) -> Levels:
        """The encoder's levels, with gradients if it is being trained. `key` names the encoder and the image."""
        if any(parameter.requires_grad for parameter in encoder.parameters()):
            return encoder(image, corner)
        if key not in self._kept:
            with torch.no_grad():
                self._kept[key] = [level.half().cpu() for level in encoder(image, corner)]
            self._room -= sum(level.nbytes for level in self._kept[key])
        levels = [level.to(image.device).float() for level in self._kept[key]]
        while self._room < 0:
            self._room += sum(level.nbytes for level in self._kept.popitem(last=False)[1])
        return levels
