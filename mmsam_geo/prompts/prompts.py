"""Boxes and points, gathered into one prompt for each building."""

import logging
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.layers import LayerLike, label_of, open_layer, projected
from mmsam_geo.prompts.points import assign_points, split_labels

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prompts:
    """One row per building. A row with neither a box nor points is kept, so that it can be reported."""

    attributes: pd.DataFrame  # the user's own columns
    boxes: NDArray[np.float64]  # (n, 4): xmin, ymin, xmax, ymax; NaN where a prompt has no box
    points: list[NDArray[np.float64]]  # per prompt (k, 3): x, y, and 1 to include or 0 to exclude

    def __len__(self) -> int:
        return len(self.boxes)


def read_prompts(
    boxes: LayerLike | None, points: LayerLike | None, *, to_crs: object, default_crs: object, crs: object = None
) -> Prompts:
    """Prompts in `to_crs`, which is in metres: the boxes in their order, then the buildings given by points alone.

    A layer that states no CRS is in `crs`, or else in `default_crs`.
    """

    def read(layer: LayerLike | None, label: str) -> gpd.GeoDataFrame:
        return projected(open_layer([] if layer is None else layer, label, default_crs, crs), to_crs, label)

    box_label, point_label = label_of(boxes, "boxes"), label_of(points, "points")
    box_frame, point_frame = read(boxes, box_label), read(points, point_label)
    if points is None and set(_dimensions(box_frame)) - {-1} == {0}:
        logger.info("%s: holds points, so they are taken as point prompts", box_label)
        box_frame, point_frame, point_label = read(None, "boxes"), box_frame, box_label
    if (_dimensions(point_frame) > 0).any():
        raise InputError(f"{point_label}: holds lines or polygons, not points. Give it as boxes.")
    point_frame, include = split_labels(point_frame, point_label)
    owners = assign_points(point_frame, include, box_frame, point_label)

    prompts, first_rows = np.unique(owners, return_index=True)
    attributes = _stacked(box_frame, point_frame.iloc[first_rows[prompts >= len(box_frame)]])
    bounds = np.full((len(attributes), 4), np.nan)
    bounds[: len(box_frame)] = box_frame.geometry.bounds
    bounds[(bounds[:, 2:] <= bounds[:, :2]).any(1)] = np.nan

    dots = np.flatnonzero(_dimensions(box_frame) == 0)  # points among the boxes
    bounds[dots] = np.nan
    shapes = np.concatenate([box_frame.geometry.values[dots], point_frame.geometry.values])
    clicks = _clicks(shapes, np.r_[np.ones(len(dots)), include], np.r_[dots, owners], ~np.isnan(bounds[:, 0]))
    return Prompts(attributes, bounds, clicks)


def _dimensions(frame: gpd.GeoDataFrame) -> NDArray[np.int_]:
    """0 for points, 1 for lines, 2 for polygons, -1 for nothing."""
    shapes = frame.geometry.values
    return np.where(shapely.is_empty(shapes), -1, shapely.get_dimensions(shapes))


def _stacked(boxes: gpd.GeoDataFrame, points: gpd.GeoDataFrame) -> pd.DataFrame:
    tables = [pd.DataFrame(frame).drop(columns="geometry") for frame in (boxes, points)]
    filled = [table for table in tables if len(table)] or [max(tables, key=lambda table: table.shape[1])]
    if len(filled) > 1:  # a column that only one of them has gains nulls
        filled = [with_room_for_nulls(table) for table in filled]
    return pd.concat(filled, ignore_index=True).reset_index(drop=True)


def with_room_for_nulls(table: pd.DataFrame) -> pd.DataFrame:
    """In types that nulls do not change: they would turn plain integers into floats."""
    if not table.shape[1]:
        return table
    return table.apply(lambda column: column.convert_dtypes() if column.dtype.kind in "iub" else column)


def _clicks(shapes: NDArray, include: NDArray, owners: NDArray, has_box: NDArray[np.bool_]) -> list[NDArray]:
    """Each prompt's points. Exclude points with no box and no include point ask for nothing."""
    coordinates, rows = shapely.get_coordinates(shapes, return_index=True)
    clicks, owners = np.column_stack([coordinates, include[rows]]), owners[rows]
    wanted = has_box[owners] | np.isin(owners, owners[clicks[:, 2] == 1])
    clicks, owners = clicks[wanted], owners[wanted]
    ends = np.bincount(owners, minlength=len(has_box)).cumsum()
    return np.split(clicks[np.argsort(owners, kind="stable")], ends)[:-1]
