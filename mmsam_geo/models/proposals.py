"""From the detector's map to one box per building, and the chance that a find is right. No torch is needed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmsam_geo.models.prompting import LOGIT

THRESHOLD = -0.5
"""The logit above which a cell may be part of a building, or of its core."""
MIN_CONFIDENCE = 0.7
"""The least mean probability of a building over a proposal's cells."""
MIN_CORE = 3
"""Cells in the smallest core that counts."""
CORE_REACH = 3
"""How far, in cells, a building extends beyond its core."""
CALIBRATION = (-3.9, 0.3, 3.7)
"""A logistic regression on the core's highest logit and the decoder's estimate of the IoU. See docs/model.md."""


@dataclass(frozen=True)
class Proposal:
    box: NDArray[np.float64]
    """x0, y0, x1, y1 in pixels."""
    core_logit: float

    def chance(self, estimated_iou: float) -> float:
        """That its outline matches a real building with an IoU of over 0.5."""
        return float(_probability(np.dot(CALIBRATION, (1, np.clip(self.core_logit, -5, 5), estimated_iou))))


def instances(logits: NDArray[np.float32]) -> NDArray[np.int32]:
    """A map of ids from the detector's logits, (2, height, width). Each core takes the building nearest to it."""
    building, core = logits > THRESHOLD
    cores, _ = ndimage.label(core)
    cores[np.bincount(cores.ravel())[cores] < MIN_CORE] = 0
    if not cores.any():
        return cores
    distance, nearest = ndimage.distance_transform_edt(cores == 0, return_indices=True)
    return np.where(building & (distance <= CORE_REACH), cores[tuple(nearest)], 0)


def propose(logits: NDArray[np.float32], outlined: NDArray[np.bool_] | None = None) -> list[Proposal]:
    """One for each core. Given the cells that are `outlined` already, one for each piece of roof that is left."""
    if outlined is None:
        owners = instances(logits)
    else:  # The opening drops the fringes that an outline leaves of its own roof.
        left = (logits[0] > 0) & ~outlined
        owners, _ = ndimage.label(ndimage.binary_opening(left, np.ones((3, 3))))
    proposals = []
    for label, span in enumerate(ndimage.find_objects(owners), 1):
        if span:
            rows, columns = span
            building, core = logits[:, rows, columns][:, owners[span] == label]
            if _probability(building).mean() >= MIN_CONFIDENCE:
                box = np.array([columns.start, rows.start, columns.stop, rows.stop], np.float64) * LOGIT
                proposals.append(Proposal(box, float(core.max())))
    return proposals


def _probability(logits: NDArray) -> NDArray:
    return (1 + np.tanh(logits / 2)) / 2
