"""From the blocks' results to footprints, a chunk at a time. A chunk sees its neighbours, so no edge shows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from shapely import union_all

from mmsam_geo.inference.predictor import Prediction
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.jobs.journal import Journal, SpatialTable
from mmsam_geo.polygons.footprints import Shape
from mmsam_geo.polygons.trace import main_parts

if TYPE_CHECKING:
    from mmsam_geo.inference.detection import Detection


def join_detections(journal: Journal, settle: Callable[[list["Detection"]], list[Prediction]], shaper: Shaper) -> None:
    """Make the outlines that `settle` finds in each group of detections, under the numbers of those detections."""
    for numbers in journal.detections.chunks():
        with journal.transaction:
            for group in _groups(journal.detections, numbers):
                ready = {id(detection.prediction): shape for detection, shape in group.values()}
                outlines = settle([detection for detection, _ in group.values()])
                if len(outlines) > len(group):  # Split by a tile outside the plan, which has no numbers to give.
                    union = main_parts(union_all([outline.geometry for outline in outlines]))
                    outlines = [replace(outlines[0], geometry=union, logits=None)]
                for number, outline in zip(sorted(group), outlines, strict=False):
                    if shape := ready.get(id(outline)) or shaper.shape([outline])[0].geometry:
                        journal.outlines.put([(number, replace(outline, geometry=shape, logits=None), shape)])


def _groups(table: SpatialTable, numbers: list[int]) -> Iterator[dict[int, tuple["Detection", Shape]]]:
    """The buildings whose first detection is among `numbers`, each followed as far as it goes."""
    from mmsam_geo.inference.detection import group_detections

    wanted = set(numbers)
    while True:
        near = table.with_neighbours(wanted)
        number_of = {id(detection): number for number, (detection, _) in near.items()}
        groups = [[number_of[id(s)] for s in group] for group in group_detections([s for s, _ in near.values()])]
        own = [group for group in groups if numbers[0] <= min(group) <= numbers[-1]]
        members = {number for group in own for number in group}
        if members <= wanted:
            return ({number: near[number] for number in group} for group in own)
        wanted |= members


def separate_outlines(journal: Journal, shaper: Shaper) -> None:
    """Make the footprints, of which no two overlap."""
    for numbers in journal.outlines.chunks():
        near: dict[int, Prediction] = journal.outlines.with_neighbours(numbers)
        footprints = dict(zip(near, shaper.partition(list(near.values())), strict=True))
        with journal.transaction:
            journal.footprints.put((number, footprints[number], None) for number in numbers)
