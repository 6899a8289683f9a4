"""A varied town's plan painted onto the grid: the ground and the roofs, and a layer of tree crowns above them."""

import cmath
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from mmsam_geo.synthetic.materials import CODES, MATERIALS
from mmsam_geo.synthetic.varied.palettes import pick_paint
from mmsam_geo.synthetic.varied.plan import Crown, Outline, Patch, Plan, Wing
from mmsam_geo.synthetic.world import PIXEL, Survey, Window, World

GRAIN = np.array([material.grain for material in MATERIALS.values()], np.float32)
IS_NATURAL = np.array([name in ("grass", "soil", "sand") for name in MATERIALS], np.float32)


class VariedWorld(World):
    """`solid_colour` and `solid_sunlight` are as they would be without trees, and `opacity` is the crowns'."""

    def __init__(self, plan: Plan, size: float, rng: Generator, survey: Survey) -> None:
        super().__init__(size, rng, survey)
        self.plan = plan
        self._fine, self._small, self._medium = self.noise(0.35), self.noise(1.1), self.noise(3.2)
        self._stains = 0.6 * self.noise(11) + 0.5 * self._medium + 0.35 * self._small
        self._paint_ground()
        self._roof_height = np.zeros_like(self.height)
        for structure in plan.structures:
            for wing in structure.wings:
                self._paint_wing(wing)
        self._paint_on_roofs()
        grain = 0.015 + 0.6 * GRAIN[self.material]
        self.colour *= 1 + survey.texture * (grain * (self._fine + 0.6 * self._small))
        self.under_leaves = np.where(self.material == CODES["leaves"], 0, self.height)
        self.solid_colour, self.solid_sunlight = self.colour.clip(0.01, 1), self.sunlight
        self.solid_height = self.height
        self._paint_crowns()

    def window(self, outline: Outline) -> tuple[Window, NDArray, NDArray]:
        """The pixels around an outline, and their x and y."""
        x, y = [point.real for point in outline], [point.imag for point in outline]
        return self.pixels_in(min(x), min(y), max(x), max(y))

    def _on_grid(self, point: complex) -> tuple[float, float]:
        middle = len(self.height) / 2
        return middle + point.real / PIXEL, middle - point.imag / PIXEL

    def _numbered(self, patches: Sequence[Patch], first: int) -> NDArray[np.int32]:
        """The number of the last patch on each pixel, counting from `first`, or 0."""
        image = Image.new("I", self.height.shape)
        draw = ImageDraw.Draw(image)
        for number, patch in enumerate(patches, first):
            draw.polygon([self._on_grid(point) for point in patch.outline], number)
        return np.asarray(image)

    def _paint_ground(self) -> None:
        land, side = self.plan.land, len(self.height)
        steps = np.arange(side, dtype=np.int32)
        rows = (steps[:, None] + (2.5 * self._medium + 1.2 * self._small).astype(np.int32)).clip(0, side - 1)
        columns = (steps + (2.5 * self._medium.T + 1.2 * self._fine).astype(np.int32)).clip(0, side - 1)
        ragged = self._numbered(land, 0).take(rows * side + columns)
        numbers = np.maximum(ragged, self._numbered(self.plan.ground, len(land))).astype(np.intp)
        self.colour, self.material, self.height = _look_up(land + self.plan.ground, numbers)
        natural = IS_NATURAL[self.material]
        worn = (self._rng.uniform(0, 0.25) + 0.3 * self._stains[::-1]).clip(0, 0.8) * (0.15 + 0.85 * natural)
        soil = 0.5 * pick_paint("soil", self._rng).colour + 0.45 * land[0].paint.colour
        self.colour += worn * (soil[:, None, None] - self.colour)
        self.colour *= 1 + (0.03 + 0.025 * natural) * self.survey.texture * self._stains
        hedges = self.material == CODES["leaves"]
        self.height[hedges] *= (1 + 0.12 * self._small[hedges]).clip(0.5)

    def _paint_wing(self, wing: Wing) -> None:
        window, x, y = self.window(wing.outline)
        if min(x.size, y.size) < 2:
            return
        rng, corners = self._rng, np.array(wing.outline, np.complex64)
        sides = np.roll(corners, -1) - corners
        sides /= np.abs(sides)
        east, north, start = sides.real[:, None, None], sides.imag[:, None, None], corners[:, None, None]
        distances = (y - start.imag) * east - (x - start.real) * north  # from each side, inwards
        inset, stains = distances.min(0), self._stains[window]
        if wing.slopes:
            slopes = list(wing.slopes)
            facet, run = distances[slopes].argmin(0), distances[slopes].min(0)
            along = x * sides.real[slopes][facet] + y * sides.imag[slopes][facet]
            rise = wing.pitch * run
            top = wing.eaves + np.minimum(rise, wing.rise + 0.1 * (rise - wing.rise)).clip(0)
            facing = (1j * sides[slopes] * cmath.rect(1, self.sun_azimuth - np.pi / 2)).real
            lit = ((1 - wing.pitch * facing / np.tan(self.sun_elevation)) / np.hypot(1, wing.pitch)).clip(0, 1.35)
            sunlight = np.where(rise > wing.rise, 1, lit.astype(np.float32)[facet])
            tone = (1 + 0.03 * rng.standard_normal(len(slopes), np.float32))[facet]
            if 1 < len(slopes) <= 4 and wing.texture != "rough":  # ridges and hips
                tone += rng.uniform(-0.05, 0.2) * ((distances[slopes] < run + 0.28).sum(0) > 1)
        else:
            along, run = x * east[0] + y * north[0], distances[0]
            rim = inset < 0.35
            top = np.float32(wing.eaves) + np.float32(wing.parapet) * rim
            sunlight, tone = np.ones_like(inset), 1 + np.float32(rng.uniform(0, 0.3) * bool(wing.parapet)) * rim
        if wing.texture == "rough":
            inset = inset + 0.25 * stains
            top = (top + 0.15 * self._small[window]).clip(0.05)
            sunlight = 0.5 * sunlight + 0.5 * self.sunlight_on(top + 0.3 * stains)
        colour = wing.paint.colour[:, None, None] * (tone + rng.uniform(0.01, 0.07) * stains)
        colour = _textured(colour, wing, along, run, stains, rng)
        cover = (inset / PIXEL + 0.5).clip(0, 1) * (top >= self._roof_height[window])
        self.colour[:, *window] += cover * (colour - self.colour[:, *window])
        self.sunlight[window] += cover * (sunlight - self.sunlight[window])
        inside = cover >= 0.5
        self.material[window][inside] = wing.paint.material
        self.height[window][inside] = self._roof_height[window][inside] = top[inside]

    def _paint_on_roofs(self) -> None:
        if self.plan.on_roofs:
            numbers = self._numbered(self.plan.on_roofs, 1)
            at = (numbers > 0) & (self._roof_height > 0)
            self.colour[:, at], self.material[at], rise = _look_up(self.plan.on_roofs, numbers[at] - 1)
            self.height[at] += rise

    def _paint_crowns(self) -> None:
        """Sets `crown_height`, `crown_colour` and `opacity`, and adds the crowns to what the sensors sample."""
        self.crown_height, self.opacity = np.zeros_like(self.height), np.zeros_like(self.height)
        self.crown_colour = np.zeros_like(self.colour)
        # Folded noise has round tops and sharp creases, as clumps of leaves do.
        clumps = 0.9 * np.abs(self.noise(2.6)) + 0.55 * np.abs(self._small) + 0.2 * self._fine - 0.95
        branches = Image.new("L", self.height.shape)
        for crown in self.plan.crowns:
            self._paint_crown(crown, clumps)
            if crown.habit == "bare":
                self._draw_branches(ImageDraw.Draw(branches), crown)
        self.opacity = np.maximum(self.opacity, np.asarray(branches) / np.float32(255) * (self.crown_height > 0))
        self.opacity *= self.crown_height > self.height
        self.crown_sunlight = 0.35 + 0.65 * self.sunlight_on(self.crown_height).astype(np.float32).clip(0, 1.5)
        dense = self.opacity > (0.45 + 0.2 * self._fine).clip(0.1, 0.9)
        self.colour = self.solid_colour + self.opacity * (self.crown_colour - self.solid_colour)
        self.height = np.where(dense, self.crown_height, self.height)
        self.sunlight = np.where(dense, self.crown_sunlight, self.sunlight)
        self.material[dense] = CODES["leaves"]

    def _paint_crown(self, crown: Crown, all_clumps: NDArray) -> None:
        reach = (1.25 * crown.radius + 0.5) * (1 + 1j)
        window, x, y = self.window([crown.centre - reach, crown.centre + reach])
        if min(x.size, y.size) < 2:
            return
        rng, clumps = self._rng, all_clumps[window]
        x, y, stretch = x - crown.centre.real, y - crown.centre.imag, rng.uniform(0.87, 1.15)
        radius, roughness = crown.radius, min(1, crown.radius / 4)
        distance = np.sqrt((x * stretch) ** 2 + (y / stretch) ** 2)
        if crown.habit == "palm":
            inset = radius * (0.75 + 0.3 * np.sin(11 * np.arctan2(y, x) + rng.uniform(0, 6))) - distance
        else:
            inset = radius + roughness * clumps - distance
        dome = np.sqrt(1 - (1 - (inset / radius).clip(0, 1)) ** 2)
        top = crown.height * (0.62 + 0.38 * dome) + 0.7 * roughness * clumps
        if crown.habit == "bare":
            opacity = (inset / 1.5).clip(0, 1) * (rng.uniform(0.2, 0.5) + 0.12 * self._fine[window]).clip(0, 1)
        else:  # gaps open in the creases, most of all near the rim
            opacity = (inset * 3).clip(0, 1) * (3 * (clumps + rng.uniform(0.5, 0.9) + 0.6 * dome)).clip(0, 1)
        above = (opacity > 0) & (top > self.crown_height[window])
        np.copyto(self.crown_height[window], top, where=above)
        np.copyto(self.crown_colour[:, *window], crown.paint.colour[:, None, None] * (1 + 0.2 * clumps), where=above)
        np.maximum(self.opacity[window], opacity, out=self.opacity[window])

    def _draw_branches(self, draw: ImageDraw.ImageDraw, crown: Crown) -> None:
        for bearing, *bends in self._rng.uniform(-1, 1, (8, 4)).tolist():
            fork = crown.centre + cmath.rect(crown.radius * 0.45, bearing * np.pi)
            draw.line([self._on_grid(crown.centre), self._on_grid(fork)], 210, 2)
            for bend in bends:
                tip = fork + cmath.rect(crown.radius * 0.55, bearing * np.pi + bend)
                draw.line([self._on_grid(fork), self._on_grid(tip)], 170)


