"""The dock: the setup page until there is a Python to run, and then the mapping page."""

from __future__ import annotations

import html

from qgis.core import Qgis
from qgis.gui import QgisInterface, QgsDockWidget, QgsScrollArea
from qgis.PyQt.QtWidgets import QFrame, QStackedWidget

from .. import NAME
from ..messages import log
from ..runtime import environment
from .mapping_page import MappingPage
from .setup_page import SetupPage

SETUP, MAPPING = range(2)
WARNING_SECONDS = 10


class Dock(QgsDockWidget):
    def __init__(self, iface: QgisInterface) -> None:
        super().__init__(NAME, iface.mainWindow())
        self.setObjectName("MmsamBuildingsDock")
        self._iface = iface
        self.setup, self.mapping = SetupPage(), MappingPage(iface)
        self._pages = QStackedWidget()
        for page in (self.setup, self.mapping):
            scroll = QgsScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
            scroll.setVerticalOnly(True)
            scroll.setWidget(page)
            self._pages.addWidget(scroll)
        self.setWidget(self._pages)

        self.setup.about_to_change.connect(self.mapping.stop_all)
        self.setup.finished.connect(self.begin)
        self.mapping.setup.clicked.connect(lambda: self._show_setup())
        self.mapping.mapper.session.extra_needed.connect(self._show_setup)
        self.mapping.mapper.informed.connect(self._inform)
        self.mapping.mapper.warned.connect(self._warn)
        self.mapping.jobs.reported.connect(self._report)
        self.closed.connect(self._rest)

    def begin(self) -> None:
        """Get the user drawing, if everything is installed."""
        if environment.python() and not self.setup.busy:
            self._pages.setCurrentIndex(MAPPING)
            self.mapping.start_drawing()

    def dispose(self) -> None:
        self.setup.abort()
        self.mapping.stop_all()
        self.mapping.tool.dispose()
        self.deleteLater()

    def _show_setup(self, extra: str | None = None) -> None:
        self.mapping.stop_drawing()
        self.setup.refresh(extra)
        self._pages.setCurrentIndex(SETUP)

    def _rest(self) -> None:
        """Give back the worker's memory, and its hold on the files."""
        self.mapping.stop_drawing()
        if self.mapping.mapper.session.idle:
            self.mapping.mapper.session.stop()

    def _inform(self, message: str) -> None:
        self._iface.messageBar().pushSuccess(NAME, html.escape(message))

    def _report(self, message: str) -> None:
        log(message)
        self._iface.messageBar().pushMessage(NAME, html.escape(message), Qgis.MessageLevel.Info, 0)

    def _warn(self, message: str) -> None:
        log(message)
        self._iface.messageBar().pushMessage(NAME, html.escape(message), Qgis.MessageLevel.Warning, WARNING_SECONDS)
