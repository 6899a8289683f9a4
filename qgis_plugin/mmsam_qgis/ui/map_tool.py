"""The mouse and the keyboard on the canvas."""

from __future__ import annotations

from qgis.core import QgsApplication, QgsCoordinateReferenceSystem, QgsGeometry, QgsPointXY
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent, QgsMapTool
from qgis.PyQt.QtCore import QPoint, Qt, QTimer
from qgis.PyQt.QtGui import QKeyEvent
from qgis.PyQt.QtWidgets import QApplication

from ..mapping.mapper import Mapper
from .sketch import Sketch

SETTLE_MS = 300  # How long the view stays still before its tiles are encoded.


class OutlineTool(QgsMapTool):
    def __init__(self, canvas: QgsMapCanvas, mapper: Mapper) -> None:
        super().__init__(canvas)
        self.sketch = Sketch(canvas)
        self._mapper = mapper
        self._live_preview = False
        self._pressed_at: QgsPointXY | None = None  # On the map, so that zooming during a drag keeps the corner.
        self._settling = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._settling.timeout.connect(self._encode_view)
        self.setCursor(QgsApplication.getThemeCursor(QgsApplication.Cursor.CrossHair))
        mapper.changed.connect(self._redraw)
        canvas.destinationCrsChanged.connect(self._redraw)
        canvas.extentsChanged.connect(self.look_ahead)

    def dispose(self) -> None:
        self.canvas().unsetMapTool(self)
        self.canvas().destinationCrsChanged.disconnect(self._redraw)
        self.canvas().extentsChanged.disconnect(self.look_ahead)
        self._mapper.changed.disconnect(self._redraw)
        self.sketch.remove()
        self.deleteLater()

    def view(self) -> tuple[QgsGeometry, QgsCoordinateReferenceSystem]:
        return QgsGeometry.fromQPolygonF(self.canvas().mapSettings().visiblePolygon()).convexHull(), self._crs()

    def set_live_preview(self, wanted: bool) -> None:
        self._live_preview = wanted
        self._mapper.end_preview()

    def look_ahead(self) -> None:
        self._settling.start()

    def activate(self) -> None:
        super().activate()
        self.look_ahead()

    def deactivate(self) -> None:
        self._end_drag()
        self._mapper.end_preview()
        super().deactivate()

    def canvasPressEvent(self, event: QgsMapMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._pressed_at = event.mapPoint()

    def canvasMoveEvent(self, event: QgsMapMouseEvent) -> None:
        if box := self._dragged_box(event.pixelPoint()):
            self.sketch.show_drag(box)
        if self._live_preview and (box or not self._mapper.draft):
            self._mapper.show_preview(box or QgsGeometry.fromPointXY(event.mapPoint()), self._crs())

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        box, pressed = self._dragged_box(event.pixelPoint()), self._pressed_at is not None
        self._end_drag()
        if event.button() == Qt.MouseButton.RightButton and not pressed:
            self._mapper.click(event.mapPoint(), False, self._crs())
        elif event.button() == Qt.MouseButton.LeftButton and box:
            self._mapper.draw_box(box, self._crs())
        elif event.button() == Qt.MouseButton.LeftButton and pressed:
            cuts = event.modifiers() & Qt.KeyboardModifier.ShiftModifier
            self._mapper.click(event.mapPoint(), not cuts, self._crs())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._mapper.accept()
        elif event.key() == Qt.Key.Key_Escape:
            self._end_drag()
            self._mapper.drop()
        elif event.key() in (Qt.Key.Key_Backspace, Qt.Key.Key_Delete):
            self._mapper.undo_click()
            event.ignore()  # Or QGIS would delete the selected features too.

    def _dragged_box(self, end: QPoint) -> QgsGeometry | None:
        """Upright on the screen, so turned on a rotated map. None for a click, or a drag along one axis."""
        if self._pressed_at is None:
            return None
        start = self.toCanvasCoordinates(self._pressed_at)
        size = end - start
        if size.manhattanLength() < QApplication.startDragDistance() or not (size.x() and size.y()):
            return None
        corners = (start, QPoint(end.x(), start.y()), end, QPoint(start.x(), end.y()))
        return QgsGeometry.fromPolygonXY([[self.toMapCoordinates(corner) for corner in corners]])

    def _end_drag(self) -> None:
        self._pressed_at = None
        self.sketch.show_drag(None)

    def _encode_view(self) -> None:
        if self.isActive():
            self._mapper.look_ahead(*self.view())

    def _redraw(self) -> None:
        self.sketch.show(self._mapper.draft, self._mapper.preview)

    def _crs(self) -> QgsCoordinateReferenceSystem:
        return self.canvas().mapSettings().destinationCrs()
