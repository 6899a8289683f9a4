"""The chance that a find is right, which is that it matches a real building with an IoU of over 0.5."""

from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from mmsam_geo.models.proposals import Proposal


class Cues(NamedTuple):
    """What tells a right find from a wrong one."""

    core: float
    """The highest logit of its core, within 5 of zero."""
    estimated_iou: float
    """The decoder's own estimate."""
    agreement: float
    """The IoU of the decoder's outline with the detector's cells. It is low where the two mean different roofs."""
    roof_around: float
    """The mean probability of a building just outside it. It is high round a piece of a larger roof."""


INTERCEPT, WEIGHTS = -7.87, Cues(core=0.83, estimated_iou=1.06, agreement=6.06, roof_around=-2.99)
"""A logistic regression, which `benchmarks/calibration.py --fit` gives."""


def cues(proposal: Proposal, outline: shapely.Geometry, iou: float, logits: NDArray[np.float32], cells: Affine) -> Cues:
    """`logits` are the detector's, and `cells` takes their columns and rows to the outline's CRS."""
    shared = shapely.contains_xy(outline, *(cells @ tuple(proposal.cells.T))).sum()
    rim = outline.buffer(cells.a, quad_segs=2).boundary
    columns, rows = ~cells @ tuple(shapely.get_coordinates(shapely.segmentize(rim, cells.a)).T)
    around = ndimage.map_coordinates(logits[0], [rows - 0.5, columns - 0.5], order=1, mode="nearest")
    agreement = shared / (len(proposal.cells) + outline.area / cells.a**2 - shared)
    return Cues(float(np.clip(proposal.core_logit, -5, 5)), iou, float(agreement), float(expit(around).mean()))


def chance(find: Cues) -> float:
    return float(expit(INTERCEPT + np.dot(WEIGHTS, find)))
