"""The one grid that every source is read onto: north-up, with square pixels in metres of ground."""

import math
from collections.abc import Sequence

import numpy as np
import pyproj
import shapely
from affine import Affine
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from pyproj.crs.coordinate_operation import TransverseMercatorConversion

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import (
    EARTH,
    LONLAT,
    TRUE_SCALE,
    extent_text,
    ground_steps,
    in_metres,
    is_local,
    project,
    unit_length,
)
from mmsam_geo.sources.source import Source

FINEST, COARSEST = 0.1, 0.3  # metres: the default resolution's range, in which a house suits the model
COARSEST_HEIGHTS = 0.2  # with heights, whose sharp edges stay sharp when they are enlarged
MAX_UPSAMPLING = 4
MAX_REACH = 1_200_000  # metres from the centre, where a transverse Mercator's scale is 2% off
ANCHOR = 32  # pixels: the model's coarsest patch


def plan_grid(sources: Sequence[Source], reference: Source, resolution: float | None, heights: bool = False) -> GeoBox:
    """A grid over all the sources, on the reference's own pixels if they will do.

    Its origin is a whole number of patches from a fixed point of the CRS, so a cropped input gives the same patches.
    """
    if resolution is None:
        resolution = _default_resolution(sources, reference, COARSEST_HEIGHTS if heights else COARSEST)
    elif not 0.01 <= resolution <= 1000:
        raise InputError(f"A resolution of {resolution} is out of range. Give metres per pixel, from 0.01 to 1000.")
    crs = _grid_crs(sources, reference)
    phase = _phase(reference, resolution) if crs == reference.crs else np.zeros(2)
    bounds = shapely.total_bounds([project(source.footprint, crs).geom for source in sources])
    left, bottom, right, top = np.round(bounds / resolution - np.tile(phase, 2), 3)
    column, row = ANCHOR * math.floor(left / ANCHOR), ANCHOR * math.ceil(top / ANCHOR)
    origin = (np.array([column, row]) + phase) * resolution
    transform = Affine(resolution, 0, float(origin[0]), 0, -resolution, float(origin[1]))
    return GeoBox((math.ceil(row - bottom), math.ceil(right - column)), transform, crs)


def _grid_crs(sources: Sequence[Source], reference: Source) -> CRS:
    """The reference's own projection in metres if it will do, so that boxes drawn in it are not rotated."""
    if is_local(reference.crs):
        return in_metres(reference.crs)
    x, y = reference.footprint.geom.envelope.centroid.coords[0]
    centre = reference.crs.transformer_to_crs(LONLAT)(x, y)
    for source in sources:
        _check_reach(source, centre)
    return in_metres(reference.crs) if _is_true_to_scale(reference.crs, x, y) else _local_mercator(*centre)


def _default_resolution(sources: Sequence[Source], reference: Source, coarsest: float) -> float:
    finest = min(source.resolution for source in sources)
    if reference.resolution <= min(1.3 * finest, coarsest + 1e-9):  # too little to gain by resampling it
        finest = reference.resolution
    resolution = max(min(max(finest, FINEST), coarsest), finest / MAX_UPSAMPLING)
    if math.isclose(resolution, reference.resolution) and _is_on_lattice(reference, resolution):
        return round(resolution, 12)
    return float(f"{resolution:.2g}")  # rounded, since the ground size of a degree changes with the crop


def _is_on_lattice(source: Source, resolution: float) -> bool:
    """Whether the footprint is made of whole north-up pixels of this size."""
    corners = shapely.get_coordinates(source.footprint.geom) / resolution
    steps = corners - corners[0]
    return not source.crs.geographic and bool(np.abs(steps - steps.round()).max() < 0.01)


def _phase(source: Source, resolution: float) -> np.ndarray:
    """The fraction of a pixel by which the source's lattice is off the multiples of its resolution."""
    if not (math.isclose(resolution, source.resolution) and _is_on_lattice(source, resolution)):
        return np.zeros(2)
    return np.round(np.array(source.footprint.geom.bounds[:2]) / resolution, 4) % 1


def _check_reach(source: Source, centre: tuple[float, float]) -> None:
    hull = source.footprint.geom.convex_hull
    lon, lat = source.crs.transformer_to_crs(LONLAT)(*shapely.get_coordinates(hull.segmentize(hull.length / 32)).T)
    distances = EARTH.inv(np.full_like(lon, centre[0]), np.full_like(lat, centre[1]), lon, lat)[2]
    if not np.all(distances <= MAX_REACH):
        raise InputError(
            f"{source.label}: spans too much of the Earth for one grid in metres ({extent_text(source.footprint)}). "
            f"Crop it to within {MAX_REACH // 1000} km of the place to map, or check its CRS."
        )


def _is_true_to_scale(crs: CRS, x: float, y: float) -> bool:
    """Whether lengths are true in both axes, and y points roughly north."""
    if not crs.projected:
        return False
    steps = ground_steps(crs, x, y) / unit_length(crs)
    scales = np.linalg.svd(steps, compute_uv=False)
    return bool(np.abs(scales - 1).max() <= TRUE_SCALE and steps.diagonal().min() > 0.7)


def _local_mercator(lon: float, lat: float) -> CRS:
    lon, lat = round(lon, 1), round(lat, 1)
    conversion = TransverseMercatorConversion(latitude_natural_origin=lat, longitude_natural_origin=lon)
    name = f"Transverse Mercator at {lon}, {lat}"
    return CRS(pyproj.crs.ProjectedCRS(conversion, name=name, geodetic_crs=LONLAT.proj).to_wkt())
