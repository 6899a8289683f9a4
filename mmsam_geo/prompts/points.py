"""Point prompts: whether each includes or excludes, and the building that it belongs to."""

import logging

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.columns import find_column

logger = logging.getLogger(__name__)

INCLUDE = {"1", "true", "yes", "y", "include", "positive", "foreground", "+"}
EXCLUDE = {"0", "-1", "false", "no", "n", "exclude", "negative", "background", "-"}
SHARED_IDS = ("buildingid", "promptid")
REACH = 50.0
"""Metres within which a point may belong to a prompt on weak evidence: its nearness, or a column named only `id`."""
WIDEST_BUILDING = 2000.0
"""Metres."""


def split_labels(frame: gpd.GeoDataFrame, label: str) -> tuple[gpd.GeoDataFrame, NDArray[np.bool_]]:
    """The frame without its label column, and whether each row includes. A blank label includes."""
    name = find_column(frame.columns, ("include", "pointlabel", "label"))
    if name is None:
        return frame, np.ones(len(frame), bool)
    words = _as_text(frame[name]).str.lower()
    unknown = words[words.notna() & ~words.isin(INCLUDE | EXCLUDE)]
    if len(unknown) == words.notna().sum() > 0:
        logger.warning("%s: column %s holds neither 1 nor 0, so every point is an include point", label, name)
        return frame, np.ones(len(frame), bool)
    if len(unknown):
        raise InputError(
            f"{label}: column {name} holds {unknown.iloc[0]!r}. "
            "Use 1 to include a point and 0 to exclude it, or rename the column if it means something else."
        )
    return frame.drop(columns=name), ~words.isin(EXCLUDE).to_numpy()


def assign_points(
    points: gpd.GeoDataFrame, include: NDArray[np.bool_], boxes: gpd.GeoDataFrame, label: str
) -> NDArray[np.intp]:
    """The prompt of each row of `points`: a row of `boxes`, or a new prompt, numbered on from them."""
    owners = _by_shared_id(points, boxes, label)
    ids = _building_ids(points, include, label)
    unnamed = (owners < 0) & (ids.isna().to_numpy() | (not _shares_ids(points, boxes)))
    owners[unnamed] = _by_holding_box(points.geometry.values[unnamed], include[unnamed], boxes.geometry.values)
    # A point outside every box follows the first point of its building that found one.
    found = pd.Series(owners).where(owners >= 0).groupby(ids).transform("first").fillna(-1)
    owners = np.where(owners < 0, found.to_numpy(np.intp), owners)

    codes = pd.factorize(ids)[0]
    keys = np.where(codes >= 0, codes, len(points) + np.arange(len(points)))
    new = (owners < 0) & np.isin(keys, keys[include])
    owners[new] = len(boxes) + keys[new]

    stray = np.flatnonzero(owners < 0)
    targets = np.concatenate([shapely.envelope(boxes.geometry.values), points.geometry.values[new]])
    near, target = shapely.STRtree(targets).query_nearest(points.geometry.values[stray], REACH, all_matches=False)
    owners[stray] = len(boxes) + keys[stray]
    owners[stray[near]] = np.r_[np.arange(len(boxes)), owners[new]][target]

    added = owners >= len(boxes)
    owners[added] = len(boxes) + pd.factorize(owners[added])[0]
    return owners


def _as_text(column: pd.Series) -> pd.Series:
    """So that 1, 1.0 and "1" agree."""
    return column.astype("string").str.strip().str.removesuffix(".0").replace("", None)


def _shares_ids(points: pd.DataFrame, boxes: pd.DataFrame) -> bool:
    return all(find_column(frame.columns, SHARED_IDS) for frame in (points, boxes))


def _by_shared_id(points: gpd.GeoDataFrame, boxes: gpd.GeoDataFrame, label: str) -> NDArray[np.intp]:
    """A plain `id` does not count here: two layers each number their own rows."""
    if not _shares_ids(points, boxes):
        return np.full(len(points), -1, np.intp)
    point_ids, box_ids = (_as_text(frame[find_column(frame.columns, SHARED_IDS)]) for frame in (points, boxes))
    box_ids = box_ids.dropna().drop_duplicates()
    owners = np.r_[box_ids.index, -1].astype(np.intp)[pd.Index(box_ids).get_indexer(point_ids)]
    gaps = shapely.distance(points.geometry.to_numpy(), np.r_[boxes.geometry.to_numpy(), [None]][owners])
    if (far := np.flatnonzero(gaps > REACH)).size:
        raise InputError(
            f"{label}: a point belongs to the box with the same {point_ids.name}, but that with {point_ids.name} "
            f"{point_ids.iloc[far[0]]} lies {gaps[far[0]]:,.0f} m from its box. Correct it, or rename the column."
        )
    return owners


def _building_ids(points: gpd.GeoDataFrame, include: NDArray[np.bool_], label: str) -> pd.Series:
    """The column that groups points into buildings, as text. It is refused if it plainly means something else."""
    name = find_column(points.columns, (*SHARED_IDS, "id"))
    plain = find_column(points.columns, SHARED_IDS) is None
    if name is None or (plain and _as_text(points[name]).isin(["0"]).all()):  # ArcGIS's unused Id
        return pd.Series(None, points.index, dtype="string")
    ids = _as_text(points[name])
    groups = points.geometry.bounds.groupby(ids)
    extent = groups.max() - groups.min()
    spread = np.hypot(extent.minx, extent.miny)
    wide = ids.isin(spread.index[spread > REACH])
    for value, shapes in points.geometry[wide & include].groupby(ids[wide & include]) if plain else ():
        if shapely.get_num_geometries(shapes.buffer(REACH / 2).union_all()) > 1:
            raise InputError(
                f"{label}: points with the same {name} make one building, but those with {name} {value} lie "
                f"{spread[value]:,.0f} m apart. If they are on one building, rename the column to building_id. "
                "If not, give each its own value, or give the column another name."
            )
    if (spread > WIDEST_BUILDING).any():
        raise InputError(
            f"{label}: points with the same {name} make one building, but those with {name} {spread.idxmax()} lie "
            f"{spread.max() / 1000:.1f} km apart. Give each building its own {name}, or rename the column."
        )
    return ids


def _by_holding_box(points: NDArray, include: NDArray[np.bool_], shapes: NDArray) -> NDArray[np.intp]:
    """Where boxes overlap, an include point goes to the one it is most central in, an exclude point to the least."""
    centres = shapely.centroid(points)
    point, box = shapely.STRtree(shapes).query(centres)
    low, high = np.hsplit(shapely.bounds(shapes[box]), 2)
    offset = np.abs(shapely.get_coordinates(centres[point]) - (low + high) / 2) / np.maximum(high - low, 1e-9)
    order = np.lexsort((box, np.where(include[point], 1, -1) * offset.max(1), point))
    held, first = np.unique(point[order], return_index=True)
    owners = np.full(len(points), -1, np.intp)
    owners[held] = box[order][first]
    return owners
