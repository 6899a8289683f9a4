"""Cloud-optimised GeoTIFFs of any size. Blocks that hold nothing are neither stored nor read for the overviews."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree  # nosec B405

import numpy as np
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from rasterio._err import CPLE_BaseError
from rasterio.enums import Resampling
from rasterio.errors import RasterioError
from rasterio.features import rasterize
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.drafts import check_file, draft_folder, not_written, put_in_place, rescuing, resolved
from mmsam_geo.pixels import Pixels
from mmsam_geo.progress import progress
from mmsam_geo.sources.crs import raster_profile

BLOCK = 1024
"""Pixels a side that are made at once."""
TILE = 512
"""Pixels a side of the file's own tiles."""
CACHE_BYTES = 64 * 2**20

Blocks = Iterable[tuple[Window, NDArray[Any]]]


def check_geotiff(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Before the work starts, raise the `InputError` that writing would."""
    target = resolved(path)
    if target.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"{target}: is not a name for a GeoTIFF. End it in .tif.")
    check_file(target, overwrite)


def write_cog(
    path: str | os.PathLike[str],
    grid: GeoBox,
    bands: Sequence[str],
    read: Callable[[GeoBox], Pixels],
    *,
    overwrite: bool,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write what `read` gives for each block of `grid` as float32, with NaN where it is not valid."""

    def blocks(_: DatasetWriter) -> Iterator[tuple[Window, NDArray[np.float32]]]:
        corners = list(product(range(0, grid.height, BLOCK), range(0, grid.width, BLOCK)))
        with progress("Writing", len(corners), "blocks") as advance:
            for y, x in corners:
                window = Window(x, y, BLOCK, BLOCK).crop(*grid.shape.yx)
                pixels = read(grid[window.toslices()])
                if pixels.valid.any():
                    yield window, np.where(pixels.valid, pixels.values, np.nan).astype(np.float32, copy=False)
                advance()

    target = resolved(path)
    check_geotiff(target, overwrite)
    with draft_folder(target) as folder:
        draft = folder / "draft.tif"
        _draft(draft, target, grid, bands, "float32", blocks, metadata)
        with rescuing(draft, target):
            put_in_place(draft, target, overwrite)


def write_mask(
    path: Path,
    grid: GeoBox,
    chunks: Iterable[Sequence[shapely.Geometry]],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a draft of bytes on `grid`: 1 where a pixel's centre is in a footprint, else 0."""

    def blocks(file: DatasetWriter) -> Iterator[tuple[Window, NDArray[np.uint8]]]:
        for shapes in filter(len, chunks):
            for (row, column), outlines in _by_tile(grid, shapes).items():
                window = file.block_window(1, row, column)
                drawn = rasterize(outlines, out=file.read(1, window=window), transform=grid[window.toslices()].affine)
                yield window, drawn[None]

    _draft(path, path, grid, ["building"], "uint8", blocks, metadata)


def _by_tile(grid: GeoBox, shapes: Sequence[shapely.Geometry]) -> dict[tuple[int, int], list[object]]:
    west, south, east, north = shapely.bounds(shapes).T
    corners = np.column_stack([*(~grid.affine @ (west, north)), *(~grid.affine @ (east, south))])
    spans = corners.clip(0, np.tile(grid.shape.xy, 2) - 1) // TILE
    tiles = defaultdict(list)
    for shape, (left, top, right, bottom) in zip(shapes, spans.astype(int).tolist(), strict=True):
        outline = shape.__geo_interface__
        for tile in product(range(top, bottom + 1), range(left, right + 1)):
            tiles[tile].append(outline)
    return tiles


def _draft(
    draft: Path,
    target: Path,
    grid: GeoBox,
    bands: Sequence[str],
    dtype: str,
    blocks: Callable[[DatasetWriter], Blocks],
    metadata: Mapping[str, str] | None,
) -> None:
    """Stage the `blocks` and each overview as plain GeoTIFFs, and copy those into one COG. Errors name `target`."""
    with draft_folder(draft) as folder, rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES):
        levels, written = [folder / "0.tif"], {}
        try:
            with _create(levels[0], grid, len(bands), dtype) as file:
                file.descriptions = tuple(bands)
                file.update_tags(**(metadata or {}))
                for window, values in blocks(file):
                    file.write(values, window=window)
                    written[window] = _filled(values[-1])
            windows = set(written)
            while max(grid.shape) > TILE:
                grid = GeoBox(((grid.height + 1) // 2, (grid.width + 1) // 2), grid.affine @ Affine.scale(2), grid.crs)
                levels.append(folder / f"{len(levels)}.tif")
                windows = _halve(levels[-2], levels[-1], grid, windows)
            # Measurements are noisy, so a higher level of compression gains little on them.
            packing = {"level": 1, "predictor": "yes"} if dtype == "float32" else {}
            layout = {"blocksize": TILE, "bigtiff": "if_safer", "sparse_ok": True, "overviews": "force_use_existing"}
            packing |= {"compress": "deflate", "num_threads": 2}
            rasterio.shutil.copy(_stack(levels), draft, driver="COG", **packing, **layout)
            with rasterio.open(draft) as file:  # GDAL only logs a write that fails as the file is closed
                if any(_filled(file.read(file.count, window=window)) != count for window, count in written.items()):
                    raise OSError("some blocks were not stored")
        except (RasterioError, CPLE_BaseError, OSError) as error:
            raise not_written(target, error.__cause__ or error) from error


def _filled(values: NDArray[Any]) -> int:
    return int(np.count_nonzero(np.isfinite(values) if values.dtype.kind == "f" else values))


def _create(path: Path, grid: GeoBox, count: int, dtype: str) -> DatasetWriter:
    layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "sparse_ok": True, "bigtiff": "yes"}
    values = {"count": count, "dtype": dtype, "nodata": np.nan if dtype == "float32" else None}
    # Heights hardly shrink, where masks and the bands of a photo do.
    packing = {} if (dtype, count) == ("float32", 1) else {"compress": "zstd", "zstd_level": 1}
    return rasterio.open(path, "w+", "GTiff", **raster_profile(grid), **layout, **values, **packing)


def _halve(fine: Path, coarse: Path, grid: GeoBox, windows: set[Window]) -> set[Window]:
    """Average the `windows` of one level into the next, which lies on `grid`. Returns the windows written there."""
    corners = {(window.row_off // BLOCK * BLOCK, window.col_off // BLOCK * BLOCK) for window in windows}
    written = set()
    with rasterio.open(fine) as source, _create(coarse, grid, source.count, source.dtypes[0]) as file:
        for y, x in sorted(corners):
            half = Window(x // 2, y // 2, BLOCK // 2, BLOCK // 2).crop(*file.shape)
            whole = Window(x, y, BLOCK, BLOCK).crop(*source.shape)
            shape = source.count, half.height, half.width
            file.write(source.read(window=whole, out_shape=shape, resampling=Resampling.average), window=half)
            written.add(half)
    return written


def _stack(levels: list[Path]) -> Path:
    """A VRT of the first file, whose overviews are the others."""
    vrt = levels[0].with_suffix(".vrt")
    rasterio.shutil.copy(levels[0], vrt, driver="VRT")
    document = ElementTree.parse(vrt)  # nosec B314
    for band, path in product(document.findall("VRTRasterBand"), levels[1:]):
        overview = ElementTree.SubElement(band, "Overview")
        ElementTree.SubElement(overview, "SourceFilename", relativeToVRT="1").text = path.name
        ElementTree.SubElement(overview, "SourceBand").text = band.get("band")
    document.write(vrt, encoding="utf-8")
    return vrt
