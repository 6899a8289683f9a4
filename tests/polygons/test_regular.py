import numpy as np
import pytest
import shapely
from affine import Affine
from figures import PIXEL, SEEDS, TURNS, bends, blob, box, given, heights, iou, picture, traced
from scipy.ndimage import gaussian_filter
from shapely import affinity

from mmsam_geo.polygons.edges import EdgeMap
from mmsam_geo.polygons.footprints import CORNERS, Evidence, finish, regularise, regularise_all
from mmsam_geo.polygons.trace import offset


def assert_square(truth, turn, corners):
    truth = affinity.rotate(truth, turn)
    outline = traced(truth)
    footprint = regularise(outline, PIXEL)
    assert bends(footprint) == pytest.approx([90] * corners, abs=0.01)
    assert iou(footprint, truth) > iou(outline, truth) - 0.005


@given((5.0, 60.0), (5.0, 25.0), TURNS)
def test_a_rectangle_gets_its_four_corners_back(length, width, turn):
    assert_square(box(0, 0, length, width), turn, 4)


@given((4.0, 15.0), (4.0, 15.0), (5.0, 10.0), TURNS)
def test_an_l_shape_gets_six_square_corners(first, second, width, turn):
    assert_square(box(0, 0, width + first, width) | box(0, 0, width, width + second), turn, 6)


@given((4.0, 15.0), TURNS)
def test_a_courtyard_is_kept_and_squared(side, turn):
    assert_square(box(0, 0, 30, 28) - box(7, 6, 7 + side, 6 + side), turn, 8)


@given((50.0, 75.0), TURNS)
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


@given((8.0, 25.0), [False, True], TURNS)
def test_a_stadium_and_an_oval_keep_their_curves(radius, oval, turn):
    stadium = shapely.LineString([(0, 0), (30, 0)]).buffer(radius, 64)
    truth = affinity.rotate(affinity.scale(shapely.Point(0, 0).buffer(radius, 64), 1.5) if oval else stadium, turn)
    footprint = regularise(traced(truth), PIXEL)
    assert bends(footprint).max() < (60 if oval and radius < 13 else 40)  # A small oval's tips may be cut flat.
    assert iou(footprint, truth) > 0.97


def test_a_sliver_goes():
    footprint = regularise(shapely.MultiPolygon([box(0, 0, 12, 9) | box(12, 4, 20, 4.2)]), PIXEL)
    assert footprint.hausdorff_distance(box(0, 0, 12, 9)) < PIXEL


@given(SEEDS, TURNS, (1, 50))
def test_place_rotation_and_ring_start_change_nothing(seed, turn, start):
    outline = traced(box(0, 0, 14 + seed % 9, 9) | box(1 + seed % 7, 0, 12, 16) | box(0, -0.4, 5, 0))
    move = Affine.translation(700_000, 6_200_000) @ Affine.rotation(turn)
    parts = [shapely.Polygon(np.roll(part.exterior.coords[1:], start, 0), part.interiors) for part in outline.geoms]
    moved = regularise(affinity.affine_transform(shapely.MultiPolygon(parts), move.to_shapely()), PIXEL)
    assert iou(affinity.affine_transform(moved, (~move).to_shapely()), regularise(outline, PIXEL)) > 0.995


@given(SEEDS, [0.3, 1, 3], [0.02, PIXEL, 2, 50], list(CORNERS))
def test_any_outline_gives_a_valid_footprint_close_to_it(seed, smoothing, resolution, corners):
    outline = blob(seed, smoothing)
    footprint = regularise(outline, resolution, corners)
    assert footprint.geom_type == "MultiPolygon" and footprint.is_valid
    assert iou(footprint, outline) >= (0.7 if resolution <= PIXEL and smoothing > 1 else 0.2)


@pytest.mark.parametrize("shape", [box(0, 0, 0.001, 0.001), box(0, 0, 50, 0.01), box(0, 0, 1, 1)])
def test_a_shape_with_any_area_keeps_a_footprint(shape):
    assert iou(finish([shape], [0.5], PIXEL)[0], shape) >= 0.8


