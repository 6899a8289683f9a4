"""Radar backscatter in decibels, whether it was saved as amplitude, intensity, decibels or complex numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path

import numpy as np
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import project
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.source import Source, sample_values
from mmsam_geo.sources.stored import Band, StoredRaster, Values

_POLARISATION = re.compile(r"(?<![a-z])[hv]{2}(?![a-z])", re.IGNORECASE)
_DECIBELS_PER_DECADE = {"complex": 20, "amplitude": 20, "intensity": 10}


def open_sar(
    rasters: Sequence[StoredRaster], label: str, numbers: Sequence[int] | None, check: Callable[[RasterSource], None]
) -> Source:
    """`check` is called with the mosaic of each polarisation."""
    groups = _by_polarisation(rasters)
    layers = [_open_layer(group, label, numbers, name) for name, group in groups.items()]
    for layer in layers:
        check(layer)
    source = layers[0] if len(layers) == 1 else _Polarisations(layers)
    if len(source.bands) > 4:
        raise InputError(
            f"{label}: has {len(source.bands)} bands, but SAR has one to four polarisations. "
            "Pick them, as in --bands sar=1,2."
        )
    return source


def _by_polarisation(rasters: Sequence[StoredRaster]) -> dict[str, list[StoredRaster]]:
    """Files of one band are polarisations if their names say so, or if they cover the same pixels. Others are tiles."""
    if all(len(raster.bands) == 1 for raster in rasters):
        named = defaultdict(list)
        for raster in rasters:
            match = _POLARISATION.search(Path(raster.label).name)
            named[match[0].upper() if match else ""].append(raster)
        if "" not in named:
            return dict(sorted(named.items()))
        if len(rasters) > 1 and all(raster.grid == rasters[0].grid for raster in rasters):
            return {f"file {number}": [raster] for number, raster in enumerate(rasters, 1)}
    return {"": list(rasters)}


def _open_layer(rasters: Sequence[StoredRaster], label: str, numbers: Sequence[int] | None, name: str) -> RasterSource:
    def pick(raster: StoredRaster) -> Sequence[Band]:
        bands = numbered_bands(raster, numbers)
        named = [band for band in bands if _POLARISATION.search(band.name)]
        return sorted(named, key=lambda band: band.name) if named and not numbers else bands

    form = _form(RasterSource(rasters, label, pick=pick))
    convert = partial(_decibels, form=form)
    return RasterSource(
        rasters, label, pick=pick, convert=convert, names=[name] if name else None, notes={"saved as": form}
    )


def _form(source: RasterSource) -> str:
    """What the numbers are. Amplitude and intensity give the same input once normalised; decibels or not matters."""
    dtype, band = source.rasters[0].dtype, source.picked[0]
    if dtype.kind == "c":
        return "complex"
    words = re.split(r"[^a-z]+", f"{band.name} {band.unit}".lower())
    for word, form in (("db", "decibels"), ("amplitude", "amplitude"), ("intensity", "intensity")):
        if word in words:
            return form
    if dtype == np.uint8 and band.scale == 1:
        return "a stretched picture"
    low, median, high = np.percentile(sample_values(source), [0.5, 50, 99.5])
    # Linear backscatter has a long bright tail, and only noise removal takes it a little below zero.
    if low < -1 or median <= 0 or (median > 5 and high < min(120, 2.5 * median)):
        return "decibels"
    return "intensity" if dtype.kind == "f" and high > 7 * median else "amplitude"


def _decibels(values: Values, form: str) -> Values:
    if form not in _DECIBELS_PER_DECADE:
        return values
    return _DECIBELS_PER_DECADE[form] * np.log10(np.where(values > 0, values, np.float32("nan")))


class _Polarisations:
    """Sources of one band each, as the bands of one."""

    def __init__(self, layers: Sequence[RasterSource]) -> None:
        self._layers = layers
        self.label, self.crs = layers[0].label, layers[0].crs
        self.resolution = min(layer.resolution for layer in layers)
        self.bands = tuple(name for layer in layers for name in layer.bands)
        self.footprint = reduce(lambda a, b: a & b, (project(layer.footprint, self.crs) for layer in layers))
        if not self.footprint.area:
            raise InputError(
                f"{self.label}: {', '.join(self.bands)} share no ground. Give the files of one acquisition."
            )

    def read(self, grid: GeoBox) -> Pixels:
        values = np.concatenate([layer.read_values(grid) for layer in self._layers])
        valid = ~np.isnan(values).any(axis=0)
        return Pixels(np.where(valid, values, np.float32(0)), valid)

    def describe(self) -> dict[str, str]:
        return self._layers[0].describe() | {"files": str(sum(len(layer.rasters) for layer in self._layers))}
