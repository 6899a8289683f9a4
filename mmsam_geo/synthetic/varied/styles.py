"""The styles of town, and the streets that divide one into blocks."""

import cmath
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.random import Generator

from mmsam_geo.synthetic.varied import dense, detached, lookalikes, works
from mmsam_geo.synthetic.varied.plan import Patch, Plan, Quad
from mmsam_geo.synthetic.varied.site import Region, Site

Use = Callable[[Site, Quad], None]


@dataclass(frozen=True)
class Style:
    region: Region
    uses: dict[Use, float]  # how often each fills a block, on the scale of `OTHER_USES`, which every style has too
    block: tuple[float, float]  # the usual length and depth, in metres
    street: float = 9  # the usual width
    crooked: float = 0.04  # how far crossings stray from a grid, as a share of a block's depth
    unpaved: float = 0  # the chance that the streets are of bare earth
    sun: tuple[float, float] = (32, 68)  # the range of elevations, in degrees
    lean: float = 0.45  # the most that a point moves in the photo for each metre of its height


OTHER_USES: dict[Use, float] = {
    **{works.warehouses: 0.2, works.tanks: 0.1, works.farm: 0.07, dense.courtyard: 0.12, lookalikes.wood: 0.04},
    **{lookalikes.parking: 0.12, lookalikes.depot: 0.08, lookalikes.apron: 0.05, lookalikes.sports: 0.13},
    **{lookalikes.wasteland: 0.1, lookalikes.river: 0.08},
}
WOODED = Style(
    Region(("lawn", "lawn", "dry grass", "leaf litter"), ("shingle",), trees=2.4, crown=5.6),
    {detached.gardens: 6, lookalikes.wood: 0.4, dense.estate: 0.2},
    block=(130, 80),
    crooked=0.12,
)
STYLES = {
    "wooded": WOODED,
    "winter": replace(
        WOODED, region=Region(("dry grass", "leaf litter", "leaf litter"), ("shingle",), 2.2, 5.6, 0.75), sun=(24, 40)
    ),
    "desert": Style(
        Region(("gravel", "gravel", "mud"), ("desert tile", "desert tile", "shingle"), 0.8, 2.6, palms=0.4),
        {detached.subdivision: 5, lookalikes.wasteland: 0.3},
        block=(120, 70),
        street=12,
        lean=0.3,
    ),
    "compounds": Style(
        Region(("mud",), ("mud", "mud", "mud", "tin", "concrete", "gravel"), 0.5, 3, palms=0.1),
        {detached.compounds: 7, lookalikes.wasteland: 0.3},
        block=(90, 48),
        crooked=0.03,
        unpaved=0.85,
    ),
    "estates": Style(
        Region(("lawn", "lawn", "soil"), ("slate", "clay", "old clay", "shingle", "painted", "felt"), 1.2),
        {dense.estate: 6, dense.informal: 0.5, dense.terraces: 0.8, works.warehouses: 0.9, works.farm: 0.3},
        block=(115, 90),
        street=12,
        crooked=0.03,
        sun=(34, 62),
    ),
    "informal": Style(
        Region(("laterite", "soil"), ("tin", "tin", "tin", "tin", "painted", "felt", "concrete"), 0.8, 4, palms=0.3),
        {dense.informal: 6, detached.compounds: 1},
        block=(62, 46),
        street=5.5,
        crooked=0.15,
        unpaved=0.7,
        lean=0.2,
    ),
    "southern centre": Style(
        Region(("concrete", "dry grass"), ("clay",) * 7 + ("old clay",), 0.8),
        {dense.perimeter: 9, dense.courtyard: 0.4},
        block=(56, 36),
        street=6,
        crooked=0.2,
        lean=0.15,
    ),
    "northern centre": Style(
        Region(("lawn", "concrete"), ("slate", "slate", "old clay", "old clay", "clay"), 1.5, 4, 0.25),
        {dense.perimeter: 6, dense.terraces: 1.5, dense.courtyard: 0.6, lookalikes.river: 0.4},
        block=(80, 54),
        street=11,
        crooked=0.15,
        lean=0.2,
    ),
    "suburb": Style(
        Region(("lawn", "lawn", "dry grass"), ("old clay", "old clay", "clay", "slate"), 1.4, 3.4, 0.15),
        {detached.gardens: 4, dense.terraces: 1.2, dense.estate: 0.4, works.farm: 0.4},
        block=(100, 62),
        crooked=0.13,
    ),
    "industry": Style(
        Region(("dry grass", "lawn", "soil"), ("slate", "clay", "cladding"), 0.8),
        {works.warehouses: 1, lookalikes.apron: 0.15, lookalikes.depot: 0.15, works.tanks: 0.15},
        block=(85, 66),
        street=11,
        lean=0.3,
    ),
}
# Seeds go round this list. The styles that are hardest in satellite photos come up most.
ROUND = (
    *("industry", "wooded", "desert", "compounds", "estates", "southern centre", "winter", "informal", "suburb"),
    *("northern centre", "compounds", "wooded", "estates", "desert", "suburb", "southern centre", "winter"),
    *("informal", "compounds", "estates"),
)


