"""Accepted outlines, added through a layer's edit buffer so that undo works."""

from __future__ import annotations

from collections.abc import Sequence

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeature,
    QgsFillSymbol,
    QgsGeometry,
    QgsProject,
    QgsVectorDataProvider,
    QgsVectorLayer,
    QgsVectorLayerUtils,
)

from ..messages import UserError
from ..runtime.worker import Message
from .geometry import geometry_in

_FIELD_TYPES = {str: "string(0)", int: "integer"}


def new_layer(crs: QgsCoordinateReferenceSystem, attributes: Message) -> QgsVectorLayer:
    """A scratch layer with a field for each attribute, on top of the project's."""
    fields = "&".join(f"field={name}:{_FIELD_TYPES.get(type(value), 'double')}" for name, value in attributes.items())
    layer = QgsVectorLayer(f"MultiPolygon?index=yes&{fields}", "Buildings", "memory")
    layer.setCrs(crs)
    style = {"color": "255,197,61,60", "outline_color": "255,197,61", "outline_width": "0.5", "joinstyle": "miter"}
    layer.renderer().setSymbol(QgsFillSymbol.createSimple(style))
    QgsProject.instance().addMapLayer(layer, False)
    QgsProject.instance().layerTreeRoot().insertLayer(0, layer)
    return layer


def add_buildings(layer: QgsVectorLayer, buildings: Sequence[Message], crs: QgsCoordinateReferenceSystem) -> None:
    """One step of undo. The layer's fields stay as they are: those named like an attribute are filled."""
    can_add = layer.isValid() and layer.dataProvider().capabilities() & QgsVectorDataProvider.Capability.AddFeatures
    if not (can_add and (layer.isEditable() or layer.startEditing())):
        raise UserError(f"{layer.name()}: the layer cannot be edited. Choose another under Save to.")
    features = [feature for building in buildings for feature in _features(layer, building, crs)]
    layer.beginEditCommand("Add building" if len(buildings) == 1 else "Add buildings")
    if not layer.addFeatures(features):
        layer.destroyEditCommand()
        raise UserError(f"{layer.name()}: the layer refused the outline. Choose another under Save to.")
    layer.endEditCommand()
    layer.triggerRepaint()


def not_yet_in(layer: QgsVectorLayer, buildings: Sequence[Message], crs: QgsCoordinateReferenceSystem) -> list[Message]:
    """The buildings that are less than half covered by the layer's polygons."""

    def is_new(building: Message) -> bool:
        outline = _outline(layer, building, crs)
        nearby = (feature.geometry().makeValid() for feature in layer.getFeatures(outline.boundingBox()))
        return sum(outline.intersection(other).area() for other in nearby) < outline.area() / 2

    return list(filter(is_new, buildings))


def _outline(layer: QgsVectorLayer, building: Message, crs: QgsCoordinateReferenceSystem) -> QgsGeometry:
    return geometry_in(QgsGeometry.fromWkt(building["geometry"]), crs, layer.crs())


def _features(layer: QgsVectorLayer, building: Message, crs: QgsCoordinateReferenceSystem) -> list[QgsFeature]:
    """Several, if the outline has parts and the layer takes single polygons."""
    indices = {name: layer.fields().lookupField(name) for name in building["attributes"]}
    values = {index: building["attributes"][name] for name, index in indices.items() if index >= 0}
    parts = _outline(layer, building, crs).coerceToType(layer.wkbType())
    rows = [QgsVectorLayerUtils.QgsFeatureData(part, values) for part in parts]
    return QgsVectorLayerUtils.createFeatures(layer, rows, layer.createExpressionContext())
