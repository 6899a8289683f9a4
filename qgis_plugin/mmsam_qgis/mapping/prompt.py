"""What the user has drawn for one building."""

from __future__ import annotations

from dataclasses import dataclass, replace

from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle

from ..runtime.worker import Message


@dataclass(frozen=True, eq=False)
class Prompt:
    """In the CRS of the scene's sources."""

    box: QgsGeometry | None = None
    clicks: tuple[tuple[QgsPointXY, bool], ...] = ()  # Each with whether it adds or cuts.

    def with_click(self, point: QgsPointXY, include: bool) -> Prompt:
        return replace(self, clicks=(*self.clicks, (point, include)))

    def points(self, include: bool) -> list[QgsPointXY]:
        return [point for point, adds in self.clicks if adds == include]

    def extent(self) -> QgsRectangle:
        corners = [QgsPointXY(vertex) for vertex in self.box.vertices()] if self.box else []
        return QgsGeometry.fromMultiPointXY([*corners, *(point for point, _ in self.clicks)]).boundingBox()

    def params(self) -> Message:
        return {
            "box": self.box.asWkt() if self.box else None,
            "include": [(point.x(), point.y()) for point in self.points(True)],
            "exclude": [(point.x(), point.y()) for point in self.points(False)],
        }
