"""The default recipe: small, varied crops, and a loss on outlines rather than on embeddings alone."""

import logging
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mmsam_geo.errors import InputError
from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.detector import Detector
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, LOGIT
from mmsam_geo.models.spec import AdapterSpec, ModelSpec
from mmsam_geo.training import workers
from mmsam_geo.training.crops import random_crop
from mmsam_geo.training.degrade import HARSH, MILD, SETTLED, Hardship, degrade
from mmsam_geo.training.forward import decode, fuse, unbatch, windows
from mmsam_geo.training.frozen import FrozenFeatures
from mmsam_geo.training.loop import Phase
from mmsam_geo.training.losses import detection_loss, embedding_loss, mask_loss, overlap
from mmsam_geo.training.samples import TrainingData, Views, stack
from mmsam_geo.training.settings import Settings
from mmsam_geo.training.targets import draw_prompts

logger = logging.getLogger(__name__)
SMALL_CROPS, LARGE_CROPS, LARGE_SHARE = (4, 224), (1, 448), 0.25
"""Count and side. Multiples of 224 fill SAM's attention windows with no padding."""
PROMPTS_PER_STEP = 12
REUSES, REUSE_GAP = 3, 48
"""Where RGB is frozen, each batch comes round again with new prompts, so its features are computed once."""
RGB_FAVOURS = (2.5, 0.4)
"""RGB's starting logit in the finer gates and in the coarsest: another sensor tells what, more than where."""
EMBEDDING_WEIGHT = 0.1
TUNING_RATE, PATCH_RATE, GATE_RATE, DECODER_RATE, DETECTOR_RATE = 3e-3, 5e-4, 1e-3, 1e-4, 2e-3

Rates = list[tuple[list[nn.Parameter], float]]


def check(spec: ModelSpec, sensors: Collection[str], masks: bool) -> None:
    if not masks and set(sensors) == {"rgb"}:
        raise InputError(
            "RGB alone has nothing to learn from boxes. Add another sensor, or give outlines with --masks."
        )


def prepare(network: Network, data: TrainingData, settings: Settings) -> list[str]:
    """Add what the data can teach, and return the sensors whose adapters will be trained."""
    taught = [sensor for sensor in data.false_colour if sensor != "rgb" or data.has_masks]
    if data.has_masks and (absent := [sensor for sensor in network.spec.sensors[1:] if sensor not in taught]):
        logger.warning("The new model leaves out %s: this data cannot fit it to the new decoder.", " and ".join(absent))
        network.keep_only(taught)
    fresh = not network.gates
    for sensor in taught:
        mixing, adapter = data.false_colour[sensor], network.spec.adapters.get(sensor)
        if not adapter or adapter.bands != mixing.shape[1]:
            network.add_adapter(sensor, AdapterSpec(mixing.shape[1], settings.tuning), mixing)
    if fresh and not data.has_masks and "rgb" in data.false_colour:
        for gate in network.gates:
            gate.output.bias.data[0] = RGB_FAVOURS[gate is network.gates[-1]]
    network.spec = replace(network.spec, tuned_decoder=network.spec.tuned_decoder or data.has_masks)
    return taught


