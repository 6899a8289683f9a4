"""Blocks of touching houses, and of flats."""

from math import pi

from mmsam_geo.synthetic.varied.detached import back_yard
from mmsam_geo.synthetic.varied.lookalikes import car_park
from mmsam_geo.synthetic.varied.plan import Patch, Quad, Wing
from mmsam_geo.synthetic.varied.site import GABLED, HIPPED, LEAN_TO, SIDES, Site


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
            back_yard(site, lot.strip(setback + depth + 2, lot.depth), 0, 0.4)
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
    sides = [base.turned(side).strip(0, depth) for side in site.one_of(SIDES, SIDES, (0, 1, 3))]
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
