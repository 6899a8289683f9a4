"""Scores on held-out ground, for each sensor alone and for all together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.training.forward import decode, encode, enlarge, fuse, unbatch, windows
from mmsam_geo.training.samples import Sample, whole


@dataclass(frozen=True)
class Assessment:
    scores: dict[str, float]
    """Mean IoU per box in percent, by sensor, and for all of a sample's sensors joined by +."""
    example: dict[str, Tensor]
    """Under the same names, the outlines found in the first sample, as a map of ids."""


@torch.no_grad()
def assess(network: Network, samples: Sequence[Sample], false_colour: Mapping[str, Tensor]) -> Assessment:
    """A sensor with no adapter is false colour alone, and is left out of the fusion."""
    overlaps: dict[str, list[float]] = defaultdict(list)
    example: dict[str, Tensor] = {}
    for index, sample in enumerate(samples):
        views = whole(sample).to(network.device)
        features = {sensor: encode(network, sensor, image, false_colour) for sensor, image in views.images.items()}
        if len(features) > 1:
            known = [sensor for sensor in features if network.takes(sensor, len(sample.images[sensor]))]
            features["+".join(sample.images)] = fuse(network, features, views, known or list(features)[:1])
        for name, levels in features.items():
            values, found = _outline(network, levels, sample, views.ids[0])
            overlaps[name] += values
            if index == 0:
                example[name] = found.cpu()
    return Assessment({name: 100 * float(np.mean(values)) for name, values in overlaps.items() if values}, example)


def _outline(network: Network, levels: Levels, sample: Sample, ids: Tensor) -> tuple[list[float], Tensor]:
    prompts, found, values = [Prompt(box) for box in sample.boxes], torch.zeros_like(ids), []
    for batch, logits, _ in decode(network, unbatch(levels) * len(prompts), prompts, 16):
        canvases = batch.cut([found] * len(batch.members), levels[-1].shape[-1])
        truths = windows(batch, [ids] * len(prompts), 1)
        for member, mask, truth, canvas in zip(batch.members, enlarge(logits[:, 0]) > 0, truths, canvases, strict=True):
            canvas[mask] = member + 1
            if (target := truth == member + 1).any():
                values.append(float((mask & target).sum() / (mask | target).sum()))
    return values, found
