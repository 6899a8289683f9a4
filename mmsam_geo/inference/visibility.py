"""How much of each cell a sensor saw, for the gates."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mmsam_geo.models.prompting import CELL, LOGIT
from mmsam_geo.pixels import Pixels

BLACK, WHITE = 0.08, 0.9
BLANK = 0.5
"""Low enough that any sensor with data outweighs a blank photo, and high enough that a void one does not."""


def share_seen(pixels: Pixels, photo: bool) -> NDArray[np.float32]:
    """From 0 to 1 in each 4 px. A photo sees little under thick cloud and in deep shadow."""
    rows = np.add.reduce([pixels.valid[start::LOGIT] for start in range(LOGIT)], dtype=np.float32)
    share = np.add.reduce([rows[:, start::LOGIT] for start in range(LOGIT)]) / LOGIT**2
    return np.where(_blank(pixels.values[:, ::LOGIT, ::LOGIT]), BLANK * share, share) if photo else share


def _blank(image: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Where a cell and the eight round it are all white or all black."""
    step = CELL // LOGIT
    extremes = np.stack([image.min(0) > WHITE, image.max(0) < BLACK])
    cells = extremes.reshape(2, -1, step, image.shape[2] // step, step).all((2, 4))
    padded = np.pad(cells, ((0, 0), (1, 1), (1, 1)), "edge")
    return sliding_window_view(padded, (3, 3), (1, 2)).all((3, 4)).any(0).repeat(step, 0).repeat(step, 1)
