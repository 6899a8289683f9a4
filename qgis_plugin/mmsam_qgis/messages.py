"""What the user is told."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qgis.core import Qgis, QgsCsException, QgsMessageLog

from . import NAME

OUTSIDE_CRS = "This place lies outside the CRS of the layers."


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


@contextmanager
def reporting(report: Callable[[str], None]) -> Iterator[None]:
    """End the block at a UserError, and pass its message on."""
    try:
        yield
    except UserError as error:
        report(str(error))
    except QgsCsException:
        report(OUTSIDE_CRS)


def log(text: str) -> None:
    # Some releases of QGIS show the log as HTML and others as text; a look-alike bracket is text in both.
    text = text.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}")
    QgsMessageLog.logMessage(text, NAME, Qgis.MessageLevel.Info, notifyUser=False)
