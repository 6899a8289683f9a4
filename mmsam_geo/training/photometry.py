"""Other cameras, seasons and lasers, imitated. Images are (1, bands, side, side) in about 0..1."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from mmsam_geo.pixels import LOG_30_METRES
from mmsam_geo.training.crops import dilate, log_height

Random = np.random.Generator


def factor(rng: Random, spread: float, bands: int = 1) -> Tensor:
    """A random factor near 1 for each band."""
    return torch.tensor(np.exp(rng.normal(0, spread, (bands, 1, 1))), dtype=torch.float32)


def noise(rng: Random, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def smooth_noise(rng: Random, cells: int, side: int, mode: str = "bilinear") -> Tensor:
    """(1, 1, side, side) that varies over about `cells` cells across."""
    return functional.interpolate(noise(rng, 1, 1, cells, cells), (side, side), mode=mode)


def coarsened(image: Tensor, times: float, rng: Random, grain: float = 0.0) -> Tensor:
    """As a sensor with pixels `times` as large would record it, enlarged to the grid again."""
    coarse = _shrunk(image, times)
    return _enlarged(coarse + grain * noise(rng, 1, 1, *coarse.shape[2:]), image.shape[-1], rng)


def _shrunk(image: Tensor, times: float) -> Tensor:
    return functional.interpolate(image, max(2, round(image.shape[-1] / times)), mode="bilinear", antialias=True)


def _enlarged(image: Tensor, side: int, rng: Random) -> Tensor:
    return functional.interpolate(image, side, mode="bicubic" if rng.random() < 0.5 else "bilinear")


def relit(photo: Tensor, rng: Random, strength: float = 1.0) -> Tensor:
    """Another exposure and white balance."""
    grey = photo.mean(1, keepdim=True)
    photo = (grey + (photo - grey) * factor(rng, 0.3 * strength)).clamp(1e-4, 1)
    gains = factor(rng, 0.12 * strength) * factor(rng, 0.05 * strength, 3)
    return (photo ** float(factor(rng, 0.25 * strength)) * gains).clamp(0, 1)


def rephotographed(photo: Tensor, rng: Random) -> Tensor:
    """Another region's roofs and plants, seen by another camera, which may be a satellite's."""
    side, satellite = photo.shape[-1], rng.random() < 0.5
    if satellite:
        photo = _shrunk(photo, rng.uniform(1.1, 2.6))
    photo = _repainted(photo, rng)
    if satellite and rng.random() < 0.6:  # Pan-sharpening adds colours from much larger pixels.
        grey = photo.mean(1, keepdim=True)
        photo = grey + coarsened(photo - grey, rng.uniform(1.5, 4), rng)
    if rng.random() < 0.5:  # Softened, or sharpened until edges ring.
        photo = photo.lerp(functional.avg_pool2d(photo, 3, 1, 1, count_include_pad=False), rng.uniform(-1.5, 1))
    if rng.random() < 0.3:  # Values that are linear in light, and so darker than a display's.
        photo = photo.clamp(1e-4, 1) ** rng.uniform(1.2, 2.2)
    if rng.random() < 0.45:  # Stretched between percentiles, at times band by band, which casts a colour.
        values = photo[0, :, ::8, ::8].flatten(1)
        values = values if rng.random() < 0.6 else values.flatten()[None]
        shares = torch.tensor([rng.uniform(0, 0.03), 1 - rng.uniform(0, 0.02)], dtype=torch.float32)
        low, high = values.quantile(shares, 1)[..., None, None]
        photo = (photo - low) / (high - low).clamp(min=0.2) * rng.uniform(0.7, 1)
    photo = relit(photo, rng)
    if rng.random() < 0.2:  # Haze.
        photo = photo.lerp(rng.uniform(0.5, 0.9) * factor(rng, 0.08, 3), rng.uniform(0.1, 0.45))
    if rng.random() < 0.5:
        photo = photo + rng.uniform(0, 0.025) * noise(rng, 1, 1, *photo.shape[2:])
    if rng.random() < 0.3:
        photo = _compressed(photo, int(rng.integers(35, 90)))
    return (_enlarged(photo, side, rng) if satellite else photo).clamp(0, 1)


def _repainted(photo: Tensor, rng: Random) -> Tensor:
    red, green, _ = photo.split(1, 1)
    if rng.random() < 0.35:  # Tiled and rusty roofs, and bare earth, become slate, tin or paint.
        painted = photo.mean(1, keepdim=True) * rng.uniform(0.4, 1.15) * factor(rng, rng.choice([0.03, 0.2]), 3)
        photo = photo.lerp(painted, torch.sigmoid((red - green - rng.uniform(0.02, 0.1)) * 60))
    if rng.random() < 0.3:  # Plants in another season.
        wilted = photo * factor(rng, 0.3) * factor(rng, 0.12, 3) * torch.tensor([1.1, 0.9, 1.0])[:, None, None]
        photo = photo.lerp(wilted, torch.sigmoid((green - red - 0.015) * 60))
    if rng.random() < 0.06:
        photo = photo[:, rng.permutation(3).tolist()]
    return photo.mean(1, keepdim=True).expand_as(photo) if rng.random() < 0.03 else photo


def _compressed(photo: Tensor, quality: int) -> Tensor:
    file = io.BytesIO()
    Image.fromarray((photo[0].clamp(0, 1) * 255).byte().permute(1, 2, 0).numpy()).save(file, "JPEG", quality=quality)
    return torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)[None].contiguous() / 255


def resurveyed(height: Tensor, rng: Random) -> Tensor:
    """Sharp heights as a sparser laser, or image matching, would record them."""
    side, chance = height.shape[-1], rng.random()
    if chance < 0.2:
        cells = round(side / rng.uniform(2, 5))
        return _enlarged(functional.interpolate(height, cells, mode="nearest-exact"), side, rng).clamp(min=0)
    if chance < 0.32:  # The blur is of metres, not of their logarithm.
        metres = coarsened(torch.expm1(height * LOG_30_METRES), rng.uniform(2, 7), rng, rng.uniform(0, 0.2))
        return torch.log1p(metres.clamp(min=0)) / LOG_30_METRES
    return height


def as_lidar(height: Tensor, roofs: Tensor, rng: Random) -> Tensor:
    """Soft heights from image matching as a laser would record them: sheer walls, and crowns with ragged edges."""
    around = torch.where(dilate(roofs.float(), 7) > 0, -dilate(-height, 7), height)
    speckle = smooth_noise(rng, height.shape[-1] // 2, height.shape[-1])
    around = around * (around + 0.1 * speckle > rng.uniform(0.2, 0.4)) * (speckle > rng.uniform(-2.5, -1))
    edges = functional.avg_pool2d(roofs.float(), 3, 1, 1)
    hit = edges + rng.uniform(0, 0.2) * speckle.clamp(-1, 1) > rng.uniform(0.4, 0.7)
    return torch.where(hit, dilate(height, 3).clamp(min=log_height(rng.uniform(2.2, 4))), around)


def invented_heights(photo: Tensor, ids: Tensor, rng: Random) -> Tensor:
    """Heights for a photo that has none: a level for each labelled roof, and a crown on what is dark green."""
    side = photo.shape[-1]
    levels = torch.from_numpy(rng.uniform(log_height(2.3), log_height(12), int(ids.max()) + 2)).float()
    red, green, blue = coarsened(photo, 6, rng).split(1, 1)
    crowns = (green > 1.05 * torch.maximum(red, blue)) & (green < rng.uniform(0.25, 0.45))
    ground = crowns * (0.6 + 0.1 * smooth_noise(rng, side // 12, side) + 0.05 * smooth_noise(rng, side // 3, side))
    roofs = (ids > 0)[:, None]
    return as_lidar(torch.where(roofs, levels[ids.long()][:, None], ground), roofs, rng)


def restretched(image: Tensor, rng: Random) -> Tensor:
    """As it would be in another scene, whose percentiles give another stretch."""
    return (image.clamp(min=0) ** factor(rng, 0.12) * factor(rng, 0.35)).clamp(max=1)


def other_instrument(sensor: str, image: Tensor, rng: Random) -> Tensor:
    """SAR, a spectrum or laser intensities with another stretch, resolution and noise."""
    bands = image.shape[1]
    if sensor == "hsi" and bands == 4 and rng.random() < 0.15:  # A cube that ends before the near infrared.
        image = image[:, [0, 1, 2, 0]]
    image = image.clamp(1e-4, 1) ** (factor(rng, 0.25) * factor(rng, 0.08, bands)) * factor(rng, 0.12, bands)
    if rng.random() < 0.7:
        image = coarsened(image, rng.uniform(1.2, 4), rng, rng.uniform(0, 0.15 if sensor == "sar" else 0.02))
    return image.clamp(0, 1)
