"""Blocks where people work. Each function fills one block."""

from mmsam_geo.synthetic.varied.detached import house
from mmsam_geo.synthetic.varied.lookalikes import car_park, lorries
from mmsam_geo.synthetic.varied.plan import Patch, Quad
from mmsam_geo.synthetic.varied.site import GABLED, LEAN_TO, Site


def warehouses(site: Site, block: Quad) -> None:
    """Halls with skylights and plant, behind car parks or loading bays."""
    for lot in block.lots(site.rng, site.between(26, 80), 0.3):
        site.land(lot, "asphalt", "concrete", "gravel")
        apron = min(site.between(8, 20), lot.depth * 0.35)
        site.one_of(car_park, lorries)(site, lot.strip(0, apron))
        site.clutter(lot, 14, 3)
        length, depth = lot.length * site.between(0.6, 0.9), (lot.depth - apron - 4) * site.between(0.6, 1)
        base = lot.box(lot.length / 2, apron + depth / 2 + 1, length, depth)
        flat, eaves = site.chance(0.45), site.between(4.5, 11)
        palette = (
            site.one_of("felt", "felt", "white") if flat else site.one_of("cladding", "cladding", "painted", "tin")
        )
        roof = site.wing(base, palette, eaves, () if flat else GABLED, site.between(0.08, 0.3))
        spans = [base] if flat else [bay.turned() for bay in base.lots(site.rng, site.between(12, 60), 0)]
        wings = [roof._replace(outline=span) for span in spans]
        if site.chance(0.5):
            x = site.between(0, length * 0.6)
            office = base.part(x, x + length * site.between(0.2, 0.4), -site.between(3, 6), 0.2)
            wings.append(site.wing(office, site.one_of("felt", palette), 3.5))
        if site.build("warehouse", wings):
            site.roof_clutter(base, length * depth / (70 if flat else 400), 3.5, 1.8, "cladding", "felt", "white")
            _skylights(site, base)
        site.trees(lot, 5)


def tanks(site: Site, block: Quad) -> None:
    site.land(block, "gravel", "concrete", "soil")
    for lot in (lot for row in block.rows() for lot in row.lots(site.rng, site.between(18, 35))):
        across = min(lot.length, lot.depth) * site.between(0.4, 0.8)
        disc = lot.anywhere(site.rng, across, across).oval(32)
        site.clutter(lot, 4)
        if site.chance(0.3):  # an open basin
            site.put(disc, "concrete", 0.5)
            middle = sum(disc) / len(disc)
            site.put([middle + 0.92 * (point - middle) for point in disc], "river")
        elif site.chance(0.8):
            wing = site.wing(disc, site.one_of("cladding", "white"), site.between(5, 14), range(32), 0.15)
            site.build("round", [wing._replace(texture="plain")])


def farm(site: Site, block: Quad) -> None:
    for field in block.lots(site.rng, site.between(25, 70), 0.4):
        site.land(field, "crop", "soil", *site.region.land)
        if site.chance(0.55):
            paint, height = site.paint("crop", "leaves", "soil"), site.one_of(0, 0, 1.2)
            for row in field.lots(site.rng, site.between(1.2, 3.5), 0):
                site.put(row.part(0, row.length * 0.3, 1, row.depth - 1), paint, height)
            continue
        yard, rest = field.rows()
        house(site, yard.anywhere(site.rng, site.between(10, 17), site.between(8, 12)), 3.5, 0.6, 0.4)
        barn = rest.anywhere(site.rng, site.between(7, 22), site.between(5, 11), site.between(-0.2, 0.2))
        site.build("barn", [site.wing(barn, site.one_of("tin", "old clay"), 4, site.one_of(GABLED, LEAN_TO), 0.25)])
        site.clutter(field, 12, 3)
        site.trees(field, 18)


def _skylights(site: Site, roof: Quad) -> None:
    if site.chance(0.3):
        return
    paint, width, share = site.paint("white", "glass", "panel", "felt"), site.between(0.8, 2.2), site.between(0.15, 0.7)
    rows = site.between(7, 16)
    for bay in roof.lots(site.rng, site.between(4, 10), 0):
        for cell in bay.turned().lots(site.rng, rows, 0):
            light = cell.box(cell.length / 2, cell.depth / 2, cell.length * share, width)
            site.plan.on_roofs.append(Patch(light, paint, 0.15))
