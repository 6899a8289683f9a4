"""Other cameras, poor data, cloud and change, imitated, so that the gate learns which sensor to trust."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.training.morphology import dilate
from mmsam_geo.training.samples import Views


@dataclass(frozen=True)
class Hardship:
    """The shares of batches with LiDAR-like heights, with a poor sensor, and with one hidden in part."""

    sharp: float
    poor: float
    spoilt: float
    recolour: bool


HARSH = Hardship(0.22, 0.15, 0.2, recolour=True)
"""For a model that must carry over to other places."""
SETTLED = Hardship(0.15, 0.03, 0.12, recolour=False)
MILD = Hardship(0.08, 0.05, 0.15, recolour=False)
"""For a frozen RGB encoder. More would teach the gate to doubt a good photo."""


def degrade(views: Views, hardship: Hardship, rng: np.random.Generator, spoiling: bool) -> Views:
    noise = torch.Generator().manual_seed(int(rng.integers(2**31)))
    images = {sensor: _vary(image, sensor == "rgb", rng) for sensor, image in views.images.items()}
    if "rgb" in images and not hardship.recolour:
        images["rgb"] = views.images["rgb"]
    valid, spoilt = dict(views.valid), set()
    victim = "rgb" if "rgb" in images and rng.random() < 0.7 else str(rng.choice(list(images)))
    chance = rng.random()
    if "height" in images and chance > 1 - hardship.sharp:
        images["height"] = _as_lidar(images["height"], views.ids[:, None] > 0, rng, noise)
        if spoiling and "rgb" in images and rng.random() < 0.7:
            images["rgb"] = _leaning(images["rgb"], rng)
            spoilt.add("rgb")
    elif chance < hardship.poor:
        images[victim] = _worsen(images[victim], rng, noise)
    elif chance < hardship.poor + hardship.spoilt and spoiling and len(images) > 1:
        images[victim], valid[victim] = _spoil(images[victim], valid[victim], victim == "rgb", rng, noise)
        spoilt.add(victim)
    images = {sensor: image * valid[sensor] for sensor, image in images.items()}
    return replace(views, images=images, valid=valid, spoilt=frozenset(spoilt))


def _vary(image: Tensor, colour: bool, rng: np.random.Generator) -> Tensor:
    def factor(spread: float, bands: int = 1) -> Tensor:
        return torch.tensor(np.exp(rng.normal(0, spread, (len(image), bands, 1, 1))), dtype=torch.float32)

    if not colour:
        return image * factor(0.1)
    if rng.random() < 0.15:
        image = image[:, rng.permutation(3).tolist()]
    grey = image.mean(1, keepdim=True)
    image = (grey + (image - grey) * factor(0.35)).clamp(0, 1)
    return (image ** factor(0.2) * factor(0.12) * factor(0.04, 3)).clamp(0, 1)


def _worsen(image: Tensor, rng: np.random.Generator, noise: torch.Generator, most: float = 3.5) -> Tensor:
    """A coarser, noisier sensor."""
    coarse = functional.interpolate(image, scale_factor=1 / rng.uniform(1.3, most), mode="bilinear", antialias=True)
    coarse = coarse + rng.uniform(0, 0.03) * torch.randn(coarse[:, :1].shape, generator=noise)
    return functional.interpolate(coarse, image.shape[2:], mode="bilinear")


def _leaning(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Roofs in a photo lie off their footprints."""
    return image.roll(rng.integers(-9, 10, 2).tolist(), (2, 3))


def _as_lidar(height: Tensor, roofs: Tensor, rng: np.random.Generator, noise: torch.Generator) -> Tensor:
    """Soft heights from image matching as a laser would record them: sheer walls, and crowns with ragged edges."""
    around = torch.where(dilate(roofs.float(), 7) > 0, -dilate(-height, 7), height)
    speckle = torch.randn(len(height), 1, *(side // 2 for side in height.shape[2:]), generator=noise)
    speckle = functional.interpolate(speckle, height.shape[2:], mode="bilinear")
    around = around * (around + 0.1 * speckle > rng.uniform(0.2, 0.4)) * (speckle > rng.uniform(-2.5, -1))
    edges = functional.avg_pool2d(roofs.float(), 3, 1, 1)
    hit = edges + rng.uniform(0, 0.2) * speckle.clamp(-1, 1) > rng.uniform(0.4, 0.8)
    tops = dilate(height, 3).clamp(min=rng.uniform(0.35, 0.5))
    return torch.where(hit, tops, around)


def _spoil(
    image: Tensor, valid: Tensor, colour: bool, rng: np.random.Generator, noise: torch.Generator
) -> tuple[Tensor, Tensor]:
    def field(cells: int) -> Tensor:
        coarse = torch.randn(len(image), 1, cells, cells, generator=noise)
        return functional.interpolate(coarse, image.shape[2:], mode="bicubic")

    cover = torch.sigmoid((field(3) + 0.2 * field(12) + rng.uniform(0, 2)) * rng.uniform(3, 20))
    kind = rng.choice(["cloud", "dark", "blurred", "void"], p=[0.35, 0.35, 0.2, 0.1] if colour else [0, 0.6, 0.2, 0.2])
    if kind == "void":
        return image, valid * (cover < 0.5)
    if kind == "blurred":
        return _leaning(_worsen(image, rng, noise, 8), rng), valid
    # Dark is deep shadow in a photo, and in an older survey a building that was not there yet.
    hidden = image * rng.uniform(0, 0.1) if kind == "dark" else rng.uniform(0.7, 1) + 0.03 * field(8) + 0.03 * image
    return image + (hidden - image) * cover, valid
