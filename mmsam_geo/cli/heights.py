from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.options import source_options


@click.command()
@source_options
@click.option("--footprints", metavar="FILE", required=True, help="Your polygons. The file is not changed.")
@click.option("-o", "--output", type=Path, metavar="OUT.gpkg", required=True, help="The file to write.")
@click.option("--overwrite", is_flag=True, help="Replace the layer `buildings`.")
def heights(scene_options: dict[str, Any], **options: Any) -> None:
    """Add the ground's elevation and the roof's heights to your own polygons.

    Give --lidar, --dsm or --height. With -o OUT.city.json, each polygon becomes a 3D block.
    """
    from mmsam_geo.heights import measure_heights

    measured = measure_heights(**options, **scene_options)["height_m"]
    click.echo(f"Wrote {len(measured):,} rows to {options['output']}, {measured.count():,} of them with heights")
