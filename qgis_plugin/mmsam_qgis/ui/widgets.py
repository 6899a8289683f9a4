"""Small widgets that the dock's pages share."""

from __future__ import annotations

from qgis.core import QgsApplication
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QComboBox, QHBoxLayout, QLabel, QProgressBar, QPushButton, QToolButton, QWidget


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


def show_progress(bar: QProgressBar, percent: int | None) -> None:
    """None hides the bar, and -1 says only that something is going on."""
    bar.setVisible(percent is not None)
    bar.setMaximum(0 if percent == -1 else 100)
    bar.setValue(percent or 0)


def button(text: str, icon: str, tip: str = "") -> QPushButton:
    return QPushButton(QgsApplication.getThemeIcon(icon), f" {text}", toolTip=tip)


def tool_button(text: str, icon: str, tip: str) -> QToolButton:
    flat = QToolButton(text=f" {text}", icon=QgsApplication.getThemeIcon(icon), toolTip=tip, autoRaise=True)
    flat.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    flat.setStyleSheet("QToolButton::menu-indicator { image: none }")
    return flat


def key_legend(keys: dict[str, str]) -> QLabel:
    rows = "".join(f"<tr><td align='right'><b>{key}</b></td><td>&nbsp;{use}</td></tr>" for key, use in keys.items())
    return QLabel(f"<table cellspacing='1'>{rows}</table>")


def row(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def let_shrink(combo: QComboBox) -> None:
    """Keep a long name from widening the dock."""
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo.setMinimumContentsLength(10)
