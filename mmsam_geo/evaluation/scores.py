"""Scores from exact areas. Only polygons that meet are compared, so the time grows with their number."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

BOUNDARY = 1.0
"""Metres inside an outline that count as its boundary."""
MATCH = 0.5

Shapes = NDArray[np.object_]


@dataclass(frozen=True)
class Scores:
    """Percentages, then counts of polygons."""

    building_iou: float
    pooled_iou: float
    boundary_iou: float
    object_f1: float
    predicted: int
    reference: int


def score(predicted: gpd.GeoDataFrame, reference: gpd.GeoDataFrame, key: str | None) -> Scores:
    """Both hold valid polygons in metres. A building is paired by the column `key`, or else by its best overlap."""
    found, truth = np.array(predicted.geometry), np.array(reference.geometry)
    buildings, candidates = shapely.STRtree(found).query(truth, "intersects")
    overlaps = _iou(truth[buildings], found[candidates])
    if key:
        partners = _merged_by(predicted, key).reindex(reference[key]).to_numpy(object, na_value=None)
    else:
        best = pd.Series(overlaps).groupby(buildings).idxmax().to_numpy(int)
        partners = np.full(len(truth), None)
        partners[buildings[best]] = found[candidates[best]]
    matches = min(len(np.unique(side[overlaps > MATCH])) for side in (buildings, candidates))
    return Scores(
        building_iou=100 * float(_iou(truth, partners).mean()),
        pooled_iou=100 * _pooled_iou(found, truth),
        boundary_iou=100 * float(_iou(_boundary(truth), _boundary(partners)).mean()),
        object_f1=200 * matches / (len(found) + len(truth)),
        predicted=len(found),
        reference=len(truth),
    )


def _iou(first: Shapes, second: Shapes) -> NDArray[np.float64]:
    """0 where either is missing."""
    shared = shapely.area(shapely.intersection(first, second))
    return np.nan_to_num(shared / (shapely.area(first) + shapely.area(second) - shared))


def _merged_by(frame: gpd.GeoDataFrame, key: str) -> pd.Series:
    shapes = pd.Series(np.array(frame.geometry), frame[key], object)[frame[key].notna().to_numpy()]
    repeated = shapes.index.duplicated(keep=False)
    return pd.concat([shapes[~repeated], shapes[repeated].groupby(level=0).agg(shapely.union_all)])


def _boundary(shapes: Shapes) -> Shapes:
    return shapely.difference(shapes, shapely.buffer(shapes, -BOUNDARY, quad_segs=4))


def _pooled_iou(found: Shapes, truth: Shapes) -> float:
    first, second = (shapely.get_parts(shapely.disjoint_subset_union_all(shapes)) for shapes in (found, truth))
    one, other = shapely.STRtree(second).query(first)
    shared = shapely.area(shapely.intersection(first[one], second[other])).sum()
    return float(shared / (shapely.area(first).sum() + shapely.area(second).sum() - shared))
