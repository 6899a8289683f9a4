"""Blocks of detached houses, each in its own lot."""

from math import pi

from mmsam_geo.synthetic.varied.lookalikes import pool
from mmsam_geo.synthetic.varied.plan import Patch, Quad
from mmsam_geo.synthetic.varied.site import GABLED, HIPPED, LEAN_TO, SIDES, Site


def gardens(site: Site, block: Quad) -> None:
    """Detached houses, set back among lawns and trees."""
    frontage, setback = site.between(15, 30), site.between(3, max(4, block.depth / 7))
    for lot in (lot for row in block.rows() for lot in row.lots(site.rng, frontage)):
        if not site.shows(lot, 5):
            continue
        site.land(lot)
        site.land(lot.anywhere(site.rng, site.between(4, 14), site.between(4, 14)).oval(8))
        if site.chance(0.5):
            site.fence(lot, site.paint("leaves"), site.between(1.2, 3), site.between(0.6, 2), (1, 2))
        elif site.chance(0.6):
            site.fence(lot, site.paint("concrete", "soil"), 1.6, 0.1, (1, 2))
        if site.chance(0.93):
            length, depth = min(lot.length - 4, site.between(10, 22)), site.between(9, min(17, lot.depth * 0.55))
            turn = site.between(-0.06, 0.06) if site.chance(0.8) else site.between(-0.4, 0.4)
            plot = lot.box(lot.length / 2, setback + site.between(0, 3) + depth / 2, length, depth, turn)
            _drive(site, lot, site.one_of(2.2, lot.length - 2.2), site.between(2.6, 4), setback + depth)
            deck = plot.box(site.between(2, length - 2), depth, site.between(3, 8), site.between(4, 9))
            site.put(deck, site.paint("concrete", "soil", "gravel"), site.one_of(0, 0, 0.6))
            house(site, plot, site.one_of(2.8, 3, 3.3, 5.6), site.between(0.35, 0.85), 0.55)
            for _ in range(site.rng.poisson(0.2 * site.leafiness**2)):  # trees that hang over the roof
                radius, side = site.region.crown * site.between(0.7, 1.35), plot.turned(site.one_of(*SIDES))
                site.tree(side.at(site.rng.random(), -site.between(0.3, 0.7) * radius / side.depth), radius)
            back_yard(site, lot.strip(max(setback + depth + 3, lot.depth - 14), lot.depth), 0.14, 0.5)
        site.trees(lot, 28)
        site.shrubs(lot, 4)


def subdivision(site: Site, block: Quad) -> None:
    """Large hipped houses a metre or two apart, in walled lots with pools."""
    frontage, wall, palette = site.between(12, 21), site.paint("concrete", "gravel"), site.one_of(*site.region.roofs)
    for lot in (lot for row in block.rows() for lot in row.lots(site.rng, frontage, 0.06)):
        if not site.shows(lot):
            continue
        site.land(lot)
        if site.chance(0.3):
            site.land(lot.anywhere(site.rng, lot.length * 0.6, 9).oval(8), "lawn")
        site.fence(lot.strip(7, lot.depth), wall, 1.8, 0.15, (1, 2, 3))
        depth, setback = lot.depth * site.between(0.48, 0.64), site.between(3.5, 6)
        plot = lot.box(lot.length / 2, setback + depth / 2, lot.length - site.between(1.3, 3.6), depth)
        _drive(site, lot, site.one_of(4, lot.length - 4), site.between(5, 7), setback + 5)
        site.put(plot.box(plot.length / 2, depth, plot.length * site.between(0.4, 1), 7), "concrete")
        house(site, plot, site.one_of(2.9, 3.1, 5.8), site.between(0.3, 0.5), 0.7, palette)
        back_yard(site, lot.strip(setback + depth + 0.5, lot.depth - 0.3), 0.4, 0.08)
        site.trees(lot, 40)
        site.shrubs(lot, 5)


