"""The cues of a find, on a synthetic detector's map whose cells are 1 m across."""

import numpy as np
import pytest
import shapely
from affine import Affine
from scipy import ndimage

from mmsam_geo.inference.chances import chance, cues
from mmsam_geo.models.proposals import propose

CELLS = Affine(1, 0, 1000, 0, -1, 5000)
HOUSE = shapely.box(1010, 4980, 1030, 4990)


def cues_of(outline):
    roof = np.zeros((40, 50), bool)
    roof[10:20, 10:30] = True
    logits = np.where([roof, ndimage.binary_erosion(roof)], 6, -6).astype(np.float32)
    [proposal] = propose(logits, 0.25)
    return cues(proposal, outline, 0.85, logits, CELLS)


def test_an_outline_of_the_whole_roof_is_likely_right():
    whole = cues_of(HOUSE)
    assert whole == pytest.approx((5, 0.85, 1, 0), abs=0.01)
    assert chance(whole) > 0.9


def test_a_piece_of_a_roof_is_not():
    wing = cues_of(shapely.box(1010, 4980, 1016, 4990))
    assert wing.agreement == pytest.approx(0.3) and wing.roof_around == pytest.approx(0.25, abs=0.04)
    assert chance(wing) < 0.3


def test_an_outline_may_have_several_parts_and_leave_the_map():
    parts = HOUSE | shapely.box(1045, 4950, 1065, 4960)
    assert cues_of(parts).agreement == pytest.approx(0.5)
