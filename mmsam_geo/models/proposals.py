"""From the detector's map to one box per building. No torch is needed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from mmsam_geo.models.prompting import LOGIT

THRESHOLD = -0.5
"""The logit above which a cell may be part of a building, or of its core."""
MIN_CONFIDENCE = 0.6
"""The least mean probability of a building over a proposal's cells."""
MIN_CORE = 3
"""Cells in the smallest core that counts."""
CORE_REACH = 3
"""How far, in cells, a building extends beyond its core."""
ANNEX_AREA, ANNEX_SHARE = 30.0, 0.3
"""A roof under this many square metres, and under this share of a roof that it adjoins, is part of that one."""


@dataclass(frozen=True)
class Proposal:
    box: NDArray[np.float64]
    """x0, y0, x1, y1 in pixels."""
    cells: NDArray[np.float64]
    """(n, 2): the middle of each of its cells, as a column and a row of the map."""
    core_logit: float


def instances(logits: NDArray[np.float32]) -> NDArray[np.int32]:
    """A map of ids from the detector's logits, (2, height, width). Each core takes the building nearest to it."""
    building, core = logits > THRESHOLD
    cores, _ = ndimage.label(core)
    cores[np.bincount(cores.ravel())[cores] < MIN_CORE] = 0
    if not cores.any():
        return cores
    distance, nearest = ndimage.distance_transform_edt(cores == 0, return_indices=True)
    return np.where(building & (distance <= CORE_REACH), cores[tuple(nearest)], 0)


def with_annexes(ids: NDArray[np.int32], resolution: float) -> NDArray[np.int32]:
    """The map in which each porch, garage or lean-to has the id of the house that it shares the most wall with."""
    sides = np.concatenate([np.stack([rows[1:], rows[:-1]]).reshape(2, -1) for rows in (ids, ids.T)], 1)
    walls = sides[:, (sides[0] != sides[1]) & sides.all(0)]
    (annexes, houses), lengths = np.unique(np.hstack([walls, walls[::-1]]), axis=1, return_counts=True)
    cells = np.bincount(ids.ravel())
    small = cells[annexes] < np.minimum(ANNEX_SHARE * cells[houses], ANNEX_AREA / (LOGIT * resolution) ** 2)
    joined = np.flatnonzero(small & (2 * lengths >= np.sqrt(cells[annexes])))
    owners = np.arange(len(cells), dtype=ids.dtype)
    for pair in joined[np.lexsort((lengths[joined], -cells[annexes[joined]]))]:  # An annex may have its own annex.
        owners[annexes[pair]] = owners[houses[pair]]
    return owners[ids]


def propose(
    logits: NDArray[np.float32], resolution: float, outlined: NDArray[np.bool_] | None = None
) -> list[Proposal]:
    """One for each building. Given the cells that are `outlined` already, one for each piece of roof that is left.

    `resolution` is the metres in a pixel.
    """
    if outlined is None:
        owners = with_annexes(instances(logits), resolution)
    else:  # The opening drops the fringes that an outline leaves of its own roof.
        left = (logits[0] > 0) & ~outlined
        owners, _ = ndimage.label(ndimage.binary_opening(left, np.ones((3, 3))))
        attached = np.bincount(owners.ravel(), ndimage.binary_dilation(outlined).ravel()) > 0
        owners[(attached & (np.bincount(owners.ravel()) * (LOGIT * resolution) ** 2 < ANNEX_AREA))[owners]] = 0
    proposals = []
    for label, span in enumerate(ndimage.find_objects(owners), 1):
        if span:
            rows, columns = span
            own = owners[span] == label
            building, core = logits[:, rows, columns][:, own]
            if expit(building).mean() >= MIN_CONFIDENCE:
                box = np.array([columns.start, rows.start, columns.stop, rows.stop], np.float64) * LOGIT
                proposals.append(Proposal(box, np.argwhere(own.T) + box[:2] / LOGIT + 0.5, float(core.max())))
    return proposals
