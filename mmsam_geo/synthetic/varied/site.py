"""The building site: what every kind of block uses to put things on the plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import shapely
from numpy.random import Generator

from mmsam_geo.synthetic.varied.palettes import PALETTES, Paint, pick_paint
from mmsam_geo.synthetic.varied.plan import Crown, Outline, Patch, Plan, Quad, Structure, Texture, Wing

T = TypeVar("T")
SIDES = (0, 1, 2, 3)  # of a quad: front, right, back and left
GABLED, HIPPED, LEAN_TO = (0, 2), SIDES, (0,)  # the sides from which each roof rises
TEXTURES: dict[str, Texture] = {"tin": "sheets", "painted": "sheets", "cladding": "sheets", "panel": "panels"}


@dataclass(frozen=True)
class Region:
    """What the blocks of one town have in common. Palettes that are named twice are twice as common."""

    land: tuple[str, ...]
    roofs: tuple[str, ...]
    trees: float = 1  # how many, against a European suburb
    crown: float = 3.5  # the usual radius, in metres
    bare: float = 0  # the share of trees without leaves
    palms: float = 0


class Site:
    def __init__(self, size: float, region: Region, rng: Generator) -> None:
        self.plan, self.region, self.rng = Plan(), region, rng
        self.reach = size / 2
        self.leafiness = region.trees * self.between(0.6, 1.4)
        self._saturation = self.between(0.6, 1.05)
        self._tints = {name: 1 + rng.normal(0, 0.07) + rng.normal(0, 0.015, 3) for name in PALETTES}
        self.earth = self.paint(region.land[0])
        self.asphalt = self.paint("asphalt")
        self._footprints: list[shapely.Polygon] = []

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *options: T) -> T:
        return options[int(self.rng.random() * len(options))]

    def paint(self, *palettes: str) -> Paint:
        """A colour from one of these palettes, each of which has its own tint in each town."""
        palette = self.one_of(*palettes)
        material, colour = pick_paint(palette, self.rng)
        grey = colour.sum() / 3
        return Paint(material, ((grey + self._saturation * (colour - grey)) * self._tints[palette]).astype(np.float32))

    def shows(self, outline: Outline, margin: float = 0) -> bool:
        """Whether any corner is within `margin` of the town."""
        return any(max(abs(point.real), abs(point.imag)) < self.reach + margin for point in outline)

    def land(self, outline: Outline, *palettes: str) -> None:
        self.plan.land.append(Patch(outline, self.paint(*palettes or self.region.land)))

    def put(self, outline: Outline, paint: Paint | str, height: float = 0) -> None:
        self.plan.ground.append(Patch(outline, self.paint(paint) if isinstance(paint, str) else paint, height))

    def wing(self, outline: Outline, palette: str, eaves: float, slopes: Sequence[int] = (), pitch: float = 0) -> Wing:
        texture = TEXTURES.get(palette, "tiles" if slopes else "plain")
        parapet = self.between(0.15, 0.9) if not slopes and self.chance(0.7) else 0
        return Wing(outline, self.paint(palette), eaves, slopes, pitch, texture, parapet)

    def build(self, kind: str, wings: Sequence[Wing], walls: Paint | None = None) -> bool:
        """Add a building, unless it would cross the town's edge or another building."""
        if not all(self.shows([point], -0.5) for wing in wings for point in wing.outline):
            return False
        parts = [shapely.polygons([(point.real, point.imag) for point in wing.outline]) for wing in wings]
        if not shapely.is_valid(parts).all():
            return False
        footprint = parts[0]
        if len(parts) > 1:  # the small closing joins wings whose shared walls differ by rounding
            joined = shapely.union_all(shapely.buffer(parts, 0.05, join_style="mitre"))
            footprint = joined.buffer(-0.05, join_style="mitre").simplify(0.02)
        if footprint.geom_type != "Polygon" or footprint.area < 5:
            return False
        if self._footprints and shapely.intersects(footprint.buffer(-0.12, quad_segs=1), self._footprints).any():
            return False
        self._footprints.append(footprint)
        self.plan.structures.append(Structure(wings, walls or self.paint("wall"), kind, footprint))
        return True

    def next_block(self) -> None:
        """Blocks do not overlap, so new buildings need no checking against earlier ones."""
        self._footprints = []

    def roof_clutter(self, roof: Quad, count: float, largest: float, tallest: float, *palettes: str) -> None:
        """Chimneys, vents, tanks, roof lights or plant."""
        room = min(roof.length, roof.depth) - 1.2
        for _ in range(self.rng.poisson(count) if room > 1 else 0):
            length, depth = (min(self.between(0.4, largest), room) for _ in range(2))
            spot = roof.inset(0.6).anywhere(self.rng, length, depth)
            self.plan.on_roofs.append(Patch(spot, self.paint(*palettes), self.between(0.2, 1) * tallest))

    def clutter(self, area: Quad, count: float, largest: float = 2) -> None:
        """Bins, furniture, stacks and rubbish."""
        for _ in range(self.rng.poisson(count)):
            spot = area.anywhere(self.rng, self.between(0.4, largest), self.between(0.4, largest), self.between(0, 3))
            self.put(spot, self.paint("vehicle", "concrete", "tin", "soil", "felt"), self.between(0.1, 1.1))

    def car(self, area: Quad, x: float, y: float, turn: float = 0) -> None:
        body, paint = area.box(x, y, self.between(3.9, 5), 1.7, turn), self.paint("vehicle")
        self.put(body, paint, 0.9)
        self.put(body.part(0.6, 3.2, 0.2, 1.5), "glass", 1.2)
        self.put(body.part(1.1, 2.5, 0.2, 1.5), paint, 1.5)

    def fence(self, lot: Quad, paint: Paint, height: float, thickness: float, sides: Sequence[int] = SIDES) -> None:
        for side in sides:
            self.put(lot.turned(side).strip(0, thickness), paint, height)

    def tree(self, centre: complex, radius: float, height: float | None = None) -> None:
        habit: Literal["leafy", "bare", "palm"] = "leafy"
        palette = "autumn" if self.chance(0.03 + 0.15 * self.region.bare) else "leaves"
        if radius > 1.8 and self.chance(self.region.bare):
            habit, palette = "bare", "twigs"
        elif 1.5 < radius < 3.5 and self.chance(self.region.palms):
            habit = "palm"
        if self.shows([centre], radius):
            height = height or radius * self.between(1.9, 3.2)
            self.plan.crowns.append(Crown(centre, radius, height, self.paint(palette), habit))

    def trees(self, area: Quad, per_hectare: float) -> None:
        for _ in range(self.rng.poisson(per_hectare * self.leafiness * area.length * area.depth / 1e4)):
            self.tree(area.at(self.rng.random(), self.rng.random()), self.region.crown * self.between(0.45, 1.45))

    def fell_trees(self) -> None:
        """Crowns may hang over roofs, but trunks stand clear of the walls."""
        crowns, footprints = self.plan.crowns, [footprint for _, footprint in self.plan.buildings]
        if crowns and footprints:
            trunks = shapely.points([(crown.centre.real, crown.centre.imag) for crown in crowns])
            clearance = [0.3 * crown.radius for crown in crowns]
            felled = set(shapely.STRtree(footprints).query(trunks, "dwithin", clearance)[0].tolist())
            self.plan.crowns = [crown for number, crown in enumerate(crowns) if number not in felled]

    def shrubs(self, area: Quad, count: float) -> None:
        for _ in range(self.rng.poisson(count)):
            radius = self.between(0.5, 1.6)
            self.tree(area.at(self.rng.random(), self.rng.random()), radius, radius * self.between(0.9, 1.6))
