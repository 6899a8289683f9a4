"""From the blocks' results to footprints, a chunk at a time. A chunk sees its neighbours, so no edge shows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from shapely import union_all

from mmsam_geo.inference.engine import Outline
from mmsam_geo.jobs.journal import Journal, SpatialTable
from mmsam_geo.polygons.footprints import Shape, separate
from mmsam_geo.polygons.trace import main_parts

if TYPE_CHECKING:
    from mmsam_geo.inference.search import Detection


def join_sightings(
    journal: Journal, settle: Callable[[list["Detection"]], list[Outline]], regular: Callable[[Shape], Shape]
) -> None:
    """Make the outlines that `settle` finds in each group of sightings, under the numbers of those sightings."""
    for numbers in journal.sightings.chunks():
        with journal.transaction:
            for group in _groups(journal.sightings, numbers):
                ready = {id(sighting.outline): shape for sighting, shape in group.values()}
                outlines = settle([sighting for sighting, _ in group.values()])
                if len(outlines) > len(group):  # Split by a tile outside the plan, which has no numbers to give.
                    outlines = [replace(outlines[0], geometry=main_parts(union_all([o.geometry for o in outlines])))]
                for number, outline in zip(sorted(group), outlines, strict=False):
                    if shape := ready.get(id(outline)) or regular(outline.geometry):
                        journal.outlines.put([(number, replace(outline, geometry=shape), shape)])


def _groups(shelf: SpatialTable, numbers: list[int]) -> Iterator[dict[int, tuple["Detection", Shape]]]:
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
            return ({number: near[number] for number in group} for group in own)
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
