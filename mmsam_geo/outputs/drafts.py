"""Outputs are written as drafts beside their target, and take its name only when they are whole."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from mmsam_geo.errors import InputError
from mmsam_geo.sources.paths import check_access

LAYER = "buildings"
SHAPEFILE_SIDECARS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj")
RETRY_WAITS = (0.05, 0.2, 0.5, 1.0)
"""Seconds. On Windows a virus scanner holds each new file for a moment, and it cannot be renamed meanwhile."""


def resolved(path: str | os.PathLike[str]) -> Path:
    """The file that a path means. A link is written through, not replaced."""
    check_access(given := Path(path).expanduser())
    return given.resolve()


def suffix_of(path: Path) -> str:
    """The extension in lower case. CityJSON's has two parts."""
    return ".city.json" if path.name.lower().endswith(".city.json") else path.suffix.lower()


def parts_of(path: Path) -> list[Path]:
    """The file itself, and then the other files of a Shapefile."""
    return [path, *(path.with_suffix(end) for end in SHAPEFILE_SIDECARS if path.suffix.lower() == ".shp")]


def holds_data(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def protect_inputs(
    targets: Iterable[str | os.PathLike[str] | None],
    files: Iterable[str | os.PathLike[str]],
    layers: Iterable[object] = (),
) -> None:
    """Refuse to write over an input, by whatever path or link, and even with --overwrite.

    Args:
        targets: The files to be written. None is skipped.
        files: Every file of the sources.
        layers: Vector inputs as the user gave them, such as "a.gpkg|layername=boxes". Only paths count.
    """
    outputs = [resolved(target) for target in targets if target is not None]
    replaced = {_identity(part): part for output in outputs for part in parts_of(output) if part.exists()}
    if not replaced:
        return
    for file in files:
        # Writing to a GeoPackage leaves its rasters alone.
        if (target := replaced.get(_identity(file))) and target.suffix.lower() != ".gpkg":
            raise InputError(f"{target}: is one of this job's sources. Choose another name or folder for the output.")
    for layer in layers:
        if isinstance(layer, str | os.PathLike):
            for part in parts_of(Path(os.fspath(layer).partition("|")[0])):
                target = replaced.get(_identity(part))
                if target and (target.suffix.lower() != ".gpkg" or _reads_our_layer(os.fspath(layer))):
                    raise InputError(
                        f"{target}: holds an input of this job, which writing would replace. Choose another output."
                    )


def _identity(file: str | os.PathLike[str]) -> object:
    """Equal for two names of one file. Some network disks number no files, and there the real path serves."""
    try:
        path = Path(file).expanduser()
        status = path.stat()
    except (OSError, RuntimeError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def _reads_our_layer(location: str) -> bool:
    from mmsam_geo.prompts.files import layer_name

    with suppress(InputError):  # the reader reports it
        return layer_name(location).lower() == LAYER
    return False


def check_file(path: Path, overwrite: bool) -> None:
    """Refuse a target that cannot be replaced, or that exists and is not to be."""
    check_writable(path)
    if holds_data(path):
        if not overwrite:
            raise already_exists(path)
        try:
            # On Windows a file that GDAL has open can be opened for writing, but not renamed or replaced.
            _patiently(path.rename, path)
        except PermissionError as error:
            raise not_written(path, error) from error
        except FileExistsError:  # some network disks rename no file to its own name
            pass


def check_writable(path: Path) -> None:
    with draft_folder(path):
        pass
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Give the name of a file.")
    if path.exists() and not os.access(path, os.W_OK):
        raise not_written(path, PermissionError())


def already_exists(path: Path) -> InputError:
    return InputError(f"{path}: already exists. Use --overwrite to replace it, or choose another output.")


def not_written(path: Path, cause: object) -> InputError:
    if isinstance(cause, PermissionError):
        return InputError(f"{path}: is read-only or in use. Close it in other programs, or choose another output.")
    reason = " ".join(str(getattr(cause, "strerror", None) or cause).split())[-160:].rstrip(".")
    return InputError(f"{path}: could not be written ({reason}). Check that the disk has room, and try again.")


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turn the system's errors into a message about `path`."""
    try:
        yield
    except OSError as error:
        raise not_written(path, error) from error


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """A temporary folder beside `path`, and so on the same disk.

    It is not made by `mkdtemp`: on Windows, files made in such a folder stay closed to other users after they are moved
    out, and `mkdtemp` tries for ever where it may not write.
    """
    folder = path.parent / f".mmsam-draft-{secrets.token_hex(4)}"
    try:
        folder.mkdir()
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
    _patiently(draft.replace, path)
    if path.suffix.lower() in (".tif", ".tiff"):
        for sidecar in (".aux.xml", ".ovr"):  # the statistics and overviews of the file replaced
            Path(f"{path}{sidecar}").unlink(missing_ok=True)


def _patiently(move: Callable[[Path], Path], target: Path) -> None:
    for wait in RETRY_WAITS:
        with suppress(PermissionError):
            move(target)
            return
        time.sleep(wait)
    move(target)


@contextmanager
def rescuing(draft: Path, path: Path) -> Iterator[None]:
    """If the finished draft cannot be put in place, keep it, with its sidecars, beside the target."""
    try:
        with reporting(path):
            yield
    except InputError as problem:
        try:
            rescue = _free_name(path)
            for part, name in zip(parts_of(draft), parts_of(rescue), strict=False):
                if part.exists():
                    part.replace(name)
        except OSError:
            raise problem from None
        raise InputError(f"{problem} The result is saved as {rescue}.") from problem


def _free_name(path: Path) -> Path:
    suffix = suffix_of(path)
    for number in count(1):
        candidate = path.with_name(f"{path.name[: len(path.name) - len(suffix)]}-rescued-{number}{suffix}")
        with suppress(FileExistsError):
            candidate.touch(exist_ok=False)
            break
    return candidate
