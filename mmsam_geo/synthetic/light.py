"""Shadows, of the sun and of a radar."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmsam_geo.synthetic.world import PIXEL, World

SKY = np.array([0.38, 0.42, 0.5], np.float32)[:, None, None]  # the share of light left in shadow: bluish


def in_shadow(height: NDArray, azimuth: float, elevation: float) -> NDArray[np.bool_]:
    """Where a distant source is hidden. Each pass doubles the reach of the shadows."""
    ceiling, step = height.copy(), 2
    while step * PIXEL * np.tan(elevation) < height.max() and step < min(height.shape):
        down, right = round(step * np.cos(azimuth)), round(-step * np.sin(azimuth))
        padded = np.pad(ceiling, step)[step - down :, step - right :][: len(height), : height.shape[1]]
        ceiling = np.maximum(ceiling, padded - float(np.hypot(down, right) * PIXEL * np.tan(elevation)))
        step *= 2
    return ceiling > height + 0.25


def illumination(world: World) -> NDArray[np.float32]:
    """Red, green and blue light on each pixel; 1 on level ground in the sun."""
    lit = ~in_shadow(world.height, world.sun_azimuth, world.sun_elevation)
    sun = ndimage.gaussian_filter(lit.astype(np.float32), 0.8) * world.sunlight
    walled_in = (ndimage.uniform_filter(world.height, 13) - world.height).clip(0, 3) / 3
    return SKY * (1 - 0.25 * walled_in) + (1 - SKY) * sun
