import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from qgis.core import Qgis, QgsCoordinateTransformContext, QgsProject, QgsVectorLayer
from qgis.utils import iface

from driver import User, add_raster, make_town, pause, read_shapes


@pytest.fixture(scope="session")
def data():
    """The folder of real scenes."""
    return Path(os.environ.get("MMSAM_GEO_DATA") or pytest.skip("MMSAM_GEO_DATA is not set"))


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("town") / "ma ville [é]", ("rgb", "dsm", "lidar"), size=120)


@pytest.fixture(autouse=True)
def clean_project(monkeypatch):
    """Fails the test if a slot raised. The project is emptied rather than closed, which would end the worker."""
    raised = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: raised.append(error))
    iface.mainWindow().resize(1600, 1000)
    yield
    project = QgsProject.instance()
    for layer in project.mapLayers().values():
        if isinstance(layer, QgsVectorLayer):
            layer.rollBack()
    project.removeEntry("mmsam_qgis", "/")
    project.removeAllMapLayers()
    project.setAvoidIntersectionsMode(Qgis.AvoidIntersectionsMode.AllowIntersections)
    project.setTopologicalEditing(False)
    project.setTransformContext(QgsCoordinateTransformContext())
    snapping = project.snappingConfig()
    snapping.setEnabled(False)
    project.setSnappingConfig(snapping)
    iface.messageBar().clearWidgets()
    pause()
    if raised:
        raise raised[0]


@pytest.fixture
def user(town):
    """Someone with the dock open over the town's imagery."""
    user = User(add_raster(town["rgb"]).crs())
    user.open_dock()
    user.look_at(QgsProject.instance().mapLayersByName(town["rgb"].stem)[0].extent(), margin=0, crs=user.crs)
    yield user
    user.page.drawing.live_preview.setChecked(False)
    user.page.drawing.accept_boxes.setChecked(False)
    user.page.tool.follow_street(False)
    user.wait()


@pytest.fixture
def houses(town, user):
    """True footprints of ordinary size."""
    return [shape for shape in read_shapes(town["buildings"], user.crs) if 80 < shape.area() < 400]


@pytest.fixture
def web():
    """Serves a folder on the loopback address, and returns its URL."""
    servers = []

    def serve(folder):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()
