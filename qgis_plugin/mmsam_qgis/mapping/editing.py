"""Outlines enter the user's layer as digitised ones do: snapped, clear of overlaps, and as one step of Undo."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from qgis.core import (
    Qgis,
    QgsFeature,
    QgsFillSymbol,
    QgsGeometry,
    QgsPointLocator,
    QgsPointXY,
    QgsProject,
    QgsVectorDataProvider,
    QgsVectorLayer,
)
from qgis.core import QgsCoordinateReferenceSystem as Crs
from qgis.gui import QgisInterface, QgsMapToolEdit
from qgis.PyQt import QtGui, QtWidgets, sip

from ..messages import UserError
from .attributes import FIELDS, HEIGHTS, Forms, refresh_measures
from .draft import Building, Settle
from .geometry import footprints, geometry_in, grown, iou, metres_per_unit, point_in, polygons, with_vertices_moved
from .session import Scene

QUndoCommand: Any = getattr(QtGui, "QUndoCommand", None) or QtWidgets.QUndoCommand  # Qt 6 moved it.

WELD_METRES = 0.02  # A shared corner comes back from two reprojections less than this far off.
MIN_SNAPPED_IOU = 0.7  # From far above, a tolerance in pixels would fold a house up.
SLIVER = 0.02  # A piece that is cut off an outline is dropped if it is under this share of it.


class Choices(Protocol):
    def scene(self) -> Scene:
        """Raises UserError if the chosen layers cannot be read."""

    def target(self) -> QgsVectorLayer | None:
        """None for a new layer."""

    def set_target(self, layer: QgsVectorLayer | None) -> None: ...


class Editor:
    def __init__(self, iface: QgisInterface, choices: Choices) -> None:
        self.choices = choices
        self.forms = Forms(iface)
        self._iface = iface

    def layer(self, crs: Crs) -> QgsVectorLayer:
        """The layer to save to. If the user has chosen none, a scratch layer is made in `crs`."""
        if self.choices.target() is None:
            self.choices.set_target(_scratch_layer(crs))
        return self.choices.target()

    def fit(self, building: Building, replaces: int | None = None, snap: bool = False) -> Building | None:
        """The building as the layer would take it, in the layer's CRS. None if overlaps leave nothing of it."""
        layer = self.choices.target()
        building = building if layer is None else building.to(layer.crs())
        shape, crs = building.geometry, building.crs
        if snap and QgsProject.instance().snappingConfig().enabled():
            shape = self._snapped(shape, crs, _AllBut(layer, replaces))
        bounds = grown(shape.boundingBox(), WELD_METRES, crs)

        neighbours = [other for key, other in footprints(layer, bounds, crs).items() if key != replaces]
        shape = _welded(shape, neighbours, WELD_METRES / metres_per_unit(crs, bounds.center()))
        # No two buildings stand on the same ground, so the layer's own count even where overlaps are allowed.
        avoided = [other for source in _avoided_layers(layer) for other in footprints(source, bounds, crs).values()]
        for other in (*neighbours, *avoided):
            shape = polygons(shape.difference(other)) if iou(shape, other) > 0 else shape
        parts = [part for part in shape.asGeometryCollection() if part.area() > SLIVER * building.geometry.area()]
        return building.reshaped(polygons(QgsGeometry.collectGeometry(parts))) if parts else None

    def save(self, parts: Sequence[Building], replaces: int | None, settle: Settle | None) -> bool:
        """Add the parts, or redraw a feature with the largest and add the rest. False if a form was cancelled."""
        layer = self.layer(parts[0].crs)
        _start_editing(layer)
        pieces = [piece for part in parts for piece in self.pieces(layer, part, replaces)]
        if not pieces:
            raise UserError("This outline lies wholly on other polygons, so nothing was added.")
        pieces.sort(key=lambda piece: -piece.geometry.area())
        redrawn = pieces.pop(0) if replaces is not None and layer.getFeature(replaces).isValid() else None
        features = []
        for feature in self.forms.create(layer, pieces):
            features.append(self.forms.complete(layer, feature))
            if features[-1] is None:
                return False
        with self.command(layer, "Redraw building" if redrawn else "Add building", settle):
            if redrawn and replaces is not None:
                self.redraw(layer, replaces, redrawn)
            for feature in features:
                self.add(layer, feature)
        return True

    def pieces(self, layer: QgsVectorLayer, building: Building, replaces: int | None = None) -> list[Building]:
        """Fitted, and of the layer's geometry type: several if it has parts and the layer takes single polygons."""
        if (fitted := self.fit(building, replaces)) is None:
            return []
        old = layer.getGeometry(replaces) if replaces is not None else QgsGeometry()
        z = old.vertexAt(0).z() if not old.isEmpty() and old.constGet().is3D() else QgsMapToolEdit.defaultZValue()
        return [fitted.reshaped(shape) for shape in fitted.geometry.coerceToType(layer.wkbType(), z)]

    @contextmanager
    def command(self, layer: QgsVectorLayer, text: str, settle: Settle | None = None) -> Iterator[None]:
        """One step of Undo, around calls of `add`, `redraw`, `delete` and `split`."""
        _start_editing(layer)
        layer.beginEditCommand(text)
        try:
            yield
            if settle:
                layer.undoStack().push(settlement := _Settlement(settle))
                sip.transferto(settlement, layer)  # Or its Python half is collected with the stack's wrapper.
        except BaseException:
            layer.destroyEditCommand()
            raise
        layer.endEditCommand()
        layer.triggerRepaint()
        self._iface.setActiveLayer(layer)  # Undo acts on the active layer.

    def add(self, layer: QgsVectorLayer, feature: QgsFeature) -> None:
        _check(layer, layer.addFeature(feature))
        _share_vertices(layer, feature.geometry())

    def redraw(self, layer: QgsVectorLayer, key: int, piece: Building) -> None:
        _check(layer, layer.changeGeometry(key, piece.geometry))
        refresh_measures(layer, key, piece.attributes)
        _share_vertices(layer, piece.geometry)

    def delete(self, layer: QgsVectorLayer, key: int) -> None:
        _check(layer, layer.deleteFeature(key))

    def split(self, layer: QgsVectorLayer, line: QgsGeometry) -> None:
        """As QGIS's Split Features, with `line` in the layer's CRS. A piece does not inherit the row's heights."""
        rows = {feature.id(): feature for feature in layer.getFeatures(line.boundingBox())}
        reach = QgsGeometry.collectGeometry([row.geometry() for row in rows.values()]).boundingBox()
        known = {feature.id() for feature in layer.getFeatures(reach)} - rows.keys()
        result, _ = layer.splitFeatures(line.constGet(), True, QgsProject.instance().topologicalEditing())
        if result != Qgis.GeometryOperationResult.Success:
            raise UserError(
                "Nothing was split. Draw the line right across a building; of a selection, if there is one."
            )
        area = layer.fields().lookupField("area_m2")
        for piece in [feature for feature in layer.getFeatures(reach) if feature.id() not in known]:
            whole = max(rows.values(), key=lambda row: iou(row.geometry(), piece.geometry()))
            share = piece.geometry().area() / whole.geometry().area()
            if share < 0.999:
                measures = {"area_m2": round(whole[area] * share, 2)} if area >= 0 and whole[area] else {}
                refresh_measures(layer, piece.id(), {**dict.fromkeys(HEIGHTS), **measures})

    def _snapped(self, shape: QgsGeometry, crs: Crs, allowed: QgsPointLocator.MatchFilter) -> QgsGeometry:
        canvas = self._iface.mapCanvas()
        on_map = canvas.mapSettings().destinationCrs()

        def snap(point: QgsPointXY) -> QgsPointXY:
            match = canvas.snappingUtils().snapToMap(point_in(point, crs, on_map), allowed)
            if match.hasVertex() and match.layer() is not None:  # The vertex itself, free of the map's rounding.
                vertex = match.layer().getGeometry(match.featureId()).vertexAt(match.vertexIndex())
                return point_in(QgsPointXY(vertex), match.layer().crs(), crs)
            return point_in(match.point(), on_map, crs) if match.isValid() else point

        snapped = with_vertices_moved(shape, snap)
        return snapped if iou(snapped, shape) > MIN_SNAPPED_IOU else shape


