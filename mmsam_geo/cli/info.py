from typing import Any

import click

from mmsam_geo.cli.options import source_options


@click.command()
@source_options
def info(sources: dict[str, Any], scene_options: dict[str, Any]) -> None:
    """Show what is understood of each source: CRS, units, resolution, bands and overlap."""
    from mmsam_geo.scene import Scene
    from mmsam_geo.scene.summary import summarise

    for heading, facts in summarise(Scene.open(sources, **scene_options)).items():
        click.secho(heading, bold=True)
        for name, text in facts.items():
            click.echo(f"  {name:<18}{text}")
