"""Ground elevation and roof heights of polygons."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.scene import Scene

COLUMNS = ("ground_m", "roof_low_m", "height_m", "roof_top_m")
PERCENTILES = (10, 50, 95)
"""Of a roof's heights: its low, its median and its top. The extremes would be a light well and a chimney."""
INSET = 0.5
"""Metres inside the outline that are left out, since a height there is as often the wall's or the street's."""
MIN_SEEN = 0.25
"""The share of a roof that must have heights."""
FINEST = 0.4
"""Metres between samples. Closer ones cost time and change nothing."""
CELL = 512
"""Samples a side that are read at once. A polygon wider than this is sampled more sparsely."""


def roof_heights(scene: Scene, shapes: Iterable[shapely.Geometry | None]) -> pd.DataFrame:
    """A row of `COLUMNS` for each of the `shapes`, which are valid polygons in the CRS of the scene's grid.

    `ground_m` is the median elevation of the ground under the polygon, and the roof's heights are measured from it.
    All are NaN without a polygon or without heights there. `ground_m` is NaN also where the source gives only heights
    above the ground.
    """
    polygons = np.array(list(shapes), object)
    table = np.full((len(polygons), len(COLUMNS)), np.nan)
    if "height" in scene.sensors:
        source = scene.sources["height"]
        read_ground = getattr(source, "read_ground", None)
        for (step, *_), rows in _groups(polygons, scene, max(source.resolution, FINEST)).items():
            window = _window(scene, polygons[rows], step)
            heights = scene.read_physical("height", window)[0]
            ground = None
            if read_ground:
                pixels = read_ground(window)
                ground = np.where(pixels.valid, pixels.values[0], np.nan)
            for row in rows:
                table[row] = _measure(polygons[row], window, heights, ground)
    return pd.DataFrame(table, columns=COLUMNS).round(1)


def _groups(polygons: NDArray[np.object_], scene: Scene, finest: float) -> dict[tuple[float, int, int], list[int]]:
    """The rows that are read together, by the step between their samples and the cell that they start in."""
    groups = defaultdict(list)
    for row in np.flatnonzero((shapely.area(polygons) > 0) & shapely.intersects(scene.footprints["height"], polygons)):
        west, south, east, north = polygons[row].bounds
        step = finest * math.ceil(max(east - west, north - south) / (CELL * finest))
        groups[step, int(north // (CELL * step)), int(west // (CELL * step))].append(int(row))
    return dict(sorted(groups.items()))


def _window(scene: Scene, polygons: NDArray[np.object_], step: float) -> GeoBox:
    """Its samples lie on one lattice for the whole scene, so a polygon's heights do not depend on its neighbours."""
    lattice = Affine.translation(scene.grid.affine.c, scene.grid.affine.f) @ Affine.scale(step, -step)
    left, top, right, bottom = _span(lattice, shapely.total_bounds(polygons))
    return GeoBox((bottom - top + 2, right - left + 2), lattice @ Affine.translation(left - 1, top - 1), scene.grid.crs)


def _span(affine: Affine, bounds: Iterable[float]) -> tuple[int, int, int, int]:
    west, south, east, north = bounds
    (left, top), (right, bottom) = ~affine @ (west, north), ~affine @ (east, south)
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def _measure(
    polygon: shapely.Geometry, window: GeoBox, heights: NDArray[np.float32], ground: NDArray[np.float32] | None
) -> list[float]:
    inner = polygon.buffer(-INSET, join_style="mitre")
    roof = inner if inner.area > polygon.area / 4 else polygon
    left, top, right, bottom = _span(window.affine, roof.bounds)
    rows, columns = np.mgrid[top:bottom, left:right].reshape(2, -1)
    shapely.prepare(roof)
    inside = shapely.contains_xy(roof, *(window.affine @ (columns + 0.5, rows + 0.5)))
    if inside.any():  # else the polygon is smaller than a sample, and those that it touches serve
        rows, columns = rows[inside], columns[inside]
    values = heights[rows, columns]
    seen = np.isfinite(values)
    if not seen.size or seen.mean() < MIN_SEEN:
        return [np.nan] * len(COLUMNS)
    values, level = values[seen], np.nan
    if ground is not None and np.isfinite(under := ground[rows, columns][seen]).all():
        level = float(np.median(under))
        values = values + (under - level)  # so that a flat roof on a slope has one height
    return [level, *np.percentile(values, PERCENTILES).clip(0)]
