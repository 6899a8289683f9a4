"""From what the user gave for each sensor to its source."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import shapely
from odc.geo import CRS, Geometry

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import LONLAT, extent_text, metres_per_unit, project
from mmsam_geo.sources.deliveries import check_tiles, files_read, open_files, stamp_of
from mmsam_geo.sources.elevation import UNITS, Elevation, metres_in, open_elevation
from mmsam_geo.sources.hyperspectral import open_hyperspectral
from mmsam_geo.sources.imagery import open_imagery
from mmsam_geo.sources.paths import (
    OTHER_TEXT_SUFFIXES,
    POINT_SUFFIXES,
    RASTER_SUFFIXES,
    TEXT_SUFFIXES,
    PathsLike,
    as_list,
    find_files,
    is_local_file,
    label_of,
    suffix_of,
)
from mmsam_geo.sources.raster import RasterSource, numbered_bands
from mmsam_geo.sources.remote import redacted
from mmsam_geo.sources.sar import open_sar
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.stored import StoredRaster
from mmsam_geo.sources.web_maps import is_service

if TYPE_CHECKING:
    import xarray

SourceLike: TypeAlias = "PathsLike | xarray.DataArray"
Extent: TypeAlias = tuple[float, float, float, float]
"""West, south, east and north, in degrees."""

_HEIGHT_KEYS = ("height", "dsm", "lidar")
_ELEVATION_KEYS = (*_HEIGHT_KEYS, "dtm")
_SAME_ELEVATION = 0.02  # metres, on average


def open_sources(
    given: Mapping[str, SourceLike],
    crs: CRS | None,
    bands: Mapping[str, Sequence[int]],
    *,
    units: Mapping[str, str] | None = None,
    extent: Extent | None = None,
) -> dict[str, Source]:
    """A source by sensor, RGB first. `dsm`, `height` and `lidar` all become the sensor `height`.

    Multispectral LiDAR also gives `height`, if nothing else does. A web map is read within `extent`, or else where
    the other sources lie.
    """
    _check_keys(given, bands)
    options = _Options(crs, bands, _metres_by_source(units or {}, given))
    opened: dict[str, Source] = {}
    files = {key: _groups(key, data) for key, data in given.items() if _is_paths(data)}
    clouds = [key for key, groups in files.items() if all(_is_cloud(file) for group in groups for file in group)]
    services = [key for key in files if _has_service(given[key])]
    area = None if extent is None else Geometry(shapely.box(*extent).envelope, LONLAT)
    # Clouds may borrow the CRS of a raster, and services the extent of either.
    for key in sorted(given, key=lambda key: (key in services, key in clouds)):
        if key not in files:
            label = f"The {key} array"
            opened[key] = _open_rasters(key, [_array_raster(given[key], label, crs)], label, [], options)
        elif key in clouds:
            heights = _open_cloud(key, files[key], options, opened)
            opened |= heights if given.keys().isdisjoint(_HEIGHT_KEYS) else {key: heights[key]}
        else:
            if key in services and area is None and opened:
                area = next(iter(opened.values())).footprint.envelope
            rasters = open_files(list(dict.fromkeys(chain(*files[key]))), crs, area)
            opened[key] = _open_rasters(key, rasters, label_of(given[key]), files[key], options)
    keys = sorted((key for key in {**given, **opened} if key != "dtm"), key=lambda key: key != "rgb")
    _check_overlap([opened[key] for key in keys])
    sources = {}
    for key, source in ((key, opened[key]) for key in keys):
        if isinstance(source, Elevation):
            from mmsam_geo.sources.terrain import open_heights

            source = open_heights(source, opened.get("dtm"), key)
        sources["height" if key in _HEIGHT_KEYS else key] = source
    return sources


def files_of(key: str, paths: PathsLike) -> list[str]:
    """The rasters or point clouds that these paths stand for, as the source `key`."""
    rasters = [RASTER_SUFFIXES, {".zarr"}]
    if key in _ELEVATION_KEYS:  # a picture beside text grids is their preview
        pictures = {".png", ".jpg", ".jpeg", ".webp"}
        rasters = [RASTER_SUFFIXES - pictures | TEXT_SUFFIXES | {".zarr"}, pictures]
    kinds = [POINT_SUFFIXES, *rasters] if key in ("lidar", "mslidar") else [*rasters, POINT_SUFFIXES]
    return find_files(paths, *kinds, *([OTHER_TEXT_SUFFIXES] if key in _ELEVATION_KEYS else []))


def needs_extent(sources: Mapping[str, SourceLike]) -> bool:
    """Whether every source is a web map, so that only an area or the prompts can say where to read."""
    return bool(sources) and all(map(_has_service, sources.values()))


def input_files(sources: Mapping[str, SourceLike]) -> dict[str, list[str]]:
    """By source, every file and URL that is read: tiles, sidecars, VRT members, ZIPs. Arrays are left out."""
    return {key: files_read(files_of(key, data)) for key, data in sources.items() if _is_paths(data)}


def input_stamp(files: Mapping[str, Sequence[str]]) -> str | None:
    """A key that changes whenever one of `input_files` does. None if one could change without a sign."""
    return stamp_of([location for locations in files.values() for location in locations])


@dataclass(frozen=True)
class _Options:
    crs: CRS | None
    bands: Mapping[str, Sequence[int]]
    metres: Mapping[str, float]
    """In a unit of height, for the sources whose unit the user stated."""


def _is_paths(data: SourceLike) -> bool:
    return isinstance(data, str | os.PathLike | Sequence)


def _has_service(data: SourceLike) -> bool:
    return _is_paths(data) and any(map(is_service, as_list(data)))


def _is_cloud(file: str) -> bool:
    if suffix_of(redacted(file)) in POINT_SUFFIXES and not is_local_file(file):
        raise InputError(f"{redacted(file)}: a point cloud is read whole, so it must be on this computer. Download it.")
    return suffix_of(file) in POINT_SUFFIXES


def _groups(key: str, paths: PathsLike) -> list[list[str]]:
    """The files of each path. Those of one path must be tiles, while separate paths are laid over each other."""
    return [files_of(key, location) for location in as_list(paths)]


def _check_keys(given: Mapping[str, SourceLike], bands: Mapping[str, Sequence[int]]) -> None:
    if not isinstance(given, Mapping) or not given:
        raise InputError("No source was given. Give at least one, as in --rgb ortho.tif or {'rgb': 'ortho.tif'}.")
    heights = [key for key in _HEIGHT_KEYS if key in given]
    if len(heights) > 1:
        raise InputError(f"--{heights[0]} and --{heights[1]} both give height. Keep one of them.")
    if "dtm" in given and (heights == ["height"] or not (heights or "mslidar" in given)):
        raise InputError("--dtm is the ground to subtract from a surface. Give --dsm or --lidar with it.")
    if unknown := [key for key in bands if key not in given]:
        raise InputError(f"--bands names {unknown[0]}, which is not a source. Name one of: {', '.join(given)}.")


def _metres_by_source(units: Mapping[str, str], given: Mapping[str, SourceLike]) -> dict[str, float]:
    keys = [key for key in given if key in (*_ELEVATION_KEYS, "mslidar")]
    metres = {}
    for name, unit in units.items():
        key = next((key for key in keys if key != "dtm"), name) if name == "height" and name not in keys else name
        if key not in keys:
            choice = f"Name one of: {', '.join(keys)}." if keys else "Leave it out."
            raise InputError(f"--unit names {name}, which is not a source of heights. {choice}")
        if not (length := metres_in(str(unit))):
            raise InputError(f"--unit {name}={unit}: is not a unit of height. Give one of: {', '.join(UNITS)}.")
        metres[key] = length
    return metres


def _array_raster(array: object, label: str, crs: CRS | None) -> StoredRaster:
    if type(array).__name__ != "DataArray":
        raise InputError(f"{label} is a {type(array).__name__}. Give a path, a list of paths or an xarray DataArray.")
    from mmsam_geo.sources.array import ArrayRaster

    return ArrayRaster(array, label, crs)  # type: ignore[arg-type]


def _open_rasters(
    key: str, rasters: Sequence[StoredRaster], label: str, groups: Sequence[Sequence[str]], options: _Options
) -> Source:
    numbers = options.bands.get(key)
    if key == "sar":
        return open_sar(rasters, label, numbers, partial(check_tiles, groups=groups))
    source: RasterSource
    if key in _ELEVATION_KEYS:
        source = open_elevation(rasters, label, numbers, key=key, unit=options.metres.get(key, 0))
    elif key in ("rgb", "hsi"):
        source = (open_imagery if key == "rgb" else open_hyperspectral)(rasters, label, numbers)
    else:
        source = RasterSource(rasters, label, pick=partial(numbered_bands, numbers=numbers))
    check_tiles(source, groups, _SAME_ELEVATION if key in _ELEVATION_KEYS else None)
    return source


def _open_cloud(
    key: str, groups: Sequence[Sequence[str]], options: _Options, opened: Mapping[str, Source]
) -> dict[str, Source]:
    """The source `key`, and for multispectral LiDAR also its `height`."""
    from mmsam_geo.sources import lidar

    paths = list(dict.fromkeys(map(Path, chain(*groups))))
    if key not in (*_HEIGHT_KEYS, "rgb", "mslidar"):
        raise InputError(f"{label_of(paths)}: is a point cloud, which cannot serve as {key}. Give it as --lidar.")
    clouds = lidar.open_clouds(paths, options.crs, list(opened.values()), options.metres.get(key))
    if key == "mslidar":
        return dict(zip((key, "height"), lidar.open_multispectral(clouds, opened.get("dtm")), strict=True))
    for group in groups:
        lidar.check_one_survey(clouds, group)
    return {key: lidar.open_colours(clouds) if key == "rgb" else lidar.open_heights(clouds, opened.get("dtm"), key)}


def _ground_area(source: Source) -> float:
    return float(source.footprint.area * metres_per_unit(source.crs, *source.footprint.centroid.coords[0]) ** 2)


def _check_overlap(sources: Sequence[Source]) -> None:
    """Each source must share ground with the first."""
    for other in sources[1:]:
        first = sources[0]
        # The smaller is projected, since a continent may not fit the CRS of a town.
        small, large = sorted((first, other), key=_ground_area)
        if not (project(small.footprint, large.crs) & large.footprint).area:
            raise InputError(
                f"{other.label} does not overlap {first.label}: it spans {extent_text(other.footprint)}, against "
                f"{extent_text(first.footprint)}. Check that they show the same place and state the right CRS."
            )
