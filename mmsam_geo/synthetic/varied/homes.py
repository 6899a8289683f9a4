"""Blocks where people live. Each function fills one block."""

from math import pi

from mmsam_geo.synthetic.varied.lookalikes import car_park, pool
from mmsam_geo.synthetic.varied.plan import Patch, Quad, Wing
from mmsam_geo.synthetic.varied.site import GABLED, HIPPED, LEAN_TO, Site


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
                radius, side = site.region.crown * site.between(0.7, 1.35), plot.turned(site.one_of(*HIPPED))
                site.tree(side.at(site.rng.random(), -site.between(0.3, 0.7) * radius / side.depth), radius)
            _back_yard(site, lot.strip(max(setback + depth + 3, lot.depth - 14), lot.depth), 0.14, 0.5)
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
        _back_yard(site, lot.strip(setback + depth + 0.5, lot.depth - 0.3), 0.4, 0.08)
        site.trees(lot, 40)
        site.shrubs(lot, 5)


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
            side = lot.turned(site.one_of(*HIPPED))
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


def informal(site: Site, block: Quad) -> None:
    """Small tin roofs that touch, with alleys between some."""
    site.land(block)
    size, built = site.between(6.5, 11), site.between(0.78, 0.96)
    for strip in block.turned().lots(site.rng, size, 0.3):
        for lot in strip.turned().lots(site.rng, size * 1.1, 0.45):
            if not site.shows(lot):
                continue
            if not site.chance(built):
                site.clutter(lot, 4)
                site.trees(lot, 200)
                continue
            x, y = (site.one_of(0, 0, 0.3, site.between(0.5, 2)) for _ in range(2))
            base = lot.part(x, lot.length, y, lot.depth)
            if site.chance(0.25):
                base = base.box(
                    base.length / 2, base.depth / 2, base.length - 1, base.depth - 1, site.between(-0.1, 0.1)
                )
            base = base.turned() if base.depth > base.length else base
            palette = site.one_of(*site.region.roofs)
            slopes = () if palette in ("felt", "concrete") else site.one_of(GABLED, GABLED, LEAN_TO, HIPPED)
            eaves = site.between(2.3, 3.6) if slopes else site.between(3, 11)
            wings = [site.wing(base, palette, eaves, slopes, site.between(0.1, 0.35))]
            if base.length > 7 and site.chance(0.3):
                cut = base.length * site.between(0.5, 0.7)
                annex = base.part(cut, base.length, 0, base.depth * site.between(0.5, 0.75))
                main = wings[0]._replace(outline=base.part(0, cut, 0, base.depth))
                wings = [main, main._replace(outline=annex, eaves=eaves - 0.3)]
            if site.build("shack" if slopes else "house", wings):
                site.roof_clutter(Quad(*wings[0].outline), 1.2, 1.8, 0.2 if slopes else 1.8, "tin", "felt", "glass")


def perimeter(site: Site, block: Quad) -> None:
    """Houses wall to wall around a yard, or back to back where the block is narrow."""
    site.land(block, "concrete", "asphalt", *site.region.land)
    frontage, eaves = site.between(5.5, 12), site.between(6, 16)
    depth = min(site.between(8, 13), block.depth / 2, block.length / 2)
    ends = [side.part(depth, side.length - depth, 0, depth) for side in (block.turned(1), block.turned(3))]
    rows = [side.strip(0, depth) for side in (block, block.turned(2))]
    yard = max(block.depth / 2 - depth, 0)
    lots = [(lot, 0.0) for end in ends if block.depth - 2 * depth > 3.5 for lot in end.lots(site.rng, frontage, 0.4)]
    for row in rows:
        row_lots = row.lots(site.rng, frontage, 0.45)
        lots += [(lot, yard if _is_inner(lot, row, depth) else 0) for lot in row_lots]
    roof = site.wing(block, site.one_of(*site.region.roofs), eaves, GABLED, site.between(0.3, 0.8))
    unlike = site.between(0.45, 0.85)
    for lot, behind in lots:
        if site.chance(0.96):
            _town_house(site, lot, behind, roof, unlike)
    if yard > 3:
        court = block.inset(depth + 1)
        site.clutter(court, 10)
        site.trees(court, 70)
        site.shrubs(court, 6)


