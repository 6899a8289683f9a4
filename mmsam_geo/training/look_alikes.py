"""Things that real scenes hold too few of, painted onto crops.

Pitches and courts look like flat roofs, and long, plain sheds like roads.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.training.photometry import Random, factor, noise, smooth_noise

TURF = [(0.22, 0.36, 0.2), (0.15, 0.24, 0.17), (0.3, 0.42, 0.24), (0.36, 0.42, 0.28), (0.2, 0.38, 0.3)]
COURTS = [(0.62, 0.33, 0.24), (0.45, 0.22, 0.2), (0.2, 0.35, 0.6), (0.25, 0.45, 0.35), (0.33, 0.33, 0.6)]
SURROUNDS = [*COURTS, (0.55, 0.54, 0.52), (0.3, 0.3, 0.32), (0.62, 0.55, 0.45)]
SHEETS = [(0.95, 0.95, 0.95), (0.85, 0.9, 0.92), (0.7, 0.72, 0.74), (0.8, 0.76, 0.68), (0.55, 0.62, 0.68)]


def sports_ground(side: int, rng: Random) -> tuple[Tensor, Tensor]:
    """A row of pitches or courts, (1, 3, side, side), and where it covers the crop, (1, 1, side, side)."""
    turf = rng.random() < 0.4
    half_length = rng.uniform(70, 290) if turf else rng.uniform(40, 95)
    half_width, rim = half_length * rng.uniform(0.45, 0.7), half_length * rng.uniform(0.02, 0.25 if turf else 0.1)
    along, across = _axes(side, rng)
    count, period = int(rng.integers(1, 4)), 2 * half_width + rim
    across = across - (across / period).round().clamp(0, count - 1) * period
    u, v = along.abs(), across.abs()

    def beyond(length: float, width: float, middle: float = 0) -> Tensor:
        """The distance outside a rectangle, which is mirrored about the halfway line."""
        return torch.maximum((u - middle).abs() - length, v - width)

    inset = rng.uniform(0.75, 0.96) if turf else rng.uniform(0.6, 0.8)
    length, width = inset * half_length, min(inset * half_width, np.inf if turf else 0.46 * inset * half_length)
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

    field = one_of(TURF if turf else COURTS) * (1 + turf * stripes)
    if not turf and rng.random() < 0.5:  # The ground within the lines has a colour of its own.
        field = field.lerp(one_of(COURTS), (0.5 - beyond(length, width)).clamp(0, 1))
    field = field.lerp(torch.tensor(0.9), rng.uniform(0.04, 0.45) * lines)
    net = (1.2 - (along - 1.5).abs()).clamp(0, 1) * (v < width + 3) * (not turf) * rng.uniform(0, 0.5)
    chamfer = half_width * rng.uniform(0.1, 0.4) * (rng.random() < 0.35)
    outside = torch.maximum(beyond(half_length, half_width), (u + v - half_length - half_width + chamfer) / 2**0.5)
    picture = field.lerp(one_of(SURROUNDS), (outside + 0.5).clamp(0, 1)) * (1 + wear) * (1 - net)
    picture = picture * rng.uniform(0.45, 1.1)
    fence = (1.5 - (outside - rng.choice([0, rim])).abs()).clamp(0, 1) * rng.uniform(0, 0.6)
    return (picture * (1 - fence)).clamp(0, 1).float(), (outside < rim * (rng.random() < 0.8))[None, None]


def with_shed(photo: Tensor, ids: Tensor, rng: Random) -> tuple[Tensor, Tensor]:
    """The photo and its ids with a carport or a row of garages, if one of a few tries finds open ground for it."""
    side = photo.shape[-1]
    for _ in range(4):
        along, across = _axes(side, rng)
        half_width = rng.uniform(7, 17)
        outside = torch.maximum(along.abs() - half_width * rng.uniform(1.5, 14), across.abs() - half_width)
        if ids[0][outside < 5].any():
            continue
        cover = (0.5 - outside).clamp(0, 1)
        right, down = (rng.uniform(2, 8) * rng.normal(0, 0.7, 2)).clip(-9, 9).round().astype(int).tolist()
        shadow = functional.pad(cover, (right, -right, down, -down)) * rng.uniform(0.4, 0.8)
        ribs = (along * rng.uniform(0.2, 1.5)).sin() * rng.uniform(0, 0.03) + across.sign() * rng.normal(0, 0.025)
        wear = rng.uniform(0, 0.04) * smooth_noise(rng, side // 8, side) + 0.01 * noise(rng, side, side)
        roof = torch.tensor(SHEETS[rng.integers(len(SHEETS))])[:, None, None] * factor(rng, 0.1) * (1 + ribs + wear)
        return (photo * (1 - shadow)).lerp(roof.clamp(0, 1), cover), torch.where(cover > 0.5, ids.max() + 1, ids)
    return photo, ids


def _axes(side: int, rng: Random) -> tuple[Tensor, Tensor]:
    """Each pixel's place along and across a line through the crop."""
    angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.choice([0, np.pi / 2])
    x, y = (torch.arange(side) - rng.uniform(0.1, 0.9) * side for _ in range(2))
    return x * np.cos(angle) + y[:, None] * np.sin(angle), y[:, None] * np.cos(angle) - x * np.sin(angle)
