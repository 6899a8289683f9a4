"""Derived files that are safe to delete: rasterized point clouds, compiled graphs, embeddings."""

import errno
import hashlib
import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from mmsam_geo.errors import InputError

IN_USE = 600
"""Seconds for which a folder that was handed out is not evicted."""
SLACK = 0.02
"""The share of a cap that is written between two trims."""

_untrimmed: dict[Path, float] = {}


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


def cached_folder(kind: str, key: str, build: Callable[[Path], None], most_bytes: float = math.inf) -> Path:
    """The folder that `build` filled for this key. One process builds it, and nobody sees it half-built.

    Past `most_bytes`, other folders of its kind are evicted. So ask for it at each use, rather than keep its path.
    """
    folder = cache_root() / kind / key
    if folder.is_dir():
        mark_used(folder)
        return folder
    draft = folder.with_suffix(".draft")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock")).acquire()
    except OSError as error:
        raise _unwritable(folder, error) from error
    with lock:
        if not folder.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                draft.rename(folder)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EFBIG):
                    raise _unwritable(folder, error) from error
                raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    mark_used(folder)
    make_room(folder, most_bytes, IN_USE)
    return folder


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(
        f"{folder.parent}: cannot write to the cache ({error.strerror}). "
        "Set MMSAM_GEO_CACHE to a writable folder with room."
    )


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def make_room(entry: Path, most_bytes: float, spared_seconds: float = 0) -> None:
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
