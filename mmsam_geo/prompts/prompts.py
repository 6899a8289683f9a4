"""Boxes and points, gathered into one prompt for each building."""

import logging
from dataclasses import dataclass, field, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.prompts.files import with_room_for_nulls
from mmsam_geo.prompts.layers import Layer, LayerLike, footprints, projected, read_layer
from mmsam_geo.prompts.points import assign_points, split_labels
from mmsam_geo.prompts.schema import FID, Schema

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prompts:
    """One row per building. A row with neither a box nor points is kept, so that it can be reported."""

    attributes: pd.DataFrame
    """The user's own columns."""
    boxes: NDArray[np.float64]
    """(n, 4): xmin, ymin, xmax, ymax. NaN where a prompt has no box."""
    points: list[NDArray[np.float64]]
    """For each prompt, (k, 3): x, y, and 1 to include or 0 to exclude."""
    shapes: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))
    """Each prompt's own polygon, such as a turned box or an old footprint. None where it has none."""
    schema: Schema = field(default_factory=Schema)

    def __len__(self) -> int:
        return len(self.boxes)

    def attributes_of(self, numbers: NDArray[np.intp]) -> pd.DataFrame:
        """The attributes of some of the prompts, with the keys that tie them to the file."""
        return _with_keys(self.attributes, self.schema, numbers)


def read_prompts(
    boxes: LayerLike | None, points: LayerLike | None, *, to_crs: object, default_crs: object, crs: object = None
) -> Prompts:
    """Prompts in `to_crs`, which is in metres: the boxes in their order, then the buildings given by points alone.

    A layer that states no CRS is in `crs`, or else in `default_crs`.
    """

    def read(layer: LayerLike | None, role: str) -> Layer:
        opened = read_layer([] if layer is None else layer, default_crs=default_crs, crs=crs, role=role)
        return replace(opened, rows=opened.rows.set_geometry(projected(opened.rows.geometry, to_crs, opened.label)))

    box_layer, point_layer = read(boxes, "boxes"), read(points, "points")
    if points is None and set(_dimensions(box_layer.rows)) - {-1} == {0}:
        logger.info("%s: holds points, so they are taken as point prompts", box_layer.label)
        box_layer, point_layer = point_layer, box_layer
    if (_dimensions(point_layer.rows) > 0).any():
        raise InputError(f"{point_layer.label}: holds lines or polygons, not points. Give it as boxes.")
    box_frame = box_layer.rows
    point_frame, include = split_labels(point_layer.rows, point_layer.label)
    owners = assign_points(point_frame, include, box_frame, point_layer.label)

    prompts, first_rows = np.unique(owners, return_index=True)
    attributes, schema = _stacked(box_layer, point_layer.schema, point_frame, first_rows[prompts >= len(box_frame)])
    bounds, outlines = np.full((len(attributes), 4), np.nan), np.full(len(attributes), None)
    bounds[: len(box_frame)] = box_frame.geometry.bounds
    bounds[(bounds[:, 2:] <= bounds[:, :2]).any(1)] = np.nan
    outlines[: len(box_frame)] = footprints(box_frame.geometry.to_numpy())

    dots = np.flatnonzero(_dimensions(box_frame) == 0)  # points among the boxes
    bounds[dots] = np.nan
    shapes = np.concatenate([box_frame.geometry.values[dots], point_frame.geometry.values])
    clicks = _clicks(shapes, np.r_[np.ones(len(dots)), include], np.r_[dots, owners], ~np.isnan(bounds[:, 0]))
    return Prompts(attributes, bounds, clicks, outlines, schema)


def _dimensions(frame: gpd.GeoDataFrame) -> NDArray[np.int_]:
    """0 for points, 1 for lines, 2 for polygons, -1 for nothing."""
    shapes = frame.geometry.values
    return np.where(shapely.is_empty(shapes), -1, shapely.get_dimensions(shapes))


def _stacked(
    boxes: Layer, point_schema: Schema, points: gpd.GeoDataFrame, first_points: NDArray[np.intp]
) -> tuple[pd.DataFrame, Schema]:
    """The attributes of the boxes, and then of the first point of each other building."""
    upper, lower = (pd.DataFrame(frame).drop(columns="geometry") for frame in (boxes.rows, points))
    lower = _with_keys(lower, point_schema, first_points) if len(first_points) else lower.iloc[:0]
    if not len(lower) and (len(upper) or upper.shape[1] >= lower.shape[1]):
        return upper, boxes.schema
    if not len(upper):
        return lower.reset_index(drop=True), point_schema
    if point_schema.key == FID:  # each layer numbers its own rows
        lower = lower.rename(columns={FID: "point_fid"})
    rows = pd.concat([with_room_for_nulls(upper), with_room_for_nulls(lower)], ignore_index=True)
    return rows, boxes.schema


def _with_keys(rows: pd.DataFrame, schema: Schema, numbers: NDArray[np.intp]) -> pd.DataFrame:
    """These of the rows. Keys that only counted all the rows become a column, if they no longer do."""
    chosen = rows.iloc[numbers].copy()
    if schema.key and schema.key not in rows and not np.array_equal(numbers, np.arange(len(rows))):
        chosen.insert(0, schema.key, numbers + 1)
    return chosen


def _clicks(shapes: NDArray, include: NDArray, owners: NDArray, has_box: NDArray[np.bool_]) -> list[NDArray]:
    """Each prompt's points. Exclude points with no box and no include point ask for nothing."""
    coordinates, rows = shapely.get_coordinates(shapes, return_index=True)
    clicks, owners = np.column_stack([coordinates, include[rows]]), owners[rows]
    wanted = has_box[owners] | np.isin(owners, owners[clicks[:, 2] == 1])
    clicks, owners = clicks[wanted], owners[wanted]
    ends = np.bincount(owners, minlength=len(has_box)).cumsum()
    return np.split(clicks[np.argsort(owners, kind="stable")], ends)[:-1]
