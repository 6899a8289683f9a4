"""Things that real scenes hold too few of, painted onto crops.

Pitches and courts look like flat roofs, and long, plain sheds like roads. Halls are painted in the courts' own shapes
and colours, so that only the markings and the shadows tell them apart, and not the traces of painting.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.training.crops import dilate
from mmsam_geo.training.photometry import Random, factor, noise, smooth_noise

Colours = list[tuple[float, float, float]]
TURF = [(0.22, 0.36, 0.2), (0.15, 0.24, 0.17), (0.3, 0.42, 0.24), (0.36, 0.42, 0.28), (0.2, 0.38, 0.3)]
COURTS = [(0.62, 0.33, 0.24), (0.45, 0.26, 0.22), (0.2, 0.35, 0.6), (0.25, 0.45, 0.35), (0.33, 0.33, 0.6)]
SURROUNDS = [*COURTS, (0.55, 0.54, 0.52), (0.3, 0.3, 0.32), (0.62, 0.55, 0.45)]
SHEETS = [(0.95, 0.95, 0.95), (0.85, 0.9, 0.92), (0.7, 0.72, 0.74), (0.8, 0.76, 0.68), (0.55, 0.62, 0.68)]
PITCH_SHARE = 0.15
"""Of sports grounds. The rest are courts, which are much more like roofs."""


def with_sports_ground(photo: Tensor, ids: Tensor, rng: Random) -> tuple[Tensor, Tensor]:
    """The photo with a row of pitches or courts, and where they cover it, (1, side, side)."""
    side, turf = photo.shape[-1], rng.random() < PITCH_SHARE
    half_length = rng.uniform(70, 290) if turf else rng.uniform(42, 95)
    half_width, count = half_length * rng.uniform(0.45, 0.7 if turf else 0.58), int(rng.choice([1, 1, 2, 2, 3]))
    along, row = _site(ids, half_length, count * half_width, rng)
    across = row - 2 * half_width * ((row / half_width + count) / 2).floor().clamp(0, count - 1)
    across = across + (count - 1) * half_width
    length = half_length * (rng.uniform(0.75, 0.96) if turf else rng.uniform(0.62, 0.78))
    width = length * half_width / half_length if turf else 0.46 * length
    playing = _outside(along, across, length, width)

    field = _paint(TURF if turf else COURTS, rng)
    if turf:
        field = field * (1 + (along * rng.uniform(5, 14) * np.pi / half_length).sin().sign() * rng.uniform(0, 0.06))
    elif rng.random() < 0.45:  # The ground round the lines has a colour of its own.
        field = field.lerp(_paint(SURROUNDS, rng), _cover(-playing))
    marks = _markings(along.abs(), across.abs(), length, width, turf)
    lines = (rng.uniform(0.8, 1.4) - marks).clamp(0, 1) * (playing < 1)
    field = (field * _wear(side, rng)).lerp(1.5 * field + 0.3, rng.uniform(0.12, 0.6) * lines)

    # One fence runs round the row, or round each court.
    fenced = (across, half_width) if rng.random() < 0.5 else (row, count * half_width)
    outside = _outside(along, fenced[0], half_length, fenced[1], half_width * rng.uniform(-0.3, 0.45))
    ground = _cover(_outside(along, row, half_length, count * half_width) if rng.random() < 0.4 else outside)
    net = _cover(_outside(along, across, 0.3, width + 3)) * (not turf)
    standing = torch.maximum(_cover(outside.abs() - 0.6) * (rng.random() < 0.8), 0.4 * net)
    picture = photo.lerp(field, ground) * _shade(standing, rng.uniform(0, 7), rng)
    picture = picture.lerp(_paint([*SURROUNDS, *SHEETS], rng), standing * rng.uniform(0, 0.7))
    for _ in range(rng.integers(5)):  # Benches, umpires' chairs and lamps stand by the sidelines.
        x, y = rng.normal(0, 0.25) * half_length, rng.choice([-1, 1]) * rng.uniform(0.85, 1) * half_width
        thing = _cover(_outside(along - x, across - y, rng.uniform(1, 7), rng.uniform(1, 3))) * ground
        picture = picture.lerp(_paint([*SURROUNDS, *SHEETS], rng) * rng.uniform(0.2, 1), thing)
    return _overhung(picture, photo, outside, rng), ground[None] > 0.5


def with_hall(photo: Tensor, ids: Tensor, rng: Random) -> tuple[Tensor, Tensor]:
    """The photo and its ids with a large, plain roof."""
    side, half_length = photo.shape[-1], rng.uniform(35, 100)
    half_width = half_length * rng.uniform(0.4, 1)
    along, across = _site(ids, half_length, half_width, rng)
    outside = _outside(along, across, half_length, half_width, half_width * rng.uniform(-1, 0.3))
    roof = _paint([*SURROUNDS, *SHEETS], rng) * _wear(side, rng) * _slopes(along, across, rng)
    roof = roof * (1 + _cover(outside.abs() - 1.5) * rng.normal(0.1, 0.2))  # A parapet or a gutter.
    for _ in range(rng.integers(8)):  # Vents and skylights.
        x, y = rng.uniform(-0.8, 0.8, 2) * [half_length, half_width]
        roof = roof.lerp(_paint(SHEETS, rng), _cover(_outside(along - x, across - y, *rng.uniform(1, 4, 2))))
    return _with_roof(photo, ids, roof, outside, rng.uniform(4, 18), rng)


def with_shed(photo: Tensor, ids: Tensor, rng: Random) -> tuple[Tensor, Tensor]:
    """The photo and its ids with a garden shed, a carport or a row of garages, if there is open ground for it."""
    half_width = rng.uniform(6, 15)
    half_length = half_width * np.exp(rng.uniform(0, np.log(18)))
    along, across = _site(ids, half_length, half_width + 4, rng)
    outside = _outside(along, across, half_length, half_width)
    if ids[0][outside < 3].any():
        return photo, ids
    roof = _paint(SHEETS, rng) * rng.uniform(1, 1.5) * _wear(len(outside), rng) * _slopes(along, across, rng)
    return _with_roof(photo, ids, roof, outside, rng.uniform(2, 9), rng)


def _with_roof(
    photo: Tensor, ids: Tensor, roof: Tensor, outside: Tensor, shadow: float, rng: Random
) -> tuple[Tensor, Tensor]:
    """The photo and its ids with a new building, whose shadow is `shadow` pixels long."""
    cover = _cover(outside)
    picture = (photo * _shade(cover, shadow, rng)).lerp(roof.clamp(0, 1), cover)
    return _overhung(picture, photo, outside, rng), torch.where(outside < 0, max(int(ids.max()), 0) + 1, ids)


def _site(ids: Tensor, half_length: float, half_width: float, rng: Random) -> tuple[Tensor, Tensor]:
    """Each pixel's place along and across a rectangle: of a few that are tried, the one on the most open ground."""
    side, tries = ids.shape[-1], 12
    angles = np.where(rng.random(tries) < 0.6, rng.uniform(0, np.pi, tries), rng.choice([0, np.pi / 2], tries))

    def axes(angle: float, middle: np.ndarray, step: int = 1) -> tuple[Tensor, Tensor]:
        x, y = (torch.arange(0, side, step) - float(value) for value in middle)
        return x * np.cos(angle) + y[:, None] * np.sin(angle), y[:, None] * np.cos(angle) - x * np.sin(angle)

    def taken(site: tuple[float, np.ndarray]) -> int:
        return int(ids[0, ::4, ::4][_outside(*axes(*site, 4), half_length, half_width) < 4].count_nonzero())

    return axes(*min(zip(angles, rng.uniform(0.15, 0.85, (tries, 2)) * side, strict=True), key=taken))


