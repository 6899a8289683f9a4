"""Rasters of elevation or height, in metres."""

import logging
import re
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import ground_resolution, unit_length
from mmsam_geo.sources.damage import salvage
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.source import sample_values
from mmsam_geo.sources.stored import Band, StoredRaster, Values, nearest_indices

logger = logging.getLogger(__name__)

UNITS = {"m": 1.0, "dm": 0.1, "cm": 0.01, "mm": 0.001, "us-ft": 1200 / 3937, "ft": 0.3048}
"""The metres in each unit that the user can state."""
_SPELLINGS = {
    "m": r"m|met(er|re)s?",
    "dm": r"dm|decimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
    "us-ft": r".*us.*(ft|foot|feet).*|(ft|foot|feet).*us.*",
    "ft": r".*(ft|foot|feet).*",
}
_LOWEST, _HIGHEST = -500.0, 9000.0  # metres; beyond these lie only nodata values

# Zeros are judged in squares of 256 m, each with 128 m round it, on cells of 2 m.
_CELL, _BLOCK, _CONTEXT = 2.0, 128, 64
_CLIFF = 1.5  # metres; land does not meet the sea with a step this high all along its edge
_TOWER = 30.0  # metres; nor are most walls this high
_BROAD = 5000  # m²; larger than a roof, as a rule


def metres_in(unit: str) -> float | None:
    """The length of a unit, by any of its usual names."""
    return next((UNITS[name] for name, forms in _SPELLINGS.items() if re.fullmatch(forms, unit.strip().lower())), None)


def open_elevation(
    rasters: Sequence[StoredRaster], label: str, numbers: Sequence[int] | None, *, key: str = "dsm", unit: float = 0
) -> "Elevation":
    """`key` is the source's name, such as dsm. `unit` is the metres in a stored unit, if the user stated it."""

    def stated(raster: StoredRaster) -> float | None:
        return unit or metres_in(_only_band(raster, numbers).unit) or raster.vertical_unit

    def metres(raster: StoredRaster) -> float:
        assert raster.grid.crs is not None  # nosec B101
        return stated(raster) or unit_length(raster.grid.crs)

    def pick(raster: StoredRaster) -> Sequence[Band]:
        band = _only_band(raster, numbers)
        return [replace(band, scale=band.scale * metres(raster), offset=band.offset * metres(raster))]

    first = rasters[0]
    if not stated(first):
        _check_range(RasterSource(rasters, label, pick=pick), key)
        if metres(first) != 1:
            message = "%s: states no vertical unit, so heights are taken to be in feet, like its CRS. If not, add %s."
            logger.warning(message, label, f"--unit {key}=m")
    notes = {"vertical unit": f"{metres(first):.4g} m per unit ({'stated' if stated(first) else 'assumed'})"}
    source = Elevation(rasters, label, pick=pick, convert=_on_earth, names=["height"], notes=notes)
    source.unit_is_stated = bool(stated(first))
    return source if key == "height" else source.without_fill()


class Elevation(RasterSource):
    """A mosaic in metres. In heights above ground, zero is the ground. In elevations it is often undeclared nodata."""

    unit_is_stated = False
    _is_fill: Callable[[StoredRaster, int, int], bool] | None = None

    @property
    def is_plain_bytes(self) -> bool:
        return self.rasters[0].dtype == np.uint8 and self.rasters[0].bands[self.picked[0].number - 1].scale == 1

    def without_fill(self) -> "Elevation":
        """The same, with voids where zeros only fill what a clip or a warp left empty."""
        source = copy(self)
        source._is_fill = lru_cache(maxsize=4096)(self._zeros_are_fill)
        for raster in self.rasters:
            raster.may_average = False  # or the zeros would blend into their neighbours
        return source

    def _read_window(self, raster: StoredRaster, window: Window, shape: tuple[int, int]) -> Values:
        values = super()._read_window(raster, window, shape)
        if self._is_fill is None or not (zero := values[0] == self._zero(raster)).any():
            return values
        side = _BLOCK * _zoom(raster)
        rows, columns = (indices // side for indices in nearest_indices(window, shape))
        for row in np.unique(rows[zero.any(axis=1)]).tolist():
            for column in np.unique(columns[zero[rows == row].any(axis=0)]).tolist():
                if self._is_fill(raster, row, column):
                    values[0][zero & np.outer(rows == row, columns == column)] = np.nan
        return values

    def _zero(self, raster: StoredRaster) -> np.float32:
        """What a stored zero reads as."""
        return np.float32(self._pick(raster)[0].offset)

    def _zeros_are_fill(self, raster: StoredRaster, row: int, column: int) -> bool:
        zoom = _zoom(raster)
        left, top = (max(0, index * _BLOCK - _CONTEXT) * zoom for index in (column, row))
        right, bottom = (((index + 1) * _BLOCK + _CONTEXT) * zoom for index in (column, row))
        window = Window(left, top, right - left, bottom - top).crop(*raster.grid.shape)
        shape = max(1, window.height // zoom), max(1, window.width // zoom)
        bands = self._pick(raster)
        cells = _on_earth(salvage(lambda *part: raster.read(bands, *part), raster, window, (1, *shape)))[0]
        return _is_fill(cells - self._zero(raster), zoom * ground_resolution(raster.grid))


def _zoom(raster: StoredRaster) -> int:
    return max(1, round(_CELL / ground_resolution(raster.grid)))


def _is_fill(cells: Values, cell: float) -> bool:
    """Whether the zeros here end at a cliff that is the edge of the land, and not the walls of buildings on them."""
    from scipy import ndimage

    zero, data = cells == 0, np.abs(cells) > 0
    if not data.any():
        return True  # whether sea or nothing, there is no building to lose
    edge = data & ndimage.binary_dilation(zero) if zero.any() else data
    if not edge.any() or np.percentile(np.abs(cells[edge]), 75) <= _CLIFF:
        return False
    level = np.median(cells[edge])
    if level < 0 or level > _TOWER:
        return True
    pieces, count = ndimage.label(data)
    areas = np.bincount(pieces[data], minlength=count + 1) * cell**2
    reaches_border = np.isin(np.arange(count + 1), np.concatenate([*pieces[[0, -1]], *pieces.T[[0, -1]]]))
    is_land = (areas > 0.25 * areas.sum()) & (reaches_border | (areas > _BROAD))
    return bool(is_land[pieces[edge]].mean() > 0.5)


def _check_range(source: RasterSource, key: str) -> None:
    """One impossible value is undeclared nodata. Many different ones are in another unit."""
    values = sample_values(source)[0]
    _, counts = np.unique(values[(values <= _LOWEST) | (values >= _HIGHEST)], return_counts=True)
    if counts.sum() - counts.max(initial=0) > 0.2 * (values.size - counts.max(initial=0)) and len(counts) > 20:
        raise InputError(
            f"{source.label}: its values are typically {np.median(values):,.0f}, which cannot be metres. "
            f"State their unit, as in --unit {key}=cm or --unit {key}=mm."
        )


def _on_earth(metres: Values) -> Values:
    """Before resampling, which would blend an undeclared 32767 into believable heights."""
    metres[(metres <= _LOWEST) | (metres >= _HIGHEST)] = np.nan
    return metres


def _only_band(raster: StoredRaster, numbers: Sequence[int] | None) -> Band:
    bands = numbered_bands(raster, numbers)
    if len(bands) != 1:
        raise InputError(
            f"{raster.label}: has {len(bands)} bands, but elevation has one. "
            "Give the elevation itself rather than a picture of it, or pick its band with --bands."
        )
    return bands[0]
