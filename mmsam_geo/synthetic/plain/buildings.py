"""Kinds of building, each a list of wings. A site's street lies on its negative `across` side."""

import numpy as np
from numpy.random import Generator

from mmsam_geo.synthetic.materials import pick_colour
from mmsam_geo.synthetic.plain.plan import Rectangle, Roof, Solid

QUARTER = np.pi / 2


def house(site: Rectangle, rng: Generator, tile_share: float) -> list[Solid]:
    """A main wing that fills `site`, made an L, T or U by back wings, and perhaps with a lower annex."""
    roofs: tuple[Roof, ...] = ("gabled", "hipped", "flat")
    roof = roofs[rng.choice(3, p=[0.48, 0.38, 0.14])]
    material = "felt" if roof == "flat" else "tile" if rng.random() < tile_share else "slate"
    colour, eaves, pitch = pick_colour(material, rng), rng.uniform(2.8, 6.5), rng.uniform(0.35, 0.8)
    bases = [site]
    sides = [(), (), (-1,), (1,), (0,), (-1, 1) if site.length > 12.5 else (1,)][rng.integers(6)]
    width = site.length * rng.uniform(0.3, 0.35) if len(sides) == 2 else min(site.length * 0.5, site.width * 0.85)
    reach = site.width / 2 + rng.uniform(3, 5.5)
    bases += [site.part(side * (site.length - width) / 2, reach / 2, reach, width, QUARTER) for side in sides]
    wings = [Solid(base, material, colour, eaves, roof, pitch) for base in bases]
    if len(sides) < 2 and rng.random() < 0.45:
        length, depth = rng.uniform(3, site.length / 2), rng.uniform(2.5, 4)
        side = -sides[0] if sides and sides[0] else 1
        base = site.part(side * (site.length - length) / 2, (site.width + depth) / 2 - 0.25, length, depth + 0.5)
        wings.append(Solid(base, "felt", pick_colour("felt", rng), rng.uniform(2.2, 2.7)))
    return wings + _roof_furniture(wings[0], rng)


def garage(site: Rectangle, rng: Generator) -> list[Solid]:
    material = str(rng.choice(["felt", "metal", "tile"]))
    roof: Roof = "gabled" if material == "tile" else "flat"
    return [Solid(site, material, pick_colour(material, rng), rng.uniform(2.2, 3), roof, 0.35)]


def terrace_house(site: Rectangle, rng: Generator, tile_share: float) -> list[Solid]:
    material = "tile" if rng.random() < tile_share else "slate"
    wing = Solid(site, material, pick_colour(material, rng), rng.uniform(5, 8), "gabled", rng.uniform(0.45, 0.65))
    return [wing, *_roof_furniture(wing, rng)]


def courtyard_block(site: Rectangle, rng: Generator) -> list[Solid]:
    material, depth, eaves = str(rng.choice(["tile", "slate"])), rng.uniform(8, 10), rng.uniform(9, 14)
    colour = pick_colour(material, rng)
    bases = [site.part(0, side * (site.width - depth) / 2, site.length, depth) for side in (-1, 1)]
    bases += [site.part(side * (site.length - depth) / 2, 0, site.width, depth, QUARTER) for side in (-1, 1)]
    wings = [Solid(base, material, colour, eaves, "hipped", 0.5) for base in bases]
    return wings + [extra for wing in wings for extra in _roof_furniture(wing, rng)]


def warehouse(site: Rectangle, rng: Generator) -> list[Solid]:
    eaves, pitch = rng.uniform(6, 9), 0.12
    hall = Solid(site, "metal", pick_colour("metal", rng), eaves, "gabled", pitch)
    skylights = [
        site.part(along, side * site.width / 4, 1.2, site.width / 5)
        for along in np.arange(4, site.length - 3, 5.5) - site.length / 2
        for side in (-1, 1)
    ]
    top = eaves + pitch * site.width * 0.37
    return [hall, *(Solid(base, "metal", hall.colour * 0.72, top) for base in skylights)]


def tank(site: Rectangle, rng: Generator) -> list[Solid]:
    return [Solid(site, "metal", pick_colour("metal", rng), rng.uniform(6, 11), "round", 0.2)]


def _roof_furniture(wing: Solid, rng: Generator) -> list[Solid]:
    """A chimney on a ridge, or plant on a flat roof."""
    base, flat = wing.base, wing.roof == "flat"
    top = wing.eaves + 0.7 + (0 if flat else wing.pitch * base.width / 2)
    side = rng.uniform(1, 1.8) if flat else rng.uniform(0.5, 0.8)
    spot = base.part(rng.uniform(-0.25, 0.25) * base.length, rng.uniform(-1, 1), side, side)
    return [Solid(spot, "felt", pick_colour("felt", rng), top)]
