from types import SimpleNamespace

import numpy as np
import pytest
from affine import Affine
from figures import PIXEL, box, common_wall, heights
from shapely import affinity

from mmsam_geo.inference.predictor import Logits, Prediction
from mmsam_geo.inference.shaping import Shaper

SHAPER = Shaper(SimpleNamespace(grid=SimpleNamespace(affine=Affine.scale(PIXEL))))


@pytest.mark.parametrize("turn", [0, 33])
@pytest.mark.parametrize(("between", "roof", "joined"), [(9, 9, True), (0, 9, False), (3, 3, False)])
def test_a_gap_closes_where_an_upper_floor_spans_it(between, roof, joined, turn):
    left, gap, right = (affinity.rotate(box(a, 0, b, 12), turn, (0, 0)) for a, b in ((0, 7), (7, 7.8), (7.8, 15)))
    edges = heights((left, roof), (gap, between), (right, roof))
    logits = Logits(np.zeros((2, 2), np.float32), Affine.identity(), edges)
    shaped = SHAPER.shape([Prediction(house, 0.9, logits=logits) for house in (left, right)])
    houses = [footprint.geometry for footprint in SHAPER.partition(shaped)]
    assert (common_wall(*houses) > 11) == joined
