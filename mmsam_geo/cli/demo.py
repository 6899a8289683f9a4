from pathlib import Path

import click


@click.command()
@click.option("-o", "--output", type=Path, default="demo", metavar="FOLDER", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Another seed gives another town.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier demo in the folder.")
def demo(output: Path, seed: int, overwrite: bool) -> None:
    """Generate a synthetic town, outline its buildings, and draw them."""
    from mmsam_geo.demo import run_demo

    click.echo(run_demo(output, seed, overwrite))
