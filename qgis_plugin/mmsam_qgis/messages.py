"""What the user is told."""

from qgis.core import Qgis, QgsMessageLog

from . import NAME


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


def log(text: str) -> None:
    # Some releases of QGIS show the log as HTML and others as text; a look-alike bracket is text in both.
    text = text.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
    QgsMessageLog.logMessage(text, NAME, Qgis.MessageLevel.Info, notifyUser=False)
