"""An algorithm that runs one command of the library's command line."""

from __future__ import annotations

import inspect
from typing import Any, ClassVar

from qgis.core import (
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
    QgsProcessingParameterPointCloudLayer,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
)
from qgis.PyQt.QtGui import QIcon

from .. import ICON
from ..mapping.layers import Sources, as_sources
from ..mapping.sensors import SENSORS
from ..messages import UserError
from ..runtime.commands import CommandLine
from .features import Rows

Parameters = dict[str, Any]
RARE_SENSORS = ("mslidar", "sar", "hsi")
ROW_BY_ROW = ("FOOTPRINTS", "BOXES", "POINTS")  # The layers whose rows come back in the result.


class Command(QgsProcessingAlgorithm):
    """A subclass is named as its command is, and its docstring is the help text.

    A parameter added by `add_option` becomes the option of its name: MIN_AREA is --min-area.
    """

    title: ClassVar[str]
    sensors: ClassVar[tuple[str, ...]] = tuple(SENSORS)

    def __init__(self) -> None:
        super().__init__()
        self._options: dict[str, str] = {}
        self._refusal: UserError | None = None
        self.given: list[Rows] = []

    def name(self) -> str:
        return type(self).__name__.lower()

    def displayName(self) -> str:
        return self.title

    def shortHelpString(self) -> str:
        return "\n".join(
            " ".join(paragraph.split()) for paragraph in inspect.cleandoc(self.__doc__ or "").split("\n\n")
        )

    def tags(self) -> list[str]:
        return ["sam", "buildings", "footprints", "lidar"]

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def createInstance(self) -> Command:
        return type(self)()

    def initAlgorithm(self, configuration: Parameters | None = None) -> None:
        for key in self.sensors:
            sensor = SENSORS[key]
            kind = QgsProcessingParameterPointCloudLayer if sensor.points else QgsProcessingParameterRasterLayer
            self.add(kind(key.upper(), sensor.label, optional=True), sensor.help, advanced=key in RARE_SENSORS)
        self.add_number("RESOLUTION", "Pixel size (m)", "On the ground. By default it is taken from the data.", 0.01)
        units = QgsProcessingParameterString("UNITS", "Units of height", optional=True)
        self.add_option(units, "For heights that do not state theirs, such as: dsm=cm dtm=ft", option="unit")
        if "rgb" in self.sensors:
            dates = QgsProcessingParameterString("DATES", "Dates", optional=True)
            about = (
                "When each sensor was flown, such as: rgb=2019 lidar=2021-06. Where they disagree, the newest decides."
            )
            self.add(
                dates, f"{about} By default, the dates given in the dock, or else the imagery is the newest.", True
            )
            names = [key for key in self.sensors if key != "dtm"]
            anchor = QgsProcessingParameterEnum(
                "ALIGN_TO", "Keep in place", names, optional=True, usesStaticStrings=True
            )
            self.add_option(anchor, "The sensor that the others are moved onto. By default, the one that fits best.")

    def add(self, parameter: QgsProcessingParameterDefinition, help: str, advanced: bool = False) -> None:
        parameter.setHelp(help)
        if advanced:
            parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
        self.addParameter(parameter)

    def add_option(
        self, parameter: QgsProcessingParameterDefinition, help: str, advanced: bool = True, option: str = ""
    ) -> None:
        self._options[parameter.name()] = option or parameter.name().lower().replace("_", "-")
        self.add(parameter, help, advanced)

    def add_number(self, name: str, label: str, help: str, least: float = 0, most: float = 1e9) -> None:
        kind = QgsProcessingParameterNumber.Type.Double
        self.add_option(QgsProcessingParameterNumber(name, label, kind, None, True, least, most), help)

    def add_features(self, name: str, label: str, kinds: list[QgsProcessing.SourceType], help: str) -> None:
        optional = name != "FOOTPRINTS"
        self.add_option(QgsProcessingParameterFeatureSource(name, label, kinds, optional=optional), help, False)

    def prepareAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        """On the main thread, where layers and network settings may be read."""
        try:
            self._sources, self._command_line = self._read_sources(parameters, context), CommandLine()
        except UserError as error:
            self._refusal = error  # Raised from here, `processing.run` would hide its message.
        return True

    def run_command(
        self,
        arguments: list[str],
        parameters: Parameters,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> bool:
        """Run with the sources, the options and `arguments`. False if it was cancelled."""
        try:
            if self._refusal:
                raise self._refusal
            options = [word for name in self._options for word in self._words(name, parameters, context)]
            self._command_line.run([self.name(), *self._sources.arguments(), *options, *arguments], feedback)
        except UserError as error:
            if not feedback.isCanceled():
                raise QgsProcessingException(str(error)) from None
        return not feedback.isCanceled()

    def _words(self, name: str, parameters: Parameters, context: QgsProcessingContext) -> list[str]:
        definition, option = self.parameterDefinition(name), f"--{self._options[name]}"
        if isinstance(definition, QgsProcessingParameterBoolean):
            return [option] if self.parameterAsBoolean(parameters, name, context) else []
        if isinstance(definition, QgsProcessingParameterFeatureSource):
            return [f"{option}={self._save(name, parameters, context)}"] if parameters.get(name) else []
        if isinstance(definition, QgsProcessingParameterFile):
            text = self.parameterAsFile(parameters, name, context)
        else:
            text = self.parameterAsString(parameters, name, context)
        values = _pairs(text) if isinstance(definition, QgsProcessingParameterString) else [text]
        return [f"{option}={value}" for value in values if value]

    def _save(self, name: str, parameters: Parameters, context: QgsProcessingContext) -> str:
        source = self.parameterAsSource(parameters, name, context)
        if source is None:
            raise UserError(self.invalidSourceError(parameters, name))
        rows = Rows(name, source, context.transformContext())
        self.given += [rows] if name in ROW_BY_ROW else []
        return rows.save(self._sources.crs, numbered=name != "SPLIT_BY")

    def _read_sources(self, parameters: Parameters, context: QgsProcessingContext) -> Sources:
        layers = {}
        for key in (key for key in self.sensors if parameters.get(key.upper())):
            load = self.parameterAsPointCloudLayer if SENSORS[key].points else self.parameterAsRasterLayer
            layers[key] = load(parameters, key.upper(), context)
            if layers[key] is None:
                raise UserError(f"The layer given for {SENSORS[key].label} cannot be loaded.")
        sources = as_sources(layers, context.transformContext())
        if sources.rendered:
            raise UserError(f"{layers['rgb'].name()}: only QGIS can read this layer. Export it as GeoTIFF first.")
        for pair in _pairs(self.parameterAsString(parameters, "DATES", context)):
            sensor, _, date = pair.partition("=")
            sources.dates[sensor.lower()] = date
        return sources


def _pairs(text: str) -> list[str]:
    return text.replace(",", " ").split()
