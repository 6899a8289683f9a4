from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .. import ICON, NAME
from .algorithms import Align, Rasterize, Segment, Train, Update


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "mmsam"

    def name(self) -> str:
        return NAME

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def loadAlgorithms(self) -> None:
        for algorithm in (Segment, Update, Train, Rasterize, Align):
            self.addAlgorithm(algorithm())
