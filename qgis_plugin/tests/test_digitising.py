"""The tool beside QGIS's own digitising: its settings, its forms, and its Undo."""

import math

import pytest
from qgis.core import (
    NULL,
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransformContext,
    QgsFieldConstraints,
    QgsGeometry,
    QgsPointXY,
    QgsProject,
    QgsVector,
)
from qgis.PyQt.QtCore import Qt
from qgis.utils import iface

from driver import (
    CONTROL,
    ENTER,
    SHIFT,
    best_iou,
    corners,
    filling_forms,
    iou,
    make_layer,
    middle,
    moved,
    read_shapes,
)
from mmsam_qgis.mapping.geometry import geometry_in

WGS84 = QgsCoordinateReferenceSystem("EPSG:4326")


@pytest.fixture
def house(user, houses):
    """A house that touches no other, filling the view."""
    house = max(houses, key=lambda shape: min(shape.distance(other) for other in houses if other is not shape))
    user.look_at(house, margin=15)
    return house


@pytest.fixture
def pair(user, town):
    """Two houses with a long party wall, filling the view."""
    shapes = read_shapes(town["buildings"], user.crs)
    pairs = [(one, other) for i, one in enumerate(shapes) for other in shapes[:i] if min(one.area(), other.area()) > 40]
    one, other = max(pairs, key=lambda pair: pair[0].buffer(0.1, 1).intersection(pair[1]).area())
    assert one.distance(other) < 0.01
    user.look_at(one.combine(other), margin=10)
    return one, other


def east_of(shape, share):
    """The eastern part of the shape's bounds, and some ground beyond."""
    bounds = shape.boundingBox()
    bounds.setXMinimum(bounds.xMaximum() - share * bounds.width() + 5)
    return QgsGeometry.fromRect(bounds.buffered(5))


def across(shape, skew=0):
    """The ends of a line through the middle of the shape, across its length."""
    _, _, degrees, width, height = shape.orientedMinimumBoundingBox()
    reach = QgsVector(0, min(width, height) / 2 + 2).rotateBy(-math.radians(degrees + 90 + skew))
    return shape.centroid().asPoint() + reach, shape.centroid().asPoint() - reach


def suppress_form(layer):
    config = layer.editFormConfig()
    config.setSuppress(Qgis.AttributeFormSuppression.On)
    layer.setEditFormConfig(config)
    return layer


def test_avoid_overlap_keeps_the_outline_off_a_layer_in_another_crs(user, house):
    road = east_of(house, 0.4)
    roads = make_layer([geometry_in(road, user.crs, WGS84)], WGS84)
    user.drag(house)
    assert user.outline().intersection(road).area() > 10
    QgsProject.instance().setAvoidIntersectionsMode(Qgis.AvoidIntersectionsMode.AvoidIntersectionsLayers)
    QgsProject.instance().setAvoidIntersectionsLayers([roads])
    user.press(ENTER)
    [feature] = user.page.choices.target().getFeatures()
    assert feature.geometry().intersection(road).area() < 1e-4
    assert iou(feature.geometry(), house.difference(road)) > 0.6
    assert feature["area_m2"] == pytest.approx(feature.geometry().area(), rel=0.01)


def test_nothing_overlaps_what_entered_the_layer_after_the_outline_was_drawn(user, house):
    layer = user.save_to(make_layer([], user.crs))
    QgsProject.instance().setAvoidIntersectionsMode(Qgis.AvoidIntersectionsMode.AvoidIntersectionsCurrentLayer)
    user.drag(house)
    user.wait()
    layer.dataProvider().addFeatures(make_layer([east_of(house, 0.4)], user.crs).getFeatures())
    user.press(ENTER)
    one, other = user.saved()
    assert one.distance(other) < 1e-6
    assert one.intersection(other).area() < 1e-6


def test_corners_snap_as_the_project_says(user, house):
    user.drag(house)
    x, y = max(corners(user.outline()))
    marker = (x + 3 * user.canvas.mapUnitsPerPixel(), y)
    make_layer([QgsGeometry.fromPointXY(QgsPointXY(*marker))], user.crs, kind="Point")
    user.drag(house)
    assert marker not in corners(user.outline())

    snapping = QgsProject.instance().snappingConfig()
    snapping.setEnabled(True)
    snapping.setMode(Qgis.SnappingMode.AllLayers)
    QgsProject.instance().setSnappingConfig(snapping)
    user.map(house)
    assert marker in corners(user.saved()[0])


