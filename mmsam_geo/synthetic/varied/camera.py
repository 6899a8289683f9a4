"""A varied town as a camera sees it from off the vertical.

A low building keeps its roof on its footprint, where a mapper would trace it, and its walls show beside it. A tower
keeps its foot there, and its roof moves.
"""

import cmath
from pathlib import Path

import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from mmsam_geo.synthetic.light import in_shadow
from mmsam_geo.synthetic.rasters import write_raster
from mmsam_geo.synthetic.varied.palettes import Paint
from mmsam_geo.synthetic.varied.plan import Structure, Wing
from mmsam_geo.synthetic.varied.world import VariedWorld
from mmsam_geo.synthetic.world import PIXEL

TOWER = 25  # metres to the eaves, above which the roof moves
STOREY = 3


def rgb(world: VariedWorld, folder: Path, rng: Generator) -> Path:
    """An 8-bit photo at 0.2 m."""
    view = View(world, rng)
    opacity = world.opacity * (world.crown_height > view.height)
    # In the photo's frame, high things have already moved by the lean, so their shadows fall that much less far.
    shadow = -cmath.rect(1 / np.tan(world.sun_elevation), np.pi / 2 - world.sun_azimuth) - view.lean
    sun = np.pi / 2 - cmath.phase(-shadow), np.arctan2(1, max(abs(shadow), 0.05))
    lit = (view.is_wall | ~in_shadow(view.height, *sun)) * (1 - _tree_shade(world, view.height, shadow))
    tops = np.where(opacity > 0.75, world.crown_height, view.height)
    crown_lit = 1 - in_shadow(tops, *sun) * opacity * np.float32(0.8)
    sky = (rng.uniform(0.25, 0.48) * np.array([1, 1.08, rng.uniform(1.15, 1.4)])).astype(np.float32)[:, None, None]
    walled_in = (ndimage.uniform_filter(view.height, 13) - view.height).clip(0, 3) / 3
    image = view.colour * (sky * (1 - 0.3 * walled_in) + (1 - sky) * (_soft(lit) * view.sunlight))
    image += opacity * (world.crown_colour * (sky + (1 - sky) * (crown_lit * world.crown_sunlight)) - image)
    image = _soft(image) * (255 * rng.uniform(0.95, 1.1)) + rng.uniform(2, 12)
    return write_raster(folder / "rgb.tif", image.clip(1, 255).astype(np.uint8), world.grid)


def canopy(world: VariedWorld, folder: Path, rng: Generator) -> Path:
    """1 where a crown hides most of the ground or roof in the photo, and otherwise 0."""
    hidden = ndimage.uniform_filter(world.opacity * (world.crown_height > View(world, rng).height), 5) > 0.6
    return write_raster(folder / "canopy.tif", hidden[None].astype(np.uint8), world.grid)


class View:
    """The ground, roofs and walls in the photo's frame, before trees and shadows."""

    def __init__(self, world: VariedWorld, rng: Generator) -> None:
        self.world, self.rng, self.lean = world, rng, world.survey.lean
        self.colour, self.sunlight = world.solid_colour.copy(), world.solid_sunlight.copy()
        self.height, self.is_wall = world.solid_height.copy(), np.zeros(world.height.shape, bool)
        for structure in world.plan.structures if self.lean else ():
            if structure.walls:
                eaves = structure.wings[0].eaves
                shift = self._move_roof(structure, self.lean * eaves) if eaves > TOWER else 0j
                windows = rng.uniform(2.2, 4), rng.uniform(0.35, 0.85) * (structure.kind not in ("round", "warehouse"))
                for wing in structure.wings:
                    self._draw_walls(wing, structure.walls, shift, *windows)

    def _move_roof(self, tower: Structure, shift: complex) -> complex:
        """Move it by the nearest whole pixels, and return that shift."""
        world, down, right = self.world, round(-shift.imag / PIXEL), round(shift.real / PIXEL)
        window, x, y = world.window([point for wing in tower.wings for point in wing.outline])
        roof = np.argwhere(shapely.contains_xy(tower.footprint, x, y)) + np.array([window[0].start, window[1].start])
        self.height[*roof.T] = 0
        moved = roof + np.array([down, right])
        within = ((moved >= 0) & (moved < len(self.height))).all(1)
        source, target = tuple(roof[within].T), tuple(moved[within].T)
        self.colour[:, *target], self.height[target] = world.solid_colour[:, *source], world.solid_height[source]
        self.sunlight[target], self.is_wall[target] = world.solid_sunlight[source], False
        return complex(right, -down) * PIXEL

    def _draw_walls(self, wing: Wing, paint: Paint, shift: complex, bay: float, glazed: float) -> None:
        """The walls that face the camera, with a window `glazed` of each `bay` wide on each storey."""
        world, corners, drop = self.world, [point + shift for point in wing.outline], -self.lean * wing.eaves
        for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
            side = end - start
            area = (side.conjugate() * drop).imag  # negative where the wall shows
            if area > -0.1 * abs(side):
                continue
            window, x, y = world.window([start, end, start + drop, end + drop])
            x, y = x - start.real, y - start.imag
            along, down = (x * drop.imag - y * drop.real) / area, (y * side.real - x * side.imag) / area
            height = wing.eaves * (1 - down)
            shows = (along >= 0) & (along <= 1) & (down > 0) & (down <= 1) & (height >= self.height[window])
            height = height[shows]
            glass = (along[shows] * abs(side) / bay % 1 < glazed) & (height / STOREY % 1 > 0.5)
            facing = (-1j * side / abs(side) * cmath.rect(1, world.sun_azimuth - np.pi / 2)).real
            self.colour[:, *window][:, shows] = paint.colour[:, None] * np.where(glass, 0.45, 0.95)
            self.sunlight[window][shows] = np.clip(facing / np.tan(world.sun_elevation), 0.1, 1.05)
            self.height[window][shows], self.is_wall[window][shows] = height, True


def _tree_shade(world: VariedWorld, height: NDArray, shadow: complex) -> NDArray[np.float32]:
    """The share of sunlight that crowns take from a surface. `shadow` is where a point 1 m high casts its own."""
    side = len(height)

    def landing(rows: NDArray, columns: NDArray, heights: NDArray) -> NDArray:
        rows = (rows - heights * (shadow.imag / PIXEL)).astype(np.int32).clip(0, side - 1)
        return rows * side + (columns + heights * (shadow.real / PIXEL)).astype(np.int32).clip(0, side - 1)

    crowns = np.flatnonzero(world.opacity > 0.05)
    rows, columns = np.array(np.divmod(crowns, side), np.float32)
    tops, opacity = world.crown_height.take(crowns), world.opacity.take(crowns)
    shade, caster = np.zeros((2, side * side), np.float32)
    for level in (0.55, 0.75, 0.95):
        at = landing(rows, columns, level * tops)
        shade[at], caster[at] = np.maximum(shade[at], opacity), level * tops
    steps = np.arange(side, dtype=np.float32)
    at = landing(steps[:, None], steps, height)
    return (1.25 * _soft(shade.take(at) * (caster.take(at) > height))).clip(0, 1)


def _soft(image: NDArray) -> NDArray[np.float32]:
    """Blurred by about half a pixel."""
    image = image.astype(np.float32)
    image[..., 1:-1] = 0.66 * image[..., 1:-1] + 0.17 * (image[..., 2:] + image[..., :-2])
    image[..., 1:-1, :] = 0.66 * image[..., 1:-1, :] + 0.17 * (image[..., 2:, :] + image[..., :-2, :])
    return image
