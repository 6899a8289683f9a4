from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.options import source_options


@click.command()
@source_options
@click.option("--boxes", metavar="FILE", help="One box or polygon for each building.")
@click.option("--points", metavar="FILE", help="Points on buildings, and off them.")
@click.option("--area", metavar="FILE", help="Work only within these polygons.")
@click.option("--model", metavar="NAME|FOLDER", help="A trained model, or stock SAM such as sam2.1-tiny.")
@click.option(
    "--quality",
    type=click.Choice(["fast", "best"]),
    default="fast",
    show_default=True,
    help="best zooms in, and takes longer.",
)
@click.option("--raw-outlines", is_flag=True, help="Keep the outlines as traced: do not straighten or separate them.")
@click.option("-o", "--output", type=Path, metavar="OUT.gpkg", required=True, help="The file to write.")
@click.option("--overwrite", is_flag=True, help="Replace the layer `buildings` if the file has one.")
def segment(sources: dict[str, Any], scene_options: dict[str, Any], output: Path, **options: Any) -> None:
    """Outline buildings and write their polygons. With no boxes or points, find them all."""
    from mmsam_geo.batch import segment_tiles

    buildings = segment_tiles(sources, output=output, **options, **scene_options)
    click.echo(f"Wrote {buildings.geometry.notna().sum():,} buildings to {output}")
