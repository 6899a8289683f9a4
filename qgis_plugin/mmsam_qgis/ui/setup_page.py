"""The dock's first page: install the library, or say where it is."""

from __future__ import annotations

from qgis.core import QgsApplication
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtGui import QFontDatabase, QIcon
from qgis.PyQt.QtWidgets import QFileDialog, QLabel, QPlainTextEdit, QPushButton, QVBoxLayout, QWidget

from .. import ICON
from ..runtime import environment
from ..runtime.installer import Installer
from .widgets import text_label, thin_progress_bar

INTRODUCTION = (
    "The model runs on this computer, in a Python of its own that leaves QGIS's untouched. "
    "Installing it takes a few minutes and about 2\N{NO-BREAK SPACE}GB of disk. Your data is sent nowhere."
)


class SetupPage(QWidget):
    about_to_change = pyqtSignal()
    finished = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._installer: Installer | None = None
        self.install = QPushButton(minimumHeight=38)
        self.cancel = QPushButton("Cancel")
        self.existing = QPushButton("Use an existing Python…", toolTip="One in which mmsam_geo is installed")
        self.back = QPushButton("Back")
        self.status = text_label()
        self.log = QPlainTextEdit(readOnly=True, visible=False)
        self.log.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.log.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self._bar = thin_progress_bar()
        self._lay_out()

        self.install.clicked.connect(self._start)
        self.cancel.clicked.connect(self._cancel)
        self.existing.clicked.connect(self._browse)
        self.back.clicked.connect(self.finished)
        self.refresh()

    @property
    def busy(self) -> bool:
        return self._installer is not None

    def refresh(self) -> None:
        python = environment.python()
        again = "Install again" if environment.is_installed() else "Update"
        self.install.setText(again if environment.is_built() else "Install")
        self.status.setText(f"In use: {python}" if python else "")
        self._show_buttons()

    def use_python(self, path: str) -> None:
        self.about_to_change.emit()
        environment.choose_python(path)
        self.finished.emit()

    def abort(self) -> None:
        if installer := self._installer:
            self._installer = None
            installer.cancel()
            installer.waitForFinished()

    def _lay_out(self) -> None:
        logo = QLabel()
        logo.setPixmap(QIcon(ICON).pixmap(48, 48))
        layout = QVBoxLayout(self)
        layout.setSpacing(10)
        for widget in (logo, QLabel("<h3>Drag a box, get a building</h3>"), text_label(INTRODUCTION)):
            layout.addWidget(widget)
        for widget in (self.install, self.existing, self.back, self.status, self._bar, self.cancel):
            layout.addWidget(widget)
        layout.addWidget(self.log, 100)
        layout.addStretch(1)

    def _show_buttons(self) -> None:
        busy = self.busy
        self.install.setVisible(not busy)
        self.existing.setVisible(not busy)
        self.back.setVisible(not busy and environment.python() is not None)
        self.cancel.setVisible(busy)
        self._bar.setVisible(busy)

    def _browse(self) -> None:
        # Without this option the dialog follows an environment's link to the Python it was made from.
        option = QFileDialog.Option.DontResolveSymlinks | QFileDialog.Option.DontUseNativeDialog
        path, _ = QFileDialog.getOpenFileName(self, "Python with mmsam_geo", "", "Python (python*)", options=option)
        if path:
            self.use_python(path)

    def _start(self) -> None:
        self.about_to_change.emit()
        installer = self._installer = Installer()
        installer.step_started.connect(self.status.setText)
        installer.logged.connect(self.log.appendPlainText)
        installer.progressChanged.connect(self._show_progress)
        installer.taskCompleted.connect(self._completed)
        installer.taskTerminated.connect(self._failed)
        self.log.clear()
        self.log.show()
        self._bar.reset()
        self._show_buttons()
        QgsApplication.taskManager().addTask(installer)

    def _show_progress(self, percent: float) -> None:
        self._bar.setValue(int(percent))

    def _cancel(self) -> None:
        if self._installer:
            self._installer.cancel()

    def _completed(self) -> None:
        self._installer = None
        self.log.hide()
        self.use_python("")

    def _failed(self) -> None:
        if installer := self._installer:
            self._installer = None
            self.status.setText(installer.error or "Cancelled.")
            self.install.setText("Try again")
            self._show_buttons()
