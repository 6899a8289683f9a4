"""The plan painted onto a fine grid: the truth that every sensor samples."""

from dataclasses import dataclass

import numpy as np
from affine import Affine
from numpy.random import Generator
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from PIL import Image

from mmsam_geo.synthetic.materials import CODES, MATERIALS, pick_colour
from mmsam_geo.synthetic.shapes import Plan, Solid, Tree

PIXEL = 0.2
CRS, WEST, NORTH = "EPSG:32631", 690_000, 4_850_000

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Survey:
    """The conditions under which the town is recorded. The defaults are the plain town's."""

    sun_azimuths: tuple[float, float] = (125, 235)  # degrees clockwise from north
    sun_elevations: tuple[float, float] = (42, 62)
    lean: complex = 0j  # how far east and north a point moves in the photo, for each metre of its height
    texture: float = 1  # the strength of stains and grain
    pulses: float = 10  # of the laser, for each square metre
    gaps: float = 0  # the share of pulses that pass clean through a tall crown
    coloured: bool = True  # whether the point cloud carries the photo's colours
    channels: tuple[int, ...] = (1550, 1064, 532)  # of the multispectral laser, in nanometres
    channel_pulses: float = 5


class World:
    """Arrays of (rows, columns) on `grid`; `colour` has three bands before those."""

    def __init__(self, size: float, rng: Generator, survey: Survey) -> None:
        side, self.survey = round(size / PIXEL), survey
        self._rng, self._shape = rng, (side, side)
        self._east = ((np.arange(side) + 0.5 - side / 2) * PIXEL).astype(np.float32)
        self.grid = GeoBox(self._shape, Affine(PIXEL, 0, WEST, 0, -PIXEL, NORTH), CRS)
        self.centre = WEST + side * PIXEL / 2, NORTH - side * PIXEL / 2
        self.sun_azimuth, self.sun_elevation = np.radians(
            [rng.uniform(*survey.sun_azimuths), rng.uniform(*survey.sun_elevations)]
        )

        tilt = rng.uniform(0.02, 0.05, 2) * rng.choice([-1, 1], 2)
        slope = tilt[0] * self._east + tilt[1] * self._east[:, None]
        self.terrain = (rng.uniform(80, 300) + slope + 0.7 * self.noise(70)).astype(np.float32)
        self.height = np.zeros(self._shape, np.float32)  # above the terrain
        self.under_leaves = np.zeros(self._shape, np.float32)  # the height without trees and hedges
        self.sunlight = np.ones(self._shape, np.float32)  # by the surface's tilt; 1 where it is level
        self.material = np.full(self._shape, CODES["grass"], np.uint8)
        self.colour = np.tile(pick_colour("grass", rng)[:, None, None], (1, side, side))

    def noise(self, metres: float) -> NDArray[np.float32]:
        """Smooth noise of about unit strength, with features of this size."""
        side = int(self._shape[0] * PIXEL / metres) + 2
        coarse = Image.fromarray(self._rng.standard_normal((side, side), np.float32))
        return np.asarray(coarse.resize(self._shape, Image.Resampling.BICUBIC))

    def pixels_in(self, west: float, south: float, east: float, north: float) -> tuple[Window, NDArray, NDArray]:
        """The pixels in these bounds, and their x and y."""
        columns = slice(*np.searchsorted(self._east, [west - PIXEL, east + PIXEL]))
        rows = slice(*np.searchsorted(self._east, [-north - PIXEL, -south + PIXEL]))
        return (rows, columns), self._east[None, columns], -self._east[rows, None]

    def sunlight_on(self, top: NDArray) -> NDArray:
        southward, eastward = np.gradient(top, PIXEL)
        sunward = eastward * np.sin(self.sun_azimuth) - southward * np.cos(self.sun_azimuth)
        return ((1 - sunward / np.tan(self.sun_elevation)) / np.sqrt(1 + eastward**2 + southward**2)).clip(0)


