"""What a project layer means to the library."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsMapLayer,
    QgsMultiBandColorRenderer,
    QgsProviderRegistry,
    QgsRasterLayer,
)

from ..messages import UserError

FILE_PROVIDERS = ("gdal", "pdal", "copc", "vpc")
# QGIS's GDAL has licensed drivers for these, and the library's has not.
QGIS_ONLY_SUFFIXES = (".ecw", ".sid")


@dataclass
class Sources:
    """Layers as the library's arguments. Only paths of local files are passed on, so never a credential."""

    crs: QgsCoordinateReferenceSystem
    files: dict[str, str] = field(default_factory=dict)
    bands: dict[str, list[int]] = field(default_factory=dict)
    missing_crs: str | None = None  # The CRS that the user gave, in QGIS, to files that state none.
    rendered: str | None = None  # The id of an imagery layer that QGIS has to draw for the library.


def as_sources(layers: Mapping[str, QgsMapLayer]) -> Sources:
    """`layers` is by sensor, imagery first."""
    if not layers:
        raise UserError("Choose a layer for at least one sensor.")
    sources = Sources(next(iter(layers.values())).crs())
    for sensor, layer in layers.items():
        if not layer.isValid():
            raise UserError(f"{layer.name()}: the layer is unavailable. Repair its data source.")
        if not layer.crs().isValid():
            raise UserError(f"{layer.name()}: the layer has no CRS. Set one in its properties.")
        obstacle = _obstacle(layer, sources)
        if not obstacle:
            _add_file(sources, sensor, layer)
        elif sensor == "rgb":
            sources.rendered = layer.id()
        else:
            raise UserError(f"{layer.name()}: {obstacle}. Export it as GeoTIFF or LAZ and use that.")
    return sources


def local_file(layer: QgsMapLayer) -> str | None:
    """The layer's file, if the library can read the layer from that alone."""
    if layer.providerType() not in FILE_PROVIDERS:
        return None
    parts = QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    path = parts.get("path") or ""
    whole = not any(parts.get(key) for key in ("layerName", "vsiPrefix", "openOptions"))
    readable = whole and os.path.isfile(path) and Path(path).suffix.lower() not in QGIS_ONLY_SUFFIXES  # noqa: PTH113
    return path if readable else None


def crs_text(crs: QgsCoordinateReferenceSystem) -> str:
    code = crs.authid()
    return code if code.startswith("EPSG:") else crs.toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED)


def _obstacle(layer: QgsMapLayer, sources: Sources) -> str | None:
    if not local_file(layer):
        return "only QGIS can read this layer"
    stated = layer.dataProvider().crs()
    if stated.isValid() and stated != layer.crs():
        return "the layer's CRS is not the one in its file"
    if not stated.isValid() and sources.missing_crs not in (None, crs_text(layer.crs())):
        return "its file states no CRS, and another such layer was given a different one"
    return None


def _add_file(sources: Sources, sensor: str, layer: QgsMapLayer) -> None:
    sources.files[sensor] = str(local_file(layer))
    if not layer.dataProvider().crs().isValid():
        sources.missing_crs = crs_text(layer.crs())
    renderer = layer.renderer() if isinstance(layer, QgsRasterLayer) else None
    if sensor == "rgb" and isinstance(renderer, QgsMultiBandColorRenderer):
        shown = [renderer.redBand(), renderer.greenBand(), renderer.blueBand()]
        if shown != [1, 2, 3] and min(shown) > 0:
            sources.bands[sensor] = shown
