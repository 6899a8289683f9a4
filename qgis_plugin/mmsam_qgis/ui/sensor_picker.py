"""A layer for each sensor. Only the sensors in use take up a row."""

from __future__ import annotations

from functools import partial

from qgis.core import Qgis, QgsMapLayer, QgsProject
from qgis.gui import QgsMapLayerComboBox
from qgis.PyQt.QtCore import QRegularExpression, Qt, QTimer, pyqtSignal
from qgis.PyQt.QtGui import QRegularExpressionValidator
from qgis.PyQt.QtWidgets import QGridLayout, QGroupBox, QLabel, QLineEdit, QMenu, QToolButton

from ..mapping.layers import DATE
from ..mapping.sensors import GENERATED, SENSORS, chosen_layers, remember
from .widgets import let_shrink, tool_button

# A scene has one source of height, and a terrain model only goes with an elevation.
REPLACES = {"lidar": {"height", "dsm"}, "dsm": {"height", "lidar"}, "height": {"lidar", "dsm", "dtm"}}
DATE_PATTERN = r"(\d{4}(-(0[1-9]|1[0-2])(-[0-3]\d)?)?)?"
DATE_TIP = (
    "When this was flown, as 2021 or 2021-06. Where the sensors disagree, the newest decides.\n"
    "Imagery with no date counts as the newest."
)


class SensorPicker(QGroupBox):
    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__("Read from")
        self.combos: dict[str, QgsMapLayerComboBox] = {}
        self.dates: dict[str, QLineEdit] = {}
        self._ids: dict[str, str] = {}
        self._labels: dict[str, QLabel] = {}
        self._grid = QGridLayout(self)
        self._grid.setColumnStretch(1, 1)
        menu = QMenu(self, toolTipsVisible=True)
        for sensor, about in SENSORS.items():
            self._add_row(sensor)
            if sensor != "rgb":
                menu.addAction(about.label, partial(self._offer, sensor)).setToolTip(about.help)
        more = tool_button("Add a sensor", "/symbologyAdd.svg", "")
        more.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        more.setMenu(menu)
        self._grid.addWidget(more, len(SENSORS) + 1, 1, 1, 2, Qt.AlignmentFlag.AlignLeft)

        # New layers reach the layer tree, whose order the guess follows, only after these signals.
        later = QTimer(self, singleShot=True)
        later.timeout.connect(self._show_choice)
        project = QgsProject.instance()
        for signal in (project.layersAdded, project.layersRemoved, project.readProject):
            signal.connect(later.start)
        self._show_choice()

    def layers(self) -> dict[str, QgsMapLayer]:
        layers = {sensor: QgsProject.instance().mapLayer(key) for sensor, key in self._ids.items()}
        return {sensor: layer for sensor, layer in layers.items() if layer is not None}

    def _add_row(self, sensor: str) -> None:
        about = SENSORS[sensor]
        combo = self.combos[sensor] = QgsMapLayerComboBox(toolTip=about.help)
        kinds = Qgis.LayerFilter.PointCloudLayer if about.points else Qgis.LayerFilter.RasterLayer
        combo.setFilters(Qgis.LayerFilters(kinds | Qgis.LayerFilter.PointCloudLayer if sensor == "rgb" else kinds))
        combo.setAllowEmptyLayer(True, "None")
        combo.activated.connect(partial(self._choose, sensor))
        let_shrink(combo)
        self._labels[sensor] = QLabel(about.label)
        self._grid.addWidget(self._labels[sensor], len(self.combos), 0)
        self._grid.addWidget(combo, len(self.combos), 1)
        date = self.dates[sensor] = QLineEdit(placeholderText="Date", toolTip=DATE_TIP)
        date.setValidator(QRegularExpressionValidator(QRegularExpression(DATE_PATTERN), date))
        date.setFixedWidth(self.fontMetrics().horizontalAdvance("2021-06") + 10)
        date.editingFinished.connect(partial(self._date_entered, sensor))
        self._grid.addWidget(date, len(self.combos), 2)

    def _date_entered(self, sensor: str) -> None:
        layer, date = self.layers().get(sensor), self.dates[sensor].text()
        if layer is not None and date != layer.customProperty(DATE, ""):
            layer.setCustomProperty(DATE, date)
            QgsProject.instance().setDirty()
            self.changed.emit()

    def _offer(self, sensor: str) -> None:
        self._show_row(sensor, True)
        self.combos[sensor].setFocus()

    def _choose(self, sensor: str, _index: int) -> None:
        layers, layer = self.layers(), self.combos[sensor].currentLayer()
        replaced = {sensor} if layer is None else REPLACES.get(sensor, set())
        layers = {key: value for key, value in layers.items() if key not in replaced}
        remember(QgsProject.instance(), layers if layer is None else {**layers, sensor: layer})
        self._show_choice()

    def _show_choice(self) -> None:
        project = QgsProject.instance()
        layers = chosen_layers(project)
        generated = [layer for layer in project.mapLayers().values() if layer.customProperty(GENERATED)]
        for sensor, combo in self.combos.items():
            combo.setExceptedLayerList(generated)
            combo.setLayer(layers.get(sensor))
            self._show_row(sensor, sensor == "rgb" or sensor in layers)
            self.dates[sensor].setText(layers[sensor].customProperty(DATE, "") if sensor in layers else "")
            self.dates[sensor].setVisible(sensor in layers.keys() - {"dtm"} and len(layers.keys() - {"dtm"}) > 1)
        ids = {sensor: layer.id() for sensor, layer in layers.items()}
        if ids != self._ids:
            self._ids = ids
            self.changed.emit()

    def _show_row(self, sensor: str, visible: bool) -> None:
        self.combos[sensor].setVisible(visible)
        self._labels[sensor].setVisible(visible)
