"""The clicks with which a user would mend a mask."""

import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.models.prompting import Label
from mmsam_geo.training.crops import dilate

AIMED_SHARE = 0.75
"""Of first clicks, those near the middle of the error. People aim there, so a click also says how much is wrong."""


def corrective_clicks(logits: Tensor, masks: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The clicks for logits and true masks at 2 px, (batch, count, 2) in pixels of the window, and their labels.

    Clicks fall mostly deep inside the errors. A mask with none gets clicks on it or beside it, which change nothing.
    """
    truth = masks > 0.5
    wrong = ((logits > 0) != truth).float()
    deep = (functional.avg_pool2d(wrong, 7, 1, 3) ** 4 * wrong).float() + 2e-4 * dilate(truth.float(), 4) + 1e-12
    aimed = torch.rand(len(wrong), 1, 1, device=wrong.device) < AIMED_SHARE
    places = _drawn(deep + 1e4 * aimed * _middle(wrong), 1)
    places = torch.cat([places, _drawn(deep, count - 1)], 1)
    labels = torch.where(truth.flatten(1).gather(1, places), int(Label.INCLUDE), int(Label.EXCLUDE))
    side = masks.shape[-1]
    return (torch.stack([places % side, places // side], -1) + 0.5) * 2, labels


def _drawn(odds: Tensor, count: int) -> Tensor:
    return (odds / torch.empty_like(odds).exponential_()).flatten(1).topk(count).indices


def _middle(masks: Tensor) -> Tensor:
    """From 0 to 1, how near each cell is to being the deepest of its mask. A mere fringe has no middle."""
    depth = inner = (functional.avg_pool2d(masks, 2) == 1).float()
    for _ in range(inner.shape[-1] // 3):
        inner = -dilate(-inner, 1)
        depth = depth + inner
    depth = functional.avg_pool2d(depth, 3, 1, 1).float() * (depth > 0)
    shares = (depth / depth.amax((1, 2), keepdim=True).clamp(min=1.5)) ** 10
    return shares.repeat_interleave(2, 1).repeat_interleave(2, 2)
