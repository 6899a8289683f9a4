"""Which layers are read, and what the library is told about them."""

import subprocess

import pytest
from osgeo import gdal
from qgis.core import QgsCoordinateReferenceSystem, QgsPointCloudLayer, QgsProject

from driver import User, add_raster, iou, pause, read_shapes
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
    scene = choices.scene()
    assert project.write(str(tmp_path / "project.qgz"))
    project.clear()
    pause()
    assert (choices.sensors.layers(), choices.model.name) == ({}, "")
    assert project.read(str(tmp_path / "project.qgz"))
    pause()
    assert choices.scene() == scene
    assert (list(scene.sources.files), scene.model) == (["rgb", "dsm"], "sam2.1-tiny")


def test_the_bands_and_the_crs_set_in_qgis_count(town):
    imagery, surface = add_raster(town["rgb"]), add_raster(town["dsm"])
    imagery.renderer().setRedBand(3)
    imagery.renderer().setBlueBand(1)
    assert as_sources({"rgb": imagery}).bands == {"rgb": [3, 2, 1]}
    for layer in (imagery, surface):
        layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32601"))
    assert as_sources({"rgb": imagery}).rendered == imagery.id()
    with pytest.raises(UserError, match="not the one in its file"):
        as_sources({"dsm": surface})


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
