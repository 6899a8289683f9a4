"""Mouse and keys on the real canvas, with the real worker and weights."""

import json

import processing
import pytest
from qgis.core import QgsGeometry, QgsProject, QgsRectangle, QgsVectorLayer
from qgis.PyQt.QtCore import Qt
from qgis.utils import iface

from driver import ENTER, ESCAPE, RIGHT, User, add_raster, in_library, iou, middle, read_shapes, wait_until

BACKSPACE = Qt.Key.Key_Backspace
BY_THE_LIBRARY = """if True:
    import json, sys, shapely, mmsam_geo
    folder, box, (include, exclude) = sys.argv[1], shapely.from_wkt(sys.argv[2]), json.loads(sys.argv[3])
    sources = {"rgb": f"{folder}/rgb.tif", "height": f"{folder}/height.tif"}
    with mmsam_geo.Segmenter(sources, align_to="rgb") as segmenter:
        buildings = [segmenter.segment(box), segmenter.segment(box, [include], [exclude])]
    print(json.dumps([building.geometry.wkt for building in buildings]))"""


def test_a_real_scene_in_another_crs_gives_the_librarys_polygons(data, monkeypatch):
    folder = data / "scenes/beziers-centre"
    add_raster(folder / "height.tif")
    user = User(add_raster(folder / "rgb.tif").crs())
    user.open_dock()
    # An outline depends a little on the tile that holds it, so both sides encode only what the prompt needs.
    monkeypatch.setattr(user.page.mapper, "look_ahead", lambda *view: None)
    house = sorted(read_shapes(folder / "buildings.gpkg", user.crs), key=QgsGeometry.area)[80]
    user.look_at(house, crs="EPSG:3857", rotation=20)

    box = user.drag(house)
    first = user.outline()
    clicks = [user.click(middle(house)), user.click(middle(first.difference(house.buffer(-1.5, 4))), RIGHT)]
    refined = user.outline()

    expected = in_library(BY_THE_LIBRARY, folder, box.asWkt(), json.dumps([[p.x(), p.y()] for p in clicks]))
    assert first.hausdorffDistance(QgsGeometry.fromWkt(expected[0])) < 0.01
    assert refined.hausdorffDistance(QgsGeometry.fromWkt(expected[1])) < 0.01
    assert iou(first, house) > 0.6
    assert iou(first, refined) < 0.999


def test_refine_take_back_accept_and_undo(user, houses):
    user.drag(houses[0])
    first = user.outline()
    assert iou(first, houses[0]) > 0.7
    assert "seen by rgb\nScore" in user.page.status.text()
    cut = user.click(middle(houses[0]), RIGHT)
    assert user.page.mapper.draft.prompt.points(False)[0].distance(cut) < 0.01
    user.press(BACKSPACE)
    outline = user.outline()
    assert outline.equals(first)

    user.press(ENTER)
    [feature] = user.page.choices.target().getFeatures()
    assert iou(feature.geometry(), outline) > 0.999
    assert feature["area_m2"] == pytest.approx(outline.area(), rel=0.01)
    assert (feature["sensors"], feature["seen_by"], user.outline()) == ("rgb", "rgb", None)
    iface.mainWindow().findChild(type(iface.actionExit()), "mActionUndo").trigger()
    assert user.saved() == []


def test_escape_drops_an_outline_that_is_still_on_its_way(user, houses):
    user.drag(houses[0])
    user.press(ESCAPE)
    user.press(ENTER)
    assert (user.outline(), user.saved()) == (None, [])


def test_quick_boxes_are_all_accepted_in_order(user, houses):
    user.page.drawing.accept_boxes.setChecked(True)
    for house in houses[:3]:
        user.drag(house)
    user.wait()
    saved = sorted(user.page.choices.target().getFeatures(), key=lambda feature: -feature.id())
    assert [iou(f.geometry(), house) > 0.6 for f, house in zip(saved, houses)] == [True] * 3


def test_the_preview_follows_the_mouse(user, houses):
    user.page.drawing.live_preview.setChecked(True)
    for house in houses[:2]:
        user.hover(middle(house))
        assert user.outline(user.page.tool.sketch.preview).contains(middle(house))
    assert user.page.mapper.draft is None


def test_a_users_own_layer_keeps_its_crs_type_and_fields(user, houses, tmp_path):
    template = QgsVectorLayer("PolygonZ?crs=EPSG:4326&field=SCORE:double", "", "memory")
    path = processing.run("native:savefeatures", {"INPUT": template, "OUTPUT": str(tmp_path / "mine.gpkg")})["OUTPUT"]
    layer = QgsProject.instance().addMapLayer(QgsVectorLayer(path, "<b>mine</b>"))
    assert user.page.choices.target() is None
    user.choose(user.page.choices.layer, layer.name())

    layer.setReadOnly(True)
    user.drag(houses[0])
    user.press(ENTER)
    outline = user.outline()
    assert user.warnings()[0].startswith("&lt;b&gt;mine&lt;/b&gt;: the layer cannot be edited")

    layer.setReadOnly(False)
    user.press(ENTER)
    assert layer.commitChanges()
    assert iou(QgsGeometry.unaryUnion(read_shapes(path, user.crs)), outline) > 0.999
    assert layer.fields().names() == ["fid", "SCORE"]
    assert 0 < next(layer.getFeatures())["SCORE"] <= 1


def test_a_box_off_the_data_is_explained_and_work_goes_on(user, houses):
    far = QgsGeometry(houses[0])
    far.translate(5000, 0)
    user.look_at(far)
    user.drag(far)
    assert user.outline() is None
    assert "outside the data" in user.warnings()[0]
    user.look_at(houses[0])
    user.drag(houses[0])
    assert iou(user.outline(), houses[0]) > 0.7


def test_the_view_is_encoded_ahead_and_its_gate_weights_are_shown(user, town):
    add_raster(town["dsm"])

    def weights():
        user.page.gate.click()
        user.wait()
        return QgsProject.instance().mapLayersByName("Sensor trusted")

    wait_until(weights, every=1)
    [layer] = weights()
    centre = user.ground(user.canvas.viewport().rect().center())
    assert layer.crs() == user.crs
    assert sum(layer.dataProvider().sample(centre, band)[0] for band in (1, 2)) == pytest.approx(1, abs=0.02)
    assert list(user.page.choices.sensors.layers()) == ["rgb", "dsm"]


def test_an_xyz_layer_is_read_through_qgis(user, houses, web, tmp_path):
    [imagery] = QgsProject.instance().mapLayers().values()
    tiling = {"EXTENT": imagery, "ZOOM_MIN": 19, "ZOOM_MAX": 19, "OUTPUT_DIRECTORY": str(tmp_path)}
    processing.run("native:tilesxyzdirectory", tiling)
    QgsProject.instance().removeMapLayer(imagery)
    address = f"{web(tmp_path)}/%7Bz%7D/%7Bx%7D/%7By%7D.png"
    tiles = add_raster(f"type=xyz&zmin=19&zmax=19&username=me&password=sesame&url={address}", "tiles", "wms")
    tiles.setOpacity(0.1)
    assert user.page.choices.resolution.isVisible()
    assert "sesame" not in repr(user.page.choices.scene())

    user.look_at(houses[0], crs="EPSG:4326")
    user.drag(houses[0])
    assert iou(user.outline(), houses[0]) > 0.7

    wide = QgsGeometry.fromRect(QgsRectangle.fromCenterAndSize(middle(houses[0]), 3000, 3000))
    user.page.mapper.draw_box(wide, user.crs)
    user.wait()
    assert "1408 m at a time" in user.warnings()[0]
