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
@click.option("--boxes", metavar="FILE", help="One box or polygon for each building.")
@click.option("--points", metavar="FILE", help="Points on buildings, and off them.")
@click.option("--area", metavar="FILE", help="Work only within these polygons.")
@model_option
@quality_option
@limit_options
@corners_option
@split_option
@click.option("--raw-outlines", is_flag=True, help="Keep the outlines as traced: do not straighten or separate them.")
@click.option("-o", "--output", type=Path, metavar="OUT.gpkg", required=True, help="The file to write.")
@click.option("--mask", type=Path, metavar="OUT.tif", help="Also write the footprints as a raster.")
@click.option("--preview", type=Path, metavar="OUT.png", help="Also draw the outlines over the first source.")
@click.option("--overwrite", is_flag=True, help="Replace the layer `buildings`, the mask and the preview.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@preloading
def segment(**options: Any) -> None:
    """Outline buildings and write their polygons. With no boxes or points, find them all.

    If it is interrupted, the same command resumes it.
    """
    from mmsam_geo.inference.buildings import Limits
    from mmsam_geo.jobs.request import Request
    from mmsam_geo.jobs.run import run_job

    limits = Limits(**{name: options.pop(name) for name in LIMITS if name in options})
    click.echo(f"Wrote {run_job(Request(**options, limits=limits)):,} buildings to {options['output']}")
