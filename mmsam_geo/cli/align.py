from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.options import source_options


@click.command()
@source_options
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="GeoTIFF to write."
)
@click.option("--overwrite", is_flag=True, help="Replace the outputs if they exist.")
def align(sources: dict[str, Any], scene_options: dict[str, Any], output: Path, overwrite: bool) -> None:
    """Write the sources, co-registered on one grid, as the bands of a GeoTIFF.

    Beside OUT.tif go the shifts found, OUT.shifts.csv, and a picture of them, OUT.before-after.png.
    """
    from mmsam_geo.outputs.aligned import check_aligned, write_aligned
    from mmsam_geo.scene import Scene

    check_aligned(output, overwrite)
    for path in write_aligned(Scene.open(sources, **scene_options), output, overwrite):
        click.echo(f"Wrote {path}")
