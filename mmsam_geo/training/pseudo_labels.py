"""Pseudo-labels: the starting model's own outlines, from zoomed and turned views of each box."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, Prompt
from mmsam_geo.training.crops import crop
from mmsam_geo.training.forward import decode, encode, enlarge, fuse
from mmsam_geo.training.samples import UNKNOWN, Sample, whole

SIDE, FILL, MAX_ZOOM = 224, 0.6, 4.0
"""Each box is outlined on its own crop, which it fills to this share."""
TEMPERATURE = 0.05
"""A sensor whose predicted IoU is lower by this much gets 1/e of the weight."""
FALSE_COLOUR_DOUBT = 0.08
"""SAM overrates its outlines on false colour by about this much."""
CLEAR_LOGIT = -3.0


@torch.no_grad()
def pseudo_labelled(
    network: Network, sample: Sample, false_colour: Mapping[str, Tensor], late: Callable[[], bool]
) -> Sample:
    """The sample with an outline for each box, or for only the first few once `late` says that time is up."""
    ids = torch.where(torch.stack(list(sample.valid.values())).any(0), 0, UNKNOWN).short()
    areas = torch.full(ids.shape, torch.inf)
    for index, box in enumerate(sample.boxes):
        if index and late():
            return replace(sample, ids=ids, boxes=sample.boxes[:index])
        x0, y0, x1, y1 = np.round(box).clip(0, sample.side).astype(int)
        if x1 > x0 and y1 > y0:
            logits = _outline(network, sample, np.array([x0, y0, x1, y1], np.float64), false_colour)
            won = (logits > 0) & (areas[y0:y1, x0:x1] > logits.numel())  # A smaller box lies on top of a larger one.
            ids[y0:y1, x0:x1][won], areas[y0:y1, x0:x1][won] = index + 1, logits.numel()
    return replace(sample, ids=ids)


@torch.no_grad()
def with_clear_ground(network: Network, sample: Sample) -> Sample:
    """The sample, in which unlabelled ground counts as free of buildings where the starting detector is sure of it."""
    assert network.detector and sample.ids is not None  # nosec B101
    crops = whole(sample).to(network.device)
    features = {sensor: network.encoder(sensor)(image) for sensor, image in crops.images.items()}
    logits = enlarge(network.detector(fuse(network, features, crops, list(features)))[:, 0].float(), sample.side)
    clear = (logits[0].cpu() < CLEAR_LOGIT) & torch.stack(list(sample.valid.values())).all(0)
    return replace(sample, ids=torch.where(clear & (sample.ids == UNKNOWN), 0, sample.ids))


def _outline(network: Network, sample: Sample, box: NDArray[np.float64], false_colour: Mapping[str, Tensor]) -> Tensor:
    """Logits on the pixels of the box: a mean over sensors and over turns, in which the surer sensor counts more."""
    size = box[2:] - box[:2]
    step = max(size.max() / (FILL * SIDE), 1 / MAX_ZOOM)
    crops = crop(sample, (box[:2] + box[2:]) / 2, np.eye(2) * step, SIDE).to(network.device)
    prompt = Prompt(np.concatenate([SIDE - size / step, SIDE + size / step]) / 2)
    x0, y0 = np.round(prompt.anchor[:2]).clip(max=SIDE / 2 - 1).astype(int)
    x1, y1 = SIDE - x0, SIDE - y0
    maps, scores = [], []
    for sensor, image in crops.images.items():
        features = encode(network, sensor, torch.cat([image, image.flip(2, 3)]), false_colour)
        [(batch, logits, score)] = decode(network, features, [prompt, prompt], [0, 1])
        upright, turned = both = torch.zeros(2, SIDE, SIDE, device=image.device)
        for window, own in zip(
            batch.cut(list(both), SIDE // CELL), enlarge(logits[:, 0], batch.side * CELL), strict=True
        ):
            window.copy_(own)
        maps.append((upright + turned.flip(0, 1))[y0:y1, x0:x1] / 2)
        doubt = 0 if network.takes(sensor, image.shape[1]) else FALSE_COLOUR_DOUBT
        scores.append((score[:, 0].mean() - doubt) * crops.valid[sensor][0, 0, y0:y1, x0:x1].mean())
    weights = (torch.stack(scores) / TEMPERATURE).softmax(0)
    mean = (torch.stack(maps) * weights[:, None, None]).sum(0)
    return functional.interpolate(mean[None, None], size[::-1].astype(int).tolist(), mode="bilinear")[0, 0].cpu()
