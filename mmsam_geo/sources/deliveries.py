"""The files of one source: opening each by its form, telling tiles from other products, and listing what is read."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import shapely
from affine import Affine
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.cache import digest, file_stamp
from mmsam_geo.errors import InputError
from mmsam_geo.progress import progress
from mmsam_geo.sources.crs import metres_per_unit
from mmsam_geo.sources.damage import Unreadable, open_each, tolerating
from mmsam_geo.sources.handles import Handles
from mmsam_geo.sources.lattice import is_blank
from mmsam_geo.sources.paths import (
    POINT_SUFFIXES,
    absolute,
    is_local_file,
    on_disk,
    slippy_tile,
    suffix_of,
)
from mmsam_geo.sources.raster import RasterSource
from mmsam_geo.sources.raster_file import NotGeoreferenced, RasterFile
from mmsam_geo.sources.remote import is_url, redacted, remote_stamp
from mmsam_geo.sources.stored import StoredRaster
from mmsam_geo.sources.text_grid import TextGrid, is_text_grid
from mmsam_geo.sources.web_maps import WEB_MERCATOR, is_service, open_service, place_slippy_tiles

logger = logging.getLogger(__name__)

SAME_GROUND = 2 / 3
"""A file that others cover by more than this share is no tile with an overlap."""
_COMPARED = 8  # files
_SIDE = 96  # pixels of a window in which two files are compared
_PICTURES = (".png", ".jpg", ".jpeg", ".webp")
_REFERS_ELSEWHERE = re.compile(r"(?<!\.aux)\.xml$|\.gti(\.\w+)?$|^/vsi|^\w\w+:(?!//)", re.IGNORECASE)


def open_files(
    locations: Sequence[str | Path], crs: CRS | None = None, area: Geometry | None = None
) -> list[StoredRaster]:
    """Read the headers. `crs` is for files that state none, and `area` is the part of a web map to read.

    Among other files, a mask that this program wrote is left out, and so is a thumbnail.
    """
    names, handles = [str(location) for location in locations], Handles()
    has_other_formats = any(suffix_of(name) not in _PICTURES for name in names)
    unplaced: list[StoredRaster] = []

    def open_one(name: str) -> StoredRaster | None:
        advance()
        if is_service(name):
            return open_service(name, area)
        if is_text_grid(name):
            return TextGrid(name, crs)
        try:
            return RasterFile(name, crs, handles)
        except NotGeoreferenced:
            if slippy_tile(name):
                unplaced.append(RasterFile(name, WEB_MERCATOR, handles, placed_later=True))
                return unplaced[-1]
            if not (has_other_formats and suffix_of(name) in _PICTURES):
                raise
        logger.warning("%s: has no georeferencing, so it is left out.", redacted(name))
        return None

    with progress("Opening rasters", len(names), "files") as advance:
        rasters = [raster for raster in open_each(open_one, names) if raster]
    if not rasters:
        raise InputError(f"{redacted(names[0])}: none of these files can be read and placed. Check them in a GIS.")
    place_slippy_tiles(unplaced)
    return [raster for raster in rasters if [band.name for band in raster.bands] != ["building"]] or rasters


def check_tiles(source: RasterSource, groups: Iterable[Sequence[str]], tolerance: float | None = None) -> None:
    """Refuse a group of files, such as a folder's, in which two cover the same ground and show different things.

    They are the same if they differ by less than `tolerance` on average, or by a tenth of their own spread.
    """
    numbers = {raster.label: number for number, raster in enumerate(source.rasters)}
    for group in groups:
        members = np.array([numbers[name] for name in map(redacted, group) if name in numbers], int)
        pairs = list(_covered(source.outlines[members])) if len(members) > 1 else []
        for first, second in (sorted(members[list(pair)]) for pair in pairs[:: len(pairs) // _COMPARED + 1]):
            if _differ(source, first, second, tolerance):
                raise not_tiles(source.rasters[first].label, source.rasters[second].label, "show different things")


def not_tiles(first: str, second: str, difference: str) -> InputError:
    common = len(Path(os.path.commonpath([absolute(first), absolute(second)])).parts)
    one, other = (Path(absolute(name)).parts[common] for name in (first, second))
    return InputError(
        f"{first} and {second} cover the same ground but {difference}, so they are not tiles of one product. "
        f"Give either {one} or {other}, by its own folder or a pattern. To combine them, give each by itself."
    )


def _covered(outlines: np.ndarray) -> Iterator[tuple[int, int]]:
    """Each outline that others mostly cover, with the one that covers most of it."""
    own, other = shapely.STRtree(outlines).query(outlines, "intersects")
    own, other = own[own != other], other[own != other]
    shared = shapely.area(shapely.intersection(outlines[own], outlines[other]))
    for index in np.flatnonzero(np.bincount(own, shared, len(outlines)) > SAME_GROUND * shapely.area(outlines)):
        yield int(index), other[own == index][shared[own == index].argmax()]


def _differ(source: RasterSource, first: int, second: int, tolerance: float | None) -> bool:
    """Whether both files have data in most of what either has where they overlap, and disagree there."""
    left, bottom, right, top = (source.outlines[first] & source.outlines[second]).bounds
    layers = [source.only(first), source.only(second)]
    pixel = max(layer.resolution for layer in layers) / metres_per_unit(source.crs, left, top)
    rows, columns = (max(1, int(span / pixel)) for span in (top - bottom, right - left))
    shape = min(rows, _SIDE), min(columns, _SIDE)
    samples = []
    for across, down in product((1, 3, 5), repeat=2):
        x, y = left + (columns - shape[1]) * across // 6 * pixel, top - (rows - shape[0]) * down // 6 * pixel
        with tolerating():  # the job reports damage where it meets it
            both = [layer.read_values(GeoBox(shape, Affine(pixel, 0, x, 0, -pixel, y), source.crs)) for layer in layers]
        samples.append([np.where(len(part) >= 3 and is_blank(part), np.nan, part) for part in both])
    values: np.ndarray = np.concatenate(samples, axis=-1)
    held = ~np.isnan(values).any(axis=1)
    shared = held.all(axis=0)
    if shared.sum() <= 0.5 * held.sum(axis=(1, 2)).min():
        return False
    one, other = values[..., shared]
    return bool(np.abs(one - other).mean() > (tolerance or 0.1 * one.std()))


def files_read(locations: Sequence[str]) -> list[str]:
    """The files and URLs with their sidecars and the members of any VRT. A ZIP stands for the files in it."""
    found: dict[str, None] = {}
    handles = Handles()

    def add(location: str, parts: bool) -> None:
        name = location.removeprefix("/vsicurl/")
        name = re.sub(r"^/vsizip/(?!/?vsi|\{)", "", name)
        if not is_local_file(name) or _REFERS_ELSEWHERE.match(name):
            found[name] = None
            return
        path = on_disk(absolute(name))
        if str(path) in found:
            return
        found[str(path)] = None
        if path.is_dir():
            found.update(dict.fromkeys(sorted(str(file) for file in path.rglob("*") if file.is_file())))
        elif parts and suffix_of(str(path)) not in {".zip", *POINT_SUFFIXES}:
            if path.with_suffix(".prj").is_file():
                add(str(path.with_suffix(".prj")), False)
            members = []
            if not is_text_grid(name):
                with suppress(Unreadable), handles.borrow(str(path)) as dataset:
                    members = dataset.files
            for member in members:
                add(member, suffix_of(str(path)) == ".vrt")

    for location in locations:
        add(location, True)
    return list(found)


def stamp_of(locations: Sequence[str]) -> str | None:
    """A key that changes whenever one of these files or URLs does. None if one could change without a sign."""
    urls = [location for location in locations if is_url(location)]
    if any(map(_REFERS_ELSEWHERE.search, map(redacted, locations))) or any(map(is_service, urls)):
        return None
    with ThreadPoolExecutor(8) as pool:
        remote = list(pool.map(remote_stamp, urls))
    if None in remote or any(suffix_of(redacted(url)) == ".vrt" for url in urls):
        return None
    local = [file_stamp(Path(location), exact=True) for location in locations if not is_url(location)]
    return digest(locations, local, remote)
