"""Turned and scaled crops of a sample."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mmsam_geo.training.samples import UNKNOWN, Sample, Views

ZOOMS = (0.6, 1.7)
EMPTY_SHARE = 0.1


def crop(sample: Sample, centre: NDArray[np.float64], matrix: NDArray[np.float64], side: int) -> Views:
    """`matrix`, (2, 2), takes an offset from the crop's centre to an offset from `centre`, in the sample's pixels."""
    steps = torch.arange(side) + 0.5 - side / 2
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
    with torch.autocast("cpu", enabled=False):
        points = offsets @ torch.tensor(matrix.T, dtype=torch.float32) + torch.tensor(centre, dtype=torch.float32)
    low = (points.amin((0, 1)) - 1).floor().clamp(0, sample.side - 1).int()
    high = torch.maximum((points.amax((0, 1)) + 1).ceil().clamp(max=sample.side).int(), low + 1)
    grid = ((points - low) / (high - low) * 2 - 1)[None]

    def warp(image: Tensor, mode: str) -> Tensor:
        part = image[None, :, low[1] : high[1], low[0] : high[0]].float()
        return functional.grid_sample(part, grid, mode=mode, align_corners=False)

    images = {sensor: warp(image, "bilinear") for sensor, image in sample.images.items()}
    valid = {sensor: warp(mask[None], "nearest") for sensor, mask in sample.valid.items()}
    ids = torch.zeros(1, side, side) if sample.ids is None else warp(sample.ids[None] - UNKNOWN, "nearest")[0] + UNKNOWN
    return Views(images, valid, ids.short())


def random_crop(sample: Sample, side: int, rng: np.random.Generator, near: NDArray[np.float64] | None = None) -> Views:
    """A crop at any angle and zoom: `near` a point, or else nearly always with one of the boxes whole in it."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.6 else rng.integers(4) * np.pi / 2
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [rng.choice([-1, 1]), 1]
    step = min(np.exp(rng.uniform(*np.log(ZOOMS))), max(1, sample.side / side))
    if near is not None:
        return crop(sample, near + rng.uniform(-0.3, 0.3, 2) * side * step, turn * step, side)
    if not len(sample.boxes) or rng.random() < EMPTY_SHARE:
        return crop(sample, rng.uniform(0.1, 0.9, 2) * sample.side, turn * step, side)
    low, high = rng.choice(sample.boxes).reshape(2, 2)
    reach = np.abs(turn.T) @ (high - low)
    step = max(step, reach.max() / (0.85 * side))
    offset = rng.uniform(-0.5, 0.5, 2) * (0.9 * side * step - reach)
    return crop(sample, (low + high) / 2 + turn @ offset, turn * step, side)
