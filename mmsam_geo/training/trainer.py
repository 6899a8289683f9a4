"""A whole run: label, train, and keep the result only if it is better on held-out ground."""

import math
import time
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import torch

from mmsam_geo.cache import digest
from mmsam_geo.models.devices import mixed_precision, pick_device
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.progress import progress
from mmsam_geo.training import paper_recipe, quick_recipe, workers
from mmsam_geo.training.assess import SEARCH, Assessment, assess
from mmsam_geo.training.checkpoint import Checkpoints
from mmsam_geo.training.loop import optimise
from mmsam_geo.training.samples import Sample, TrainingData
from mmsam_geo.training.settings import Settings
from mmsam_geo.training.teacher import label

RECIPES = {"quick": quick_recipe, "paper": paper_recipe}
LABELLING_SHARE = 0.25
"""The most of the time budget that pseudo-labels may take."""
MAX_HELD_OUT_BOXES = 40
NOISE, SEARCH_NOISE = 1.0, 3.0
"""Points by which a score with boxes, and the score with no prompts, may fall while the mean with boxes rises."""


@dataclass(frozen=True)
class Result:
    network: Network
    """As trained, whether or not it is better."""
    before: Assessment
    after: Assessment
    example: Sample
    """The held-out sample that the assessments show."""
    steps: dict[str, int]

    @property
    def improved(self) -> bool:
        gains = {
            name: self.after.scores[name] - score
            for name, score in self.before.scores.items()
            if name in self.after.scores
        }
        search = gains.pop(SEARCH, 0)
        return bool(gains) and sum(gains.values()) >= 0 and min(gains.values()) >= -NOISE and search >= -SEARCH_NOISE


def check(spec: ModelSpec, sensors: Collection[str], masks: bool, settings: Settings) -> None:
    """Refuse what the recipe cannot learn from, before any data is read."""
    RECIPES[settings.recipe].check(spec, sensors, masks)


def train(spec: ModelSpec, data: TrainingData, settings: Settings, folder: Path, spent: float = 0) -> Result:
    """Train from the model `spec`. `folder` takes the checkpoints, and `spent` seconds of the budget are gone."""
    check(spec, data.false_colour, data.has_masks, settings)
    began, device, recipe = time.monotonic() - spent, pick_device(), RECIPES[settings.recipe]
    torch.manual_seed(settings.seed)
    network = Network(spec).to(device)
    checkpoints = Checkpoints(folder, digest(spec.fingerprint(), settings, _fingerprint(data)))
    with workers.joined(device):
        with mixed_precision(device):
            data = _labelled(network, data, settings, checkpoints)
            assessing = time.monotonic()
            before = assess(network, data)
        needed = 2 * time.monotonic() - began - assessing  # So far, and for the assessment at the end.
        seconds = _budget(max(settings.seconds - workers.highest(needed), settings.seconds / 4), checkpoints)
        taught = recipe.prepare(network.cpu(), data, settings)
        network.to(device)
        if set(network.spec.sensors[1:]) - set(data.false_colour):  # How absent sensors fuse must stay as it is.
            for gate in network.gates:
                gate.freeze_all_but(
                    [network.spec.sensors.index(sensor) for sensor in data.false_colour if sensor != "rgb"]
                )
        phases, steps = recipe.phases(network.requires_grad_(False), data, taught, settings), {}
        for phase in phases:
            budget = (settings.steps or math.inf) * phase.share, seconds * phase.share
            steps[phase.name] = optimise(network, phase, *budget, checkpoints)
    with mixed_precision(device):
        return Result(network, before, assess(network, data, before), data.held_out[0], steps)


def _budget(seconds: float, checkpoints: Checkpoints) -> float:
    """The seconds for the phases. A resumed run keeps those that it began with."""
    if saved := checkpoints.read("budget"):
        return saved[1]["seconds"]
    checkpoints.write("budget", {}, {"seconds": seconds})
    return seconds


def _fingerprint(data: TrainingData) -> list[object]:
    """Sums that any change to the pixels, boxes or masks alters. Of a lazy data set, a few samples are read."""
    samples = data.train if isinstance(data.train, list) else [data.train[0], data.train[len(data.train) - 1]]
    tensors = [t for s in [*samples, *data.held_out] for t in (*s.images.values(), s.ids) if t is not None]
    return [
        len(data.train),
        *(s.boxes.tobytes() for s in samples),
        *(zlib.crc32(t.contiguous().numpy().data) for t in tensors),
    ]


def _labelled(network: Network, data: TrainingData, settings: Settings, checkpoints: Checkpoints) -> TrainingData:
    """With no masks, the data with pseudo-labels on as many boxes as time allows. The paper's recipe makes its own."""
    if data.has_masks:
        return data
    each = math.ceil(MAX_HELD_OUT_BOXES / len(data.held_out))
    held_out = [replace(sample, boxes=sample.boxes[:each]) for sample in data.held_out]
    deadline = time.monotonic() + LABELLING_SHARE * settings.seconds
    data = replace(data, held_out=_label(network, held_out, data, math.inf, checkpoints, "held-out"))
    if settings.recipe == "paper":
        return data
    samples = data.train
    if settings.steps and isinstance(samples, list):  # More boxes than the steps can visit would be wasted.
        counts = accumulate((len(sample.boxes) for sample in samples), initial=0)
        samples = [sample for sample, count in zip(samples, counts, strict=False) if count < 4 * settings.steps]
    return replace(data, train=_label(network, samples, data, deadline, checkpoints, "training"))


def _label(
    network: Network,
    samples: Sequence[Sample],
    data: TrainingData,
    deadline: float,
    checkpoints: Checkpoints,
    name: str,
) -> list[Sample]:
    if saved := checkpoints.read(name):
        ids, counts = saved[0], saved[1]["counts"]
        return [replace(samples[i], ids=ids[str(i)], boxes=samples[i].boxes[:n]) for i, n in enumerate(counts)]
    done: list[Sample] = []
    with progress(f"Labelling the {name} boxes", len(samples), "tiles") as advance:
        for sample in samples:
            done.append(
                label(network, sample, data.false_colour, lambda: workers.highest(time.monotonic() - deadline) > 0)
            )
            advance()
            if workers.highest(time.monotonic() - deadline) > 0 and any(len(s.boxes) for s in done):
                break
    ids = {str(index): sample.ids for index, sample in enumerate(done) if sample.ids is not None}
    checkpoints.write(name, ids, {"counts": [len(sample.boxes) for sample in done]})
    return done
