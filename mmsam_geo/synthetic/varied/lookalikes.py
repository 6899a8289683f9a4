"""Things that look like buildings from above and are not, and open land."""

from math import pi

from mmsam_geo.synthetic.varied.plan import Patch, Quad, Structure, Wing
from mmsam_geo.synthetic.varied.site import LEAN_TO, Site

# The right half of an aircraft: the distance from its nose and from its axis, as shares of its length.
AIRCRAFT = ((0, 0), (0.08, 0.05), (0.36, 0.055), (0.58, 0.48), (0.63, 0.48), (0.55, 0.055), (0.85, 0.04), (0.96, 0.18))


def pool(site: Site, basin: Quad) -> None:
    site.put(basin.inset(-site.between(0.4, 1.5)), "concrete")
    site.put(basin if site.chance(0.6) else basin.oval(9), "pool")


def car_park(site: Site, area: Quad) -> None:
    site.put(area, site.paint("asphalt", "asphalt", "concrete"))
    full, white = site.between(0.1, 0.85), site.paint("concrete")
    for start in range(0, int(area.depth) - 4, 16):
        for y in (start, start + 11) if start + 16 <= area.depth else (start,):
            for bay in area.strip(y, y + 5).lots(site.rng, 2.6, 0):
                if site.shows(bay):
                    site.put(bay.part(0, 0.02, 0, 5), white)
                    if site.chance(full):
                        site.car(bay, 1.3, 2.5, pi / 2)


def lorries(site: Site, area: Quad) -> None:
    full, length = site.between(0.2, 0.8), min(area.depth - 2.5, site.between(8, 13.6))
    for bay in area.lots(site.rng, site.between(3.3, 4.5), 0):
        if site.chance(full):
            site.put(bay.box(1.7, 2.3 + length / 2, 2.4, length), site.paint("white", "white", "container"), 3.9)
            if site.chance(0.6):
                site.put(bay.box(1.7, 1, 2.2, 2), "vehicle", 3)


def parking(site: Site, block: Quad) -> None:
    """A car park, often under solar canopies."""
    car_park(site, block)
    if site.chance(0.6):
        roof, width = site.wing(block, "panel", site.between(1, 4), LEAN_TO, 0.12), site.between(4, 11)
        for strip in block.inset(2).turned().lots(site.rng, width + site.between(3, 7), 0):
            canopy = strip.turned().part(0, strip.depth * site.between(0.6, 1), 0, width)
            site.plan.structures.append(Structure([roof._replace(outline=canopy)]))
    else:
        site.trees(block, 10)


def depot(site: Site, block: Quad) -> None:
    """Parked lorries and stacks of containers."""
    site.land(block, "asphalt", "concrete", "gravel")
    site.clutter(block, 25, 3)
    for strip in block.turned().lots(site.rng, 22, 0):
        row = strip.turned().strip(2, 18)
        if site.chance(0.45):
            lorries(site, row)
            continue
        for stack in row.lots(site.rng, 18, 0.4):
            length = site.one_of(6.1, 12.2, 12.2)
            for number in range(int(site.between(0, stack.length - 2) / 2.7)):
                site.put(stack.box(1.3 + 2.7 * number, 7, 2.3, length), "container", 2.6 * site.one_of(1, 1, 2, 3))


def apron(site: Site, block: Quad) -> None:
    """Parked aircraft."""
    site.put(block, site.paint("concrete", "asphalt"))
    length = min(site.between(9, 42), block.depth * 0.9)
    for stand in block.lots(site.rng, length * 1.2, 0):
        site.put(stand.box(stand.length / 2, stand.depth / 2, 0.1, stand.depth), "mud")
        frame = stand.anywhere(site.rng, length, length, site.between(-0.3, 0.3))
        right, left = ([frame.at(0.5 + side * y, x) for x, y in (*AIRCRAFT, (1, 0.18), (0.98, 0))] for side in (1, -1))
        paint = site.paint("white", "white", "cladding")
        site.put(right + left[::-1], paint.shaded(0.88), length / 14)
        site.put(frame.box(length / 2, length / 2, length / 8, length).oval(), paint, length / 8)


