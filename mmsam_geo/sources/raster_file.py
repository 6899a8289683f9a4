"""One raster file that GDAL can read."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyproj
from numpy.typing import NDArray
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.progress import progress
from mmsam_geo.sources.crs import chosen_crs, split_crs
from mmsam_geo.sources.damage import Unreadable, open_each
from mmsam_geo.sources.handles import Handles
from mmsam_geo.sources.paths import is_url, public_name
from mmsam_geo.sources.stored import Band, StoredRaster

_WAVELENGTH_IN_NAME = re.compile(r"(\d+(?:\.\d+)?)\s*(?:nm|nanomet|[uµμ]m|micromet)", re.IGNORECASE)


def open_files(locations: Sequence[str | Path], crs: CRS | None = None) -> list[StoredRaster]:
    """Read the headers. `crs` is for files that state none."""
    handles = Handles()
    with progress("Opening rasters", len(locations), "files") as advance:

        def open_one(location: str | Path) -> StoredRaster:
            advance()
            return RasterFile(str(location), crs, handles)

        return open_each(open_one, locations)


class RasterFile(StoredRaster):
    def __init__(self, location: str, crs: CRS | None, handles: Handles) -> None:
        self.label = public_name(location)
        self._location = location if is_url(location) else str(Path(location).absolute())
        self._handles = handles
        if Path(location).is_file() and Path(location).stat().st_size == 0:
            raise Unreadable(f"{self.label}: the file is empty. Download or export it again.", self.label)
        with handles.borrow(self._location) as dataset:
            self._check(dataset)
            self.grid = GeoBox(dataset.shape, dataset.transform, self._crs(dataset, crs))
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
        return self.dtype.kind == "u" and self._palette is None

    def numbers(self, bands: Sequence[Band], window: Window, shape: tuple[int, int]) -> NDArray:
        if self._palette is not None:
            return self._palette[[band.number - 1 for band in bands]][:, self._read([1], window, shape)[0]]
        return self._read([band.number for band in bands], window, shape)

    def masked(self, window: Window, shape: tuple[int, int]) -> NDArray[np.bool_] | None:
        if self._has_mask:
            with self._handles.borrow(self._location) as dataset:
                return dataset.read_masks(1, window=window, out_shape=shape) == 0
        if self._palette is not None:
            return self._palette[3, self._read([1], window, shape)[0]] == 0
        return None if self._alpha is None else self.numbers([self._alpha], window, shape)[0] == 0

    def _read(self, numbers: list[int], window: Window, shape: tuple[int, int]) -> NDArray:
        resampling = Resampling.average if self.averages else Resampling.nearest
        with self._handles.borrow(self._location) as dataset:
            if len(set(dataset.dtypes)) > 1:  # a VRT's bands may differ in type, and rasterio reads one type at once
                return np.stack([dataset.read(n, window=window, out_shape=shape) for n in numbers])
            return dataset.read(numbers, window=window, out_shape=(len(numbers), *shape), resampling=resampling)

    @cached_property
    def _alpha(self) -> Band | None:
        """The band tagged alpha, unless its values vary as near-infrared does."""
        band = next((band for band in self.bands if band.colour == "alpha"), None)
        if band is None:
            return None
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
            raise InputError(
                f"{self.label}: has no georeferencing. Put its world file beside it, or georeference it in QGIS."
            )
        if dataset.driver == "ENVI" and not is_url(self._location):
            self._check_envi_length(dataset)

    def _check_envi_length(self, dataset: DatasetReader) -> None:
        """GDAL reads the missing end of an ENVI file as zeros."""
        header = dataset.tags(ns="ENVI")
        pixels = dataset.count * dataset.height * dataset.width
        expected = int(header.get("header_offset", 0)) + pixels * np.dtype(dataset.dtypes[0]).itemsize
        size = Path(self._location).stat().st_size
        if size < expected and header.get("file_compression", "0") == "0":
            raise Unreadable(
                f"{self.label}: is truncated ({size} of {expected} bytes). Download or export it again.", self.label
            )

    def _crs(self, dataset: DatasetReader, default: CRS | None) -> CRS:
        crs = None
        sidecar = Path(self._location).with_suffix(".prj")
        try:
            if dataset.crs:
                crs, self.vertical_unit = split_crs(dataset.crs.to_wkt())
            elif sidecar.is_file():
                crs, self.vertical_unit = split_crs(sidecar.read_text(encoding="utf-8-sig", errors="replace"))
        except pyproj.exceptions.CRSError:
            crs = None
        crs = chosen_crs(crs, default)
        if crs is None:
            raise InputError(f"{self.label}: states no usable CRS. Name it with --crs, such as --crs EPSG:2154.")
        return crs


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
