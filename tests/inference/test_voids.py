import numpy as np
import pytest
from affine import Affine

from mmsam_geo.inference.voids import across_voids

BOX = 4 * np.array([10.0, 10, 30, 20])


def west_half(void_columns, void_rows=slice(10, 20)):
    logits, void = np.full((40, 40), -5, np.float32), np.zeros((40, 40), bool)
    logits[10:20, 10:20], void[void_rows, void_columns] = 5, True
    return logits, void, Affine.scale(4)


def test_a_void_that_fills_the_rest_of_the_box_is_roof():
    logits, factor = across_voids(*west_half(slice(20, 30)), BOX)
    assert (logits > 0).sum() == (logits[10:20, 10:30] > 0).sum() == 200
    assert factor == 0.75


@pytest.mark.parametrize(
    ("columns", "rows", "box"),
    [(slice(20, 40), slice(0, 40), BOX), (slice(20, 30), slice(10, 20), None), (slice(20, 22), slice(10, 20), BOX)],
    ids=["collar", "no box", "laser shadow"],
)
def test_any_other_void_beside_a_roof_only_lowers_its_score(columns, rows, box):
    logits, factor = across_voids(*west_half(columns, rows), box)
    assert (logits > 0).sum() == 100 and 0.45 < factor < 0.65


def test_a_pool_in_the_box_changes_nothing():
    logits, factor = across_voids(*west_half(slice(24, 30)), BOX)
    assert ((logits > 0).sum(), factor) == (100, 1)
