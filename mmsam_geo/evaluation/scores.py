"""Scores from exact areas. Only polygons that meet are compared, so the time grows with their number."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

MATCH = 0.5
"""Above this IoU, a prediction and a reference building are the same building."""
BOUNDARY = 1.0
"""Metres inside an outline that count as its boundary."""
MIN_TURN, SQUARE = 3.0, 10.0
"""Degrees. A smaller turn than the first is no corner, and one within the second of 90 is a right angle."""
NEAR, SAME, MIN_WALL = 0.3, 1e-4, 2.0
"""Metres. Outlines within `NEAR` of each other for `MIN_WALL` are neighbours, and within `SAME` they are one line."""

Shapes = NDArray[np.object_]
Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Scores:
    """Percentages, unless a name gives a unit. docs/evaluation.md defines each. One with nothing to measure is None."""

    building_iou: float
    pooled_iou: float
    boundary_iou: float
    object_f1: float
    predicted: int
    """The number of predicted polygons."""
    reference: int
    """The number of reference buildings."""
    precision: float | None
    recall: float
    wall_error_m: float | None
    c_iou: float
    right_angles: float | None
    reference_right_angles: float | None
    shared_walls: float | None
    reference_shared_walls: float | None
    overlap_m2: float


@dataclass(frozen=True)
class Outlines:
    """The valid polygons of one layer, in metres."""

    shapes: Shapes
    """Cut to the area that is scored."""
    whole: Shapes
    """As they were drawn. Corners and walls are judged on these, since a cut makes some of its own."""
    keys: pd.Series | None = None

    @cached_property
    def right_angles(self) -> float | None:
        turns, _ = _corners(self.whole)
        return _percent(np.abs(turns - 90) <= SQUARE)

    @cached_property
    def neighbours(self) -> NDArray[np.intp]:
        """(2, n): each pair once."""
        pairs = shapely.STRtree(self.whole).query(self.whole, "dwithin", NEAR)
        return pairs[:, pairs[0] < pairs[1]]

    @cached_property
    def shared_walls(self) -> float | None:
        """The share of neighbours that have most of the wall between them exactly in common."""
        lines, (first, second) = shapely.boundary(self.whole), self.neighbours
        others, of_pair = np.unique(second, return_inverse=True)
        near, same = (
            shapely.length(shapely.intersection(lines[first], shapely.buffer(lines[others], reach)[of_pair]))
            for reach in (NEAR, SAME)
        )
        return _percent((same > near / 2)[near > MIN_WALL])


class Comparison:
    """Predictions against reference buildings."""

    def __init__(self, found: Outlines, truth: Outlines) -> None:
        self.found, self.truth = found, truth
        building, prediction = shapely.STRtree(found.shapes).query(truth.shapes, "intersects")
        shared = shapely.area(shapely.intersection(truth.shapes[building], found.shapes[prediction]))
        areas = shapely.area(truth.shapes)[building], shapely.area(found.shapes)[prediction]
        pairs = {"building": building, "prediction": prediction, "iou": shared / (areas[0] + areas[1] - shared)}
        shares = {"of_building": shared / areas[0], "of_prediction": shared / areas[1]}
        self._pairs = pd.DataFrame(pairs | shares)[shared > 0]
        """Every building and prediction that overlap, and the share of each that the other covers."""
        self._matches = self._pairs[self._pairs.iou > MATCH]
        self._partners = self._find_partners()
        self._iou = _iou(truth.shapes, self._partners)
        ours, theirs = (
            np.bincount(_corners(shapes)[1], minlength=len(shapes)) for shapes in (self._partners, truth.shapes)
        )
        self._c_iou = self._iou * (1 - np.abs(ours - theirs) / np.maximum(ours + theirs, 1))
        # The ground between two outlines is a strip along the walls, and its mean width is their mean distance.
        between = (shapely.area(truth.shapes) + shapely.area(self._partners)) * (1 - self._iou) / (1 + self._iou)
        self._wall_error = np.where(self._iou > MATCH, between / shapely.length(truth.shapes), np.nan)

    def scores(self) -> Scores:
        found, truth = self.found.shapes, self.truth.shapes
        matches = min(self._matches.building.nunique(), self._matches.prediction.nunique())
        wall_errors = self._wall_error[~np.isnan(self._wall_error)]
        return Scores(
            building_iou=100 * float(self._iou.mean()),
            pooled_iou=100 * _pooled_iou(found, truth),
            boundary_iou=100 * float(_iou(_boundary(truth), _boundary(self._partners)).mean()),
            object_f1=200 * matches / (len(found) + len(truth)),
            predicted=len(found),
            reference=len(truth),
            precision=100 * matches / len(found) if len(found) else None,
            recall=100 * matches / len(truth),
            wall_error_m=float(wall_errors.mean()) if wall_errors.size else None,
            c_iou=100 * float(self._c_iou.mean()),
            right_angles=self.found.right_angles,
            reference_right_angles=self.truth.right_angles,
            shared_walls=self.found.shared_walls,
            reference_shared_walls=self.truth.shared_walls,
            overlap_m2=float(shapely.area(shapely.intersection(*self.found.whole[self.found.neighbours])).sum()),
        )

    def errors(self) -> tuple[pd.DataFrame, NDArray[np.intp]]:
        """What became of each reference building, and the predictions that lie mostly on none."""
        pairs, buildings = self._pairs, np.arange(len(self.truth.shapes))
        covering, within = pairs[pairs.of_building > MATCH], pairs[pairs.of_prediction > MATCH]
        parts = within.groupby("building").of_building.agg(["count", "sum"])
        covered = pairs.groupby("building").of_building.sum()
        outcomes = {
            "matched": self._matches.building,
            "merged": covering.building[covering.prediction.duplicated(keep=False)],
            "split": parts.index[(parts["count"] > 1) & (parts["sum"] > MATCH)],
            "inexact": covered.index[covered > 0.1],
        }
        table = {
            "outcome": np.select([np.isin(buildings, rows) for rows in outcomes.values()], list(outcomes), "missed"),
            "iou": (100 * self._iou).round(1),
            "c_iou": (100 * self._c_iou).round(1),
            "wall_m": self._wall_error.round(2),
        }
        on_buildings = pairs.groupby("prediction").of_prediction.sum()
        explained = [*on_buildings.index[on_buildings > MATCH], *covering.prediction]
        return pd.DataFrame(table), np.setdiff1d(np.arange(len(self.found.shapes)), explained)

    def _find_partners(self) -> Shapes:
        """For each building, the predictions with its key, merged, or else the one that overlaps it best.

        Two layers may each number their own rows. So a key counts only where the prediction overlaps that building,
        and is not plainly another one.
        """
        pairs, partners = self._pairs, np.full(len(self.truth.shapes), None)
        keyed = pairs.iloc[:0]
        if self.found.keys is not None and self.truth.keys is not None:
            same = (
                self.found.keys.array[pairs.prediction.to_numpy()] == self.truth.keys.array[pairs.building.to_numpy()]
            )
            best = pairs.groupby("prediction").iou.transform("max")
            keyed = pairs[same.to_numpy(bool, na_value=False) & ((best <= MATCH) | (pairs.iou == best))]
        free = pairs[~pairs.prediction.isin(keyed.prediction)]
        for chosen in (free.loc[free.groupby("building").iou.idxmax()], keyed):
            partners[chosen.building] = self.found.shapes[chosen.prediction]
        for building, parts in keyed[keyed.building.duplicated(keep=False)].groupby("building").prediction:
            partners[building] = shapely.union_all(self.found.shapes[parts])
        return partners


def _percent(flags: NDArray[np.bool_]) -> float | None:
    return 100 * float(flags.mean()) if flags.size else None


def _iou(first: Shapes, second: Shapes) -> Numbers:
    """0 where either is missing."""
    shared = shapely.area(shapely.intersection(first, second))
    return np.nan_to_num(shared / (shapely.area(first) + shapely.area(second) - shared))


def _boundary(shapes: Shapes) -> Shapes:
    return shapely.difference(shapes, shapely.buffer(shapes, -BOUNDARY, quad_segs=4))


def _pooled_iou(found: Shapes, truth: Shapes) -> float:
    first, second = (shapely.get_parts(shapely.disjoint_subset_union_all(shapes)) for shapes in (found, truth))
    one, other = shapely.STRtree(second).query(first)
    shared = shapely.area(shapely.intersection(first[one], second[other])).sum()
    return float(shared / (shapely.area(first).sum() + shapely.area(second).sum() - shared))


def _corners(shapes: Shapes) -> tuple[Numbers, NDArray[np.intp]]:
    """Every corner's turn in degrees, and the row of its shape."""
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    steps = np.diff(points, axis=0)
    is_wall = (ring[1:] == ring[:-1]) & (np.hypot(*steps.T) > 0.01)  # a centimetre has no direction to speak of
    headings, ring = np.degrees(np.arctan2(*steps[is_wall].T)), ring[1:][is_wall]
    following = np.arange(len(ring)) + 1
    last = np.searchsorted(ring, ring, "right") == following
    following[last] = np.searchsorted(ring, ring[last], "left")
    turns = np.abs((headings[following] - headings + 180) % 360 - 180)
    return turns[turns > MIN_TURN], shape_of_part[part_of_ring[ring[turns > MIN_TURN]]]
