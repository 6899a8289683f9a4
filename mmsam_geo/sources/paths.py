"""From what the user typed (a file, folder, glob, URL or a list of them) to files."""

import errno
import glob
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from mmsam_geo.errors import InputError, refused

PathsLike = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

POINT_SUFFIXES = frozenset({".las", ".laz"})
RASTER_SUFFIXES = frozenset(
    {".tif", ".tiff", ".jp2", ".vrt", ".img", ".jpg", ".jpeg", ".png", ".webp", ".asc", ".hdr", ".ntf", ".nitf"}
)
ENVI_SUFFIXES = ("", ".bsq", ".bil", ".bip", ".dat", ".img", ".raw", ".bin", ".flt")
_SIDECAR_SUFFIXES = frozenset({".xml", ".ovr", ".msk", ".prj", ".tfw", ".jgw", ".pgw", ".j2w", ".wld", ".lax"})


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def public_name(location: str) -> str:
    """A name fit for messages: a URL loses its password and its query, which may hold a token."""
    if not is_url(location):
        return location
    scheme, rest = location.split("?")[0].split("://", 1)
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


def label_of(paths: PathsLike) -> str:
    first, *others = _as_list(paths)
    return public_name(first) + (f" and {len(others)} more" if others else "")


def find_files(paths: PathsLike, *kinds: Collection[str]) -> list[str]:
    """Every file meant, once. A folder gives its files of the first of `kinds` (sets of suffixes) that it holds."""
    found = [file for location in _as_list(paths) for file in _expand(location, kinds)]
    return list(dict.fromkeys(_envi_data(file) if _suffix(file) == ".hdr" else file for file in found))


def are_points(files: Sequence[str]) -> bool:
    return all(_suffix(file) in POINT_SUFFIXES for file in files)


def check_access(path: Path) -> None:
    """Refuse a path that this user may not read, which would otherwise seem missing, empty or damaged."""
    try:
        path.stat()
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP):
            raise refused(path, error) from error


def _as_list(paths: PathsLike) -> list[str]:
    locations = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not locations or not all(locations):
        raise InputError("A source is empty. Give a file, a folder or a pattern such as tiles/*.tif.")
    return locations


def _suffix(file: str) -> str:
    return Path(file).suffix.lower()


def _expand(location: str, kinds: Sequence[Collection[str]]) -> list[str]:
    path = Path(os.path.expanduser(location))  # noqa: PTH111 (Path.expanduser raises on a name such as ~old.tif)
    if is_url(location):
        return [location]
    check_access(path)
    if path.is_file():
        return _listed_clouds(path) if _suffix(location) == ".vpc" else [str(path)]
    is_folder = path.is_dir()
    pattern = str(Path(glob.escape(str(path)), "**", "*") if is_folder else path)
    matches = _matching(pattern) or _matching(pattern.replace("[", "[[]"))  # brackets may be part of a name
    for suffixes in kinds:
        if files := [match for match in matches if _suffix(match) in suffixes]:
            # A VRT beside its tiles would give every pixel twice.
            return [file for file in files if _suffix(file) != ".vrt"] or files
    if is_folder:
        wanted = ", ".join(sorted(suffix for suffixes in kinds for suffix in suffixes))
        raise InputError(f"{location}: the folder holds no file ending in {wanted}. Name the files themselves.")
    if files := [match for match in matches if _suffix(match) not in _SIDECAR_SUFFIXES]:
        return files
    raise InputError(f"{location}: no such file or folder. Check the path.")


def _matching(pattern: str) -> list[str]:
    return sorted(match for match in glob.glob(pattern, recursive=True) if Path(match).is_file())  # noqa: PTH207


def _listed_clouds(index: Path) -> list[str]:
    """The files of a virtual point cloud, which is how QGIS holds tiles as one layer."""
    try:
        items = json.loads(index.read_bytes())["features"]
        names = [item["assets"]["data"]["href"] for item in items]
        files = [os.path.normpath(index.parent / name) for name in names]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{index}: cannot be read as a virtual point cloud. Build it again.") from error
    if not files:
        raise InputError(f"{index}: lists no point cloud. Build it again.")
    for name, file in zip(names, files, strict=True):
        if not os.path.isfile(file):  # noqa: PTH113
            raise InputError(
                f"{index}: lists {public_name(name)}, which is not on this computer. Build it again from local files."
            )
    return files


def _envi_data(header: str) -> str:
    """The data file that a header describes."""
    stem = header[: -len(".hdr")]
    for suffix in ENVI_SUFFIXES:
        for name in (stem + suffix, stem + suffix.upper()):
            if Path(name).is_file():
                return name
    raise InputError(f"{header}: this is a header, and its data file is not beside it. Give the data file.")
