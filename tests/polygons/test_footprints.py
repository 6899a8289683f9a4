from itertools import combinations

import numpy as np
import pytest
import shapely
from affine import Affine
from scipy.ndimage import gaussian_filter
from shapely import affinity

from mmsam_geo.polygons.footprints import finish, regularise, separate
from mmsam_geo.polygons.trace import offset, trace

PIXEL = 0.2
turns, seeds = (0.0, 360.0), (0, 10_000)


def given(*ranges):
    """Run the test on 40 draws: from a list, or between two bounds. Hypothesis's draws change with the source code."""

    def draw(rng, span):
        if isinstance(span, list):
            return span[rng.integers(len(span))]
        return int(rng.integers(*span)) if isinstance(span[0], int) else rng.uniform(*span)

    def decorate(test):
        def run():
            rng = np.random.default_rng(0)
            for _ in range(40):
                test(*(draw(rng, span) for span in ranges))

        return run

    return decorate


def box(*bounds):
    return shapely.MultiPolygon([shapely.box(*bounds)])


def iou(first, second):
    return (first & second).area / (first | second).area


def traced(truth):
    """The outline that a smooth model would give: blurred by 3 pixels, and traced on cells of 4."""
    west, south, east, north = truth.buffer(4).bounds
    mask = shapely.contains_xy(truth, *np.meshgrid(np.arange(west, east, PIXEL), np.arange(south, north, PIXEL)))
    logits = gaussian_filter(mask - 0.5, 3)[::4, ::4]
    return trace(logits, Affine(4 * PIXEL, 0, west - 2 * PIXEL, 0, 4 * PIXEL, south - 2 * PIXEL))


def blob(seed, smoothing=1.5):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(24, 24)), smoothing)
    return trace(noise - np.median(noise), Affine(4 * PIXEL, 0, 0, 0, -4 * PIXEL, 0))


def bends(shape):
    """By how many degrees the outline turns at each vertex."""
    edges = [np.diff(np.array(ring.coords) @ [1, 1j]) for ring in shapely.get_rings(shapely.get_parts(shape))]
    return np.concatenate([np.abs(np.angle(ring / np.roll(ring, 1), deg=True)) for ring in edges])


def assert_square(truth, turn, corners):
    truth = affinity.rotate(truth, turn)
    outline = traced(truth)
    footprint = regularise(outline, PIXEL)
    assert bends(footprint) == pytest.approx([90] * corners, abs=0.01)
    assert iou(footprint, truth) > iou(outline, truth) - 0.005


@given((5.0, 60.0), (5.0, 25.0), turns)
def test_a_rectangle_gets_its_four_corners_back(length, width, turn):
    assert_square(box(0, 0, length, width), turn, 4)


@given((4.0, 15.0), (4.0, 15.0), (5.0, 10.0), turns)
def test_an_l_shape_gets_six_square_corners(first, second, width, turn):
    assert_square(box(0, 0, width + first, width) | box(0, 0, width, width + second), turn, 6)


@given((4.0, 15.0), turns)
def test_a_courtyard_is_kept_and_squared(side, turn):
    assert_square(box(0, 0, 30, 28) - box(7, 6, 7 + side, 6 + side), turn, 8)


@given((50.0, 75.0), turns)
def test_an_oblique_wall_keeps_its_angle(angle, turn):
    truth = shapely.Polygon([(0, 0), (30, 0), (30 - 14 / np.tan(np.radians(angle)), 14), (0, 14)])
    footprint = regularise(traced(affinity.rotate(truth, turn)), PIXEL)
    assert sorted(bends(footprint)) == pytest.approx([angle, 90, 90, 180 - angle], abs=4)


@given((3.0, 40.0))
def test_a_tank_stays_round(radius):
    truth = shapely.Point(0, 0).buffer(radius, 64)
    footprint = regularise(traced(truth), PIXEL)
    assert bends(footprint).max() < 40
    assert footprint.hausdorff_distance(truth) < 1.5 * PIXEL


@given((8.0, 25.0), [False, True], turns)
def test_a_stadium_and_an_oval_keep_their_curves(radius, oval, turn):
    stadium = shapely.LineString([(0, 0), (30, 0)]).buffer(radius, 64)
    truth = affinity.rotate(affinity.scale(shapely.Point(0, 0).buffer(radius, 64), 1.5) if oval else stadium, turn)
    footprint = regularise(traced(truth), PIXEL)
    assert bends(footprint).max() < 40
    assert iou(footprint, truth) > 0.97


def test_a_sliver_goes():
    footprint = regularise(shapely.MultiPolygon([box(0, 0, 12, 9) | box(12, 4, 20, 4.2)]), PIXEL)
    assert footprint.hausdorff_distance(box(0, 0, 12, 9)) < PIXEL


