"""Neighbours, fitted together by `separate`."""

from itertools import pairwise

import numpy as np
import pyproj
import pytest
import shapely
from figures import PIXEL, SEEDS, TURNS, bends, blob, box, common_wall, given, iou
from shapely import affinity

from mmsam_geo.polygons.footprints import CORNERS, finish, separate

FAR = (700_000, 6_200_000)
TO_DEGREES = pyproj.Transformer.from_crs(2154, 4326, always_xy=True).transform


def settled(shapes, **options):
    return separate(shapes, [0.5] * len(shapes), resolution=PIXEL, **options)


def placed(shapes, turn):
    return [affinity.translate(affinity.rotate(shape, turn, origin=(0, 0)), *FAR) for shape in shapes]


def terrace(seed, turn, count=8):
    """Houses 6 m wide, as drawn one by one: a little askew, and overlapping by up to 1.4 m or 0.2 m apart."""
    rng = np.random.default_rng(seed)
    truth = [box(6 * index, 0, 6 * index + 6, rng.choice([10, 13])) for index in range(count)]
    drawn = [box(*(house.bounds + rng.uniform(-0.1, [0.7, 0.1, 0.7, 0.1]) * [-1, -1, 1, 1])) for house in truth]
    return placed(truth, turn), placed([affinity.rotate(house, rng.uniform(-0.7, 0.7)) for house in drawn], turn)


def crowd(seed):
    """Sixteen houses, at any angle, that overlap their neighbours."""
    rng = np.random.default_rng(seed)
    places = np.mgrid[:4, :4].reshape(2, -1).T * 9 + rng.uniform(-1, 1, (16, 2)) + FAR
    return [affinity.rotate(box(x, y, x + 10, y + 9), rng.uniform(0, rng.choice([5, 90]))) for x, y in places]


def assert_a_partition(shapes):
    """Also in degrees, where a vertex that only one side has would open a sliver."""
    assert all(shape.geom_type == "MultiPolygon" for shape in shapes)
    for projected in (shapes, shapely.transform(shapes, TO_DEGREES, interleaved=False)):
        assert shapely.is_valid(projected).all() and shapely.coverage_is_valid(projected)


@given(SEEDS, TURNS, ["auto", "square"])
def test_a_terrace_becomes_square_houses_with_one_wall_between_each_two(seed, turn, corners):
    truth, drawn = terrace(seed, turn)
    houses = settled(drawn, corners=corners)
    assert_a_partition(houses)
    assert min(common_wall(*pair) for pair in pairwise(houses)) > 9.5
    assert min(map(iou, houses, truth)) > 0.85
    assert np.concatenate([bends(house) for house in houses]) == pytest.approx([90] * 32, abs=0.01)


@pytest.mark.parametrize(("east", "wall"), [(18, 9), (13, 8.4), (28, 9.6)])
def test_the_narrower_house_gives_way_less_whatever_the_scores(east, wall):
    houses = separate([box(0, 0, 10, 10), box(8, 0, east, 10)], [0.9, 0.1])
    assert shapely.hausdorff_distance(houses, [box(0, 0, wall, 10), box(wall, 0, east, 10)]).max() < 1e-9


def test_two_masks_that_each_hold_half_of_the_other_house_get_one_straight_wall():
    """North-up boxes on a diagonal street give such masks."""
    row = box(0, 0, 16, 12)
    masks = [
        shapely.Polygon([(0, 0), (9, 0), (15, 12), (0, 12)]),
        shapely.Polygon([(1, 0), (16, 0), (16, 12), (7, 12)]),
    ]
    houses = settled(placed([shapely.MultiPolygon([mask]) for mask in masks], 40))
    assert_a_partition(houses)
    assert min(map(iou, houses, placed([box(0, 0, 8, 12), row - box(0, 0, 8, 12)], 40))) > 0.97


def test_an_alley_stays_open():
    shapes = [box(0, 0, 10, 10), box(10.6, 0, 17, 10)]
    assert shapely.hausdorff_distance(settled(shapes), shapes).max() < 1e-9


