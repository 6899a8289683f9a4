"""Derived files that are safe to delete: rasterized point clouds, compiled graphs."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from mmsam_geo.errors import InputError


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
        return folder
    draft = folder.with_suffix(".draft")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock")).acquire()
    except OSError as error:
        raise InputError(
            f"{folder.parent}: cannot write to the cache ({error.strerror}). Set MMSAM_GEO_CACHE to a writable folder."
        ) from error
    with lock:
        if not folder.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder
