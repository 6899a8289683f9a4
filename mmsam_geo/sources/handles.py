"""Open GDAL data sets, lent to one thread at a time."""

import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from mmsam_geo.sources.damage import Unreadable
from mmsam_geo.sources.paths import gdal_name, is_local_file
from mmsam_geo.sources.remote import HTTP_OPTIONS, brief, is_url, redacted

MAX_IDLE = 32  # macOS allows a process 256 open files
MIN_CACHE, MAX_CACHE = 16 * 2**20, 256 * 2**20
_REST = 120  # seconds for which reads fail at once after a stall, rather than each wait for its own
_WINDOW, _WINDOWS_CACHED = 1024, 6
_MEMBER_BLOCK = re.compile(rb'BlockXSize="(\d+)" BlockYSize="(\d+)"')
_BAD_BLOCK = re.compile(r"(.+), band \d+: IReadBlock failed")
_GDAL_OPTIONS = {
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or the missing end of a JPEG reads as grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # this shortcut reads a truncated PNG without an error
    **HTTP_OPTIONS,
}

# Such files are refused with a message. A local filter would not be thread-safe.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


class Handles:
    """Keeps the most recently used files open, since GDAL's cache of decoded blocks lives with the handle."""

    cache_bytes = MIN_CACHE
    """GDAL has one cache for the process, and fills it. So it is only as large as some file has needed."""

    def __init__(self) -> None:
        self._idle: list[tuple[str, DatasetReader]] = []
        self._lock = threading.Lock()
        self._stalled_until = 0.0

    @contextmanager
    def borrow(self, location: str, label: str | None = None) -> Iterator[DatasetReader]:
        """The open file. Any failure of GDAL while it is lent becomes an `Unreadable` that names it by `label`."""
        name, began = label or redacted(location), time.monotonic()
        if began < self._stalled_until:
            raise Unreadable(f"{name}: its server stopped answering. Run the command again later.", name)
        # Listing a folder of thousands of tiles at each opening would take quadratic time.
        listing = "EMPTY_DIR" if is_url(location) else "TRUE"
        try:
            with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=listing, GDAL_CACHEMAX=self.cache_bytes, **_GDAL_OPTIONS):
                dataset = self._take(location) or self._open(location)
                yield dataset
                self._keep(location, dataset)
        except (RasterioError, CPLE_BaseError) as error:
            if time.monotonic() - began >= _GDAL_OPTIONS["GDAL_HTTP_LOW_SPEED_TIME"]:
                self._stalled_until = time.monotonic() + _REST
            raise _failure(location, name, error) from None  # GDAL's own error quotes tokens

    @staticmethod
    def _open(location: str) -> DatasetReader:
        dataset = rasterio.open(gdal_name(location))
        if dataset.count:
            wanted = min(_WINDOWS_CACHED * _decoded_bytes(dataset), MAX_CACHE)
            Handles.cache_bytes = max(Handles.cache_bytes, wanted)
        return dataset

    def _take(self, location: str) -> DatasetReader | None:
        with self._lock:
            index = next((i for i, (name, _) in enumerate(self._idle) if name == location), None)
            return None if index is None else self._idle.pop(index)[1]

    def _keep(self, location: str, dataset: DatasetReader) -> None:
        with self._lock:
            self._idle.append((location, dataset))
            if len(self._idle) > MAX_IDLE:
                self._idle.pop(0)[1].close()


def _decoded_bytes(dataset: DatasetReader) -> int:
    """What reading one window decodes. In a file of strips that is its whole width, which the next window shares."""
    rows, columns = _member_block(dataset) if dataset.driver == "VRT" else dataset.block_shapes[0]
    pixels = min(_WINDOW + rows, dataset.height) * min(_WINDOW + columns, dataset.width)
    return int(pixels * dataset.count * np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64")).itemsize)


def _member_block(vrt: DatasetReader) -> tuple[int, int]:
    """A VRT's own blocks are nominal, and GDAL does not tell its members'. Unless it states them, assume strips."""
    with suppress(OSError), Path(vrt.name).open("rb") as file:
        if stated := _MEMBER_BLOCK.search(file.read(2**16)):
            return int(stated[2]), int(stated[1])
    return 1, vrt.width


def _failure(location: str, name: str, error: BaseException) -> Unreadable:
    file = name
    while error.__cause__ is not None:
        error = error.__cause__
        member = _BAD_BLOCK.match(str(error))
        if member and not (location.endswith(member[1]) or location.startswith("<")):  # a VRT's
            file = f"{name}, in {member[1].partition('?')[0]}"
    cause = brief(str(error).replace(gdal_name(location), name))
    if not is_local_file(name) or re.search("HTTP|CURL|/vsicurl", cause):
        return Unreadable(f"{file}: cannot be read ({cause}). Check the address, its login and the connection.", file)
    return Unreadable(
        f"{file}: cannot be read as a raster ({cause}). "
        "If it is truncated or damaged, download or export it again; if it is of another format, save it as GeoTIFF.",
        file,
    )
