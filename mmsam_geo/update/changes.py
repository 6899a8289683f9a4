"""The rules of change: which footprints are gone, which have grown or shrunk, and which buildings are new.

The evidence is the map of the probability of a building, the outlines that the search found, and the outline that the
decoder draws when it is prompted with an old footprint. Where they are unsure or disagree, a footprint stays as it is.
All shapes are in metres, where the old layer has them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.inference.predictor import Prediction
from mmsam_geo.polygons.trace import main_parts, offset, without_slivers
from mmsam_geo.update.evidence import BUILT, OPEN, Sight, Thresholds, moved

CHANGES = UNCHANGED, CHANGED, NEW, NOT_FOUND, NOT_CHECKED, REDRAWN = (
    "unchanged",
    "changed",
    "new",
    "not found",
    "not checked",
    "redrawn",
)

CONFIRMED = 0.7
"""A building stands if the decoder's outline has this IoU with its footprint."""
MIN_AREA = 15.0
"""Square metres. By default no smaller building is flagged: registers leave sheds out, and trees hide them."""
MIN_SEEN = 0.8
"""The share of a footprint that the data must show for it to be checked."""
STANDING = 1 / 3
"""A building stands if the search found this share of it."""
DRIFT = 3.0
"""Metres by which one roof may lie off its footprint, through lean or careless drawing."""
MIN_WIDTH, MIN_PART = 2.5, 10.0
"""Metres and square metres. A narrower or smaller difference is eaves, a porch, or only another way of drawing."""
MIN_SHARE, LARGE_PART = 0.15, 100.0
"""A part that is added or gone must be this share of its building, or else this many square metres."""
NEIGHBOUR_SHARE = 0.6
"""In a row of joined houses, an addition of this share of the house beside it is a house of its own."""
SMALL = 10.0
"""Square metres. A flag of this size is half as sure as a large one, since the model errs most on small things."""


@dataclass(frozen=True)
class Verdict:
    change: str
    sureness: float = float("nan")
    """From 0 to 1, for a flag."""
    note: str | None = None
    outline: Prediction | None = None
    """The new outline, where there is one."""


class Findings(Protocol):
    """What the data shows."""

    thresholds: Thresholds

    def sight(self, shape: shapely.Geometry) -> Sight:
        """The map within a shape."""

    def found_near(self, shape: shapely.Geometry) -> list[Prediction]:
        """The search's outlines whose bounds meet the shape's."""

    def prompted(self, shape: shapely.Geometry) -> shapely.Geometry | None:
        """The decoder's outline for a footprint, or None if it is unsure. This is costly."""

    def tall_enough(self, outline: Prediction) -> bool:
        """Whether the heights allow that this is a building."""


