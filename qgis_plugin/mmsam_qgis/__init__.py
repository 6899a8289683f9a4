"""The QGIS plugin of mmsam_geo. It imports only the standard library and qgis; the model runs in another process."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from qgis.gui import QgisInterface

    from .plugin import Plugin

NAME = "MM-SAM Buildings"
FOLDER = Path(__file__).parent
ICON = str(FOLDER / "icon.svg")


def classFactory(iface: QgisInterface) -> Plugin:
    from .plugin import Plugin

    return Plugin(iface)
