"""A whole job: sources and prompts in, a layer of buildings out."""

from collections.abc import Mapping, Sequence

import geopandas as gpd

from mmsam_geo.inference.buildings import MIN_AREA, Limits
from mmsam_geo.jobs.request import PathLike, Request, SceneOptions
from mmsam_geo.jobs.run import IncompleteError, collect_rows
from mmsam_geo.prompts import LayerLike
from mmsam_geo.scene import DateLike, SourceLike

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
    min_area: float = MIN_AREA,
    min_height: float | None = None,
    min_score: float = 0.0,
    corners: str = "auto",
    split_by: LayerLike | None = None,
    raw_outlines: bool = False,
    mask: PathLike | None = None,
    preview: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    crs: object = None,
    resolution: float | None = None,
    bands: Mapping[str, Sequence[int]] | None = None,
    units: Mapping[str, str] | None = None,
    dates: Mapping[str, DateLike] | None = None,
    align: bool = True,
    align_to: str | None = None,
) -> gpd.GeoDataFrame:
    """Outline one building for each prompt or, with no prompts, every building that is found.

    A layer, such as `boxes`, is a path, a GeoDataFrame or a list of geometries.

    Args:
        sources: For each sensor, such as "rgb", "dsm" or "lidar": a path, folder, glob, URL, list or DataArray.
        boxes: A layer with a box round each building. A turned box or an old footprint counts by its own shape.
        output: The vector file to write. A job that has one resumes where it was interrupted.
        points: A layer of points on buildings, and off them.
        area: A layer of polygons to work within. Prompts outside it are left out.
        model: A model's name or folder. By default the shipped model `buildings`.
        quality: "fast", or "best", which zooms in where the data has the detail.
        min_area: In a search, the smallest building, in square metres.
        min_height: In a search, the lowest roof, in metres. By default 1.5 if the heights are as new as the photo.
        min_score: In a search, the lowest score to keep, from 0 to 1.
        corners: "auto" squares corners unless the data shows otherwise, "square" allows only right angles, and
            "free" prefers no angle.
        split_by: A layer of parcels or lines to split joined houses along. Each piece is a row, with its parcel's
            columns.
        raw_outlines: Whether to keep the outlines as traced, neither straightened nor settled with their neighbours.
        mask: A GeoTIFF to write, with 1 on the footprints.
        preview: A PNG to write, with the outlines over the first source.
        scheduler: The address of a Dask scheduler whose workers do the job.
        overwrite: Whether to replace the layer `buildings`, the mask and the preview.
        crs: The CRS of inputs that state none.
        resolution: Metres per pixel to work at. By default it is chosen from the data.
        bands: The bands to read from a source, counting from 1, as in `{"rgb": [3, 2, 1]}`.
        units: The unit of a source's heights, as in `{"dsm": "cm"}`: m, dm, cm, mm, ft or us-ft.
        dates: When each source was flown, as in `{"lidar": "2021-06"}`. Where sensors contradict each other the newest
            decides, and a photo with no date counts as the newest.
        align: Whether to estimate and undo the shifts between sensors.
        align_to: The source that stays in place. By default the one that the prompts fit, or else a point cloud.

    Returns:
        The buildings, in the CRS of the first source; RGB counts as the first. Rows are in the order of the prompts,
        and a prompt that gives no outline keeps its row, with no geometry.

    Raises:
        InputError: For bad input. Its message names the cause.
        IncompleteError: If some files are damaged. The rest is done and written, and is the error's `buildings`.
    """
    request = Request(
        sources,
        boxes,
        output,
        points=points,
        area=area,
        model=model,
        quality=quality,
        limits=Limits(min_area, min_height, min_score),
        corners=corners,
        split_by=split_by,
        raw_outlines=raw_outlines,
        mask=mask,
        preview=preview,
        scheduler=scheduler,
        overwrite=overwrite,
        scene_options=SceneOptions(crs, resolution, bands, units, dates, align, align_to)._asdict(),
    )
    return collect_rows(request)
