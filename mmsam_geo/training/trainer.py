"""A whole run: label, train, and judge the result on held-out ground."""

import math
import time
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

from mmsam_geo.cache import digest
from mmsam_geo.models.devices import mixed_precision, pick_device
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.progress import progress
from mmsam_geo.training import distributed, paper_recipe, quick_recipe
from mmsam_geo.training.assess import SEARCH_F1, SEARCH_IOU, Assessment, assess
from mmsam_geo.training.loop import Checkpoints, optimise
from mmsam_geo.training.pseudo_labels import pseudo_labelled, with_clear_ground
from mmsam_geo.training.samples import Sample, TrainingData
from mmsam_geo.training.settings import Settings

RECIPES = {"quick": quick_recipe, "paper": paper_recipe}
LABELLING_SHARE = 0.25
"""The most of the time budget that pseudo-labels may take."""
MAX_HELD_OUT_BOXES = 60
TOLERANCE = 0.5
"""Points of IoU. A score has plainly fallen if it has by more than this, beyond its margin of error."""
SILENCE = 12.0
"""Taken from a sensor's logit in the gates, this leaves it no weight wherever another sensor has data."""


@dataclass(frozen=True)
class Result:
    network: Network
    """As trained, whether or not it is better."""
    before: Assessment
    after: Assessment
    example: Sample
    """The held-out sample that the assessments show."""
    steps: dict[str, int]
    has_masks: bool

    def margin(self, name: str) -> float:
        """Two standard errors of the gain in a mean IoU, from each building's own gain."""
        gains = np.subtract(self.after.ious[name], self.before.ious[name])
        return 200 * float(gains.std(ddof=1)) / math.sqrt(len(gains)) if len(gains) > 1 else math.inf

    @property
    def gains(self) -> dict[str, float]:
        after = self.after.scores
        return {name: after[name] - score for name, score in self.before.scores.items() if name in after}

    def has_fallen(self, name: str) -> bool:
        return self.gains[name] + self.margin(name) < -TOLERANCE

    @property
    def improved(self) -> bool:
        """Whether the scores rose on the whole. With no masks, it is enough that one plainly rose."""
        boxed = [name for name in self.gains if name not in (SEARCH_IOU, SEARCH_F1)]
        if self.has_masks:
            return sum(self.gains.values()) > 0 and not all(map(self.has_fallen, boxed))
        return sum(self.gains.values()) > 0 or any(self.gains[name] > self.margin(name) for name in boxed)


def check(spec: ModelSpec, sensors: Collection[str], masks: bool, settings: Settings) -> None:
    """Refuse what the recipe cannot learn from, before any data is read."""
    RECIPES[settings.recipe].check(spec, sensors, masks)


def train(spec: ModelSpec, folds: Sequence[TrainingData], settings: Settings, folder: Path, spent: float = 0) -> Result:
    """Train from the model `spec`. `folder` takes the checkpoints, and `spent` seconds of the budget are gone.

    Each fold holds out other ground, and gets an equal share of the budget. The result has the mean of their weights,
    and their held-out scores together.
    """
    check(spec, folds[0].false_colour, folds[0].has_masks, settings)
    device, results = pick_device(), []
    steps = settings.steps and math.ceil(settings.steps / len(folds))
    with distributed.joined(device):
        for number, data in enumerate(folds):
            checkpoints = Checkpoints(folder / str(number), digest(spec.fingerprint(), settings, fingerprint(data)))
            seconds = max(settings.seconds - spent, settings.seconds / 2) / len(folds)
            results.append(
                _train_fold(Network(spec).to(device), data, replace(settings, steps=steps), checkpoints, seconds)
            )
    first, *others = results
    snapshots = [result.network.snapshot() for result in results]
    first.network.restore({name: torch.stack([s[name] for s in snapshots]).mean(0) for name in snapshots[0]})
    return replace(
        first,
        before=sum((result.before for result in others), first.before),
        after=sum((result.after for result in others), first.after),
        steps=dict(sum((Counter(result.steps) for result in results), Counter())),
    )


def fit(
    network: Network,
    data: TrainingData,
    settings: Settings,
    checkpoints: Checkpoints,
    seconds: float,
    rate: float = 1.0,
) -> tuple[list[str], dict[str, int]]:
    """Run the recipe on labelled data. Returns the sensors that were taught, and the steps of each phase.

    `rate` scales the recipe's learning rates.
    """
    recipe, device, had_gates = RECIPES[settings.recipe], network.device, bool(network.gates)
    torch.manual_seed(settings.seed)
    taught = recipe.prepare(network.cpu(), data, settings)
    network.to(device).requires_grad_(False)
    only = {}
    if had_gates and (not data.has_masks or set(network.spec.sensors) - set(data.false_colour)):
        # How the other sensors fuse without these must stay exactly as it is.
        slots = [network.spec.sensors.index(sensor) for sensor in taught or data.false_colour if sensor != "rgb"]
        only = {parameter: mask for gate in network.gates for parameter, mask in gate.private_to(slots).items()}
    steps = {}
    for phase in recipe.phases(network, data, taught, settings):
        budget = (settings.steps or math.inf) * phase.share, seconds * phase.share
        rates = [(parameters, rate * peak) for parameters, peak in phase.rates]
        steps[phase.name] = optimise(network, replace(phase, rates=rates, only=only), *budget, checkpoints)
    return taught, steps


