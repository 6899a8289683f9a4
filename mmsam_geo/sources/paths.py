"""From what the user typed (a file, folder, pattern, ZIP, URL or a list of them) to files.

A file inside a ZIP is named as if the ZIP were a folder: `tiles/a.zip/a.tif`.
"""

import errno
import glob
import json
import os
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mmsam_geo.errors import InputError, refused
from mmsam_geo.sources.remote import is_url, redacted

PathsLike = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

POINT_SUFFIXES = frozenset({".las", ".laz"})
RASTER_SUFFIXES = frozenset(
    {".tif", ".tiff", ".jp2", ".vrt", ".img", ".jpg", ".jpeg", ".png", ".webp", ".asc", ".hdr", ".ntf", ".nitf"}
)
TEXT_SUFFIXES = frozenset({".xyz", ".xyz.gz"})
OTHER_TEXT_SUFFIXES = frozenset({".txt", ".csv"})
ENVI_SUFFIXES = ("", ".bsq", ".bil", ".bip", ".dat", ".img", ".raw", ".bin", ".flt")
_SIDECAR_SUFFIXES = frozenset({".xml", ".ovr", ".msk", ".prj", ".tfw", ".jgw", ".pgw", ".j2w", ".wld", ".lax"})
_STORE_MARKS = (".zgroup", ".zarray", "zarr.json", "hdr.adf")  # of a folder that is one raster: Zarr, or an Esri grid
_SLIPPY_TILE = re.compile(r"(?:^|[/\\])(1\d|2[0-4])[/\\](\d+)[/\\](\d+)(?:@2x)?\.(?:png|jpe?g|webp)$", re.IGNORECASE)


def label_of(paths: PathsLike) -> str:
    """A name fit for messages."""
    first, *others = as_list(paths)
    return redacted(first) + (f" and {len(others)} more" if others else "")


def as_list(paths: PathsLike) -> list[str]:
    locations = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not locations or not all(locations):
        raise InputError("A source is empty. Give a file, a folder or a pattern such as tiles/*.tif.")
    return locations


def find_files(paths: PathsLike, *kinds: Collection[str]) -> list[str]:
    """Every file meant, once. A folder or ZIP gives its files of the first of `kinds` (sets of suffixes) it holds."""
    found = [file for location in as_list(paths) for file in _expand(location, kinds)]
    return list(dict.fromkeys(_envi_data(file) if suffix_of(file) == ".hdr" else file for file in found))


def suffix_of(file: str) -> str:
    return ".xyz.gz" if file.lower().endswith(".xyz.gz") else Path(file).suffix.lower()


def is_local_file(location: str) -> bool:
    """Not a URL, nor a name in one of GDAL's virtual file systems, such as /vsis3/."""
    return not (is_url(location) or location.startswith("/vsi"))


def absolute(location: str) -> str:
    """A name that holds in another working folder."""
    return os.path.abspath(location) if is_local_file(location) else location  # noqa: PTH100


def on_disk(file: str | Path) -> Path:
    """The ZIP that holds a file, or else the file itself."""
    path = Path(file)
    return next((part for part in path.parents if part.suffix.lower() == ".zip" and part.is_file()), path)


def gdal_name(location: str) -> str:
    if not is_local_file(location) or (archive := on_disk(location)) == Path(location):
        return location
    return f"/vsizip/{archive}/{Path(location).relative_to(archive).as_posix()}"


@contextmanager
def open_binary(file: str | Path) -> Iterator[tuple[IO[bytes], int]]:
    """A file on disk or in a ZIP, with its size."""
    path, archive = Path(file), on_disk(file)
    if archive == path:
        with path.open("rb") as stream:
            yield stream, path.stat().st_size
        return
    with zipfile.ZipFile(archive) as opened:
        if (name := path.relative_to(archive).as_posix()) not in opened.NameToInfo:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(file))
        with opened.open(name) as member:
            yield member, opened.getinfo(name).file_size


def size_of(file: str | Path) -> int | None:
    """None if there is no such file."""
    try:
        with open_binary(file) as (_, size):
            return size
    except OSError:
        return None


def slippy_tile(file: str) -> tuple[int, int, int] | None:
    """The zoom, column and row of a web map's tile, if the file is named z/x/y.png."""
    if match := _SLIPPY_TILE.search(absolute(file)):
        zoom, column, row = map(int, match.groups())
        return (zoom, column, row) if 2 ** (zoom - 5) < row < 2**zoom and column < 2**zoom else None
    return None


def check_access(path: Path) -> None:
    """Refuse a path that this user may not read, which would otherwise seem missing, empty or damaged."""
    try:
        path.stat()
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP):
            raise refused(path, error) from error


