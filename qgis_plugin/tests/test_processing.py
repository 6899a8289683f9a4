"""The algorithms: from Python, in a model, and from qgis_process."""

import json
import os
import subprocess
from pathlib import Path

import processing
import pytest
from osgeo import gdal
from qgis.core import (
    Qgis,
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransformContext,
    QgsGeometry,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QByteArray, QDate

from driver import best_iou, iou, make_layer, read_shapes
from mmsam_qgis import FOLDER


def test_segment_takes_the_selected_boxes_and_keeps_their_attributes(town):
    boxes = QgsProject.instance().addMapLayer(QgsVectorLayer(str(town["boxes"])))
    boxes.selectByExpression("building_id IN (2, 3)")
    feedback, percentages = QgsProcessingFeedback(), []
    feedback.progressChanged.connect(percentages.append)
    selected = QgsProcessingFeatureSourceDefinition(boxes.id(), True)
    parameters = {"RGB": str(town["rgb"]), "BOXES": selected, "OUTPUT": "TEMPORARY_OUTPUT"}
    found = processing.run("mmsam:segment", parameters, feedback=feedback)["OUTPUT"]
    truth = {f["building_id"]: f.geometry() for f in QgsVectorLayer(str(town["buildings"])).getFeatures()}
    scores = {f["building_id"]: iou(f.geometry(), truth[f["building_id"]]) for f in found.getFeatures()}
    assert scores.keys() == {2, 3}
    assert min(scores.values()) > 0.6
    assert percentages[-1] == 100


def test_awkward_fields_and_geometries_lose_no_row_or_attribute(town, tmp_path):
    truth = QgsVectorLayer(str(town["buildings"]))
    house, other = (feature.geometry() for feature in list(truth.getFeatures())[:2])
    x0, y0, x1, y1 = other.boundingBox().toRectF().getCoords()
    bow_tie = QgsGeometry.fromWkt(f"POLYGON (({x0} {y0}, {x1} {y1}, {x1} {y0}, {x0} {y1}, {x0} {y0}))")
    fields = "field=fid:integer&field=geom:string&field=name:string&field=score:string&field=change:string"
    rows = [(7, "x", name, "good", "unchanged") for name in "abc"]
    boxes = make_layer([house, bow_tie, QgsGeometry()], truth.crs(), fields, rows)
    parameters = {"RGB": str(town["rgb"]), "BOXES": boxes, "OUTPUT": str(tmp_path / "found.gpkg")}
    found = list(QgsVectorLayer(processing.run("mmsam:segment", parameters)["OUTPUT"]).getFeatures())
    assert [(f["fid"], f["geom"], f["name"], f["prompt_score"], f["change"]) for f in found] == rows
    assert [f.geometry().isEmpty() for f in found] == [False, False, True]
    assert "MMSAM_GEO_MODEL=" in QgsVectorLayer(parameters["OUTPUT"]).metadata().abstract()
    assert 0.6 < iou(found[0].geometry(), house) < 0.999


def test_parcels_split_a_box_and_both_layers_give_their_attributes(town):
    truth = QgsVectorLayer(str(town["buildings"]))
    one, other = (feature.geometry() for feature in list(truth.getFeatures("kind = 'terrace'"))[:2])
    boxes = make_layer([one.combine(other).buffer(0.3, 1)], truth.crs(), "field=street:string", [("High Street",)])
    parcels = make_layer([one, other], truth.crs(), "field=parcel:string", "ab")
    parameters = {"RGB": str(town["rgb"]), "BOXES": boxes, "SPLIT_BY": parcels, "OUTPUT": "memory:"}
    found = sorted(processing.run("mmsam:segment", parameters)["OUTPUT"].getFeatures(), key=lambda f: f["parcel"])
    assert [(f["street"], f["parcel"]) for f in found] == [("High Street", "a"), ("High Street", "b")]
    assert iou(found[0].geometry(), one) > 0.7


@pytest.fixture
def register(town, tmp_path):
    """Every other building, as a surveyor keeps it: with keys, Z and awkward values, and on a datum of its own.

    The project's transformation to that datum is 30 m from PROJ's.
    """
    truth = QgsVectorLayer(str(town["buildings"]))
    crs = QgsCoordinateReferenceSystem("EPSG:23031")
    context = QgsCoordinateTransformContext()
    context.addCoordinateOperation(truth.crs(), crs, "+proj=affine +xoff=123 +yoff=204")
    QgsProject.instance().setTransformContext(context)
    shapes = [shape.coerceToType(Qgis.WkbType.PolygonZ, 41.5)[0] for shape in read_shapes(town["buildings"], crs)[::2]]
    fields = "field=fid:long&field=parcel:string&field=scan:binary&field=built:date"
    rows = [(100 + 3 * i, "1204/05/11", QByteArray(b"\x00\xff"), QDate(1990, 1, 2)) for i in range(len(shapes))]
    layer = make_layer(shapes, crs, fields, rows, tmp_path / "register.gpkg", "PolygonZ")
    layer.setFieldAlias(1, "Parcel number")
    return layer


def whole_rows(layer, names):
    return {f["fid"]: (f.geometry().asWkt(), *(f[name] for name in names)) for f in layer.getFeatures()}


def test_update_leaves_the_rows_unaltered_and_follows_the_projects_datum_transformation(town, register, tmp_path):
    parameters = {"RGB": str(town["rgb"]), "DSM": str(town["dsm"]), "FOOTPRINTS": register}
    parameters |= {"DATES": "rgb=2020, dsm=2024-05", "ALIGN_TO": "rgb", "CORNERS": "square", "MIN_AREA": 60}
    processing.runAndLoadResults("mmsam:update", parameters | {"OUTPUT": str(tmp_path / "updated.gpkg")})
    [updated] = [layer for layer in QgsProject.instance().mapLayers().values() if layer is not register]
    names = register.fields().names()
    before, after = whole_rows(register, names), whole_rows(updated, names)
    assert {key: after[key][1:] for key in before} == {key: row[1:] for key, row in before.items()}
    unchanged = [f["fid"] for f in updated.getFeatures("change = 'unchanged'")]
    assert len(unchanged) > 0.7 * len(before)
    assert all(after[key] == before[key] for key in unchanged)
    assert (updated.crs(), updated.fields().field("parcel").alias()) == (register.crs(), "Parcel number")

    new, missing = list(updated.getFeatures("change = 'new'")), read_shapes(town["buildings"], register.crs())[1::2]
    assert max(best_iou(missing, f.geometry()) for f in new) > 0.7
    assert min(f["area_m2"] for f in new) >= 60
    assert updated.uniqueValues(updated.fields().lookupField("change")) <= {
        category.value() for category in updated.renderer().categories()
    }


def test_heights_are_added_to_rows_that_stay_as_they_are(town, register, tmp_path):
    gdal.Warp(str(tmp_path / "dsm.tif"), str(town["dsm"]), dstSRS=QgsRasterLayer(str(town["rgb"])).crs().authid())
    parameters = {"DSM": str(tmp_path / "dsm.tif"), "UNITS": "dsm=m", "FOOTPRINTS": register, "OUTPUT": "memory:"}
    measured = processing.run("mmsam:heights", parameters)["OUTPUT"]
    names = register.fields().names()
    assert whole_rows(measured, names) == whole_rows(register, names)
    assert [f.attributeMap() for f in measured.getFeatures() if not 1.5 < f["height_m"] <= f["roof_top_m"] < 40] == []


def test_a_sensor_that_only_the_projects_transformation_places_is_refused(town, register, tmp_path):
    gdal.Translate(str(tmp_path / "dsm.tif"), str(town["dsm"]), outputSRS="EPSG:23031")
    parameters = {"RGB": str(town["rgb"]), "DSM": str(tmp_path / "dsm.tif"), "OUTPUT": "memory:"}
    with pytest.raises(QgsProcessingException, match="the project's own transformation"):
        processing.run("mmsam:segment", parameters)


def test_tiles_are_read_as_a_virtual_point_cloud(town, tmp_path):
    tiles = {"LAYERS": [str(town["lidar"])], "OUTPUT": str(tmp_path / "town.vpc")}
    parameters = {"LIDAR": processing.run("pdal:virtualpointcloud", tiles)["OUTPUT"], "OUTPUT": "TEMPORARY_OUTPUT"}
    height = QgsRasterLayer(processing.run("mmsam:rasterize", parameters)["OUTPUT"])
    assert 3 < height.dataProvider().bandStatistics(1).maximumValue < 60


def test_a_model_chains_rasterize_into_align(town):
    given, model = QgsProcessingModelChildParameterSource, QgsProcessingModelAlgorithm("chain")
    steps = {
        "rasterize": {"DSM": given.fromStaticValue(str(town["dsm"]))},
        "align": {
            "RGB": given.fromStaticValue(str(town["rgb"])),
            "HEIGHT": given.fromChildOutput("rasterize", "OUTPUT"),
        },
    }
    for name, parameters in steps.items():
        step = QgsProcessingModelChildAlgorithm(f"mmsam:{name}")
        step.setChildId(name)
        for key, source in parameters.items():
            step.addParameterSources(key, [source])
        model.addChildAlgorithm(step)
    results = processing.run(model, {})["CHILD_RESULTS"]
    aligned = QgsRasterLayer(results["align"]["OUTPUT"])
    assert aligned.bandCount() == 4
    assert 3 < aligned.dataProvider().bandStatistics(4).maximumValue < 60


def test_qgis_process_rasterizes_a_point_cloud(town, tmp_path):
    variables = os.environ | {"QGIS_PLUGINPATH": str(FOLDER.parent), "QGIS_CUSTOM_CONFIG_PATH": str(tmp_path)}
    subprocess.run(["qgis_process", "plugins", "enable", "mmsam_qgis"], env=variables, check=True, capture_output=True)
    arguments = ["run", "mmsam:rasterize", "--json", "--", f"LIDAR={town['lidar']}", f"OUTPUT={tmp_path}/h.tif"]
    ended = subprocess.run(["qgis_process", *arguments], env=variables, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    height = QgsRasterLayer(json.loads(ended.stdout)["results"]["OUTPUT"])
    assert 3 < height.dataProvider().bandStatistics(1).maximumValue < 60


def test_training_reports_progress_and_can_be_cancelled(town, tmp_path):
    class Impatient(QgsProcessingFeedback):
        def setProgressText(self, text):
            self.cancel()

    feedback = Impatient()
    parameters = {"RGB": str(town["rgb"]), "MASKS": str(town["buildings"]), "OUTPUT": str(tmp_path / "model")}
    assert processing.run("mmsam:train", parameters, feedback=feedback) == {}
    assert feedback.isCanceled()
    assert not list(Path(parameters["OUTPUT"]).glob("[!.]*"))


def test_the_librarys_message_becomes_the_error(town):
    parameters = {"RGB": str(town["rgb"]), "BOXES": str(town["boxes"]), "MODEL": "nothing", "OUTPUT": "memory:"}
    with pytest.raises(QgsProcessingException, match=r"^nothing: not a model"):
        processing.run("mmsam:segment", parameters)


def test_every_algorithm_and_parameter_has_help():
    algorithms = QgsApplication.processingRegistry().providerById("mmsam").algorithms()
    assert {algorithm.name() for algorithm in algorithms} == {
        "segment",
        "update",
        "heights",
        "train",
        "rasterize",
        "align",
    }
    for algorithm in algorithms:
        assert algorithm.shortHelpString()
        assert all(parameter.help() for parameter in algorithm.parameterDefinitions())


def test_rasters_are_offered_as_geotiff_only():
    align = QgsApplication.processingRegistry().algorithmById("mmsam:align")
    assert align.parameterDefinition("OUTPUT").supportedOutputRasterLayerExtensions() == ["tif"]
