"""One raster file that GDAL can read."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import BoundingBox
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from mmsam_geo.cache import file_stamp
from mmsam_geo.errors import InputError
from mmsam_geo.sources.damage import Unreadable
from mmsam_geo.sources.handles import Handles
from mmsam_geo.sources.paths import absolute, is_local_file, on_disk, size_of
from mmsam_geo.sources.remote import redacted
from mmsam_geo.sources.stored import Band, StoredRaster

_WAVELENGTH_IN_NAME = re.compile(r"(\d+(?:\.\d+)?)\s*(?:nm|nanomet|[uµμ]m|micromet)", re.IGNORECASE)


class NotGeoreferenced(InputError):
    """A plain picture."""


class RasterFile(StoredRaster):
    def __init__(
        self,
        location: str,
        crs: CRS | None,
        handles: Handles,
        *,
        label: str | None = None,
        bounds: BoundingBox | None = None,
        placed_later: bool = False,
    ) -> None:
        """`crs` is for a file that states none. With a `label`, `location` is GDAL's description of a service.

        Only the pixels within `bounds` are read. A file that is `placed_later` needs no georeferencing.
        """
        self.label = label or redacted(location)
        self._location, self._handles = location if label else absolute(location), handles
        self._file = on_disk(self._location) if label is None and is_local_file(location) else None
        self._is_service = label is not None
        self._stamp = self._file and file_stamp(self._file)
        if self._file and self._file.is_file() and self._file.stat().st_size == 0:
            raise Unreadable(f"{self.label}: the file is empty. Download or export it again.", self.label)
        with handles.borrow(self._location, label) as dataset:
            if not placed_later:
                self._check(dataset)
            crs = self.chosen_crs(dataset.crs.to_wkt() if dataset.crs else _zarr_crs(dataset), self._location, crs)
            self._crop = Window(0, 0, dataset.width, dataset.height)
            if bounds:
                self._crop = dataset.window(*bounds).round_offsets().round_lengths().intersection(self._crop)
            self.grid = GeoBox(dataset.shape, dataset.transform, crs)[self._crop.toslices()]
            self.dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
            self.bands = _bands(dataset)
            self.nodata = dataset.nodata
            self._has_mask = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self._palette = _palette(dataset)
        if self._palette is not None:
            self.bands = tuple(Band(n, colour=colour) for n, colour in enumerate(("red", "green", "blue"), 1))
            self.dtype, self.nodata = np.dtype(np.uint8), None

    @property
    def data_bands(self) -> tuple[Band, ...]:
        return tuple(band for band in self.bands if band != self._alpha)

    @property
    def averages(self) -> bool:
        return self.may_average and self.dtype.kind == "u" and self._palette is None

    def numbers(self, bands: Sequence[Band], window: Window, shape: tuple[int, int]) -> NDArray:
        if self._palette is not None:
            return self._palette[[band.number - 1 for band in bands]][:, self._read([1], window, shape)[0]]
        return self._read([band.number for band in bands], window, shape)

    def masked(self, window: Window, shape: tuple[int, int]) -> NDArray[np.bool_] | None:
        if self._has_mask:
            with self._handles.borrow(self._location, self.label) as dataset:
                return dataset.read_masks(1, window=self._in_file(window), out_shape=shape) == 0
        if self._palette is not None:
            return self._palette[3, self._read([1], window, shape)[0]] == 0
        return None if self._alpha is None else self.numbers([self._alpha], window, shape)[0] == 0

    def _read(self, numbers: list[int], window: Window, shape: tuple[int, int]) -> NDArray:
        resampling = Resampling.average if self.averages else Resampling.nearest
        window = self._in_file(window)
        if self._file and file_stamp(self._file) != self._stamp:
            raise InputError(f"{self.label}: was changed or removed while it was in use. Open it again.")
        with self._handles.borrow(self._location, self.label) as dataset:
            if len(set(dataset.dtypes)) > 1:  # a VRT's bands may differ in type, and rasterio reads one type at once
                return np.stack([dataset.read(n, window=window, out_shape=shape) for n in numbers])
            return dataset.read(numbers, window=window, out_shape=(len(numbers), *shape), resampling=resampling)

    def _in_file(self, window: Window) -> Window:
        left, top = window.col_off + self._crop.col_off, window.row_off + self._crop.row_off
        return Window(left, top, window.width, window.height)

    @cached_property
    def _alpha(self) -> Band | None:
        """The band tagged alpha, unless its values vary as near-infrared does."""
        band = next((band for band in self.bands if band.colour == "alpha"), None)
        if band is None or self._is_service:
            return band
        rows, columns = self.grid.shape
        shape = min(rows, 32), min(columns, 32)
        windows = [
            Window((columns - shape[1]) * x // 6, (rows - shape[0]) * y // 6, shape[1], shape[0])
            for y in (1, 3, 5)
            for x in (1, 3, 5)
        ]
        sample = np.stack([self.numbers([band], window, shape) for window in windows])
        visible = sample[sample > 0]
        return band if not visible.size or np.mean(visible == visible.max()) > 0.5 else None

    def _check(self, dataset: DatasetReader) -> None:
        if not dataset.count:
            raise InputError(
                f"{self.label}: holds several data sets and no bands of its own. "
                "Save the one you need as GeoTIFF, with gdal_translate or QGIS."
            )
        if dataset.transform.is_identity or dataset.transform.is_degenerate:
            if dataset.gcps[0] or dataset.rpcs:
                raise InputError(
                    f"{self.label}: is placed only by {'RPCs' if dataset.rpcs else 'ground control points'}, so it is "
                    "not terrain-corrected. Terrain-correct SAR first (SNAP's Range-Doppler Terrain Correction, or "
                    "order an RTC product); orthorectify imagery with gdalwarp."
                )
            raise NotGeoreferenced(
                f"{self.label}: has no georeferencing. Put its world file beside it, or georeference it in QGIS."
            )
        if dataset.driver == "ENVI" and self._file:
            self._check_envi_length(dataset)

    def _check_envi_length(self, dataset: DatasetReader) -> None:
        """GDAL reads the missing end of an ENVI file as zeros."""
        header = dataset.tags(ns="ENVI")
        pixels = dataset.count * dataset.height * dataset.width
        expected = int(header.get("header_offset", 0)) + pixels * np.dtype(dataset.dtypes[0]).itemsize
        size = size_of(self._location) or 0
        if size < expected and header.get("file_compression", "0") == "0":
            raise Unreadable(
                f"{self.label}: is truncated ({size} of {expected} bytes). Download or export it again.", self.label
            )


def _zarr_crs(dataset: DatasetReader) -> str | None:
    """The CRS as xarray keeps it, in the attributes of a variable of its own, which GDAL overlooks."""
    if dataset.driver != "Zarr" or not (store := Path(dataset.name)).is_dir():
        return None
    for path in (*store.glob("*/.zattrs"), *store.glob("*/zarr.json")):
        with suppress(OSError, ValueError):
            attributes = json.loads(path.read_bytes())
            if wkt := attributes.get("attributes", attributes).get("crs_wkt"):
                return str(wkt)
    return None


def _bands(dataset: DatasetReader) -> tuple[Band, ...]:
    listed = re.findall(r"[\d.]+(?:e[+-]?\d+)?", dataset.tags(ns="ENVI").get("bbl", ""))
    flags = listed if len(listed) == dataset.count else ["1"] * dataset.count
    columns = zip(
        dataset.descriptions, dataset.colorinterp, dataset.units, dataset.scales, dataset.offsets, flags, strict=True
    )
    bands = []
    for number, (name, colour, unit, scale, offset, flag) in enumerate(columns, 1):
        tags = {key.lower(): text for key, text in (dataset.tags(number) | dataset.tags(number, ns="IMAGERY")).items()}
        bad = _number(tags.get("bbl", flag)) == 0
        wavelength = _wavelength(name or "", tags)
        bands.append(Band(number, name or "", colour.name, unit or "", scale, offset, wavelength, bad))
    return tuple(bands)


def _number(text: str) -> float | None:
    match = re.match(r"\s*\d+(\.\d*)?(e[+-]?\d+)?", text, re.IGNORECASE)
    return float(match[0]) if match else None


def _wavelength(name: str, tags: dict[str, str]) -> float | None:
    in_name = _WAVELENGTH_IN_NAME.search(name)
    value = _number(tags.get("wavelength") or tags.get("central_wavelength_um") or (in_name[1] if in_name else ""))
    return nanometres(value) if value else None


def nanometres(wavelength: float) -> float:
    """Light is given in micrometres or nanometres, whose ranges do not overlap."""
    return wavelength * 1000 if wavelength < 100 else wavelength


def _palette(dataset: DatasetReader) -> NDArray[np.uint8] | None:
    """Red, green, blue and alpha of each index: (4, colours)."""
    if dataset.colorinterp[0] != ColorInterp.palette or dataset.dtypes[0] not in ("uint8", "uint16"):
        return None
    table = np.zeros((4, np.iinfo(dataset.dtypes[0]).max + 1), np.uint8)
    for index, colour in dataset.colormap(1).items():
        table[:, index] = colour if index != dataset.nodata else 0
    return table
