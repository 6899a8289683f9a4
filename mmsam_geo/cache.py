"""Derived files that are safe to delete: rasterized point clouds, compiled graphs, embeddings."""

import errno
import hashlib
import json
import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock

from mmsam_geo.errors import InputError

IN_USE = 600
"""Seconds for which a folder that was handed out is not evicted."""
SLACK = 0.02
"""The share of a cap that is written between two trims."""

_CHECKSUMS = "checksums.json"
_RENAME_WAITS = (0.05, 0.2, 0.5, 1, 2, 4)  # seconds

_Content = TypeVar("_Content")
_untrimmed: dict[Path, float] = {}


class CacheError(InputError):
    """The cache cannot be written."""


def cache_root() -> Path:
    return Path(os.environ.get("MMSAM_GEO_CACHE") or platformdirs.user_cache_dir("mmsam_geo", appauthor=False))


def cap_bytes(variable: str, default_gigabytes: float) -> float:
    """The cap that this environment variable sets."""
    text = os.environ.get(variable) or default_gigabytes
    with suppress(ValueError):
        if 0 <= (gigabytes := float(text)) < math.inf:
            return gigabytes * 1e9
    raise InputError(f"{variable}: {text} is not a number of gigabytes. Set it to one such as {default_gigabytes:g}.")


def digest(*parts: object) -> str:
    """A short key that changes with the `repr` of any part."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def file_stamp(path: Path, *, exact: bool = False) -> tuple[object, ...]:
    """What changes when a file is replaced, edited or deleted.

    An `exact` stamp also shows an edit whose modification time was put back, but no copy on another machine shares it.
    """
    if not path.exists():
        return ()
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, exact and status.st_ctime_ns


class CacheEntry:
    """A folder of the cache, which `build` fills on first use, and again if it is evicted or damaged.

    One process builds it, and nobody sees it half-built. Past `max_bytes`, the least recently used folders of its
    `kind` are evicted, but none that was used in the last `spared_seconds`.
    """

    def __init__(
        self,
        kind: str,
        key: str,
        build: Callable[[Path], None],
        max_bytes: float = math.inf,
        spared_seconds: float = IN_USE,
    ) -> None:
        self._folder, self._build, self._max_bytes = cache_root() / kind / key, build, max_bytes
        self._spared_seconds, self._verified = spared_seconds, False

    @property
    def exists(self) -> bool:
        return self._folder.is_dir()

    def read(self, load: Callable[[Path], _Content]) -> _Content:
        """What `load` makes of the folder. Its files are checked on the first call, and again if `load` fails."""
        _mark_used(self._folder)
        if self._verified:
            with suppress(OSError, ValueError, EOFError):
                return load(self._folder)
        if not self._is_sound():
            self._rebuild()
        self._verified = True
        return load(self._folder)

    def _is_sound(self) -> bool:
        try:
            return bool(json.loads((self._folder / _CHECKSUMS).read_bytes()) == _checksums(self._folder))
        except (OSError, ValueError):
            return False

    def _rebuild(self) -> None:
        draft = self._folder.with_suffix(".draft")
        try:
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._folder.with_suffix(".lock")).acquire()
        except OSError as error:
            raise self._unwritable(error) from error
        with lock:
            if self._is_sound():  # another process built it meanwhile
                return
            try:
                for stale in draft, self._folder:
                    shutil.rmtree(stale, ignore_errors=True)
                draft.mkdir()
                self._build(draft)
                (draft / _CHECKSUMS).write_text(json.dumps(_checksums(draft)))
                _rename(draft, self._folder)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EFBIG) or str(error.filename).startswith(str(draft)):
                    raise self._unwritable(error) from error
                raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        _make_room(self._folder, self._max_bytes, self._spared_seconds)

    def _unwritable(self, error: OSError) -> CacheError:
        return CacheError(
            f"{self._folder.parent}: cannot write to the cache ({error.strerror}). "
            "Set MMSAM_GEO_CACHE to a writable folder with room."
        )


def _checksums(folder: Path) -> dict[str, str]:
    import xxhash  # not at the top: training imports this module on machines that have only PyTorch

    sums = {}
    for path in folder.iterdir():
        if path.name != _CHECKSUMS and path.is_file():
            checksum = xxhash.xxh3_128()
            with path.open("rb") as file:
                while piece := file.read(2**23):  # Large, as each read waits its turn among Python's threads.
                    checksum.update(piece)
            sums[path.name] = checksum.hexdigest()
    return sums


def _rename(folder: Path, name: Path) -> None:
    """Windows refuses to rename a folder while a virus scanner has one of its new files open."""
    for wait in _RENAME_WAITS:
        try:
            folder.rename(name)
            return
        except PermissionError:
            time.sleep(wait)
    folder.rename(name)


def _mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def _make_room(entry: Path, most_bytes: float, spared_seconds: float = 0) -> None:
    """Keep the folder of a new entry within its cap. Listing that folder for every entry would take quadratic time."""
    folder = entry.parent
    with suppress(OSError):
        _untrimmed[folder] = _untrimmed.get(folder, math.inf) + _size(entry)
        if _untrimmed[folder] > SLACK * most_bytes:
            _untrimmed[folder] = 0
            _trim(folder, (1 - SLACK) * most_bytes, spared_seconds)


def _size(entry: Path) -> int:
    return sum(file.stat().st_size for file in (entry.iterdir() if entry.is_dir() else [entry]))


def _trim(folder: Path, most_bytes: float, spared_seconds: float) -> None:
    """Evict the least recently used files and folders until the rest fit. Other processes may be doing the same."""
    entries = []
    for entry in folder.iterdir():
        with suppress(OSError):
            entries.append((entry.stat().st_mtime, _size(entry), entry))
    total = 0
    for used, size, entry in sorted(entries, reverse=True):
        total += size
        if size and total > most_bytes and used <= time.time() - spared_seconds:
            with suppress(OSError):
                _evict(entry)


def _evict(entry: Path) -> None:
    if not entry.is_dir():
        return entry.unlink()
    lock = entry.with_suffix(".lock")
    with FileLock(lock, timeout=0):
        shutil.rmtree(entry.rename(entry.with_suffix(".evicted")))  # so that nobody sees it half-deleted
        lock.unlink()
