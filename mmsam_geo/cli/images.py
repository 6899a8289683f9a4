from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mmsam_geo.cli.modes import side_option
from mmsam_geo.cli.train import echo_trained, training_options


def _by_sensor(context: click.Context, argument: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for text in given:
        name, _, path = text.partition("=")
        if not (name.isidentifier() and path) or name.lower() in paths:
            raise click.BadParameter(f"{text} is not a new SENSOR=PATH, such as thermal=night.png.")
        paths[name.lower()] = path
    return paths


def _image_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = side_option(command)
    command = click.option("--calibration", metavar="PATH", help="KITTI's calibration, for a scan.")(command)
    boxes = "A CSV of pixels: xmin, ymin, xmax, ymax and, for folders, image."
    command = click.option("--boxes", metavar="FILE", required=True, help=boxes)(command)
    return click.argument("images", nargs=-1, required=True, metavar="SENSOR=PATH...", callback=_by_sensor)(command)


@click.group()
def images() -> None:
    """Work on plain images with no georeferencing: thermal, depth, vehicle LiDAR."""


@images.command()
@_image_options
@click.option("--model", metavar="NAME|FOLDER", help="A trained model, or stock SAM.  [default: sam2.1-tiny]")
@click.option("-o", "--output", type=Path, metavar="PATH", required=True, help="The PNG, or folder of PNGs, to write.")
@click.option("--overwrite", is_flag=True, help="Replace masks that are already there.")
def segment(**options: Any) -> None:
    """Write a mask for each box. Give a file or a folder for each sensor, as in rgb=a.png depth=b.png."""
    from mmsam_geo.images import segment_images

    written = segment_images(**options)
    click.echo(f"Wrote the masks of {len(written):,} image{'s' * (len(written) != 1)} to {options['output']}")


@images.command()
@_image_options
@training_options
def train(**options: Any) -> None:
    """Teach a model a new sensor. Give a folder for each sensor, as in rgb=photos thermal=heat."""
    from mmsam_geo.images import train_images

    echo_trained(train_images(**options))