@pytest.mark.parametrize("topological", [True, False])
def test_topological_editing_gives_the_neighbour_the_new_corners(user, house, topological):
    wall = east_of(house, 0.4)
    layer = user.save_to(make_layer([wall], user.crs))
    QgsProject.instance().setTopologicalEditing(topological)
    user.map(house)
    new, old = sorted(user.saved(), key=lambda shape: shape.boundingBox().xMinimum())
    assert new.distance(old) < 1e-6
    assert len(corners(old) & corners(new)) >= 2 if topological else corners(old) == corners(wall)
    layer.undoStack().undo()
    assert [corners(shape) for shape in user.saved()] == [corners(wall)]


def test_the_form_opens_as_for_a_digitised_feature_and_cancelling_keeps_the_draft(user, houses):
    layer = user.save_to(make_layer([], user.crs, "field=use:string&field=score:double"))
    config = layer.editFormConfig()
    config.setReuseLastValue(0, True)
    layer.setEditFormConfig(config)
    with filling_forms() as forms:
        user.map(houses[0])
    assert (len(forms), user.saved()) == (1, [])
    with filling_forms(use="school") as forms:
        user.press(ENTER)
        user.map(houses[1])
    assert [form["use"] or None for form in forms] == [None, "school"]
    assert [(f["use"], 0 < f["score"] <= 1, f.hasGeometry()) for f in layer.getFeatures()] == [
        ("school", True, True)
    ] * 2

    suppress_form(layer)
    with filling_forms() as forms:
        user.map(houses[2])
    assert (forms, len(user.saved())) == ([], 3)


def test_a_not_null_field_is_asked_for_even_where_the_form_is_suppressed(user, house):
    layer = user.save_to(suppress_form(make_layer([], user.crs, "field=use:string")))
    layer.setFieldConstraint(0, QgsFieldConstraints.Constraint.ConstraintNotNull)
    with filling_forms(use="barn"):
        user.map(house)
    assert [feature["use"] for feature in layer.getFeatures()] == ["barn"]


def test_ctrl_z_takes_back_the_click_then_the_box_and_only_then_the_last_building(user, houses):
    user.map(houses[0])
    user.drag(houses[1])
    first = user.outline()
    user.click(middle(houses[1]))
    user.wait()
    user.page.drawing.accept_boxes.setFocus()  # Wherever the focus is.
    user.undo()
    assert (user.outline().equals(first), user.page.mapper.draft.prompt.clicks, len(user.saved())) == (True, (), 1)
    user.undo()
    assert (user.outline(), len(user.saved())) == (None, 1)
    user.undo()
    assert user.saved() == []

    user.canvas.setFocus()  # With nothing to undo, QGIS's action is disabled and the key comes to the canvas.
    user.drag(houses[1])
    user.press(ENTER)
    user.undo()
    assert (user.outline(), user.saved()) == (None, [])


def test_boxing_again_replaces_the_geometry_and_keeps_the_attributes(user, house, tmp_path):
    fields, poor = "field=use:string&field=height_m:double", moved(house, 2, 1)
    layer = user.save_to(make_layer([poor], user.crs, fields, [("mill", 12.5)], tmp_path / "register.gpkg"))
    user.drag(house)
    assert iou(user.outline(user.page.tool.sketch.old), poor) > 0.99
    user.press(ENTER)
    [feature] = layer.getFeatures()
    assert feature.attributes() == [1, "mill", 12.5]
    assert iou(feature.geometry(), house) > iou(poor, house)


def test_a_building_that_the_model_drew_gets_its_new_area(user, house):
    user.map(house.difference(east_of(house, 0.3)))
    [before] = user.page.choices.target().getFeatures()
    user.map(house)
    [after] = user.page.choices.target().getFeatures()
    assert before["area_m2"] < after["area_m2"] == pytest.approx(after.geometry().area(), rel=0.01)


