"""The town plan: a rotated grid of streets, and what stands in each block."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import shapely
from numpy.random import Generator

from mmsam_geo.synthetic.materials import pick_colour
from mmsam_geo.synthetic.plain import buildings
from mmsam_geo.synthetic.plain.buildings import QUARTER
from mmsam_geo.synthetic.plain.plan import Plan, Rectangle, Solid, Tree

WHITE = np.full(3, 0.85, np.float32)
GLASS = np.array([0.12, 0.15, 0.19], np.float32)


def plan_town(size: float, rng: Generator) -> Plan:
    """A town `size` metres a side. Every building lies wholly inside it."""
    planner = Planner(size, rng)
    x, y = rng.uniform(-6, 6, 2)
    centre = Rectangle(x, y, rng.uniform(58, 76), rng.uniform(50, 56), rng.uniform(0, np.pi))
    street = rng.uniform(8.5, 10.5)
    steps = range(-int(size / 75) - 1, int(size / 75) + 2)
    blocks = [
        centre.part(column * (centre.length + street), row * (centre.width + street), centre.length, centre.width)
        for column, row in sorted(product(steps, steps), key=lambda cell: (abs(cell[0]) + abs(cell[1]), abs(cell[0])))
    ]
    blocks = [block for block in blocks if block.grown(street).polygon.intersects(planner.extent)]
    for block in blocks:
        planner.streets(block, street)
    planner.fill(blocks)
    return planner.plan


class Planner:
    def __init__(self, size: float, rng: Generator) -> None:
        self.plan, self.rng = Plan(), rng
        self.extent = shapely.box(-size / 2 + 2, -size / 2 + 2, size / 2 - 2, size / 2 - 2)
        self.tile_share, self.leafiness = rng.uniform(0.35, 0.95), rng.uniform(1, 2.6)
        self.asphalt, self.kerb = pick_colour("asphalt", rng), pick_colour("paving", rng)

    def fill(self, blocks: Sequence[Rectangle]) -> None:
        uses = [self.housing, self.flats, self.industry, self.terraces, self.park]
        for rank, block in enumerate(blocks):
            uses[rank if rank < 4 else self.rng.choice(5, p=[0.68, 0.04, 0.06, 0.12, 0.1])](block)

    def streets(self, block: Rectangle, street: float) -> None:
        self.plan.solids += [
            Solid(block.grown(street / 2 + 0.5), "asphalt", self.asphalt),
            Solid(block.grown(1.4), "paving", self.kerb),
        ]
        for along in np.arange(2, block.length, 6) - block.length / 2:
            self.plan.solids.append(Solid(block.part(along, (block.width + street) / 2, 2.5, 0.18), "asphalt", WHITE))
            if self.rng.random() < 0.3:
                self._car(block.part(along, self.rng.choice([-1, 1]) * (block.width / 2 + 2.4), 0, 0))

    def housing(self, block: Rectangle) -> None:
        for row in _rows(block):
            self._detached_row(row)

    def terraces(self, block: Rectangle) -> None:
        row, opposite = _rows(block)
        depth = self.rng.uniform(8.5, 11)
        for lot in self._lots(row, 7.5):
            self._garden(lot)
            site = lot.part(0, (depth - lot.width) / 2 + 1.5, lot.length, depth)
            self._build("terrace", buildings.terrace_house(site, self.rng, self.tile_share))
            self._trees(lot.part(0, lot.width / 2 - 4, lot.length, 6), 0.3)
        self._detached_row(opposite)

    def flats(self, block: Rectangle) -> None:
        self._cover(block, "grass")
        site = block.part(-8, 0, self.rng.uniform(34, 39), self.rng.uniform(33, 38))
        self._cover(site.grown(2), "paving")
        self._build("courtyard", buildings.courtyard_block(site, self.rng))
        self._car_park(block.part(block.length / 2 - 6, 0, block.width - 6, 11, QUARTER))
        for side in (-1, 1):
            self._trees(block.part(-8, side * (block.width / 2 - 3), block.length - 20, 2), 3)

    def industry(self, block: Rectangle) -> None:
        self._cover(block, "paving")
        length, width, across = (
            block.length - self.rng.uniform(23, 28),
            self.rng.uniform(20, 27),
            self.rng.uniform(8, 13),
        )
        self._build("warehouse", buildings.warehouse(block.part(-8, -7, length, width), self.rng))
        self._cover(block.part(block.length / 2 - 8.5, 0, 17, block.width), "soil")
        self._build("tank", buildings.tank(block.part(block.length / 2 - 9, -8, across, across), self.rng))
        self._car_park(block.part(-8, block.width / 2 - 7, length, 11))
        self._trees(block.part(block.length / 2 - 8, block.width / 2 - 9, 10, 12), 2)

    def park(self, block: Rectangle) -> None:
        self._cover(block, "grass")
        self._cover(block.part(0, 0, block.length - 2, 2, self.rng.uniform(-0.3, 0.3)), "soil")
        self._trees(block.grown(-3), 14)

    def _detached_row(self, row: Rectangle) -> None:
        rng = self.rng
        for lot in self._lots(row, 20):
            self._garden(lot)
            front, back, side = -lot.width / 2, lot.width / 2, rng.choice([-1, 1])
            length, depth, setback = lot.length * rng.uniform(0.48, 0.66), rng.uniform(7, 9.5), rng.uniform(2.5, 5)
            site = lot.part(-side * 1.8, front + setback + depth / 2, length, depth, rng.normal(0, 0.025))
            drive = lot.part(side * (lot.length / 2 - 2.4), front + 5, 10, 3, QUARTER)
            self._cover(drive, str(rng.choice(["paving", "asphalt", "soil"])))
            patio = []
            if rng.random() < 0.6:
                patio.append(Solid(site.part(0, 1.2, length + 1.6, depth + 4.5), "paving", pick_colour("paving", rng)))
            self._build("house", buildings.house(site, rng, self.tile_share), patio)
            if rng.random() < 0.45:
                self._build("garage", buildings.garage(drive.part(8, 0, 6, rng.uniform(3, 3.6)), rng))
            if rng.random() < 0.55:
                self._car(drive.part(rng.uniform(-2, 2), 0, 0, 0))
            if rng.random() < 0.3:
                pool = lot.part(-side * 2, back - 3.6, rng.uniform(5, 8), 3.2)
                self._cover(pool.grown(0.8), "paving")
                self._cover(pool, "water")
            else:
                self._trees(lot.part(0, back - 4.5, lot.length - 2, 6), 1)
            self._trees(lot.part(-side * (lot.length / 2 - 0.5), -2, 1, lot.width - 8), 0.25)

    def _lots(self, row: Rectangle, frontage: float) -> list[Rectangle]:
        shares = self.rng.uniform(0.9, 1.15, round(row.length / frontage))
        lengths = shares / shares.sum() * row.length
        middles = lengths.cumsum() - lengths / 2 - row.length / 2
        return [row.part(middle, 0, length, row.width) for middle, length in zip(middles, lengths, strict=True)]

    def _garden(self, lot: Rectangle) -> None:
        self._cover(lot, "grass" if self.rng.random() < 0.88 else "soil")
        back = lot.part(0, lot.width / 2 - 0.6, lot.length, 1.2)
        for edge in (back, lot.part(lot.length / 2 - 0.3, 0, lot.width, 1.1, QUARTER)):
            if self.rng.random() < 0.55:
                self._cover(edge, "leaves", self.rng.uniform(1.2, 2.1))

    def _car_park(self, site: Rectangle) -> None:
        self._cover(site, "asphalt")
        for along in np.arange(1, site.length - 3, 2.6) - site.length / 2:
            self.plan.solids.append(Solid(site.part(along, 2.8, 0.12, 5), "asphalt", WHITE))
            if self.rng.random() < 0.55:
                self._car(site.part(along + 1.3, 2.8, 0, 0, QUARTER))

    def _car(self, spot: Rectangle) -> None:
        colour = pick_colour("paint", self.rng)
        self.plan.solids += [
            Solid(spot.part(0, 0, self.rng.uniform(3.9, 4.6), 1.8), "paint", colour, 0.9),
            Solid(spot.part(-0.2, 0, 2.7, 1.55), "paint", GLASS, 1.2),
            Solid(spot.part(-0.35, 0, 1.5, 1.45), "paint", colour, 1.45),
        ]

    def _trees(self, area: Rectangle, abundance: float) -> None:
        for _ in range(self.rng.poisson(abundance * self.leafiness)):
            along, across = self.rng.uniform(-0.5, 0.5, 2) * (area.length, area.width)
            radius = self.rng.triangular(1.2, 2.5, 5)
            self.plan.trees.append(Tree(*area.point(along, across), radius, radius * self.rng.uniform(1.9, 3)))

    def _cover(self, area: Rectangle, material: str, height: float = 0) -> None:
        self.plan.solids.append(Solid(area, material, pick_colour(material, self.rng), height))

    def _build(self, kind: str, wings: list[Solid], grounds: Sequence[Solid] = ()) -> None:
        # The small closing joins wings whose shared walls differ by rounding.
        outlines = shapely.buffer([wing.polygon for wing in wings], 0.01, join_style="mitre")
        footprint = shapely.union_all(outlines).buffer(-0.01, join_style="mitre").simplify(0.005)
        if self.extent.contains(footprint):
            self.plan.solids += [*grounds, *wings]
            self.plan.buildings.append((kind, footprint))


def _rows(block: Rectangle) -> list[Rectangle]:
    """The two halves of a block, each turned to face its street."""
    halves = ((-1, 0), (1, np.pi))
    return [block.part(0, side * block.width / 4, block.length, block.width / 2, turn) for side, turn in halves]