@given(seeds, turns, (1, 50))
def test_place_rotation_and_ring_start_change_nothing(seed, turn, start):
    outline = blob(seed, 3)
    move = Affine.translation(700_000, 6_200_000) @ Affine.rotation(turn)
    parts = [shapely.Polygon(np.roll(part.exterior.coords[1:], start, 0), part.interiors) for part in outline.geoms]
    moved = regularise(affinity.affine_transform(shapely.MultiPolygon(parts), move.to_shapely()), PIXEL)
    assert iou(affinity.affine_transform(moved, (~move).to_shapely()), regularise(outline, PIXEL)) > 0.999


@given(seeds, [0.3, 1, 3], [0.02, PIXEL, 2, 50])
def test_any_outline_gives_a_valid_footprint_close_to_it(seed, smoothing, resolution):
    outline = blob(seed, smoothing)
    footprint = regularise(outline, resolution)
    assert footprint.geom_type == "MultiPolygon" and footprint.is_valid
    assert iou(footprint, outline) >= 0.8


@pytest.mark.parametrize("shape", [box(0, 0, 0.001, 0.001), box(0, 0, 50, 0.01), box(0, 0, 1, 1)])
def test_a_shape_with_any_area_keeps_a_footprint(shape):
    assert iou(finish([shape], [0.5], PIXEL)[0], shape) >= 0.8


def test_missing_shapes_keep_their_places():
    assert finish([], [], PIXEL) == []
    assert finish([None], [np.nan], PIXEL) == [None]
    assert [bool(shape) for shape in finish([None, box(0, 0, 9, 9)], [np.nan, 1], PIXEL)] == [False, True]


def test_the_higher_score_keeps_shared_ground():
    left, right = separate([box(0, 0, 10, 10), box(8, 0, 17, 10)], [0.9, 0.8])
    assert left == box(0, 0, 10, 10)
    assert right.hausdorff_distance(box(10, 0, 17, 10)) < 0.002 and len(bends(right)) == 4


def test_a_thin_shape_gives_way_too():
    _, thin = separate([box(0, 0, 10, 10), box(9, 4, 14, 4.3)], [0.9, 0.2])
    assert thin.hausdorff_distance(box(10, 4, 14, 4.3)) < 0.002


def test_a_nested_shape_is_cut_out_of_the_larger_whatever_its_score():
    outer, inner = separate([box(0, 0, 20, 20), box(0.2, 5, 8, 12)], [0.9, 0.1])
    assert inner == box(0.2, 5, 8, 12)
    assert outer.hausdorff_distance(box(0, 0, 20, 20) - box(0, 5, 8, 12)) < 0.002


@pytest.mark.parametrize(
    "shapes",
    [
        pytest.param([box(0, 0, 10, 10), box(0.3, 0, 10.2, 10)], id="one building twice"),
        pytest.param([box(0, 0, 20, 10), box(0, 0, 10, 10), box(10, 0, 20, 10)], id="a block and all its houses"),
        pytest.param([box(0, 0, 10, 10), box(10, 0, 20, 10)], id="a shared wall"),
    ],
)
def test_these_stay_whole(shapes):
    assert separate(shapes, np.linspace(0.5, 0.9, len(shapes))) == shapes


def crowd(seed):
    """Sixteen houses far from the origin that overlap their neighbours, and scores with ties."""
    rng = np.random.default_rng(seed)
    places = np.mgrid[:4, :4].reshape(2, -1).T * 9 + rng.uniform(-1, 1, (16, 2)) + (700_000, 6_200_000)
    shapes = [affinity.rotate(box(x, y, x + 10, y + 9), rng.uniform(0, 90)) for x, y in places]
    return shapes, rng.choice([0.5, 0.7, 0.9], 16)


@given(seeds)
def test_neighbours_end_valid_and_apart(seed):
    shapes, scores = crowd(seed)
    results = finish(shapes, scores, PIXEL)
    assert all(shape.geom_type == "MultiPolygon" and shape.is_valid for shape in results)
    assert not any((first & second).area for first, second in combinations(results, 2))
    assert iou(shapely.union_all(results), shapely.union_all(shapes)) > 0.98


@given(seeds)
def test_a_result_depends_only_on_direct_neighbours_in_any_order(seed):
    shapes, scores = crowd(seed)
    own = seed % len(shapes)
    near = [index for index in np.random.default_rng(seed).permutation(16) if shapes[index].intersects(shapes[own])]
    assert separate([shapes[index] for index in near], scores[near])[near.index(own)] == separate(shapes, scores)[own]


def test_an_offset_is_valid_even_where_the_buffer_is_not(monkeypatch):
    bow_tie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    monkeypatch.setattr(shapely, "buffer", lambda *arguments, **options: bow_tie)
    assert (offset(shapely.box(0, 0, 2, 2), 1) & shapely.box(0, 0, 2, 2)).area == pytest.approx(2)
