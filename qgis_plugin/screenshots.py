"""Take the pictures for docs/qgis.md, on the synthetic town.

QT_QPA_PLATFORM=xcb xvfb-run -s "-screen 0 1600x1000x24" python qgis_plugin/in_qgis.py .qgis qgis_plugin/screenshots.py
"""

from pathlib import Path

from qgis.core import QgsRectangle
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QFont
from qgis.PyQt.QtWidgets import QApplication, QDockWidget, QToolBar
from qgis.utils import iface

from driver import User, add_raster, make_town, pause, read_shapes
from mmsam_qgis.runtime import environment

IMAGES = Path("docs/images")
TOOLBARS = ("mMapNavToolBar", "mDigitizeToolBar", "mPluginToolBar")


def tidy(window):
    QApplication.setFont(QFont("Noto Sans", 10))
    window.findChild(QDockWidget, "Browser").close()
    for toolbar in window.findChildren(QToolBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
        window.removeToolBar(toolbar)
    for name in TOOLBARS:
        toolbar = window.findChild(QToolBar, name)
        window.addToolBar(toolbar)
        toolbar.show()
    window.resize(1280, 760)


def save(widget, name):
    iface.messageBar().clearWidgets()
    pause(0.5)
    iface.mapCanvas().waitWhileRendering()
    pause(0.5)
    widget.grab().save(str(IMAGES / f"qgis-{name}.png"), quality=0)


def main(town):
    window = iface.mainWindow()
    tidy(window)
    add_raster(town["dsm"], "Town DSM")
    imagery = add_raster(town["rgb"], "Town orthophoto")
    iface.layerTreeView().collapseAllNodes()
    user = User(imagery.crs())
    user.open_dock()
    window.resizeDocks([user.dock, window.findChild(QDockWidget, "Layers")], [290, 215], Qt.Orientation.Horizontal)
    view = QgsRectangle.fromCenterAndSize(imagery.extent().center(), 120, 100)
    pause(0.5)
    user.look_at(view, margin=0, crs=user.crs)

    houses = [shape for shape in read_shapes(town["buildings"], user.crs) if view.contains(shape.boundingBox())]
    houses.sort(key=lambda shape: shape.centroid().asPoint().x())
    done = 2 * len(houses) // 3
    for house in houses[:done]:
        user.drag(house, margin=5)
        user.press(Qt.Key.Key_Return)
    current = max(houses[done:], key=lambda shape: shape.area())
    user.drag(current, margin=7)
    user.click(current.pointOnSurface().asPoint())
    assert user.outline() and not user.warnings(), user.warnings()
    save(window, "mapping")

    user.press(Qt.Key.Key_Return)
    pause(10)
    user.page.gate.click()
    user.wait()
    save(window, "weights")

    environment.choose_python("")
    user.page.setup.click()
    user.dock.setFloating(True)
    user.dock.resize(320, 335)
    save(user.dock, "setup")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    main(make_town(Path("build/town").resolve()))