def _outside(along: Tensor, across: Tensor, half_length: float, half_width: float, chamfer: float = 0) -> Tensor:
    """The distance outside a rectangle. A positive `chamfer` cuts its corners."""
    u, v = along.abs() - half_length, across.abs() - half_width
    return torch.maximum(torch.maximum(u, v), (u + v + chamfer) / 2**0.5 if chamfer > 0 else u)


def _cover(outside: Tensor) -> Tensor:
    """The share of each pixel that is inside."""
    return (0.5 - outside).clamp(0, 1)


def _markings(u: Tensor, v: Tensor, length: float, width: float, football: bool) -> Tensor:
    """The distance from the nearest line. `u` and `v` are distances from the halfway line and the long axis."""
    if football:
        areas = (_outside(u - length, v, d * length, w * width) for d, w in ((0.3, 0.6), (0.1, 0.27)))
        marks = [u, torch.hypot(u, v) - 0.17 * length, *areas]
    else:
        marks = [_outside(u, v, length, 0.75 * width), *(_outside(u, v, 0.54 * length, w * width) for w in (0, 0.75))]
    return torch.stack([_outside(u, v, length, width), *marks]).abs().amin(0)


def _paint(colours: Colours, rng: Random) -> Tensor:
    """One of the colours, (3, 1, 1), faded and dimmed."""
    colour = torch.tensor(colours[rng.integers(len(colours))])[:, None, None] * factor(rng, 0.05, 3)
    return colour.lerp(colour.mean(), rng.uniform(0, 0.6)) * rng.uniform(0.55, 1.15)


def _wear(side: int, rng: Random) -> Tensor:
    """Stains and grain of several sizes, as a factor near 1."""
    stains = (rng.uniform(0, 0.06) * smooth_noise(rng, side // size, side) for size in (40, 12, 3))
    return 1 + sum(stains) + rng.uniform(0, 0.03) * noise(rng, side, side)


def _slopes(along: Tensor, across: Tensor, rng: Random) -> Tensor:
    """The light on a roof of ribbed sheets, which may have a ridge, as a factor near 1."""
    ribs = (along * rng.uniform(0.2, 1.5)).sin() * rng.uniform(0, 0.04)
    return 1 + ribs + across.sign() * rng.normal(0, 0.12) * (rng.random() < 0.5)


def _shade(standing: Tensor, length: float, rng: Random) -> Tensor:
    """The light that is left beside something whose shadow is `length` pixels long, as a factor."""
    angle = rng.uniform(0, 2 * np.pi)
    steps = np.linspace(0, length, int(length) + 2)[:, None] * [np.cos(angle), np.sin(angle)]
    moved = [functional.pad(standing, (x, -x, y, -y)) for x, y in steps.round().astype(int).tolist()]
    return 1 - torch.stack(moved).amax(0) * rng.uniform(0.4, 0.85)


def _overhung(picture: Tensor, photo: Tensor, outside: Tensor, rng: Random) -> Tensor:
    """The picture with the photo's own trees reaching a little way over the painted thing's edge."""
    red, green, blue = functional.avg_pool2d(photo, 5, 1, 2).split(1, 1)
    trees = dilate(((green > torch.maximum(red, blue)) & (green < 0.4)).float(), 1)
    reach = rng.uniform(0, 5) * smooth_noise(rng, len(outside) // 12, len(outside), "bicubic")
    return picture.lerp(photo, trees * (_cover(-outside - reach) * (outside < 1))).clamp(0, 1).float()
