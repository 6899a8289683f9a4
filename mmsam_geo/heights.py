"""Ground elevation and roof heights of polygons."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.attributes import join_results
from mmsam_geo.outputs.drafts import protect_inputs
from mmsam_geo.outputs.provenance import provenance
from mmsam_geo.outputs.vectors import check_format, check_output, write_rows
from mmsam_geo.progress import progress
from mmsam_geo.prompts import LayerLike, read_layer
from mmsam_geo.scene import DateLike, Scene, SourceLike
from mmsam_geo.sources.sensors import input_files
from mmsam_geo.sources.source import has_ground

COLUMNS = ("ground_m", "roof_low_m", "height_m", "roof_top_m")
LOW, TOP = 10, 95
"""Percentiles of a roof's heights. The extremes would be a light well and a chimney."""
INSET = 0.5
"""Metres inside the outline that do not count for a roof's low and top. Its median is truer with them."""
MIN_SEEN = 0.25
"""The share of a roof that must have heights."""
FINEST = 0.4
"""Metres between samples. Closer ones cost time and change nothing."""
CELL = 512
"""Samples a side that are read at once. A polygon wider than this is sampled more sparsely."""


def measure_heights(
    sources: Mapping[str, SourceLike],
    footprints: LayerLike,
    output: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    crs: object = None,
    resolution: float | None = None,
    bands: Mapping[str, Sequence[int]] | None = None,
    units: Mapping[str, str] | None = None,
    dates: Mapping[str, DateLike] | None = None,
    align: bool = True,
    align_to: str | None = None,
) -> gpd.GeoDataFrame:
    """Add the ground's elevation and the roof's heights to your own polygons. No model is run.

    Args:
        sources: "lidar", "dsm" or "height", as a path, folder, glob, URL, list or DataArray, and perhaps "dtm". If the
            polygons were drawn on a photo that lies off the heights, give it as "rgb", and the heights are moved to it.
        footprints: The polygons: a path, a GeoDataFrame or a list of geometries.
        output: The vector file to write. A name that ends in .city.json gives 3D blocks.
        overwrite: Whether to replace the layer `buildings`.
        crs: The CRS of inputs that state none.
        resolution: Metres per pixel at which sensors are matched. It does not change how heights are sampled.
        bands: The bands to read from a source, counting from 1.
        units: The unit of a source's heights, as in `{"dsm": "cm"}`, where its files do not state it.
        dates: When each source was flown. It is recorded in the output's metadata.
        align: Whether to estimate and undo the shifts between sensors.
        align_to: The source that stays in place. By default the one that the polygons fit.

    Returns:
        Every row of `footprints` as it was, with the columns ground_m, roof_low_m, height_m and roof_top_m. They are
        null for a row that has no polygon or lies off the data.
    """
    if output is not None:
        protect_inputs([output], [file for files in input_files(sources).values() for file in files], [footprints])
        check_output(output, overwrite)
    options: dict[str, Any] = {"crs": crs, "resolution": resolution, "bands": bands, "units": units, "dates": dates}
    options |= {"align": align, "align_to": align_to}
    scene = Scene.open(sources, **options)
    if "height" not in scene.sensors:
        raise InputError("There are no heights to measure. Give --lidar, --dsm or --height.")
    layer = read_layer(footprints, default_crs=scene.crs, crs=crs, role="footprints")
    if output is not None:
        check_format(output, layer.rows.crs)
    shapes = layer.polygons(scene.grid.crs)
    shapes = shapes[shapes.intersects(scene.footprints["height"])]
    if shapes.empty and len(layer.rows):
        raise InputError(f"{layer.label}: has no polygon on {scene.sources['height'].label}. Check its place and CRS.")
    scene.anchor_to(shapes.to_numpy())
    with progress("Measuring", len(shapes), "buildings") as advance:
        measured = roof_heights(scene, shapes, advance).set_axis(shapes.index).reindex(layer.rows.index)
    table = join_results(pd.DataFrame(layer.rows).drop(columns="geometry"), measured)
    result = gpd.GeoDataFrame(table, geometry=layer.rows.geometry.values)
    if output is not None:
        metadata = provenance(sources, options | {"footprints": footprints}, scene)
        write_rows(result, output, overwrite, schema=layer.schema, metadata=metadata)
    return result


def roof_heights(
    scene: Scene, shapes: Iterable[shapely.Geometry | None], advance: Callable[[], object] = lambda: None
) -> pd.DataFrame:
    """A row of `COLUMNS` for each of the `shapes`, which are valid polygons in the CRS of the scene's grid.

    `ground_m` is the median elevation of the ground under the polygon, and the roof's heights are measured from it.
    All are NaN without a polygon or without heights there. `ground_m` is NaN also where the source gives only heights
    above the ground. `advance` is called for each polygon measured.
    """
    polygons = np.array(list(shapes), object)
    table = np.full((len(polygons), len(COLUMNS)), np.nan)
    if (source := scene.sources.get("height")) and has_ground(source):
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
                advance()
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
    left, top, right, bottom = _span(window.affine, polygon.bounds)
    rows, columns = np.mgrid[top:bottom, left:right].reshape(2, -1)
    x, y = window.affine.c + (columns + 0.5) * window.affine.a, window.affine.f + (rows + 0.5) * window.affine.e
    inside = shapely.contains_xy(polygon, x, y)
    inside |= not inside.any()  # for a polygon smaller than a sample, those that it touches serve
    values = heights[rows, columns]
    seen = inside & np.isfinite(values)
    if seen.sum() < MIN_SEEN * inside.sum():
        return [np.nan] * len(COLUMNS)
    values, level = values[seen], np.nan
    if ground is not None and np.isfinite(under := ground[rows, columns][seen]).all():
        level = float(np.median(under))
        values = values + (under - level)  # so that a flat roof on a slope has one height
    inset = min(INSET, polygon.area / polygon.length)  # which leaves a small shed half its width
    inner = shapely.contains_xy(polygon.buffer(-inset, join_style="mitre"), x[seen], y[seen])
    # Samples at the outline are mixed with the ground beside it, or with the wall of a taller neighbour.
    lowest, highest = np.percentile(values[inner] if inner.any() else values, [LOW, TOP])
    median = np.median(values)
    return [level, *np.clip([min(lowest, median), median, max(highest, median)], 0, None)]
