"""The algorithms. Each turns its parameters into arguments, and the command's file into its output."""

from __future__ import annotations

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsFeatureSink,
    QgsFillSymbol,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterDestination,
    QgsProcessingUtils,
    QgsRendererCategory,
    QgsVectorLayer,
)

from .command import Command, Parameters
from .features import saved_copy

POLYGONS, POINTS = QgsProcessing.SourceType.TypeVectorPolygon, QgsProcessing.SourceType.TypeVectorPoint
CHANGE_COLOURS = {"redrawn": "#ffe000", "new": "#00e5ff", "not found": "#ff2d55", "not checked": "#b0b0b0"}
OUTLINE = {"style": "no", "outline_width": "0.5", "joinstyle": "miter"}


class _WithModel(Command):
    def add_features(self, name: str, label: str, kind: QgsProcessing.SourceType, help: str) -> None:
        self.add(QgsProcessingParameterFeatureSource(name, label, [kind], optional=True), help)

    def add_model(self, label: str) -> None:
        folder = QgsProcessingParameterFile("MODEL", label, QgsProcessingParameterFile.Behavior.Folder, optional=True)
        self.add(folder, "A trained model's folder, or a name such as sam2.1-tiny. By default, the building model.")

    def shared_arguments(self, parameters: Parameters, context: QgsProcessingContext) -> list[str]:
        """Features go through a copy, which honours the selection, filters and unsaved edits, and has no login."""
        arguments = []
        for definition in self.parameterDefinitions():
            name = definition.name()
            if isinstance(definition, QgsProcessingParameterFeatureSource) and parameters.get(name):
                source = self.parameterAsSource(parameters, name, context)
                if source is None:
                    raise QgsProcessingException(self.invalidSourceError(parameters, name))
                arguments.append(f"--{name.lower()}={saved_copy(source, name, context)}")
        model = self.parameterAsFile(parameters, "MODEL", context)
        return [*arguments, f"--model={model}"] if model else arguments


class _ToBuildings(_WithModel):
    _output = ""

    def add_shared(self) -> None:
        self.add_features("AREA", "Area", POLYGONS, "Work only inside these polygons.")
        self.add_model("Model")
        quality = QgsProcessingParameterEnum("QUALITY", "Quality", ["Fast", "Best"], defaultValue=0)
        self.add(quality, "The best quality takes several times as long.")
        self.add(QgsProcessingParameterFeatureSink("OUTPUT", "Buildings", POLYGONS), "The footprints.")

    def processAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Parameters:
        path = QgsProcessingUtils.generateTempFilename("buildings.gpkg")
        arguments = [*self.shared_arguments(parameters, context), f"--output={path}"]
        arguments += ["--quality=best"] if self.parameterAsEnum(parameters, "QUALITY", context) else []
        arguments += ["--raw-outlines"] if self.parameterAsBoolean(parameters, "RAW", context) else []
        if not self.run_command(arguments, feedback):
            return {}
        found = QgsVectorLayer(f"{path}|layername=buildings", "buildings", "ogr")
        sink, key = self.parameterAsSink(parameters, "OUTPUT", context, found.fields(), found.wkbType(), found.crs())
        if sink is None or not sink.addFeatures(found.getFeatures(), QgsFeatureSink.Flag.FastInsert):
            raise QgsProcessingException(self.invalidSinkError(parameters, "OUTPUT"))
        self._output = key
        return {"OUTPUT": key}


class Segment(_ToBuildings):
    """Outlines one building for each box or point, from one sensor or several together. With neither boxes nor points,
    it finds every building in the layers, or in the area.

    The layers may differ in CRS and resolution. The result keeps each prompt's attributes, and adds a score, the area,
    and the sensors and model used. A prompt in which nothing is found keeps its row, with no geometry.

    A model's first use downloads SAM (150 MB) and takes half a minute more.
    """

    title = "Outline buildings"

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add_features("BOXES", "Boxes", POLYGONS, "A rough polygon around each building.")
        self.add_features("POINTS", "Points", POINTS, "A point on each building.")
        raw = QgsProcessingParameterBoolean("RAW", "Raw outlines", defaultValue=False)
        self.add(raw, "Follow the mask, and do not straighten walls.", advanced=True)
        self.add_shared()


class Update(_ToBuildings):
    """Redraws an old layer of footprints on new imagery, keeps its attributes, and adds the buildings that it lacks.

    The imagery alone decides what stands, so the other layers may be older. The field change says what became of each
    building: redrawn, new, not found or not checked. The last two keep their old outline.

    A building that is not found is demolished, hidden or missed. Check those by eye, from the lowest score.
    """

    title = "Update footprints"
    needed = ("rgb",)

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        old = QgsProcessingParameterFeatureSource("FOOTPRINTS", "Old footprints", [POLYGONS])
        self.add(old, "The layer to bring up to date. It is not changed.")
        self.add_shared()

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> Parameters:
        """Colour the outlines by their change."""
        layer = QgsProcessingUtils.mapLayerFromString(self._output, context) if self._output else None
        if isinstance(layer, QgsVectorLayer):
            categories = [
                QgsRendererCategory(change, QgsFillSymbol.createSimple({**OUTLINE, "outline_color": colour}), change)
                for change, colour in CHANGE_COLOURS.items()
            ]
            layer.setRenderer(QgsCategorizedSymbolRenderer("change", categories))
        return {}


class Train(_WithModel):
    """Adapts the model to your sensors and your region, and saves it as a folder.

    Boxes are enough to teach it a new sensor that lies over imagery. Given reference footprints instead, it also
    learns how buildings look in your region, and how you draw them.

    Choose the folder as the model in the dock, or in Outline buildings.
    """

    title = "Train a model"

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add_features("BOXES", "Boxes", POLYGONS, "A rough polygon around each building.")
        self.add_features("MASKS", "Reference footprints", POLYGONS, "Exact outlines to learn from.")
        complete = QgsProcessingParameterBoolean("COMPLETE", "The footprints hold every building", defaultValue=False)
        self.add(complete, "Then the model also learns what is not a building.")
        self.add_model("Model to start from")
        minutes = QgsProcessingParameterNumber(
            "MINUTES", "Minutes", QgsProcessingParameterNumber.Type.Double, defaultValue=10, minValue=0.01
        )
        self.add(minutes, "How long to train for.")
        self.add(QgsProcessingParameterFolderDestination("OUTPUT", "Trained model"), "A new or empty folder.")

    def processAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Parameters:
        folder = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        arguments = [*self.shared_arguments(parameters, context), f"--output={folder}"]
        arguments.append(f"--minutes={self.parameterAsDouble(parameters, 'MINUTES', context)}")
        arguments += ["--complete"] if self.parameterAsBoolean(parameters, "COMPLETE", context) else []
        return {"OUTPUT": folder} if self.run_command(arguments, feedback) else {}


class _GeoTiffDestination(QgsProcessingParameterRasterDestination):
    def clone(self) -> _GeoTiffDestination:
        return _GeoTiffDestination(self)

    def defaultFileExtension(self) -> str:
        return "tif"

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return ["tif"]


class _ToGeoTiff(Command):
    output_label: str

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        super().initAlgorithm()
        self.add(_GeoTiffDestination("OUTPUT", self.output_label), "A cloud-optimised GeoTIFF.")

    def processAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Parameters:
        path = self.parameterAsOutputLayer(parameters, "OUTPUT", context)
        # As with every Processing algorithm, QGIS asks before the user picks an existing file.
        return {"OUTPUT": path} if self.run_command([f"--output={path}", "--overwrite"], feedback) else {}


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
