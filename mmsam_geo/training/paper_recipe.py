"""The paper's recipe: its Tables 7 and 8, and sections 3.2 and 6.3."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from mmsam_geo.errors import InputError
from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.models.spec import AdapterSpec, ModelSpec
from mmsam_geo.training import workers
from mmsam_geo.training.crops import crop
from mmsam_geo.training.forward import decode, fuse
from mmsam_geo.training.frozen import FrozenFeatures
from mmsam_geo.training.loop import Phase
from mmsam_geo.training.losses import embedding_loss, mask_loss
from mmsam_geo.training.samples import Sample, TrainingData, Views, whole
from mmsam_geo.training.settings import Settings

BATCH, WEIGHT_DECAY, TILE = 16, 0.01, 1024
"""The paper names AdamW and no decay, so that is AdamW's default."""
UCMT_EPOCHS, UCMT_RATE = 50, 1.6e-3
WMMF_EPOCHS, WMMF_RATE = 30, 4e-4
CROP_SCALES = (0.8, 1.0)
NORMALISATIONS = {"height": "log-min-max", "scan": "scene"}
"""Table 8, by sensor; any other is z-scored. `scan` is vehicle LiDAR in the camera's view."""
UNCROPPED = ("hsi", "mslidar", "scan")


def check(spec: ModelSpec, sensors: Collection[str], masks: bool) -> None:
    if masks:
        raise InputError("The paper's recipe uses no masks. Give the outlines as --boxes, or use the default recipe.")
    if len(sensors) < 2:
        raise InputError("The paper's recipe needs two sensors. Add one, or use the default recipe.")
    if "rgb" not in sensors and (new := [sensor for sensor in sensors if sensor not in spec.sensors]):
        raise InputError(f"The paper's recipe learns {new[0]} from RGB. Add RGB, or use the default recipe.")


def prepare(network: Network, data: TrainingData, settings: Settings) -> list[str]:
    """Give each sensor beside RGB a new adapter, and return those sensors. With no RGB only the gate is trained."""
    taught = [sensor for sensor in data.false_colour if sensor != "rgb" and "rgb" in data.false_colour]
    for sensor in taught:
        mixing = data.false_colour[sensor]
        adapter = AdapterSpec(mixing.shape[1], settings.tuning, NORMALISATIONS.get(sensor, "z-score"))
        network.add_adapter(sensor, adapter, mixing)
    return taught


def phases(network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> list[Phase]:
    lessons = _Lessons(network, data, taught, settings)
    adapters = [parameter for sensor in taught for group in network.adapter_parameters(sensor) for parameter in group]
    epoch = math.ceil(len(data.train) / BATCH)
    plan = [
        ("UCMT", adapters, UCMT_RATE, lessons.unify, UCMT_EPOCHS),
        ("WMMF", list(network.gates.parameters()), WMMF_RATE, lessons.weigh, WMMF_EPOCHS),
    ]
    plan = [entry for entry in plan if entry[1]]
    all_epochs = sum(entry[-1] for entry in plan)
    return [
        Phase(name, [(parameters, rate)], losses, epochs / all_epochs, epochs * epoch, weight_decay=WEIGHT_DECAY)
        for name, parameters, rate, losses, epochs in plan
    ]


class _Lessons:
    def __init__(self, network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> None:
        self._network, self._data, self._taught, self._settings = network, data, taught, settings
        self._frozen = FrozenFeatures(1.5e9)

    def unify(self, step: int) -> Iterator[Tensor]:
        """Equation 1: each sensor's embedding should be RGB's."""
        cropped = not set(self._taught) <= set(UNCROPPED)
        for index, sample, share in self._batch(step):
            if "rgb" not in sample.images:
                continue
            rng = np.random.default_rng([self._settings.seed, step, index])
            views = _view(sample, rng if cropped else None).to(self._network.device)
            with torch.no_grad():
                target = self._encode("rgb", views, None if cropped else ("UCMT", index))
            for sensor in (sensor for sensor in self._taught if sensor in views.images):
                shared = views.valid["rgb"] * views.valid[sensor]
                yield share * embedding_loss(self._encode(sensor, views, None), target, shared, self._settings.loss)

    def weigh(self, step: int) -> Iterator[Tensor]:
        """Equation 3: the fused mask should be, at each pixel, the surest of the sensors' own."""
        for index, sample, share in self._batch(step):
            views, border = _view(sample, None).to(self._network.device), max(0, sample.side - TILE) / 2
            prompts = [Prompt(box - border) for box in sample.boxes]
            if not prompts or len(views.images) < 2:
                continue
            features = {sensor: self._encode(sensor, views, ("WMMF", index)) for sensor in views.images}
            with torch.no_grad():
                own = [self._logits(levels, prompts) for levels in features.values()]
            fused = self._logits(fuse(self._network, features, views, list(features)), prompts)
            losses = [mask_loss(logits, pseudo_label(others)) for logits, *others in zip(fused, *own, strict=True)]
            yield share * torch.cat(losses).mean()

    def _batch(self, step: int) -> Iterator[tuple[int, Sample, float]]:
        """This process's samples of the step's batch, each with its weight in the batch's mean."""
        count = len(self._data.train)
        epoch, number = divmod(step, math.ceil(count / BATCH))
        batch = np.random.default_rng([self._settings.seed, epoch]).permutation(count)[number * BATCH :][:BATCH]
        for index in batch[workers.rank() :: workers.count()].tolist():
            yield index, self._data.train[index], workers.count() / len(batch)

    def _encode(self, sensor: str, views: Views, key: object) -> Levels:
        encoder, image = self._network.encoder(sensor), views.images[sensor]
        return encoder(image) if key is None else self._frozen.encode(encoder, image, (sensor, key))

    def _logits(self, levels: Levels, prompts: Sequence[Prompt]) -> list[Tensor]:
        return [logits[:, 0] for _, logits, _ in decode(self._network, levels, prompts)]


def pseudo_label(logits: Sequence[Tensor]) -> Tensor:
    """Per pixel, whether the logit of the largest magnitude is positive."""
    stacked = torch.stack(list(logits))
    return (stacked.gather(0, stacked.abs().argmax(0, keepdim=True))[0] > 0).float()


def _view(sample: Sample, rng: np.random.Generator | None) -> Views:
    """The sample's central tile or, with `rng`, a random crop of it enlarged to the same size."""
    side = min(sample.side, TILE)
    if rng is None and side == sample.side:
        return whole(sample)
    scale = np.sqrt(rng.uniform(*CROP_SCALES)) if rng else 1.0
    offset = rng.uniform(-0.5, 0.5, 2) * side * (1 - scale) if rng else np.zeros(2)
    return crop(sample, sample.side / 2 + offset, np.eye(2) * scale, side)