def terraces(site: Site, block: Quad) -> None:
    """Rows of like houses with long gardens."""
    for row in block.rows():
        depth, setback = site.between(8, 11), site.between(0, 4)
        roof = site.wing(row, site.one_of(*site.region.roofs), site.between(5, 7.5), GABLED, site.between(0.5, 0.9))
        run = site.one_of(2, 4, 6, 50)
        for number, lot in enumerate(row.lots(site.rng, site.between(5.2, 8), 0.05)):
            site.land(lot, "concrete", *site.region.land)
            site.fence(lot, site.paint("soil", "leaves"), 1.7, site.one_of(0.1, 0.1, 0.7), (1, 2))
            if number % (run + 1) < run:
                _town_house(site, lot.strip(setback, setback + depth), min(5, row.depth - setback - depth), roof, 0.25)
            _back_yard(site, lot.strip(setback + depth + 2, lot.depth), 0, 0.4)
            site.trees(lot.strip(setback + depth, lot.depth), 40)


def estate(site: Site, block: Quad) -> None:
    """Rows of like slab blocks or towers, between lawns and parking."""
    site.land(block)
    towers = site.chance(0.25)
    eaves = site.between(28, 60) if towers else 3 * site.one_of(3, 4, 5, 6, 6, 6)
    depth, length = (
        (site.between(15, 22), site.between(22, 36)) if towers else (site.between(10, 14), site.between(24, 55))
    )
    slopes = () if towers else site.one_of((), GABLED, HIPPED)
    palette = site.one_of(*site.region.roofs) if slopes else site.one_of("felt", "concrete")
    roof, walls = site.wing(block, palette, eaves, slopes, site.between(0.3, 0.6)), site.paint("wall")
    bay, jut = site.between(9, 16), site.one_of(0, 0, 1.2, 2, 3)
    for strip in block.turned().lots(site.rng, depth + site.between(10, 16) + 12 * towers, 0.02):
        row = strip.turned(3)
        car_park(site, row.strip(0, 5.5))
        for lot in row.lots(site.rng, length + 8, 0.2):
            base = lot.box(lot.length / 2, lot.depth / 2 + 2, lot.length - site.between(6, 12) - 8 * towers, depth)
            wings = [roof._replace(outline=base, paint=roof.paint.shaded(site.between(0.92, 1.08)))]
            for part in base.lots(site.rng, bay, 0) if jut else ():
                stairs = part.box(part.length / 2, depth / 2, depth + 2 * jut, part.length * 0.42, pi / 2)
                wings.append(wings[0]._replace(outline=stairs, parapet=0))
            if site.build("tower" if towers else "slab", wings, walls):
                site.roof_clutter(
                    base, base.length / 4, 1.5 if slopes else 4, 1 if slopes else 2.6, "felt", "white", "panel"
                )
        site.trees(row, 55)
        site.shrubs(row, 14)


def courtyard(site: Site, block: Quad) -> None:
    """One large building around a court."""
    site.land(block, "concrete", *site.region.land)
    base = block.anywhere(site.rng, min(block.length - 8, site.between(30, 70)), min(block.depth - 6, 55))
    depth = min(site.between(8, 12), base.depth / 3, base.length / 3)
    slopes = site.one_of(HIPPED, HIPPED, ())
    roof = site.wing(base, site.one_of(*site.region.roofs) if slopes else "felt", site.between(6, 17), slopes, 0.5)
    sides = [base.turned(side).strip(0, depth) for side in site.one_of(HIPPED, HIPPED, (0, 1, 3))]
    if site.build("courtyard", [roof._replace(outline=side, parapet=0) for side in sides]):
        for side in sides:
            site.roof_clutter(side, 5, 1.6, 1.2, "felt", "glass", "concrete")
    site.trees(block, 25)