class _AllBut(QgsPointLocator.MatchFilter):
    """A new outline does not snap to the one that it replaces."""

    def __init__(self, layer: QgsVectorLayer | None, key: int | None) -> None:
        super().__init__()
        self._layer, self._key = layer, key

    def acceptMatch(self, match: QgsPointLocator.Match) -> bool:
        return not (match.layer() is self._layer and match.featureId() == self._key)


class _Settlement(QUndoCommand):
    def __init__(self, settle: Settle) -> None:
        super().__init__()
        self._settle = settle

    def redo(self) -> None:
        self._settle(True)

    def undo(self) -> None:
        self._settle(False)


def _scratch_layer(crs: Crs) -> QgsVectorLayer:
    fields = "&".join(f"field={name}:{kind}" for name, kind in FIELDS.items())
    layer = QgsVectorLayer(f"MultiPolygon?index=yes&{fields}", "Buildings", "memory")
    layer.setCrs(crs)
    style = {"color": "255,197,61,60", "outline_color": "255,197,61", "outline_width": "0.5", "joinstyle": "miter"}
    layer.renderer().setSymbol(QgsFillSymbol.createSimple(style))
    QgsProject.instance().addMapLayer(layer, False)
    QgsProject.instance().layerTreeRoot().insertLayer(0, layer)
    return layer


