"""The parts of a varied town. A point is a complex number: metres east and north of the town's centre."""

import cmath
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import shapely
from numpy.random import Generator

from mmsam_geo.synthetic.varied.palettes import Paint

Outline = Sequence[complex]
Texture = Literal["plain", "tiles", "sheets", "panels", "rough"]


class Quad(NamedTuple):
    """Four corners, anticlockwise. The front runs from `a` to `b`; x is metres along it, and y metres behind it."""

    a: complex
    b: complex
    c: complex
    d: complex

    @property
    def length(self) -> float:
        return (abs(self.b - self.a) + abs(self.c - self.d)) / 2

    @property
    def depth(self) -> float:
        return (abs(self.d - self.a) + abs(self.c - self.b)) / 2

    def at(self, along: float, behind: float) -> complex:
        """The point at these shares of the length and the depth."""
        front, back = self.a + along * (self.b - self.a), self.d + along * (self.c - self.d)
        return front + behind * (back - front)

    def part(self, x0: float, x1: float, y0: float, y1: float) -> "Quad":
        """A piece that is as oblique as the whole."""
        length, depth = self.length, self.depth
        x0, x1, y0, y1 = x0 / length, x1 / length, y0 / depth, y1 / depth
        return Quad(self.at(x0, y0), self.at(x1, y0), self.at(x1, y1), self.at(x0, y1))

    def strip(self, y0: float, y1: float) -> "Quad":
        return self.part(0, self.length, y0, y1)

    def inset(self, margin: float) -> "Quad":
        return self.part(margin, self.length - margin, margin, self.depth - margin)

    def box(self, x: float, y: float, length: float, depth: float, turn: float = 0) -> "Quad":
        """A true rectangle centred on (x, y), turned by `turn` radians from the front."""
        centre = self.at(x / self.length, y / self.depth)
        axis = cmath.rect(0.5, cmath.phase(self.b - self.a) + turn)
        along, behind = axis * length, axis * depth * 1j
        return Quad(centre - along - behind, centre + along - behind, centre + along + behind, centre - along + behind)

    def anywhere(self, rng: Generator, length: float, depth: float, turn: float = 0) -> "Quad":
        """A rectangle at a random place, inside this one if it fits."""
        x = length / 2 + rng.random() * (self.length - length)
        return self.box(x, depth / 2 + rng.random() * (self.depth - depth), length, depth, turn)

    def turned(self, quarters: int = 1) -> "Quad":
        """The same shape with another side as its front."""
        return Quad(*self[quarters:], *self[:quarters])

    def lots(self, rng: Generator, frontage: float, spread: float = 0.15) -> list["Quad"]:
        """Cut across the front into pieces about `frontage` wide."""
        shares = rng.uniform(1 - spread, 1 + spread, max(1, round(self.length / frontage)))
        cuts = [0, *(shares.cumsum() / shares.sum() * self.length).tolist()]
        return [self.part(x0, x1, 0, self.depth) for x0, x1 in pairwise(cuts)]

    def rows(self) -> list["Quad"]:
        """The front and back halves, each facing outwards."""
        return [side.strip(0, self.depth / 2) for side in (self, self.turned(2))]

    def oval(self, corners: int = 24) -> list[complex]:
        angles = np.linspace(0, 2 * np.pi, corners, endpoint=False).tolist()
        return [self.at(0.5 + cmath.cos(angle).real / 2, 0.5 + cmath.sin(angle).real / 2) for angle in angles]


class Patch(NamedTuple):
    """Something flat-topped, `height` above the ground or the roof that it lies on."""

    outline: Outline
    paint: Paint
    height: float = 0


class Wing(NamedTuple):
    """A convex, anticlockwise outline whose roof rises from the sides numbered in `slopes`."""

    outline: Outline
    paint: Paint
    eaves: float
    slopes: Sequence[int] = ()
    pitch: float = 0  # rise over run
    texture: Texture = "plain"
    parapet: float = 0
    rise: float = 6  # above this height over the eaves the roof is nearly flat, as a mansard is


class Structure(NamedTuple):
    """Wings that stand together. Only a building has a `kind` and a `footprint`."""

    wings: Sequence[Wing]
    walls: Paint | None = None
    kind: str = ""
    footprint: shapely.Polygon | None = None


class Crown(NamedTuple):
    centre: complex
    radius: float
    height: float
    paint: Paint
    habit: Literal["leafy", "bare", "palm"] = "leafy"


@dataclass
class Plan:
    land: list[Patch] = field(default_factory=list)  # drawn with ragged edges
    ground: list[Patch] = field(default_factory=list)  # drawn over the land, with sharp edges
    structures: list[Structure] = field(default_factory=list)
    on_roofs: list[Patch] = field(default_factory=list)
    crowns: list[Crown] = field(default_factory=list)

    @property
    def buildings(self) -> list[tuple[str, shapely.Polygon]]:
        return [(each.kind, each.footprint) for each in self.structures if each.kind]
