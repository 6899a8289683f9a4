"""The sensors, and which of a project's layers stands for each."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from qgis.core import Qgis, QgsCsException, QgsMapLayer, QgsPointCloudLayer, QgsProject, QgsRasterLayer

from .geometry import bounds_in
from .layers import local_file

GENERATED = "mmsam_qgis/generated"  # The custom property of layers that the plugin made, and never reads.
_ENTRY = ("mmsam_qgis", "sensors")


class Sensor(NamedTuple):
    label: str
    help: str
    words: str = ""  # What a layer's name says when it is of this sensor.
    points: bool = False


SENSORS = {
    "rgb": Sensor("Imagery", "An orthophoto or satellite image"),
    "lidar": Sensor("LiDAR", "A LAS, LAZ or COPC point cloud, or tiles as a virtual point cloud", points=True),
    "height": Sensor("Height", "Height above ground (nDSM)", "ndsm ndom height heights chm mnh hag"),
    "dsm": Sensor("Surface", "Elevation of roofs and trees (DSM)", "dsm dom mns mds surface"),
    "dtm": Sensor("Terrain", "Elevation of the bare ground (DTM), beside Surface or LiDAR", "dtm dgm mnt mdt terrain"),
    "mslidar": Sensor("Spectral LiDAR", "A point cloud with several laser channels", points=True),
    "sar": Sensor("SAR", "Radar backscatter", "sar"),
    "hsi": Sensor("Hyperspectral", "An image of many narrow bands", "hsi hyperspectral"),
}


def remember(project: QgsProject, layers: Mapping[str, QgsMapLayer]) -> None:
    project.writeEntry(*_ENTRY, json.dumps({sensor: layer.id() for sensor, layer in layers.items()}))


def chosen_layers(project: QgsProject) -> dict[str, QgsMapLayer]:
    """What the user chose in this project, or a guess if none of that is in it."""
    ids = json.loads(project.readEntry(*_ENTRY, "{}")[0])
    layers = {sensor: project.mapLayer(ids.get(sensor, "")) for sensor in SENSORS}
    return {sensor: layer for sensor, layer in layers.items() if layer is not None} or guess_layers(project)


def on_screen(project: QgsProject, layers: Mapping[str, QgsMapLayer]) -> str | None:
    """The sensor that the user sees, and so draws on: that of the topmost visible layer."""
    root = project.layerTreeRoot()
    sensors = {layer.id(): sensor for sensor, layer in reversed([*layers.items()]) if sensor != "dtm"}
    visible = (layer.id() for layer in root.layerOrder() if layer.id() in sensors and root.findLayer(layer).isVisible())
    return sensors.get(next(visible, "")) if len(sensors) > 1 else None


def guess_layers(project: QgsProject) -> dict[str, QgsMapLayer]:
    """The imagery on top, with one source of height over the same ground; failing both, another sensor alone."""
    found: dict[str, QgsMapLayer] = {}
    candidates = [(_sensor_of(layer), layer) for layer in _by_preference(project)]
    imagery = next((layer for sensor, layer in candidates if sensor == "rgb"), None)
    for sensor, layer in candidates:
        if sensor and (imagery is None or _overlap(layer, imagery)):
            found.setdefault(sensor, layer)
    for companions in (("lidar",), ("height",), ("dsm", "dtm"), ("rgb",), ("sar",), ("hsi",)):
        if companions[0] in found:
            return {sensor: found[sensor] for sensor in ("rgb", *companions) if sensor in found}
    return {}


def _by_preference(project: QgsProject) -> list[QgsMapLayer]:
    """Local files before services, visible before hidden, and then from the top down."""
    nodes = [node for node in project.layerTreeRoot().findLayers() if node.layer() and node.layer().isValid()]
    nodes.sort(key=lambda node: (not local_file(node.layer()), not node.isVisible()))
    return [node.layer() for node in nodes if not node.layer().customProperty(GENERATED)]


def _sensor_of(layer: QgsMapLayer) -> str | None:
    if isinstance(layer, QgsPointCloudLayer):
        return "lidar" if local_file(layer) else None
    if not isinstance(layer, QgsRasterLayer):
        return None
    drawn = layer.dataProvider().dataType(1) in (Qgis.DataType.ARGB32, Qgis.DataType.ARGB32_Premultiplied)
    words = set(re.findall("[a-z]+", layer.name().lower()))
    named = next((key for key, sensor in SENSORS.items() if words & set(sensor.words.split())), None)
    if named in ("sar", "hsi") or (named and layer.bandCount() == 1 and not drawn):
        return named if local_file(layer) and not words & {"hillshade", "slope"} else None
    return "rgb" if drawn or 3 <= layer.bandCount() <= 16 else None


def _overlap(layer: QgsMapLayer, other: QgsMapLayer) -> bool:
    try:
        return bounds_in(layer.extent(), layer.crs(), other.crs()).intersects(other.extent())
    except QgsCsException:
        return False
