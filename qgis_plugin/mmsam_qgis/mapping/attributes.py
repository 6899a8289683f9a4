"""The attributes of new and redrawn features: defaults, constraints, and the layer's form."""

from __future__ import annotations

from collections.abc import Sequence

from qgis.core import (
    NULL,
    Qgis,
    QgsFeature,
    QgsFieldConstraints,
    QgsSettings,
    QgsVectorLayer,
    QgsVectorLayerUtils,
)
from qgis.gui import QgisInterface, QgsAttributeDialog, QgsAttributeEditorContext

from ..runtime.worker import Message
from .draft import Building

# The library's columns that a scratch layer gets, with their types.
FIELDS = {
    "score": "double",
    "area_m2": "double",
    "height_m": "double",
    "sensors": "string(0)",
    "seen_by": "string(0)",
    "model": "string(0)",
}
HEIGHTS = ("ground_m", "roof_low_m", "height_m", "roof_top_m")
MEASURED = (*FIELDS, *HEIGHTS)


class Forms:
    """Makes features as QGIS's Add Polygon Feature does."""

    def __init__(self, iface: QgisInterface) -> None:
        self._iface = iface
        self._last: dict[str, Message] = {}  # By layer id, what was last entered in its form.

    def create(self, layer: QgsVectorLayer, buildings: Sequence[Building]) -> list[QgsFeature]:
        """With the layer's default values, and the last values entered where the layer reuses them."""
        reuse_all = QgsSettings().value("qgis/digitizing/reuseLastValues", False, bool)
        last = by_index(layer, self._last.get(layer.id(), {}))
        reused = {i: value for i, value in last.items() if reuse_all or layer.editFormConfig().reuseLastValue(i)}
        rows = [
            QgsVectorLayerUtils.QgsFeatureData(building.geometry, {**reused, **by_index(layer, building.attributes)})
            for building in buildings
        ]
        return QgsVectorLayerUtils.createFeatures(layer, rows, layer.createExpressionContext())

    def complete(self, layer: QgsVectorLayer, feature: QgsFeature) -> QgsFeature | None:
        """Show the form if the layer asks for it, or a constraint is not met. None if the user cancels."""
        if not _wants_form(layer) and meets_constraints(layer, feature):
            return feature
        context = QgsAttributeEditorContext()
        context.setMapCanvas(self._iface.mapCanvas())
        context.setVectorLayerTools(self._iface.vectorLayerTools())
        feature.setValid(True)
        dialog = QgsAttributeDialog(layer, feature, False, self._iface.mainWindow(), True, context)
        dialog.setMode(QgsAttributeEditorContext.Mode.FixAttributeMode)  # In which it leaves the layer alone.
        filled = QgsFeature(dialog.feature()) if dialog.exec() else None
        dialog.deleteLater()
        self._iface.mapCanvas().setFocus()
        if filled is not None:
            self._last[layer.id()] = {name: filled[name] for name in _users_fields(layer)}
        return filled


def meets_constraints(layer: QgsVectorLayer, feature: QgsFeature) -> bool:
    hard = QgsFieldConstraints.ConstraintStrength.ConstraintStrengthHard
    return all(QgsVectorLayerUtils.validateAttribute(layer, feature, i, hard)[0] for i in layer.attributeList())


def by_index(layer: QgsVectorLayer, attributes: Message) -> dict[int, object]:
    """The attributes for which the layer has a field, in any letter case."""
    indices = {name: layer.fields().lookupField(name) for name in attributes}
    return {index: attributes[name] for name, index in indices.items() if index >= 0}


def refresh_measures(layer: QgsVectorLayer, key: int, attributes: Message) -> None:
    """Bring a row's score, area and heights up to date, if the model drew it. Other rows hold the user's values."""
    feature, model = layer.getFeature(key), layer.fields().lookupField("model")
    if model < 0 or feature[model] in (None, NULL, ""):
        return
    values = by_index(layer, attributes)
    for index, value in values.items():
        feature.setAttribute(index, value)
    if meets_constraints(layer, feature):
        layer.changeAttributeValues(key, values)


def _wants_form(layer: QgsVectorLayer) -> bool:
    suppress = layer.editFormConfig().suppress()
    if suppress != Qgis.AttributeFormSuppression.Default:
        return suppress == Qgis.AttributeFormSuppression.Off
    never = QgsSettings().value("qgis/digitizing/disable_enter_attribute_values_dialog", False, bool)
    return not never and bool(_users_fields(layer))


def _users_fields(layer: QgsVectorLayer) -> list[str]:
    """The fields that neither the model nor the data provider fills."""
    keys, names = layer.primaryKeyAttributes(), layer.fields().names()
    return [name for index, name in enumerate(names) if index not in keys and name.lower() not in MEASURED]