class PlainWorld(World):
    def __init__(self, plan: Plan, size: float, rng: Generator) -> None:
        super().__init__(size, rng, Survey())
        self.plan = plan
        self._foliage = 0.75 * self.noise(1.3) + 0.45 * self.noise(0.5)
        for solid in plan.solids:
            self._paint_solid(solid)
        for tree in plan.trees:
            self._paint_tree(tree)
        self._weather()

    def _paint_solid(self, solid: Solid) -> None:
        base = solid.base
        patch, x, y = self.pixels_in(*base.polygon.bounds)
        if min(x.size, y.size) < 2:
            return
        x, y = x - float(base.x), y - float(base.y)
        cos, sin = float(np.cos(base.angle)), float(np.sin(base.angle))
        along, across = x * cos + y * sin, y * cos - x * sin
        from_side = float(base.width) / 2 - np.abs(across)
        inset = np.minimum(from_side, float(base.length) / 2 - np.abs(along))
        if solid.roof == "round":
            inset = base.width / 2 - np.hypot(x, y)
        top, tone = np.full(inset.shape, solid.eaves, np.float32), np.ones(inset.shape, np.float32)
        if solid.roof == "ragged":
            reach = np.hypot(along / base.length, across / base.width) / self._lobes(np.arctan2(across, along), 0.12)
            inset = np.minimum(inset, (0.4 - reach) * base.width)
        elif solid.roof == "lean-to":
            top = top + solid.pitch * (across + base.width / 2)
        elif solid.material == "leaves":
            inset, top = inset + 0.15 * self._foliage[patch], top + 0.15 * self._foliage[patch]
        elif solid.roof != "flat":
            top = top + solid.pitch * (from_side if solid.roof == "gabled" else inset)
            down_slope = along if solid.roof == "gabled" else np.where(from_side <= inset, along, across)
            tone += 0.025 * np.sin(down_slope * 7) + 0.14 * (from_side > base.width / 2 - PIXEL)  # courses, ridge
        elif solid.material == "felt":
            tone += 0.2 * (inset < 0.35)  # coping
        for spacing, distance in zip(solid.ribs, (along, across), strict=True):
            if spacing:
                tone *= 1 + 0.12 * np.tanh(2 + 3 * np.sin(2 * np.pi * distance / spacing))
        self._paint(patch, inset, top, solid.material, solid.colour[:, None, None] * tone)

    def _paint_tree(self, tree: Tree) -> None:
        reach = 1.3 * tree.radius + 0.5
        patch, x, y = self.pixels_in(tree.x - reach, tree.y - reach, tree.x + reach, tree.y + reach)
        if min(x.size, y.size) < 2:
            return
        foliage = self._foliage[patch] * (0.3 if tree.dense else self.survey.texture)
        lobes = self._lobes(np.arctan2(y - tree.y, x - tree.x), 0.06)
        inset = tree.radius * lobes + 0.25 * foliage - np.hypot(x - tree.x, y - tree.y)
        dome = np.sqrt(1 - (1 - (inset / tree.radius).clip(0, 1)) ** 2)
        top = tree.height * (0.6 + 0.4 * dome) + 0.3 * foliage
        self._paint(patch, inset, top, "leaves", pick_colour("leaves", self._rng)[:, None, None] * (1 + 0.1 * foliage))

    def _lobes(self, bearing: NDArray, strength: float) -> NDArray:
        """A factor near 1 that makes a circle irregular."""
        return 1 + np.sum([strength * np.sin(n * bearing + self._rng.uniform(0, 7)) for n in (2, 3, 5)], 0)

    def _paint(self, patch: Window, inset: NDArray, top: NDArray, material: str, colour: NDArray) -> None:
        """Paint what is not hidden by something higher. `inset` is the distance inside the outline."""
        cover = (inset / PIXEL + 0.5).clip(0, 1) * (top >= self.height[patch])
        self.colour[:, *patch] += cover * (colour - self.colour[:, *patch])
        inside = cover >= 0.5
        self.material[patch][inside] = CODES[material]
        if top.any():
            self.sunlight[patch] += cover * (self.sunlight_on(top) - self.sunlight[patch])
            self.height[patch][inside] = top[inside]
            if material != "leaves":
                self.under_leaves[patch][inside] = top[inside]

    def _weather(self) -> None:
        """Dry patches in the grass, stains, and each material's grain."""
        stains = 0.6 * self.noise(9) + 0.5 * self.noise(2.5) + 0.3 * self._foliage
        dryness = (0.2 + 0.3 * stains).clip(0, 0.9) * (self.material == CODES["grass"])
        self.colour += dryness * (pick_colour("soil", self._rng)[:, None, None] - self.colour)
        grain = np.array([kind.grain for kind in MATERIALS.values()], np.float32)[self.material]
        mottle = grain * (self.noise(0.25) + 0.5 * self.noise(1.7)) + 0.02 * self.survey.texture * stains
        self.colour *= 1 + self.survey.texture * mottle
        self.colour.clip(0.01, 1, out=self.colour)
