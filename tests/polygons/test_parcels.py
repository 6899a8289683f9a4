import numpy as np
import pytest
import shapely
from figures import SEEDS, TURNS, bends, box, common_wall, given, iou
from shapely import affinity

from mmsam_geo.polygons.parcels import NO_PARCEL, split

ROW = box(0, 0, 24, 10)


def moved(shape, turn):
    return affinity.translate(affinity.rotate(shape, turn, origin=(0, 0)), 700_000, 6_200_000)


@given((-1.5, 1.5), (-2.0, 2.0), TURNS, [0, 0.05, -0.05])
def test_parcels_that_are_a_little_off_give_whole_houses(dx, dy, turn, gap):
    """The street is a parcel too, and the parcels may have gaps or overlaps between them."""
    parcels = [shapely.box(6 * i + dx + gap, dy, 6 * i + 6 + dx, 25) for i in range(-1, 5)] + [
        shapely.box(-50, -9, 50, dy)
    ]
    rows = split([moved(ROW, turn)], shapely.STRtree([moved(parcel, turn) for parcel in parcels]))
    pieces = [piece for _, _, piece in rows]
    assert sorted(parcel for _, parcel, _ in rows) == [1, 2, 3, 4]
    assert shapely.coverage_is_valid(pieces) and iou(shapely.union_all(pieces), moved(ROW, turn)) > 0.9999
    assert np.concatenate([bends(piece) for piece in pieces]) == pytest.approx([90] * 16, abs=0.5 if gap else 0.01)


def test_lines_split_even_if_they_stop_short_and_carry_no_parcel():
    lines = [
        shapely.LineString([(8, 1), (8, 9.5)]),
        shapely.MultiLineString([[(16, -5), (16, 30)], [(23, -5), (23, 30)]]),
    ]
    rows = split([None, ROW], shapely.STRtree(lines))
    assert [row[:2] for row in rows] == [(0, NO_PARCEL), *[(1, NO_PARCEL)] * 3]
    assert [piece.area for _, _, piece in rows[1:]] == pytest.approx([80, 80, 80])


def test_a_strip_of_a_wing_stays_with_the_wing():
    houses = shapely.MultiPolygon([box(0, 0, 16, 10) | box(8, 10, 16, 20)])
    rows = split([houses], shapely.STRtree([shapely.box(-5, -5, 8.6, 30), shapely.box(8.6, -5, 30, 30)]))
    assert [piece.bounds[3] for _, _, piece in rows] == pytest.approx([10, 20], abs=1e-3)
    assert shapely.coverage_is_valid([piece for _, _, piece in rows])


def test_a_house_that_is_not_split_stays_as_it_is_and_takes_its_parcel():
    shapes = [box(0, 0, 10, 10), box(40, 0, 42, 2), box(90, 0, 99, 9)]
    rows = split(shapes, shapely.STRtree([shapely.box(-9, -9, 1, 20), shapely.box(1, -9, 41.5, 20), None]))
    assert rows == [(0, 1, shapes[0]), (1, 1, shapes[1]), (2, NO_PARCEL, shapes[2])]


def test_a_cut_that_ends_on_a_party_wall_gives_the_neighbour_its_vertex():
    rows = split([ROW, box(0, 10, 24, 20)], shapely.STRtree([shapely.box(-5, -5, 12, 10), shapely.box(12, -5, 30, 10)]))
    assert [common_wall(piece, rows[2][2]) for _, _, piece in rows[:2]] == pytest.approx([12, 12])


@given(SEEDS, draws=15)
def test_any_parcels_leave_a_partition_with_no_sliver(seed):
    rng = np.random.default_rng(seed)
    block = moved(shapely.MultiPolygon([box(0, 0, 40, 30) - box(12, 11, 28, 19)]), seed)
    seeds = moved(shapely.multipoints(rng.uniform(-5, 45, (14, 2))), seed)
    pieces = [piece for _, _, piece in split([block], shapely.STRtree(shapely.voronoi_polygons(seeds).geoms))]
    assert shapely.is_valid(pieces).all() and shapely.coverage_is_valid(pieces) and len(pieces) > 3
    assert iou(shapely.union_all(pieces), block) > 0.9999
    assert not shapely.is_empty(shapely.buffer(pieces, -1.45)).any()
