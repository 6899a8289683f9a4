"""Rasters of elevation or height, in metres."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import unit_length
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.stored import Band, StoredRaster, Values

logger = logging.getLogger(__name__)

_LOWEST, _HIGHEST = -500.0, 9000.0  # metres; beyond these lie only nodata values
_UNITS = {
    r"m|met(er|re)s?": 1.0,
    r"dm|decimet(er|re)s?": 0.1,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r".*us.*(ft|foot|feet).*|(ft|foot|feet).*us.*": 1200 / 3937,
    r".*(ft|foot|feet).*": 0.3048,
}


def open_elevation(rasters: Sequence[StoredRaster], label: str, numbers: Sequence[int] | None) -> RasterSource:
    def pick(raster: StoredRaster) -> Sequence[Band]:
        band = _only_band(raster, numbers)
        metres = _stated_unit(raster, band) or _horizontal_unit(raster)
        return [replace(band, scale=band.scale * metres, offset=band.offset * metres)]

    first = rasters[0]
    stated = _stated_unit(first, _only_band(first, numbers))
    if not stated and _horizontal_unit(first) != 1:
        logger.warning(
            "%s: states no vertical unit, so heights are taken to be in feet, like its CRS. "
            "If they are metres, say so with gdal_edit -units m.",
            label,
        )
    unit = f"{stated or _horizontal_unit(first):.4g} m per unit ({'stated' if stated else 'assumed'})"
    return RasterSource(rasters, label, pick=pick, convert=_on_earth, names=["height"], notes={"vertical unit": unit})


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


def _stated_unit(raster: StoredRaster, band: Band) -> float | None:
    unit = band.unit.strip().lower()
    return next((metres for names, metres in _UNITS.items() if re.fullmatch(names, unit)), raster.vertical_unit)


def _horizontal_unit(raster: StoredRaster) -> float:
    crs = raster.grid.crs
    return unit_length(crs) if crs else 1.0
