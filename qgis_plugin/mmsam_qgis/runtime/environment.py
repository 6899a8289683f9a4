"""Which Python holds the library: one that the user chose, or the private one."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from qgis.core import QgsSettings
from qgis.PyQt.QtCore import QStandardPaths

from .. import FOLDER
from ..messages import UserError

LIBRARY = FOLDER / "library"
FINGERPRINT, EXTRAS = "fingerprint.txt", "extras.txt"
_PURPOSES = {"train": "training", "gpu": "the graphics card", "sam1": "SAM 1", "sam2": "larger SAM 2.1 models"}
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


def is_private() -> bool:
    """Whether the Python in use is the plugin's own, into which it may install."""
    return python() == str(private_python())


def extras() -> set[str]:
    """The library's extras that were added to the private environment."""
    listed = private_folder() / EXTRAS
    return set(listed.read_text().split()) if listed.is_file() else set()


def missing_extra(message: str) -> str | None:
    """The extra that one of the library's errors asks for."""
    named = re.search(r"mmsam-geo\[(\w+)\]", message)
    return named[1] if named and named[1] not in extras() else None


def purpose(extra: str) -> str:
    return _PURPOSES.get(extra, f"the extra `{extra}`")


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
