"""Options that several commands share: a scene's sources, the model, and a GeoTIFF to write."""

from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

LIMITS = ("min_area", "min_height", "min_score")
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
    click.option("--unit", multiple=True, metavar="NAME=cm", help="The unit of a source's heights, if it is not m."),
    click.option("--date", multiple=True, metavar="NAME=2021-06", help="When a source was flown. The newest decides."),
    click.option("--align-to", metavar="NAME", help="The source that stays in place.  [default: the one that fits]"),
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


corners_option = click.option(
    "--corners",
    type=click.Choice(["free", "auto", "square"]),
    default="auto",
    show_default=True,
    help="auto squares corners unless the data shows otherwise; square allows only right angles.",
)
split_option = click.option("--split-by", metavar="FILE", help="Parcels or lines to split joined houses along.")
_LIMIT_OPTIONS = [
    click.option(
        "--min-area", type=float, metavar="M2", help="The smallest building to find.  [default: 6; for update 15]"
    ),
    click.option(
        "--min-height",
        type=float,
        metavar="METRES",
        help="The lowest roof to find.  [default: 1.5 if the heights are as new as the photo]",
    ),
    click.option("--min-score", type=float, metavar="0..1", help="The lowest score to keep.  [default: 0]"),
]


def limit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `min_area`, `min_height` and `min_score`. The command gets only those that were given."""

    @wraps(command)
    def with_limits(*arguments: Any, **options: Any) -> Any:
        given = {name: value for name, value in options.items() if value is not None or name not in LIMITS}
        return command(*arguments, **given)

    return _with_options(with_limits, _LIMIT_OPTIONS)


def _with_options(command: Callable[..., Any], options: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    for option in reversed(options):
        command = option(command)
    return command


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
        optional = {
            "units": by_name(options.pop("unit"), "--unit NAME=UNIT", "dsm=cm"),
            "dates": by_name(options.pop("date"), "--date NAME=DATE", "lidar=2021-06"),
            "align_to": options.pop("align_to"),
        }
        scene_options |= {name: value for name, value in optional.items() if value}
        return command(*arguments, sources=sources, scene_options=scene_options, **options)

    return _with_options(with_sources, _OPTIONS)


def preloading(command: Callable[..., Any]) -> Callable[..., Any]:
    """Load the model on one core while a job's command imports its libraries on another."""

    @wraps(command)
    def with_preload(**options: Any) -> Any:
        if not options["scheduler"]:
            from mmsam_geo.inference.runtime import preload

            preload(options["model"], options["sources"], bool(options.get("boxes") or options.get("points")))
        return command(**options)

    return with_preload


def geotiff_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `output` and `overwrite`."""
    output = click.option("-o", "--output", type=Path, metavar="OUT.tif", required=True, help="The GeoTIFF to write.")
    return output(click.option("--overwrite", is_flag=True, help="Replace what an earlier run wrote.")(command))


def _sources(options: dict[str, Any]) -> dict[str, str | list[str]]:
    paths = {name: list(options.pop(name)) for name in _SENSORS}
    for text in options.pop("source"):
        name, path = _pair(text, "--source NAME=PATH", "thermal=night.tif")
        paths.setdefault(name, []).append(path)
    if not any(paths.values()):
        raise click.UsageError("Give at least one source, such as --rgb ortho.tif or --lidar tiles/.")
    return {name: given[0] if len(given) == 1 else given for name, given in paths.items() if given}


def by_name(texts: Sequence[str], option: str, example: str) -> dict[str, str]:
    """The values of an option that is given once for each name."""
    pairs = [_pair(text, option, example) for text in texts]
    if len(dict(pairs)) < len(pairs):
        raise click.BadParameter("A name is given twice. Keep one of them.", param_hint=option)
    return dict(pairs)


def _pair(text: str, option: str, example: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name.isidentifier() and value):
        raise click.BadParameter(f"Give it as in {example}.", param_hint=option)
    return name.lower(), value


def _bands(text: str, default_name: str) -> tuple[str, list[int]]:
    name, _, numbers = text.rpartition("=")
    try:
        return name.lower() or default_name, [int(number) for number in numbers.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text} is not a list of bands, such as rgb=3,2,1.", param_hint="--bands") from None
