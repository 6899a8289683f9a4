"""What QGIS runs for in_qgis.py: install the ZIP as the plugin manager does, run the job, and quit as a user does."""

import faulthandler
import json
import os
import runpy
import sys
import traceback
from pathlib import Path

import pyplugin_installer
from qgis.core import QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QTimer
from qgis.utils import iface


def run_job():
    job = json.loads(os.environ["MMSAM_QGIS_JOB"])
    sys.stdout, sys.stderr, sys.excepthook = sys.__stdout__, sys.__stderr__, sys.__excepthook__
    faulthandler.enable()
    os.chdir(job["cwd"])
    sys.argv = job["command"]
    status = 0
    try:
        pyplugin_installer.instance().installFromZipFile(job["zip"])
        (runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module)(sys.argv[0], run_name="__main__")
    except SystemExit as ended:
        status = int(ended.code or 0)
    except Exception:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    Path(job["status"]).write_text(str(status))
    for layer in QgsProject.instance().mapLayers().values():
        if isinstance(layer, QgsVectorLayer):
            layer.rollBack()
    iface.actionExit().trigger()


QTimer.singleShot(0, run_job)
