"""What the user has drawn for one building, and what the model made of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from qgis.core import QgsCoordinateReferenceSystem as Crs
from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle

from ..runtime.worker import Message
from .geometry import geometry_in, polygons
from .session import Scene

Settle = Callable[[bool], None]
"""Told True when an edit is made or redone, and False when it is undone."""


@dataclass(frozen=True, eq=False)
class Building:
    geometry: QgsGeometry
    crs: Crs
    attributes: Message

    @classmethod
    def of(cls, reply: Message | None, crs: Crs) -> Building | None:
        """None if the worker failed, or found nothing."""
        shape = polygons(QgsGeometry.fromWkt(reply["geometry"] or "")) if reply else QgsGeometry()
        return cls(shape, crs, reply["attributes"]) if reply and not shape.isEmpty() else None

    def to(self, crs: Crs) -> Building:
        return replace(self, geometry=geometry_in(self.geometry, self.crs, crs), crs=crs)

    def reshaped(self, geometry: QgsGeometry) -> Building:
        """With another outline in the same CRS, and the area to match."""
        attributes = dict(self.attributes)
        if attributes.get("area_m2"):
            attributes["area_m2"] = round(attributes["area_m2"] * geometry.area() / self.geometry.area(), 2)
        return Building(geometry, self.crs, attributes)


@dataclass(frozen=True, eq=False)
class Prompt:
    """In the CRS of the scene's sources."""

    box: QgsGeometry | None = None
    clicks: tuple[tuple[QgsPointXY, bool], ...] = ()  # Each with whether it adds or cuts.
    lines: tuple[QgsGeometry, ...] = ()  # Along which the outline is split.

    def with_click(self, point: QgsPointXY, include: bool) -> Prompt:
        return replace(self, clicks=(*self.clicks, (point, include)))

    def with_line(self, line: QgsGeometry) -> Prompt:
        return replace(self, lines=(*self.lines, line))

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


@dataclass(eq=False)
class Draft:
    """An outline that is not in the layer yet."""

    scene: Scene
    prompt: Prompt
    parts: list[Building] = field(default_factory=list)  # Several after a split. While `pending`, those of `before`.
    before: Draft | None = None  # Without the last click or line.
    replaces: int | None = None  # The id of the feature that it redraws.
    settle: Settle | None = None  # Set if it stands for a proposal.
    pending: bool = True

    def refined(self, prompt: Prompt) -> Draft:
        return replace(self, prompt=prompt, before=self, pending=True)
