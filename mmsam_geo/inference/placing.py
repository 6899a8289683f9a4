"""From prompts on the map to prompts on the grid, and the tiles that serve them."""

from dataclasses import dataclass, field, fields, replace

import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.prompts import Prompts
from mmsam_geo.scene.tiles import Tile, plan_tiles
from mmsam_geo.scene.tiling import to_pixels

LARGEST_BUILDING = 5000.0
"""Metres. The longest halls and terminals are under 2 km."""
MAX_CLICKS = 256
BOX_LIKE = 0.97
"""A shape that fills this share of its bounds is a box, perhaps one drawn north-up in another CRS."""


@dataclass(frozen=True)
class ShapedPrompt(Prompt):
    """A turned box or an old footprint. The decoder is shown its smallest box, and the outline is clipped to it."""

    shape: shapely.Geometry = field(kw_only=True)
    """In the grid's CRS."""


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


def with_shape(grid: GeoBox, coverage: shapely.Geometry, prompt: Prompt, shape: shapely.Geometry | None) -> Prompt:
    """The prompt with the valid polygon that its box came from, if that says more than the box does."""
    if shape is None or prompt.box is None or not 0 < shape.area < BOX_LIKE * shape.envelope.area:
        return prompt
    if not coverage.contains(shape) and (seen := shape & coverage).area:
        # The part beyond the data would draw the outline away from the part of the roof that is there.
        shape, prompt = seen, replace(prompt, box=to_pixels(grid, np.array(seen.bounds)))
    return ShapedPrompt(**{own.name: getattr(prompt, own.name) for own in fields(prompt)}, shape=shape)


def ground_of(prompts: Prompts) -> NDArray[np.object_]:
    """The rectangle round each prompt's box and included points, or None where it has neither."""
    bounds = prompts.boxes.copy()
    for row, points in enumerate(prompts.points):
        if len(points) and len(included := points[points[:, 2] > 0, :2]):
            bounds[row] = *np.fmin(bounds[row, :2], included.min(0)), *np.fmax(bounds[row, 2:], included.max(0))
    return shapely.envelope(shapely.box(*bounds.T))


def tile_prompts(
    grid: GeoBox, coverage: shapely.Geometry, prompts: Prompts, rows: NDArray[np.intp], label: str
) -> list[tuple[Tile, dict[int, Prompt]]]:
    """Tiles for the prompts in `rows`, each with those that it serves, by row. Prompts outside the data get none."""
    pixels = to_pixels(grid, prompts.boxes)
    extents = pixels.copy()
    plain = _are_plain(grid, coverage, prompts, pixels)
    placed = {}
    for row in rows.tolist():
        if plain[row]:
            placed[row] = Prompt(pixels[row], prompts.points[row])
        elif prompt := place(grid, coverage, prompts.boxes[row], prompts.points[row], f"{label}, row {row + 1}"):
            placed[row], extents[row] = prompt, prompt.extent
    kept = np.fromiter(placed, np.intp)
    if len(prompts.shapes):
        placed = {row: with_shape(grid, coverage, prompt, prompts.shapes[row]) for row, prompt in placed.items()}
    return [(tile, {row: placed[row] for row in kept[members].tolist()}) for tile, members in plan_tiles(extents[kept])]


def _are_plain(grid: GeoBox, coverage: shapely.Geometry, prompts: Prompts, pixels: NDArray) -> NDArray[np.bool_]:
    """Which are boxes alone that `place`, which takes a hundred times as long, would leave as they are."""
    low, high = pixels[:, :2], pixels[:, 2:]
    fits = (low >= 0) & (high <= grid.shape.xy) & (high > low) & ((high - low) * grid.affine.a <= LARGEST_BUILDING)
    alone = np.array([not len(points) for points in prompts.points], bool)
    shapely.prepare(coverage)
    return fits.all(1) & alone & shapely.intersects(coverage, shapely.box(*prompts.boxes.T))