def _expand(location: str, kinds: Sequence[Collection[str]]) -> list[str]:
    location = re.sub(r"^/vsizip/(?!/?vsi|\{)|^/vsicurl/(?=http)", "", location)
    if not is_local_file(location):
        return [location]
    path = Path(os.path.expanduser(location))  # noqa: PTH111 (Path.expanduser raises on a name such as ~old.tif)
    check_access(on_disk(path))
    if suffix_of(location) in (".vpc", ".vpz") and path.is_file():
        return _listed_clouds(path)
    is_container = path.is_dir() or (suffix_of(location) == ".zip" and path.is_file())
    if _is_store(path) or (not is_container and (path.is_file() or size_of(path) is not None)):
        return [str(path)]
    pattern = str(Path(glob.escape(str(path)), "**", "*") if path.is_dir() else path)
    matches = [str(path)] if path.is_file() else _matching(pattern) or _matching(pattern.replace("[", "[[]"))
    matches = _with_zipped_files(matches)
    for suffixes in kinds:
        if files := [match for match in matches if suffix_of(match) in suffixes]:
            # A VRT beside its tiles would give every pixel twice, and so would a web map's coarser zooms.
            return _deepest_zoom([file for file in files if suffix_of(file) != ".vrt"] or files)
    if is_container:
        wanted = ", ".join(sorted(suffix for suffixes in kinds for suffix in suffixes))
        raise InputError(f"{location}: holds no file ending in {wanted}. Name the files themselves.")
    if files := [match for match in matches if suffix_of(match) not in _SIDECAR_SUFFIXES]:
        return files
    raise InputError(f"{redacted(location)}: no such file or folder. Check the path.")


def _is_store(path: Path) -> bool:
    return path.is_dir() and any((path / mark).is_file() for mark in _STORE_MARKS)


def _matching(pattern: str) -> list[str]:
    paths = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
    return sorted(str(path) for path in paths if path.is_file() or _is_store(path))


def _with_zipped_files(files: Sequence[str]) -> list[str]:
    """Each ZIP replaced by the files in it, except those that were already unzipped nearby."""
    archives = [file for file in files if suffix_of(file) == ".zip"]
    found = [file for file in files if suffix_of(file) != ".zip"]
    loose = {(Path(file).name, Path(file).stat().st_size) for file in found} if archives else set()
    for archive in archives:
        try:
            with zipfile.ZipFile(archive) as opened:
                members = [member for member in opened.infolist() if not member.is_dir()]
        except zipfile.BadZipFile as error:
            raise InputError(f"{archive}: is truncated or not a ZIP. Download it again.") from error
        for member in members:
            path = Path(archive, member.filename)
            is_outside = not path.is_relative_to(archive) or ".." in Path(member.filename).parts
            if is_outside or path.name.startswith(".") or (path.name, member.file_size) in loose:
                continue
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"{archive}: has a password or an unusual compression. Unzip it first.")
            found.append(str(path))
    return sorted(found)


def _deepest_zoom(files: list[str]) -> list[str]:
    zooms = [tile[0] if (tile := slippy_tile(file)) else 0 for file in files]
    deepest = max(zooms)
    return [file for file, zoom in zip(files, zooms, strict=True) if zoom == deepest]


def _listed_clouds(index: Path) -> list[str]:
    """The files of a virtual point cloud, which is how QGIS holds tiles as one layer. A .vpz is one in a ZIP."""
    try:
        if index.suffix.lower() == ".vpz":
            with zipfile.ZipFile(index) as archive:
                [name] = [name for name in archive.namelist() if suffix_of(name) == ".vpc"]
                text = archive.read(name)
        else:
            text = index.read_bytes()
        names = [item["assets"]["data"]["href"] for item in json.loads(text)["features"]]
        files = [os.path.normpath(index.parent / name) for name in names]
    except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{index}: cannot be read as a virtual point cloud. Build it again.") from error
    if not files:
        raise InputError(f"{index}: lists no point cloud. Build it again.")
    for name, file in zip(names, files, strict=True):
        if not os.path.isfile(file):  # noqa: PTH113
            raise InputError(
                f"{index}: lists {redacted(name)}, which is not on this computer. Build it again from local files."
            )
    return files


def _envi_data(header: str) -> str:
    """The data file that a header describes."""
    stem = header[: -len(".hdr")]
    for suffix in ENVI_SUFFIXES:
        for name in (stem + suffix, stem + suffix.upper()):
            if size_of(name) is not None:
                return name
    raise InputError(f"{redacted(header)}: this is a header, and its data file is not beside it. Give the data file.")
