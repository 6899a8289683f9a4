"""Crashes, reloads and closed projects."""

import os
import signal
import sys
from pathlib import Path

import qgis.utils
from qgis.core import QgsApplication
from qgis.PyQt.QtCore import QEvent, Qt
from qgis.PyQt.QtWidgets import QApplication, QDockWidget
from qgis.utils import iface

from driver import iou, pause, wait_until


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_a_killed_worker_loses_neither_edits_nor_the_box_on_its_way(user, houses):
    user.page.drawing.accept_boxes.setChecked(True)
    user.drag(houses[0])
    user.wait()
    pid = user.session.worker.pid
    os.kill(pid, signal.SIGSTOP)
    user.drag(houses[1])
    os.kill(pid, signal.SIGKILL)
    wait_until(user.warnings)
    assert "will restart" in user.warnings()[0]
    user.wait()
    assert [max(iou(shape, house) for shape in user.saved()) > 0.6 for house in houses[:2]] == [True, True]


def test_a_python_without_the_library_is_reported_once(user, houses):
    python = os.environ["MMSAM_GEO_PYTHON"]
    for wrong, cause in [(Path(sys.prefix, "bin/python"), "No module named mmsam_geo"), ("/no/python", "/no/python")]:
        iface.messageBar().clearWidgets()
        user.dock.setup.use_python(str(wrong))
        user.drag(houses[0])
        user.wait()
        user.look_at(houses[1])
        pause(0.6)
        assert [cause in warning for warning in user.warnings()] == [True]
    user.dock.setup.use_python(python)


def test_unloading_leaves_nothing_behind_and_loading_again_works(user, houses, monkeypatch):
    user.drag(houses[0])
    user.wait()
    user.click(houses[0].pointOnSurface().asPoint())
    pid, drawn = user.session.worker.pid, len(user.canvas.scene().items())
    # The other tests have imported this copy of the modules.
    monkeypatch.setattr(qgis.utils, "_unloadPluginModules", lambda name: None)
    assert qgis.utils.unloadPlugin("mmsam_qgis")
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert not is_running(pid)
    assert len(user.canvas.scene().items()) == drawn - 7
    assert iface.mainWindow().findChild(QDockWidget, "MmsamBuildingsDock") is None
    assert QgsApplication.processingRegistry().providerById("mmsam") is None
    user.look_at(houses[0], crs="EPSG:3857")

    assert qgis.utils.loadPlugin("mmsam_qgis") and qgis.utils.startPlugin("mmsam_qgis")
    user.open_dock()
    user.drag(houses[0])
    user.press(Qt.Key.Key_Return)
    user.wait()
    assert iou(user.saved()[0], houses[0]) > 0.7
