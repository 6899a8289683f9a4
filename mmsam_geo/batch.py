"""A whole job: sources and prompts in, a layer of buildings out."""

from collections.abc import Mapping
from typing import Any

import geopandas as gpd

from mmsam_geo.jobs.request import PathLike, Request
from mmsam_geo.jobs.run import IncompleteError, collect_rows
from mmsam_geo.prompts import LayerLike
from mmsam_geo.scene import SourceLike

__all__ = ["IncompleteError", "segment_tiles"]


def segment_tiles(
    sources: Mapping[str, SourceLike],
    boxes: LayerLike | None = None,
    output: PathLike | None = None,
    *,
    points: LayerLike | None = None,
    area: LayerLike | None = None,
    model: PathLike | None = None,
    quality: str = "fast",
    raw_outlines: bool = False,
    mask: PathLike | None = None,
    preview: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **scene_options: Any,
) -> gpd.GeoDataFrame:
    """Outline one building for each prompt, or with no prompts all that are found, in the CRS of the first source.

    `sources` maps a sensor to a path, folder, glob, list or xarray DataArray; RGB counts as the first. `boxes`,
    `points` and `area` are each a path, a GeoDataFrame or geometries. Rows are in the order of the prompts. One that
    gives no outline keeps its row, with no geometry; one outside `area` is left out. `mask` names a GeoTIFF to write,
    `preview` a PNG, and `scheduler` the address of a Dask scheduler to run on. The other keywords are `crs`,
    `resolution`, `align` and `bands`.

    A job with an `output` resumes where it was interrupted. Bad input raises `InputError`. If only some files are
    damaged, the rest is done and written, and `IncompleteError` is raised with the result as its `buildings`.
    """
    request = Request(
        sources,
        boxes,
        output,
        points=points,
        area=area,
        model=model,
        quality=quality,
        raw_outlines=raw_outlines,
        mask=mask,
        preview=preview,
        scheduler=scheduler,
        overwrite=overwrite,
        scene_options=scene_options,
    )
    return collect_rows(request)
