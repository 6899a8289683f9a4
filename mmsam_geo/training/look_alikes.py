"""Pitches and courts, painted onto crops. They are as large, even and square as a flat roof, and real ones are rare."""

import numpy as np
import torch
from torch import Tensor

from mmsam_geo.training.photometry import Random, factor, noise, smooth_noise

TURF = [(0.22, 0.36, 0.2), (0.15, 0.24, 0.17), (0.3, 0.42, 0.24), (0.36, 0.42, 0.28), (0.2, 0.38, 0.3)]
COURTS = [(0.62, 0.33, 0.24), (0.45, 0.22, 0.2), (0.2, 0.35, 0.6), (0.25, 0.45, 0.35)]
SURROUNDS = [*COURTS, (0.55, 0.54, 0.52), (0.3, 0.3, 0.32), (0.62, 0.55, 0.45)]


def sports_ground(side: int, rng: Random) -> tuple[Tensor, Tensor]:
    """A row of pitches or courts, (1, 3, side, side), and where it covers the crop, (1, 1, side, side)."""
    turf = rng.random() < 0.7
    half_length = rng.uniform(70, 290) if turf else rng.uniform(35, 80)
    half_width, rim = half_length * rng.uniform(0.5, 0.7), half_length * rng.uniform(0.03, 0.25)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else 0
    x, y = (torch.arange(side) - rng.uniform(0.1, 0.9) * side for _ in range(2))
    along, across = x * np.cos(angle) + y[:, None] * np.sin(angle), y[:, None] * np.cos(angle) - x * np.sin(angle)
    count, period = int(rng.integers(1, 4)), 2 * half_width + rim
    across = across - (across / period).round().clamp(0, count - 1) * period
    u, v = along.abs(), across.abs()

    def beyond(length: float, width: float, middle: float = 0) -> Tensor:
        """The distance outside a rectangle, which is mirrored about the halfway line."""
        return torch.maximum((u - middle).abs() - length, v - width)

    inset = rng.uniform(0.75, 0.96)
    length, width = inset * half_length, inset * half_width
    marks = [beyond(length, width), u]
    if turf:
        marks += [
            torch.hypot(u, v) - 0.17 * length,
            *(beyond(d * length, w * width, length) for d, w in ((0.3, 0.6), (0.1, 0.27))),
        ]
    else:
        marks += [beyond(length, 0.75 * width), beyond(0.55 * length, 0.75 * width), v]
    lines = (rng.uniform(0.7, 1.3) - torch.stack(marks).abs().amin(0)).clamp(0, 1) * (beyond(length, width) < 1)
    stripes = (
        (along * rng.uniform(5, 14) * np.pi / half_length).sin().sign() * rng.uniform(0, 0.08) * (rng.random() < 0.6)
    )
    wear = rng.uniform(0, 0.06) * smooth_noise(rng, int(rng.integers(4, 40)), side) + 0.02 * noise(rng, side, side)

    def one_of(colours: list[tuple[float, float, float]]) -> Tensor:
        return (
            torch.tensor(colours[rng.integers(len(colours))])[:, None, None] * factor(rng, 0.2) * factor(rng, 0.05, 3)
        )

    field = (one_of(TURF if turf else COURTS) * (1 + turf * stripes)).lerp(
        torch.tensor(0.9), rng.uniform(0.05, 0.5) * lines
    )
    outside = beyond(half_length, half_width)
    picture = field.lerp(one_of(SURROUNDS), (outside + 0.5).clamp(0, 1)) * (1 + wear)
    fence = (1.5 - (outside - rng.choice([0, rim])).abs()).clamp(0, 1) * rng.uniform(0, 0.6)
    return (picture * (1 - fence)).clamp(0, 1).float(), (outside < rim * (rng.random() < 0.8))[None, None]
