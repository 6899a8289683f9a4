from types import SimpleNamespace

import numpy as np
import pytest
from affine import Affine
from figures import PIXEL, box, common_wall, heights
from shapely import affinity

from mmsam_geo.inference.predictor import Logits, Prediction
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.jobs.blocks import Result
from mmsam_geo.jobs.journal import open_journal
from mmsam_geo.jobs.merge import separate_outlines

SHAPER = Shaper(SimpleNamespace(grid=SimpleNamespace(affine=Affine.scale(PIXEL))))


@pytest.mark.parametrize("turn", [0, 33])
@pytest.mark.parametrize(("between", "roof", "joined"), [(9, 9, True), (0, 9, False), (3, 3, False)])
def test_a_gap_closes_where_an_upper_floor_spans_it(between, roof, joined, turn, tmp_path):
    left, gap, right = (affinity.rotate(box(a, 0, b, 12), turn, (0, 0)) for a, b in ((0, 7), (7, 7.8), (7.8, 15)))
    edges = heights((left, roof), (gap, between), (right, roof))
    logits = Logits(np.zeros((2, 2), np.float32), Affine.identity(), edges)
    shaped = SHAPER.shape([Prediction(house, 0.9, logits=logits) for house in (left, right)])
    with open_journal(tmp_path, None) as journal:
        journal.save(Result(0, outlines=dict(enumerate(shaped))))
        separate_outlines(journal, SHAPER)
        houses = [footprint.geometry for footprint in journal.footprints.get([0, 1]).values()]
    assert (common_wall(*houses) > 11) == joined
