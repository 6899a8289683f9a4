"""Pixels, their scales and sensor names: what every layer shares, and what is quick to import."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

TILE_SIZES = SMALL_TILE, LARGE_TILE = 448, 896
"""Pixels. These are whole numbers of the encoder's attention windows, so none of its work goes on padding."""
LOG_30_METRES = float(np.log1p(30))
"""A height above ground is normalised as `log1p(metres) / LOG_30_METRES`, so that 30 m is 1."""


def sensor_of(source: str) -> str:
    """The sensor that a source of this name feeds."""
    return "height" if source in ("lidar", "dsm", "dtm") else source


@dataclass(frozen=True)
class Pixels:
    """`values` is (bands, height, width) and is 0 wherever `valid`, (height, width), is false."""

    values: NDArray[np.float32]
    valid: NDArray[np.bool_]