def compounds(site: Site, block: Quad) -> None:
    """Walled yards with flat-roofed rooms along the walls, often the colour of the ground."""
    frontage, built = site.between(13, 22), site.between(0.75, 1)
    for lot in (lot for row in block.rows() for lot in row.lots(site.rng, frontage)):
        if not site.shows(lot):
            continue
        site.plan.land.append(Patch(lot, site.earth.shaded(site.between(0.85, 1.1))))
        walls = site.earth.shaded(site.between(0.8, 1.15)) if site.chance(0.7) else site.paint("wall")
        site.fence(lot, walls, site.between(1.6, 2.6), 0.2)
        site.clutter(lot, 4)
        for number in range(site.one_of(1, 2, 2, 3, 4) if site.chance(built) else 0):
            side = lot.turned(site.one_of(*SIDES))
            length = side.length * (site.between(0.45, 1) if number == 0 else site.between(0.2, 0.6))
            depth = side.depth * site.between(0.3, 0.68) if number == 0 else site.between(3, 5)
            x, y = site.one_of(0, side.length - length), site.one_of(0, 0, 1.5)
            base = side.part(x, x + length, y, y + depth)
            eaves = site.one_of(3, 3, 3.4, 3.8, 6.5, 9.5) if depth > 7 else site.between(2.5, 3.4)
            palette = site.one_of(*site.region.roofs)
            wing = site.wing(base, palette, eaves, LEAN_TO if palette in ("tin", "painted") else (), 0.06)
            if palette == "mud":
                wing = wing._replace(paint=site.earth.shaded(site.between(0.82, 1.2)))
            wings = [wing]
            if site.chance(0.4):
                annex = side.part(x, x + length * site.between(0.3, 0.6), y + depth, y + depth + site.between(2, 4))
                wings.append(wing._replace(outline=annex, eaves=2.7, paint=wing.paint.shaded(site.between(0.85, 1.2))))
            if site.build("house", wings, walls):
                site.roof_clutter(base, length * depth / 50, 2.2, 1.4, "mud", "tin", "white", "felt")
        site.trees(lot, 30)


def house(site: Site, plot: Quad, eaves: float, pitch: float, hipped: float, palette: str | None = None) -> None:
    """A core with cross wings, within `plot`. `hipped` is the chance of a hipped roof."""
    length, depth = plot.length, plot.depth
    front, back = depth * site.between(0.08, 0.3), depth * site.between(0.72, 1)
    slopes = () if site.chance(0.06) else HIPPED if site.chance(hipped) else GABLED
    left, right = (length * site.one_of(0, 0, site.between(0.06, 0.2)) for _ in range(2))
    core = plot.part(left, length - right, front, back)
    core = core.turned() if core.depth > core.length else core
    wings = [site.wing(core, (palette or site.one_of(*site.region.roofs)) if slopes else "felt", eaves, slopes, pitch)]
    for _ in range(site.one_of(0, 1, 2, 2, 3, 3, 4)):
        width = length * site.between(0.32, 0.6)
        x = site.one_of(0, length - width, site.between(0, length - width))
        y0, y1 = site.one_of((site.between(0, front / 2), depth * 0.6), (depth * 0.45, depth))
        base = plot.part(x, x + width, y0, y1).turned()
        wings.append(wings[0]._replace(outline=base, eaves=site.one_of(eaves, eaves, 2.8)))
    if site.chance(0.3):
        x = site.between(0, length * 0.5)
        porch = plot.part(x, x + length * site.between(0.3, 0.5), back - 0.5, back + site.between(2, 3.5)).turned(2)
        wings.append(site.wing(porch, site.one_of("felt", "cladding", *site.region.roofs), 2.3, LEAN_TO, 0.1))
    if site.build("house", wings):
        site.roof_clutter(core, 2.5, 0.9, 0.9, "felt", "concrete", "glass")
        if site.chance(0.12):
            panels = core.part(core.length * 0.25, core.length * site.between(0.5, 0.8), 0.7, core.depth * 0.42)
            site.plan.on_roofs.append(Patch(panels, site.paint("panel"), 0.1))


def back_yard(site: Site, yard: Quad, pools: float, sheds: float) -> None:
    """Clutter, and a pool or a shed with the chances `pools` and `sheds`."""
    if yard.depth < 3.5 or yard.length < 4:
        return
    site.clutter(yard, 2)
    if site.chance(pools):
        pool(site, yard.anywhere(site.rng, site.between(5, 10), min(yard.depth - 1, site.between(3, 5))))
    elif site.chance(sheds):
        length, depth = min(site.between(2.5, 7), yard.length - 0.5), min(site.between(2.4, 6), yard.depth - 0.3)
        palette = site.one_of("felt", "tin", *site.region.roofs)
        base = yard.anywhere(site.rng, length, depth)
        site.build("shed", [site.wing(base, palette, site.between(2.1, 2.8), site.one_of(GABLED, LEAN_TO), 0.25)])


def _drive(site: Site, lot: Quad, x: float, width: float, length: float) -> None:
    site.put(
        lot.part(x - width / 2, x + width / 2, -2, length), site.paint("concrete", "concrete", "asphalt", "gravel")
    )
    if site.chance(0.55):
        site.car(lot, x + site.between(-0.2, 0.2) * width, site.between(1.5, max(2, length - 6)), pi / 2)