def style_of(seed: int) -> Style:
    return STYLES[ROUND[seed % len(ROUND)]]


def plan_town(style: Style, size: float, rng: Generator) -> Plan:
    """A town `size` metres a side. Every building lies wholly inside it."""
    site = Site(size, style.region, rng)
    site.plan.land.append(Patch([size * corner for corner in (-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j)], site.earth))
    pavement, street = site.paint("concrete"), style.street * site.between(0.8, 1.25)
    surface = site.earth.shaded(site.between(0.9, 1.15)) if site.chance(style.unpaved) else site.asphalt
    uses = [*style.uses.items(), *OTHER_USES.items()]
    weights = np.array([weight for _, weight in uses])
    for cell in _cells(site, style):
        site.next_block()
        block = cell.inset(street / 2)
        for side in (cell.turned(quarters) for quarters in range(4)):
            site.put(side.strip(-0.1, street / 2), surface)
            for x in np.arange(8, side.length - 8, 6).tolist():
                if site.chance(0.15):
                    site.car(side, x, street / 2 - 2)
        if not style.unpaved:
            site.fence(block.inset(-1), pavement, 0, 1)
        uses[rng.choice(len(uses), p=weights / weights.sum())][0](site, block)
        if street > 8 and site.chance(0.3 * site.leafiness):
            for bay in cell.lots(rng, site.between(8, 14)):
                site.tree(bay.at(0.5, (street / 2 - 2) / bay.depth), style.region.crown * site.between(0.8, 1.3))
    site.fell_trees()
    return site.plan


def _cells(site: Site, style: Style) -> list[Quad]:
    """A turned, uneven grid of street centre lines that covers the town."""
    rng, (length, depth) = site.rng, style.block
    counts = [2 * int(1.7 * site.reach / side) + 5 for side in style.block]
    x, y = ((side * rng.uniform(0.82, 1.2, count)).cumsum() for side, count in zip(style.block, counts, strict=True))
    crossings = (x - x.mean() + site.between(-0.5, 0.5) * length)[:, None] + 1j * (y - y.mean())
    stray = rng.uniform(-1, 1, (2, *crossings.shape)) * style.crooked * depth
    points = ((crossings + stray[0] + 1j * stray[1]) * cmath.rect(1, site.between(0, np.pi))).tolist()
    cells = [
        Quad(points[i][j], points[i + 1][j], points[i + 1][j + 1], points[i][j + 1])
        for i, j in product(range(counts[0] - 1), range(counts[1] - 1))
    ]
    return [cell for cell in cells if site.shows([*cell, cell.at(0.5, 0.5)], depth / 2)]
