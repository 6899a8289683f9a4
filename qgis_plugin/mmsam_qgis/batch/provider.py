from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .. import ICON, NAME
from .algorithms import Align, Heights, Rasterize, Segment, Train, Update


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "mmsam"

    def name(self) -> str:
        return NAME

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return ["tif"]

    def supportedOutputRasterLayerFormatAndExtensions(self) -> list[tuple[str, str]]:
        """QGIS 4 asks this instead."""
        return [("GTiff", "tif")]

    def loadAlgorithms(self) -> None:
        for algorithm in (Segment, Update, Heights, Train, Rasterize, Align):
            self.addAlgorithm(algorithm())
