"""What the rest of the product needs from a SAM, whichever generation it is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmsam_geo.models.heads import Refiner

Levels = list[Tensor]
"""Feature maps, (batch, channels, height, width), from fine to coarse. The last has one cell per 16 px."""
Corner = tuple[int, int]
"""Where in a tile a smaller image is taken to lie: x and y in pixels, multiples of 32."""


class Encoder(nn.Module, ABC):
    """A frozen image encoder. Adapters replace its `patches`, and parts of its `blocks`."""

    channels: ClassVar[tuple[int, ...]]
    patches: nn.Conv2d
    blocks: nn.ModuleList
    positions: Tensor

    def embed(self, image: Tensor, corner: Corner) -> Tensor:
        """Tokens, (batch, height, width, channels)."""
        tokens = self.patches(image).permute(0, 2, 3, 1)
        column, row = (pixels // self.patches.stride[0] for pixels in corner)
        return tokens + self.positions[:, row : row + tokens.shape[1], column : column + tokens.shape[2]]

    @abstractmethod
    def forward(self, image: Tensor, corner: Corner = (0, 0)) -> Levels:
        """Encode a standardised image, (batch, bands, height, width), with sides that are multiples of 32."""


class Decoder(nn.Module, ABC):
    """The prompt encoder and mask decoder, on any window of the features."""

    frequencies: Tensor
    """SAM's random Fourier basis, (2, 128)."""
    label_embeddings: Tensor
    """(5, 256), in the order of `Label`."""
    no_mask: Tensor
    mask_embed: nn.Module
    """SAM's embedding of an earlier mask. It is never trained."""

    def __init__(self) -> None:
        super().__init__()
        self.refiner: Refiner | None = None

    def forward(
        self, levels: Levels, points: Tensor, labels: Tensor, origins: Tensor, previous: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Decode one prompt per window.

        `points` (batch, n, 2) are x, y in pixels of the tile, `labels` (batch, n) their `Label`, and `origins`
        (batch, 2) each window's corner in the tile. `previous`, (batch, 1, height, width) at one per 4 px, is the
        logits that the clicks correct, and all 0 where there are none.

        Returns the logits of SAM's four candidate masks, (batch, 4, height, width) at one per 4 px, and their predicted
        IoU, (batch, 4). With a refiner there is one candidate, at one logit per 2 px.
        """
        tokens = self._fourier(points + 0.5) * (labels[..., None] > 0) + self.label_embeddings[labels]
        dense = self.no_mask
        if previous is not None:
            given = previous.abs().amax((2, 3), keepdim=True).sign()
            dense = given * self.mask_embed(previous) + (1 - given) * dense
        levels = [level.permute(0, 2, 3, 1) for level in (*levels[:-1], levels[-1] + dense)]
        logits, scores, features = self.predict(levels, self._cell_positions(origins, *levels[-1].shape[1:3]), tokens)
        if self.refiner is None:
            return logits, scores
        features = features.permute(0, 3, 1, 2)
        return self.refiner(logits[:, :1], features, points - origins[:, None], labels), scores[:, :1]

    def _angles(self, pixels: Tensor) -> Tensor:
        """Those that x and y each add to SAM's positional encoding, (..., 2, 128)."""
        # Not a matrix product: mixed precision would round it, and the angles need all of float32.
        return 2 * torch.pi * (pixels[..., None] / 512 - 1) * self.frequencies

    def _fourier(self, pixels: Tensor) -> Tensor:
        return _waves(self._angles(pixels).sum(-2))

    def _cell_positions(self, origins: Tensor, height: int, width: int) -> Tensor:
        """`_fourier` of each cell's centre. The angle-sum identities need sines only for each row and each column."""
        down, across = (
            self._angles(origins[:, None] + torch.arange(count, device=origins.device)[:, None] * 16.0 + 8)[:, :, axis]
            for count, axis in ((height, 1), (width, 0))
        )
        down, across = down[:, :, None].repeat(1, 1, 1, 2), across[:, None]
        return _waves(across) * down.cos() + _waves(across + torch.pi / 2) * down.sin()

    @abstractmethod
    def predict(self, levels: Levels, positions: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, predicted IoU and the logits' features, from the cells' positions and the embedded prompt.

        The levels, the positions and the features have their channels last, which is how a CPU computes.
        """

    @staticmethod
    def masks(head: Any, tokens: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The last step of either decoder. `tokens` begin with the IoU token and the four mask tokens."""
        filters = torch.stack([mlp(tokens[:, 1 + i]) for i, mlp in enumerate(head.output_hypernetworks_mlps)], 1)
        logits = (filters @ cells.flatten(1, 2).transpose(1, 2)).unflatten(2, cells.shape[1:3])
        return logits, head.iou_prediction_head(tokens[:, 0]), cells


def _waves(angles: Tensor) -> Tensor:
    return torch.cat([angles.sin(), angles.cos()], -1)