def test_a_street_shares_its_direction_but_not_with_a_house_that_stands_askew():
    def turns(shapes):
        return np.array(
            [np.angle((np.diff(shapely.get_coordinates(s)[:2], axis=0) @ [1, 1j])[0] ** 4, True) / 4 for s in shapes]
        )

    angles = [0.6, -0.6, 0.6, -0.6, 15]
    shapes = [affinity.rotate(box(14 * i, 0, 14 * i + 9, 8), angle) for i, angle in enumerate(angles)]
    assert np.ptp(turns(settled(shapes))[:4]) < 0.6 and turns(settled(shapes))[4] == pytest.approx(15)
    assert turns(settled(shapes, corners="free")) == pytest.approx(angles)


@given(SEEDS, list(CORNERS))
def test_a_crowd_ends_as_a_partition_of_the_same_ground(seed, corners):
    shapes = crowd(seed)
    results = settled(shapes, corners=corners)
    assert_a_partition(results)
    assert iou(shapely.union_all(results), shapely.union_all(shapes)) > 0.93


@given(SEEDS, draws=10)
def test_ragged_outlines_end_valid_and_apart(seed):
    outlines = [affinity.translate(blob(seed + index, 2.5), FAR[0] + 13 * index, FAR[1]) for index in range(4)]
    assert_a_partition(finish(outlines, [0.5] * 4, PIXEL))


@given(SEEDS, TURNS, draws=10)
def test_order_and_rotation_change_nothing(seed, turn):
    order = np.random.default_rng(seed).permutation(16)
    assert settled(list(np.array(crowd(seed))[order])) == list(np.array(settled(crowd(seed)))[order])
    upright, turned = (settled(terrace(seed, angle)[1]) for angle in (0, turn))
    assert min(iou(affinity.rotate(a, turn, origin=FAR), b) for a, b in zip(upright, turned, strict=True)) > 0.99


@given(SEEDS, TURNS)
def test_houses_drawn_one_at_a_time_meet_those_that_exist(seed, turn):
    truth, drawn = terrace(seed, turn, 3)
    [house] = settled([drawn[1]], fixed=[truth[0], truth[2].geoms[0]])
    for neighbour in (truth[0], truth[2]):
        assert (house & neighbour).area < 1e-6 and (house.boundary & neighbour.buffer(1e-6)).length > 9.5
    assert bends(house) == pytest.approx([90] * 4, abs=0.01)


def test_a_new_house_follows_a_surveyed_wall_with_a_kink():
    old = shapely.Polygon([(0, 0, 3), (10, 0, 3), (10.2, 5, 3), (10, 10, 3), (0, 10, 3)])
    [house] = settled([box(10.25, 0, 18, 10)], fixed=[old])
    assert common_wall(house, shapely.force_2d(old)) > 10 and not (house & old).area


def test_a_nested_shape_is_cut_out_of_the_larger():
    outer, inner = settled([box(0, 0, 20, 20), box(0.2, 5, 8, 12)])
    assert iou(inner, box(0.2, 5, 8, 12)) > 0.97 and iou(outer, box(0, 0, 20, 20) - box(0, 5, 8, 12)) > 0.99
    assert len(bends(outer)) == 8


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("depth", [2.5, 3, 4])
def test_a_hall_that_strays_over_a_shed_gives_it_all_back(turn, depth):
    hall, shed = placed([box(0, 0, 40, 30), box(40 - depth, 10, 46 - depth, 18)], turn)
    for order in (1, -1):
        cut, kept = settled([hall, shed][::order])[::order]
        assert iou(kept, shed) > 0.9 and iou(cut, hall - shed) > 0.99


def test_a_building_given_twice_gets_the_better_shape_twice():
    shapes = [box(0, 0, 10, 10), box(0.3, 0, 10.2, 10)]
    assert all(shape.equals(shapes[1]) for shape in separate(shapes, [0.5, 0.9]))
    assert settled(shapes[:1], fixed=shapes[1:])[0].equals(shapes[0])


def test_a_block_given_with_all_its_houses_stays_whole():
    shapes = [box(0, 0, 20, 10), box(0, 0, 10, 10), box(10, 0, 20, 10)]
    assert shapely.equals(settled(shapes), shapes).all()
    assert settled(shapes[1:2], fixed=shapes[:1])[0].equals(shapes[1])
