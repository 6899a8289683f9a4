"""A queue of requests that outlives the worker: it starts it, opens the right scene, and asks again after a crash."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from qgis.core import QgsCsException, QgsRectangle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ..messages import OUTSIDE_CRS, UserError, log
from ..runtime import environment
from ..runtime.worker import Message, Worker
from .layers import Sources, crs_text
from .snapshot import Camera

OPENING = "Opening the layers and the model…"
FILES = "files"  # Not one of the worker's methods: its result is each sensor's file, with rendered imagery drawn.


@dataclass(frozen=True)
class Scene:
    sources: Sources
    model: str | None
    resolution: float  # Of rendered imagery, in metres.
    corners: str = "auto"


@dataclass(eq=False)
class Request:
    scene: Scene
    method: str
    # Geometries are in the CRS of the scene's sources, as is `extent`. A function is called when its turn comes.
    params: Message | Callable[[], Message]
    extent: QgsRectangle
    done: Callable[[Message | None], None] = lambda result: None  # Given None after a failure.
    optional: bool = False  # Nobody waits for it: it yields to others, and its failure is not shown.
    crashes: int = 0


class Session(QObject):
    activity = pyqtSignal(str, int)  # What slow thing is going on ("" for nothing), and its percentage or -1.
    warned = pyqtSignal(str)
    extra_needed = pyqtSignal(str)  # The private environment lacks this extra of the library.

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.worker: Worker | None = None
        self._waiting: deque[Request] = deque()
        self._current: Request | None = None
        self._opened: Message | None = None  # The parameters of the worker's scene.
        self._opening: Message | None = None
        self._refused: Scene | None = None  # Only a prompt tries this scene again.
        self._camera = Camera(self)
        self._camera.finished.connect(self._rendered)

    @property
    def idle(self) -> bool:
        return self._current is None

    def submit(self, request: Request) -> None:
        if request.optional:
            if request.scene == self._refused:
                return
            self._waiting = deque(r for r in self._waiting if not (r.optional and r.method == request.method))
        self._waiting.append(request)
        self._next()

    def cancel(self, request: Request) -> None:
        """The worker cannot be interrupted, so this ends it. The other requests go to the next one."""
        if request is self._current:
            self._stop_worker()
            self._camera.clear()
            self._finish(None)
        elif request in self._waiting:
            self._waiting.remove(request)
            request.done(None)

    def stop(self) -> None:
        """End the worker, and fail what was waiting. The next request starts it again."""
        dropped = [*filter(None, [self._current]), *self._waiting]
        self._waiting.clear()
        self._current = self._refused = None
        self._stop_worker()
        self._camera.clear()
        for request in dropped:
            request.done(None)
        self.activity.emit("", -1)

    def _next(self) -> None:
        if self._current is None and self._waiting:
            self._current = min(self._waiting, key=lambda request: request.optional)
            self._waiting.remove(self._current)
            self._advance()

    def _advance(self) -> None:
        """Take the next step that the current request needs. Whatever ends that step comes back here."""
        if (request := self._current) is None:
            return
        rendered, resolution = request.scene.sources.rendered, request.scene.resolution
        try:
            worker = self.worker or self._start_worker()
            if worker is not self.worker:  # It failed at once, and `_recover` has moved on.
                return
            if rendered and not self._camera.cover(rendered, request.extent, resolution):
                self.activity.emit("Reading the imagery…", -1)
                return
            wanted = self._open_params(request.scene)
            params = request.params() if callable(request.params) else request.params
        except UserError as error:
            self._finish(None, str(error))
            return
        except QgsCsException:
            self._finish(None, OUTSIDE_CRS)
            return
        if request.method == FILES:
            self._finish(wanted["sources"])
        elif wanted == self._opened:
            worker.send(request.method, {**params, "crs": crs_text(request.scene.sources.crs)})
        else:
            self._opened, self._opening = None, wanted
            self.activity.emit(OPENING, -1)
            worker.send("open", wanted)

    def _open_params(self, scene: Scene) -> Message:
        sources, snapshot = scene.sources, self._camera.snapshot
        rendered = {"rgb": str(snapshot.path)} if sources.rendered and snapshot else {}
        options = {"crs": sources.missing_crs, "bands": sources.bands, "dates": sources.dates}
        options |= {"align_to": sources.align_to, "corners": scene.corners}
        return {"sources": {**rendered, **sources.files}, "model": scene.model, "options": options}

    def _receive(self, reply: Message) -> None:
        opening, self._opening = self._opening, None
        if "error" in reply and opening:
            self._refuse_scene(reply["error"]["message"])
        elif "error" in reply:
            self._finish(None, reply["error"]["message"])
        elif opening:
            self._opened, self._refused = opening, None
            self.activity.emit("", -1)
            self._advance()
        else:
            self._finish(reply["result"])

    def _finish(self, result: Message | None, error: str = "") -> None:
        request, self._current = self._current, None
        self.activity.emit("", -1)
        if request is not None:
            if error:
                (log if request.optional else self.warned.emit)(error)
            request.done(result)
        self._next()

    def _refuse_scene(self, reason: str) -> None:
        """Nothing can be done with the current request's scene, so say that once, and drop all that needs it."""
        if (extra := environment.missing_extra(reason)) and environment.is_private():
            self.extra_needed.emit(extra)
        else:
            self.warned.emit(reason)
        self._camera.clear()
        self._refused = self._current.scene if self._current else None
        for request in [request for request in self._waiting if request.scene == self._refused]:
            self._waiting.remove(request)
            request.done(None)
        self._finish(None)

    def _start_worker(self) -> Worker:
        worker = self.worker = Worker()
        worker.replied.connect(self._receive)
        worker.warned.connect(self.warned)
        worker.progressed.connect(self._show_progress)
        worker.died.connect(self._recover)
        worker.start()
        return worker

    def _stop_worker(self) -> None:
        if self.worker:
            self.worker.stop()
        self.worker = self._opened = self._opening = None

    def _show_progress(self, percent: int, task: str) -> None:
        if not self.idle:
            self.activity.emit(task, percent)

    def _recover(self, cause: str) -> None:
        started = self.worker is not None and self.worker.greeted
        self._stop_worker()
        if not started:
            self._refuse_scene(f"mmsam_geo does not start ({cause}). Press Setup to mend it.")
        elif self._current and self._current.crashes:
            self._refuse_scene(
                f"The model's process stopped again ({cause}). Free some memory, or use a smaller model."
            )
        else:
            self.warned.emit(f"The model's process stopped ({cause}) and will restart. Your edits are safe.")
            if self._current and not self._camera.busy:
                self._current.crashes += 1
                self._advance()

    def _rendered(self, succeeded: bool) -> None:
        if succeeded:
            self._advance()
        else:
            self._finish(None, "Reading the imagery failed, or was cancelled.")
