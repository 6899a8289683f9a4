"""The algorithms. Each turns its parameters into arguments, and the command's file into its output."""

from __future__ import annotations

from qgis.core import (
    QgsFeatureSink,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterDestination,
    QgsProcessingUtils,
    QgsVectorLayer,
)

from ..review.proposals import COLOURS, change_renderer
from .command import Command, Parameters
from .features import Joined, provenance

POLYGONS, POINTS = QgsProcessing.SourceType.TypeVectorPolygon, QgsProcessing.SourceType.TypeVectorPoint
LINES = QgsProcessing.SourceType.TypeVectorLine
CHANGE_COLOURS = {"unchanged": "#ffe000", **COLOURS, "not checked": "#b0b0b0"}


def _model(label: str) -> tuple[QgsProcessingParameterFile, str]:
    folder = QgsProcessingParameterFile("MODEL", label, QgsProcessingParameterFile.Behavior.Folder, optional=True)
    return folder, "A trained model's folder, or a name such as sam2.1-tiny. By default, the building model."


class _ToBuildings(Command):
    redraws = True
    _output = ""

    def add_outlining(self) -> None:
        self.add_features("AREA", "Area", [POLYGONS], "Work only inside these polygons.")
        self.add_features("SPLIT_BY", "Split by", [POLYGONS, LINES], "Parcels or lines along which houses are split.")
        self.add_option(*_model("Model"), advanced=False)
        quality = QgsProcessingParameterEnum("QUALITY", "Quality", ["Fast", "Best"], defaultValue=0)
        self.add(quality, "The best quality takes several times as long.")
        styles = ["auto", "square", "free"]
        corners = QgsProcessingParameterEnum("CORNERS", "Corners", styles, defaultValue="auto", usesStaticStrings=True)
        self.add_option(corners, "Right angles where the data allows, right angles only, or any angle.", False)
        self.add_number("MIN_AREA", "Smallest area (m²)", "A search leaves out smaller buildings.")
        self.add_number("MIN_HEIGHT", "Lowest height (m)", "A search leaves out lower buildings.")
        self.add_number(
            "MIN_SCORE", "Lowest score", "A search leaves out what it is less sure of, from 0 to 1.", most=1
        )
        self.add_output()

    def add_output(self) -> None:
        self.add(QgsProcessingParameterFeatureSink("OUTPUT", "Buildings", POLYGONS), "The footprints.")

    def processAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Parameters:
        path = QgsProcessingUtils.generateTempFilename("buildings.gpkg")
        best = self.redraws and self.parameterAsEnum(parameters, "QUALITY", context)
        if not self.run_command([f"--output={path}", *["--quality=best"] * best], parameters, context, feedback):
            return {}
        result = QgsVectorLayer(f"{path}|layername=buildings", "buildings", "ogr")
        rows = Joined(result, self.given, context.transformContext(), self.redraws)
        self._provenance = provenance(path)
        layout, options = (rows.fields, rows.kind, rows.crs), [*rows.layer_options(), f"DESCRIPTION={self._provenance}"]
        sink, key = self.parameterAsSink(parameters, "OUTPUT", context, *layout, layerOptions=options)
        if sink is None or not sink.addFeatures(rows.features, QgsFeatureSink.Flag.FastInsert):
            raise QgsProcessingException(self.invalidSinkError(parameters, "OUTPUT"))
        self._output = key
        return {"OUTPUT": key}

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> Parameters:
        layer = QgsProcessingUtils.mapLayerFromString(self._output, context) if self._output else None
        if isinstance(layer, QgsVectorLayer):
            self.finish(layer)
        return {}

    def finish(self, layer: QgsVectorLayer) -> None:
        """Say how the layer was made, for a format that has no description of its own."""
        metadata = layer.metadata()
        metadata.setAbstract(self._provenance)
        layer.setMetadata(metadata)


class Segment(_ToBuildings):
    """Outlines one building for each box or point, from one sensor or several together. With neither boxes nor points,
    it finds every building in the layers, or in the area.

    The layers may differ in CRS and resolution. The result keeps each prompt's attributes, and adds a score, the area,
    the height, and the sensors and model used. A prompt in which nothing is found keeps its row, with no geometry.
    """

    title = "Outline buildings"

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add_features("BOXES", "Boxes", [POLYGONS], "A rough polygon around each building.")
        self.add_features("POINTS", "Points", [POINTS], "A point on each building.")
        raw = QgsProcessingParameterBoolean("RAW", "Raw outlines", defaultValue=False)
        self.add_option(raw, "Follow the mask, and do not straighten walls.", option="raw-outlines")
        self.add_outlining()


