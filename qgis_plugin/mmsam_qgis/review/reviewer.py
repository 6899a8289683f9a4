"""Going through the proposals, least sure first. The one on screen is the mapper's draft, so it can be corrected."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial

from qgis.core import QgsGeometry, QgsVectorLayer
from qgis.gui import QgsMapCanvas
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QObject, Qt, QTimer, pyqtSignal
from qgis.utils import OverrideCursor

from ..mapping.attributes import meets_constraints
from ..mapping.draft import Building, Draft, Prompt
from ..mapping.geometry import bounds_in, grown
from ..mapping.mapper import Mapper
from ..messages import reporting
from .proposals import NOT_FOUND, OPEN, REJECTED, UNSAVED, Proposal, Queue

CONTEXT_METRES = 18  # How much ground is shown around a proposal.


class Reviewer(QObject):
    changed = pyqtSignal()

    def __init__(self, mapper: Mapper, canvas: QgsMapCanvas) -> None:
        super().__init__(mapper)
        self.queue: Queue | None = None
        self.current: Proposal | None = None
        self._mapper, self._editor, self._canvas = mapper, mapper.editor, canvas
        self._passed: set[int] = set()
        self._rejected: list[tuple[int, int]] = []  # Each key, with the depth of the layer's undo stack at the time.
        self._reopened: int | None = None
        self._catching_up = QTimer(self, singleShot=True)  # The layer must not be read in the middle of an undo.
        self._catching_up.timeout.connect(self._catch_up)
        mapper.saved.connect(self._saved)

    @property
    def scores(self) -> Collection[float]:
        """Those of the open proposals."""
        return self.queue.open.values() if self.queue else ()

    def follow_target(self) -> None:
        """Each layer has a queue of its own."""
        target = self._editor.choices.target()
        if (self.queue.target if self.queue else None) is target:
            return
        self.stop()
        if self.queue and not sip.isdeleted(self.queue.target):
            self.queue.target.afterCommitChanges.disconnect(self._committed)
            self.queue.target.afterRollBack.disconnect(self._rolled_back)
        self.queue, self._rejected = None if target is None else Queue(target), []
        if target is not None:
            target.afterCommitChanges.connect(self._committed)
            target.afterRollBack.connect(self._rolled_back)
        self.changed.emit()

    def add(self, proposals: Iterable[Proposal]) -> int:
        count = self.queue.add(proposals) if self.queue else 0
        self.changed.emit()
        return count

    def start(self) -> None:
        if self.queue and self.queue.open:
            self._passed = set()
            self.queue.show()
            self._show_next()
        self.changed.emit()

    def stop(self) -> None:
        if self.current:
            self.current = None
            self._mapper.propose(None)
            self.changed.emit()

    def accept(self) -> None:
        """Accept the draft, be it a proposal, a correction of one, or the user's own."""
        proposal, draft = self.current, self._mapper.draft
        if not (self.queue and proposal and proposal.change == NOT_FOUND and draft and draft is self._mapper.proposal):
            return self._mapper.accept()
        with reporting(self._mapper.warned.emit):
            if (key := proposal.old_feature(self.queue.target)) is not None:
                with self._editor.command(self.queue.target, "Delete building", draft.settle):
                    self._editor.delete(self.queue.target, key)
            self._show_next()

    def reject(self) -> None:
        if self.queue and self.current:
            self.queue.mark([self.current.key], REJECTED)
            self._rejected.append((self.current.key, self.queue.target.undoStack().index()))
            self._show_next()

    def drop(self) -> None:
        """Go back from a correction to the proposal, or else stop reviewing."""
        if self._mapper.draft is self._mapper.proposal:
            self.stop()
        self._mapper.propose(self._mapper.proposal)

    def skip(self) -> None:
        """Leave it open, and come back to it after the others."""
        if self.current:
            self._passed.add(self.current.key)
            self._show_next()

    def take_back(self) -> bool:
        """Undo the last rejection, unless the layer has been edited since."""
        if not (self.queue and self._rejected and self._rejected[-1][1] == self.queue.target.undoStack().index()):
            return False
        key, _ = self._rejected.pop()
        self.queue.mark([key], OPEN)
        self._show(self.queue.get(key))
        return True

    def accept_above(self, score: float) -> None:
        """As one step of Undo, and with no forms. A building that a constraint needs a value for stays in the queue."""
        if not (queue := self.queue):
            return
        keys = sorted((key for key in queue.open if queue.open[key] >= score), key=lambda key: -queue.open[key])
        done: list[int] = []
        with reporting(self._mapper.warned.emit):
            settle = partial(self._settle, queue, done)
            with OverrideCursor(Qt.CursorShape.WaitCursor), self._editor.command(queue.target, "Accept all", settle):
                done.extend(key for key in keys if self._apply(queue.get(key), queue.target))
            left = f" Left for you to fill in their attributes: {len(keys) - len(done):,}." * (len(done) < len(keys))
            self._mapper.informed.emit(f"Proposals accepted: {len(done):,}.{left}")
        self._catch_up()

    def discard(self) -> None:
        self.stop()
        if self.queue and self.queue.open:
            self.queue.discard_open()
            self.changed.emit()

    def _apply(self, proposal: Proposal, layer: QgsVectorLayer) -> bool:
        """One at a time, so that a default such as the next free number sees the features before it."""
        if proposal.is_overtaken(layer):
            return True
        editor, old = self._editor, proposal.old_feature(layer)
        if old is not None and proposal.change == NOT_FOUND:
            editor.delete(layer, old)
            return True
        pieces = editor.pieces(layer, proposal.building, old)
        if old is not None and pieces:
            editor.redraw(layer, old, max(pieces, key=lambda piece: piece.geometry.area()))
            return True
        features = editor.forms.create(layer, pieces)
        if not all(meets_constraints(layer, feature) for feature in features):
            return False
        for feature in features:
            editor.add(layer, feature)
        return True

    def _show_next(self) -> None:
        while (queue := self.queue) and queue.open:
            if not queue.open.keys() - self._passed:
                self._passed = set()
            proposal = queue.get(min(queue.open.keys() - self._passed, key=queue.open.__getitem__))
            if not proposal.is_overtaken(queue.target):
                return self._show(proposal)
            queue.mark([proposal.key], UNSAVED)
        self.stop()
        self.changed.emit()
        self._mapper.informed.emit("Every proposal has been reviewed.")

    def _show(self, proposal: Proposal) -> None:
        if not (queue := self.queue):
            return
        with reporting(self._mapper.warned.emit):
            scene, building = self._editor.choices.scene(), proposal.building
            bounds = building.geometry.boundingBox()
            bounds.combineExtentWith((proposal.old or building.geometry).boundingBox())
            on_map = self._canvas.mapSettings().destinationCrs()
            self._canvas.setExtent(bounds_in(grown(bounds, CONTEXT_METRES, building.crs), building.crs, on_map))
            self._canvas.refresh()

            old = proposal.old_feature(queue.target)
            fitted = None if proposal.change == NOT_FOUND else self._editor.fit(building, old, snap=True)
            prompt, settle = (
                Prompt(building.to(scene.sources.crs).geometry),
                partial(self._settle, queue, [proposal.key]),
            )
            self.current = proposal
            self._mapper.propose(Draft(scene, prompt, [fitted] if fitted else [], None, old, settle, pending=False))
        self.changed.emit()

    def _settle(self, queue: Queue, keys: list[int], done: bool) -> None:
        """Called from the layer's undo stack, which may outlive this queue, and the plugin."""
        if not sip.isdeleted(self) and self.queue and self.queue.target is queue.target:
            self.queue.mark(keys, UNSAVED if done else OPEN)
            self._reopened = keys[0] if keys and not done else None
            self._catching_up.start()

    def _saved(self, buildings: list[Building]) -> None:
        """What the user maps by hand settles the proposals there."""
        if queue := self.queue:
            bounds = QgsGeometry.collectGeometry([b.to(queue.target.crs()).geometry for b in buildings]).boundingBox()
            queue.mark([p.key for p in queue.within(bounds, [OPEN]) if p.is_overtaken(queue.target)], UNSAVED)
            self._catch_up()
            self._mapper.draft = self._mapper.draft or self._mapper.proposal

    def _catch_up(self) -> None:
        reopened, self._reopened = self._reopened, None
        if self.queue and self.current and reopened in self.queue.open:
            self._show(self.queue.get(reopened))
        elif self.queue and self.current and self.current.key not in self.queue.open:
            self._show_next()
        self.changed.emit()

    def _committed(self) -> None:
        self._end_edits(saved=True)

    def _rolled_back(self) -> None:
        self._end_edits(saved=False)

    def _end_edits(self, saved: bool) -> None:
        if self.queue:
            self.queue.end_edits(saved)
            self._mapper.forget_features()
            self._rejected = []
            self._reopened = self.current.key if self.current else None  # Its old feature may have a new id.
            self._catching_up.start()
