"""A user's hands on the real QGIS window, for the tests, the benchmark and the screenshots."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import processing
import qgis.utils
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsGeometry,
    QgsPointXY,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
    QgsVectorLayerUtils,
)
from qgis.gui import QgsAttributeDialog, QgsMessageBarItem
from qgis.PyQt.QtCore import QEvent, QEventLoop, QPoint, QPointF, Qt, QTimer
from qgis.PyQt.QtGui import QMouseEvent
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication
from qgis.utils import iface

from mmsam_qgis.mapping.geometry import bounds_in, geometry_in, iou
from mmsam_qgis.runtime.process import child_variables

LEFT, RIGHT, NO_BUTTON = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton, Qt.MouseButton.NoButton
NO_KEY = Qt.KeyboardModifier.NoModifier
SHIFT, CONTROL = Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier
ENTER, ESCAPE = Qt.Key.Key_Return, Qt.Key.Key_Escape


def wait_until(condition, seconds=180, every=0):
    """Run the event loop, asleep between events."""
    deadline, tick = time.monotonic() + seconds, QTimer()
    tick.start(50)
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
        if every:
            pause(every)


def pause(seconds=0.05):
    end = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > end)


def in_library(code, *arguments):
    """Run Python code beside the library, and return what it prints as JSON."""
    command = [os.environ["MMSAM_GEO_PYTHON"], "-c", code, *map(str, arguments)]
    ended = subprocess.run(command, env=child_variables(), capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout or "null")


def make_town(folder, sensors=("rgb", "dsm"), size=200):
    """The synthetic town's files: by sensor, and as `boxes` and `buildings`."""
    code = f"""if True:
        import json, sys
        from mmsam_geo.synthetic import make_town
        town = make_town(sys.argv[1], size={size}, sensors={sensors})
        print(json.dumps(town.sources | dict(boxes=town.boxes, buildings=town.buildings), default=str))"""
    return {name: Path(path if isinstance(path, str) else path[0]) for name, path in in_library(code, folder).items()}


def add_raster(path, name=None, provider="gdal"):
    layer = QgsRasterLayer(str(path), name or path.stem, provider)
    assert layer.isValid(), path
    QgsProject.instance().addMapLayer(layer, False)
    QgsProject.instance().layerTreeRoot().insertLayer(0, layer)
    pause()
    return layer


def read_shapes(path, crs):
    layer = QgsVectorLayer(str(path))
    return [geometry_in(feature.geometry(), layer.crs(), crs) for feature in layer.getFeatures()]


def make_layer(shapes, crs, fields="", rows=None, path=None, kind="MultiPolygon"):
    """A layer in the project: a scratch layer, or the file `path`."""
    layer = QgsVectorLayer(f"{kind}?crs={crs.authid()}&{fields}", "Register", "memory")
    for number, shape in enumerate(shapes):
        values = dict(enumerate(rows[number])) if rows else {}
        assert layer.dataProvider().addFeature(QgsVectorLayerUtils.createFeature(layer, shape, values))
    if path:
        processing.run("native:savefeatures", {"INPUT": layer, "OUTPUT": str(path)})
        layer = QgsVectorLayer(str(path), "Register")
    QgsProject.instance().addMapLayer(layer, False)
    QgsProject.instance().layerTreeRoot().insertLayer(0, layer)
    pause()
    return layer


def middle(shape):
    return shape.poleOfInaccessibility(0.1)[0].asPoint()


def moved(shape, east, north):
    copy = QgsGeometry(shape)
    copy.translate(east, north)
    return copy


def corners(shape):
    return {(vertex.x(), vertex.y()) for vertex in shape.vertices()}


def best_iou(shapes, shape):
    return max((iou(other, shape) for other in shapes), default=0)


@contextmanager
def filling_forms(**values):
    """Fills in each attribute form that opens, or cancels it if given no values. Yields a list of those seen."""
    seen, timer = [], QTimer()

    def fill():
        if isinstance(dialog := QApplication.activeModalWidget(), QgsAttributeDialog):
            seen.append(dialog.feature().attributeMap())
            for name, value in values.items():
                dialog.attributeForm().changeAttribute(name, value)
            dialog.accept() if values else dialog.reject()

    timer.timeout.connect(fill)
    timer.start(20)
    try:
        yield seen
    finally:
        timer.stop()


