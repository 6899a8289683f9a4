"""The small convolutional parts that this product adds to SAM."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmsam_geo.models.prompting import LOGIT, Label

DETECTOR_WIDTHS = (32, 64, 128)
NECK_WIDTHS = (32, 64, 96)
REFINER_WIDTH = 24


class Residual(nn.Sequential):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__(nn.GELU(), nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


def _zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    """A last layer that starts silent, so that its part begins by changing nothing."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Detector(nn.Module):
    """Finds buildings in fused features, or in one sensor's own."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        fine, middle, coarse = DETECTOR_WIDTHS
        pairs = zip(channels[::-1], (coarse, middle, fine), strict=False)
        self.laterals = nn.ModuleList(nn.Conv2d(given, width, 1) for given, width in pairs)
        self.context = nn.ModuleList(
            [nn.Sequential(Residual(coarse), Residual(coarse, 3)), Residual(middle), Residual(fine)]
        )
        self.stages = nn.ModuleList(
            [
                nn.Sequential(Residual(coarse), Residual(coarse, 2), nn.GELU(), nn.Conv2d(coarse, middle, 1)),
                nn.Sequential(Residual(middle), nn.GELU(), nn.Conv2d(middle, fine, 1)),
                nn.Sequential(Residual(fine), nn.GELU(), nn.Conv2d(fine, 2, 1)),
            ]
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        """Logits, (batch, 2, height, width) at one per 4 px: of a building, and of its core, clear of its walls."""
        features = self.stages[0](self.context[0](self.laterals[0](levels[-1])))
        for depth in (1, 2):
            features = doubled(features)
            if depth < len(levels):
                features = features + self.laterals[depth](levels[-1 - depth])
            features = self.stages[depth](self.context[depth](features))
        return features


class DetailNeck(nn.Module):
    """Brings features that SAM 2 made at half resolution up to full resolution, with edges from the whole image."""

    def __init__(self, bands: int, channels: Sequence[int]) -> None:
        super().__init__()
        fine, middle, coarse = NECK_WIDTHS
        self.down = nn.ModuleList(
            [nn.Conv2d(bands, fine, 8, 4, 2), nn.Conv2d(fine, middle, 3, 2, 1), nn.Conv2d(middle, coarse, 3, 2, 1)]
        )
        self.laterals = nn.ModuleList(
            nn.Conv2d(c, w, 1) for c, w in zip(channels, (middle, coarse, coarse), strict=True)
        )
        self.blocks = nn.ModuleList(map(Residual, NECK_WIDTHS))
        self.up = nn.ModuleList([nn.Conv2d(middle, fine, 1), nn.Conv2d(coarse, middle, 1)])
        self.outputs = nn.ModuleList(_zeroed(nn.Conv2d(w, c, 1)) for w, c in zip(NECK_WIDTHS, channels, strict=True))

    def forward(self, image: Tensor, halved: list[Tensor]) -> list[Tensor]:
        """`halved` has a cell for every 8, 16 and 32 px of `image`, and the result one for every 4, 8 and 16."""
        fine = self.down[0](image)
        middle = self.down[1](functional.gelu(fine)) + self.laterals[0](halved[0])
        coarse = self.down[2](functional.gelu(middle)) + self.laterals[1](halved[1])
        coarse = functional.gelu(self.blocks[2](coarse + doubled(self.laterals[2](halved[2]))))
        middle = functional.gelu(self.blocks[1](middle + doubled(self.up[1](coarse))))
        fine = functional.gelu(self.blocks[0](fine + doubled(self.up[0](middle))))
        details = zip(halved, self.outputs, (fine, middle, coarse), strict=True)
        return [doubled(level) + output(detail) for level, output, detail in details]


class Refiner(nn.Module):
    """Sharpens SAM's mask to one logit per 2 px, with the box's sides and the clicks drawn beside its features."""

    def __init__(self, channels: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels + 7, REFINER_WIDTH, 1),
            Residual(REFINER_WIDTH),
            Residual(REFINER_WIDTH, 2),
            nn.GELU(),
            _zeroed(nn.Conv2d(REFINER_WIDTH, 4, 3, padding=1)),
            nn.PixelShuffle(2),
        )

    def forward(self, logits: Tensor, cells: Tensor, points: Tensor, labels: Tensor) -> Tensor:
        """`logits` is (batch, 1, height, width) and `cells` its features. `points` are in pixels of the window."""
        rows, columns = ((torch.arange(n, device=points.device) + 0.5) * LOGIT for n in logits.shape[2:])
        right, down = columns - points[..., :1], rows - points[..., 1:]  # (batch, points, width or height)

        def of(label: Label, values: Tensor) -> Tensor:
            return values * (labels == int(label))[..., None]

        blank, maps = 0 * logits[:, 0], []
        for corner in (Label.TOP_LEFT, Label.BOTTOM_RIGHT):
            maps += [of(corner, (right / 6).tanh()).sum(1)[:, None], of(corner, (down / 6).tanh()).sum(1)[:, :, None]]
        for click in (Label.INCLUDE, Label.EXCLUDE):
            maps.append(of(click, (-((down / 12) ** 2)).exp()).transpose(1, 2) @ (-((right / 12) ** 2)).exp())
        drawn = torch.stack([blank + layer for layer in maps], 1)
        return doubled(logits) + 2 * self.layers(torch.cat([cells, (logits / 4).tanh(), drawn], 1))
