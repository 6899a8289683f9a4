"""The slow work around the queue: finding buildings and changes, and learning from what the user made of them."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from qgis.core import QgsApplication, QgsGeometry, QgsProcessingUtils, QgsVectorLayer
from qgis.core import QgsCoordinateReferenceSystem as Crs
from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal
from qgis.utils import OverrideCursor

from ..batch.features import save_shapes
from ..mapping.draft import Building
from ..mapping.geometry import bounds_in, footprints, geometry_in, iou, metres_per_unit, polygons
from ..mapping.mapper import Mapper
from ..mapping.session import FILES, Request, Scene
from ..messages import UserError, log, reporting
from ..runtime.commands import CANCELLED, Background, CommandLine
from ..runtime.worker import Message
from .proposals import NEW, OPEN, REJECTED, Proposal, proposals_in
from .reviewer import Reviewer

TRAINING_TIME = "--minutes=5"
JUDGED_METRES = 15  # The ground this near to a mapped or rejected building counts as looked at.
UNDECIDED_METRES = 1  # The margin of an open proposal, which is left out of training.


class Jobs(QObject):
    """One at a time. Mapping goes on while `update` or `train` runs."""

    changed = pyqtSignal()
    learned = pyqtSignal(str)  # The folder of a better model.
    reported = pyqtSignal(str)  # What came of learning. The user may be away, so it stays on screen.

    def __init__(self, mapper: Mapper, reviewer: Reviewer) -> None:
        super().__init__(mapper)
        self.background = Background(self)
        self.background.changed.connect(self.changed)
        self.background.logged.connect(log)
        self._mapper, self._reviewer, self._choices = mapper, reviewer, mapper.editor.choices
        self._request: Request | None = None

    @property
    def activity(self) -> tuple[str, int] | None:
        """What is going on, and its percentage or -1."""
        if self.background.busy:
            return f"{self.background.title}… {self.background.step}", self.background.percent
        return ("Searching this view…", -1) if self._request else None

    def cancel(self) -> None:
        self.background.cancel()
        if self._request:
            self._mapper.session.cancel(self._request)

    def find_buildings(self, view: QgsGeometry, crs: Crs) -> None:
        def report(found: int, queued: int) -> None:
            self._mapper.informed.emit(f"Buildings found in this view: {found}. New proposals: {queued}.")

        with reporting(self._mapper.warned.emit):
            self._search(view, crs, report)

    def find_changes(self, view: QgsGeometry, crs: Crs) -> None:
        """Run `update` on the target's buildings in view, unsaved edits included."""
        with reporting(self._mapper.warned.emit):
            scene, layer = self._choices.scene(), self._choices.target()
            area = geometry_in(view, crs, scene.sources.crs)
            old = footprints(layer, area.boundingBox(), scene.sources.crs)
            if layer is None or not old:
                raise UserError("There is nothing to check here. Choose your layer of buildings under Save to.")
            output = QgsProcessingUtils.generateTempFilename("changes.gpkg")
            arguments = [f"--footprints={save_shapes(old.values(), scene.sources.crs)}", f"--output={output}"]

            def queue(error: str) -> None:
                if error:
                    raise UserError(error)
                if self._choices.target() is not layer:
                    raise UserError("The changes were not queued, because Save to is now another layer.")
                self.queue_layer(QgsVectorLayer(f"{output}|layername=buildings", "changes", "ogr"))

            self._run("Finding changes", "update", scene, area, arguments, queue)

    def queue_layer(self, results: QgsVectorLayer) -> None:
        """Propose what `update` or `segment` wrote."""
        with reporting(self._mapper.warned.emit), OverrideCursor(Qt.CursorShape.WaitCursor):
            queued = self._reviewer.add(proposals_in(results, self._mapper.editor.layer(results.crs())))
            self._mapper.informed.emit(f"Buildings compared: {results.featureCount():,}. New proposals: {queued:,}.")

    def learn(self, view: QgsGeometry, crs: Crs) -> None:
        """Tune the model on the ground in view that the user has judged.

        That ground is searched first, so that a building which nobody has looked at is not taught as background.
        """
        with reporting(self._mapper.warned.emit):
            scene, layer = self._choices.scene(), self._choices.target()
            view, crs = geometry_in(view, crs, scene.sources.crs), scene.sources.crs
            mapped = [shape for shape in footprints(layer, view.boundingBox(), crs).values() if shape.intersects(view)]
            if not mapped:
                raise UserError("There is nothing to learn from here. Map or review some buildings in this view first.")
            judged = _around([*mapped, *self._proposed(view, crs, REJECTED)], JUDGED_METRES, crs).intersection(view)
            self._search(judged, crs, lambda found, queued: self._train(scene, polygons(judged)))

    def _train(self, scene: Scene, judged: QgsGeometry) -> None:
        crs = scene.sources.crs
        undecided = self._proposed(judged, crs, OPEN)
        area = polygons(judged.difference(_around(undecided, UNDECIDED_METRES, crs))) if undecided else judged
        mapped = footprints(self._choices.target(), area.boundingBox(), crs).values()
        masks = [shape for shape in mapped if iou(area, shape) > 0]
        if not masks:
            raise UserError("Every building here has an open proposal. Review them first.")
        models = Path(QgsApplication.qgisSettingsDirPath(), "mmsam_qgis", "models")
        models.mkdir(parents=True, exist_ok=True)
        folder = models / time.strftime("Tuned %Y-%m-%d %H.%M.%S")
        area = polygons(QgsGeometry.unaryUnion([area, *masks]))
        arguments = [f"--masks={save_shapes(masks, crs)}", "--complete", TRAINING_TIME, f"--output={folder}"]
        self._run("Learning", "train", scene, area, arguments, partial(self.finish_learning, folder))

    def finish_learning(self, folder: Path, error: str) -> None:
        path = folder / "report.json"
        if not path.is_file():
            raise UserError(error or f"{path} is missing.")
        report = json.loads(path.read_text("utf-8"))
        before, after = report["before"], report["after"]
        gain = "; ".join(
            f"{name} {before[name]:.1f} \N{RIGHTWARDS ARROW} {after[name]:.1f}" for name in after if name in before
        )
        if error or not report["improved"]:
            shutil.rmtree(folder, ignore_errors=True)
            return self.reported.emit(f"Learning made the model no better, so it stays as it was: {gain}.")
        self.learned.emit(str(folder))
        self.reported.emit(f"Now using “{folder.name}”, learnt from {report['buildings']:,} buildings: {gain}.")

    def _proposed(self, area: QgsGeometry, crs: Crs, state: str) -> list[QgsGeometry]:
        """The outlines, old and new, of the proposals there that are in this state."""
        if not (queue := self._reviewer.queue):
            return []
        proposals = queue.within(bounds_in(area.boundingBox(), crs, queue.target.crs()), [state])
        shapes = [shape for p in proposals for shape in (p.building.geometry, p.old) if shape is not None]
        return [geometry_in(shape, queue.target.crs(), crs) for shape in shapes]

    def _search(self, area: QgsGeometry, crs: Crs, then: Callable[[int, int], None]) -> None:
        """Queue the buildings in the area, and tell `then` how many were found and how many of them were queued."""
        request = self._mapper.over("find", area, crs)
        own = request.scene.sources.crs

        def queue(reply: Message) -> None:
            found = [building for building in (Building.of(row, own) for row in reply["buildings"]) if building]
            target = self._mapper.editor.layer(own).crs() if found else own
            then(len(found), self._reviewer.add(Proposal(NEW, b.attributes["score"], b.to(target)) for b in found))

        self._submit(request, queue)

    def _run(
        self,
        title: str,
        command: str,
        scene: Scene,
        area: QgsGeometry,
        arguments: list[str],
        done: Callable[[str], None],
    ) -> None:
        """Run a command on the area in the background, once QGIS has drawn any imagery that only it can read."""

        def start(files: Message) -> None:
            if scene.sources.rendered:  # The session replaces its picture when the user moves on.
                files = {**files, "rgb": shutil.copy(files["rgb"], QgsProcessingUtils.generateTempFilename("rgb.tif"))}
            words = [command, *replace(scene.sources, files=files).arguments(), *arguments]
            words += [f"--area={save_shapes([area], scene.sources.crs)}"]
            words += [f"--model={scene.model}"] if scene.model else []
            words += [f"--corners={scene.corners}"] if command == "update" else []
            self.background.start(title, partial(CommandLine().run, words), ended)

        def ended(error: str) -> None:
            if error != CANCELLED:
                with reporting(self._mapper.warned.emit):
                    done(error)

        self._submit(Request(scene, FILES, {}, area.boundingBox()), start)

    def _submit(self, request: Request, then: Callable[[Message], None]) -> None:
        def done(reply: Message | None) -> None:
            self._request = None
            with reporting(self._mapper.warned.emit):
                if reply is not None:
                    then(reply)
            self.changed.emit()

        self._request, request.done = request, done
        self.changed.emit()
        self._mapper.session.submit(request)


def _around(shapes: Iterable[QgsGeometry], metres: float, crs: Crs) -> QgsGeometry:
    united = QgsGeometry.unaryUnion(list(shapes))
    return united.buffer(metres / metres_per_unit(crs, united.boundingBox().center()), 2)