def _start_editing(layer: QgsVectorLayer) -> None:
    can_add = layer.isValid() and layer.dataProvider().capabilities() & QgsVectorDataProvider.Capability.AddFeatures
    if not (can_add and (layer.isEditable() or layer.startEditing())):
        raise UserError(f"{layer.name()}: the layer cannot be edited. Choose another under Save to.")


def _check(layer: QgsVectorLayer, succeeded: bool) -> None:
    if not succeeded:
        raise UserError(f"{layer.name()}: the layer refused the edit. Choose another under Save to.")


def _avoided_layers(target: QgsVectorLayer | None) -> list[QgsVectorLayer]:
    """The other layers that are ticked for Avoid Overlap."""
    project = QgsProject.instance()
    listed = project.avoidIntersectionsMode() == Qgis.AvoidIntersectionsMode.AvoidIntersectionsLayers
    return [layer for layer in project.avoidIntersectionsLayers() if listed and layer is not target]


def _welded(shape: QgsGeometry, neighbours: Sequence[QgsGeometry], tolerance: float) -> QgsGeometry:
    """With the corners that lie on a neighbour's corner or wall moved exactly onto it."""
    walls = QgsGeometry.collectGeometry(neighbours)

    def weld(point: QgsPointXY) -> QgsPointXY:
        nearest = walls.closestVertex(point)[0], walls.closestSegmentWithContext(point, 0)[1]
        return next((other for other in nearest if other.distance(point) < tolerance), point)

    return with_vertices_moved(shape, weld) if neighbours else shape


def _share_vertices(target: QgsVectorLayer, shape: QgsGeometry) -> None:
    """Topological editing: each layer in edit mode gets the shape's corners where they lie on its own edges."""
    project = QgsProject.instance()
    if not project.topologicalEditing():
        return
    # The neighbours' corners too, so that one that lies on the new wall is a vertex of both.
    reach = grown(shape.boundingBox(), WELD_METRES, target.crs())
    corners = [corner for feature in target.getFeatures(reach) for corner in feature.geometry().vertices()]
    target.addTopologicalPoints([corner for corner in corners if reach.contains(QgsPointXY(corner))])
    for layer in project.mapLayers().values():
        if layer is not target and isinstance(layer, QgsVectorLayer) and layer.isEditable() and layer.isSpatial():
            layer.beginEditCommand("Add topological points")
            if layer.addTopologicalPoints(geometry_in(shape, target.crs(), layer.crs())) == 0:
                layer.endEditCommand()
            else:
                layer.destroyEditCommand()