def _is_inner(lot: Quad, row: Quad, margin: float) -> bool:
    return min(abs(lot.a - row.a), abs(lot.b - row.b)) > margin


def _town_house(site: Site, lot: Quad, behind: float, like: Wing, unlike: float) -> None:
    """A house with dormers, chimneys and an extension up to `behind` deep. `unlike` is the chance of its own roof."""
    if not site.shows(lot):
        return
    base = lot.strip(0, lot.depth + min(behind, site.between(-1.5, 1.5) * unlike)) if behind else lot
    roof = like._replace(outline=base, paint=like.paint.shaded(site.between(0.88, 1.12)))
    if site.chance(unlike):
        roof = roof._replace(paint=site.paint(*site.region.roofs))
    if site.chance(unlike + 0.15):
        eaves = max(3, like.eaves + site.between(-4, 4) * unlike)
        roof = roof._replace(
            eaves=eaves, slopes=site.one_of(GABLED, GABLED, GABLED, GABLED, (1, 3), (0, 1, 2), LEAN_TO)
        )
        if site.chance(0.12):
            roof = site.wing(base, "felt", eaves)
        elif len(roof.slopes) == 1:
            roof = roof._replace(pitch=0.25)
        elif like.pitch > 0.6 and site.chance(0.3):
            roof = roof._replace(pitch=1.8, rise=2.8, paint=site.paint("slate"))
    wings = [roof]
    if behind > 2 and site.chance(0.65):
        width = lot.length * site.one_of(0.45, 0.6, 1)
        x = site.one_of(0, lot.length - width)
        annex = lot.part(x, x + width, base.depth - 0.3, lot.depth + site.between(2, min(behind, 11))).turned()
        eaves = site.between(2.6, max(3, roof.eaves - 1))
        tiled = roof._replace(outline=annex, eaves=eaves, slopes=site.one_of(GABLED, LEAN_TO), pitch=0.3)
        wings.append(tiled if site.chance(0.55) else site.wing(annex, "felt", eaves))
    if roof.slopes == GABLED and roof.pitch > 0.5 and base.depth > 7 and site.chance(0.5):
        dormer = roof._replace(eaves=roof.eaves + min(2.4 * roof.pitch, 2.4), pitch=0.5)
        dormer = dormer if site.chance(0.5) else dormer._replace(paint=site.paint("felt"), slopes=())
        for bay in base.turned(site.one_of(0, 2)).lots(site.rng, 3.5, 0):
            wings.append(dormer._replace(outline=bay.box(bay.length / 2, 2.2, 2.8, 1.5, pi / 2)))
    corner = lot.b - lot.a, lot.d - lot.a
    oblique = abs((corner[0] / corner[1]).real) > 0.17 * abs(corner[0] / corner[1])  # by more than 10 degrees
    if site.build("oblique" if oblique else "terrace", wings):
        site.roof_clutter(base, 2, 1.3, 0.2, "glass", "white", "felt")
        stack = base.box(0.5, base.depth * site.between(0.3, 0.7), 0.5, site.between(0.7, 2))
        site.plan.on_roofs.append(Patch(stack, site.paint("wall", "old clay"), site.between(0.7, 1.5)))
        if site.chance(0.3):
            site.plan.on_roofs.append(Patch(base.part(0.1, 0.2, 0.1, base.depth - 0.1), site.paint("concrete"), 0.3))


def _drive(site: Site, lot: Quad, x: float, width: float, length: float) -> None:
    site.put(
        lot.part(x - width / 2, x + width / 2, -2, length), site.paint("concrete", "concrete", "asphalt", "gravel")
    )
    if site.chance(0.55):
        site.car(lot, x + site.between(-0.2, 0.2) * width, site.between(1.5, max(2, length - 6)), pi / 2)


def _back_yard(site: Site, yard: Quad, pools: float, sheds: float) -> None:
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
