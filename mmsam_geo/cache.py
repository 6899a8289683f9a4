"""Derived files that are safe to delete: rasterized point clouds, compiled graphs, embeddings."""

import errno
import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from mmsam_geo.errors import InputError

MOST_BYTES = {"graphs": 2 * 10**9}
IN_USE = 600
"""Seconds for which a folder that was handed out is not evicted."""


def cache_root() -> Path:
    return Path(os.environ.get("MMSAM_GEO_CACHE") or platformdirs.user_cache_dir("mmsam_geo", appauthor=False))


def digest(*parts: object) -> str:
    """A short key that changes with the `repr` of any part."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def file_stamp(path: Path) -> tuple[str, int, int]:
    """What changes when a file is replaced or edited."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def cached_folder(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` filled for this key. One process builds it, and nobody sees it half-built."""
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
    if kind in MOST_BYTES:
        trim(folder.parent, MOST_BYTES[kind], IN_USE)
    return folder


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(
        f"{folder.parent}: cannot write to the cache ({error.strerror}). "
        "Set MMSAM_GEO_CACHE to a writable folder with room."
    )


def mark_used(entry: Path) -> None:
    with suppress(OSError):
        os.utime(entry)


def trim(folder: Path, most_bytes: float, spared_seconds: float = 0) -> None:
    """Evict the least recently used files and folders until the rest fit. Other processes may be doing the same."""
    entries = []
    for entry in folder.iterdir():
        with suppress(OSError):
            files = list(entry.iterdir()) if entry.is_dir() else [entry]
            entries.append((entry.stat().st_mtime, sum(file.stat().st_size for file in files), entry))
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
