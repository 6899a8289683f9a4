"""Noticing that a source was replaced while it was being read."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mmsam_geo.cache import file_stamp
from mmsam_geo.errors import InputError
from mmsam_geo.sources.remote import is_url, redacted, remote_stamp
from mmsam_geo.sources.web_maps import is_service

WRITTEN_BY_VIEWERS = (".aux.xml", ".aux", ".ovr", ".rrd")
"""A GIS saves statistics and overviews beside a file that it shows, which changes no pixel."""
PATIENCE = 50
"""A look at the files is followed by a pause this many times as long, so that many files on a slow disk cost little."""


class SourceReplaced(InputError):
    """A job has read two versions of one file."""


class Watch:
    """Remembers files and URLs as they are now. One that goes missing is left to be reported as damaged."""

    def __init__(self, locations: Iterable[str]) -> None:
        watched = [name for name in locations if not (name.lower().endswith(WRITTEN_BY_VIEWERS) or is_service(name))]
        self._stamps, self._next_look = _stamps(watched), 0.0

    def replaced(self, thorough: bool = False) -> str | None:
        """A file that has changed, if any. Only a `thorough` look asks servers, and it is never put off."""
        if (began := time.monotonic()) < self._next_look and not thorough:
            return None
        now = _stamps([name for name in self._stamps if thorough or not is_url(name)])
        changed = next((name for name, stamp in now.items() if stamp != self._stamps[name]), None)
        self._next_look = 0 if changed else began + PATIENCE * (time.monotonic() - began)
        return changed

    def check(self, thorough: bool = False) -> None:
        if name := self.replaced(thorough):
            raise SourceReplaced(
                f"{redacted(name)}: changed while the job was reading it, so nothing was written. Run the job again."
            )


def _stamps(locations: list[str]) -> dict[str, object]:
    """Those that can be had."""
    stamps = {name: _stamp(name) for name in locations if not is_url(name)}
    with ThreadPoolExecutor(8) as pool:
        stamps |= zip(urls := list(filter(is_url, locations)), pool.map(_stamp, urls), strict=True)
    return {name: stamp for name, stamp in stamps.items() if stamp}


def _stamp(location: str) -> object:
    with suppress(OSError, InputError):
        return remote_stamp(location) if is_url(location) else file_stamp(Path(location))
    return None
