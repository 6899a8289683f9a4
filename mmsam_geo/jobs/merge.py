"""From the blocks' results to footprints, a chunk at a time. A chunk sees its neighbours, so no edge shows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import shapely

from mmsam_geo.inference.engine import Outline
from mmsam_geo.jobs.journal import Journal, Shelf
from mmsam_geo.polygons.footprints import Shape, separate

if TYPE_CHECKING:
    from mmsam_geo.inference.search import Sighting


def join_sightings(journal: Journal, region: shapely.Geometry, regular: Callable[[Shape], Shape]) -> None:
    """Make one outline of each building that meets `region`, numbered as its first sighting is."""
    from mmsam_geo.inference.search import join

    for numbers in journal.sightings.chunks():
        with journal.transaction:
            for first, group in _groups(journal.sightings, numbers):
                outline = join([sighting for sighting, _ in group])
                if outline and region.intersects(outline.geometry):
                    ready = [shape for sighting, shape in group if sighting.outline is outline]
                    if shape := ready[0] if ready else regular(outline.geometry):
                        journal.outlines.put([(first, replace(outline, geometry=shape), shape)])


def _groups(shelf: Shelf, numbers: list[int]) -> Iterator[tuple[int, list[tuple["Sighting", Shape]]]]:
    """The buildings whose first sighting is among `numbers`, each followed as far as it goes."""
    from mmsam_geo.inference.search import group_sightings

    wanted = set(numbers)
    while True:
        near = shelf.with_neighbours(wanted)
        number_of = {id(sighting): number for number, (sighting, _) in near.items()}
        groups = [[number_of[id(s)] for s in group] for group in group_sightings([s for s, _ in near.values()])]
        own = [group for group in groups if numbers[0] <= min(group) <= numbers[-1]]
        members = {number for group in own for number in group}
        if members <= wanted:
            return ((min(group), [near[number] for number in group]) for group in own)
        wanted |= members


def separate_outlines(journal: Journal) -> None:
    """Make the footprints, of which no two overlap."""
    for numbers in journal.outlines.chunks():
        near: dict[int, Outline] = journal.outlines.with_neighbours(numbers)
        shapes = separate([found.geometry for found in near.values()], [found.score for found in near.values()])
        shape_of = dict(zip(near, shapes, strict=True))
        with journal.transaction:
            journal.footprints.put(
                (number, replace(near[number], geometry=shape_of[number]), None) for number in numbers
            )
