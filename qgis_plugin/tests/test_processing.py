"""The algorithms: from Python, in a model, and from qgis_process."""

import json
import os
import subprocess
from pathlib import Path

import processing
import pytest
from qgis.core import (
    QgsApplication,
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
    QgsVectorLayerUtils,
)

from driver import iou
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


@pytest.mark.parametrize("kind", ["string", "integer"])
def test_awkward_fields_and_geometries_lose_no_row_or_attribute(town, kind):
    truth = QgsVectorLayer(str(town["buildings"]))
    house = next(truth.getFeatures()).geometry()
    x0, y0, x1, y1 = house.boundingBox().toRectF().getCoords()
    bow_tie = QgsGeometry.fromWkt(f"POLYGON (({x0} {y0}, {x1} {y1}, {x1} {y0}, {x0} {y1}, {x0} {y0}))")
    fields = f"field=fid:{kind}&field=geom:string&field=name:string"
    boxes = QgsVectorLayer(f"MultiPolygon?crs={truth.crs().authid()}&{fields}", "boxes", "memory")
    for name, shape in zip("abc", (house, bow_tie, QgsGeometry()), strict=True):
        boxes.dataProvider().addFeature(QgsVectorLayerUtils.createFeature(boxes, shape, {0: "7", 1: "x", 2: name}))
    found = processing.run("mmsam:segment", {"RGB": str(town["rgb"]), "BOXES": boxes, "OUTPUT": "memory:"})["OUTPUT"]
    rows = [(int(f["prompt_fid"]), f["prompt_geom"], f["name"], f.hasGeometry()) for f in found.getFeatures()]
    assert rows == [(7, "x", "a", True), (7, "x", "b", True), (7, "x", "c", False)]


def test_update_adds_what_the_layer_lacks_and_colours_the_changes(town, tmp_path):
    old = QgsVectorLayer(f"{town['buildings']}|subset=building_id % 2 = 0")
    parameters = {"RGB": str(town["rgb"]), "FOOTPRINTS": old, "OUTPUT": str(tmp_path / "updated.gpkg")}
    processing.runAndLoadResults("mmsam:update", parameters)
    [updated] = QgsProject.instance().mapLayers().values()
    rows = [(feature["building_id"], feature["change"]) for feature in updated.getFeatures()]
    assert [key for key, change in rows if change != "new"] == [feature["building_id"] for feature in old.getFeatures()]
    coloured = {category.value() for category in updated.renderer().categories()}
    assert {"redrawn", "new"} <= {change for _, change in rows} <= coloured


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
    assert {algorithm.name() for algorithm in algorithms} == {"segment", "update", "train", "rasterize", "align"}
    for algorithm in algorithms:
        assert algorithm.shortHelpString()
        assert all(parameter.help() for parameter in algorithm.parameterDefinitions())
