"""A frame's measurements as an adapter takes them, and as the paper shows them to stock SAM."""

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.frames.frame import Frame
from mmsam_geo.pixels import LOG_30_METRES, Pixels
from mmsam_geo.sources.hyperspectral import false_colour_bands

SCAN_LOW, SCAN_SPAN = (0, -20, -3, 0), (50, 40, 6, 1)
"""x, y and z in metres, and reflectance."""


def normalised(frame: Frame, sensor: str) -> Pixels:
    """In about 0..1. Heights and scans have a fixed scale; other sensors are stretched by the frame's statistics."""
    pixels = frame.pixels[sensor]
    if sensor == "rgb" or not pixels.valid.any():
        return pixels
    if sensor == "scan":
        low, span = np.array([SCAN_LOW, SCAN_SPAN], np.float32)[..., None, None]
        return Pixels((pixels.values - low) / span * pixels.valid, pixels.valid)
    if sensor == "height":  # As a scene's heights are, with the frame's low ground for the terrain.
        above = (pixels.values - np.percentile(pixels.values[:, pixels.valid], 5)).clip(0, 100)
        return Pixels((np.log1p(above) / LOG_30_METRES * pixels.valid).astype(np.float32), pixels.valid)
    return _stretched(pixels.values, pixels.valid, 0.5)


def colour_bands(frame: Frame, sensor: str) -> list[int]:
    if sensor == "scan":
        return [0, 0, 0]
    return list(frame.colours.get(sensor) or false_colour_bands([""] * len(frame.pixels[sensor].values)))


def false_colour(frame: Frame, sensor: str) -> Pixels:
    """The picture X* of the paper's section 6.2.1: three bands, each from its least value to its greatest."""
    values, valid = frame.pixels[sensor].values, frame.pixels[sensor].valid
    if sensor == "rgb" or not valid.any():
        return Pixels(values[colour_bands(frame, sensor)], valid)
    if sensor in ("depth", "scan"):
        values = np.reciprocal(np.where(valid, np.linalg.norm(values[:3], axis=0), np.float32(1)))[None]
    elif sensor == "height":
        values = np.log1p((values - values[:, valid].min()).clip(0))
    return _stretched(values[colour_bands(frame, sensor)], valid, 0)


def _stretched(values: NDArray[np.float32], valid: NDArray[np.bool_], tail: float) -> Pixels:
    """Each band to 0..1, with `tail` percent of its pixels clipped at either end."""
    low, high = np.percentile(values[:, valid], [tail, 100 - tail], axis=1).astype(np.float32)[..., None, None]
    return Pixels(((values - low) / np.where(high > low, high - low, np.float32(1))).clip(0, 1) * valid, valid)
