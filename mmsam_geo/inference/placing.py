"""From prompts on the map to prompts on the grid."""

import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.scene.tiling import to_pixels

LARGEST_BUILDING = 5000.0
"""Metres. The longest halls and terminals are under 2 km."""
MAX_CLICKS = 256


def place(
    grid: GeoBox, coverage: shapely.Geometry, box: NDArray[np.float64], points: NDArray[np.float64], label: str
) -> Prompt | None:
    """The prompt in pixels, cut to the grid, or None if it is outside the data. `box` is NaN where there is none."""
    if len(points) > MAX_CLICKS:
        raise InputError(f"{label}: has {len(points)} points, and the limit is {MAX_CLICKS} for one building.")
    clicks = np.column_stack([to_pixels(grid, points[:, [0, 1, 0, 1]])[:, :2], points[:, 2]])
    corner = np.array([grid.width, grid.height])
    clicks = clicks[((clicks[:, :2] >= 0) & (clicks[:, :2] <= corner)).all(1)]
    if np.isnan(box).any():
        if not clicks[:, 2].any():
            return None
        prompt = Prompt(None, clicks)
        size = prompt.anchor[2:] - prompt.anchor[:2]
    else:
        prompt = Prompt(to_pixels(grid, box).clip(0, np.tile(corner, 2)), clicks)
        size = np.maximum(prompt.anchor[2:] - prompt.anchor[:2], (box[2:] - box[:2]) / grid.affine.a)
    x0, y0, x1, y1 = prompt.anchor
    ground = shapely.multipoints([grid.affine @ (x0, y0), grid.affine @ (x1, y1)]).envelope
    if (prompt.box is not None and not (x1 > x0 and y1 > y0)) or not coverage.intersects(ground):
        return None
    if (metres := size.max() * grid.affine.a) > LARGEST_BUILDING:
        raise InputError(
            f"{label}: spans {metres / 1000:,.1f} km, and the limit for one building is "
            f"{LARGEST_BUILDING / 1000:g} km. Give one prompt for each building, or search a region with --area."
        )
    return prompt
