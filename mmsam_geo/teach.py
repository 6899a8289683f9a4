"""Training as users call it: files in, a model folder out."""

import errno
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from mmsam_geo.errors import InputError
from mmsam_geo.frames.dataset import Dataset
from mmsam_geo.frames.frame import SIDE
from mmsam_geo.inference.objects import propose_objects
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import MANIFEST, WEIGHTS, ModelSpec, find_model
from mmsam_geo.outputs.picture import save_panels
from mmsam_geo.prompts import LayerLike, read_polygons
from mmsam_geo.scene import Scene, SourceLike
from mmsam_geo.scene.dates import DateLike
from mmsam_geo.training import distributed, report, trainer
from mmsam_geo.training.datasets.frames import training_data
from mmsam_geo.training.datasets.scenes import Place, read_places
from mmsam_geo.training.samples import TrainingData
from mmsam_geo.training.settings import Settings

PathLike = str | os.PathLike[str]

TABLE, FIGURES, PICTURE = "report.txt", "report.json", "report.png"
FILES = (WEIGHTS, MANIFEST, TABLE, FIGURES, PICTURE)
STOCK_MODEL = "sam2.1-tiny"
"""The default for data sets and plain images, which need not show buildings from above."""


@dataclass(frozen=True)
class TrainedModel:
    folder: Path
    before: dict[str, float]
    after: dict[str, float]
    """Scores on held-out ground, in percent: by sensor, for their fusion, and with no prompts."""
    improved: bool
    """If not, `folder` holds the starting model."""
    report: str


def train(
    sources: Mapping[str, SourceLike] | Sequence[Mapping[str, SourceLike]],
    output: PathLike,
    boxes: LayerLike | None = None,
    masks: LayerLike | None = None,
    *,
    complete: bool = False,
    area: LayerLike | None = None,
    weights: Sequence[float] = (),
    model: PathLike | None = None,
    overwrite: bool = False,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = Settings.seed,
    recipe: str = Settings.recipe,
    tuning: str | None = None,
    loss: str = Settings.loss,
    batch: int = Settings.batch,
    memory: float = Settings.memory,
    crs: object = None,
    resolution: float | None = None,
    align: bool = True,
    align_to: str | None = None,
    bands: Mapping[str, Sequence[int]] | None = None,
    dates: Mapping[str, DateLike] | None = None,
) -> TrainedModel:
    """Teach a model a new sensor, or with `masks` your own buildings.

    Args:
        sources: By sensor, a path, folder, glob, list or DataArray. For several scenes, a list of such mappings.
        output: The model folder to write.
        boxes: Any layer of footprints, of which only the bounds are used. With neither `boxes` nor `masks`, boxes are
            proposed. For several scenes, this, `masks` and `area` may each be a list with one layer for each.
        masks: Correct outlines.
        complete: Whether the masks hold every building, so that the model learns what is none.
        area: Polygons within which the masks are complete. By default that is the whole scene.
        weights: How often to draw each scene. By default those with more buildings are drawn more often.
        model: The name or folder of the model to start from. By default it is the shipped one, or for the paper's
            recipe stock SAM.
        overwrite: Whether to replace a model that is already in `output`.
        minutes: The time to take, 10 by default.
        steps: The steps to take, in place of minutes. A seed then gives the same model every time.
        seed: The seed of the crops, prompts and first weights.
        recipe: "quick" or "paper".
        tuning: How a new adapter tunes SAM: "lora", "lora-all", "adaptformer" or "vpt". By default a new sensor starts
            from the model's most fitting adapter, or else gets LoRA.
        loss: The distance between embeddings: "l2", "l1" or "cosine".
        batch: How many times the usual crops a step takes. Give a GPU 8 or more.
        memory: Gigabytes for the samples. From a larger scene, tiles are drawn at random.
        crs: The CRS of inputs that state none.
        resolution: Metres per pixel to work at.
        align: Whether to undo the shifts between sensors.
        align_to: The source that stays in place. By default it is the one that the boxes or masks fit.
        bands: The bands to read from a source, counting from 1.
        dates: When each source was flown.
    """
    settings = Settings(minutes, steps, seed, recipe, tuning, loss, batch, memory)
    began, spec = time.monotonic(), find_model(model or (STOCK_MODEL if recipe == "paper" else None))
    if complete and masks is None:
        raise InputError("--complete describes masks. Give --masks, or leave it out.")
    if area is not None and not complete:
        raise InputError("--area says where the masks are complete. Give --masks and --complete with it.")
    if boxes is not None and masks is not None:
        raise InputError("Give boxes or masks, not both: the masks' own bounds are the boxes.")
    scenes = [sources] if isinstance(sources, Mapping) else sources
    layers, areas = (_for_each(sources, given) for given in (boxes if masks is None else masks, area))
    if weights and (len(weights) != len(scenes) or not all(0 < weight < np.inf for weight in weights)):
        raise InputError(f"There are {len(scenes)} scenes. Give a weight above 0 for each of them, or for none.")
    open_scene = partial(
        Scene.open,
        crs=crs,
        resolution=resolution,
        align=align,
        align_to=align_to,
        bands=bands,
        dates=dates,
    )
    with _work_folder(Path(output), overwrite) as work:
        opened, places = list(map(open_scene, scenes)), []
        trainer.check(spec, {sensor for scene in opened for sensor in scene.sensors}, masks is not None, settings)
        for scene, layer, region, weight in zip_longest(opened, layers, areas, weights):
            read = partial(read_polygons, to_crs=scene.grid.crs, default_crs=scene.crs, crs=crs)
            if layer is None:
                shapes = propose_objects(scene, spec, settings.seed)
            else:
                scene.anchor_to(shapes := np.array(read(layer).geometry))
            whole = scene.coverage if region is None else read(region).union_all()
            places.append(Place(scene, shapes, masks is not None, whole if complete else None, weight))
        return _run(spec, read_places(places, spec, settings), settings, work, began)


