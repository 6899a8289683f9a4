"""The rules of change, on drawn shapes in place of a model's findings."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import box
from shapely.affinity import rotate, translate

from mmsam_geo.inference.predictor import Prediction
from mmsam_geo.update.changes import Comparison
from mmsam_geo.update.evidence import Sight, Thresholds

HOUSE = box(0, 0, 12, 10)
TERRACE = [box(x, 0, x + 6, 10) for x in range(0, 24, 6)]


@dataclass
class Ground:
    """The search found `roofs`. The map shows them, and is `doubt` on `hidden` ground. The decoder draws `decoded`."""

    roofs: list
    hidden: shapely.Geometry = field(default_factory=shapely.Polygon)
    doubt: float = 0.4
    decoded: shapely.Geometry | None = None
    thresholds = Thresholds(bare=0.01, doubtful=0.1)

    def sight(self, shape):
        built, hidden = ((shape & part).area / shape.area for part in (shapely.union_all(self.roofs), self.hidden))
        return Sight(built + self.doubt * hidden, 1.0)

    def found_near(self, shape):
        return [Prediction(roof, 0.9) for roof in self.roofs if roof.envelope.intersects(shape.envelope)]

    def prompted(self, shape):
        return self.decoded or shapely.union_all(self.roofs) & shape

    def tall_enough(self, outline):
        return True


def compare(old, ground):
    comparison = Comparison(np.array(old), ground, min_area=15)
    for row in range(len(old)):
        comparison.test(row)
    new = [verdict for roof in ground.roofs for verdict in comparison.add(Prediction(roof, 0.9))]
    return [comparison.verdict(row) for row in range(len(old))], new


def classes(old, ground):
    verdicts, new = compare(old, ground)
    return [verdict.note or verdict.change for verdict in verdicts + new]


@pytest.mark.parametrize(
    ("roofs", "expected"),
    [
        ([HOUSE.buffer(1, join_style="mitre")], ["unchanged"]),
        ([translate(HOUSE, 2.9)], ["unchanged"]),
        ([box(0, 0, 6, 10), box(6, 0, 12, 10)], ["unchanged"]),
        ([HOUSE | box(12, 0, 15, 3)], ["unchanged"]),
        ([HOUSE | box(12, 0, 17, 6)], ["extended"]),
        ([box(0, 0, 7, 10)], ["partly demolished"]),
        ([box(6, 0, 20, 10)], ["rebuilt"]),
        ([box(11.5, 0, 24, 10)], ["rebuilt"]),
        ([], ["not found"]),
        ([box(30, 0, 40, 10)], ["not found", "new"]),
        ([HOUSE, box(12, 0, 18, 6)], ["unchanged", "new"]),
        ([HOUSE, box(20, 0, 23, 3)], ["unchanged"]),
    ],
)
def test_what_became_of_a_house(roofs, expected):
    assert classes([HOUSE], Ground(roofs)) == expected


def test_a_terrace_found_as_one_roof_stands_and_its_missing_house_is_new():
    row = Ground([box(0, 0, 24, 10)])
    assert classes(TERRACE, row) == ["unchanged"] * 4
    for missing in range(4):
        verdicts, [new] = compare(TERRACE[:missing] + TERRACE[missing + 1 :], row)
        assert {verdict.change for verdict in verdicts} == {"unchanged"}
        assert new.outline.geometry.symmetric_difference(TERRACE[missing]).area < 0.01


def test_hidden_ground_is_no_sign_of_demolition():
    assert classes([HOUSE], Ground([], hidden=HOUSE)) == ["hidden or unclear"]
    assert classes([HOUSE], Ground([box(0, 0, 7, 10)], hidden=box(7, 0, 12, 10))) == ["unchanged"]


def test_the_decoder_saves_a_house_that_the_map_doubts_but_not_a_bare_foundation():
    assert classes([HOUSE], Ground([], HOUSE, doubt=0.05)) == ["not found"]
    assert classes([HOUSE], Ground([], HOUSE, doubt=0.05, decoded=HOUSE)) == ["hidden or unclear"]
    assert classes([HOUSE], Ground([], decoded=HOUSE)) == ["not found"]
    assert classes([HOUSE], Ground([box(0, 0, 7, 10)], decoded=HOUSE)) == ["unchanged"]


def test_plain_and_large_changes_rank_first():
    old = [HOUSE, translate(HOUSE, 30), box(60, 0, 64, 5)]
    plain, doubtful, small = (verdict.sureness for verdict in compare(old, Ground([], old[1], doubt=0.05))[0])
    assert 1 >= plain > max(doubtful, small) > 0


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(0, 180), st.floats(0.1, 0.6), st.sampled_from([7, 17]))
def test_a_changed_house_keeps_its_standing_walls_and_then_stays_as_it_is(angle, eaves, length):
    old, roof, kept = (
        translate(rotate(shape, angle, (0, 0)), 720_000, 6_240_000)
        for shape in (HOUSE, box(-eaves, -eaves, length, 10 + eaves), shapely.LineString([(0, 0), (0, 10), (6, 10)]))
    )
    [verdict], new = compare([old], Ground([roof]))
    [outline] = verdict.outline.geometry.geoms
    assert not new and outline.is_valid and not outline.interiors
    assert outline.boundary.buffer(1e-6).covers(kept)
    assert outline.area == pytest.approx(10 * length, rel=0.06)
    assert classes([outline], Ground([roof])) == ["unchanged"]
