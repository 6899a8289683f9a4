from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.options import model_option, quality_option, source_options


@click.command()
@source_options
@click.option("--footprints", metavar="FILE", required=True, help="The old layer. It is not changed.")
@click.option("--area", metavar="FILE", help="Check and search only within these polygons.")
@model_option
@quality_option
@click.option("-o", "--output", type=Path, metavar="OUT.gpkg", required=True, help="The file to write.")
@click.option("--overwrite", is_flag=True, help="Replace the layer `buildings`.")
def update(scene_options: dict[str, Any], **options: Any) -> None:
    """Redraw old footprints on a new photo, add new buildings, and mark those not found.

    --rgb alone decides what stands, so the other sources may be older.
    """
    from mmsam_geo.update import CHANGES, update_footprints

    changes = update_footprints(**options, **scene_options)["change"]
    counts = ", ".join(f"{(changes == change).sum():,} {change}" for change in CHANGES)
    click.echo(f"Wrote {len(changes):,} buildings to {options['output']}: {counts}")
