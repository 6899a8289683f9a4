"""From the detector's map to one box per building. No torch is needed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmsam_geo.models.prompting import LOGIT

MIN_CORE = 3
"""Logits in the smallest core that counts."""
CORE_REACH = 3
"""How far, in logits, a building extends beyond its core."""


@dataclass(frozen=True)
class Proposal:
    box: NDArray[np.float64]
    """x0, y0, x1, y1 in pixels."""
    confidence: float


def instances(logits: NDArray[np.float32]) -> NDArray[np.int32]:
    """A map of ids from the detector's logits, (2, height, width). Each core takes the building nearest to it."""
    building, core = logits
    cores, _ = ndimage.label(core > 0)
    cores[np.bincount(cores.ravel())[cores] < MIN_CORE] = 0
    if not cores.any():
        return cores
    distance, nearest = ndimage.distance_transform_edt(cores == 0, return_indices=True)
    return np.where((building > 0) & (distance <= CORE_REACH), cores[tuple(nearest)], 0)


def propose(logits: NDArray[np.float32]) -> list[Proposal]:
    owners, proposals = instances(logits), []
    for label, span in enumerate(ndimage.find_objects(owners), 1):
        if span:
            rows, columns = span
            box = np.array([columns.start, rows.start, columns.stop, rows.stop], np.float64) * LOGIT
            probability = 1 / (1 + np.exp(-logits[0][span][owners[span] == label]))
            proposals.append(Proposal(box, float(probability.mean())))
    return proposals
