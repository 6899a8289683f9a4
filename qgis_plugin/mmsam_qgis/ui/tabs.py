"""The dock's two ways of working: drawing buildings, and reviewing proposals."""

from __future__ import annotations

from functools import partial

from qgis.core import Qgis, QgsProject, QgsVectorLayer
from qgis.gui import QgsDoubleSpinBox
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QCheckBox, QMenu, QPushButton, QToolButton, QVBoxLayout, QWidget

from .. import ICON
from ..mapping.mapper import Mapper
from ..mapping.redraw import Redrawer
from ..mapping.sensors import GENERATED
from ..review.jobs import Jobs
from ..review.proposals import NEW, NOT_FOUND
from ..review.reviewer import Reviewer
from .map_tool import OutlineTool
from .widgets import button, key_legend, row, tool_button

DRAWING_KEYS = {
    "Drag": "draw a box",
    "Click": "add a part",
    "Right-click": "cut a part",
    "Shift+drag": "split along a line",
    "Ctrl+Z": "take back",
    "Enter, Esc": "accept, drop",
}


class DrawTab(QWidget):
    def __init__(self, tool: OutlineTool, mapper: Mapper, reviewer: Reviewer) -> None:
        super().__init__()
        self._tool, self._mapper = tool, mapper
        self.redrawer = Redrawer(mapper)
        self.draw = QPushButton(QIcon(ICON), " Outline buildings", checkable=True, minimumHeight=34)
        self.draw.setIconSize(QSize(22, 22))
        self.accept, self.drop = button("Accept", "/mIconSuccess.svg"), button("Drop", "/mIconDelete.svg")
        self.live_preview = QCheckBox("Preview under the mouse")
        self.accept_boxes = QCheckBox("Accept each box at once")
        self.street = QCheckBox("Turn boxes along the street", toolTip="Ctrl+drag along a street does the same")
        self.redraw = button(
            "", "/mActionRefresh.svg", "Outline the selected buildings anew. They keep their attributes."
        )

        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.addWidget(self.draw)
        layout.addLayout(row(self.accept, self.drop))
        for widget in (self.accept_boxes, self.street, self.live_preview, key_legend(DRAWING_KEYS)):
            layout.addWidget(widget)
        layout.addStretch()
        layout.addWidget(self.redraw)

        tool.setButton(self.draw)
        self.accept.clicked.connect(reviewer.accept)
        self.drop.clicked.connect(reviewer.drop)
        self.live_preview.toggled.connect(tool.set_live_preview)
        self.accept_boxes.toggled.connect(lambda on: setattr(mapper, "accept_boxes", on))
        self.street.clicked.connect(tool.follow_street)
        self.redraw.clicked.connect(self.redrawer.toggle)
        for signal in (mapper.changed, tool.street_changed, self.redrawer.changed):
            signal.connect(self._show_state)
        self._show_state()

    def _show_state(self) -> None:
        self.accept.setEnabled(self._mapper.draft is not None)
        self.drop.setEnabled(self._mapper.draft is not None)
        self.street.setChecked(self._tool.awaits_street or self._tool.street is not None)
        left = len(self.redrawer.left)
        self.redraw.setText(f" Stop redrawing ({left:,} left)" if left else " Redraw selected")


class ReviewTab(QWidget):
    def __init__(self, tool: OutlineTool, mapper: Mapper, reviewer: Reviewer, jobs: Jobs) -> None:
        super().__init__()
        self._mapper, self._reviewer, self._jobs = mapper, reviewer, jobs
        self.search = button("Find buildings", "/search.svg", "Propose every building in view that the layer lacks")
        self.check = button(
            "Find changes", "/mActionRefresh.svg", "Check the layer's buildings in view against the data"
        )
        self.review = QPushButton(checkable=True, minimumHeight=34, toolTip="One at a time, least sure first")
        self.accept = button("", "/mIconSuccess.svg")
        self.reject = button("Reject (X)", "/mIconDelete.svg", "Leave the layer as it is, and never propose this again")
        self.skip = button("Next (N)", "/mActionArrowRight.svg", "Decide later")
        self.accept_all = QPushButton(
            toolTip="Accept every proposal with at least this score. One Undo takes them back."
        )
        self.threshold = QgsDoubleSpinBox(minimum=0, maximum=1, singleStep=0.05, value=0.9)
        self.threshold.setShowClearButton(False)
        self.more = tool_button("More", "/mActionOpenTable.svg", "Review a result of Processing, or empty the queue")
        self.more.setMenu(QMenu(self))
        self.more.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)

        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        layout.addLayout(row(self.search, self.check))
        layout.addSpacing(6)
        layout.addWidget(self.review)
        layout.addWidget(self.accept)
        layout.addLayout(row(self.reject, self.skip))
        layout.addWidget(key_legend({"Click, drag": "correct it first", "Ctrl+Z": "take back"}))
        layout.addStretch()
        layout.addLayout(row(self.accept_all, self.threshold))
        layout.addWidget(self.more)

        self.search.clicked.connect(lambda: jobs.find_buildings(*tool.view()))
        self.check.clicked.connect(lambda: jobs.find_changes(*tool.view()))
        self.accept.clicked.connect(reviewer.accept)
        self.reject.clicked.connect(reviewer.reject)
        self.skip.clicked.connect(reviewer.skip)
        self.accept_all.clicked.connect(lambda: reviewer.accept_above(self.threshold.value()))
        self.more.menu().aboutToShow.connect(self._fill_menu)
        for signal in (mapper.changed, reviewer.changed, jobs.changed, self.threshold.valueChanged):
            signal.connect(self._show_state)
        self._show_state()

    def _fill_menu(self) -> None:
        menu, target = self.more.menu(), self._mapper.editor.choices.target()
        menu.clear()
        for layer in QgsProject.instance().mapLayers().values():
            polygons = isinstance(layer, QgsVectorLayer) and layer.geometryType() == Qgis.GeometryType.Polygon
            if polygons and layer is not target and not layer.customProperty(GENERATED):
                name = layer.name().replace("&", "&&")
                menu.addAction(f"Review “{name}”", partial(self._jobs.queue_layer, layer))
        menu.addSeparator()
        menu.addAction("Discard all proposals", self._reviewer.discard).setEnabled(bool(self._reviewer.scores))

    def _show_state(self) -> None:
        proposal, scores, draft = self._reviewer.current, self._reviewer.scores, self._mapper.draft
        for widget in (self.search, self.check):
            widget.setEnabled(self._jobs.activity is None)
        self.review.setText(f"Review proposals ({len(scores):,})" if scores else "No proposals")
        self.review.setEnabled(bool(scores))
        self.review.setChecked(proposal is not None)
        action = "Add it" if not proposal or proposal.change == NEW else "Use the new outline"
        if proposal and proposal.change == NOT_FOUND and draft is self._mapper.proposal:
            action = "Delete it"
        self.accept.setText(f" {action if proposal else 'Accept'} (Enter)")
        for widget in (self.accept, self.reject, self.skip):
            widget.setEnabled(proposal is not None)
        least = self.threshold.value()
        sure = sum(score >= least for score in scores)
        self.accept_all.setText(f"Accept all {sure:,} above")
        self.accept_all.setEnabled(sure > 0)
