"""What each step of the quick recipe is shown: crops, and prompts on them."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from torch.utils.data import DataLoader, Dataset

from mmsam_geo.models.backbone import Corner
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.training import workers
from mmsam_geo.training.crops import random_crop
from mmsam_geo.training.decoys import Decoys
from mmsam_geo.training.degrade import HARSH, MILD, degrade
from mmsam_geo.training.samples import TrainingData, Views, stack
from mmsam_geo.training.settings import Settings
from mmsam_geo.training.targets import CLICK_SHARE, draw_prompts

PIXELS, PROMPTS = 448**2, 12
"""In a step, for each unit of the batch."""
SIDES, SIDES_OF_LARGE_BATCHES = (224, 224, 448), (224, 448, 448, 896)
"""Multiples of 224 fill SAM's attention windows with no padding."""
REUSES, REUSE_GAP = 3, 48
"""Where RGB is frozen, each step's crops come round again with new prompts, so its features are computed once."""
MAX_HELPERS = 6
DECOY_SHARE = 0.1


@dataclass(frozen=True)
class Question:
    group: int
    crop: int
    number: int
    """The id of the object that is the answer."""
    prompt: Prompt


@dataclass(frozen=True)
class Lesson:
    groups: list[Views]
    """Crops of one size, grouped by their sensors and by which of those are spoilt."""
    questions: list[Question]
    corner: Corner
    key: tuple[bool, int]
    """Lessons with one key have the same crops."""

    @property
    def crops(self) -> int:
        return sum(len(views.ids) for views in self.groups)


class Course(Dataset[Lesson]):
    """The lessons of one phase. Each depends only on the seed and its step."""

    def __init__(self, network: Network, data: TrainingData, settings: Settings, fusing: bool) -> None:
        self._data, self._batch, self.fusing = data, settings.batch, fusing
        self._seeds = [settings.seed, workers.rank(), fusing]
        self._reusing = "rgb" in data.false_colour and not data.has_masks and network.device.type == "cpu"
        # SAM's own decoder cannot tell a loose box from an exact one, and the adapter would learn to shrink both.
        self._casual = 1.0 if network.spec.tuned_decoder else 0.3
        # A list is in memory already. Any other sequence reads a sample when asked, and all of its samples are alike.
        weights = np.array([s.weight for s in data.train] if isinstance(data.train, list) else [1.0] * len(data.train))
        self._chances = weights / weights.sum()
        self._decoys = Decoys(data.train if data.has_masks and isinstance(data.train, list) else [])
        # A GPU would wait for its crops. Only a fork shares the samples with other processes for nothing.
        forking = network.device.type == "cuda" and sys.platform == "linux" and isinstance(data.train, list)
        self._helpers = min(MAX_HELPERS, (os.cpu_count() or 1) // 2) if forking else 0
        self._coming: Iterator[Lesson] | None = None

    def lesson(self, step: int) -> Lesson:
        """Steps must be asked for in order."""
        if not self._helpers:
            return self[step]
        if self._coming is None:
            options = {"sampler": count(step), "num_workers": self._helpers, "multiprocessing_context": "fork"}
            self._coming = iter(DataLoader(self, None, **options))  # type: ignore[arg-type]
        return next(self._coming)

    def __getitem__(self, step: int) -> Lesson:
        number = step // (REUSES * REUSE_GAP) * REUSE_GAP + step % REUSE_GAP if self._reusing else step
        groups = self._groups(np.random.default_rng([*self._seeds, 0, number]))
        rng = np.random.default_rng([*self._seeds, 1, step])
        # Parts that learn must meet every part of a tile, not only the corner that a crop fills.
        x, y = 32 * self._data.has_masks * rng.integers(0, (1024 - groups[0].ids.shape[-1]) // 32 + 1, 2)
        return Lesson(groups, self._questions(groups, rng), (int(x), int(y)), (self.fusing, number))

    def _groups(self, rng: np.random.Generator) -> list[Views]:
        side, groups = int(rng.choice(SIDES if self._batch < 4 else SIDES_OF_LARGE_BATCHES)), defaultdict(list)
        for _ in range(PIXELS * self._batch // side**2):
            views = degrade(self._crop(side, rng), HARSH if self._data.has_masks else MILD, rng, self.fusing)
            groups[tuple(views.images), views.spoilt].append(views)
        return [stack(group) for group in groups.values()]

    def _crop(self, side: int, rng: np.random.Generator) -> Views:
        """One that is mostly void gets a second try."""
        if self._decoys and rng.random() < DECOY_SHARE:
            sample, point = self._decoys.draw(rng)
            return random_crop(sample, side, rng, point)
        for _ in range(2):
            crop = random_crop(self._data.train[int(rng.choice(len(self._chances), p=self._chances))], side, rng)
            if next(iter(crop.valid.values())).mean() > 0.55:
                break
        return crop

    def _questions(self, groups: list[Views], rng: np.random.Generator) -> list[Question]:
        each = PROMPTS * groups[0].ids.shape[-1] ** 2 // PIXELS
        corrected = rng.random() < self._casual * CLICK_SHARE  # All or none, so that they decode together.
        return [
            Question(group, crop, *drawn)
            for group, views in enumerate(groups)
            for crop, ids in enumerate(views.ids.numpy())
            for drawn in draw_prompts(ids, each, self._casual, corrected, rng)
        ]