class Update(_ToBuildings):
    """Compares a layer of footprints with new imagery or heights, and says what has changed.

    The field change is unchanged, changed, new, not found or not checked, and change_score says how sure a flag is.
    Only a changed building gets a new outline. Every row keeps its attributes.

    To go through the flags one by one, choose the result under Review > More in the MM-SAM Buildings dock.
    """

    title = "Update footprints"

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add_features("FOOTPRINTS", "Old footprints", [POLYGONS], "The layer to check. It is not changed.")
        redraw = QgsProcessingParameterBoolean("REDRAW", "Also redraw unchanged buildings", defaultValue=False)
        self.add_option(redraw, "For a layer whose outlines are poor throughout.", advanced=False)
        self.add_outlining()

    def finish(self, layer: QgsVectorLayer) -> None:
        super().finish(layer)
        layer.setRenderer(change_renderer("change", CHANGE_COLOURS))


class Heights(_ToBuildings):
    """Measures the ground's elevation, and the roof's low, median and top height, for your own footprints.

    Give a point cloud, a surface model or heights above ground. The polygons and their attributes stay as they are.
    """

    title = "Measure building heights"
    sensors = ("lidar", "height", "dsm", "dtm")
    redraws = False

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add_features("FOOTPRINTS", "Footprints", [POLYGONS], "The buildings to measure. The layer is not changed.")
        self.add_output()


class Train(Command):
    """Adapts the model to your sensors and your region, and saves it as a folder.

    Boxes are enough to teach it a new sensor that lies over imagery. Given reference footprints instead, it also
    learns how buildings look in your region, and how you draw them.

    Choose the folder as the model in the dock, or in Outline buildings. The first run downloads PyTorch.
    """

    title = "Train a model"

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add_features("BOXES", "Boxes", [POLYGONS], "A rough polygon around each building.")
        self.add_features("MASKS", "Reference footprints", [POLYGONS], "Exact outlines to learn from.")
        complete = QgsProcessingParameterBoolean("COMPLETE", "The footprints hold every building", defaultValue=False)
        self.add_option(complete, "Then the model also learns what is not a building.", advanced=False)
        self.add_features(
            "AREA", "Area", [POLYGONS], "Where the footprints hold every building. By default, everywhere."
        )
        self.add_option(*_model("Model to start from"), advanced=False)
        minutes = QgsProcessingParameterNumber(
            "MINUTES", "Minutes", QgsProcessingParameterNumber.Type.Double, defaultValue=10, minValue=0.01
        )
        self.add_option(minutes, "How long to train for.", advanced=False)
        self.add(QgsProcessingParameterFolderDestination("OUTPUT", "Trained model"), "A new or empty folder.")

    def processAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Parameters:
        folder = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        return {"OUTPUT": folder} if self.run_command([f"--output={folder}"], parameters, context, feedback) else {}


class _ToGeoTiff(Command):
    output_label: str

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add(QgsProcessingParameterRasterDestination("OUTPUT", self.output_label), "A cloud-optimised GeoTIFF.")

    def processAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Parameters:
        path = self.parameterAsOutputLayer(parameters, "OUTPUT", context)
        # As with every Processing algorithm, QGIS asks before the user picks an existing file.
        arguments = [f"--output={path}", "--overwrite"]
        return {"OUTPUT": path} if self.run_command(arguments, parameters, context, feedback) else {}


class Rasterize(_ToGeoTiff):
    """Turns a point cloud or a surface model into a raster of height above ground, in metres.

    The ground comes from the terrain model if you give one, or else from the cloud's ground class or a filter.
    Spectral LiDAR gives a band for each of its channels.
    """

    title = "Rasterize height above ground"
    output_label = "Height"
    sensors = ("lidar", "dsm", "dtm", "mslidar")


class Align(_ToGeoTiff):
    """Puts several sensors on one grid, with the shift between them removed, as one raster with named bands.

    Outline buildings does this by itself. Use this to see what the model sees, or to feed other tools.
    """

    title = "Align sensors"
    output_label = "Aligned"
