"""From physical values to about 0..1, by one rule for the whole scene."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mmsam_geo.pixels import LOG_30_METRES, Pixels
from mmsam_geo.sources.imagery import is_display_ready
from mmsam_geo.sources.raster import RasterSource
from mmsam_geo.sources.source import Source, sample_values
from mmsam_geo.sources.stored import Values

Normalise = Callable[[Pixels], Pixels]

_PERCENTILES = (0.5, 99.5)


def normaliser(sensor: str, source: Source) -> Normalise:
    rule = _rule(sensor, source)

    def normalise(pixels: Pixels) -> Pixels:
        values = rule(pixels.values)
        values *= pixels.valid
        return Pixels(values, pixels.valid)

    return normalise


def _rule(sensor: str, source: Source) -> Callable[[Values], Values]:
    if sensor == "height":
        return _log_height
    if sensor == "rgb" and isinstance(source, RasterSource) and is_display_ready(source.rasters[0]):
        return partial(_stretch, low=np.float32(0), span=np.float32(255))
    low, high = np.percentile(sample_values(source), _PERCENTILES, axis=1).astype(np.float32)[..., None, None]
    return partial(_stretch, low=low, span=np.where(high > low, high - low, np.float32(1)))


def _log_height(metres: Values) -> Values:
    return np.divide(np.log1p(np.clip(metres, 0, 100)), np.float32(LOG_30_METRES))


def _stretch(values: Values, low: Values | np.float32, span: Values | np.float32) -> Values:
    stretched = values - low
    stretched /= span
    return np.clip(stretched, 0, 1, out=stretched)
