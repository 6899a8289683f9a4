"""The life of an outline: prompted, refined, and then accepted or dropped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from qgis.core import QgsCoordinateReferenceSystem as Crs
from qgis.core import QgsCsException, QgsGeometry, QgsPointXY, QgsProcessingUtils, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ..messages import UserError, log
from ..runtime.worker import Message
from .gate_layer import show_gate_weights
from .geometry import geometry_in
from .output import add_buildings, new_layer, not_yet_in
from .prompt import Prompt
from .session import Request, Scene, Session
from .snapshot import is_usual_size


class Choices(Protocol):
    def scene(self) -> Scene:
        """Raises UserError if the chosen layers cannot be read."""

    def target(self) -> QgsVectorLayer | None:
        """None for a new layer."""


@dataclass(eq=False)
class Draft:
    scene: Scene
    prompt: Prompt
    before: Draft | None = None  # Without the last click.
    building: Message | None = None  # While `pending`, that of `before`.
    pending: bool = True
    accepted: bool = False


class Mapper(QObject):
    """Takes geometries in the CRS given with them, which is the canvas's."""

    changed = pyqtSignal()  # The draft, the preview or the search.
    added = pyqtSignal(object)  # To this layer.
    informed = pyqtSignal(str)
    warned = pyqtSignal(str)

    def __init__(self, choices: Choices, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.session = Session(self)
        self.session.warned.connect(self.warned)
        self.draft: Draft | None = None
        self.preview: Draft | None = None
        self.search: Request | None = None
        self.accept_boxes = False
        self._choices = choices
        self._previewing = False

    def draw_box(self, box: QgsGeometry, crs: Crs) -> None:
        with self._reporting(self.warned.emit):
            scene = self._choices.scene()
            self._ask(Draft(scene, Prompt(geometry_in(box, crs, scene.sources.crs))))
            if self.accept_boxes:
                self.accept()

    def click(self, point: QgsPointXY, include: bool, crs: Crs) -> None:
        if self.draft or include:
            with self._reporting(self.warned.emit):
                draft = self.draft or Draft(self._choices.scene(), Prompt())
                at = geometry_in(QgsGeometry.fromPointXY(point), crs, draft.scene.sources.crs).asPoint()
                self._ask(Draft(draft.scene, draft.prompt.with_click(at, include), self.draft, draft.building))

    def undo_click(self) -> None:
        self.draft = self.draft and self.draft.before
        self.changed.emit()

    def accept(self) -> None:
        """An outline that is still on its way is added when it comes."""
        if draft := self.draft:
            draft.accepted = True
            self.drop()
            if not draft.pending:
                self._add_draft(draft)

    def drop(self) -> None:
        self.draft = None
        self.end_preview()

    def show_preview(self, shape: QgsGeometry, crs: Crs) -> None:
        """What a click at this point, or this box, would give."""
        with self._reporting(lambda message: None):
            scene = self._choices.scene()
            shape = geometry_in(shape, crs, scene.sources.crs)
            draft = Draft(scene, Prompt(clicks=((shape.asPoint(), True),)) if shape.area() <= 0 else Prompt(shape))
            self._previewing = True
            self._submit(draft, self._previewed, optional=True)

    def end_preview(self) -> None:
        self._previewing, self.preview = False, None
        self.changed.emit()

    def look_ahead(self, view: QgsGeometry, crs: Crs) -> None:
        """Have the tiles under the view encoded before the user gets to them."""
        with self._reporting(log):
            request = self._over_view("prefetch", view, crs)
            scene, request.optional = request.scene, True
            # From far above, the user is not mapping yet, and a tile server should be left alone.
            if not scene.sources.rendered or is_usual_size(request.extent, scene.sources.crs, scene.resolution):
                self.session.submit(request)

    def toggle_search(self, view: QgsGeometry, crs: Crs) -> None:
        """Add every building in view that is not mapped yet, or stop looking for them."""
        if self.search:
            self.session.cancel(self.search)
            return
        with self._reporting(self.warned.emit):
            request = self.search = self._over_view("find", view, crs)
            request.done = partial(self._found, request.scene)
            self.session.submit(request)
            self.changed.emit()

    def show_gate(self, view: QgsGeometry, crs: Crs) -> None:
        with self._reporting(self.warned.emit):
            path = QgsProcessingUtils.generateTempFilename("gate.tif")
            request = self._over_view("gate_weights", view, crs)
            request.params["output"], request.extent = path, request.extent.scaled(0)
            request.done = lambda result: show_gate_weights(path, result["sensors"]) if result else None
            self.session.submit(request)

    def _over_view(self, method: str, view: QgsGeometry, crs: Crs) -> Request:
        scene = self._choices.scene()
        area = geometry_in(view, crs, scene.sources.crs)
        return Request(scene, method, {"area": area.asWkt()}, area.boundingBox())

    def _ask(self, draft: Draft) -> None:
        self.draft = draft
        self._submit(draft, self._answered)
        self.end_preview()

    def _submit(self, draft: Draft, done: Callable[[Draft, Message | None], None], optional: bool = False) -> None:
        prompt = draft.prompt
        self.session.submit(
            Request(draft.scene, "segment", prompt.params(), prompt.extent(), partial(done, draft), optional)
        )

    def _previewed(self, draft: Draft, building: Message | None) -> None:
        if self._previewing:
            draft.building, self.preview = building, draft
            self.changed.emit()

    def _answered(self, draft: Draft, building: Message | None) -> None:
        draft.pending = False
        draft.building = building if building and building["geometry"] else None
        if draft.accepted and building:
            self._add_draft(draft)
        elif draft is self.draft:
            self.draft = draft if building else draft.before  # A failure takes back the click or box that caused it.
            self.changed.emit()

    def _found(self, scene: Scene, result: Message | None) -> None:
        self.search = None
        self.changed.emit()
        if result is None:
            return
        with self._reporting(self.warned.emit):
            layer, found = self._choices.target(), result["buildings"]
            new = found if layer is None else not_yet_in(layer, found, scene.sources.crs)
            if not new or self._add(new, scene):
                self.informed.emit(f"Buildings found in this view: {len(found)}. New, and added: {len(new)}.")

    def _add_draft(self, draft: Draft) -> None:
        if not draft.building:
            self.warned.emit("No building was found there, so nothing was added.")
        elif not self._add([draft.building], draft.scene) and self.draft is None:
            draft.accepted, self.draft = False, draft
            self.changed.emit()

    def _add(self, buildings: Sequence[Message], scene: Scene) -> bool:
        with self._reporting(self.warned.emit):
            layer = self._choices.target()
            if layer is None:
                layer = new_layer(scene.sources.crs, buildings[0]["attributes"])
            add_buildings(layer, buildings, scene.sources.crs)
            self.added.emit(layer)
            return True
        return False

    @contextmanager
    def _reporting(self, report: Callable[[str], None]) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            report(str(error))
        except QgsCsException:
            report("This place lies outside the CRS of the layers.")
