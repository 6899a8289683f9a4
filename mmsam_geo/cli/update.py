from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.options import (
    LIMITS,
    corners_option,
    limit_options,
    model_option,
    preloading,
    quality_option,
    source_options,
    split_option,
)


@click.command()
@source_options
@click.option("--footprints", metavar="FILE", required=True, help="The old layer. It is only read.")
@click.option("--area", metavar="FILE", help="Check and search only within these polygons.")
@click.option("--redraw", is_flag=True, help="Also redraw the buildings that have not changed.")
@model_option
@quality_option
@limit_options
@corners_option
@split_option
@click.option("-o", "--output", type=Path, metavar="OUT.gpkg", required=True, help="The file to write.")
@click.option("--overwrite", is_flag=True, help="Replace the layer `buildings`.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@preloading
def update(footprints: str, redraw: bool, **options: Any) -> None:
    """Compare old footprints with new data, and flag what is new, changed or not found.

    A building that has not changed keeps its geometry, key and attributes. The newest source decides what stands:
    the photo, unless --date says otherwise. If the job is interrupted, the same command resumes it.
    """
    from mmsam_geo.inference.buildings import Limits
    from mmsam_geo.jobs.request import Request
    from mmsam_geo.update.changes import CHANGES, MIN_AREA, REDRAWN
    from mmsam_geo.update.job import run_update

    limits = Limits(**{"min_area": MIN_AREA} | {name: options.pop(name) for name in LIMITS if name in options})
    counts = run_update(Request(boxes=footprints, limits=limits, **options), redraw)
    listed = ", ".join(f"{counts[change]:,} {change}" for change in CHANGES if redraw or change != REDRAWN)
    click.echo(f"Wrote {counts.total():,} buildings to {options['output']}: {listed}")