def test_redraw_selected_is_one_undo_and_leaves_the_rest(user, houses):
    poor = [house.buffer(1.2, 2) for house in houses[:3]]
    layer = user.save_to(make_layer(poor, user.crs, "field=name:string", ["a", "b", "c"]))
    layer.selectByExpression("name != 'c'")
    user.page.drawing.redraw.click()
    user.wait()
    assert [feature["name"] for feature in layer.getFeatures()] == ["a", "b", "c"]
    assert [new.area() < 0.95 * old.area() for new, old in zip(user.saved(), poor)] == [True, True, False]
    assert min(iou(new, house) for new, house in zip(user.saved()[:2], houses)) > 0.65
    user.undo()
    assert [corners(shape) for shape in user.saved()] == [corners(shape) for shape in poor]


def test_boxes_follow_the_street_and_neighbours_in_another_crs_share_their_wall(user, pair):
    layer = user.save_to(make_layer([], WGS84))
    QgsProject.instance().setTopologicalEditing(True)
    user.page.drawing.accept_boxes.setChecked(True)
    boxes = [house.buffer(0.5, 1).orientedMinimumBoundingBox()[0] for house in pair]
    user.drag_line(*boxes[0].asPolygon()[0][:2], CONTROL)
    assert user.page.drawing.street.isChecked()
    for box in boxes:  # The second before the first is answered.
        user.drag_line(*box.asPolygon()[0][0:3:2])
        assert iou(user.page.mapper.accepted[-1].prompt.box, box) > 0.9
    user.wait()
    assert min(best_iou(user.saved(), house) for house in pair) > 0.7
    one, other = (feature.geometry() for feature in layer.getFeatures())
    assert len(corners(one) & corners(other)) >= 2
    assert one.intersection(other).area() == 0


def test_a_line_splits_the_draft_square_to_its_walls(user, house):
    user.drag(house)
    whole = user.outline()
    user.drag_line(*across(whole, skew=4), SHIFT)
    user.wait()
    user.undo()
    assert len(user.page.mapper.draft.parts) == 1
    user.drag_line(*across(whole, skew=4), SHIFT)
    user.press(ENTER)
    user.wait()
    one, other = user.page.choices.target().getFeatures()
    assert iou(one.geometry().combine(other.geometry()), whole) > 0.999
    assert [f["area_m2"] / f.geometry().area() for f in (one, other)] == pytest.approx([1, 1], rel=0.01)
    start, end = (QgsPointXY(*corner) for corner in corners(one.geometry()) & corners(other.geometry()))
    assert abs((start.azimuth(end) - whole.orientedMinimumBoundingBox()[2] + 45) % 90 - 45) < 1


def test_a_line_splits_a_saved_row(user, house):
    fields = "field=street:string&field=area_m2:double&field=height_m:double&field=model:string"
    layer = user.save_to(make_layer([house], user.crs, fields, [("High Street", house.area(), 7.0, "buildings")]))
    user.drag_line(*across(house), SHIFT)
    assert [(f["street"], f["height_m"]) for f in layer.getFeatures()] == [("High Street", NULL)] * 2
    assert [f["area_m2"] / f.geometry().area() for f in layer.getFeatures()] == pytest.approx([1, 1], rel=0.01)
    user.undo()
    assert len(user.saved()) == 1


def test_the_shortcut_starts_the_tool(user):
    iface.actionPan().trigger()
    user.dock.close()
    user.canvas.setFocus()
    user.press(Qt.Key.Key_B, SHIFT)
    assert (user.dock.isVisible(), user.canvas.mapTool()) == (True, user.page.tool)


def test_outlines_follow_the_projects_datum_transformation(user, house):
    crs, context = QgsCoordinateReferenceSystem("EPSG:23031"), QgsCoordinateTransformContext()
    context.addCoordinateOperation(user.crs, crs, "+proj=affine +xoff=123 +yoff=204")
    QgsProject.instance().setTransformContext(context)
    layer = user.save_to(make_layer([], crs))
    user.look_at(house, crs=crs)
    user.map(house)
    assert iou(next(layer.getFeatures()).geometry(), moved(house, 123, 204)) > 0.7