def _look_up(patches: Sequence[Patch], numbers: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The colour, material and height of the patches with these numbers."""
    colours = np.array([patch.paint.colour for patch in patches], np.float32).T
    materials = np.array([patch.paint.material for patch in patches], np.uint8)
    heights = np.array([patch.height for patch in patches], np.float32)
    return colours.take(numbers, 1), materials.take(numbers), heights.take(numbers)


def _textured(colour: NDArray, wing: Wing, along: NDArray, run: NDArray, stains: NDArray, rng: Generator) -> NDArray:
    """Add a covering's pattern and wear. `along` is metres along the eaves, and `run` metres up the slope."""
    random = rng.standard_normal(64, np.float32)

    def pieces(width: float, length: float) -> NDArray:
        return random[(np.floor(along / width) * 5 + np.floor(run / length) * 17).astype(np.intp) & 63]

    if wing.texture == "panels":
        return colour * (1 + 0.5 * ((along % 1.1 < 0.2) | (run % 1.8 < 0.2)))
    if wing.texture == "tiles":
        streaks, repairs = pieces(0.35, 99), pieces(rng.uniform(2, 5), rng.uniform(2, 5))
        return colour * (1 + rng.uniform(0.005, 0.05) * streaks + rng.uniform(-0.12, 0.16) * (repairs > 1.3))
    if wing.texture == "sheets":
        sheets, age = pieces(rng.uniform(0.8, 2), rng.uniform(2.5, 6)), rng.random() ** 2
        rust = (age * (0.3 * sheets + 0.35 * stains + 0.15)).clip(0, 0.8)
        colour = colour * (1 + 0.08 * age * sheets + 0.03 * np.sin(along * rng.uniform(3, 9)))
        return colour + rust * (np.array([0.46, 0.32, 0.24], np.float32)[:, None, None] - colour)
    return colour * (1 + rng.uniform(0, 0.045) * pieces(rng.uniform(1, 9), rng.uniform(3, 14)))
