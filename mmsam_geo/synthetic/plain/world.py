"""The plain town's plan painted onto the grid."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmsam_geo.synthetic.materials import CODES, MATERIALS, pick_colour
from mmsam_geo.synthetic.plain.plan import Plan, Solid, Tree
from mmsam_geo.synthetic.world import PIXEL, Survey, Window, World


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
        window, x, y = self.pixels_in(*base.polygon.bounds)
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
        if solid.material == "leaves":
            inset, top = inset + 0.15 * self._foliage[window], top + 0.15 * self._foliage[window]
        elif solid.roof != "flat":
            top = top + solid.pitch * (from_side if solid.roof == "gabled" else inset)
            down_slope = along if solid.roof == "gabled" else np.where(from_side <= inset, along, across)
            tone += 0.025 * np.sin(down_slope * 7) + 0.14 * (from_side > base.width / 2 - PIXEL)  # courses, ridge
        elif solid.material == "felt":
            tone += 0.2 * (inset < 0.35)  # coping
        self._paint(window, inset, top, solid.material, solid.colour[:, None, None] * tone)

    def _paint_tree(self, tree: Tree) -> None:
        reach = 1.3 * tree.radius + 0.5
        window, x, y = self.pixels_in(tree.x - reach, tree.y - reach, tree.x + reach, tree.y + reach)
        if min(x.size, y.size) < 2:
            return
        foliage = self._foliage[window]
        lobes = self._lobes(np.arctan2(y - tree.y, x - tree.x), 0.06)
        inset = tree.radius * lobes + 0.25 * foliage - np.hypot(x - tree.x, y - tree.y)
        dome = np.sqrt(1 - (1 - (inset / tree.radius).clip(0, 1)) ** 2)
        top = tree.height * (0.6 + 0.4 * dome) + 0.3 * foliage
        self._paint(window, inset, top, "leaves", pick_colour("leaves", self._rng)[:, None, None] * (1 + 0.1 * foliage))

    def _lobes(self, bearing: NDArray, strength: float) -> NDArray:
        """A factor near 1 that makes a circle irregular."""
        return 1 + np.sum([strength * np.sin(n * bearing + self._rng.uniform(0, 7)) for n in (2, 3, 5)], 0)

    def _paint(self, window: Window, inset: NDArray, top: NDArray, material: str, colour: NDArray) -> None:
        """Paint what is not hidden by something higher. `inset` is the distance inside the outline."""
        cover = (inset / PIXEL + 0.5).clip(0, 1) * (top >= self.height[window])
        self.colour[:, *window] += cover * (colour - self.colour[:, *window])
        inside = cover >= 0.5
        self.material[window][inside] = CODES[material]
        if top.any():
            self.sunlight[window] += cover * (self.sunlight_on(top) - self.sunlight[window])
            self.height[window][inside] = top[inside]
            if material != "leaves":
                self.under_leaves[window][inside] = top[inside]

    def _weather(self) -> None:
        """Dry patches in the grass, stains, and each material's grain."""
        stains = 0.6 * self.noise(9) + 0.5 * self.noise(2.5) + 0.3 * self._foliage
        dryness = (0.2 + 0.3 * stains).clip(0, 0.9) * (self.material == CODES["grass"])
        self.colour += dryness * (pick_colour("soil", self._rng)[:, None, None] - self.colour)
        grain = np.array([kind.grain for kind in MATERIALS.values()], np.float32)[self.material]
        mottle = grain * (self.noise(0.25) + 0.5 * self.noise(1.7)) + 0.02 * stains
        self.colour *= 1 + mottle
        self.colour.clip(0.01, 1, out=self.colour)
