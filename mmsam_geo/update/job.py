"""An update from end to end: run the blocks, compare their findings with the old layer, and write the result."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import pandas as pd

from mmsam_geo.inference.buildings import Limits
from mmsam_geo.jobs.journal import open_journal
from mmsam_geo.jobs.request import PathLike, Request, SceneOptions
from mmsam_geo.jobs.run import IncompleteError, open_job
from mmsam_geo.jobs.table import listed
from mmsam_geo.outputs.vectors import draft_rows
from mmsam_geo.prompts import LayerLike
from mmsam_geo.scene import DateLike, SourceLike
from mmsam_geo.update.changes import MIN_AREA, NOT_CHECKED
from mmsam_geo.update.merge import Update
from mmsam_geo.update.plan import plan_update

logger = logging.getLogger(__name__)

SHAPEFILE_TEXT = 254
"""The most characters that a Shapefile's column holds."""


def update_footprints(
    sources: Mapping[str, SourceLike],
    footprints: LayerLike,
    output: PathLike | None = None,
    *,
    area: LayerLike | None = None,
    redraw: bool = False,
    model: PathLike | None = None,
    quality: str = "fast",
    min_area: float = MIN_AREA,
    min_height: float | None = None,
    min_score: float = 0.0,
    corners: str = "auto",
    split_by: LayerLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    crs: object = None,
    resolution: float | None = None,
    bands: Mapping[str, Sequence[int]] | None = None,
    dates: Mapping[str, DateLike] | None = None,
    units: Mapping[str, str] | None = None,
    align: bool = True,
    align_to: str | None = None,
) -> gpd.GeoDataFrame:
    """Compare an old layer of footprints with new data, and flag what has changed.

    A layer is a path, a GeoDataFrame or a list of geometries.

    Args:
        sources: For each sensor, such as "rgb", "dsm" or "lidar": a path, folder, glob, URL, list or DataArray.
        footprints: The old layer. It is only read.
        output: The vector file to write. A job that has one resumes where it was interrupted.
        area: A layer of polygons to work within. Footprints outside it are "not checked".
        redraw: Whether to draw again the buildings that have not changed, for a layer that is poor throughout.
        model: A model's name or folder. By default the shipped model `buildings`.
        quality: "fast", or "best", which zooms in where the data has the detail.
        min_area: The smallest building to flag, in square metres.
        min_height: The lowest roof of a new building, in metres. By default 1.5 if the heights are the newest data.
        min_score: The lowest `score` of a new outline, from 0 to 1.
        corners: For new outlines, "auto", "square" or "free", as in `segment_tiles`.
        split_by: A layer of parcels or lines to split new buildings along. Old rows are never split.
        scheduler: The address of a Dask scheduler whose workers do the job.
        overwrite: Whether to replace the layer `buildings` in `output`.
        crs: The CRS of inputs that state none.
        resolution: Metres per pixel to work at. By default it is chosen from the data.
        bands: The bands to read from a source, counting from 1, as in `{"rgb": [3, 2, 1]}`.
        dates: When each source was flown, as in `{"rgb": 2019, "lidar": "2021-06"}`. The newest decides what stands,
            and a photo with no date counts as the newest.
        units: The unit of a source's heights, as in `{"dsm": "cm"}`.
        align: Whether to estimate and undo the shifts between sensors.
        align_to: The source that stays in place. By default the one that the footprints fit.

    Returns:
        Every old row, in its order and CRS, and then the new buildings, from the surest. The column `change` is
        "unchanged", "changed", "new", "not found", "not checked" or "redrawn", and `change_score` ranks the flags.
        Only "changed" and "redrawn" rows have another geometry, and `old_wkt` holds the one that they had.

    Raises:
        InputError: For bad input. Its message names the cause.
        IncompleteError: If some files are damaged. The rest is done and written, and is the error's `buildings`.
    """
    request = Request(
        sources,
        footprints,
        output,
        area=area,
        model=model,
        quality=quality,
        limits=Limits(min_area, min_height, min_score),
        corners=corners,
        split_by=split_by,
        scheduler=scheduler,
        overwrite=overwrite,
        scene_options=SceneOptions(crs, resolution, bands, units, dates, align, align_to)._asdict(),
    )
    frames: list[gpd.GeoDataFrame] = []
    try:
        run_update(request, redraw, frames.append)
    except IncompleteError as error:
        error.buildings = pd.concat(frames, ignore_index=True)
        raise
    return pd.concat(frames, ignore_index=True)


def run_update(
    request: Request, redraw: bool, take: Callable[[gpd.GeoDataFrame], object] = lambda frame: None
) -> Counter[str]:
    """Write the result, hand each chunk of its rows to `take`, and count them by `change`."""
    counts: Counter[str] = Counter()
    with (
        open_job(request, partial(plan_update, redraw=redraw)) as job,
        TemporaryDirectory() as folder,
        open_journal(Path(folder), None) as drawn,
    ):
        update = Update(job, drawn, redraw)

        def frames() -> Iterator[gpd.GeoDataFrame]:
            for frame in update.frames():
                counts.update(frame["change"])
                take(frame)
                yield _for_shapefile(frame) if str(request.output).lower().endswith(".shp") else frame

        if space := job.spaces.get("output"):
            metadata = update.metadata()
            schema = update.register.layer.schema
            draft_rows(frames(), space.draft, schema=schema, metadata=metadata, target=space.target)
        else:
            deque(frames(), maxlen=0)
        files = [failure.file for failure in job.failures]
        if files and set(counts) == {NOT_CHECKED}:  # Such a result replaces no layer.
            raise IncompleteError(job.failures[0].message, files)
        job.publish()
        if files:
            others = f" Also damaged: {listed(files[1:])}." if files[1:] else ""
            raise IncompleteError(f"{job.failures[0].message}{others} The rest of the update is done.", files)
    return counts


def _for_shapefile(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    too_long = (rows["old_wkt"].str.len() > SHAPEFILE_TEXT).fillna(False)
    if count := too_long.sum():
        logger.warning("%d old outlines are too long for a Shapefile's old_wkt. Write a .gpkg to have them.", count)
    return rows.assign(old_wkt=rows["old_wkt"].mask(too_long))
