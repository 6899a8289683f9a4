"""Wires the plugin into QGIS, and out again."""

from __future__ import annotations

from qgis.core import QgsApplication
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QAction

from . import ICON, NAME
from .batch.provider import Provider
from .ui.dock import Dock

SHORTCUT = "Shift+B"


class Plugin:
    """Under `qgis_process` there is no `iface`, and only `initProcessing` is called."""

    def __init__(self, iface: QgisInterface) -> None:
        self.dock: Dock | None = None
        self.action: QAction | None = None
        self._iface = iface
        self._provider: Provider | None = None

    def initProcessing(self) -> None:
        if self._provider is None:
            self._provider = Provider()
            QgsApplication.processingRegistry().addProvider(self._provider)

    def initGui(self) -> None:
        self.initProcessing()
        self.action = QAction(QIcon(ICON), NAME, self._iface.mainWindow())
        self.action.setObjectName("mmsamOutlineBuildings")
        self.action.triggered.connect(self._open)
        self._iface.registerMainWindowAction(self.action, SHORTCUT)
        self._iface.addToolBarIcon(self.action)
        self._iface.rasterMenu().addAction(self.action)

    def unload(self) -> None:
        if self.dock:
            self._iface.removeDockWidget(self.dock)
            self.dock.dispose()
        if self.action:
            self._iface.unregisterMainWindowAction(self.action)
            self._iface.removeToolBarIcon(self.action)
            self._iface.rasterMenu().removeAction(self.action)
            self.action.deleteLater()
        if self._provider:
            QgsApplication.processingRegistry().removeProvider(self._provider)
        self.dock = self.action = self._provider = None

    def _open(self) -> None:
        if self.dock is None:
            self.dock = Dock(self._iface)
            self._iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.dock)
        self.dock.setUserVisible(True)
        self.dock.begin()
