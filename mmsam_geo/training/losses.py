"""The losses. Each returns one value per item of the batch, unless it says otherwise."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.models.backbone import Levels


def ucmt_loss(levels: Levels, targets: Levels, valid: Tensor, kind: str) -> Tensor:
    """The paper's equation 1: the distance of a sensor's embedding from RGB's, where `valid`, (batch, 1, ...), is 1.

    A scalar, summed over the levels.
    """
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


def wmmf_loss(fused: Tensor, own: Sequence[Tensor]) -> Tensor:
    """The paper's equation 3: the fused logits against a pseudo-label made of each sensor's own logits."""
    return mask_loss(fused, pseudo_label(own))


def pseudo_label(logits: Sequence[Tensor]) -> Tensor:
    """Per pixel, whether the logit of the largest magnitude is positive."""
    stacked = torch.stack(list(logits))
    return (stacked.gather(0, stacked.abs().argmax(0, keepdim=True))[0] > 0).float()


def mask_loss(logits: Tensor, targets: Tensor, weight: Tensor | None = None) -> Tensor:
    """Binary cross-entropy plus dice, on (batch, height, width)."""
    weight = torch.ones_like(targets) if weight is None else weight
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weight, reduction="none")
    found, targets = logits.sigmoid(), targets
    dice = 1 - (2 * (found * targets * weight).sum((1, 2)) + 1) / (((found + targets) * weight).sum((1, 2)) + 1)
    return entropy.mean((1, 2)) + dice


def iou(logits: Tensor, targets: Tensor) -> Tensor:
    found = logits > 0
    shared = (found * targets).sum((1, 2))
    return shared / (found.sum((1, 2)) + targets.sum((1, 2)) - shared).clamp(min=1e-6)


def detection_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """A scalar, for the detector's two maps. `targets` is (batch, 4, height, width): both maps, then their weights."""
    # The whole batch is one image for dice, which an empty crop would otherwise dominate.
    logits, maps, weights = (t.float().transpose(0, 1).flatten(1, 2) for t in (logits, targets[:, :2], targets[:, 2:]))
    entropy = functional.binary_cross_entropy_with_logits(logits, maps, weights)
    return mask_loss(logits, maps, weights).mean() + entropy


def distrust_loss(weights: Levels, distrust: Tensor) -> Tensor:
    """A scalar that grows with the gates' weights on sensors that are occluded or out of date.

    `weights` is by level, and `distrust` is (batch, sensors, height, width) at the finest.
    """
    losses = []
    for level in weights:
        where = functional.adaptive_avg_pool2d(distrust, (level.shape[2], level.shape[3]))
        # Cells count by their share of the crop, but for the first few percent, so that one house is not lost.
        errors = (-(1.001 - level.float()).log() * where).mean((2, 3)) / (where.mean((2, 3)) + 0.05)
        losses.append((errors * where.amax((2, 3))).sum(1).mean())
    return torch.stack(losses).mean()
