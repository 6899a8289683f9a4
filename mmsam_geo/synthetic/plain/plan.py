"""The parts that the plain town is drawn from, in metres from its centre."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray

Roof = Literal["flat", "gabled", "hipped", "round"]  # a round roof is a cone on a disc


@dataclass(frozen=True)
class Rectangle:
    """`length` runs along the direction `angle`, in radians from east, and `width` across it."""

    x: float
    y: float
    length: float
    width: float
    angle: float

    def point(self, along: float, across: float) -> tuple[float, float]:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return self.x + along * cos - across * sin, self.y + along * sin + across * cos

    def part(self, along: float, across: float, length: float, width: float, turn: float = 0) -> "Rectangle":
        """A rectangle placed in this one's own axes."""
        return Rectangle(*self.point(along, across), length, width, self.angle + turn)

    def grown(self, margin: float) -> "Rectangle":
        return self.part(0, 0, self.length + 2 * margin, self.width + 2 * margin)

    @property
    def polygon(self) -> shapely.Polygon:
        signs = ((-1, -1), (1, -1), (1, 1), (-1, 1))
        return shapely.Polygon([self.point(a * self.length / 2, b * self.width / 2) for a, b in signs])


@dataclass(frozen=True)
class Solid:
    """A patch of ground, a car, a hedge or a wing of a building. A ridge runs along its length."""

    base: Rectangle
    material: str
    colour: NDArray[np.float32]
    eaves: float = 0  # metres above ground
    roof: Roof = "flat"
    pitch: float = 0  # rise over run

    @property
    def polygon(self) -> shapely.Polygon:
        if self.roof == "round":
            return shapely.Point(self.base.x, self.base.y).buffer(self.base.width / 2)
        return self.base.polygon


@dataclass(frozen=True)
class Tree:
    x: float
    y: float
    radius: float
    height: float


@dataclass
class Plan:
    solids: list[Solid] = field(default_factory=list)
    trees: list[Tree] = field(default_factory=list)
    buildings: list[tuple[str, shapely.Polygon]] = field(default_factory=list)  # kind and footprint
