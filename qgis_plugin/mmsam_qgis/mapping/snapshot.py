"""Imagery that only QGIS can read, drawn into a GeoTIFF a neighbourhood at a time."""

from __future__ import annotations

import math
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsBilinearRasterResampler,
    QgsCoordinateReferenceSystem,
    QgsMapRendererTask,
    QgsMapSettings,
    QgsProcessingUtils,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsTask,
)
from qgis.PyQt.QtCore import QObject, QSize, pyqtSignal
from qgis.PyQt.QtGui import QColor

from ..messages import UserError
from .geometry import metres_per_unit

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
        pixel = resolution / metres_per_unit(layer.crs(), centre)
        side = _side(wanted, pixel)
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


class Camera(QObject):
    """Keeps one snapshot, and replaces it in the background when the user has moved on."""

    finished = pyqtSignal(bool)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.snapshot: Snapshot | None = None
        self._task: QgsTask | None = None
        self._copy: QgsRasterLayer | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    def cover(self, layer_id: str, wanted: QgsRectangle, resolution: float) -> bool:
        """True if the snapshot holds `wanted` already. If not, `finished` follows."""
        if self.snapshot and self.snapshot.holds(layer_id, wanted, resolution):
            return True
        layer = QgsProject.instance().mapLayer(layer_id)
        if layer is None:
            raise UserError("The imagery layer is no longer in the project.")
        planned = Snapshot.around(layer, wanted, resolution)
        if not self.snapshot or self.snapshot.layer_id != layer_id:
            self._copy = _plain_copy(layer)
        self.clear()
        self.snapshot, self._task = planned, planned.render(self._copy)
        self._task.taskCompleted.connect(self._completed)
        self._task.taskTerminated.connect(self._terminated)
        QgsApplication.taskManager().addTask(self._task)
        return False

    def clear(self) -> None:
        if task := self._task:
            self._task = None
            task.taskCompleted.disconnect(self._completed)
            task.taskTerminated.disconnect(self._terminated)
            task.cancel()
            task.waitForFinished()
        if self.snapshot:
            shutil.rmtree(self.snapshot.path.parent, ignore_errors=True)
            self.snapshot = None

    def _completed(self) -> None:
        self._task = None
        self.finished.emit(True)

    def _terminated(self) -> None:
        self._task = None
        self.clear()
        self.finished.emit(False)


def is_usual_size(wanted: QgsRectangle, crs: QgsCoordinateReferenceSystem, resolution: float) -> bool:
    return _side(wanted, resolution / metres_per_unit(crs, wanted.center())) == USUAL_SIDE


def _side(wanted: QgsRectangle, pixel: float) -> int:
    return max(USUAL_SIDE, math.ceil(max(wanted.width(), wanted.height()) / pixel) + 4 * MARGIN)


def _plain_copy(layer: QgsRasterLayer) -> QgsRasterLayer:
    """The layer without the settings that only suit the user's map."""
    copy = layer.clone()
    copy.setOpacity(1)
    copy.setScaleBasedVisibility(False)
    copy.resampleFilter().setZoomedInResampler(QgsBilinearRasterResampler())
    copy.resampleFilter().setZoomedOutResampler(QgsBilinearRasterResampler())
    return copy