class Comparison:
    """The old `footprints` against the data: `test` them, `add` every found outline, then ask for each `verdict`.

    A footprint that is not tested only counts as known. A building under `min_area` is neither new nor gone.
    """

    def __init__(self, footprints: NDArray[np.object_], findings: Findings, min_area: float) -> None:
        self._old, self._tree, self._data, self._min_area = footprints, shapely.STRtree(footprints), findings, min_area
        self._probability = np.full(len(footprints), np.nan)
        self._gone = np.zeros(len(footprints), bool)
        self._wings: dict[int, list[Verdict]] = defaultdict(list)
        self._rebuilt: dict[int, list[Verdict]] = defaultdict(list)

    def test(self, row: int) -> None:
        """Look at the ground under an old footprint."""
        old = self._old[row]
        whole = self._data.sight(old)
        if whole.seen >= MIN_SEEN:
            core = offset(old, -1)  # clear of a neighbour's roof
            inner = self._data.sight(core).probability if core.area > old.area / 4 else np.nan
            self._probability[row] = probability = whole.probability if np.isnan(inner) else inner
            limits = self._data.thresholds
            self._gone[row] = probability <= limits.bare or (
                probability <= limits.doubtful and not self._is_outlined(old)
            )

    def add(self, found: Prediction) -> list[Verdict]:
        """The new buildings within a found outline. What changes an old footprint is kept for its verdict."""
        roof = found.geometry
        near = self._tree.query(roof, "dwithin", DRIFT)
        standing, new = near[~self._gone[near]], []
        for part in self._additions(roof, standing):
            sight = self._data.sight(part)
            if sight.seen < MIN_SEEN or sight.probability < BUILT or not self._data.tall_enough(_drawn(found, part)):
                continue
            verdict = Verdict(NEW, _sureness(sight.probability, BUILT, 1, part), outline=_drawn(found, part))
            is_building = part.area >= self._min_area
            if is_building and (row := self._replaced(part, near[self._gone[near]])) is not None:
                self._rebuilt[row].append(verdict)
            elif (row := self._extended(part, roof, standing)) is None:
                new += [verdict] if is_building else []
            elif _matters(part, self._old[row]):
                self._wings[row].append(verdict)
        return new

    def verdict(self, row: int) -> Verdict:
        """What became of an old footprint."""
        old, probability = self._old[row], self._probability[row]
        if np.isnan(probability):
            return Verdict(NOT_CHECKED)
        if rebuilt := self._rebuilt.get(row):
            return _changed("rebuilt", rebuilt, shapely.union_all(_shapes(rebuilt)))
        if self._gone[row] and old.area < self._min_area:
            return Verdict(NOT_CHECKED, note="too small")
        if self._gone[row]:
            return Verdict(NOT_FOUND, _sureness(probability, self._data.thresholds.doubtful, 0, old))
        wings, losses = self._wings.get(row, []), self._losses(old)
        if not (wings or losses):
            return Verdict(UNCHANGED, note="hidden or unclear" if probability < 0.5 else None)
        remains = without_slivers(old - shapely.union_all(_shapes(losses)), MIN_WIDTH / 2) if losses else old
        outline = shapely.union_all([remains, *(_welded(wing, old) for wing in _shapes(wings))])
        note = "rebuilt" if wings and losses else "extended" if wings else "partly demolished"
        return _changed(note, [*wings, *losses], outline) if outline else Verdict(UNCHANGED)

    def sole_roof(self, row: int, shape: shapely.Geometry) -> Prediction | None:
        """The found outline that covers most of `shape`, which is this row's building, and no other footprint."""
        for found in self._data.found_near(shape):
            under = self._under(found.geometry, self._tree.query(found.geometry, "intersects"))
            if (shape & found.geometry).area > 2 / 3 * shape.area and set(under) <= {row}:
                return found
        return None

    def _is_outlined(self, old: shapely.Geometry) -> bool:
        """Whether the search or else the decoder sees a building here. A small one is not worth decoding."""
        roofs = shapely.union_all([found.geometry for found in self._data.found_near(old)])
        if (old & roofs).area >= STANDING * old.area:
            return True
        drawn = self._data.prompted(old) if old.area >= self._min_area else None
        return bool(drawn and (old & drawn).area >= CONFIRMED * (old | drawn).area)

    def _additions(self, roof: shapely.Geometry, rows: NDArray[np.intp]) -> list[shapely.Geometry]:
        """The parts of a roof that no footprint explains."""
        wings = [wing for row in rows for wing in _shapes(self._wings.get(row, []))]
        known = shapely.union_all([*self._old[rows], *wings])
        if (roof & known).area < 0.1 * roof.area:
            rest = main_parts(roof - known)
            return [rest] if rest else []
        return _unexplained(roof, shapely.union_all(self._old[self._under(roof, rows)]), known)

    def _losses(self, old: shapely.Geometry) -> list[Verdict]:
        """The parts of a footprint that are plainly open ground, and that the decoder leaves out too."""
        found = [found for found in self._data.found_near(old) if old.intersects(found.geometry)]
        if not found:
            return []
        roofs, losses = shapely.union_all([one.geometry for one in found]), []
        best = max(found, key=lambda one: (one.geometry & old).area)
        limit = min(OPEN, 3 * self._data.thresholds.doubtful)  # The map blurs the standing roof into the part.
        for part in _unexplained(old, roofs, roofs):
            sight = self._data.sight(offset(part, -0.5) or part)
            if _matters(part, old) and sight.seen >= MIN_SEEN and sight.probability < limit:
                losses.append(
                    Verdict(CHANGED, _sureness(sight.probability, limit, 0, part), outline=_drawn(best, part))
                )
        drawn = self._data.prompted(old) if losses else None
        pairs = zip(losses, _shapes(losses), strict=True)
        return [loss for loss, part in pairs if drawn and (part & drawn).area < STANDING * part.area]

    def _under(self, roof: shapely.Geometry, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Those of the footprints that share a good part of themselves, or of the roof, with the roof."""
        shared = shapely.area(shapely.intersection(self._old[rows], roof))
        return rows[shared >= STANDING * np.minimum(shapely.area(self._old[rows]), roof.area)]

    def _replaced(self, part: shapely.Geometry, gone: NDArray[np.intp]) -> int | None:
        """The footprint whose place a new roof has taken: one that it overlaps, or one of its size beside it."""
        shapes = self._old[gone]
        alike = (np.abs(np.log2(shapely.area(shapes) / part.area)) < 1) & shapely.dwithin(shapes, part, DRIFT / 2)
        shared = shapely.area(shapely.intersection(shapes, part))
        candidates = np.flatnonzero(alike | (shared > 0))
        return int(gone[candidates[shared[candidates].argmax()]]) if len(candidates) else None

    def _extended(self, part: shapely.Geometry, roof: shapely.Geometry, rows: NDArray[np.intp]) -> int | None:
        """The footprint of which the part is a wing, or None if it is a building of its own."""
        under = self._under(roof, rows)
        walls = shapely.area(shapely.intersection(self._old[under], offset(part, 0.1)))
        if not walls.any():
            return None
        row = int(under[walls.argmax()])
        return None if part.area >= (NEIGHBOUR_SHARE if len(under) > 1 else 2) * self._old[row].area else row


def _unexplained(
    shape: shapely.Geometry, counterpart: shapely.Geometry, cover: shapely.Geometry
) -> list[shapely.Polygon]:
    """The wide parts of `shape` outside `cover` that remain even if its `counterpart` has drifted to fit it best."""
    parts = [part for part in _wide_parts(shape - cover) if part.area >= MIN_PART]
    if not parts or counterpart.is_empty:
        return parts
    steps = np.linspace(-DRIFT, DRIFT, 9)
    drifts = [np.array([east, north]) for east in steps for north in steps if np.hypot(east, north) <= DRIFT]
    drifted = np.array([moved(counterpart, drift) for drift in drifts])
    # Each metre of drift must gain some overlap. Otherwise a footprint would slide about within a larger roof.
    gains = shapely.area(shapely.intersection(drifted, shape)) - np.hypot(*np.transpose(drifts)) * shape.length / 20
    fitted = drifted[gains.argmax()]
    return [part for part in parts if sum(rest.area for rest in _wide_parts(part - fitted)) >= MIN_PART]


def _wide_parts(shape: shapely.Geometry) -> list[shapely.Polygon]:
    return [part for piece in shapely.get_parts(shape) for part in shapely.get_parts(without_slivers(piece, MIN_WIDTH))]


def _welded(wing: shapely.Geometry, old: shapely.Geometry) -> shapely.Geometry:
    """The wing, reaching a little into the footprint, so that rounding leaves no hairline between the two."""
    return wing | (offset(wing, 0.001) & offset(old, 0.001))


def _matters(part: shapely.Geometry, old: shapely.Geometry) -> bool:
    return bool(part.area >= min(MIN_SHARE * old.area, LARGE_PART))


def _sureness(probability: float, threshold: float, certain: float, part: shapely.Geometry) -> float:
    """For a large part, from a half at the threshold to 1 at certainty."""
    return float((1 + (probability - threshold) / (certain - threshold)) / 2 * part.area / (part.area + SMALL))


def _drawn(found: Prediction, shape: shapely.Geometry) -> Prediction:
    parts = shapely.get_parts(shape)
    return replace(found, geometry=shapely.multipolygons(parts[shapely.area(parts) > 0]))


def _shapes(verdicts: Sequence[Verdict]) -> list[shapely.Geometry]:
    return [verdict.outline.geometry for verdict in verdicts if verdict.outline]


def _changed(note: str, parts: Sequence[Verdict], shape: shapely.Geometry) -> Verdict:
    surest = max(parts, key=lambda part: part.sureness)
    return Verdict(CHANGED, surest.sureness, note, surest.outline and _drawn(surest.outline, shape))
