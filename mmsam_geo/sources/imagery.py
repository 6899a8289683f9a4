"""Colour imagery: which bands are red, green and blue."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from rasterio.enums import Resampling

from mmsam_geo.errors import InputError
from mmsam_geo.sources.collars import White
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.stored import Band, StoredRaster

COLOURS = {"red": 650.0, "green": 550.0, "blue": 470.0}  # nanometres


def open_imagery(rasters: Sequence[StoredRaster], label: str, numbers: Sequence[int] | None) -> RasterSource:
    first = rasters[0]
    for raster in rasters[1:]:
        if is_display_ready(raster) != is_display_ready(first):
            raise InputError(
                f"{raster.label}: holds {raster.dtype} where {first.label} holds {first.dtype}, "
                "so one stretch cannot suit both. Give only the tiles of one product."
            )
        if raster.grid == first.grid and min(len(raster.bands), len(first.bands)) == 1:
            raise InputError(
                f"{raster.label}: covers the same pixels as {first.label}, so they are not tiles of one image. "
                "Name the image alone, or join files of one band each with gdalbuildvrt -separate."
            )
    pick = partial(_colour_bands, numbers=numbers)
    notes = {"red, green, blue": "bands " + ", ".join(str(band.number) for band in pick(first))}
    source = RasterSource(rasters, label, pick=pick, names=list(COLOURS), resampling=Resampling.cubic, notes=notes)
    source.read_window = White(source.read_window)
    return source


def is_display_ready(raster: StoredRaster) -> bool:
    """Plain bytes, which need no stretch."""
    return raster.dtype == np.uint8 and (raster.bands[0].scale, raster.bands[0].offset) == (1, 0)


def nearest_to_colours(wavelengths: Sequence[float]) -> list[int] | None:
    """The positions of red, green and blue among these wavelengths, if they reach all three."""
    distances = np.abs(np.subtract.outer(list(COLOURS.values()), wavelengths))
    return distances.argmin(axis=1).tolist() if distances.min(axis=1).max() <= 60 else None


def _colour_bands(raster: StoredRaster, numbers: Sequence[int] | None) -> Sequence[Band]:
    if numbers and len(numbers) not in (1, 3):
        raise InputError(
            f"{raster.label}: --bands picks {len(numbers)} bands. Pick red, green and blue, or one for grey."
        )
    bands = numbered_bands(raster, numbers)
    if len(bands) < 3:
        return [bands[0]] * 3
    if numbers:
        return bands
    # Names come first: GDAL tags any three bytes as red, green and blue.
    for by_colour in ({band.name.lower(): band for band in bands}, {band.colour: band for band in bands}):
        if by_colour.keys() >= COLOURS.keys():
            return [by_colour[colour] for colour in COLOURS]
    if positions := nearest_to_colours([band.wavelength or 0 for band in bands]):
        return [bands[position] for position in positions]
    if len(bands) > 4:
        raise InputError(
            f"{raster.label}: has {len(bands)} bands and does not say which are red, green and blue. "
            "Pick them, as in --bands rgb=5,3,2."
        )
    return bands[:3]
