"""Footprints as a cloud-optimised GeoTIFF. Only the blocks that they touch are drawn or stored."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from xml.etree import ElementTree  # nosec B405

import numpy as np
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.features import rasterize
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from mmsam_geo.outputs.drafts import draft_folder, not_written
from mmsam_geo.outputs.geotiff import CACHE_BYTES
from mmsam_geo.scene.tiling import to_pixels

BLOCK = 512


def write_mask(path: Path, grid: GeoBox, chunks: Iterable[Sequence[shapely.Geometry]]) -> None:
    """Bytes on `grid`: 1 where a pixel's centre is in a footprint, else 0.

    The overviews are drawn too, since GDAL would make them by reading every empty pixel.
    """
    levels = _pyramid(grid)
    with draft_folder(path) as folder, rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES // 2):
        staged = [folder / f"{number}.tif" for number in range(len(levels))]
        try:
            counts = _draw(staged, levels, chunks)
            options = {"compress": "deflate", "blocksize": BLOCK, "bigtiff": "if_safer", "sparse_ok": True}
            rasterio.shutil.copy(_stack(staged), path, driver="COG", overviews="force_use_existing", **options)
            with rasterio.open(path) as file:  # GDAL only logs a write that fails as the file is closed
                if any(np.count_nonzero(file.read(1, window=window)) != count for window, count in counts.items()):
                    raise OSError("some blocks were not stored")
        except (RasterioError, CPLE_BaseError, OSError) as error:
            raise not_written(path, error.__cause__ or error) from error


def _pyramid(grid: GeoBox) -> list[GeoBox]:
    levels = [grid]
    while max(levels[-1].shape) > BLOCK:
        height, width = (-(-side // 2) for side in levels[-1].shape.yx)
        levels.append(GeoBox((height, width), levels[-1].affine @ Affine.scale(2), grid.crs))
    return levels


def _draw(paths: list[Path], levels: list[GeoBox], chunks: Iterable[Sequence[shapely.Geometry]]) -> dict[Window, int]:
    """Returns the number of pixels set in each block of the first level that was drawn on."""
    counts: dict[Window, int] = {}
    with ExitStack() as stack:
        files = [stack.enter_context(_create(path, level)) for path, level in zip(paths, levels, strict=True)]
        for shapes in filter(len, chunks):
            drawn = [_burn(file, level, shapes) for file, level in zip(files, levels, strict=True)]
            counts |= drawn[0]
    return counts


def _create(path: Path, grid: GeoBox) -> DatasetWriter:
    place = {"width": grid.width, "height": grid.height, "transform": grid.affine, "crs": grid.crs and grid.crs.wkt}
    layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "sparse_ok": True, "bigtiff": "yes"}
    return rasterio.open(path, "w+", "GTiff", count=1, dtype="uint8", compress="zstd", zstd_level=1, **place, **layout)


def _burn(file: DatasetWriter, grid: GeoBox, shapes: Sequence[shapely.Geometry]) -> dict[Window, int]:
    bounds = to_pixels(grid, shapely.bounds(shapes)).clip(0, np.tile(grid.shape.xy, 2) - 1) // BLOCK
    blocks = defaultdict(list)
    for shape, (left, top, right, bottom) in zip(shapes, bounds.astype(int).tolist(), strict=True):
        outline = shape.__geo_interface__
        for row, column in product(range(top, bottom + 1), range(left, right + 1)):
            blocks[row, column].append(outline)
    counts = {}
    for (row, column), outlines in blocks.items():
        window = file.block_window(1, row, column)
        values = rasterize(outlines, out=file.read(1, window=window), transform=file.window_transform(window))
        file.write(values, 1, window=window)
        counts[window] = int(np.count_nonzero(values))
    return counts


def _stack(paths: list[Path]) -> Path:
    """A VRT of the first file, whose overviews are the others."""
    vrt = paths[0].with_suffix(".vrt")
    rasterio.shutil.copy(paths[0], vrt, driver="VRT")
    document = ElementTree.parse(vrt)  # nosec B314
    [band] = document.findall("VRTRasterBand")
    ElementTree.SubElement(band, "Description").text = "building"
    for path in paths[1:]:
        overview = ElementTree.SubElement(band, "Overview")
        ElementTree.SubElement(overview, "SourceFilename", relativeToVRT="1").text = path.name
        ElementTree.SubElement(overview, "SourceBand").text = "1"
    document.write(vrt)
    return vrt
