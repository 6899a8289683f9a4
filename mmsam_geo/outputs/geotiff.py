"""Cloud-optimised GeoTIFFs of any size."""

import os
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from odc.geo.geobox import GeoBox
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from mmsam_geo.outputs.drafts import check_file, draft_folder, not_written, put_in_place, rescuing, resolved
from mmsam_geo.pixels import Pixels
from mmsam_geo.progress import progress

BLOCK = 1024
CACHE_BYTES = 128 * 2**20


def write_cog(
    path: str | os.PathLike[str],
    grid: GeoBox,
    bands: Sequence[str],
    read: Callable[[GeoBox], Pixels],
    *,
    overwrite: bool,
) -> None:
    """Write what `read` gives for each block of `grid` as float32, with NaN where it is not valid."""
    target = resolved(path)
    check_file(target, overwrite)
    with draft_folder(target) as folder, rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, ZSTD_LEVEL_OVERVIEW=1):
        staged, draft = folder / "staged.tif", folder / "draft.tif"
        try:
            filled = _write_blocks(staged, grid, bands, read)
            rasterio.shutil.copy(
                staged,
                draft,
                driver="COG",
                compress="deflate",
                level=1,  # measurements are noisy, so higher levels gain little
                predictor="yes",
                overview_resampling="average",
                bigtiff="if_safer",
                sparse_ok=True,
            )
            _check_blocks(draft, filled)
        except (RasterioError, CPLE_BaseError, OSError) as error:
            raise not_written(target, error.__cause__ or error) from error
        with rescuing(draft, target):
            put_in_place(draft, target, overwrite)
    for sidecar in (".aux.xml", ".ovr"):  # the statistics and overviews of the file replaced
        Path(f"{target}{sidecar}").unlink(missing_ok=True)


def _write_blocks(
    path: Path, grid: GeoBox, bands: Sequence[str], read: Callable[[GeoBox], Pixels]
) -> dict[Window, int]:
    """Returns the number of values in each block that has any."""
    corners = list(product(range(0, grid.height, BLOCK), range(0, grid.width, BLOCK)))
    place = {"width": grid.width, "height": grid.height, "transform": grid.affine, "crs": grid.crs and grid.crs.wkt}
    layout = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes", "sparse_ok": True}
    filled = {}
    with (
        rasterio.open(path, "w", "GTiff", count=len(bands), dtype="float32", nodata=np.nan, **place, **layout) as file,
        progress("Writing", len(corners), "blocks") as advance,
    ):
        file.descriptions = tuple(bands)
        for y, x in corners:
            window = Window(x, y, min(BLOCK, grid.width - x), min(BLOCK, grid.height - y))
            pixels = read(grid[window.toslices()])
            if pixels.valid.any():
                values = np.where(pixels.valid, pixels.values, np.nan).astype(np.float32, copy=False)
                file.write(values, window=window)
                filled[window] = int(np.isfinite(values[-1]).sum())
            advance()
    return filled


def _check_blocks(path: Path, filled: dict[Window, int]) -> None:
    """GDAL only logs a write that fails as the file is closed."""
    with rasterio.open(path) as file:
        if any(np.isfinite(file.read(file.count, window=window)).sum() != count for window, count in filled.items()):
            raise OSError("some blocks were not stored")
