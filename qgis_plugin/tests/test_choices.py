"""Which layers are read, and what the library is told about them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from osgeo import gdal
from qgis.core import QgsCoordinateReferenceSystem, QgsPointCloudLayer, QgsProject
from qgis.PyQt.QtTest import QTest

from driver import User, add_raster, filling_forms, iou, moved, pause, read_shapes
from mmsam_qgis.mapping.layers import as_sources
from mmsam_qgis.mapping.sensors import guess_layers
from mmsam_qgis.messages import UserError


def guessed():
    return {sensor: layer.name() for sensor, layer in guess_layers(QgsProject.instance()).items()}


def test_the_guess_takes_the_top_imagery_and_a_height_over_the_same_ground(town, tmp_path):
    gdal.Translate(str(tmp_path / "far.tif"), str(town["dsm"]), outputBounds=[0, 100, 100, 0], outputSRS="EPSG:3857")
    add_raster(town["rgb"], "old")
    add_raster(town["rgb"], "ortho 2024")
    add_raster(town["dsm"], "landuse")
    add_raster(town["dsm"], "DTM")
    add_raster(town["dsm"], "dsm hillshade")
    add_raster(tmp_path / "far.tif", "far dsm")
    assert guessed() == {"rgb": "ortho 2024"}
    add_raster(town["dsm"], "MNS_50cm")
    assert guessed() == {"rgb": "ortho 2024", "dsm": "MNS_50cm", "dtm": "DTM"}


def test_choices_are_saved_with_the_project(user, town, tmp_path):
    choices, project = user.page.choices, QgsProject.instance()
    user.page.stop_drawing()
    add_raster(town["dsm"], "unnamed")
    user.choose(choices.sensors.combos["dsm"], "unnamed")
    user.choose(choices.model, "Stock SAM 2.1 tiny")
    user.choose(choices.corners, "Any angle")
    QTest.keyClicks(choices.sensors.dates["dsm"], "2021-06x\r")
    scene = choices.scene()
    assert project.write(str(tmp_path / "project.qgz"))
    project.clear()
    pause()
    assert (choices.sensors.layers(), choices.model.name) == ({}, "")
    assert project.read(str(tmp_path / "project.qgz"))
    pause()
    assert choices.scene() == scene
    assert (list(scene.sources.files), scene.model) == (["rgb", "dsm"], "sam2.1-tiny")
    assert (scene.sources.dates, scene.corners) == ({"dsm": "2021-06"}, "free")


def test_the_sensor_on_screen_stays_in_place(user, town, tmp_path):
    """The heights lie 3 m east of the imagery, and an outline follows the one that the user sees."""
    west, north, east, south = (corner := gdal.Info(str(town["dsm"]), format="json")["cornerCoordinates"])[
        "upperLeft"
    ] + corner["lowerRight"]
    gdal.Translate(str(tmp_path / "dsm.tif"), str(town["dsm"]), outputBounds=[west + 3, north, east + 3, south])
    heights = add_raster(tmp_path / "dsm.tif")
    house = max(read_shapes(town["buildings"], user.crs), key=lambda shape: shape.area() * (shape.area() < 400))
    offsets = []
    for visible in (True, False):
        QgsProject.instance().layerTreeRoot().findLayer(heights).setItemVisibilityChecked(visible)
        user.drag(moved(house, 1.5, 0).buffer(2, 2))
        offsets.append(user.outline().centroid().asPoint().x() - house.centroid().asPoint().x())
    assert offsets[0] - offsets[1] == pytest.approx(3, abs=1)


def test_a_project_and_a_layer_saved_by_release_0_1_0_open_whole(user, town, houses, tmp_path):
    shutil.copytree(Path(__file__).parent / "release-0.1.0", tmp_path, dirs_exist_ok=True)
    shutil.copy(town["rgb"], tmp_path / "rgb.tif")
    shutil.copy(town["dsm"], tmp_path / "dsm.tif")
    user.page.stop_drawing()
    assert QgsProject.instance().read(str(tmp_path / "project.qgz"))
    pause()
    choices = user.page.choices
    scene, layer = choices.scene(), choices.target()
    assert {sensor: layer.name() for sensor, layer in choices.sensors.layers().items()} == {"rgb": "Photo", "dsm": "B"}
    assert (scene.model, scene.resolution, layer.name()) == ("sam2.1-tiny", 0.4, "Buildings")
    before = [(row.geometry().asWkt(), row.attributes()) for row in layer.getFeatures()]
    assert len(before) == 2

    user.choose(choices.model, "Building model")
    user.page.start_drawing()
    user.look_at(houses[2], crs=user.crs)
    with filling_forms() as forms:
        user.map(houses[2])
    assert layer.commitChanges()
    *old, new = layer.getFeatures()
    assert ([(row.geometry().asWkt(), row.attributes()) for row in old], forms) == (before, [])
    assert layer.fields().names() == ["fid", "score", "area_m2", "sensors", "model", "height_m"]
    assert new["sensors"] == "rgb+height"


def test_the_bands_and_the_crs_set_in_qgis_count(town):
    imagery, surface = add_raster(town["rgb"]), add_raster(town["dsm"])
    context = QgsProject.instance().transformContext()
    imagery.renderer().setRedBand(3)
    imagery.renderer().setBlueBand(1)
    assert as_sources({"rgb": imagery}, context).bands == {"rgb": [3, 2, 1]}
    for layer in (imagery, surface):
        layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32601"))
    assert as_sources({"rgb": imagery}, context).rendered == imagery.id()
    with pytest.raises(UserError, match="not the one in its file"):
        as_sources({"dsm": surface}, context)


def test_a_real_point_cloud_that_states_no_crs_is_enough(data, tmp_path):
    folder, crs = data / "scenes/dordogne", QgsCoordinateReferenceSystem("EPSG:2154")
    # QGIS cannot open the original, whose extra bytes are declared three times.
    subprocess.run(["pdal", "translate", folder / "points.laz", tmp_path / "points.copc.laz"], check=True)
    cloud = QgsPointCloudLayer(str(tmp_path / "points.copc.laz"), "points", "copc")
    assert not cloud.crs().isValid()
    cloud.setCrs(crs)
    QgsProject.instance().addMapLayer(cloud)
    user = User(crs)
    user.open_dock()
    house = max(read_shapes(folder / "buildings.gpkg", crs), key=lambda shape: shape.area())
    user.look_at(house, crs=crs)
    user.drag(house)
    assert iou(user.outline(), house) > 0.7