def sports(site: Site, block: Quad) -> None:
    """Courts, pitches and open-air pools."""
    site.land(block)
    for lot in block.lots(site.rng, site.one_of(20, 22, 40, 100)):
        court = lot.anywhere(site.rng, lot.length - 4, lot.depth - 5 if lot.length > 35 else min(34, lot.depth - 4))
        if site.chance(0.15):
            pool(site, court.inset(3))
            continue
        site.put(court, site.paint("court", "court", "lawn", "asphalt"))
        inner, white = court.inset(site.between(1.5, 4)), site.paint("white")
        site.put(inner, site.paint("court", "lawn") if site.chance(0.4) else site.plan.ground[-1].paint)
        for half in inner.rows() if site.chance(0.85) else ():
            site.fence(half, white, 0, 0.02)
            site.fence(half.part(half.length * 0.25, half.length * 0.75, 0, half.depth * 0.4), white, 0, 0.02)
    site.trees(block.strip(0, 2), 200)


def wasteland(site: Site, block: Quad) -> None:
    """Heaps, rocks and the bare slabs of buildings that are gone."""
    site.land(block, "soil", "gravel", *site.region.land)
    for _ in range(10):
        spot = block.anywhere(site.rng, site.between(4, 25), site.between(4, 18), site.between(0, 3))
        site.land(spot.oval(7), "soil", "gravel", "dry grass")
    if site.chance(0.4):
        site.put(block.anywhere(site.rng, site.between(8, 20), site.between(7, 12)), "concrete")
    rocky = site.chance(0.4)
    for _ in range(int(site.between(3, 30 if rocky else 10))):
        across = site.between(2, 9) if rocky else site.between(5, 18)
        spot = block.anywhere(site.rng, across * site.between(1, 1.7), across, site.between(0, 3))
        outline = [point for point in spot.oval(12) if site.chance(0.6 if rocky else 0.9)]
        if len(outline) > 4:
            paint = site.paint("gravel", "soil", "concrete", "asphalt")
            slope, rise = (1.5, across / 4) if rocky else (0.6, 6)
            heap = Wing(outline, paint, 0.1, range(len(outline)), slope, "rough", rise=rise)
            site.plan.structures.append(Structure([heap]))
    site.shrubs(block, 40)
    site.trees(block, 5)


def river(site: Site, block: Quad) -> None:
    """Water with moored boats, under a bridge."""
    site.land(block)
    water = block.strip(block.depth * 0.15, block.depth * 0.85)
    site.one_of(site.plan.land, site.plan.ground).append(Patch(water, site.paint("river")))
    for bank in water.rows():
        length = site.between(6, 26)
        for berth in bank.lots(site.rng, length + 3):
            if site.chance(0.6):
                hull = berth.box(berth.length / 2, 1.5 + length / 8, length, 1.5 + length / 7)
                outline = [hull.a, hull.at(0.75, 0), hull.at(1, 0.5), hull.at(0.75, 1), hull.d]
                site.put(outline, site.paint("white", "container", "felt"), 1.1)
                site.put(
                    hull.part(length * 0.15, length * 0.55, 0.5, hull.depth - 0.5), site.paint("white", "tin"), 2.5
                )
    x, width, height = site.between(0.1, 0.7) * block.length, site.between(5, 16), site.between(2.5, 7)
    deck = block.part(x, x + width, 0, block.depth)
    for span in deck.turned().lots(site.rng, 0.5, 0):  # it ramps up from both streets
        from_street = min(abs(span.a - deck.b), abs(span.b - deck.c))
        site.put(span, site.asphalt, min(height, 0.1 + from_street * 0.4))
    site.fence(deck.strip(water.depth * 0.2, water.depth * 1.2), site.paint("concrete"), height + 0.8, 0.5, (1, 3))
    site.trees(block.strip(0, 4), 120)


def wood(site: Site, block: Quad) -> None:
    site.land(block)
    site.trees(block, site.between(30, 110) / max(1, site.leafiness / 1.5))
    site.shrubs(block, 25)
