"""Hyperspectral cubes: bad bands dropped, and the rest averaged down to a number that fits in memory."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from mmsam_geo.errors import InputError
from mmsam_geo.sources.imagery import nearest_to_colours
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.source import sample_values
from mmsam_geo.sources.stored import Band, StoredRaster, Values

MAX_BANDS = 48  # a tile of them takes 200 MB
LIDAR_CHANNELS = ("C1", "C2", "C3")  # the intensities of multispectral LiDAR


def open_hyperspectral(rasters: Sequence[StoredRaster], label: str, numbers: Sequence[int] | None) -> RasterSource:
    bands = list(numbered_bands(rasters[0], numbers)) if numbers else _good_bands(rasters, label)
    if not numbers and all(band.wavelength for band in bands):
        bands.sort(key=lambda band: band.wavelength or 0)  # the ranges of two detectors may overlap
    groups = np.array_split(np.arange(len(bands)), min(len(bands), MAX_BANDS))
    total = len(rasters[0].data_bands)
    return RasterSource(
        rasters,
        label,
        pick=partial(numbered_bands, numbers=[band.number for band in bands]),
        convert=partial(_average, starts=[group[0] for group in groups]),
        names=[_name([bands[index] for index in group]) for group in groups],
        notes={"spectrum": f"{len(bands)} of {total} bands kept, read as {len(groups)}"},
    )


def false_colour_bands(names: Sequence[str]) -> list[int]:
    """The positions of the bands to show as red, green and blue: true colour if their wavelengths reach it."""
    if set(LIDAR_CHANNELS) <= set(names):
        return [names.index(channel) for channel in LIDAR_CHANNELS]
    wavelengths = [float(match[1]) if (match := re.fullmatch(r"(\d+) nm", name)) else 0 for name in names]
    if positions := nearest_to_colours(wavelengths):
        return positions
    if len(names) <= 4:
        return [index % len(names) for index in range(3)]
    return [len(names) * sixths // 6 for sixths in (5, 3, 1)]


def _good_bands(rasters: Sequence[StoredRaster], label: str) -> list[Band]:
    """Those not listed as bad, not mostly void and not constant."""
    whole = RasterSource(rasters, label)
    sample = sample_values(whole, whole.read_values)
    good = [
        band
        for band, values in zip(whole.picked, sample, strict=True)
        if not band.bad and np.isnan(values).mean() < 0.5 and np.nanmax(values) > np.nanmin(values)
    ]
    if not good:
        raise InputError(f"{label}: every band is marked bad, void or constant. Check the file, or pick --bands.")
    return good


def _average(values: Values, starts: Sequence[int]) -> Values:
    if len(starts) == len(values):
        return values
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=np.float32)
    with np.errstate(invalid="ignore"):
        return np.divide(np.add.reduceat(np.nan_to_num(values), starts), counts)


def _name(bands: Sequence[Band]) -> str:
    if all(band.wavelength for band in bands):
        return f"{np.mean([band.wavelength or 0 for band in bands]):.0f} nm"
    return f"band {bands[0].number}" if len(bands) == 1 else f"bands {bands[0].number}-{bands[-1].number}"
