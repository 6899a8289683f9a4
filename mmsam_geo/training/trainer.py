"""A whole run: label, train, and keep the result only if it is better on held-out ground."""

import logging
import math
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import torch

from mmsam_geo.cache import digest
from mmsam_geo.errors import InputError
from mmsam_geo.models.devices import mixed_precision, pick_device
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.progress import progress
from mmsam_geo.training import workers
from mmsam_geo.training.assess import Assessment, assess
from mmsam_geo.training.checkpoint import Checkpoints
from mmsam_geo.training.loop import optimise
from mmsam_geo.training.samples import Sample, TrainingData
from mmsam_geo.training.settings import Settings
from mmsam_geo.training.teacher import label

logger = logging.getLogger(__name__)
LABELLING_SHARE = 0.25
"""The most of the time budget that pseudo-labels may take."""
MOST_HELD_OUT_BOXES = 40
NOISE = 1.0
"""Points by which one score may fall while their mean rises."""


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
        gains = [score - self.before.scores[name] for name, score in self.after.scores.items()]
        return bool(gains) and sum(gains) >= 0 and min(gains) >= -NOISE


def train(spec: ModelSpec, data: TrainingData, settings: Settings, folder: Path) -> Result:
    """Train from the model `spec`. `folder` takes the checkpoints."""
    if not data.has_masks and set(data.false_colour) == {"rgb"}:
        raise InputError(
            "RGB alone has nothing to learn from boxes. Add another sensor, or give outlines with --masks."
        )
    began, device = time.monotonic(), pick_device()
    recipe = import_module(f"mmsam_geo.training.{settings.recipe}_recipe")
    torch.manual_seed(settings.seed)
    network = Network(spec).to(device)
    checkpoints = Checkpoints(folder, digest(spec.fingerprint(), settings, _fingerprint(data)))
    with workers.joined(device):
        with mixed_precision(device):
            data = _labelled(network, data, settings, checkpoints)
            assessing = time.monotonic()
            before = assess(network, data.held_out, data.false_colour)
        ended = time.monotonic()
        if not (saved := checkpoints.read("budget")):
            left = settings.seconds - workers.highest(2 * ended - began - assessing)
            checkpoints.write("budget", {}, (saved := ({}, {"seconds": max(left, settings.seconds / 4)}))[1])
        seconds = saved[1]["seconds"]

        had = network.spec.sensors
        taught = recipe.prepare(network.cpu(), data, settings)
        network.requires_grad_(False).to(device)
        if set(had[1:]) - set(data.false_colour):  # Fusion among sensors that this data lacks must stay as it is.
            for gate in network.gates.requires_grad_():
                gate.freeze_first(len(had))
            network.requires_grad_(False)
        steps = {}
        for phase in recipe.phases(network, data, taught, settings):
            budget = (settings.steps or math.inf) * phase.share, seconds * phase.share
            steps[phase.name], _ = optimise(network, phase, *budget, checkpoints)
    with mixed_precision(device):
        return Result(network, before, assess(network, data.held_out, data.false_colour), data.held_out[0], steps)


def _fingerprint(data: TrainingData) -> list[object]:
    """Sums that any change to the pixels, boxes or masks alters. Of a lazy data set, a few samples are read."""
    samples = data.train if isinstance(data.train, list) else [data.train[0], data.train[len(data.train) - 1]]
    tensors = [t for s in [*samples, *data.held_out] for t in (*s.images.values(), s.ids) if t is not None]
    return [
        len(data.train),
        *(s.boxes.tobytes() for s in samples),
        *(zlib.crc32(t.contiguous().numpy()) for t in tensors),
    ]


def _labelled(network: Network, data: TrainingData, settings: Settings, checkpoints: Checkpoints) -> TrainingData:
    """With no masks, the data with pseudo-labels on as many boxes as time allows. The paper's recipe makes its own."""
    if data.has_masks:
        return data
    each = math.ceil(MOST_HELD_OUT_BOXES / len(data.held_out))
    held_out = [replace(sample, boxes=sample.boxes[:each]) for sample in data.held_out]
    deadline = time.monotonic() + LABELLING_SHARE * settings.seconds
    data = replace(data, held_out=_label(network, held_out, data, math.inf, checkpoints, "held-out"))
    if settings.recipe == "paper":
        return data
    return replace(data, train=_label(network, data.train, data, deadline, checkpoints, "training"))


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
