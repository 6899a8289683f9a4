"""An algorithm that runs one command of the library's command line."""

from __future__ import annotations

import inspect
from collections import deque
from typing import Any, ClassVar

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterNumber,
    QgsProcessingParameterPointCloudLayer,
    QgsProcessingParameterRasterLayer,
)
from qgis.PyQt.QtGui import QIcon

from .. import ICON
from ..mapping.layers import Sources, as_sources
from ..mapping.sensors import SENSORS
from ..messages import UserError
from ..runtime import environment, process

Parameters = dict[str, Any]
RARE_SENSORS = ("mslidar", "sar", "hsi")


class Command(QgsProcessingAlgorithm):
    """A subclass is named as its command is, and its docstring is the help text."""

    title: ClassVar[str]
    sensors: ClassVar[tuple[str, ...]] = tuple(SENSORS)
    needed: ClassVar[tuple[str, ...]] = ()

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
            layer = kind(key.upper(), sensor.label, optional=key not in self.needed)
            self.add(layer, sensor.help, advanced=key in RARE_SENSORS)
        resolution = QgsProcessingParameterNumber(
            "RESOLUTION", "Pixel size (m)", QgsProcessingParameterNumber.Type.Double, optional=True, minValue=0.01
        )
        self.add(resolution, "The size of a pixel on the ground. By default it is taken from the data.", advanced=True)

    def add(self, parameter: QgsProcessingParameterDefinition, help: str, advanced: bool = False) -> None:
        parameter.setHelp(help)
        if advanced:
            parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
        self.addParameter(parameter)

    def prepareAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        """On the main thread, where layers and network settings may be read."""
        try:
            self._command = environment.library_command(self.name(), *self._source_arguments(parameters, context))
        except UserError as error:
            raise QgsProcessingException(str(error)) from None
        if resolution := self.parameterAsDouble(parameters, "RESOLUTION", context):
            self._command.append(f"--resolution={resolution}")
        self._variables = process.child_variables()
        return True

    def run_command(self, arguments: list[str], feedback: QgsProcessingFeedback) -> bool:
        """False if it was cancelled."""
        last_line = deque([f"mmsam-geo {self.name()} crashed, or was killed."], maxlen=1)
        tasks: set[str] = set()

        def follow(line: str) -> None:
            if progress := process.parse_progress(line):
                feedback.setProgress(progress[0])
                if progress[1] not in tasks:
                    tasks.add(progress[1])
                    feedback.setProgressText(progress[1])
            else:
                last_line.append(line.removeprefix("Error: "))
                feedback.pushInfo(line)

        try:
            succeeded = process.run([*self._command, *arguments], self._variables, follow, feedback)
        except UserError as error:
            raise QgsProcessingException(str(error)) from None
        if not succeeded and not feedback.isCanceled():
            raise QgsProcessingException(last_line[0])
        return succeeded

    def _source_arguments(self, parameters: Parameters, context: QgsProcessingContext) -> list[str]:
        layers = {}
        for key in (key for key in self.sensors if parameters.get(key.upper())):
            load = self.parameterAsPointCloudLayer if SENSORS[key].points else self.parameterAsRasterLayer
            layers[key] = load(parameters, key.upper(), context)
            if layers[key] is None:
                raise UserError(f"The layer given for {SENSORS[key].label} cannot be loaded.")
        sources = as_sources(layers)
        if sources.rendered:
            raise UserError(f"{layers['rgb'].name()}: only QGIS can read this layer. Export it as GeoTIFF first.")
        return _arguments(sources)


def _arguments(sources: Sources) -> list[str]:
    arguments = [f"--{sensor}={path}" for sensor, path in sources.files.items()]
    arguments += [f"--bands={sensor}={','.join(map(str, bands))}" for sensor, bands in sources.bands.items()]
    return [*arguments, f"--crs={sources.missing_crs}"] if sources.missing_crs else arguments
