"""From traced outlines to footprints."""

from collections.abc import Sequence

import shapely

Shape = shapely.MultiPolygon | None


def finish(shapes: Sequence[Shape], scores: Sequence[float], resolution: float) -> list[Shape]:
    """Simple shapes, in metres, in the same order. `resolution` is the size of the pixels that they were traced on."""
    simple = (shape and shape.simplify(resolution) for shape in shapes)
    return [shape and shapely.multipolygons(shapely.get_parts(shape)) for shape in simple]
