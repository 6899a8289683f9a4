from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.options import geotiff_options, source_options


@click.command()
@source_options
@geotiff_options
def align(sources: dict[str, Any], scene_options: dict[str, Any], output: Path, overwrite: bool) -> None:
    """Write the sources, co-registered on one grid, as the bands of a GeoTIFF.

    Beside OUT.tif go the shifts found, OUT.shifts.csv, and a picture of them, OUT.before-after.png.
    """
    from mmsam_geo.outputs.aligned import check_aligned, write_aligned
    from mmsam_geo.scene import Scene
    from mmsam_geo.sources.sensors import input_files

    check_aligned(output, overwrite, [file for files in input_files(sources).values() for file in files])
    for path in write_aligned(Scene.open(sources, **scene_options), output, overwrite):
        click.echo(f"Wrote {path}")
