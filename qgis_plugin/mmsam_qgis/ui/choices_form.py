"""What to read, with which model, and where to save. The project remembers it all."""

from __future__ import annotations

from qgis.core import Qgis, QgsProject, QgsVectorLayer
from qgis.gui import QgsDoubleSpinBox, QgsMapLayerComboBox
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QComboBox, QFormLayout, QVBoxLayout, QWidget

from ..mapping.layers import as_sources
from ..mapping.sensors import GENERATED, on_screen
from ..mapping.session import Scene
from ..messages import UserError
from .model_picker import ModelPicker
from .sensor_picker import SensorPicker
from .widgets import let_shrink

SCOPE = "mmsam_qgis"
USUAL_RESOLUTION = 0.25
CORNERS = {"auto": "Mostly right angles", "square": "Right angles only", "free": "Any angle"}


class ChoicesForm(QWidget):
    scene_changed = pyqtSignal()
    target_changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.sensors = SensorPicker()
        self.model = ModelPicker()
        self.resolution = QgsDoubleSpinBox(suffix=" m", minimum=0.05, maximum=10, singleStep=0.05)
        self.resolution.setToolTip("The size of a pixel on the ground when QGIS draws this imagery for the model")
        self.resolution.setKeyboardTracking(False)
        self.resolution.setClearValue(USUAL_RESOLUTION)
        self.corners = QComboBox()
        for name, label in CORNERS.items():
            self.corners.addItem(label, name)
        self._target_id = ""
        self.layer = QgsMapLayerComboBox(toolTip="The layer that accepted outlines go into")
        self.layer.setFilters(Qgis.LayerFilter.PolygonLayer)
        self.layer.setAllowEmptyLayer(True, "A new scratch layer")
        let_shrink(self.layer)
        self._lay_out()
        self._restore()

        self.sensors.changed.connect(self._scene_edited)
        self.model.chosen.connect(self._model_chosen)
        self.resolution.valueChanged.connect(self._resolution_chosen)
        self.corners.activated.connect(self._corners_chosen)
        self.layer.activated.connect(self._layer_chosen)
        project = QgsProject.instance()
        for signal in (project.readProject, project.cleared, project.layersAdded, project.layersRemoved):
            signal.connect(self._restore)

    def scene(self) -> Scene:
        project, layers = QgsProject.instance(), self.sensors.layers()
        sources = as_sources(layers, project.transformContext())
        sources.align_to = on_screen(project, layers)
        return Scene(sources, self.model.name or None, self.resolution.value(), self.corners.currentData())

    def target(self) -> QgsVectorLayer | None:
        return QgsProject.instance().mapLayer(self._target_id)

    def set_target(self, layer: QgsVectorLayer | None) -> None:
        QgsProject.instance().writeEntry(SCOPE, "target", "" if layer is None else layer.id())
        self._restore()

    def set_model(self, name: str) -> None:
        """Use it from the next box on, and leave the draft be."""
        self.model.select(name)
        QgsProject.instance().writeEntry(SCOPE, "model", name)

    def _lay_out(self) -> None:
        self._form = QFormLayout()
        self._form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self._form.addRow("Pixel size", self.resolution)
        self._form.addRow("Model", self.model)
        self._form.addRow("Corners", self.corners)
        self._form.addRow("Save to", self.layer)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.sensors)
        layout.addLayout(self._form)

    def _restore(self) -> None:
        """Also when layers come and go: the combo box would then pick some other layer to write into."""
        project = QgsProject.instance()
        self.model.select(project.readEntry(SCOPE, "model", "")[0])
        self.corners.setCurrentIndex(max(self.corners.findData(project.readEntry(SCOPE, "corners", "")[0]), 0))
        target = project.mapLayer(project.readEntry(SCOPE, "target", "")[0])
        self.layer.setExceptedLayerList([one for one in project.mapLayers().values() if one.customProperty(GENERATED)])
        self.layer.setLayer(target)
        self.resolution.blockSignals(True)
        self.resolution.setValue(project.readDoubleEntry(SCOPE, "resolution", USUAL_RESOLUTION)[0])
        self.resolution.blockSignals(False)
        self._show_resolution()
        if self._target_id != (key := "" if target is None else target.id()):
            self._target_id = key
            self.target_changed.emit()

    def _show_resolution(self) -> None:
        try:
            rendered = self.scene().sources.rendered is not None
        except UserError:
            rendered = False
        self.resolution.setVisible(rendered)
        self._form.labelForField(self.resolution).setVisible(rendered)

    def _layer_chosen(self) -> None:
        self.set_target(self.layer.currentLayer())

    def _model_chosen(self) -> None:
        self.set_model(self.model.name)
        self._scene_edited()

    def _corners_chosen(self) -> None:
        QgsProject.instance().writeEntry(SCOPE, "corners", self.corners.currentData())
        self._scene_edited()

    def _resolution_chosen(self, metres: float) -> None:
        QgsProject.instance().writeEntryDouble(SCOPE, "resolution", metres)
        self._scene_edited()

    def _scene_edited(self) -> None:
        self._show_resolution()
        self.scene_changed.emit()
