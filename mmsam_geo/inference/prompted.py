"""Many prompts at once, from the map onto the grid and into tiles."""

import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.inference.placing import LARGEST_BUILDING, place
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.prompts import Prompts
from mmsam_geo.scene.tiles import Tile, plan_tiles
from mmsam_geo.scene.tiling import to_pixels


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
    return [(tile, {row: placed[row] for row in kept[members].tolist()}) for tile, members in plan_tiles(extents[kept])]


def _are_plain(grid: GeoBox, coverage: shapely.Geometry, prompts: Prompts, pixels: NDArray) -> NDArray[np.bool_]:
    """Which are boxes alone that `place`, which takes a hundred times as long, would leave as they are."""
    low, high = pixels[:, :2], pixels[:, 2:]
    fits = (low >= 0) & (high <= grid.shape.xy) & (high > low) & ((high - low) * grid.affine.a <= LARGEST_BUILDING)
    alone = np.array([not len(points) for points in prompts.points], bool)
    shapely.prepare(coverage)
    return fits.all(1) & alone & shapely.intersects(coverage, shapely.box(*prompts.boxes.T))