def test_missing_shapes_keep_their_places():
    assert finish([], [], PIXEL) == []
    assert finish([None], [np.nan], PIXEL) == [None]
    assert [bool(shape) for shape in finish([None, box(0, 0, 9, 9)], [np.nan, 1], PIXEL)] == [False, True]


@given((25.0, 65.0), TURNS)
def test_a_wing_at_an_angle_is_square_in_itself(angle, turn):
    truth = box(0, 0, 34, 11) | affinity.rotate(box(26, 0, 50, 9), angle, origin=(26, 0))
    footprint = regularise(traced(truth := affinity.rotate(truth, turn)), PIXEL)
    assert iou(footprint, truth) > 0.96 and len(bends(footprint)) <= len(bends(truth))
    assert np.isclose(bends(footprint), 90, atol=0.01).sum() >= 4


@given((25.0, 45.0), TURNS)
def test_a_wedge_stays_a_wedge(angle, turn):
    truth = affinity.rotate(shapely.Polygon([(0, 0), (20, 0), (20, 3), (0, 3 + 20 * np.tan(np.radians(angle)))]), turn)
    footprint = regularise(traced(truth), PIXEL)
    assert iou(footprint, truth) > 0.94 and len(bends(footprint)) <= 5


@given(SEEDS, [0.7, 1.5, 3], draws=12)
def test_square_corners_are_all_square(seed, smoothing):
    for outline in (blob(seed, smoothing), traced(shapely.Point(0, 0).buffer(2 + seed % 15))):
        assert bends(regularise(outline, PIXEL, "square")) == pytest.approx(90, abs=0.01)


def test_free_corners_keep_a_skew_that_auto_takes_for_square():
    outline = traced(shapely.Polygon([(0, 0), (12, 0), (11.2, 8), (0, 8)]))
    assert bends(regularise(outline, PIXEL)) == pytest.approx(90)
    assert sorted(bends(regularise(outline, PIXEL, "free"))) == pytest.approx([84, 90, 90, 96], abs=2.5)


def edges_of(truth, seen=None):
    mask, transform = picture(truth)
    x, y = transform @ np.meshgrid(np.arange(mask.shape[1]) + 0.5, np.arange(mask.shape[0]) + 0.5)
    valid = np.ones(mask.shape, bool) if seen is None else shapely.contains_xy(seen, x, y)
    return Evidence(edges=EdgeMap([(0.2 + 0.5 * gaussian_filter(mask, 0.8) * np.ones((3, 1, 1)), valid)], transform))


@given(TURNS, [-1, 1])
def test_the_edges_in_a_picture_turn_and_move_the_walls(turn, sign):
    truth = affinity.rotate(box(0, 0, 6, 5), turn)
    outline = traced(affinity.rotate(offset(truth, sign * PIXEL), 6))
    assert (
        iou(regularise(outline, PIXEL, evidence=edges_of(truth)), truth) > iou(regularise(outline, PIXEL), truth) + 0.02
    )


@given((12.0, 33.0))
def test_the_cells_of_coarse_heights_do_not_turn_a_house_north_up(turn):
    truth = affinity.rotate(box(0, 0, 9, 6), turn)
    mask, transform = picture(truth)
    cells = np.kron(mask[1::3, 1::3], np.ones((3, 3)))
    evidence = Evidence(edges=EdgeMap([(0.7 * cells[None], np.ones(cells.shape, bool))], transform))
    assert iou(regularise(traced(truth), PIXEL, evidence=evidence), truth) > 0.94


@given(SEEDS, list(CORNERS), draws=4)
def test_outlines_drawn_together_come_out_as_each_alone(seed, corners):
    stadium, house = shapely.LineString([(0, 0), (30, 0)]).buffer(9), affinity.rotate(box(0, 0, 9, 6), seed)
    outlines = [blob(seed, 3), None, traced(stadium), traced(box(0, 0, 30, 28) - box(7, 6, 15, 14)), traced(house)]
    evidence = [Evidence(), Evidence(), Evidence(), Evidence(prompt=box(-1, -1, 31, 29)), edges_of(house)]
    alone = [regularise(outline, PIXEL, corners, own) for outline, own in zip(outlines, evidence, strict=True)]
    together = regularise_all(outlines, PIXEL, corners, evidence)
    assert together[1] is None and np.nanmax(shapely.hausdorff_distance(together, alone)) < 1e-6


