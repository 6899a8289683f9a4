"""The dock's everyday page."""

from __future__ import annotations

from qgis.core import QgsProject
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QTimer
from qgis.PyQt.QtWidgets import QAbstractButton, QTabWidget, QVBoxLayout, QWidget

from ..mapping.draft import Draft
from ..mapping.editing import Editor
from ..mapping.mapper import Mapper
from ..review.jobs import Jobs
from ..review.proposals import NOT_FOUND
from ..review.reviewer import Reviewer
from .choices_form import ChoicesForm
from .map_tool import OutlineTool
from .tabs import DrawTab, ReviewTab
from .widgets import button, row, show_progress, text_label, thin_progress_bar, tool_button

PATIENCE_MS = 250  # A shorter wait is not worth a progress bar.
LEARN_TIP = (
    "Tune the model on the buildings in view that you accepted, corrected and rejected, and use it if it is better.\n"
    "It takes five minutes, and you can go on mapping. The first time, it downloads PyTorch."
)


class MappingPage(QWidget):
    def __init__(self, iface: QgisInterface) -> None:
        super().__init__()
        self._canvas = iface.mapCanvas()
        self.choices = ChoicesForm()
        self.mapper = Mapper(Editor(iface, self.choices), self)
        self.reviewer = Reviewer(self.mapper, self._canvas)
        self.jobs = Jobs(self.mapper, self.reviewer)
        self.tool = OutlineTool(iface, self.mapper, self.reviewer)

        self.drawing = DrawTab(self.tool, self.mapper, self.reviewer)
        self.reviewing = ReviewTab(self.tool, self.mapper, self.reviewer, self.jobs)
        self.tabs = QTabWidget()
        self.learn = button("Learn from this area", "/processingModel.svg", LEARN_TIP)
        self.gate = tool_button(
            "Sensor weights", "/mIconRaster.svg", "Show which sensor was trusted where in this view"
        )
        self.setup = tool_button("Setup", "/mActionOptions.svg", "Choose or repair the Python that runs the model")
        self.status, self.job_status = text_label(), text_label()
        self.stop = tool_button("Stop", "/mTaskCancel.svg", "")
        self._bar = thin_progress_bar()
        self._activity = ("", -1)
        self._patience = QTimer(self, singleShot=True, interval=PATIENCE_MS)
        self._lay_out()
        self._connect()
        self.reviewer.follow_target()
        self._scene_changed()

    def start_drawing(self) -> None:
        self._canvas.setMapTool(self.tool)
        self._canvas.setFocus()

    def stop_drawing(self) -> None:
        self._canvas.unsetMapTool(self.tool)
        self.reviewer.stop()
        self.mapper.drop()

    def stop_all(self) -> None:
        self.reviewer.stop()
        self.mapper.drop()
        self.mapper.session.stop()
        self.jobs.background.abort()

    def _lay_out(self) -> None:
        self.tabs.addTab(self.drawing, "Draw")
        self.tabs.addTab(self.reviewing, "Review")
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        for widget in (self.choices, self.status, self._bar, self.tabs):
            layout.addWidget(widget)
        layout.setStretchFactor(self.tabs, 1)
        job = row(self.learn, self.job_status, self.stop)
        job.setStretchFactor(self.job_status, 1)
        layout.addLayout(job)
        footer = row(self.gate, self.setup)
        footer.insertStretch(1)
        layout.addLayout(footer)
        # Keep the buttons below from jumping as the status comes and goes.
        self.status.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        policy = self._bar.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self._bar.setSizePolicy(policy)

    def _connect(self) -> None:
        self.drawing.draw.clicked.connect(lambda on: self.start_drawing() if on else self.stop_drawing())
        self.reviewing.review.clicked.connect(lambda on: self._start_reviewing() if on else self.reviewer.stop())
        for widget in self.tabs.findChildren(QAbstractButton):  # The keys go on working after a click in the dock.
            widget.clicked.connect(lambda: self._canvas.setFocus())
        self.tabs.currentChanged.connect(lambda index: None if index else self.reviewer.stop())
        self.learn.clicked.connect(lambda: self.jobs.learn(*self.tool.view()))
        self.stop.clicked.connect(self.jobs.cancel)
        self.gate.clicked.connect(lambda: self.mapper.show_gate(*self.tool.view()))
        self.choices.scene_changed.connect(self._scene_changed)
        self.choices.target_changed.connect(self._target_changed)
        self.jobs.learned.connect(self.choices.set_model)
        self.mapper.changed.connect(self._patience.start)
        self.mapper.session.activity.connect(self._activity_changed)
        signals = self.mapper.changed, self.reviewer.changed, self.jobs.changed, self.tool.street_changed
        for signal in (*signals, self.tabs.currentChanged, self._patience.timeout):
            signal.connect(self._show_state)
        QgsProject.instance().cleared.connect(self.stop_all)

    def _start_reviewing(self) -> None:
        self.start_drawing()
        self.reviewer.start()

    def _scene_changed(self) -> None:
        self.gate.setEnabled(len(self.choices.sensors.layers().keys() - {"dtm"}) > 1)
        self.reviewer.stop()
        self.mapper.drop()
        self.tool.look_ahead()

    def _target_changed(self) -> None:
        self.mapper.forget_features()
        self.reviewer.follow_target()

    def _activity_changed(self, text: str, percent: int) -> None:
        self._activity = (text, percent)
        self._show_state()

    def _show_state(self) -> None:
        draft, job, (activity, percent) = self.mapper.draft, self.jobs.activity, self._activity
        if not activity and draft and draft.pending and not self._patience.isActive():
            activity = "Looking at this area for the first time…"
        self.status.setText(activity if activity and not (draft and not draft.pending) else self._summary(draft))
        show_progress(self._bar, percent if activity else job[1] if job else None)
        self.job_status.setText(job[0] if job else "")
        self.job_status.setVisible(job is not None)
        self.stop.setVisible(job is not None)
        self.learn.setVisible(job is None)
        self.tabs.setTabText(1, f"Review ({len(self.reviewer.scores):,})" if self.reviewer.scores else "Review")

    def _summary(self, draft: Draft | None) -> str:
        if not self.choices.sensors.layers():
            return "Add imagery or a point cloud to the project."
        if self.tool.awaits_street:
            return "Drag a line along the street, or along a wall."
        if (proposal := self.reviewer.current) and draft and draft is self.mapper.proposal:
            what = f"{proposal.change.capitalize()}{f': {proposal.note}' if proposal.note else ''}"
            rest = "If it still stands, reject this." if proposal.change == NOT_FOUND else _measures(draft)
            return f"{what}. Score {proposal.score:.2f}\n{rest}"
        if draft and draft.parts:
            score = min(part.attributes.get("score") or 0 for part in draft.parts)
            replaces = "" if draft.replaces is None else "\nIt replaces the outline in red."
            return f"{_measures(draft)}\nScore {score:.2f}{replaces}"
        if draft and not draft.pending:
            return "No new building found. Click on its roof, or drag a new box."
        if self.tabs.currentWidget() is self.reviewing:
            waiting = "Review the proposals one by one, or accept the surest at once."
            return waiting if self.reviewer.scores else "Look for buildings, or for changes, in this view."
        return "Drag a box around a building, or click on its roof."


def _measures(draft: Draft) -> str:
    if len(draft.parts) != 1:
        return " + ".join(f"{part.attributes.get('area_m2') or 0:,.0f} m²" for part in draft.parts)
    values = draft.parts[0].attributes
    forms = {"area_m2": "{:,.0f} m²", "height_m": "{:.1f} m high", "seen_by": "seen by {}"}
    return ", ".join(form.format(values[name]) for name, form in forms.items() if values.get(name))
