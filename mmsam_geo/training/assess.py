"""Scores on held-out ground, for each sensor alone and for all together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, LOGIT, Prompt
from mmsam_geo.models.proposals import instances
from mmsam_geo.training.forward import decode, encode, enlarge, fuse
from mmsam_geo.training.samples import UNKNOWN, Sample, whole

SEARCH_IOU, SEARCH_F1 = "no prompts", "no prompts, F1"


@dataclass(frozen=True)
class Assessment:
    ious: dict[str, list[float]]
    """By sensor, and for all of them joined by +, the IoU of each box's outline."""
    search: Counter[str]
    """The detector's cells that are `shared` with the masks or in `either`, and its `matched` and all `objects`."""
    example: dict[str, Tensor]
    """By sensors, the outlines in the first sample, as a map of ids."""

    @property
    def scores(self) -> dict[str, float]:
        """In percent: the mean IoUs and, where the detector could be judged, its pooled IoU and its object F1."""
        scores = {name: 100 * float(np.mean(values)) for name, values in self.ious.items() if values}
        if self.search["either"]:
            scores[SEARCH_IOU] = 100 * self.search["shared"] / self.search["either"]
            scores[SEARCH_F1] = 100 * self.search["matched"] / max(1, self.search["objects"])
        return scores

    def __add__(self, other: "Assessment") -> "Assessment":
        ious = {name: self.ious.get(name, []) + other.ious.get(name, []) for name in self.ious | other.ious}
        return Assessment(ious, self.search + other.search, self.example)


@torch.no_grad()
def assess(
    network: Network, samples: Sequence[Sample], false_colour: Mapping[str, Tensor], searching: bool = False
) -> Assessment:
    """A sensor with no adapter is false colour alone, and is left out of the fusion."""
    ious: dict[str, list[float]] = defaultdict(list)
    example, search = {}, Counter[str]()
    for index, sample in enumerate(samples):
        crops = whole(sample).to(network.device)
        features = {sensor: encode(network, sensor, image, false_colour) for sensor, image in crops.images.items()}
        if len(features) > 1:
            known = [sensor for sensor in features if network.takes(sensor, len(sample.images[sensor]))]
            features["+".join(sample.images)] = fuse(network, features, crops, known or list(features)[:1])
        for name, levels in features.items():
            values, found = _outline(network, levels, sample, crops.ids[0])
            ious[name] += values
            if index == 0:
                example[name] = found.cpu()
        if searching and network.detector and set(sample.images) <= set(network.spec.finds):
            ids = crops.ids[0, LOGIT // 2 :: LOGIT, LOGIT // 2 :: LOGIT].cpu().numpy()
            search.update(_matches(instances(network.detector(levels)[0].float().cpu().numpy()), ids))
    return Assessment(dict(ious), search, example)


def _outline(network: Network, levels: Levels, sample: Sample, ids: Tensor) -> tuple[list[float], Tensor]:
    prompts, found, values = [Prompt(box) for box in sample.boxes], torch.zeros_like(ids), []
    for batch, logits, _ in decode(network, levels, prompts, most=16):
        canvases, truths = (batch.cut([m] * len(batch.members), levels[-1].shape[-1]) for m in (found, ids))
        masks = enlarge(logits[:, 0], batch.side * CELL) > 0
        for member, mask, truth, canvas in zip(batch.members, masks, truths, canvases, strict=True):
            canvas[mask] = member + 1
            if (target := truth == member + 1).any():
                values.append(float((mask & target).sum() / (mask | target).sum()))
    return values, found


def _matches(found: NDArray, ids: NDArray) -> dict[str, int]:
    """Compare two maps of ids where the second is known. An object mostly on unknown ground is not counted."""
    known, true = ids != UNKNOWN, ids.clip(0).astype(np.int64)
    table = np.zeros((found.max() + 1, true.max() + 1), int)
    np.add.at(table, (found[known], true[known]), 1)
    found_areas, true_areas, shared = table.sum(1)[1:], table.sum(0)[1:], table[1:, 1:]
    counted = found_areas > np.bincount(found.ravel())[1:] / 2
    matched = (2 * shared > found_areas[:, None] + true_areas - shared)[counted].sum()
    return {
        "shared": int(shared.sum()),
        "either": int(table.sum() - table[0, 0]),
        "matched": 2 * int(matched),
        "objects": int(counted.sum() + np.count_nonzero(true_areas)),
    }