@given((20.0, 70.0))
def test_the_edge_of_the_data_does_not_turn_a_house(turn):
    house, seen = affinity.rotate(box(-6, -5, 6, 5), turn), shapely.box(-50, -50, 50, -1)
    footprint = regularise(traced(house & seen), PIXEL, evidence=edges_of(house, seen))
    assert iou(footprint, house & seen) > 0.88 and len(bends(footprint)) <= 5


@given((12.0, 30.0), (0.6, 1.2))
def test_a_narrow_end_at_the_edge_of_the_data_is_no_spike(turn, end):
    house, seen = affinity.rotate(box(0, -end, 12, 8), -turn, (0, 0)), shapely.box(-50, -50, 50, 0)
    footprint = regularise(traced(house & seen), PIXEL, evidence=edges_of(house, seen))
    assert offset(house, 2 * PIXEL).contains(footprint)


@given(TURNS)
def test_a_turned_box_gives_its_direction_to_a_shapeless_outline(turn):
    outline = shapely.MultiPolygon([shapely.Point(0, 0).buffer(2) | box(-1.5, -1.5, 1.5, 1.5)])
    prompt = affinity.rotate(box(-3, -3, 3, 3), turn)
    wall = np.diff(shapely.get_coordinates(regularise(outline, PIXEL, evidence=Evidence(prompt=prompt)))[:2], axis=0)
    assert abs(np.angle(((wall @ [1, 1j])[0] / np.exp(1j * np.radians(turn))) ** 4, deg=True)) / 4 < 2


def test_a_wall_follows_the_part_of_the_outline_that_the_model_is_sure_of():
    """A tree hides half of the north wall. There the logits are flat, and their contour lies 0.8 m too far south."""
    outline = shapely.MultiPolygon([box(0, 0, 12, 8) - box(6, 7.2, 12, 8)])
    x, y = np.meshgrid(np.arange(-4, 16, 0.4) + 0.2, np.arange(12, -4, -0.4) - 0.2)
    depth = shapely.distance(outline.boundary, shapely.points(x, y)) * np.where(
        shapely.contains_xy(outline, x, y), 1, -1
    )
    logits = np.float32(depth * np.where((x > 6) & (y > 5), 0.3, 8)), Affine(0.4, 0, -4, 0, -0.4, 12)
    assert len(bends(regularise(outline, PIXEL))) == 6
    assert len(bends(regularise(outline, PIXEL, evidence=Evidence(logits)))) == 4


@pytest.mark.parametrize("metres", [0.5, 3, 12, 28])
def test_the_edges_give_heights_back_in_metres(metres):
    assert heights((box(0, 0, 4, 4), metres)).heights(np.array([2 + 2j, 6 + 2j])) == pytest.approx(
        [metres, 0], 0.03, 0.01
    )


@given(TURNS)
def test_a_step_in_an_outline_stays_only_where_the_heights_show_it(turn):
    house, row = (affinity.rotate(s, turn, (0, 0)) for s in (box(0, 0, 7, 12) | box(0, 0, 8, 6), box(0, 0, 20, 12)))
    alone, terraced = (regularise(traced(house), PIXEL, evidence=Evidence(edges=heights((s, 9)))) for s in (house, row))
    assert (len(bends(alone)), len(bends(terraced))) == (6, 4)


def test_an_offset_is_valid_even_where_the_buffer_is_not(monkeypatch):
    bow_tie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    monkeypatch.setattr(shapely, "buffer", lambda *arguments, **options: bow_tie)
    assert (offset(shapely.box(0, 0, 2, 2), 1) & shapely.box(0, 0, 2, 2)).area == pytest.approx(2)
