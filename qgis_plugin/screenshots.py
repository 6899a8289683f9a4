"""Take the pictures for docs/qgis.md, on the synthetic town.

python qgis_plugin/in_qgis.py .qgis qgis_plugin/screenshots.py
"""

import tempfile
from pathlib import Path

from qgis.core import QgsGeometry, QgsRectangle
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QFont
from qgis.PyQt.QtWidgets import QApplication, QDockWidget, QToolBar
from qgis.utils import iface

from driver import CONTROL, ENTER, User, add_raster, make_town, pause, read_shapes
from mmsam_qgis.runtime import environment

IMAGES = Path("docs/images")
TOOLBARS = ("mMapNavToolBar", "mDigitizeToolBar", "mPluginToolBar")


def tidy(window):
    QApplication.setFont(QFont("Noto Sans", 9))
    window.findChild(QDockWidget, "Browser").close()
    for toolbar in window.findChildren(QToolBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
        window.removeToolBar(toolbar)
    for name in TOOLBARS:
        toolbar = window.findChild(QToolBar, name)
        window.addToolBar(toolbar)
        toolbar.show()
    window.resize(1280, 820)


def save(widget, name):
    iface.messageBar().clearWidgets()
    pause(0.5)
    iface.mapCanvas().waitWhileRendering()
    pause(0.5)
    widget.grab().save(str(IMAGES / f"qgis-{name}"), quality=0)


def box_along(user, house):
    """Drag a box that is turned as the house is, with a metre to spare."""
    corners = house.buffer(1, 1).orientedMinimumBoundingBox()[0].asPolygon()[0]
    user.drag_line(*corners[:2], CONTROL)
    user.drag_line(corners[0], corners[2])
    user.wait()


def main(town):
    window = iface.mainWindow()
    tidy(window)
    add_raster(town["dsm"], "DSM")
    imagery = add_raster(town["rgb"], "Orthophoto")
    iface.layerTreeView().collapseAllNodes()
    user = User(imagery.crs())
    user.open_dock()
    window.resizeDocks([user.dock, window.findChild(QDockWidget, "Layers")], [310, 195], Qt.Orientation.Horizontal)
    view = QgsRectangle.fromCenterAndSize(imagery.extent().center(), 120, 110)
    pause(0.5)
    user.look_at(view, margin=0, crs=user.crs)

    houses = [shape for shape in read_shapes(town["buildings"], user.crs) if view.contains(shape.boundingBox())]
    houses.sort(key=lambda shape: shape.centroid().asPoint().x())
    done = 2 * len(houses) // 3
    for house in houses[:done]:
        box_along(user, house)
        user.press(ENTER)
    current = max(houses[done:], key=lambda shape: shape.area())
    box_along(user, current)
    assert user.outline() and not user.warnings(), user.warnings()
    save(window, "mapping.png")
    user.press(ENTER)

    # Make the layer out of date: one house has since been extended, and one has gone.
    layer = user.page.choices.target()
    grown = max(layer.getFeatures(), key=lambda feature: feature.geometry().area())
    bounds = grown.geometry().orientedMinimumBoundingBox()[0].asPolygon()[0]
    wing = QgsGeometry.fromPolylineXY(bounds[:2]).buffer(5, 1)
    layer.changeGeometry(grown.id(), grown.geometry().difference(wing))
    user.page.tabs.setCurrentWidget(user.page.reviewing)
    user.page.reviewing.check.click()
    user.wait()
    user.page.reviewing.review.click()
    for _ in user.page.reviewer.scores:
        if user.page.reviewer.current.change != "changed":
            user.press(Qt.Key.Key_N)
    save(window, "review.png")

    user.page.reviewer.discard()
    user.look_at(view, margin=0)
    pause(10)
    user.page.gate.click()
    user.wait()
    save(window, "weights.png")

    environment.choose_python("")
    user.page.setup.click()
    user.dock.setFloating(True)
    user.dock.resize(320, 335)
    save(user.dock, "setup.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(make_town(folder))