class User:
    """Geometries are in `crs`, whatever the canvas's is."""

    def __init__(self, crs):
        self.crs = crs
        self.canvas = iface.mapCanvas()

    @property
    def dock(self):
        return qgis.utils.plugins["mmsam_qgis"].dock

    @property
    def page(self):
        return self.dock.mapping

    @property
    def session(self):
        return self.page.mapper.session

    def open_dock(self):
        qgis.utils.plugins["mmsam_qgis"].action.trigger()
        pause()

    def restart(self):
        """Close the project, and load the plugin anew."""
        QgsProject.instance().clear()
        plugin = qgis.utils.plugins["mmsam_qgis"]
        plugin.unload()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        plugin.initGui()
        self.open_dock()

    def look_at(self, shape, margin=25, crs=None, rotation=0):
        if crs:
            QgsProject.instance().setCrs(QgsCoordinateReferenceSystem(crs))
        self.canvas.setRotation(rotation)
        bounds = shape if isinstance(shape, QgsRectangle) else shape.boundingBox()
        self.canvas.setExtent(bounds_in(bounds.buffered(margin), self.crs, self._canvas_crs()))
        self.canvas.refresh()

    def drag(self, shape, margin=3):
        """Drag around `shape` on the screen, and return the ground that the box covers."""
        pixels = [self.pixel(QgsPointXY(vertex)) for vertex in shape.vertices()]
        left, right = min(p.x() for p in pixels) - margin, max(p.x() for p in pixels) + margin
        top, bottom = min(p.y() for p in pixels) - margin, max(p.y() for p in pixels) + margin
        corners = [QPoint(left, top), QPoint(right, top), QPoint(right, bottom), QPoint(left, bottom)]
        box = QgsGeometry.fromPolygonXY([[self.ground(corner) for corner in corners]])
        self.mouse(QEvent.Type.MouseButtonPress, corners[0], LEFT, LEFT)
        self.mouse(QEvent.Type.MouseMove, corners[2], NO_BUTTON, LEFT)
        self.released_at = time.perf_counter()
        self.mouse(QEvent.Type.MouseButtonRelease, corners[2], LEFT, NO_BUTTON)
        return box

    def drag_line(self, start, end, held_key=NO_KEY):
        self.mouse(QEvent.Type.MouseButtonPress, self.pixel(start), LEFT, LEFT, held_key)
        self.mouse(QEvent.Type.MouseMove, self.pixel(end), NO_BUTTON, LEFT, held_key)
        self.mouse(QEvent.Type.MouseButtonRelease, self.pixel(end), LEFT, NO_BUTTON, held_key)

    def map(self, shape):
        """Box it and accept it."""
        self.drag(shape)
        self.press(ENTER)
        self.wait()

    def save_to(self, layer):
        self.choose(self.page.choices.layer, layer.name())
        return layer

    def click(self, point, button=LEFT):
        """Returns the ground under the pixel that was clicked."""
        QTest.mouseClick(self.canvas.viewport(), button, NO_KEY, self.pixel(point))
        return self.ground(self.pixel(point))

    def hover(self, point):
        self.mouse(QEvent.Type.MouseMove, self.pixel(point), NO_BUTTON, NO_BUTTON)

    def press(self, key, held_key=NO_KEY):
        """To the widget that has the focus, through QGIS's shortcuts."""
        if not iface.mainWindow().isActiveWindow():
            iface.mainWindow().activateWindow()
            pause()
        QTest.keyClick(QApplication.focusWidget(), key, held_key)

    def undo(self):
        self.press(Qt.Key.Key_Z, CONTROL)
        pause(0.01)

    def choose(self, combo, text):
        assert combo.findText(text) >= 0, text
        combo.setCurrentIndex(combo.findText(text))
        combo.activated.emit(combo.currentIndex())

    def wait(self):
        wait_until(lambda: self.session.idle and not self.page.jobs.activity)

    def outline(self, band=None):
        """What is drawn on the canvas once the worker has answered; None if nothing is."""
        self.wait()
        band = band or self.page.tool.sketch.outline
        return geometry_in(band.asGeometry(), self._canvas_crs(), self.crs) if band.numberOfVertices() else None

    def saved(self):
        layer = self.page.choices.target()
        return [] if layer is None else [geometry_in(f.geometry(), layer.crs(), self.crs) for f in layer.getFeatures()]

    def warnings(self):
        items = [item for item in iface.messageBar().items() if isinstance(item, QgsMessageBarItem)]
        return [item.text() for item in items if item.title() == self.dock.windowTitle()]

    def mouse(self, kind, pixel, button, held, held_key=NO_KEY):
        QApplication.sendEvent(self.canvas.viewport(), QMouseEvent(kind, QPointF(pixel), button, held, held_key))

    def pixel(self, point):
        on_map = geometry_in(QgsGeometry.fromPointXY(point), self.crs, self._canvas_crs()).asPoint()
        return self.canvas.getCoordinateTransform().transform(on_map).toQPointF().toPoint()

    def ground(self, pixel):
        on_map = QgsGeometry.fromPointXY(self.canvas.getCoordinateTransform().toMapCoordinates(pixel))
        return geometry_in(on_map, self._canvas_crs(), self.crs).asPoint()

    def _canvas_crs(self):
        return self.canvas.mapSettings().destinationCrs()