def phases(network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> list[Phase]:
    def phase(name: str, rates: Rates, share: float, hardship: Hardship, fusing: bool = True) -> Phase:
        losses = partial(lessons.losses, hardship=hardship, fusing=fusing)
        return Phase(name, rates, losses, share, warm_up=0.04, clip=1.0)

    lessons = _Lessons(network, data, taught, settings)
    adapters = {sensor: _adapter_rates(network, sensor, data.false_colour[sensor].shape[1]) for sensor in taught}
    others = [rate for sensor, rates in adapters.items() if sensor != "rgb" for rate in rates]
    gates = [(list(network.gates.parameters()), GATE_RATE)] if len(data.false_colour) > 1 else []
    if not data.has_masks:
        transfer = phase("UCMT", others, 0.3 if gates else 1.0, MILD, fusing=False)
        return [transfer, phase("WMMF", [*others, *gates], 0.7, MILD)] if gates else [transfer]
    heads = [(list(network.decoder.parameters()), DECODER_RATE)]
    if data.complete or lessons.guide:
        network.detector = network.detector or Detector(network.stock.channels).to(network.device)
        heads.append((list(network.detector.parameters()), DETECTOR_RATE))
    network.spec = replace(network.spec, finds=tuple(taught) if len(heads) > 1 else ())
    everything = [*_scaled([*adapters.get("rgb", []), *others], 0.5), *gates, *heads]
    tuning = phase("Tuning", everything, 0.75 if gates else 1.0, HARSH)
    # Hardship leaves the gates doubting good data, so they end on data as it mostly comes.
    settling = [*_scaled([*others, *heads], 0.3), *_scaled(gates, 2.5)]
    return [tuning, phase("Settling", settling, 0.25, SETTLED)] if gates else [tuning]


def _scaled(rates: Rates, factor: float) -> Rates:
    return [(parameters, rate * factor) for parameters, rate in rates]


def _adapter_rates(network: Network, sensor: str, bands: int) -> Rates:
    patches, tuning = network.adapter_parameters(sensor)
    # Adam moves every weight alike, and neighbouring bands are alike, so their steps add up.
    return [(patches, PATCH_RATE / bands), (tuning, TUNING_RATE)]


class _Lessons:
    def __init__(self, network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> None:
        self._network, self._data, self._taught, self._settings = network, data, taught, settings
        self._frozen = FrozenFeatures(2e8)
        # Beside incomplete masks stand buildings that nobody outlined. There the starting detector says what is what.
        self._guided = [sensor for sensor in network.spec.finds if sensor in taught]
        self.guide = deepcopy(network.detector) if self._guided and data.has_masks and not data.complete else None
        # A list is in memory already. Any other sequence reads a sample when asked, and all of its samples are alike.
        samples = data.train if isinstance(data.train, list) else []
        self._weights = np.array([sample.weight for sample in samples] or [1.0] * len(data.train))
        self._suites = np.array(["+".join(sample.images) for sample in samples] or [""] * len(data.train))

    def losses(self, step: int, hardship: Hardship, fusing: bool) -> Iterator[Tensor]:
        network, seeds = self._network, [self._settings.seed, workers.rank(), fusing + (hardship is SETTLED)]
        reusing = "rgb" in self._data.false_colour and hardship is not HARSH
        number = step // (REUSES * REUSE_GAP) * REUSE_GAP + step % REUSE_GAP if reusing else step
        views = self._views(np.random.default_rng([*seeds, 0, number]), hardship, fusing).to(network.device)
        features = {
            sensor: self._frozen.encode(network.encoder(sensor), image, (sensor, fusing, number))
            for sensor, image in views.images.items()
        }
        rng = np.random.default_rng([*seeds, 1, step])
        alone = [sensor for sensor in features if sensor in self._taught and sensor not in views.spoilt]
        choices = [features[sensor] for sensor in alone]
        if fusing and len(features) > 1:
            choices += [fuse(network, features, views, _some(list(features), views, rng))] * max(
                1 if self._data.has_masks else 2, len(alone)
            )
        losses = self._outline_losses(choices, views, rng)
        if self._data.has_masks:
            losses += self._detection_losses(choices, features, views)
        elif "rgb" in features and not views.spoilt:
            for sensor in alone:
                shared = views.valid["rgb"] * views.valid[sensor]
                distance = embedding_loss(features[sensor], features["rgb"], shared, self._settings.loss)
                losses.append(EMBEDDING_WEIGHT * distance)
        if losses:
            yield torch.stack(losses).sum()

    def _views(self, rng: np.random.Generator, hardship: Hardship, spoiling: bool) -> Views:
        count, side = LARGE_CROPS if rng.random() < LARGE_SHARE else SMALL_CROPS
        suite = rng.choice(self._suites, p=self._weights / self._weights.sum())
        weights = self._weights * (self._suites == suite)
        chosen = rng.choice(len(weights), count, p=weights / weights.sum())
        crops = stack([random_crop(self._data.train[int(i)], side, rng) for i in chosen])
        return degrade(crops, hardship, rng, spoiling)

    def _detection_losses(self, choices: Sequence[Levels], features: dict[str, Levels], views: Views) -> list[Tensor]:
        detector, guess = self._network.detector, None
        if detector is None or not self._network.spec.finds:
            return []
        if self.guide and (guided := [sensor for sensor in features if sensor in self._guided]):
            with torch.no_grad():
                guess = self.guide(fuse(self._network, features, views, guided))
        distinct = {id(levels): levels for levels in choices}.values()
        return [detection_loss(detector(levels), views.ids, guess) / len(distinct) for levels in distinct]

    def _outline_losses(self, choices: Sequence[Levels], views: Views, rng: np.random.Generator) -> list[Tensor]:
        """Each prompt is decoded from one of the choices of features, in turn."""
        by_crop, turn = [unbatch(levels) for levels in choices], int(rng.integers(2**16))
        # SAM's own decoder cannot tell a loose box from an exact one, and the adapter would learn to shrink both.
        casual = 1.0 if self._network.spec.tuned_decoder else 0.3
        features, prompts, masks = [], [], []
        for crop, ids in enumerate(views.ids if choices else []):
            for number, prompt in draw_prompts(ids.cpu().numpy(), PROMPTS_PER_STEP // len(views.ids), casual, rng):
                turn += 1
                features.append(by_crop[turn % len(choices)][crop])
                prompts.append(prompt)
                masks.append(functional.avg_pool2d((ids == number)[None].float(), LOGIT)[0])
        losses = []
        # A decoder that learns must meet every part of a tile, not only the corner that a crop fills.
        shift = rng.integers(0, (1024 - views.ids.shape[-1]) // CELL, 2) * CELL if self._data.has_masks else 0
        for batch, logits, scores in decode(self._network, features, prompts, shift=shift):
            targets = windows(batch, masks, LOGIT)
            loss = mask_loss(logits[:, 0], targets)
            if self._data.has_masks:
                loss = loss + 0.5 * (scores[:, 0] - overlap(logits[:, 0].detach(), targets)).abs()
            losses.append(2 * loss.sum() / PROMPTS_PER_STEP)
        return losses


def _some(sensors: list[str], views: Views, rng: np.random.Generator) -> list[str]:
    """All the sensors, or at times all but one, so that the gate serves every subset."""
    if len(sensors) > 2 and not views.spoilt and rng.random() < 0.5:
        kept = rng.choice(len(sensors), rng.integers(2, len(sensors)), replace=False)
        return [sensors[index] for index in sorted(kept)]
    return sensors
