"""Addresses on the web: how long to wait for them, and how to name them without their secrets."""

import base64
import logging
import re
import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from mmsam_geo.errors import InputError

TIMEOUT = 30
"""Seconds for which a server may send nothing."""
HTTP_OPTIONS = {
    "GDAL_HTTP_CONNECTTIMEOUT": TIMEOUT,
    "GDAL_HTTP_LOW_SPEED_TIME": TIMEOUT,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "GDAL_HTTP_MAX_RETRY": 2,
    "GDAL_HTTP_RETRY_DELAY": 1,
}
"""GDAL's configuration for every request."""

_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"((?:://|/vsicurl)[^\s?]*)\?\S*?(?=[.,:;'\"`)]*(?:\s|$))")
_MAX_CAUSE = 200  # characters


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def redacted(text: str) -> str:
    """The text with no login and no query in any address that it holds, since a query may hold a token."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def brief(text: str) -> str:
    """A library's error as one short, redacted line, without the page that a server sent along."""
    line = re.split(r"[\r\n]|<[!?A-Za-z]|\{\s*\"", redacted(text).strip())[0].strip(" .:-")
    return line if len(line) <= _MAX_CAUSE else line[:_MAX_CAUSE] + "..."


def remote_stamp(url: str) -> tuple[str | None, ...] | None:
    """What changes when the file at an address is replaced. None if its server gives no such sign."""
    request = urllib.request.Request(_LOGIN.sub("", url, 1), headers={"Range": "bytes=0-0"})  # HEAD may be forbidden
    if login := urlsplit(url).netloc.rpartition("@")[0]:
        request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(unquote(login).encode()).decode())
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:  # nosec B310
            tag, modified, span = (response.headers[name] for name in ("ETag", "Last-Modified", "Content-Range"))
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code in (401, 403, 404, 410):
            return ()
        # Carrying on without the stamp would discard the saved work of an unfinished job.
        raise InputError(
            f"{redacted(url)}: the server did not answer ({brief(str(error))}). Run the command again."
        ) from None
    return (tag, modified, span) if tag or modified else None


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


for _name in ("rasterio._env", "rasterio._err"):  # they pass on GDAL's messages, which quote whole addresses
    logging.getLogger(_name).addFilter(_redact_record)
