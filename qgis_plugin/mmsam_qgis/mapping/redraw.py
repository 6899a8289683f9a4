"""Redraw selected: each feature is outlined anew from its own shape, and all are changed as one step of Undo."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ..messages import UserError, reporting
from ..runtime.worker import Message
from .draft import Building, Prompt
from .geometry import geometry_in, polygons
from .mapper import Mapper, saved_near
from .session import Request

NO_SELECTION = "Select the buildings to redraw, in the layer under Save to."


class Redrawer(QObject):
    changed = pyqtSignal()

    def __init__(self, mapper: Mapper) -> None:
        super().__init__(mapper)
        self.left: dict[int, QgsGeometry] = {}  # By feature id, the old outlines that wait their turn.
        self._mapper = mapper
        self._request: Request | None = None

    def toggle(self) -> None:
        """Start on the target's selection, or stop and change nothing."""
        if self.left:
            return self._stop()
        with reporting(self._mapper.warned.emit):
            choices = self._mapper.editor.choices
            self._scene = choices.scene()
            self._layer: QgsVectorLayer = choices.target()
            if self._layer is None:
                raise UserError(NO_SELECTION)
            selected = self._layer.selectedFeatures()
            crs = self._scene.sources.crs
            shapes = {row.id(): polygons(geometry_in(row.geometry(), self._layer.crs(), crs)) for row in selected}
            self.left = {key: shape for key, shape in shapes.items() if not shape.isEmpty()}
            if not self.left:
                raise UserError(NO_SELECTION)
            self._count = len(self.left)
            self._new: dict[int, Building] = {}
            self._ask()

    def _ask(self) -> None:
        """Its neighbours are the redrawn outlines, and the old ones that will stay."""
        prompt = Prompt(next(iter(self.left.values())))
        near = saved_near(self._layer, prompt, self._scene)
        walls = [self._new[k].geometry if k in self._new else near[k] for k in near.keys() - self.left.keys()]
        params = {**prompt.params(), "neighbours": [wall.asWkt() for wall in walls]}
        request = self._request = Request(self._scene, "segment", params, prompt.extent())
        request.done = lambda reply: self._answered(reply) if request is self._request else None
        self.changed.emit()
        self._mapper.session.submit(request)

    def _answered(self, reply: Message | None) -> None:
        if self._mapper.editor.choices.target() is not self._layer or self._mapper.session.worker is None:
            return self._stop()
        key = next(iter(self.left))
        del self.left[key]
        if building := Building.of(reply, self._scene.sources.crs):
            self._new[key] = building
        if self.left:
            return self._ask()
        self._stop()
        with reporting(self._mapper.warned.emit):
            self._mapper.informed.emit(f"Buildings redrawn: {self._apply() if self._new else 0} of {self._count}.")

    def _apply(self) -> int:
        editor, layer, redrawn = self._mapper.editor, self._layer, 0
        with editor.command(layer, "Redraw buildings"):
            new = {key: building for key, building in self._new.items() if layer.getFeature(key).isValid()}
            old = {key: layer.getGeometry(key) for key in new}
            for key, building in new.items():  # First move them all, so that no old outline is an overlap to avoid.
                layer.changeGeometry(key, building.to(layer.crs()).geometry, True)
            for key, building in new.items():
                layer.changeGeometry(key, old[key], True)
                if pieces := editor.pieces(layer, building, key):
                    editor.redraw(layer, key, max(pieces, key=lambda piece: piece.geometry.area()))
                    redrawn += 1
        return redrawn

    def _stop(self) -> None:
        self.left, self._request = {}, None
        self.changed.emit()
