from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mmsam_geo.cli.modes import Command, mode, named_dataset, side_option
from mmsam_geo.cli.options import source_options
from mmsam_geo.extras import require
from mmsam_geo.models.spec import TUNINGS
from mmsam_geo.training.settings import EMBEDDING_LOSSES, RECIPES, Settings

if TYPE_CHECKING:
    from mmsam_geo.teach import TrainedModel

_OPTIONS = {
    "model": click.option("--model", metavar="NAME|FOLDER", help="The model to start from."),
    "minutes": click.option("--minutes", type=float, help="The time to take.  [default: 10]"),
    "steps": click.option("--steps", type=int, help="The steps to take, for a result that the seed reproduces."),
    "seed": click.option("--seed", default=0, show_default=True),
    "recipe": click.option("--recipe", type=click.Choice(RECIPES), default=RECIPES[0], show_default=True),
    "tuning": click.option(
        "--tuning", type=click.Choice(TUNINGS), help="For new adapters.  [default: the closest adapter's, or lora]"
    ),
    "loss": click.option(
        "--loss", type=click.Choice(EMBEDDING_LOSSES), default="l2", show_default=True, help="On embeddings."
    ),
    "batch": click.option("--batch", default=1, show_default=True, help="Take this many times the pixels in a step."),
    "memory": click.option("--memory", default=Settings.memory, show_default=True, help="GB for the samples."),
    "output": click.option(
        "-o", "--output", type=Path, metavar="FOLDER", required=True, help="The model folder to write."
    ),
    "overwrite": click.option("--overwrite", is_flag=True, help="Replace a model that is already there."),
}


def training_options(command: Command) -> Command:
    """Add the options of any training run, whatever it learns from."""
    for option in reversed(_OPTIONS.values()):
        command = option(command)
    return command


def echo_trained(trained: "TrainedModel") -> None:
    click.echo(trained.report)
    if not trained.improved:
        raise click.ClickException(
            f"Nothing usable was learnt. {trained.folder} holds the starting model and the report."
        )
    click.echo(f"Wrote {trained.folder}")


def _train_dataset(dataset: str, **options: Any) -> None:
    opened = named_dataset(dataset)
    require("train", "Training")
    from mmsam_geo.teach import train_dataset

    echo_trained(train_dataset(opened, **options))


@click.command()
@mode("dataset", _train_dataset, own=("supervised", "side"), shared=tuple(_OPTIONS))
@source_options
@click.option(
    "--scene",
    "folders",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A scene's folder; may be repeated. The sources, boxes and masks are then named within each folder.",
)
@click.option("--weight", "weights", multiple=True, type=float, help="How often to draw a --scene; one for each.")
@click.option("--boxes", metavar="FILE", help="Any footprint layer; only its bounds are used.  [default: proposed]")
@click.option("--masks", metavar="FILE", help="Correct outlines. The decoder and the detector learn from them too.")
@click.option("--complete", is_flag=True, help="The masks hold every building in the scene, or in --area.")
@click.option("--area", metavar="FILE", help="With --complete, the polygons within which the masks are complete.")
@click.option("--dataset", metavar="NAME=FOLDER", help="A data set such as mfnet or potsdam, in place of sources.")
@click.option("--supervised", is_flag=True, help="Learn from the data set's masks, not only from their boxes.")
@side_option
@training_options
def train(sources: dict[str, Any], scene_options: dict[str, Any], folders: tuple[Path, ...], **options: Any) -> None:
    """Teach a model a new sensor, or your own buildings."""
    require("train", "Training")
    from mmsam_geo.teach import train

    scenes: Any = sources
    if folders:
        scenes = _within(folders, sources)
        options |= {
            name: [str(f / options[name]) for f in folders] for name in ("boxes", "masks", "area") if options[name]
        }
    echo_trained(train(scenes, **options, **scene_options))


def _within(folders: tuple[Path, ...], sources: dict[str, Any]) -> list[dict[str, list[Path]]]:
    """In each folder, the sources that it has: the names may be globs."""
    patterns = {sensor: [given] if isinstance(given, str) else given for sensor, given in sources.items()}
    if any(Path(pattern).anchor for group in patterns.values() for pattern in group):
        raise click.UsageError("With --scene, name the sources relative to the folder, such as --rgb rgb.tif.")
    found = [{s: sorted(p for name in names for p in f.glob(name)) for s, names in patterns.items()} for f in folders]
    for sensor, names in patterns.items():
        if not any(scene[sensor] for scene in found):
            raise click.UsageError(f"{names[0]}: is in none of the scene folders. Check the name given for {sensor}.")
    return [{sensor: paths for sensor, paths in scene.items() if paths} for scene in found]
