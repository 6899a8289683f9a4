"""What each step of the quick recipe is shown: crops, and the targets of the detector, the gate and the decoder.

A *view* is one set of features for a crop: one sensor's own, or several sensors' fused. Everything here runs without
the network, so that other processes can prepare batches while a GPU trains.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from mmsam_geo.models.backbone import Corner
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, LOGIT, Label
from mmsam_geo.training import distributed
from mmsam_geo.training.augment import GENERAL, LEADING, LOCAL, MASK_FREE, AugmentedCrop, augment
from mmsam_geo.training.crops import HardNegatives, dilate, random_crop
from mmsam_geo.training.prompts import PromptTarget, draw_prompts
from mmsam_geo.training.samples import UNKNOWN, TrainingData
from mmsam_geo.training.settings import Settings

PIXELS, PROMPTS = 448**2, 12
"""In a step, for each unit of the batch."""
SIDES, SIDES_OF_LARGE_BATCHES = (224, 224, 448), (448, 448, 448, 448, 896)
"""Multiples of 224 fill SAM's attention windows with no padding. Only a large crop shows a whole pitch or hall."""
WINDOWS = ((8, 16), (12, 28))
"""In cells. A step decodes on one of these pairs of window sizes, so that the decoder runs few times."""
REUSES, REUSE_GAP = 3, 48
"""Where RGB is frozen, each step's crops come round again with new prompts, so its features are computed once."""
HARD_NEGATIVE_SHARE = 0.07
CORE_MARGINS = {0: 1, 100: 2, 700: 3}
"""From this area, how far a building's core lies inside its walls. Both are in cells of 2 px."""


class SensorImages(NamedTuple):
    images: Tensor
    """(n, bands, side, side) float16, of the crops that have this sensor."""
    crops: Tensor
    """(n,): which crops those are."""
    like_rgb: Tensor
    """(n, 1, height, width) at 4 px: where this sensor and the photo show the same thing."""


class Fusions(NamedTuple):
    """The fused views. Their second axis is the batch's sensors, in order."""

    crops: Tensor
    valid: Tensor
    """(n, sensors, height, width) at 4 px, and all 0 for a sensor that is left out."""
    newest: Tensor
    distrust: Tensor


class Windows(NamedTuple):
    """Prompts that are decoded together, each on its own window of a view."""

    side: int
    views: Tensor
    origins: Tensor
    points: Tensor
    labels: Tensor
    hints: Tensor
    masks: Tensor
    """(n, 2, height, width) at 2 px: the answer to the prompt, and the answer once clicks have corrected it."""


class Batch(NamedTuple):
    """Views are numbered through each sensor's images in turn, and then through the fusions."""

    crops: int
    sensors: dict[str, SensorImages]
    fusions: Fusions | None
    detection: Tensor
    """(views, 4, height, width) at 4 px: building, core, and the weight of each."""
    windows: list[Windows]
    corner: Corner
    key: tuple[bool, int]
    """Batches with one key have the same crops."""


class _View(NamedTuple):
    ids: Tensor
    separation: float
    weight: float
    """In the detector's loss."""
    odds: float
    """Of being the view that a prompt on its crop is decoded from."""
    crop: int


