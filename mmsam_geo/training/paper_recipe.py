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
from mmsam_geo.training import distributed
from mmsam_geo.training.crops import crop
from mmsam_geo.training.forward import FrozenFeatures, decode, fuse
from mmsam_geo.training.loop import Phase
from mmsam_geo.training.losses import ucmt_loss, wmmf_loss
from mmsam_geo.training.samples import CropBatch, Sample, TrainingData, whole
from mmsam_geo.training.settings import Settings

BATCH, WEIGHT_DECAY, TILE = 16, 0.01, 1024
"""The paper names AdamW and no decay, so that is AdamW's default."""
UCMT_EPOCHS, UCMT_RATE = 50, 1.6e-3
WMMF_EPOCHS, WMMF_RATE = 30, 4e-4
CROP_SCALES = (0.8, 1.0)
NORMALISATIONS = {"height": "min-max", "scan": "scene"}
"""Table 8, by sensor; any other is z-scored. Heights arrive as logarithms already, which leaves the
paper's min-max to do. `scan` is vehicle LiDAR in the camera's view."""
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
        adapter = AdapterSpec(mixing.shape[1], settings.tuning or "lora", NORMALISATIONS.get(sensor, "z-score"))
        network.add_adapter(sensor, adapter, mixing)
    return taught


def phases(network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> list[Phase]:
    epochs = _Epochs(network, data, taught, settings)
    adapters = [parameter for sensor in taught for group in network.adapter_parameters(sensor) for parameter in group]
    epoch = math.ceil(len(data.train) / BATCH)
    plan = [
        ("UCMT", adapters, UCMT_RATE, epochs.ucmt, UCMT_EPOCHS),
        (
            "WMMF",
            [p for gate in network.gates for part in (gate.hidden, gate.output) for p in part.parameters()],
            WMMF_RATE,
            epochs.wmmf,
            WMMF_EPOCHS,
        ),
    ]
    plan = [entry for entry in plan if entry[1]]
    all_epochs = sum(entry[-1] for entry in plan)
    return [
        Phase(name, [(parameters, rate)], losses, count / all_epochs, count * epoch, weight_decay=WEIGHT_DECAY)
        for name, parameters, rate, losses, count in plan
    ]


class _Epochs:
    def __init__(self, network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> None:
        self._network, self._data, self._taught, self._settings = network, data, taught, settings
        self._frozen = FrozenFeatures(1.5e9)

    def ucmt(self, step: int) -> Iterator[Tensor]:
        """Equation 1: each sensor's embedding should be RGB's."""
        cropped = not set(self._taught) <= set(UNCROPPED)
        for index, sample, share in self._batch(step):
            if "rgb" not in sample.images:
                continue
            rng = np.random.default_rng([self._settings.seed, step, index])
            crops = _view(sample, rng if cropped else None).to(self._network.device)
            with torch.no_grad():
                target = self._encode("rgb", crops, None if cropped else ("UCMT", index))
            for sensor in (sensor for sensor in self._taught if sensor in crops.images):
                shared = crops.valid["rgb"] * crops.valid[sensor]
                yield share * ucmt_loss(self._encode(sensor, crops, None), target, shared, self._settings.loss)

    def wmmf(self, step: int) -> Iterator[Tensor]:
        """Equation 3: the fused mask should be, at each pixel, the surest of the sensors' own."""
        for index, sample, share in self._batch(step):
            crops, border = _view(sample, None).to(self._network.device), max(0, sample.side - TILE) / 2
            prompts = [Prompt(box - border) for box in sample.boxes]
            if not prompts or len(crops.images) < 2:
                continue
            features = {sensor: self._encode(sensor, crops, ("WMMF", index)) for sensor in crops.images}
            with torch.no_grad():
                own = [self._logits(levels, prompts) for levels in features.values()]
            fused = self._logits(fuse(self._network, features, crops, list(features)), prompts)
            losses = [wmmf_loss(logits, others) for logits, *others in zip(fused, *own, strict=True)]
            yield share * torch.cat(losses).mean()

    def _batch(self, step: int) -> Iterator[tuple[int, Sample, float]]:
        """This process's samples of the step's batch, each with its weight in the batch's mean."""
        count = len(self._data.train)
        epoch, number = divmod(step, math.ceil(count / BATCH))
        batch = np.random.default_rng([self._settings.seed, epoch]).permutation(count)[number * BATCH :][:BATCH]
        for index in batch[distributed.rank() :: distributed.count()].tolist():
            yield index, self._data.train[index], distributed.count() / len(batch)

    def _encode(self, sensor: str, crops: CropBatch, key: object) -> Levels:
        encoder, image = self._network.encoder(sensor), crops.images[sensor]
        return encoder(image) if key is None else self._frozen.encode(encoder, image, (sensor, key))

    def _logits(self, levels: Levels, prompts: Sequence[Prompt]) -> list[Tensor]:
        return [logits[:, 0] for _, logits, _ in decode(self._network, levels, prompts)]


def _view(sample: Sample, rng: np.random.Generator | None) -> CropBatch:
    """The sample's central tile or, with `rng`, a random crop of it enlarged to the same size."""
    side = min(sample.side, TILE)
    if rng is None and side == sample.side:
        return whole(sample)
    scale = np.sqrt(rng.uniform(*CROP_SCALES)) if rng else 1.0
    offset = rng.uniform(-0.5, 0.5, 2) * side * (1 - scale) if rng else np.zeros(2)
    return crop(sample, sample.side / 2 + offset, np.eye(2) * scale, side)
