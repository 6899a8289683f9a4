"""Outputs are written as drafts beside their target, and take its name only when they are whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mmsam_geo.errors import InputError
from mmsam_geo.sources.paths import check_access


def resolved(path: str | os.PathLike[str]) -> Path:
    """A link is written through, not replaced."""
    check_access(given := Path(path).expanduser())
    return given.resolve()


def holds_data(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def check_file(path: Path, overwrite: bool) -> None:
    """Refuse a target that cannot be written, or that exists and is not to be replaced."""
    with draft_folder(path):
        pass
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Give the name of a file.")
    if holds_data(path):
        if not overwrite:
            raise already_exists(path)
        try:
            if not os.access(path, os.W_OK):
                raise PermissionError
            if os.name == "nt":  # elsewhere, closing a handle drops this process's SQLite locks on the file
                path.open("r+b").close()
        except PermissionError as error:
            raise InputError(f"{path}: is read-only or in use. Close it, or choose another output.") from error


def already_exists(path: Path) -> InputError:
    return InputError(f"{path}: already exists. Use --overwrite to replace it, or choose another output.")


def not_written(path: Path, cause: object) -> InputError:
    reason = " ".join(str(getattr(cause, "strerror", None) or cause).split())[-160:].rstrip(".")
    return InputError(f"{path}: could not be written ({reason}). Check that the disk has room, and try again.")


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise not_written(path, error) from error


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """A private folder on the target's own disk."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=".mmsam-draft-", dir=path.parent))
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f"{path.parent}: no such folder. Create it, or choose another output.") from error
    except OSError as error:
        raise InputError(f"{path.parent}: cannot write here ({error.strerror}). Choose another folder.") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def put_in_place(draft: Path, path: Path, overwrite: bool) -> None:
    """Give the draft the target's name in one step."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if not overwrite:
        try:
            os.link(draft, path)  # unlike a rename, fails if another run got there first
        except OSError:  # also on disks that have no links
            if holds_data(path):
                raise already_exists(path) from None
        else:
            return
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


@contextmanager
def rescuing(draft: Path, path: Path) -> Iterator[None]:
    """If the finished draft cannot be put in place, keep it, with its sidecars, beside the target."""
    try:
        with reporting(path):
            yield
    except InputError as problem:
        try:
            rescue = _free_name(path)
            for part in draft.parent.glob(f"{draft.stem}.*"):
                part.replace(rescue if part == draft else rescue.with_suffix(part.suffix))
        except OSError:
            raise problem from None
        raise InputError(f"{problem} The result is saved as {rescue}.") from problem


def _free_name(path: Path) -> Path:
    for number in count(1):
        candidate = path.with_stem(f"{path.stem}-rescued-{number}")
        try:
            candidate.touch(exist_ok=False)
        except FileExistsError:
            continue
        break
    return candidate