class CropDataset(Dataset[Batch]):
    """The batches of one phase. Each depends only on the seed and its step."""

    def __init__(
        self, network: Network, data: TrainingData, taught: Sequence[str], settings: Settings, fusing: bool
    ) -> None:
        self._data, self._taught, self._size, self._fusing = data, taught, settings.batch, fusing
        self.prompts = PROMPTS * settings.batch
        self._seeds = [settings.seed, distributed.rank(), fusing]
        self._reusing = "rgb" in data.false_colour and not data.has_masks and network.device.type == "cpu"
        self._tuned, self._sam1 = network.spec.refines and data.has_masks, network.spec.is_sam1
        self._min_window = network.spec.min_window
        self._augmentation = GENERAL if data.general else LOCAL if data.has_masks else MASK_FREE
        # A list is in memory already. Any other sequence reads a sample when asked, and all of its samples are alike.
        in_memory = isinstance(data.train, list)
        self._odds = np.array([sample.weight for sample in data.train] if in_memory else [1.0] * len(data.train))
        self._hard = HardNegatives(data.train if data.has_masks and in_memory else [])
        # A GPU would wait for its crops. Only a fork shares the samples with other processes for nothing.
        forking = network.device.type == "cuda" and sys.platform == "linux" and in_memory
        self._workers = max(1, min(14, (os.cpu_count() or 1) // distributed.count() - 2)) if forking else 0
        self._coming: Iterator[Batch] | None = None

    def batch(self, step: int) -> Batch:
        """Steps must be asked for in order."""
        if not self._workers:
            return self[step]
        if self._coming is None:
            options = {"num_workers": self._workers, "multiprocessing_context": "fork", "pin_memory": True}
            self._coming = iter(DataLoader(self, None, sampler=count(step), **options))  # type: ignore[arg-type]
        return next(self._coming)

    @torch.autocast("cpu", enabled=False)
    def __getitem__(self, step: int) -> Batch:
        number = step // (REUSES * REUSE_GAP) * REUSE_GAP + step % REUSE_GAP if self._reusing else step
        crops = self._crops(np.random.default_rng([*self._seeds, 0, number]))
        rng, side = np.random.default_rng([*self._seeds, 1, step]), crops[0].ids.shape[-1]
        names = [sensor for sensor in self._data.false_colour if any(sensor in crop.images for crop in crops)]
        sensors = {sensor: _sensor_images(sensor, crops) for sensor in names}
        views = [self._own_view(sensor, crops[i], i) for sensor in names for i in sensors[sensor].crops.tolist()]
        fused = [index for index, crop in enumerate(crops) if self._fusing and len(crop.images) > 1]
        views += [_View(crops[i].ids, crops[i].separation, 1.0, 1.5 if self._data.has_masks else 2.0, i) for i in fused]
        # Parts that learn must meet every part of a tile, not only the corner that a crop fills.
        x, y = 64 * self._data.has_masks * rng.integers(0, (1024 - side) // 64 + 1, 2)
        return Batch(
            len(crops),
            sensors,
            _fusions(names, crops, fused, rng) if fused else None,
            _detection_targets(views) if self._data.has_masks else torch.empty(0),
            self._windows(views, side, rng),
            (int(x), int(y)),
            (self._fusing, number),
        )

    def _crops(self, rng: np.random.Generator) -> list[AugmentedCrop]:
        side = int(rng.choice(SIDES if self._size < 4 else SIDES_OF_LARGE_BATCHES))
        sensors = list(self._data.false_colour)
        # A general model meets its lesser sensors one at a time, since each costs a run of an encoder.
        lesser = [sensor for sensor in sensors if sensor not in LEADING] if self._data.general else []
        guest = str(rng.choice(lesser)) if lesser else None
        crops = []
        for _ in range(PIXELS * self._size // side**2):
            wanted = [sensor for sensor in sensors if sensor not in lesser]
            odds, near = self._odds, None
            if guest and rng.random() < 0.15:
                odds = odds * [guest in sample.images for sample in self._data.train]
                wanted = [guest, *(["rgb"] if rng.random() < 0.75 else [["height"], wanted][rng.integers(2)])]
            for _ in range(3):  # A crop that is mostly void gets two more tries.
                if odds is self._odds and self._hard and rng.random() < HARD_NEGATIVE_SHARE:
                    sample, near = self._hard.draw(rng)
                else:
                    sample, near = self._data.train[int(rng.choice(len(odds), p=odds / odds.sum()))], None
                crop = random_crop(sample, side, rng, near, wanted)
                if next(iter(crop.valid.values())).mean() > 0.55:
                    break
            crops.append(augment(crop, sample, self._augmentation, rng, self._fusing))
        return crops

    def _own_view(self, sensor: str, crop: AugmentedCrop, index: int) -> _View:
        learns = sensor in self._taught and sensor not in crop.invented
        ids = torch.where(crop.valid[sensor][:, 0] > 0, crop.own_ids.get(sensor, crop.ids), UNKNOWN)
        clear = sensor not in crop.occluded
        return _View(ids, crop.separation, learns * (1.0 if clear else 0.3), float(learns and clear), index)

    def _windows(self, views: Sequence[_View], side: int, rng: np.random.Generator) -> list[Windows]:
        cells, odds = side // CELL, np.array([view.odds for view in views])
        if not odds.any():
            return []
        sizes = [min(max(size, self._min_window), cells) for size in WINDOWS[rng.integers(len(WINDOWS))]]
        totals = np.bincount([view.crop for view in views], odds)
        shares = odds / totals[[view.crop for view in views]].clip(1e-6)
        counts = rng.multinomial(self.prompts, shares / shares.sum())
        groups: dict[int, list] = defaultdict(list)
        for index in rng.permutation(np.flatnonzero(counts)).tolist():
            ids = views[index].ids[0]
            for target in draw_prompts(ids.numpy(), counts[index], self._tuned, rng):
                needed = target.prompt.window(cells, tight=self._tuned)[2]
                size = next((size for size in sizes if size >= needed), sizes[-1] if self._size < 8 else None)
                if size:
                    groups[size].append((index, *self._window(target, ids, size, cells)))
        if self._size >= 8:  # A GPU plans its convolutions anew for every number of prompts.
            groups = {size: rows[: len(rows) // 16 * 16] for size, rows in groups.items() if len(rows) >= 16}
        return [
            Windows(size, *(torch.from_numpy(np.array(column)) for column in zip(*rows, strict=True)))
            for size, rows in sorted(groups.items())
        ]

    def _window(self, target: PromptTarget, ids: Tensor, size: int, cells: int) -> tuple[np.ndarray, ...]:
        """The origin, points, labels, hint and masks of one prompt."""
        centre = target.prompt.anchor.reshape(2, 2).mean(0) / CELL
        x, y = origin = np.clip(np.round(centre - size / 2), 0, cells - size).astype(int) * CELL
        window = ids[y : y + size * CELL, x : x + size * CELL]
        own = (window == target.number) & (window > 0)
        masks = torch.stack([own | (window == target.neighbour) & (window > 0), own])
        points, labels = target.prompt.tokens(self._sam1)
        spare = (2 if self._sam1 else 3) - len(labels)
        points, labels = np.pad(points, ((0, spare), (0, 0))), np.pad(labels, (0, spare), constant_values=Label.PADDING)
        hint = target.prompt.hint(origin, size)[None]
        return origin.astype(np.float32), points, labels, hint, functional.avg_pool2d(masks.float(), 2).half().numpy()


def _pooled(layer: Tensor) -> Tensor:
    return functional.avg_pool2d(layer, LOGIT)


def _sensor_images(sensor: str, crops: Sequence[AugmentedCrop]) -> SensorImages:
    own = {index: crop for index, crop in enumerate(crops) if sensor in crop.images}
    alike = [
        _pooled(crop.valid[sensor] * crop.valid.get("rgb", 0)) * (not (crop.own_ids or crop.occluded or crop.invented))
        for crop in own.values()
    ]
    images = torch.cat([crop.images[sensor].half() for crop in own.values()])
    return SensorImages(images, torch.tensor(list(own)), torch.cat(alike))


def _fusions(
    names: Sequence[str], crops: Sequence[AugmentedCrop], fused: Sequence[int], rng: np.random.Generator
) -> Fusions:
    side = crops[0].ids.shape[-1] // LOGIT
    valid, distrust = torch.zeros(2, len(fused), len(names), side, side)
    newest = torch.zeros(len(fused), len(names))
    for row, crop in enumerate(crops[index] for index in fused):
        sensors = list(crop.images)
        if len(sensors) > 2 and not crop.distrust and rng.random() < 0.5:  # The gate must serve every subset.
            sensors = rng.choice(sensors, rng.integers(2, len(sensors)), replace=False).tolist()
        for sensor in sensors:
            column = names.index(sensor)
            valid[row, column], newest[row, column] = _pooled(crop.valid[sensor])[0, 0], sensor in crop.newest
            if sensor in crop.distrust:
                distrust[row, column] = _pooled(crop.distrust[sensor])[0, 0]
    return Fusions(torch.tensor(fused), valid, newest, distrust)


def _detection_targets(views: Sequence[_View]) -> Tensor:
    targets = []
    for view in views:
        ids = view.ids[:, ::2, ::2]
        areas = torch.bincount(ids.clamp(min=0).flatten().long())[ids.clamp(min=0).long()]
        building = core = ids > 0
        extremes = torch.cat([ids, -ids]).float()
        for area in CORE_MARGINS:  # Each margin is one more than the last.
            extremes = dilate(extremes, 1)
            core = core & ((extremes[:1] == -extremes[1:]) | (areas < area))
        known = view.weight * (ids != UNKNOWN)
        # Party walls are few pixels, and they alone tell touching houses apart.
        party_wall = building & ~core & (extremes[1:] < 0)
        core_weight = known * torch.where(building, view.separation * (1 + 3 * party_wall), 1)
        targets.append(torch.cat([building, core, known, core_weight]))
    return functional.avg_pool2d(torch.stack(targets), 2).half()
