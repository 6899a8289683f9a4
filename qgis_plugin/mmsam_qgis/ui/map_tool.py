"""The mouse and the keyboard on the canvas."""

from __future__ import annotations

import math

from qgis.core import QgsApplication, QgsCoordinateReferenceSystem, QgsGeometry, QgsPointXY
from qgis.gui import QgisInterface, QgsMapMouseEvent, QgsMapTool, QgsSnapIndicator
from qgis.PyQt.QtCore import QEvent, QObject, Qt, QTimer, pyqtSignal
from qgis.PyQt.QtGui import QKeyEvent, QKeySequence
from qgis.PyQt.QtWidgets import QAction, QApplication

from ..mapping.geometry import turned_box
from ..mapping.mapper import Mapper
from ..review.reviewer import Reviewer
from .sketch import Sketch

SETTLE_MS = 300  # How long the view stays still before its tiles are encoded.
BOX, SPLIT, STREET = range(3)  # What a drag draws.
SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier


class OutlineTool(QgsMapTool):
    street_changed = pyqtSignal()

    def __init__(self, iface: QgisInterface, mapper: Mapper, reviewer: Reviewer) -> None:
        canvas = iface.mapCanvas()
        super().__init__(canvas)
        self.sketch = Sketch(canvas)
        self.street: float | None = None  # The angle of boxes on the map, in radians. None is upright on the screen.
        self.awaits_street = False  # The next drag gives it.
        self._mapper, self._reviewer = mapper, reviewer
        self._live_preview = self._snapped = False
        self._pressed_at: QgsPointXY | None = None  # On the map, so that zooming during a drag keeps the corner.
        self._drag = BOX
        self._snap_indicator = QgsSnapIndicator(canvas)
        self._settling = QTimer(self, singleShot=True, interval=SETTLE_MS)
        self._settling.timeout.connect(self._encode_view)
        self.setCursor(QgsApplication.getThemeCursor(QgsApplication.Cursor.CrossHair))
        mapper.changed.connect(self._redraw)
        canvas.destinationCrsChanged.connect(self._redraw)
        canvas.extentsChanged.connect(self.look_ahead)
        iface.mainWindow().findChild(QAction, "mActionUndo").installEventFilter(self)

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

    def follow_street(self, wanted: bool) -> None:
        self.street, self.awaits_street = None, wanted
        self.street_changed.emit()

    def look_ahead(self) -> None:
        self._settling.start()

    def activate(self) -> None:
        super().activate()
        self.look_ahead()

    def deactivate(self) -> None:
        self._end_drag()
        self._mapper.end_preview()
        super().deactivate()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Ctrl+Z goes to QGIS's Undo only when there is nothing to take back here."""
        return event.type() == QEvent.Type.Shortcut and self.isActive() and self._take_back()

    def canvasPressEvent(self, event: QgsMapMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            street = self.awaits_street or event.modifiers() & CONTROL
            self._drag = STREET if street else SPLIT if event.modifiers() & SHIFT else BOX
            self._pressed_at, self._snapped = self._point(event), event.isSnapped()

    def canvasMoveEvent(self, event: QgsMapMouseEvent) -> None:
        if self._pressed_at is None:
            self._drag = SPLIT if event.modifiers() & SHIFT else BOX
        shape = self._dragged(self._point(event))
        self.sketch.show_drag(shape)
        if self._live_preview and self._drag == BOX and (shape or not self._mapper.draft):
            self._mapper.show_preview(shape or QgsGeometry.fromPointXY(event.mapPoint()), self._crs())

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        shape, pressed = self._dragged(self._point(event)), self._pressed_at is not None
        self._end_drag()
        if event.button() == Qt.MouseButton.RightButton and not pressed:
            self._mapper.click(event.originalMapPoint(), False, self._crs())
        elif event.button() != Qt.MouseButton.LeftButton or not pressed:
            return
        elif shape is None and self._drag != STREET:
            self._mapper.click(event.originalMapPoint(), self._drag == BOX, self._crs())
        elif shape and self._drag == BOX:
            self._mapper.draw_box(shape, self._crs())
        elif shape and self._drag == SPLIT:
            self._mapper.split(shape, self._crs(), square=not (self._snapped or event.isSnapped()))
        elif shape:
            start, end = shape.asPolyline()
            self.street, self.awaits_street = (end - start).angle(), False
            self.street_changed.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = event.key()
        if key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._reviewer.accept()
        elif key == Qt.Key.Key_X:
            self._reviewer.reject()
        elif key == Qt.Key.Key_N:
            self._reviewer.skip()
        elif key == Qt.Key.Key_Escape:
            self._end_drag()
            self._reviewer.drop()
        elif key in (Qt.Key.Key_Backspace, Qt.Key.Key_Delete) or event.matches(QKeySequence.StandardKey.Undo):
            self._take_back()
            event.ignore()  # Or QGIS would delete the selected features too.

    def _take_back(self) -> bool:
        return self._mapper.take_back() or self._reviewer.take_back()

    def _point(self, event: QgsMapMouseEvent) -> QgsPointXY:
        """The ends of a line snap. A box's corners have no need to: its outline does."""
        point = event.mapPoint() if self._drag == BOX else event.snapPoint()
        self._snap_indicator.setMatch(event.mapPointMatch())
        return point

    def _dragged(self, end: QgsPointXY) -> QgsGeometry | None:
        """The box or line so far. None for a click, or a box with no width."""
        start, pixel = self._pressed_at, self.canvas().mapUnitsPerPixel()
        if start is None or start.distance(end) < QApplication.startDragDistance() * pixel:
            return None
        if self._drag != BOX:
            return QgsGeometry.fromPolylineXY([start, end])
        box = turned_box(start, end, math.radians(self.canvas().rotation()) if self.street is None else self.street)
        return box if box.area() > start.distance(end) * pixel / 2 else None

    def _end_drag(self) -> None:
        self._pressed_at = None
        self.sketch.show_drag(None)
        self._snap_indicator.setVisible(False)

    def _encode_view(self) -> None:
        if self.isActive():
            self._mapper.look_ahead(*self.view())

    def _redraw(self) -> None:
        self.sketch.show(self._mapper.draft, self._mapper.preview, self._mapper.editor.choices.target())

    def _crs(self) -> QgsCoordinateReferenceSystem:
        return self.canvas().mapSettings().destinationCrs()
