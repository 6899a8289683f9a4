"""Scores on held-out ground, for each sensor alone and for all together."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.training.forward import decode, encode, enlarge, fuse
from mmsam_geo.training.samples import Sample, TrainingData, whole

SEARCH = "no prompts"
SURELY_NOT = -3.0
"""The detector's logit below which unlabelled ground counts as free of buildings."""


@dataclass(frozen=True)
class Assessment:
    scores: dict[str, float]
    """In percent: mean IoU per box by sensor and for all of them joined by +, and the detector's IoU as SEARCH."""
    example: dict[str, Tensor]
    """By sensors, the outlines found in the first sample, as a map of ids."""
    clear: dict[int, Tensor]
    """By sample, where the detector was sure of no building."""


@torch.no_grad()
def assess(network: Network, data: TrainingData, earlier: Assessment | None = None) -> Assessment:
    """A sensor with no adapter is false colour alone, and is left out of the fusion.

    Where no mask says what the ground is, the detector is judged against the `earlier` one.
    """
    overlaps: dict[str, list[float]] = defaultdict(list)
    example, clear, shared, either = {}, {}, 0.0, 0.0
    for index, sample in enumerate(data.held_out):
        views = whole(sample).to(network.device)
        features = {sensor: encode(network, sensor, image, data.false_colour) for sensor, image in views.images.items()}
        if len(features) > 1:
            known = [sensor for sensor in features if network.takes(sensor, len(sample.images[sensor]))]
            features["+".join(sample.images)] = fuse(network, features, views, known or list(features)[:1])
        for name, levels in features.items():
            values, found = _outline(network, levels, sample, views.ids[0])
            overlaps[name] += values
            if index == 0:
                example[name] = found.cpu()
        if network.detector and set(sample.images) <= set(network.spec.finds):
            logits, ids = enlarge(network.detector(levels)[:, 0].float())[0], views.ids[0]
            clear[index] = logits < SURELY_NOT
            judged = (ids >= 0 if data.has_masks else ids > 0) | (earlier.clear if earlier else clear).get(index, False)
            shared += float(((logits > 0) & (ids > 0)).sum())
            either += float((((logits > 0) & judged) | (ids > 0)).sum())
    scores = {name: 100 * float(np.mean(values)) for name, values in overlaps.items() if values}
    return Assessment(scores | ({SEARCH: 100 * shared / either} if either else {}), example, clear)


def _outline(network: Network, levels: Levels, sample: Sample, ids: Tensor) -> tuple[list[float], Tensor]:
    prompts, found, values = [Prompt(box) for box in sample.boxes], torch.zeros_like(ids), []
    for batch, logits, _ in decode(network, levels, prompts, most=16):
        canvases, truths = (batch.cut([m] * len(batch.members), levels[-1].shape[-1]) for m in (found, ids))
        for member, mask, truth, canvas in zip(batch.members, enlarge(logits[:, 0]) > 0, truths, canvases, strict=True):
            canvas[mask] = member + 1
            if (target := truth == member + 1).any():
                values.append(float((mask & target).sum() / (mask | target).sum()))
    return values, found
