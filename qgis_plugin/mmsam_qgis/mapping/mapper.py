"""The life of an outline: prompted, refined, and then accepted or dropped."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from qgis.core import QgsCoordinateReferenceSystem as Crs
from qgis.core import QgsGeometry, QgsPointXY, QgsProcessingUtils, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ..messages import UserError, log, reporting
from ..runtime.worker import Message
from .draft import Building, Draft, Prompt
from .editing import Editor
from .gate_layer import show_gate_weights
from .geometry import footprints, geometry_in, grown, iou, point_in, split, squared
from .session import Request, Scene, Session
from .snapshot import is_usual_size

BOX_REACH, CLICK_REACH = 3, 40  # Metres around a prompt within which saved buildings count as neighbours.
MIN_REPEAT_IOU = 0.3  # Of two boxes, or two outlines, of the same building.


class Mapper(QObject):
    """Takes geometries in the CRS given with them, which is the canvas's."""

    changed = pyqtSignal()  # The draft or the preview.
    saved = pyqtSignal(object)  # These buildings went into the layer.
    informed = pyqtSignal(str)
    warned = pyqtSignal(str)

    def __init__(self, editor: Editor, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.editor = editor
        self.session = Session(self)
        self.session.warned.connect(self.warned)
        self.draft: Draft | None = None
        self.preview: Draft | None = None
        self.proposal: Draft | None = None  # The one under review. A new box on it takes its place.
        self.accepted: deque[Draft] = deque()  # Waiting for their outlines, or for a form to close.
        self.accept_boxes = False
        self._previewing = self._saving = False

    def draw_box(self, box: QgsGeometry, crs: Crs) -> None:
        with reporting(self.warned.emit):
            scene = self.editor.choices.scene()
            box, proposal = geometry_in(box, crs, scene.sources.crs), self.proposal
            on_proposal = proposal and proposal.prompt.box and _likeness(box, proposal.prompt.box) > MIN_REPEAT_IOU
            self._ask(proposal.refined(Prompt(box)) if proposal and on_proposal else Draft(scene, Prompt(box)))
            if self.accept_boxes:
                self.accept()

    def click(self, point: QgsPointXY, include: bool, crs: Crs) -> None:
        if self.draft or include:
            with reporting(self.warned.emit):
                draft = self.draft or Draft(self.editor.choices.scene(), Prompt())
                prompt = draft.prompt.with_click(point_in(point, crs, draft.scene.sources.crs), include)
                self._ask(draft.refined(prompt) if self.draft else Draft(draft.scene, prompt))

    def split(self, line: QgsGeometry, crs: Crs, square: bool) -> None:
        """Split the draft along the line, or with no draft the saved buildings that it crosses."""
        with reporting(self.warned.emit):
            draft, layer = self.draft, self.editor.choices.target()
            if draft and draft.parts:
                shapes = [part.to(crs).geometry for part in draft.parts]
            else:
                shapes = list(footprints(layer, line.boundingBox(), crs).values())
            crossed = [shape for shape in shapes if len(split(shape, line)) > 1]
            if not crossed:
                raise UserError("Nothing was split. Draw the line right across the building.")
            if square and not crs.isGeographic() and len(split(crossed[0], squared(line, crossed[0]))) > 1:
                line = squared(line, crossed[0])
            if draft and draft.parts:
                refined = draft.refined(draft.prompt.with_line(geometry_in(line, crs, draft.scene.sources.crs)))
                if draft.pending:
                    return self._ask(refined)
                self.draft = refined
                self._divide(refined, draft.parts, refined.prompt.lines[-1:])
            elif layer is not None:
                with self.editor.command(layer, "Split building"):
                    self.editor.split(layer, geometry_in(line, crs, layer.crs()))

    def take_back(self) -> bool:
        """Undo the last click, line or box that is not in the layer yet. False if there is none."""
        if self.draft and self.draft is not self.proposal:
            self.draft = self.draft.before or self.proposal
        elif self.accepted:
            self.accepted.pop()
        else:
            return False
        self.changed.emit()
        return True

    def propose(self, proposal: Draft | None) -> None:
        self.draft = self.proposal = proposal
        self.end_preview()

    def accept(self) -> None:
        """An outline that is still on its way is saved when it comes."""
        if draft := self.draft:
            self.accepted.append(draft)
            self.drop()
            self._save_accepted()

    def drop(self) -> None:
        self.draft = None
        self.end_preview()

    def forget_features(self) -> None:
        """The ids of the features that drafts would replace no longer hold: the target is another, or was saved."""
        self.accepted = deque(draft for draft in self.accepted if draft.replaces is None)
        if self.draft and self.draft.replaces is not None:
            self.drop()

    def show_preview(self, shape: QgsGeometry, crs: Crs) -> None:
        """What a click at this point, or this box, would give."""
        with reporting(lambda message: None):
            scene = self.editor.choices.scene()
            shape = geometry_in(shape, crs, scene.sources.crs)
            draft = Draft(scene, Prompt(clicks=((shape.asPoint(), True),)) if shape.area() <= 0 else Prompt(shape))
            self._previewing = True
            self._submit(draft, self._previewed, optional=True)

    def end_preview(self) -> None:
        self._previewing, self.preview = False, None
        self.changed.emit()

    def look_ahead(self, view: QgsGeometry, crs: Crs) -> None:
        """Have the tiles under the view encoded before the user gets to them."""
        with reporting(log):
            request = self.over("prefetch", view, crs)
            scene, request.optional = request.scene, True
            # From far above, the user is not mapping yet, and a tile server should be left alone.
            if not scene.sources.rendered or is_usual_size(request.extent, scene.sources.crs, scene.resolution):
                self.session.submit(request)

    def show_gate(self, view: QgsGeometry, crs: Crs) -> None:
        with reporting(self.warned.emit):
            path = QgsProcessingUtils.generateTempFilename("gate.tif")
            request = self.over("gate_weights", view, crs, output=path)
            request.extent = request.extent.scaled(0)
            request.done = lambda result: show_gate_weights(path, result["sensors"]) if result else None
            self.session.submit(request)

    def over(self, method: str, area: QgsGeometry, crs: Crs, **params: object) -> Request:
        """A request about an area of the chosen layers."""
        scene = self.editor.choices.scene()
        area = geometry_in(area, crs, scene.sources.crs)
        return Request(scene, method, {"area": area.asWkt(), **params}, area.boundingBox())

    def _ask(self, draft: Draft) -> None:
        self.draft = draft
        self._submit(draft, self._answered)
        self.end_preview()

    def _submit(
        self, draft: Draft, done: Callable[[Draft, Message | None], None], optional: bool = False, guess: bool = True
    ) -> None:
        def params() -> Message:
            """Made at the last moment, when the boxes drawn before this one are in the layer."""
            near = saved_near(self.editor.choices.target(), draft.prompt, draft.scene)
            if guess and draft.replaces is None and not (draft.before and not draft.before.pending):
                draft.replaces = _repeated(draft.prompt, near)
            others = [shape.asWkt() for key, shape in near.items() if key != draft.replaces]
            return {**draft.prompt.params(), "neighbours": others}

        self.session.submit(
            Request(draft.scene, "segment", params, draft.prompt.extent(), partial(done, draft), optional)
        )

    def _previewed(self, draft: Draft, reply: Message | None) -> None:
        if self._previewing:
            draft.parts, self.preview = list(filter(None, [Building.of(reply, draft.scene.sources.crs)])), draft
            self.changed.emit()

    def _answered(self, draft: Draft, reply: Message | None) -> None:
        if reply is None:  # A failure takes back the click or box that caused it.
            self.draft = (draft.before or self.proposal) if draft is self.draft else self.draft
            self.accepted = deque(other for other in self.accepted if other is not draft)
            self.changed.emit()
            return self._save_accepted()
        building = Building.of(reply, draft.scene.sources.crs)
        if building and draft.replaces is not None and draft.prompt.box and not draft.before:
            near = saved_near(self.editor.choices.target(), draft.prompt, draft.scene)
            if iou(near.get(draft.replaces, QgsGeometry()), building.geometry) < MIN_REPEAT_IOU:
                draft.replaces = None  # The box holds another building than it seemed to, so that one is a neighbour.
                return self._submit(draft, self._answered, guess=False)
        fitted = building and self.editor.fit(building, draft.replaces, snap=True)
        self._divide(draft, [fitted] if fitted else [], draft.prompt.lines)

    def _divide(self, draft: Draft, parts: list[Building], lines: Sequence[QgsGeometry]) -> None:
        """Split the parts along the lines. Each piece then needs a score and a height of its own."""
        crs = draft.scene.sources.crs
        for line in lines:
            parts = [p.reshaped(piece) for p in parts for piece in split(p.geometry, geometry_in(line, crs, p.crs))]
        draft.parts, draft.pending = parts, len(parts) > 1
        for index, part in enumerate(parts if draft.pending else []):
            prompt = Prompt(part.to(crs).geometry)
            done = partial(self._measured, draft, index)
            self.session.submit(Request(draft.scene, "segment", prompt.params(), prompt.extent(), done))
        self.changed.emit()
        self._save_accepted()

    def _measured(self, draft: Draft, index: int, reply: Message | None) -> None:
        part = draft.parts[index]
        measures = reply["attributes"] if reply else {}
        draft.parts[index] = replace(part, attributes={**measures, "area_m2": part.attributes.get("area_m2")})
        if index == len(draft.parts) - 1:
            draft.pending = False
            self.changed.emit()
            self._save_accepted()

    def _save_accepted(self) -> None:
        """In the order of the boxes. Answers go on arriving while a form is open, and wait their turn."""
        while self.accepted and not self.accepted[0].pending and not self._saving:
            draft, saved, self._saving = self.accepted.popleft(), False, True
            try:
                with reporting(self.warned.emit):
                    if not draft.parts:
                        raise UserError("No new building was found there, so nothing was added.")
                    saved = self.editor.save(draft.parts, draft.replaces, draft.settle)
            finally:
                self._saving = False
            if saved:
                self.saved.emit(draft.parts)
            elif self.draft is None:
                self.draft = draft if draft.parts else self.proposal
            self.changed.emit()


def saved_near(layer: QgsVectorLayer | None, prompt: Prompt, scene: Scene) -> dict[int, QgsGeometry]:
    crs = scene.sources.crs
    return footprints(layer, grown(prompt.extent(), BOX_REACH if prompt.box else CLICK_REACH, crs), crs)


def _repeated(prompt: Prompt, saved: dict[int, QgsGeometry]) -> int | None:
    """The saved building at which the prompt seems to aim."""
    if prompt.box is None:
        return next((key for key, shape in saved.items() if shape.contains(prompt.clicks[0][0])), None)
    likeness = {key: _likeness(prompt.box, shape) for key, shape in saved.items()}
    best = max(likeness, key=likeness.__getitem__, default=None)
    return best if best is not None and likeness[best] > MIN_REPEAT_IOU else None


def _likeness(box: QgsGeometry, shape: QgsGeometry) -> float:
    """How well the box fits the shape, or 0 if it leaves much of it out."""
    if box.intersection(shape).area() < 0.4 * shape.area():
        return 0
    return max(iou(box, QgsGeometry.fromRect(shape.boundingBox())), iou(box, shape.orientedMinimumBoundingBox()[0]))
