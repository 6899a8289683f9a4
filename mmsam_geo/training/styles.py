"""Other cameras, other regions' colours and other mappers' habits, imitated."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.training.morphology import dilate


def factor(rng: np.random.Generator, spread: float, bands: int = 1) -> Tensor:
    """A random factor near 1 for each band."""
    return torch.tensor(np.exp(rng.normal(0, spread, (bands, 1, 1))), dtype=torch.float32)


def recoloured(photo: Tensor, rng: np.random.Generator) -> Tensor:
    """`photo` is (batch, 3, height, width)."""
    red, green, _ = photo.split(1, 1)
    grey = photo.mean(1, keepdim=True)
    if rng.random() < 0.35:  # Tiled roofs become slate, tin or paint.
        painted = grey * rng.uniform(0.4, 1.15) * factor(rng, rng.choice([0.03, 0.2]), 3)
        photo = photo.lerp(painted, torch.sigmoid((red - green - 0.04) * 80))
    if rng.random() < 0.25:  # Plants in another season.
        photo = photo.lerp(photo * factor(rng, 0.3) * factor(rng, 0.15, 3), torch.sigmoid((green - red - 0.015) * 80))
    if rng.random() < 0.05:
        photo = photo[:, rng.permutation(3).tolist()]
    grey = photo.mean(1, keepdim=True)
    photo = grey + (photo - grey) * 1.1 * factor(rng, 0.35)
    if rng.random() < 0.4:  # Softened or sharpened.
        photo = photo.lerp(functional.avg_pool2d(photo, 3, 1, 1, count_include_pad=False), rng.uniform(-1.2, 1))
    if rng.random() < 0.4:  # Stretched, as a satellite's raw values are.
        low, high = rng.uniform(0, 0.2), rng.uniform(0.75, 1)
        photo = (photo - low) / (high - low)
    return (photo.clamp(0, 1) ** (1.05 * factor(rng, 0.25)) * factor(rng, 0.12) * factor(rng, 0.04, 3)).clamp(0, 1)


def redrawn(ids: Tensor, rng: np.random.Generator) -> Tensor:
    """At times, outlines a little off the roofs or outside them. A tight box tells the decoder of such a habit."""
    if rng.random() < 0.25:
        ids = torch.where(ids == 0, dilate(ids.float(), 1).to(ids.dtype), ids)
    if rng.random() < 0.25:
        down, right = rng.integers(0, 5, 2)
        padded = functional.pad(ids[None].float(), (2,) * 4, "replicate")[0].to(ids.dtype)
        ids = padded[:, down : down + ids.shape[1], right : right + ids.shape[2]]
    return ids
