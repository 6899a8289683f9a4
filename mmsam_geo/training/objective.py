"""From a batch to the quick recipe's loss."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmsam_geo.models.backbone import Corner, Levels
from mmsam_geo.models.network import Network
from mmsam_geo.training.batches import Batch, CropDataset, Fusions, Windows
from mmsam_geo.training.clicks import corrective_clicks
from mmsam_geo.training.forward import FrozenFeatures, cut_windows
from mmsam_geo.training.losses import detection_loss, distrust_loss, iou, mask_loss, ucmt_loss
from mmsam_geo.training.samples import TrainingData
from mmsam_geo.training.settings import Settings

MASK_WEIGHT, CORRECTION_WEIGHT, DETECTION_WEIGHT, DISTRUST_WEIGHT = 2.5, 0.6, 1.5, 0.15
UCMT_WEIGHT, UCMT_WEIGHT_WHEN_TUNED = 0.1, 0.02


class Objective:
    def __init__(self, network: Network, data: TrainingData, settings: Settings) -> None:
        self._network, self._data, self._settings = network, data, settings
        self._frozen = FrozenFeatures(2e8)

    def losses(self, dataset: CropDataset, step: int) -> Iterator[Tensor]:
        network, batch = self._network, _moved(dataset.batch(step), self._network.device)
        features = {
            sensor: self._frozen.encode(network.encoder(sensor), own.images.float(), (sensor, batch.key), batch.corner)
            for sensor, own in batch.sensors.items()
        }
        losses, views = self._ucmt_losses(batch, features), list(features.values())
        if batch.fusions:
            fused, weights = self._fuse(batch, batch.fusions, features)
            views.append(fused)
            losses.append(DISTRUST_WEIGHT * distrust_loss(weights, batch.fusions.distrust))
        levels = [torch.cat([view.to(level[0].dtype) for view in level]) for level in zip(*views, strict=True)]
        if self._data.has_masks and network.detector and network.spec.finds:
            losses.append(DETECTION_WEIGHT * detection_loss(network.detector(levels), batch.detection))
        for windows in batch.windows:
            loss = self._outline_loss(levels, windows, batch.corner, (1, 1, 2, 1, 3)[step % 5] * self._learns_clicks)
            losses.append(MASK_WEIGHT * loss / dataset.prompts)
        if losses:
            yield torch.stack([loss.float() for loss in losses]).sum()

    @property
    def _learns_clicks(self) -> bool:
        return self._data.has_masks and self._network.spec.refines

    def _ucmt_losses(self, batch: Batch, features: dict[str, Levels]) -> list[Tensor]:
        """Each sensor's embedding should be like the photo's, in the crops where they show the same thing."""
        if "rgb" not in features:
            return []
        losses, weight = [], UCMT_WEIGHT_WHEN_TUNED if self._network.spec.tuned_decoder else UCMT_WEIGHT
        for sensor, own in batch.sensors.items():
            if sensor != "rgb" and features[sensor][0].requires_grad:
                rows = _rows(batch.sensors["rgb"].crops, own.crops)
                targets = [level.detach()[rows] for level in features["rgb"]]
                losses.append(weight * ucmt_loss(features[sensor], targets, own.like_rgb, self._settings.loss))
        return losses

    def _fuse(self, batch: Batch, fusions: Fusions, features: dict[str, Levels]) -> tuple[Levels, Levels]:
        """All fused views at once. A crop that lacks a sensor gets another crop's features, marked as void."""
        rows = {sensor: _rows(own.crops, fusions.crops) for sensor, own in batch.sensors.items()}
        chosen = [[level.index_select(0, rows[sensor]) for level in levels] for sensor, levels in features.items()]
        return self._network.fuse(list(features), chosen, fusions.valid, fusions.newest)

    def _outline_loss(self, levels: Levels, windows: Windows, corner: Corner, clicks: int) -> Tensor:
        """The sum of the prompts' losses. Half of them are then corrected by `clicks` clicks, and count again."""
        cuts = cut_windows(levels, windows.views, windows.origins, windows.side)
        offset = torch.stack([torch.full_like(windows.origins[:, 0], value) for value in corner], -1)
        points, labels, origins = windows.points + offset[:, None], windows.labels, windows.origins + offset
        first, corrected = windows.masks.float().unbind(1)
        logits, loss = self._decode(cuts, points, labels, origins, windows.hints, first)
        if not clicks:
            return loss
        # Boxes that hold a neighbour come first, and their clicks fall on that neighbour.
        paired = (first != corrected).flatten(1).any(1)
        rows = (paired + torch.rand(len(paired), device=paired.device)).topk((len(paired) + 1) // 2).indices
        shown = torch.where(paired[:, None, None], first - 0.5, logits.detach())[rows]
        cuts, origins, corrected = [cut[rows] for cut in cuts], origins[rows], corrected[rows]
        places, kinds = corrective_clicks(shown, corrected, clicks)
        points, labels = torch.cat([places + origins[:, None], points[rows]], 1), torch.cat([kinds, labels[rows]], 1)
        previous = functional.avg_pool2d(logits.detach()[rows, None], 2)
        return loss + CORRECTION_WEIGHT * self._decode(cuts, points, labels, origins, previous, corrected)[1]

    def _decode(
        self, cuts: Levels, points: Tensor, labels: Tensor, origins: Tensor, previous: Tensor, masks: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits at 2 px, and their loss. A box on empty ground teaches only that its score is 0."""
        logits, scores = self._network.decoder(cuts, points, labels, origins, previous)
        logits = functional.interpolate(logits[:, :1].float(), masks.shape[1:], mode="bilinear")[:, 0]
        loss = mask_loss(logits, masks) * (masks.amax((1, 2)) > 0)
        if self._data.has_masks:
            error = scores[:, 0].float() - iou(logits.detach(), masks)
            loss = loss + 0.3 * error.abs() + 0.5 * error**2
        return logits, loss.sum()


def _rows(crops: Tensor, wanted: Tensor) -> Tensor:
    """Where in the sorted `crops` each of `wanted` is, or any row for one that is not there."""
    return torch.searchsorted(crops, wanted).clamp(max=len(crops) - 1)


def _moved(value: Any, device: torch.device) -> Any:
    """A batch on the device. Only CUDA is sure to keep a tensor alive until a copy that does not wait has ended."""
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, device) for item in value]
    return type(value)(*(_moved(item, device) for item in value)) if hasattr(value, "_fields") else value
