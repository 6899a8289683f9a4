"""The prompt and its outline, drawn over the map."""

from __future__ import annotations

from qgis.core import Qgis, QgsGeometry
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor

from ..mapping.mapper import Draft

OUTLINE, PROMPT, INCLUDE, EXCLUDE = "#00e0ff", "#ffffff", "#1faa3c", "#e5322d"
SHADOW = QColor(0, 0, 0, 110)  # Keeps a line visible on bright roofs.


class Sketch:
    def __init__(self, canvas: QgsMapCanvas) -> None:
        self._canvas = canvas
        self.preview = self._polygon(OUTLINE, width=1, fill=35)
        self.outline = self._polygon(OUTLINE, width=2, fill=60)
        self._box = self._polygon(PROMPT, width=1, fill=0, style=Qt.PenStyle.DashLine)
        self._drag = self._polygon(PROMPT, width=1, fill=25, style=Qt.PenStyle.DashLine)
        self._clicks = {True: self._points(INCLUDE), False: self._points(EXCLUDE)}

    def show(self, draft: Draft | None, preview: Draft | None) -> None:
        self._set(self.preview, preview, _outline_of(preview))
        self._set(self.outline, draft, _outline_of(draft))
        self._set(self._box, draft, draft.prompt.box if draft else None)
        for include, band in self._clicks.items():
            points = draft.prompt.points(include) if draft else []
            self._set(band, draft, QgsGeometry.fromMultiPointXY(points) if points else None)

    def show_drag(self, box: QgsGeometry | None) -> None:
        self._drag.setToGeometry(box or QgsGeometry(), None)

    def remove(self) -> None:
        for band in (self.preview, self.outline, self._box, self._drag, *self._clicks.values()):
            self._canvas.scene().removeItem(band)

    def _set(self, band: QgsRubberBand, draft: Draft | None, geometry: QgsGeometry | None) -> None:
        if draft and geometry:
            band.setToGeometry(geometry, draft.scene.sources.crs)
        else:
            band.reset()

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


def _outline_of(draft: Draft | None) -> QgsGeometry | None:
    return QgsGeometry.fromWkt(draft.building["geometry"] or "") if draft and draft.building else None