def fingerprint(data: TrainingData) -> list[object]:
    """Sums that any change to the pixels, boxes or masks alters. Of a lazy data set, a few samples are read."""
    samples = data.train if isinstance(data.train, list) else [data.train[0], data.train[len(data.train) - 1]]
    tensors = [t for s in [*samples, *data.held_out] for t in (*s.images.values(), s.ids) if t is not None]
    return [
        len(data.train),
        *(s.boxes.tobytes() for s in samples),
        *(zlib.crc32(t.contiguous().numpy().data) for t in tensors),
    ]


def _train_fold(
    network: Network, data: TrainingData, settings: Settings, checkpoints: Checkpoints, seconds: float
) -> Result:
    def assessed() -> Assessment:
        with mixed_precision(network.device):
            return assess(network, data.held_out, data.false_colour, data.has_masks)

    began = time.monotonic()
    with mixed_precision(network.device):
        data = _labelled(network, data, settings, checkpoints, began + LABELLING_SHARE * seconds)
    assessing = time.monotonic()
    before = assessed()
    needed = 2 * time.monotonic() - began - assessing  # So far, and for the assessment at the end.
    seconds = _budget(max(seconds - distributed.highest(needed), seconds / 2), checkpoints)
    taught, steps = fit(network, data, settings, checkpoints, seconds)
    result = Result(network, before, assessed(), data.held_out[0], steps, data.has_masks)
    fusion = "+".join(data.false_colour)
    if not data.has_masks and 0 < len(taught) < len(data.false_colour) and result.has_fallen(fusion):
        for gate in network.gates:  # The adapter may still serve alone, and where the other sensors are void.
            gate.output.bias.data[[network.spec.sensors.index(sensor) for sensor in taught]] -= SILENCE
        return replace(result, after=assessed())
    return result


def _budget(seconds: float, checkpoints: Checkpoints) -> float:
    """The seconds for the phases. A resumed run keeps those that it began with."""
    if saved := checkpoints.read("budget"):
        return saved[1]["seconds"]
    checkpoints.write("budget", {}, {"seconds": seconds})
    return seconds


def _labelled(
    network: Network, data: TrainingData, settings: Settings, checkpoints: Checkpoints, deadline: float
) -> TrainingData:
    """The data with the labels that the starting model can add before the deadline."""
    if data.has_masks:
        if data.complete or not set(data.false_colour) <= set(network.spec.finds):
            return data
        held_out = [with_clear_ground(network, sample) for sample in data.held_out]
        samples = [with_clear_ground(network, s) if time.monotonic() < deadline else s for s in data.train]
        return replace(data, train=samples, held_out=held_out)
    share = MAX_HELD_OUT_BOXES / sum(len(sample.boxes) for sample in data.held_out)
    held_out = [replace(s, boxes=s.boxes[: math.ceil(share * len(s.boxes))]) for s in data.held_out]
    data = replace(data, held_out=_label(network, held_out, data, math.inf, checkpoints, "held-out"))
    if settings.recipe == "paper":  # It makes its own pseudo-labels, step by step.
        return data
    chosen = data.train
    if settings.steps and isinstance(chosen, list):  # More boxes than the steps can visit would be wasted.
        counts = accumulate((len(sample.boxes) for sample in chosen), initial=0)
        chosen = [sample for sample, count in zip(chosen, counts, strict=False) if count < 4 * settings.steps]
    return replace(data, train=_label(network, chosen, data, deadline, checkpoints, "training"))


def _label(
    network: Network,
    samples: Sequence[Sample],
    data: TrainingData,
    deadline: float,
    checkpoints: Checkpoints,
    name: str,
) -> list[Sample]:
    def late() -> bool:
        return distributed.highest(time.monotonic() - deadline) > 0

    if saved := checkpoints.read(name):
        ids, counts = saved[0], saved[1]["counts"]
        return [replace(samples[i], ids=ids[str(i)], boxes=samples[i].boxes[:n]) for i, n in enumerate(counts)]
    done: list[Sample] = []
    with progress(f"Labelling the {name} boxes", len(samples), "tiles") as advance:
        for sample in samples:
            done.append(pseudo_labelled(network, sample, data.false_colour, late))
            advance()
            if late() and any(len(s.boxes) for s in done):
                break
    ids = {str(index): sample.ids for index, sample in enumerate(done) if sample.ids is not None}
    checkpoints.write(name, ids, {"counts": [len(sample.boxes) for sample in done]})
    return done
