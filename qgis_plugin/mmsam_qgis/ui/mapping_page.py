"""The dock's everyday page."""

from __future__ import annotations

from qgis.core import QgsApplication, QgsProject, QgsVectorLayer
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QSize, Qt, QTimer
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QCheckBox, QHBoxLayout, QLabel, QPushButton, QToolButton, QVBoxLayout, QWidget

from .. import ICON
from ..mapping.mapper import Draft, Mapper
from .choices_form import ChoicesForm
from .map_tool import OutlineTool
from .widgets import text_label, thin_progress_bar

KEYS = {
    "Drag": "to draw a box",
    "Click": "to add a part",
    "Right-click": "to cut a part",
    "Backspace": "to undo a click",
    "Enter": "to accept",
    "Esc": "to drop",
}
PATIENCE_MS = 250  # A shorter wait is not worth a progress bar.


class MappingPage(QWidget):
    def __init__(self, iface: QgisInterface) -> None:
        super().__init__()
        self._iface = iface
        self.choices = ChoicesForm()
        self.mapper = Mapper(self.choices, self)
        self.tool = OutlineTool(iface.mapCanvas(), self.mapper)

        self.draw = QPushButton(QIcon(ICON), " Outline buildings", checkable=True, minimumHeight=38)
        self.draw.setIconSize(QSize(22, 22))
        self.search = QPushButton(QgsApplication.getThemeIcon("/search.svg"), "")
        self.search.setToolTip("Add every building in view that is not in the layer yet. One Undo takes them back.")
        self.live_preview = QCheckBox("Preview under the mouse")
        self.accept_boxes = QCheckBox("Accept each box at once")
        self.accept = QPushButton(QgsApplication.getThemeIcon("/mIconSuccess.svg"), " Accept")
        self.drop = QPushButton(QgsApplication.getThemeIcon("/mIconDelete.svg"), " Drop")
        self.gate = _tool_button(
            "Sensor weights", "/mIconRaster.svg", "Show which sensor was trusted where in this view"
        )
        self.setup = _tool_button("Setup", "/mActionOptions.svg", "Choose or repair the Python that runs the model")
        self.status = text_label()
        self._bar = thin_progress_bar()
        self._activity = ("", -1)
        self._patience = QTimer(self, singleShot=True, interval=PATIENCE_MS)
        self._lay_out()
        self._connect()
        self._scene_changed()

    def start_drawing(self) -> None:
        self._iface.mapCanvas().setMapTool(self.tool)
        self._iface.mapCanvas().setFocus()

    def stop_drawing(self) -> None:
        self._iface.mapCanvas().unsetMapTool(self.tool)
        self.mapper.drop()

    def _lay_out(self) -> None:
        rows = "".join(f"<tr><td align='right'><b>{key}</b></td><td>&nbsp;{use}</td></tr>" for key, use in KEYS.items())
        layout = QVBoxLayout(self)
        for widget in (self.choices, self.draw, self.live_preview, self.accept_boxes):
            layout.addWidget(widget)
        layout.insertSpacing(1, 8)
        layout.addSpacing(8)
        layout.addWidget(self.status)
        layout.addWidget(self._bar)
        layout.addLayout(_row(self.accept, self.drop))
        layout.addSpacing(8)
        layout.addWidget(QLabel(f"<table cellspacing='3'>{rows}</table>"))
        layout.addStretch()
        layout.addWidget(self.search)
        footer = _row(self.gate, self.setup)
        footer.insertStretch(1)
        layout.addLayout(footer)
        # Keep the buttons below from jumping as the status comes and goes.
        self.status.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        policy = self._bar.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self._bar.setSizePolicy(policy)

    def _connect(self) -> None:
        self.tool.setButton(self.draw)
        self.draw.clicked.connect(lambda on: self.start_drawing() if on else self.stop_drawing())
        self.live_preview.toggled.connect(self.tool.set_live_preview)
        self.accept_boxes.toggled.connect(lambda on: setattr(self.mapper, "accept_boxes", on))
        self.accept.clicked.connect(self.mapper.accept)
        self.drop.clicked.connect(self.mapper.drop)
        self.search.clicked.connect(lambda: self.mapper.toggle_search(*self.tool.view()))
        self.gate.clicked.connect(lambda: self.mapper.show_gate(*self.tool.view()))
        self.choices.scene_changed.connect(self._scene_changed)
        self.mapper.changed.connect(self._draft_changed)
        self.mapper.added.connect(self._added)
        self.mapper.session.activity.connect(self._activity_changed)
        self._patience.timeout.connect(self._show_state)
        QgsProject.instance().cleared.connect(self._project_closed)

    def _project_closed(self) -> None:
        self.mapper.drop()
        self.mapper.session.stop()

    def _scene_changed(self) -> None:
        self.gate.setEnabled(len(self.choices.sensors.layers().keys() - {"dtm"}) > 1)
        self.mapper.drop()
        self.tool.look_ahead()

    def _added(self, layer: QgsVectorLayer) -> None:
        self.choices.set_target(layer)
        self._iface.setActiveLayer(layer)  # Undo acts on the active layer.

    def _activity_changed(self, text: str, percent: int) -> None:
        self._activity = (text, percent)
        self._show_state()

    def _draft_changed(self) -> None:
        self._patience.start()
        self._show_state()

    def _show_state(self) -> None:
        draft, (activity, percent) = self.mapper.draft, self._activity
        if not activity and self.mapper.search:
            activity = "Searching this view…"
        elif not activity and draft and draft.pending and not self._patience.isActive():
            activity = "Looking at this area for the first time…"
        self.status.setText(activity or self._summary(draft))
        self._bar.setVisible(bool(activity))
        self._bar.setMaximum(0 if percent < 0 else 100)
        self._bar.setValue(percent)
        self.search.setText(" Stop searching" if self.mapper.search else " Find buildings in this view")
        self.accept.setEnabled(draft is not None)
        self.drop.setEnabled(draft is not None)

    def _summary(self, draft: Draft | None) -> str:
        if not self.choices.sensors.layers():
            return "Add imagery or a point cloud to the project."
        if draft and draft.building:
            values = draft.building["attributes"]
            height = f", {values['height_m']:.1f} m high" if values["height_m"] is not None else ""
            return f"{values['area_m2']:,.0f} m²{height}\nScore {values['score']:.2f}, from {values['sensors']}"
        if draft and not draft.pending:
            return "No building found. Click on its roof, or drag a new box."
        return "Drag a box around a building, or click on its roof."


def _tool_button(text: str, icon: str, tip: str) -> QToolButton:
    button = QToolButton(text=f" {text}", icon=QgsApplication.getThemeIcon(icon), toolTip=tip, autoRaise=True)
    button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    return button


def _row(*widgets: QWidget) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget)
    return row
