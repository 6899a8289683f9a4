"""From an update's finished blocks to its rows."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.inference.buildings import MIN_AREA, Building, Limits, describe
from mmsam_geo.inference.predictor import Prediction
from mmsam_geo.jobs.journal import CHUNK, Journal
from mmsam_geo.jobs.merge import join_detections, separate_outlines, split_footprints
from mmsam_geo.jobs.run import Job
from mmsam_geo.polygons.trace import offset
from mmsam_geo.progress import progress
from mmsam_geo.scene.tiles import Tile, plan_tiles
from mmsam_geo.sources.damage import Unreadable, tolerating
from mmsam_geo.update.changes import CHANGED, NEW, REDRAWN, UNCHANGED, Comparison, Verdict
from mmsam_geo.update.evidence import Evidence, Sight, Thresholds, moved
from mmsam_geo.update.plan import PROMPT_ROOM, UpdatePlan, prompt_for, redrawn_record
from mmsam_geo.update.rows import Rows

logger = logging.getLogger(__name__)

MIN_SCORE = 0.5
"""An outline from an old footprint's prompt is a sign of a building only with this score."""
WHOLLY_SEEN = 0.97
"""A footprint is redrawn only if the data shows this share of it, or the new outline would be cut short."""


class JobFindings:
    """What a finished job's data shows. Shapes lie where the footprints do, and `shift` takes them to the data."""

    def __init__(self, job: Job, evidence: Evidence, shift: NDArray[np.float64], thresholds: Thresholds) -> None:
        self._job, self._evidence, self._shift, self.thresholds = job, evidence, shift, thresholds
        self._limits = replace(job.request.limits, min_area=0)  # A wing may be smaller than a building.
        self._newest = job.predictor.subset(job.predictor.scene.newest)

    def found(self) -> Iterator[list[Prediction]]:
        """All the search's outlines, in chunks."""
        outlines = self._job.journal.outlines
        return (_moved(outlines.get(numbers).values(), -self._shift) for numbers in outlines.chunks())

    def found_near(self, shape: shapely.Geometry) -> list[Prediction]:
        return _moved(self._job.journal.outlines.within(moved(shape, self._shift).bounds).values(), -self._shift)

    def sight(self, shape: shapely.Geometry) -> Sight:
        return self._evidence.sight(moved(shape, self._shift))

    def tall_enough(self, outline: Prediction) -> bool:
        return bool(self._limits.keep(self._job.predictor, _moved([outline], self._shift)))

    def described(self, outlines: Sequence[Prediction]) -> list[Building]:
        return describe(self._job.predictor, outlines, self._job.worker.measure(_moved(outlines, self._shift)))

    def prompted(self, shape: shapely.Geometry) -> shapely.Geometry | None:
        """Few footprints are in doubt, so each gets a small tile of its own here, and the blocks decode none.

        Only the newest sensors are asked, since an older one still shows a building that has been demolished.
        """
        predictor = self._newest
        prompt = prompt_for(predictor.grid, moved(shape, self._shift))
        [(tile, _)] = plan_tiles([prompt.extent])
        try:
            with tolerating():
                [outline] = predictor.predict(predictor.encode(tile), [prompt])
        except Unreadable:
            return shape  # Nothing speaks against it.
        return moved(outline.geometry, -self._shift) if outline.score >= MIN_SCORE else None


