"""Options that several commands share: a scene's sources, the model, and a GeoTIFF to write."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

_SENSORS = {
    "rgb": "Orthophoto or satellite image, or a coloured point cloud.",
    "dsm": "Surface elevation.",
    "dtm": "Ground elevation, to subtract from --dsm or --lidar.",
    "height": "Height above ground.",
    "lidar": "Point cloud: LAS, LAZ or COPC.",
    "mslidar": "Multispectral point cloud.",
    "sar": "Terrain-corrected radar image.",
    "hsi": "Hyperspectral cube.",
}
_OPTIONS = [
    *(click.option(f"--{name}", multiple=True, metavar="PATH", help=text) for name, text in _SENSORS.items()),
    click.option("--source", multiple=True, metavar="NAME=PATH", help="Any other sensor."),
    click.option("--crs", metavar="CRS", help="The CRS of inputs that state none, such as EPSG:2154."),
    click.option("--resolution", type=float, metavar="METRES", help="Pixel size to work at.  [default: from the data]"),
    click.option(
        "--bands", multiple=True, metavar="[NAME=]1,2,3", help="Bands to read from a source, counting from 1."
    ),
    click.option("--no-align", is_flag=True, help="Trust the georeferencing: estimate no shift between sources."),
]
model_option = click.option("--model", metavar="NAME|FOLDER", help="A trained model, or stock SAM such as sam2.1-tiny.")
quality_option = click.option(
    "--quality",
    type=click.Choice(["fast", "best"]),
    default="fast",
    show_default=True,
    help="best zooms in, and takes longer.",
)


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and hand the command `sources` and `scene_options`, the arguments of `Scene.open`."""

    @wraps(command)
    def with_sources(*arguments: Any, **options: Any) -> Any:
        sources = _sources(options)
        scene_options = {
            "crs": options.pop("crs"),
            "resolution": options.pop("resolution"),
            "align": not options.pop("no_align"),
            "bands": dict(_bands(text, next(iter(sources))) for text in options.pop("bands")),
        }
        return command(*arguments, sources=sources, scene_options=scene_options, **options)

    decorated: Callable[..., Any] = with_sources
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def geotiff_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `output` and `overwrite`."""
    output = click.option("-o", "--output", type=Path, metavar="OUT.tif", required=True, help="The GeoTIFF to write.")
    return output(click.option("--overwrite", is_flag=True, help="Replace what an earlier run wrote.")(command))


def _sources(options: dict[str, Any]) -> dict[str, str | list[str]]:
    paths = {name: list(options.pop(name)) for name in _SENSORS}
    for text in options.pop("source"):
        name, _, path = text.partition("=")
        if not (name.isidentifier() and path):
            raise click.BadParameter(f"{text} is not NAME=PATH, such as thermal=night.tif.", param_hint="--source")
        paths.setdefault(name.lower(), []).append(path)
    if not any(paths.values()):
        raise click.UsageError("Give at least one source, such as --rgb ortho.tif or --lidar tiles/.")
    return {name: given[0] if len(given) == 1 else given for name, given in paths.items() if given}


def _bands(text: str, default_name: str) -> tuple[str, list[int]]:
    name, _, numbers = text.rpartition("=")
    try:
        return name.lower() or default_name, [int(number) for number in numbers.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text} is not a list of bands, such as rgb=3,2,1.", param_hint="--bands") from None
