"""The losses. Each returns one value per item of the batch, unless it says otherwise."""

import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.prompting import LOGIT
from mmsam_geo.training.morphology import dilate
from mmsam_geo.training.samples import UNKNOWN

CORE_MARGIN = 3
"""Pixels between a building's wall and its core."""


def embedding_loss(levels: Levels, targets: Levels, valid: Tensor, kind: str) -> Tensor:
    """The paper's embedding unification, summed over the levels, where `valid`, (batch, 1, ...), is 1. A scalar."""
    total = []
    for level, target in zip(levels, targets, strict=True):
        level, target = level.float(), target.float()
        if kind == "cosine":
            error = 1 - functional.cosine_similarity(level, target)[:, None]
        else:
            error = (level - target).abs().pow(2 if kind == "l2" else 1).mean(1, keepdim=True)
        weight = functional.adaptive_avg_pool2d(valid, (error.shape[2], error.shape[3]))
        total.append((error * weight).sum() / weight.sum().clamp(min=1))
    return torch.stack(total).sum()


def mask_loss(logits: Tensor, targets: Tensor, weight: Tensor | None = None) -> Tensor:
    """Binary cross-entropy plus dice, on (batch, height, width)."""
    weight = torch.ones_like(targets) if weight is None else weight
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weight, reduction="none")
    found, targets = logits.sigmoid() * weight, targets * weight
    dice = 1 - (2 * (found * targets).sum((1, 2)) + 1) / ((found + targets).sum((1, 2)) + 1)
    return entropy.mean((1, 2)) + dice


def overlap(logits: Tensor, targets: Tensor) -> Tensor:
    """IoU."""
    found = logits > 0
    shared = (found * targets).sum((1, 2))
    return shared / (found.sum((1, 2)) + targets.sum((1, 2)) - shared).clamp(min=1e-6)


def detection_loss(logits: Tensor, ids: Tensor, guess: Tensor | None = None) -> Tensor:
    """For the detector's two maps, on known ground; elsewhere against the logits `guess`, if any. A scalar."""
    ids = ids[:, None].float()
    highest, lowest = (sign * dilate(sign * ids, CORE_MARGIN) for sign in (1, -1))
    maps = torch.cat([ids > 0, (ids > 0) & (highest == lowest), ids != UNKNOWN], 1)
    building, core, known = functional.avg_pool2d(maps.float(), LOGIT).unbind(1)
    if guess is not None:
        unknown = (1 - known) * (guess > 0).transpose(0, 1)
        building, core, known = building + unknown[0], core + unknown[1], torch.ones_like(known)
    # The whole batch is one image for dice, which an empty crop would otherwise dominate.
    pooled = (torch.stack(pair).flatten(1, 2) for pair in (logits.float().unbind(1), (building, core), (known, known)))
    return mask_loss(*pooled).mean()
