"""The prompt and its outline, drawn over the map."""

from __future__ import annotations

from qgis.core import Qgis, QgsCoordinateReferenceSystem, QgsGeometry, QgsVectorLayer
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor

from ..mapping.draft import Draft

OUTLINE, PROMPT, INCLUDE, EXCLUDE = "#00e0ff", "#ffffff", "#1faa3c", "#e5322d"
SHADOW = QColor(0, 0, 0, 110)  # Keeps a line visible on bright roofs.


class Sketch:
    def __init__(self, canvas: QgsMapCanvas) -> None:
        self._canvas = canvas
        self.preview = self._polygon(OUTLINE, width=1, fill=35)
        self.outline = self._polygon(OUTLINE, width=2, fill=45)
        self.old = self._polygon(EXCLUDE, width=2, fill=20, style=Qt.PenStyle.DashLine)
        self.old.setSecondaryStrokeColor(QColor(0, 0, 0, 0))  # The new outline shows between the dashes.
        self._box = self._polygon(PROMPT, width=1, fill=0, style=Qt.PenStyle.DashLine)
        self._drag = self._polygon(PROMPT, width=1, fill=25, style=Qt.PenStyle.DashLine)
        self._clicks = {True: self._points(INCLUDE), False: self._points(EXCLUDE)}

    def show(self, draft: Draft | None, preview: Draft | None, layer: QgsVectorLayer | None) -> None:
        """`layer` holds the feature that the draft replaces."""
        for band in self._bands():
            if band is not self._drag:
                band.reset(Qgis.GeometryType.Point if band in self._clicks.values() else Qgis.GeometryType.Polygon)
        for band, shown in ((self.preview, preview), (self.outline, draft)):
            for part in shown.parts if shown else []:
                _add(band, part.geometry, part.crs)
        if draft:
            crs = draft.scene.sources.crs
            if layer is not None and draft.replaces is not None:
                _add(self.old, layer.getGeometry(draft.replaces), layer.crs())
            if draft.prompt.box and not draft.settle:
                _add(self._box, draft.prompt.box, crs)
            for include, band in self._clicks.items():
                _add(band, QgsGeometry.fromMultiPointXY(draft.prompt.points(include)), crs)

    def show_drag(self, shape: QgsGeometry | None) -> None:
        self._drag.setToGeometry(shape or QgsGeometry(), None)

    def remove(self) -> None:
        for band in self._bands():
            self._canvas.scene().removeItem(band)

    def _bands(self) -> list[QgsRubberBand]:
        return [self.old, self.preview, self.outline, self._box, self._drag, *self._clicks.values()]

    def _polygon(self, colour: str, width: int, fill: int, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QgsRubberBand:
        band, inside = QgsRubberBand(self._canvas, Qgis.GeometryType.Polygon), QColor(colour)
        inside.setAlpha(fill)
        band.setFillColor(inside)
        band.setStrokeColor(QColor(colour))
        band.setSecondaryStrokeColor(SHADOW)
        band.setLineStyle(style)
        band.setWidth(width)
        return band

    def _points(self, colour: str) -> QgsRubberBand:
        band = QgsRubberBand(self._canvas, Qgis.GeometryType.Point)
        band.setIcon(QgsRubberBand.IconType.ICON_CIRCLE)
        band.setIconSize(11)
        band.setFillColor(QColor(colour))
        band.setStrokeColor(QColor(PROMPT))
        band.setWidth(2)
        return band


def _add(band: QgsRubberBand, geometry: QgsGeometry, crs: QgsCoordinateReferenceSystem) -> None:
    if not geometry.isEmpty():
        band.addGeometry(geometry, crs)
