"""From traced outlines to footprints."""

from collections.abc import Sequence
from typing import TypeAlias

import shapely

from mmsam_geo.polygons.overlaps import separate
from mmsam_geo.polygons.regular import regularise

__all__ = ["Shape", "finish", "regularise", "separate"]

Shape: TypeAlias = shapely.MultiPolygon | None


def finish(shapes: Sequence[Shape], scores: Sequence[float], resolution: float) -> list[Shape]:
    """Footprints in metres, in the same order. `resolution` is the size of the pixels that they were traced on."""
    return separate([regularise(shape, resolution) for shape in shapes], scores)
