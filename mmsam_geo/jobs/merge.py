"""From the blocks' results to footprints, a chunk at a time. A chunk sees its neighbours, so no edge shows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import shapely

from mmsam_geo.inference.predictor import Prediction
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.jobs.journal import Journal, SpatialTable
from mmsam_geo.polygons.blocks import surroundings
from mmsam_geo.polygons.footprints import STREET, Shape, reach
from mmsam_geo.polygons.trace import main_parts
from mmsam_geo.polygons.walls import Shapes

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
                    union = main_parts(shapely.union_all([outline.geometry for outline in outlines]))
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


def separate_outlines(journal: Journal, shaper: Shaper, fixed: shapely.STRtree | None = None) -> None:
    """Make the footprints, which share walls with each other and with the `fixed` outlines, and overlap none.

    Houses that touch are settled together, however many chunks they lie in.
    """
    done: set[int] = set()
    for numbers in journal.outlines.chunks():
        members = _followed(journal.outlines, set(numbers) - done, reach(shaper.resolution))
        done = {number for number in done | members.keys() if number > numbers[-1]}
        near: dict[int, Prediction] = journal.outlines.with_neighbours(members, STREET)
        beside = []
        if fixed is not None:
            beside = list(fixed.geometries[np.unique(fixed.query(surroundings(_shapes(members), STREET))[1])])
        nearby = [outline for number, outline in near.items() if number not in members]
        footprints = shaper.partition(list(members.values()), beside, nearby)
        with journal.transaction:
            journal.footprints.put((n, found, found.geometry) for n, found in zip(members, footprints, strict=True))


def split_footprints(
    journal: Journal, numbers: list[int], shaper: Shaper, cutters: shapely.STRtree
) -> list[tuple[int, int, Prediction]]:
    """`Shaper.split` of these footprints. Their neighbours are split too, as a cut may end on a shared wall."""
    near: dict[int, Prediction] = journal.footprints.with_neighbours(numbers)
    place, order = {number: index for index, number in enumerate(numbers)}, list(near)
    pieces = shaper.split(list(near.values()), cutters)
    return [(place[order[index]], parcel, piece) for index, parcel, piece in pieces if order[index] in place]


def _followed(table: SpatialTable, numbers: set[int], distance: float) -> dict[int, Prediction]:
    """These outlines, and all that steps of at most `distance` lead to."""
    members: dict[int, Prediction] = table.get(numbers)
    added = members
    while others := {n: found for n, found in table.with_neighbours(added, distance).items() if n not in members}:
        reached = np.unique(shapely.STRtree(_shapes(others)).query(_shapes(added), "dwithin", distance)[1])
        added = {number: others[number] for number in np.array(list(others))[reached].tolist()}
        members |= added
    return members


def _shapes(outlines: dict[int, Prediction]) -> Shapes:
    return np.array([outline.geometry for outline in outlines.values()], object)
