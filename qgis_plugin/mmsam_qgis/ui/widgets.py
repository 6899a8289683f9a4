"""Small widgets that the dock's pages share."""

from __future__ import annotations

from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QComboBox, QLabel, QProgressBar


def text_label(text: str = "") -> QLabel:
    """Wraps, and never reads a layer's name or a path as HTML."""
    label = QLabel(wordWrap=True)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setText(text)
    return label


def thin_progress_bar() -> QProgressBar:
    bar = QProgressBar(textVisible=False)
    bar.setFixedHeight(6)
    return bar


def let_shrink(combo: QComboBox) -> None:
    """Keep a long name from widening the dock."""
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(10)
