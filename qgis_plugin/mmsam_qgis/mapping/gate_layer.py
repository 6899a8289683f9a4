"""The gate's weights as a layer."""

from __future__ import annotations

from qgis.core import (
    QgsColorRampLegendNodeSettings,
    QgsColorRampShader,
    QgsLayerTreeLayer,
    QgsLayerTreeNode,
    QgsProject,
    QgsRasterLayer,
    QgsRasterShader,
    QgsSingleBandPseudoColorRenderer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QColor, QPainter

from .sensors import GENERATED, SENSORS

FIRST, EVEN, OTHERS = "#0050ff", "#ffffff", "#ff3c00"


def show_gate_weights(path: str, sensors: list[str]) -> None:
    """Replace the last such layer. It has a band per sensor, and is coloured by the first against the rest."""
    project = QgsProject.instance()
    generated = [layer for layer in project.mapLayers().values() if layer.customProperty(GENERATED)]
    project.removeMapLayers([layer.id() for layer in generated if isinstance(layer, QgsRasterLayer)])
    layer = QgsRasterLayer(path, "Sensor trusted", "gdal")
    layer.setCustomProperty(GENERATED, True)
    layer.setRenderer(_renderer(layer, [SENSORS[name].label if name in SENSORS else name for name in sensors]))
    layer.setBlendMode(QPainter.CompositionMode.CompositionMode_Multiply)  # Tints the imagery, and hides none of it.
    project.addMapLayer(layer, False)
    root = project.layerTreeRoot()
    rasters = [i for i, node in enumerate(root.children()) if not _is_vector(node)]
    root.insertLayer(rasters[0] if rasters else -1, layer)


def _is_vector(node: QgsLayerTreeNode) -> bool:
    return isinstance(node, QgsLayerTreeLayer) and isinstance(node.layer(), QgsVectorLayer)


def _renderer(layer: QgsRasterLayer, labels: list[str]) -> QgsSingleBandPseudoColorRenderer:
    stops = [(0, OTHERS, ", ".join(labels[1:])), (0.5, EVEN, "Equally"), (1, FIRST, labels[0])]
    ramp = QgsColorRampShader(0, 1)
    ramp.setColorRampItemList([QgsColorRampShader.ColorRampItem(at, QColor(c), label) for at, c, label in stops])
    legend = QgsColorRampLegendNodeSettings()
    legend.setUseContinuousLegend(False)
    ramp.setLegendSettings(legend)
    shader = QgsRasterShader(0, 1)
    shader.setRasterShaderFunction(ramp)
    return QgsSingleBandPseudoColorRenderer(layer.dataProvider(), 1, shader)
