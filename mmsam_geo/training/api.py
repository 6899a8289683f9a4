"""Training as users call it: files in, a model folder out."""

import errno
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from mmsam_geo.errors import InputError
from mmsam_geo.frames.dataset import Dataset
from mmsam_geo.inference.objects import propose_objects
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import MANIFEST, WEIGHTS, ModelSpec, find_model
from mmsam_geo.outputs.picture import save_panels
from mmsam_geo.prompts import LayerLike, read_polygons
from mmsam_geo.scene import Scene, SourceLike
from mmsam_geo.training import report, trainer, workers
from mmsam_geo.training.datasets.frames import SIDE, training_data
from mmsam_geo.training.datasets.scenes import Place, read_places
from mmsam_geo.training.samples import TrainingData
from mmsam_geo.training.settings import Settings

TABLE, PICTURE = "report.txt", "report.png"
STOCK_MODEL = "sam2.1-tiny"
"""The default for data sets and plain images, which need not show buildings from above."""


@dataclass(frozen=True)
class TrainedModel:
    folder: Path
    before: dict[str, float]
    after: dict[str, float]
    """Mean IoU on held-out ground, by sensor and for their fusion."""
    improved: bool
    """If not, `folder` holds the starting model."""
    report: str


def train(
    sources: Mapping[str, SourceLike] | Sequence[Mapping[str, SourceLike]],
    output: str | os.PathLike[str],
    boxes: LayerLike | None = None,
    masks: LayerLike | None = None,
    *,
    complete: bool = False,
    weights: Sequence[float] = (),
    model: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedModel:
    """Teach `model` the sensors in `sources`, or with `masks` the user's buildings, and write it to `output`.

    For several scenes, give a list of `sources` and a list of as many `boxes` or `masks`. `weights` says how often
    to draw each; by default, those with more buildings are drawn more often. `complete` says that the masks hold every
    building in the scene. The other keywords are those of `Settings` and of `Scene.open`.
    """
    settings = Settings(**{field.name: options.pop(field.name) for field in fields(Settings) if field.name in options})
    began, spec = time.monotonic(), find_model(model)
    if complete and masks is None:
        raise InputError("--complete describes masks. Give --masks, or leave it out.")
    if boxes is not None and masks is not None:
        raise InputError("Give boxes or masks, not both: the masks' own bounds are the boxes.")
    layers: Any = boxes if masks is None else masks
    scenes = [sources] if isinstance(sources, Mapping) else sources
    layers = layers if isinstance(layers, list | tuple) and not isinstance(sources, Mapping) else [layers] * len(scenes)
    if len(layers) != len(scenes):
        raise InputError(f"There are {len(scenes)} scenes and {len(layers)} layers. Give one layer for each scene.")
    if weights and (len(weights) != len(scenes) or not all(0 < weight < np.inf for weight in weights)):
        raise InputError(f"There are {len(scenes)} scenes. Give a weight above 0 for each of them, or for none.")
    with _work_folder(Path(output), overwrite) as work:
        opened, places = [Scene.open(scene_sources, **options) for scene_sources in scenes], []
        trainer.check(spec, {sensor for scene in opened for sensor in scene.sensors}, masks is not None, settings)
        for scene, layer, weight in zip_longest(opened, layers, weights):
            placing = {"to_crs": scene.grid.crs, "default_crs": scene.crs, "crs": options.get("crs")}
            if layer is None:
                shapes = propose_objects(scene, spec, settings.seed)
            else:
                shapes = np.array(read_polygons(layer, **placing).geometry)
            places.append(Place(scene, shapes, masks is not None, complete, weight))
        return _run(spec, read_places(places, settings), settings, work, began)


def train_dataset(
    dataset: Dataset,
    output: str | os.PathLike[str],
    *,
    supervised: bool = False,
    side: int = SIDE,
    model: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedModel:
    """Teach `model` the sensors in a data set's training split, whose labels give only boxes unless `supervised`.

    Each image's longer side is scaled to `side` pixels. The other keywords are those of `Settings`.
    """
    began, settings, spec = time.monotonic(), Settings(**options), find_model(model or STOCK_MODEL)
    with _work_folder(Path(output), overwrite) as work:
        return _run(spec, training_data(dataset, settings, side, supervised), settings, work, began)


def _run(spec: ModelSpec, data: TrainingData, settings: Settings, work: Path, began: float) -> TrainedModel:
    result, output = trainer.train(spec, data, settings, work, time.monotonic() - began), work.parent
    table = report.summary(result, data)
    if not result.improved:
        table += f"\nTraining did not help, so this is {spec.name} unchanged. Give it more minutes or more buildings."
    if workers.rank() == 0:
        record = {"from": spec.name, "masks": data.has_masks, "improved": result.improved, **asdict(settings)}
        (result.network if result.improved else Network(spec)).save(work, record)
        (work / TABLE).write_text(table + "\n", encoding="utf-8")
        save_panels(work / PICTURE, report.panels(result, data))
        for name in (WEIGHTS, MANIFEST, TABLE, PICTURE):
            (work / name).replace(output / name)
    return TrainedModel(output, result.before.scores, result.after.scores, result.improved, table)


@contextmanager
def _work_folder(output: Path, overwrite: bool) -> Iterator[Path]:
    """A folder in the output for checkpoints. It outlives a run that is stopped, and no other."""
    taken = [name for name in (MANIFEST, WEIGHTS, TABLE, PICTURE) if (output / name).exists()]
    if output.is_file() or (taken and not overwrite):
        remedy = "Name a folder" if output.is_file() else "Name another folder, or pass --overwrite"
        raise InputError(f"{output}: already exists. {remedy}.")
    work = output / ".training"
    try:
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(work / f"{workers.rank()}.lock", timeout=0):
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
        if not any(work.glob("*.checkpoint")):
            shutil.rmtree(work, ignore_errors=True)
            with suppress(OSError):
                output.rmdir()
        raise
    if workers.rank() == 0:
        shutil.rmtree(work, ignore_errors=True)
