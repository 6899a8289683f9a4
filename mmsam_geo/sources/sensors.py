"""From what the user gave for each sensor to its source."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from odc.geo import CRS

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import extent_text, metres_per_unit, project
from mmsam_geo.sources.elevation import open_elevation
from mmsam_geo.sources.hyperspectral import open_hyperspectral
from mmsam_geo.sources.imagery import open_imagery
from mmsam_geo.sources.paths import POINT_SUFFIXES, RASTER_SUFFIXES, PathsLike, are_points, find_files, label_of
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.raster_file import open_files
from mmsam_geo.sources.sar import open_sar
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.stored import StoredRaster

if TYPE_CHECKING:
    import xarray

SourceLike: TypeAlias = "PathsLike | xarray.DataArray"

_HEIGHT_KEYS = ("height", "dsm", "lidar")
_POINT_PRODUCTS: dict[str, Literal["height", "colour", "mslidar"]] = {
    "lidar": "height",
    "dsm": "height",
    "height": "height",
    "rgb": "colour",
    "mslidar": "mslidar",
}
_READERS = {"rgb": open_imagery, "sar": open_sar, "hsi": open_hyperspectral} | dict.fromkeys(
    (*_HEIGHT_KEYS, "dtm"), open_elevation
)


def open_sources(
    given: Mapping[str, SourceLike], crs: CRS | None, bands: Mapping[str, Sequence[int]]
) -> dict[str, Source]:
    """A source by sensor, RGB first. `dsm`, `height` and `lidar` all become the sensor `height`."""
    _check_keys(given, bands)
    opened: dict[str, Source] = {}
    clouds: dict[str, list[str]] = {}
    for key, data in given.items():
        if not isinstance(data, str | os.PathLike | Sequence):
            label = f"The {key} array"
            opened[key] = _open_rasters(key, [_array_raster(data, label, crs)], label, bands.get(key))
        elif are_points(files := files_of(key, data)):
            clouds[key] = files
        else:
            opened[key] = _open_rasters(key, open_files(files, crs), label_of(data), bands.get(key))
    rasters = list(opened)
    for key, files in clouds.items():
        opened[key] = _open_cloud(key, files, crs, opened)
    keys = sorted((key for key in given if key != "dtm"), key=lambda key: key != "rgb")
    _check_overlap([opened[key] for key in keys])
    dtm = opened.get("dtm")
    sources = {}
    for key in keys:
        if key in _HEIGHT_KEYS:
            sources["height"] = _above_ground(key, opened[key], dtm) if key in rasters else opened[key]
        else:
            sources[key] = opened[key]
    return sources


def _check_keys(given: Mapping[str, SourceLike], bands: Mapping[str, Sequence[int]]) -> None:
    if not isinstance(given, Mapping) or not given:
        raise InputError("No source was given. Give at least one, as in --rgb ortho.tif or {'rgb': 'ortho.tif'}.")
    heights = [key for key in _HEIGHT_KEYS if key in given]
    if len(heights) > 1:
        raise InputError(f"--{heights[0]} and --{heights[1]} both give height. Keep one of them.")
    if "dtm" in given and heights in ([], ["height"]):
        raise InputError("--dtm is the ground to subtract from a surface. Give --dsm or --lidar with it.")
    if unknown := [key for key in bands if key not in given]:
        raise InputError(f"--bands names {unknown[0]}, which is not a source. Name one of: {', '.join(given)}.")


def files_of(key: str, paths: PathsLike) -> list[str]:
    kinds = (POINT_SUFFIXES, RASTER_SUFFIXES) if key in ("lidar", "mslidar") else (RASTER_SUFFIXES, POINT_SUFFIXES)
    return find_files(paths, *kinds)


def _array_raster(array: object, label: str, crs: CRS | None) -> StoredRaster:
    if type(array).__name__ != "DataArray":
        raise InputError(f"{label} is a {type(array).__name__}. Give a path, a list of paths or an xarray DataArray.")
    from mmsam_geo.sources.array import ArrayRaster

    return ArrayRaster(array, label, crs)  # type: ignore[arg-type]


def _open_rasters(key: str, rasters: Sequence[StoredRaster], label: str, numbers: Sequence[int] | None) -> Source:
    if key in _READERS:
        return _READERS[key](rasters, label, numbers)
    return RasterSource(rasters, label, pick=partial(numbered_bands, numbers=numbers))


def _open_cloud(key: str, files: Sequence[str], crs: CRS | None, opened: Mapping[str, Source]) -> Source:
    if key not in _POINT_PRODUCTS:
        raise InputError(f"{label_of(files)}: is a point cloud, which cannot serve as {key}. Give it as --lidar.")
    from mmsam_geo.sources.lidar import open_lidar

    paths = [Path(file) for file in files]
    return open_lidar(paths, _POINT_PRODUCTS[key], crs=crs, candidates=list(opened.values()), dtm=opened.get("dtm"))


def _above_ground(key: str, source: Source, dtm: Source | None) -> Source:
    from mmsam_geo.sources import terrain

    return terrain.checked_height(source) if key == "height" else terrain.above_ground(source, dtm)


def _hectares(source: Source) -> float:
    return float(source.footprint.area * metres_per_unit(source.crs, *source.footprint.centroid.coords[0]) ** 2 / 1e4)


def _check_overlap(sources: Sequence[Source]) -> None:
    """Each source must share ground with the first."""
    for other in sources[1:]:
        first = sources[0]
        # The smaller is projected, since a continent may not fit the CRS of a town.
        small, large = sorted((first, other), key=_hectares)
        if not (project(small.footprint, large.crs) & large.footprint).area:
            raise InputError(
                f"{other.label} does not overlap {first.label}: it spans {extent_text(other.footprint)}, against "
                f"{extent_text(first.footprint)}. Check that they show the same place and state the right CRS."
            )
