"""Elevation grids saved as lines of x, y and z, in any order. Each is parsed once, into the cache."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from rasterio.windows import Window

from mmsam_geo.cache import CacheEntry, cap_bytes, digest, file_stamp
from mmsam_geo.errors import InputError
from mmsam_geo.sources.damage import Unreadable
from mmsam_geo.sources.paths import (
    OTHER_TEXT_SUFFIXES,
    TEXT_SUFFIXES,
    absolute,
    is_local_file,
    on_disk,
    open_binary,
    suffix_of,
)
from mmsam_geo.sources.remote import brief
from mmsam_geo.sources.stored import Band, StoredRaster, nearest_indices

CAP_VARIABLE, DEFAULT_GB = "MMSAM_GEO_GRID_CACHE_GB", 10.0
_VERSION = 1
_MAX_CELLS_PER_POINT = 100  # a grid emptier than this is a cloud of points with rounded coordinates


def is_text_grid(location: str) -> bool:
    """By its name, unless it starts like one of the text formats that GDAL reads, as ArcGIS's .txt does."""
    if not is_local_file(location) or suffix_of(location) not in TEXT_SUFFIXES | OTHER_TEXT_SUFFIXES:
        return False
    with suppress(OSError), open_binary(location) as (file, _):
        return not re.match(rb"\s*(ncols|nrows|north:|DSAA)", file.read(64), re.IGNORECASE)
    return True


class TextGrid(StoredRaster):
    def __init__(self, location: str, crs: CRS | None) -> None:
        self.label, self._path = location, absolute(location)
        self._stamp = file_stamp(on_disk(self._path), exact=True)
        crs = self.chosen_crs(None, self._path, crs)
        key = digest(_VERSION, self._path, self._stamp)
        self._cached = CacheEntry("grids", key, self._parse, cap_bytes(CAP_VARIABLE, DEFAULT_GB))
        transform = self._cached.read(lambda folder: np.load(folder / "transform.npy"))
        self.grid = GeoBox(self._values().shape, Affine(*transform.tolist()), crs)
        self.dtype, self.bands = np.dtype(np.float32), (Band(1),)

    def numbers(self, bands: Sequence[Band], window: Window, shape: tuple[int, int]) -> NDArray:
        return np.stack([self._values()[np.ix_(*nearest_indices(window, shape))]] * len(bands))

    def _values(self) -> NDArray[np.float32]:
        return self._cached.read(lambda folder: np.load(folder / "values.npy", mmap_mode="r"))

    def _parse(self, folder: Path) -> None:
        x, y, z = self._columns()
        if file_stamp(on_disk(self._path), exact=True) != self._stamp:
            raise InputError(f"{self.label}: was changed while it was in use. Open it again.")
        across, down = _spacing(x), _spacing(y)
        across, down = across or down or 1.0, down or across or 1.0
        places = np.array([(y.max() - y) / down, (x - x.min()) / across])
        rows, columns = np.rint(places).astype(np.int64)
        shape = int(rows.max()) + 1, int(columns.max()) + 1
        if np.abs(places - (rows, columns)).max() > 0.1 or shape[0] * shape[1] > _MAX_CELLS_PER_POINT * len(z) + 10**6:
            raise InputError(
                f"{self.label}: its points do not lie on a regular grid. "
                "Convert it to LAS, as with pdal translate, and give that as --lidar."
            )
        values = np.full(shape, np.nan, np.float32)
        values[rows, columns] = z
        np.save(folder / "values.npy", values)
        np.save(folder / "transform.npy", [across, 0, x.min() - across / 2, 0, -down, y.max() + down / 2])

    def _columns(self) -> NDArray[np.float64]:
        import pandas as pd

        options = {"compression": "gzip" if self._path.lower().endswith(".gz") else None, "comment": "#"}
        try:
            with open_binary(self._path) as (file, _):
                lines = pd.read_csv(file, sep="\0", header=None, nrows=2, dtype=str, **options)[0].str.strip()
                has_header = bool(re.match(r"\W*[A-Za-z]", lines.iloc[0]))
                line = lines.iloc[-1]
                separator = ";" if ";" in line else "," if re.fullmatch(r"(\s*[^\s,]+,){2}.*", line) else r"\s+"
                options["decimal"] = "," if separator != "," and "," in line else "."
                file.seek(0)
                table = pd.read_csv(file, sep=separator, header=0 if has_header else None, usecols=range(3), **options)
            names = [str(name).strip().lower()[:1] for name in table.columns]
            order = [1, 0, 2] if names[0] in ("y", "n") and names[1] in ("x", "e") else [0, 1, 2]
            columns = table.to_numpy(np.float64).T[order]
            if not columns.size or not np.isfinite(columns[:2]).all():
                raise ValueError("a line has no x or y")
        except Exception as error:  # of the parser, the ZIP or gzip
            cause = brief(str(error))
            message = f"{self.label}: cannot be read as lines of x, y and z ({cause}). Download or export it again."
            raise Unreadable(message, self.label) from error
        return np.asarray(columns)


def _spacing(coordinates: NDArray[np.float64]) -> float | None:
    """The step between columns or rows, measured over all of them, since each coordinate is rounded."""
    steps = np.diff(np.unique(coordinates))
    if not steps.size:
        return None
    usual = steps[steps < 1.5 * steps.min()].mean()
    return float(steps.sum() / np.rint(steps / usual).sum())
