"""Towns that differ as the world's regions do, with much in them that only looks like a building."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mmsam_geo.synthetic import buildings
from mmsam_geo.synthetic.buildings import QUARTER
from mmsam_geo.synthetic.layout import WHITE, Planner, rows
from mmsam_geo.synthetic.materials import pick_colour
from mmsam_geo.synthetic.shapes import Rectangle, Solid, Tree

ROOFS = ("tile", "slate", "felt", "metal")


class RegionalPlanner(Planner):
    def __init__(self, size: float, rng: Generator) -> None:
        super().__init__(size, rng)
        self.tile_share, self.leafiness = rng.uniform(0, 1), rng.uniform(0.5, 4)
        self.aridity = rng.choice([0.05, 0.3, 0.85])

    def fill(self, blocks: Sequence[Rectangle]) -> None:
        shares = {
            **{self.villas: 7, self.housing: 2, self.old_town: 2, self.terraces: 1, self.flats: 0.5},
            **{self.industry: 0.5, self.hall: 1.5, self.towers: 1, self.farm: 2},
            **{self.sports: 1.5, self.yard: 1.5, self.wood: 1, self.wasteland: 1.5},
        }
        chances = self.rng.dirichlet(list(shares.values()))
        for block in blocks:
            list(shares)[self.rng.choice(len(shares), p=chances)](block)
        self._repaint()

    def villas(self, block: Rectangle) -> None:
        rng = self.rng
        frontage, fill = rng.uniform(14, 32), rng.uniform(0.5, 0.88)
        for lot in (lot for row in rows(block) for lot in self._lots(row, frontage)):
            self._ground(lot)
            self._boundary(lot)
            if rng.random() < 0.12:  # a turning circle, or a bare plot
                disc = lot.part(0, -4, *[min(lot.length, 22)] * 2)
                self.plan.solids += [Solid(disc, "asphalt", self.asphalt, roof="round")] * int(rng.integers(2))
                self._shrubs(lot.part(0, 8, lot.length, 8), 4)
                continue
            length, depth = min(lot.length * fill, 22) * rng.uniform(0.85, 1), rng.uniform(9, 16)
            site = lot.part(rng.uniform(-1, 1), depth / 2 - lot.width / 2 + 3, length, depth, rng.normal(0, 0.08))
            for _ in range(rng.integers(1, 4)):
                paved = site.part(*rng.uniform(-0.5, 0.5, 2) * (length, depth), *rng.uniform(4, 11, 2))
                self._cover(paved, str(rng.choice(["paving", "paving", "sand", "asphalt", "court"])))
            self._build("house", buildings.villa(site, rng, self.tile_share))
            self._back_garden(lot.part(0, lot.width / 2 - 3.5, lot.length - 2, 5))
            self._trees(lot, 0.5)
            self._shrubs(lot, 4)

    def _back_garden(self, garden: Rectangle) -> None:
        rng, side = self.rng, self.rng.choice([-1, 1])
        if rng.random() < 0.45:
            pool = garden.part(-side * garden.length / 5, 0, rng.uniform(5, 9), 4)
            self._cover(pool.grown(rng.uniform(0.4, 1.5)), "paving")
            self.plan.solids.append(
                Solid(pool, "water", pick_colour("water", rng), roof=rng.choice(["flat", "ragged"]))
            )
        if rng.random() < 0.5:
            size = rng.uniform(2.5, [garden.length / 4 + 2, 4.5])
            self._build("shed", buildings.shed(garden.part(side * (garden.length - size[0]) / 2, 0, *size), rng))
        elif rng.random() < 0.4:
            self._car(garden.part(side * garden.length / 3, 0, 0, 0, rng.uniform(0, 3)))

    def old_town(self, block: Rectangle) -> None:
        """Houses wall to wall, or walled compounds."""
        rng = self.rng
        self._cover(block, str(rng.choice(["paving", "sand", "soil"])))
        flat_share, built, tallest = rng.uniform(0, 1), rng.uniform(0.55, 0.95), rng.uniform(4, 16)
        for strip in self._lots(block.part(0, 0, block.width, block.length, QUARTER), rng.uniform(9, 14)):
            lane = strip.part(0, 0, strip.width, strip.length - rng.choice([0, 1, 3.5]), QUARTER)
            for lot in self._lots(lane, rng.uniform(6, 14)):
                if rng.random() > built:
                    self._boundary(lot)
                    self._shrubs(lot, 1)
                    continue
                site = lot.part(0, 0, lot.length - rng.choice([0, 0, 1.5]), lot.width * rng.uniform(0.65, 1))
                if rng.random() < flat_share:
                    self._build("house", buildings.slab(site, rng, rng.uniform(2.8, tallest)))
                elif rng.random() < 0.3:
                    self._build("shed", buildings.shed(site, rng))
                else:
                    self._build("terrace", buildings.terrace_house(site, rng, self.tile_share))

    def hall(self, block: Rectangle) -> None:
        rng = self.rng
        self._cover(block, str(rng.choice(["asphalt", "paving", "sand"])))
        site = block.part(0, -6, block.length * rng.uniform(0.5, 0.95), rng.uniform(16, block.width - 15))
        wings = buildings.slab(site, rng, rng.uniform(4, 12)) if rng.random() < 0.5 else buildings.warehouse(site, rng)
        wings[0] = replace(wings[0], ribs=(rng.choice([0, 1, 3, 6]), 0))
        if rng.random() < 0.6:
            wings += buildings.shed(site.part(rng.uniform(-8, 8), site.width / 2 + 1, rng.uniform(6, 16), 5), rng)
        self._build("warehouse", wings)
        self._car_park(block.part(0, block.width / 2 - 5.5, block.length - 4, 11))

    def towers(self, block: Rectangle) -> None:
        """Blocks of flats, and a row of garages."""
        rng = self.rng
        self._ground(block)
        self._car_park(block.part(0, block.width / 2 - 5.5, block.length - 4, 11))
        garages = block.part(0, block.width / 2 - 14, rng.uniform(12, block.length - 6), rng.uniform(4, 6))
        self._build("garage", buildings.shed(garages, rng))
        for lot in self._lots(block.part(0, -9, block.length, block.width - 22), rng.uniform(28, 70)):
            site = lot.part(0, 0, lot.length - rng.uniform(5, 12), rng.uniform(10, 20))
            slab = rng.random() < 0.6
            self._build(
                "flats", buildings.slab(site, rng, rng.uniform(9, 36)) if slab else buildings.villa(site, rng, 0.5)
            )
        self._trees(block, 4)

    def farm(self, block: Rectangle) -> None:
        rng = self.rng
        for field in self._lots(block, rng.uniform(20, 60)):
            material = str(rng.choice(["grass", "soil", "sand"]))
            furrows = (rng.choice([0, 0, 0.8, 2.5]), 0)
            self.plan.solids.append(Solid(field, material, pick_colour(material, rng), ribs=furrows))
            self._boundary(field)
            if rng.random() < 0.5:
                length, width = rng.uniform(4, [field.length - 6, 13])
                site = field.part(0, rng.uniform(-15, 15), length, width, rng.normal(0, 0.15))
                self._build(
                    "barn", buildings.shed(site, rng) if min(length, width) < 7 else buildings.house(site, rng, 0.5)
                )
            self._trees(field, 2)
            self._shrubs(field, 6)

    def sports(self, block: Rectangle) -> None:
        rng = self.rng
        self._ground(block)
        for lot in self._lots(block, rng.choice([20, 35, 70])):
            court = lot.part(0, 0, lot.length - 3, lot.width - 3 if lot.length > 40 else rng.uniform(25, 38))
            self._cover(court, "court")
            if rng.random() < 0.8:
                inner = court.grown(-rng.uniform(1, 4))
                for share in (-0.5, 0, 0.5):
                    lines = (
                        inner.part(0, share * inner.width, inner.length, 0.14),
                        inner.part(share * inner.length, 0, 0.14, inner.width),
                    )
                    self.plan.solids += [Solid(line, "court", WHITE) for line in lines]

    def yard(self, block: Rectangle) -> None:
        """Parking, under solar canopies or with lorries."""
        rng = self.rng
        self._cover(block, "asphalt")
        solar, panel, ribs = rng.random() < 0.6, pick_colour("panel", rng), (rng.uniform(0.9, 2), rng.uniform(1, 2))
        width, height = rng.uniform(5, 13), rng.uniform(1, 4)
        for across in np.arange(7, block.width - 6, width + rng.uniform(2.5, 6) if solar else 17) - block.width / 2:
            row = block.part(0, across, block.length * rng.uniform(0.6, 0.95), 11)
            self._car_park(row)
            if solar:
                self.plan.solids.append(Solid(replace(row, width=width), "panel", panel, height, "lean-to", 0.15, ribs))
                continue
            for along in rng.choice(np.arange(-4, 5) * 5, rng.integers(5), replace=False):
                lorry = row.part(along, 0, rng.uniform(6, 13), 2.5, QUARTER + rng.normal(0, 0.05))
                self.plan.solids.append(Solid(lorry, "paint", pick_colour("paint", rng), rng.uniform(2.5, 4)))

    def wood(self, block: Rectangle) -> None:
        self._ground(block.grown(3))
        tallest = self.rng.uniform(8, 30)
        for _ in range(self.rng.integers(25, 120)):
            spot = block.point(*self.rng.uniform(-0.5, 0.5, 2) * (block.length, block.width))
            height = tallest * self.rng.uniform(0.3, 1)
            self.plan.trees.append(Tree(*spot, 1 + height * self.rng.uniform(0.1, 0.3), height))

    def wasteland(self, block: Rectangle) -> None:
        """Ponds, bunkers, rock and scrub."""
        rng = self.rng
        self._ground(block.grown(3))
        for _ in range(rng.integers(3, 10)):
            material = str(rng.choice(["sand", "sand", "soil", "grass", "court", "paving", "water"]))
            along, across = rng.uniform(-20, 20, 2)
            length, width = rng.uniform(6, 28, 2)
            patch = block.part(along, across, length, width, rng.uniform(0, 3))
            colour = pick_colour("leaves" if material == "water" else material, rng)
            self.plan.solids.append(Solid(patch, material, colour, roof="ragged"))
        self._shrubs(block, 20)

    def _ground(self, area: Rectangle) -> None:
        self._cover(area, str(self.rng.choice(["sand", "soil"])) if self.rng.random() < self.aridity else "grass")

    def _boundary(self, lot: Rectangle) -> None:
        """Walls, or hedges as wide and high as a garage."""
        rng = self.rng
        for along, across, length, turn in ((0, lot.width / 2, lot.length, 0), (lot.length / 2, 0, lot.width, QUARTER)):
            if rng.random() < self.aridity:
                self._cover(lot.part(along, across, length, 0.3, turn), "paving", rng.uniform(1, 2.5))
            elif rng.random() < 0.6:
                hedge = lot.part(along, across, length * rng.uniform(0.5, 1), rng.triangular(0.7, 1.2, 4), turn)
                self._cover(hedge, "leaves", rng.triangular(1, 2, 4.5))

    def _shrubs(self, area: Rectangle, count: float) -> None:
        for _ in range(self.rng.poisson(count * self.leafiness)):
            spot = area.point(*self.rng.uniform(-0.5, 0.5, 2) * (area.length, area.width))
            radius = self.rng.triangular(0.5, 0.8, 3.5)
            self.plan.trees.append(
                Tree(*spot, radius, min(radius * self.rng.uniform(1, 2.2), 4.5), self.rng.random() < 0.6)
            )

    def _repaint(self) -> None:
        """Shift every colour a little, and some roofs to any colour. Solids that share a colour go on sharing it."""
        painted: dict[int, NDArray[np.float32]] = {}
        for solid in self.plan.solids:
            if id(solid.colour) not in painted:
                colour: NDArray = solid.colour * np.exp(self.rng.normal(0, 0.12) + self.rng.normal(0, 0.025, 3))
                if solid.material in ROOFS and self.rng.random() < 0.3:
                    colour = self.rng.uniform(0.2, 0.9) * np.exp(self.rng.normal(0, self.rng.choice([0.05, 0.3]), 3))
                painted[id(solid.colour)] = colour.clip(0, 1).astype(np.float32)
        self.plan.solids = [replace(solid, colour=painted[id(solid.colour)]) for solid in self.plan.solids]
