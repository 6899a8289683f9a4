"""Any polarisation or band set, reduced to the few bands that the shipped adapters take. No torch is needed."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

SPECTRAL_RANGES = ((620, 700), (510, 590), (430, 510), (760, 920))
"""Nanometres: red, green, blue and near infrared."""


def common_bands(sensor: str, names: Sequence[str]) -> NDArray[np.float32] | None:
    """The matrix, (common bands, the source's bands), for a sensor whose bands differ between instruments.

    SAR becomes its mean backscatter. A hyperspectral cube becomes red, green, blue and near infrared, each from the
    nearest band if it has none in that range. Multispectral LiDAR becomes its first band, the height, and its mean
    intensity. Any other sensor has no common bands.
    """
    rows: list[NDArray]
    if sensor == "sar":
        rows = [np.ones(len(names))]
    elif sensor == "mslidar":
        channels = [name for name in names if re.fullmatch(r"C\d", name)] or names[-1:]
        rows = [np.eye(len(names))[0], np.isin(names, channels)]
    elif sensor == "hsi":
        stated = [float(match[1]) for name in names if (match := re.fullmatch(r"(\d+) nm", name))]
        # Airborne cameras that state no wavelengths mostly span the visible and the near infrared.
        centres = np.array(stated) if len(stated) == len(names) else np.linspace(420, 980, len(names))
        gaps = [np.maximum(low - centres, centres - high).clip(0) for low, high in SPECTRAL_RANGES]
        rows = [gap == gap.min() for gap in gaps]
    else:
        return None
    matrix = np.array(rows, np.float32)
    return matrix / matrix.sum(1, keepdims=True)
