import numpy as np
import pytest
import shapely
from affine import Affine

from mmsam_geo.inference.clicks import obeying
from mmsam_geo.polygons.trace import trace


def terrace():
    logits = np.full((64, 64), -8, np.float32)
    logits[20:40, 12:52] = 8
    return logits


@pytest.mark.parametrize("seed", range(40))
def test_the_outline_holds_every_included_click_and_no_excluded_one(seed):
    rng = np.random.default_rng(seed)
    lattice = 5 + 9 * np.argwhere(np.ones((7, 7)))
    count = rng.integers(1, 4)
    clicks = np.c_[rng.permutation(lattice)[:count] + rng.uniform(-1, 1, (count, 2)), rng.integers(2, size=count)]
    outline = trace(obeying(terrace(), clicks), Affine.identity())
    assert shapely.contains_xy(outline, *clicks.T[:2]).tolist() == (clicks[:, 2] > 0).tolist()


def test_excluding_one_of_two_houses_cuts_at_about_their_wall():
    kept = obeying(terrace(), np.array([[42.0, 30, 0]])) > 0
    assert kept[20:40, 12:30].all() and not kept[:, 33:].any()


def test_clicks_that_are_obeyed_already_change_nothing():
    np.testing.assert_array_equal(obeying(terrace(), np.array([[30.0, 30, 1], [5, 5, 0]])), terrace())
