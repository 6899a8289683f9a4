"""Imagery that only QGIS can read, drawn into a GeoTIFF a neighbourhood at a time."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsBilinearRasterResampler,
    QgsCoordinateReferenceSystem,
    QgsCsException,
    QgsDistanceArea,
    QgsMapRendererTask,
    QgsMapSettings,
    QgsPointXY,
    QgsProcessingUtils,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsTask,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor

from ..messages import UserError

USUAL_SIDE, LARGEST_SIDE, MARGIN = 2048, 6144, 128  # pixels


@dataclass
class Snapshot:
    layer_id: str
    resolution: float  # metres of ground
    extent: QgsRectangle  # in the layer's CRS
    side: int
    path: Path

    @classmethod
    def around(cls, layer: QgsRasterLayer, wanted: QgsRectangle, resolution: float) -> Snapshot:
        """Plan one; `render` draws it."""
        centre = wanted.center()
        pixel = resolution / _metres_per_unit(layer.crs(), centre)
        side = max(USUAL_SIDE, math.ceil(max(wanted.width(), wanted.height()) / pixel) + 4 * MARGIN)
        if side > LARGEST_SIDE:
            limit = (LARGEST_SIDE - 4 * MARGIN) * resolution
            raise UserError(f"{layer.name()} is read {limit:.0f} m at a time. Zoom in, or raise the pixel size.")
        extent = QgsRectangle.fromCenterAndSize(centre, side * pixel, side * pixel)
        folder = tempfile.mkdtemp(dir=QgsProcessingUtils.tempFolder())  # QGIS removes it on exit.
        return cls(layer.id(), resolution, extent, side, Path(folder, "imagery.tif"))

    def holds(self, layer_id: str, wanted: QgsRectangle, resolution: float) -> bool:
        inner = self.extent.buffered(-MARGIN * self.extent.width() / self.side)
        return (layer_id, resolution) == (self.layer_id, self.resolution) and inner.contains(wanted)

    def render(self, layer: QgsRasterLayer) -> QgsTask:
        """The task that draws it. `layer` must outlive the task."""
        settings = QgsMapSettings()
        settings.setLayers([layer])
        settings.setDestinationCrs(layer.crs())
        settings.setBackgroundColor(QColor(0, 0, 0, 0))
        settings.setOutputDpi(96)
        settings.setOutputSize(QSize(self.side, self.side))
        settings.setExtent(self.extent)
        quiet = QgsTask.Flag.CanCancel | QgsTask.Flag.CancelWithoutPrompt | QgsTask.Flag.Silent
        task = QgsMapRendererTask(settings, str(self.path), "TIF", False, quiet)
        task.setSaveWorldFile(True)  # For a TIFF, this writes the georeferencing into the file.
        return task


def plain_copy(layer: QgsRasterLayer) -> QgsRasterLayer:
    """The layer without the settings that only suit the user's map."""
    copy = layer.clone()
    copy.setOpacity(1)
    copy.setScaleBasedVisibility(False)
    copy.resampleFilter().setZoomedInResampler(QgsBilinearRasterResampler())
    copy.resampleFilter().setZoomedOutResampler(QgsBilinearRasterResampler())
    return copy


def _metres_per_unit(crs: QgsCoordinateReferenceSystem, at: QgsPointXY) -> float:
    """Measured northwards, where a degree is longest."""
    ruler = QgsDistanceArea()
    ruler.setSourceCrs(crs, QgsProject.instance().transformContext())
    ruler.setEllipsoid("EPSG:7030")
    step = 1e-5 if crs.isGeographic() else 1.0
    try:
        metres = ruler.measureLine(at, QgsPointXY(at.x(), at.y() + step))
    except QgsCsException:
        metres = 0
    if not metres > 0:
        raise UserError("This place lies outside the imagery's CRS.")
    return metres / step
