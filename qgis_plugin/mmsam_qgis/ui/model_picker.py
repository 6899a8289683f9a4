"""The shipped model, a stock SAM, or a folder that `train` wrote."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QComboBox, QFileDialog

from .widgets import let_shrink

MODELS = {
    "": "Building model",
    "sam2.1-tiny": "Stock SAM 2.1 tiny",
    "sam2.1-large": "Stock SAM 2.1 large",
}


class ModelPicker(QComboBox):
    chosen = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.name = ""
        for name, label in MODELS.items():
            self.addItem(label, name)
        self.addItem("A model you trained…")
        self.activated.connect(self._choose)
        let_shrink(self)

    def select(self, name: str) -> None:
        if self.findData(name) < 0:
            self.insertItem(self.count() - 1, Path(name).name, name)
        self.name = name
        self.setCurrentIndex(self.findData(name))

    def _choose(self, index: int) -> None:
        name = self.itemData(index)
        if index == self.count() - 1:
            name = QFileDialog.getExistingDirectory(self, "Folder of a trained model") or self.name
        self.select(name)
        self.chosen.emit()
