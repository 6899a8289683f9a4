"""A low sun, which the labelled scenes have too little of."""

import numpy as np
import torch
from torch import Tensor

from mmsam_geo.training.photometry import Random, smooth_noise
from mmsam_geo.training.prompts import object_boxes, walls

GABLED_SHARE = 0.6


def under_a_low_sun(photo: Tensor, ids: Tensor, rng: Random) -> Tensor:
    """The photo with one slope of many roofs in deep shade, and the shadows of trees across roofs and ground alike."""
    labels, side, sun = ids[0].numpy(), ids.shape[-1], np.exp(2j * np.pi * rng.random())
    shade = np.zeros((side, side), np.float32)
    for number, box in object_boxes(labels).items():
        if rng.random() < GABLED_SHARE:
            x0, y0, x1, y1 = box.astype(int)
            rows, columns = np.nonzero(labels[y0:y1, x0:x1] == number) + np.array([[y0], [x0]])
            _, ridge = walls(labels, box, number)
            across = ((columns + 1j * rows) / ridge).imag
            slope = (across - np.median(across)) * (sun / ridge).imag > 0
            shade[rows[slope], columns[slope]] = rng.uniform(0.6, 1)
    crowns = smooth_noise(rng, side // 50, side, "bicubic") + 0.5 * smooth_noise(rng, side // 7, side)
    shadows = torch.sigmoid((crowns - rng.uniform(0.6, 2.2)) * 6).maximum(torch.from_numpy(shade))
    skylight = torch.tensor([0.85, 1.0, 1.15])[:, None, None] * rng.uniform(0.25, 0.6)
    return photo.lerp(photo * skylight, shadows)
