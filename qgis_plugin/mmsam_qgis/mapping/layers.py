"""What a project layer means to the library."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsMapLayer,
    QgsMultiBandColorRenderer,
    QgsProviderRegistry,
    QgsRasterLayer,
)

from ..messages import UserError
from .geometry import metres_per_unit

DATE = "mmsam_qgis/date"  # The custom property that says when a layer was flown.
MAX_DATUM_METRES = 0.25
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
    dates: dict[str, str] = field(default_factory=dict)
    align_to: str | None = None  # The sensor that stays in place.

    def arguments(self) -> list[str]:
        """For the command line."""
        arguments = [f"--{sensor}={path}" for sensor, path in self.files.items()]
        arguments += [f"--bands={sensor}={','.join(map(str, bands))}" for sensor, bands in self.bands.items()]
        arguments += [f"--date={sensor}={date}" for sensor, date in self.dates.items()]
        arguments += [f"--align-to={self.align_to}"] if self.align_to else []
        return [*arguments, f"--crs={self.missing_crs}"] if self.missing_crs else arguments


def as_sources(layers: Mapping[str, QgsMapLayer], context: QgsCoordinateTransformContext) -> Sources:
    """`layers` is by sensor, imagery first. `context` holds the datum transformations that the user chose."""
    if not layers:
        raise UserError("Choose a layer for at least one sensor.")
    sources = Sources(next(iter(layers.values())).crs())
    for sensor, layer in layers.items():
        if not layer.isValid():
            raise UserError(f"{layer.name()}: the layer is unavailable. Repair its data source.")
        if not layer.crs().isValid():
            raise UserError(f"{layer.name()}: the layer has no CRS. Set one in its properties.")
        if layer.customProperty(DATE) and sensor != "dtm":
            sources.dates[sensor] = layer.customProperty(DATE)
        obstacle = _obstacle(layer, sources) or _own_datum_shift(layer, sources, context)
        if not obstacle:
            _add_file(sources, sensor, layer)
        elif sensor == "rgb":
            sources.rendered = layer.id()
        else:
            raise UserError(f"{layer.name()}: {obstacle}. Export it as GeoTIFF or LAZ, in the imagery's CRS.")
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


def _own_datum_shift(layer: QgsMapLayer, sources: Sources, context: QgsCoordinateTransformContext) -> str | None:
    """Between two sensors the library takes PROJ's best transformation, which may not be where QGIS draws the layer."""
    if not context.hasTransform(layer.crs(), sources.crs):
        return None
    chosen, usual = (
        QgsCoordinateTransform(layer.crs(), sources.crs, which).transform(layer.extent().center())
        for which in (context, QgsCoordinateTransformContext())
    )
    if chosen.distance(usual) * metres_per_unit(sources.crs, chosen) > MAX_DATUM_METRES:
        return f"only QGIS knows the project's own transformation to {sources.crs.userFriendlyIdentifier()}"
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
