"""A light head that finds buildings in the fused features."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from mmsam_geo.models.backbone import Levels

WIDTHS = (32, 48, 96)


class _Residual(nn.Sequential):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(nn.GELU(), nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class Detector(nn.Module):
    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(c, w, 1) for c, w in zip(channels[::-1], WIDTHS[::-1], strict=False))
        fine, middle, coarse = WIDTHS
        self.stages = nn.ModuleList(
            [
                nn.Sequential(_Residual(coarse, 1), _Residual(coarse, 2), nn.GELU(), nn.Conv2d(coarse, middle, 1)),
                nn.Sequential(_Residual(middle, 1), nn.GELU(), nn.Conv2d(middle, fine, 1)),
                nn.Sequential(_Residual(fine, 1), nn.GELU(), nn.Conv2d(fine, 2, 1)),
            ]
        )

    def forward(self, levels: Levels) -> Tensor:
        """Logits, (batch, 2, height, width) at one per 4 px: of a building, and of its core, clear of its walls."""
        features = self.stages[0](self.laterals[0](levels[-1]))
        for depth in (1, 2):
            features = functional.interpolate(features, scale_factor=2.0, mode="bilinear")
            if depth < len(levels):
                features = features + self.laterals[depth](levels[-1 - depth])
            features = self.stages[depth](features)
        return features
