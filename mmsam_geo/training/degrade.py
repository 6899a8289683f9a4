"""Poor data, cloud and change, imitated, so that the gate learns which sensor to trust."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.training.morphology import dilate
from mmsam_geo.training.samples import Views
from mmsam_geo.training.styles import factor, recoloured, redrawn


@dataclass(frozen=True)
class Hardship:
    """The shares of crops with LiDAR-like heights, with a poor sensor, with one hidden in part, with heights from
    another year, and restyled."""

    sharp: float
    poor: float
    spoilt: float
    outdated: float
    restyled: float


HARSH = Hardship(0.1, 0.1, 0.08, 0.04, 0.7)
"""For a model that must carry over to other places."""
MILD = Hardship(0.08, 0.05, 0.15, 0, 0)
"""For a frozen RGB encoder. More would teach the gate to doubt a good photo."""


def degrade(views: Views, hardship: Hardship, rng: np.random.Generator, spoiling: bool) -> Views:
    noise = torch.Generator().manual_seed(int(rng.integers(2**31)))
    images = {s: image if s == "rgb" else image * factor(rng, 0.1) for s, image in views.images.items()}
    restyled = rng.random() < hardship.restyled
    if restyled and "rgb" in images:
        images["rgb"] = recoloured(images["rgb"], rng)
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
    if spoiling and {"rgb", "height"} <= images.keys() and not spoilt and rng.random() < hardship.outdated:
        images["height"] = _outdated(images["height"], views.ids[:, None], rng)
        spoilt.add("height")
    images = {sensor: image * valid[sensor] for sensor, image in images.items()}
    return Views(images, valid, redrawn(views.ids, rng) if restyled else views.ids, frozenset(spoilt))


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


def _outdated(height: Tensor, ids: Tensor, rng: np.random.Generator) -> Tensor:
    """Heights from before some of the buildings went up, and while others still stood on open ground."""

    def some() -> Tensor:
        chosen = torch.from_numpy(rng.random(int(ids.max()) + 2) < 0.3)[ids.long()] & (ids > 0)
        return dilate(chosen.float(), 3)

    demolished = (height * some()).flip(2, 3)
    return torch.maximum(height * (1 - some()), demolished * (dilate(ids.float(), 8) == 0))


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