class Update:
    """The comparison of a finished job with its old layer. `drawn` is an empty journal, for the model's outlines.

    New outlines are moved by the layer's offset, so that they fit among the old ones. With `redraw` the old ones are
    replaced, and so all are left where the data has them.
    """

    def __init__(self, job: Job, drawn: Journal, redraw: bool) -> None:
        plan, predictor = job.plan, job.predictor
        assert isinstance(plan, UpdatePlan) and plan.search  # nosec B101
        self._job, self._drawn, self._redraw, self.register = job, drawn, redraw, plan.register
        self._block_of = {block.tile: block.number for block in plan.blocks if block.prompts is None}
        self._evidence = Evidence(predictor, self._saved_map)
        self._offset = self._evidence.layer_offset(self.register.surveyed) if plan.offset is None else plan.offset
        if self._offset.any():
            logger.warning(
                "%s: the data lies %+.1f m east and %+.1f m north of the whole layer. That counts as no change, and "
                "new outlines are placed to fit the %s.",
                *(self.register.layer.label, *self._offset, "data" if redraw else "layer"),
            )
        self._footprints = moved(self.register.footprints, self._offset * redraw)
        thresholds = self._evidence.thresholds(moved(self.register.surveyed, self._offset))
        self._findings = JobFindings(job, self._evidence, self._offset * (not redraw), thresholds)
        search, limits = (
            plan.search,
            Limits(min(MIN_AREA, job.request.limits.min_area), 0, job.request.limits.min_score),
        )
        with tolerating():  # Only tiles outside the area are read here.
            join_detections(job.journal, lambda group: limits.keep(predictor, search.settle(group)), job.shaper)
        self._sureness: dict[int, float] = {}
        self._verdicts = self._compare()
        self._separate()

    def metadata(self) -> dict[str, str]:
        """The job's provenance, with the layer's offset."""
        own = {"redraw": self._redraw, "offset": dict(zip(("east", "north"), self._offset.tolist(), strict=True))}
        return self._job.metadata() | {"MMSAM_GEO_UPDATE": json.dumps(own)}

    def frames(self) -> Iterator[gpd.GeoDataFrame]:
        """All the old rows, and then the new ones in chunks, from the surest."""
        register = self.register
        rows, owned = Rows(register.layer.rows, self._job.predictor), register.owns(register.footprints)
        row_of = register.rows.tolist()
        verdicts = {index: verdict for index, verdict in self._verdicts.items() if owned[index]}
        outlines = {index: verdict.outline for index, verdict in verdicts.items() if verdict.outline}
        outlines |= {index: fitted for index, fitted in self._drawn.footprints.get(outlines).items() if fitted.geometry}
        buildings = zip(outlines, self._findings.described(list(outlines.values())), strict=True)
        yield rows.old({row_of[i]: verdict for i, verdict in verdicts.items()}, {row_of[i]: b for i, b in buildings})
        ranked = sorted(self._sureness, key=lambda number: -self._sureness[number])
        for start in range(0, len(ranked), CHUNK):
            if new := self._new_buildings(ranked[start : start + CHUNK]):
                flags, pieces = zip(*new, strict=True)
                yield rows.new(flags, self._findings.described(pieces))

    def _new_buildings(self, numbers: list[int]) -> list[tuple[Verdict, Prediction]]:
        """The pieces of these new outlines that are in the area and still large enough, in the same order."""
        if parcels := self._job.plan.parcels:
            split = split_footprints(self._drawn, numbers, self._job.shaper, parcels.shapes)
            pieces = [(numbers[index], piece) for index, _, piece in sorted(split, key=lambda entry: entry[0])]
        else:
            saved = self._drawn.footprints.get(numbers)
            pieces = [(number, saved[number]) for number in numbers]
        shapes = np.array([piece.geometry for _, piece in pieces], object)
        kept = self.register.owns(shapes) & (shapely.area(shapes) >= self._job.request.limits.min_area)
        return [(Verdict(NEW, self._sureness[number]), piece) for number, piece in compress(pieces, kept)]

    def _compare(self) -> dict[int, Verdict]:
        """The verdicts by the register's index. New buildings go to `drawn`, under the numbers after those."""
        compared = self.register.compared()
        # Neighbours come in a row, so that each tile's map is unpacked about once.
        order = compared[np.lexsort(self._evidence.squares_of(self._footprints[compared]).T[::-1])].tolist()
        comparison = Comparison(self._footprints, self._findings, self._job.request.limits.min_area)
        with progress("Comparing", len(order), "footprints") as advance:
            for index in order:
                comparison.test(index)
                advance()
        for found in self._findings.found():
            with self._drawn.transaction:
                for new in chain.from_iterable(map(comparison.add, found)):
                    number = len(self._footprints) + len(self._sureness)
                    self._sureness[number] = new.sureness
                    self._keep(number, new.outline)
        verdicts = {index: comparison.verdict(index) for index in order}
        if self._redraw:
            with self._drawn.transaction:
                verdicts = {index: self._redrawn(index, verdict, comparison) for index, verdict in verdicts.items()}
        return verdicts

    def _redrawn(self, index: int, verdict: Verdict, comparison: Comparison) -> Verdict:
        """A building that stands in plain view gets the outline from its prompt, or the search's if it outgrew that."""
        old = self._footprints[index]
        roof = comparison.sole_roof(index, verdict.outline.geometry if verdict.outline else old)
        if verdict.change == CHANGED:
            verdict = replace(verdict, outline=roof or verdict.outline)
        elif verdict.change == UNCHANGED and not verdict.note and self._findings.sight(old).seen >= WHOLLY_SEEN:
            prompted = self._job.journal.records.get([redrawn_record(index)]).get(redrawn_record(index))
            outgrown = (
                roof and 0.5 < (roof.geometry & offset(old, PROMPT_ROOM)).area / shapely.area(roof.geometry) < 0.95
            )
            if (outline := roof if outgrown else prompted) and outline.geometry:
                verdict = Verdict(REDRAWN, outline=outline)
        self._keep(index, verdict.outline)
        return verdict

    def _separate(self) -> None:
        """Fit the model's outlines to each other, and to the footprints that stay."""
        fixed = self.register.footprints.copy()
        for index, verdict in self._verdicts.items():
            if verdict.outline:
                fixed[index] = None if self._redraw else verdict.outline.geometry
        separate_outlines(self._drawn, self._job.shaper, shapely.STRtree(fixed))

    def _keep(self, number: int, outline: Prediction | None) -> None:
        if outline:
            self._drawn.outlines.put([(number, outline, outline.geometry)])

    def _saved_map(self, tile: Tile) -> str | None:
        if (number := self._block_of.get(tile)) is None:
            return None
        return self._job.journal.records.get([number]).get(number, "")  # A damaged tile left none.


def _moved(outlines: Iterable[Prediction], shift: NDArray[np.float64]) -> list[Prediction]:
    return [replace(outline, geometry=moved(outline.geometry, shift)) for outline in outlines]
