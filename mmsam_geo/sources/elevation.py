"""Rasters of elevation or height, in metres."""

import logging
import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from mmsam_geo.errors import InputError
from mmsam_geo.sources.collars import Zeros
from mmsam_geo.sources.crs import unit_length
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.source import sample_values
from mmsam_geo.sources.stored import Band, StoredRaster, Values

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

    @property
    def is_plain_bytes(self) -> bool:
        return self.rasters[0].dtype == np.uint8 and self.rasters[0].bands[self.picked[0].number - 1].scale == 1

    def without_fill(self) -> "Elevation":
        """The same, with voids where zeros only fill what a clip or a warp left empty."""
        source = copy(self)
        source.read_window = Zeros(self.read_window)
        for raster in self.rasters:
            raster.may_average = False  # or the zeros would blend into their neighbours
        return source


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
