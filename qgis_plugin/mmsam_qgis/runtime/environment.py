"""Which Python holds the library: one that the user chose, or the private one."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from qgis.core import QgsSettings
from qgis.PyQt.QtCore import QStandardPaths

from .. import FOLDER
from ..messages import UserError

LIBRARY = FOLDER / "library"
FINGERPRINT = "fingerprint.txt"
_SETTING = "mmsam_qgis/python"


def private_folder() -> Path:
    """Outside the QGIS profile, which on Windows roams, and lies too deep for PyTorch's long file names."""
    return Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.GenericDataLocation), "mmsam_qgis")


def private_python(platform: str = sys.platform) -> Path:
    return private_folder() / "env" / ("Scripts/python.exe" if platform == "win32" else "bin/python")


def is_built() -> bool:
    return (private_folder() / FINGERPRINT).is_file() and private_python().is_file()


def is_installed() -> bool:
    """Whether the private environment holds the library that this copy of the plugin carries."""
    installed, carried = private_folder() / FINGERPRINT, LIBRARY / FINGERPRINT
    return is_built() and carried.is_file() and installed.read_bytes() == carried.read_bytes()


def choose_python(path: str) -> None:
    """Use this Python from now on; with "", the private one."""
    QgsSettings().setValue(_SETTING, path)


def python() -> str | None:
    chosen = QgsSettings().value(_SETTING, os.environ.get("MMSAM_GEO_PYTHON", ""))
    return chosen or (str(private_python()) if is_installed() else None)


def library_command(*arguments: str, interpreter: str | None = None) -> list[str]:
    interpreter = interpreter or python()
    if not interpreter:
        raise UserError("mmsam_geo is not installed yet. Open Raster > MM-SAM Buildings and press Install.")
    return [interpreter, "-I", "-X", "utf8", "-m", "mmsam_geo", *arguments]