def train_dataset(
    dataset: Dataset,
    output: PathLike,
    *,
    supervised: bool = False,
    side: int = SIDE,
    model: PathLike | None = None,
    overwrite: bool = False,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = Settings.seed,
    recipe: str = Settings.recipe,
    tuning: str | None = None,
    loss: str = Settings.loss,
    batch: int = Settings.batch,
    memory: float = Settings.memory,
) -> TrainedModel:
    """Teach a model the sensors in a data set's training split.

    Args:
        dataset: An open data set.
        output: The model folder to write.
        supervised: Whether to learn from the labels' masks, and not only from their boxes.
        side: Each image's longer side is scaled to this many pixels.
        model: The name or folder of the model to start from. By default it is stock SAM.

    The other arguments are those of `train`.
    """
    settings = Settings(minutes, steps, seed, recipe, tuning, loss, batch, memory)
    began, spec = time.monotonic(), find_model(model or STOCK_MODEL)
    with _work_folder(Path(output), overwrite) as work:
        return _run(spec, [training_data(dataset, settings, side, supervised)], settings, work, began)


def _for_each(sources: Mapping | Sequence, layers: Any) -> Sequence[Any]:
    """One layer for each scene."""
    if isinstance(sources, Mapping):
        return [layers]
    if not isinstance(layers, list | tuple):
        return [layers] * len(sources)
    if len(layers) != len(sources):
        raise InputError(f"There are {len(sources)} scenes and {len(layers)} layers. Give one layer for each scene.")
    return layers


def _run(spec: ModelSpec, folds: Sequence[TrainingData], settings: Settings, work: Path, began: float) -> TrainedModel:
    result, output = trainer.train(spec, folds, settings, work, time.monotonic() - began), work.parent
    table, before, after = report.summary(result), result.before.scores, result.after.scores
    if not result.improved:
        table += f"\nTraining did not help, so this is {spec.name} unchanged. Give it more minutes or more buildings."
    if distributed.rank() == 0:
        record = {"from": spec.name, "masks": result.has_masks, "improved": result.improved, **asdict(settings)}
        (result.network if result.improved else Network(spec)).save(work, record)
        figures = {"before": before, "after": after, "buildings": report.buildings(result), "improved": result.improved}
        (work / FIGURES).write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
        (work / TABLE).write_text(table + "\n", encoding="utf-8")
        save_panels(work / PICTURE, report.panels(result, folds[0]))
        for name in FILES:
            (work / name).replace(output / name)
    return TrainedModel(output, before, after, result.improved, table)


@contextmanager
def _work_folder(output: Path, overwrite: bool) -> Iterator[Path]:
    """A folder in the output for checkpoints. It outlives a run that is stopped, and no other."""
    taken = [name for name in FILES if (output / name).exists()]
    if output.is_file() or (taken and not overwrite):
        remedy = "Name a folder" if output.is_file() else "Name another folder, or pass --overwrite"
        raise InputError(f"{output}: already exists. {remedy}.")
    work = output / ".training"
    try:
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / f"{distributed.rank()}.lock", timeout=0):
            yield work
    except Timeout:
        raise InputError(f"{output}: another run is training into it. Wait for it, or name another folder.") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EACCES, errno.EROFS, errno.EFBIG, errno.ENOTDIR):
            raise
        raise InputError(
            f"{output}: cannot be written ({error.strerror}). Make room, or name another folder."
        ) from error
    except InputError:
        if not any(work.rglob("*.checkpoint")):
            shutil.rmtree(work, ignore_errors=True)
            with suppress(OSError):
                output.rmdir()
        raise
    if distributed.rank() == 0:
        shutil.rmtree(work, ignore_errors=True)
