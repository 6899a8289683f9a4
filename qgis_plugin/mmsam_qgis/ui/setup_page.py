"""The dock's first page: install the library, or say where it is."""

from __future__ import annotations

import shutil
from functools import partial

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtGui import QFontDatabase, QIcon
from qgis.PyQt.QtWidgets import QFileDialog, QLabel, QPlainTextEdit, QPushButton, QVBoxLayout, QWidget

from .. import ICON
from ..runtime import environment
from ..runtime.commands import Background, Work
from ..runtime.installer import Installer
from .widgets import show_progress, text_label, thin_progress_bar

INTRODUCTION = (
    "The model runs on this computer, in a Python of its own that leaves QGIS's untouched. "
    "Installing it takes a few minutes and about 1\N{NO-BREAK SPACE}GB of disk. Your data is sent nowhere."
)


class SetupPage(QWidget):
    about_to_change = pyqtSignal()
    finished = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._background = Background(self)
        self._extra: str | None = None
        self.install = QPushButton(minimumHeight=38)
        self.add_extra = QPushButton(toolTip="This downloads PyTorch, which takes from 1 to 5 GB of disk")
        self.cancel = QPushButton("Cancel")
        self.existing = QPushButton("Use an existing Python…", toolTip="One in which mmsam_geo is installed")
        self.back = QPushButton("Back")
        self.status = text_label()
        self.log = QPlainTextEdit(readOnly=True, visible=False)
        self.log.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.log.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self._bar = thin_progress_bar()
        self._lay_out()

        self.install.clicked.connect(lambda: self._start(Installer().install))
        self.add_extra.clicked.connect(lambda: self._start(partial(Installer().add, str(self._extra))))
        self.cancel.clicked.connect(self._background.cancel)
        self.existing.clicked.connect(self._browse)
        self.back.clicked.connect(self.finished)
        self._background.changed.connect(self._show_state)
        self._background.logged.connect(self.log.appendPlainText)
        self.refresh()

    @property
    def busy(self) -> bool:
        return self._background.busy

    def refresh(self, needed: str | None = None) -> None:
        """Offer the `needed` extra, or else that for an NVIDIA card if there is one."""
        python = environment.python()
        idle_card = shutil.which("nvidia-smi") and "gpu" not in environment.extras()
        self._extra = (needed or ("gpu" if idle_card else None)) if environment.is_private() else None
        self.add_extra.setText(f"Add support for {environment.purpose(self._extra or '')}")
        again = "Install again" if environment.is_installed() else "Update"
        self.install.setText(again if environment.is_built() else "Install")
        self.status.setText("This model needs one more download." if needed else f"In use: {python}" if python else "")
        self._show_state()

    def use_python(self, path: str) -> None:
        self.about_to_change.emit()
        environment.choose_python(path)
        self.finished.emit()

    def abort(self) -> None:
        self._background.abort()

    def _lay_out(self) -> None:
        logo = QLabel()
        logo.setPixmap(QIcon(ICON).pixmap(48, 48))
        layout = QVBoxLayout(self)
        layout.setSpacing(10)
        for widget in (logo, QLabel("<h3>Drag a box, get a building</h3>"), text_label(INTRODUCTION)):
            layout.addWidget(widget)
        for widget in (self.install, self.add_extra, self.existing, self.back, self.status, self._bar, self.cancel):
            layout.addWidget(widget)
        layout.addWidget(self.log, 100)
        layout.addStretch(1)

    def _show_state(self) -> None:
        busy = self.busy
        self.install.setVisible(not busy)
        self.add_extra.setVisible(not busy and self._extra is not None)
        self.existing.setVisible(not busy)
        self.back.setVisible(not busy and environment.python() is not None)
        self.cancel.setVisible(busy)
        show_progress(self._bar, self._background.percent if busy else None)
        if busy:
            self.status.setText(self._background.step)

    def _browse(self) -> None:
        # Without this option the dialog follows an environment's link to the Python it was made from.
        option = QFileDialog.Option.DontResolveSymlinks | QFileDialog.Option.DontUseNativeDialog
        path, _ = QFileDialog.getOpenFileName(self, "Python with mmsam_geo", "", "Python (python*)", options=option)
        if path:
            self.use_python(path)

    def _start(self, work: Work) -> None:
        self.about_to_change.emit()
        self.log.clear()
        self.log.show()
        self._background.start("Installing mmsam_geo", work, self._ended)

    def _ended(self, error: str) -> None:
        if error:
            self.status.setText(error)
            if not environment.is_installed():
                self.install.setText("Try again")
        else:
            self.log.hide()
            self.use_python("")
