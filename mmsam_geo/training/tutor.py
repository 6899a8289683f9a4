"""From a lesson to the quick recipe's losses."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL
from mmsam_geo.training import workers
from mmsam_geo.training.forward import beside, decode, enlarge, fuse, windows
from mmsam_geo.training.frozen import FrozenFeatures
from mmsam_geo.training.lessons import PROMPTS, Course, Lesson
from mmsam_geo.training.losses import detection_loss, embedding_loss, mask_loss, overlap
from mmsam_geo.training.samples import TrainingData, Views
from mmsam_geo.training.settings import Settings

EMBEDDING_WEIGHT, DETECTION_WEIGHT = 0.1, 1.5


class Tutor:
    def __init__(self, network: Network, data: TrainingData, taught: Sequence[str], settings: Settings) -> None:
        self._network, self._data, self._taught, self._settings = network, data, taught, settings
        self._frozen = FrozenFeatures(2e8)
        # Beside incomplete masks stand buildings that nobody outlined. There the starting detector says what is what.
        self._guided = [sensor for sensor in network.spec.finds if sensor in taught]
        self.guide = deepcopy(network.detector) if self._guided and data.has_masks and not data.complete else None

    def losses(self, course: Course, step: int) -> Iterator[Tensor]:
        lesson, rng = course.lesson(step), np.random.default_rng([self._settings.seed, workers.rank(), step])
        groups = [views.to(self._network.device) for views in lesson.groups]
        features = self._encode(groups, lesson)
        choices = [self._choices(views, own, course.fusing, rng) for views, own in zip(groups, features, strict=True)]
        losses = []
        if any(choices):
            bank = _Bank(groups, choices)
            losses += self._outline_losses(bank, lesson, rng)
            if self._data.has_masks and self._network.detector and self._network.spec.finds:
                guess = self._guess(groups, features, choices)
                losses.append(DETECTION_WEIGHT * detection_loss(self._network.detector(bank.levels), bank.ids, guess))
        if not self._data.has_masks:
            for views, own in zip(groups, features, strict=True):
                losses += [len(views.ids) / lesson.crops * loss for loss in self._embedding_losses(views, own)]
        if losses:
            yield torch.stack(losses).sum()

    def _encode(self, groups: Sequence[Views], lesson: Lesson) -> list[dict[str, Levels]]:
        """Each group's features, from one pass through each encoder."""
        features: list[dict[str, Levels]] = [{} for _ in groups]
        for sensor in self._data.false_colour:
            if images := {i: views.images[sensor] for i, views in enumerate(groups) if sensor in views.images}:
                encoder, batch = self._network.encoder(sensor), torch.cat(list(images.values()))
                levels = self._frozen.encode(encoder, batch, (sensor, lesson.key), lesson.corner)
                parts = [level.split([len(image) for image in images.values()]) for level in levels]
                for index, *own in zip(images, *parts, strict=True):
                    features[index][sensor] = own
        return features

    def _choices(
        self, views: Views, features: dict[str, Levels], fusing: bool, rng: np.random.Generator
    ) -> list[tuple[Levels, float]]:
        """The features that a group's prompts may be decoded from, each with its odds."""
        alone = [
            (features[sensor], 1.0) for sensor in features if sensor in self._taught and sensor not in views.spoilt
        ]
        if not (fusing and len(features) > 1):
            return alone
        fused = fuse(self._network, features, views, _some(list(features), views, rng))
        return [*alone, (fused, max(1.5 if self._data.has_masks else 2, 0.75 * len(alone)))]

    def _outline_losses(self, bank: "_Bank", lesson: Lesson, rng: np.random.Generator) -> list[Tensor]:
        asked = [question for question in lesson.questions if bank.serves(question.group)]
        images = np.array([bank.draw(question.group, question.crop, rng) for question in asked])
        numbers, prompts = np.array([question.number for question in asked]), [question.prompt for question in asked]
        losses = []
        for batch, logits, scores in decode(self._network, bank.levels, prompts, images, corner=lesson.corner):
            ids = windows(batch, bank.ids[:, None], CELL, images[batch.members])[:, 0]
            found, targets = enlarge(logits[:, 0]), (ids == beside(ids, numbers[batch.members])[:, None, None]).float()
            loss = mask_loss(found, targets)
            if self._data.has_masks:
                loss = loss + 0.5 * (scores[:, 0] - overlap(found.detach(), targets)).abs()
            losses.append(2 * loss.sum() / (PROMPTS * self._settings.batch))
        return losses

    @torch.no_grad()
    def _guess(
        self, groups: Sequence[Views], features: Sequence[dict[str, Levels]], choices: Sequence[Sequence[object]]
    ) -> Tensor | None:
        """The starting detector's logits for each image of the bank. Where it knows no sensor, it sees nothing."""
        if not self.guide:
            return None
        guesses = []
        for views, own, repeats in zip(groups, features, map(len, choices), strict=True):
            known = [sensor for sensor in own if sensor in self._guided]
            logits = self.guide(fuse(self._network, own, views, known or list(own)))
            guesses += [logits if known else 0 * logits] * repeats
        return torch.cat(guesses)

    def _embedding_losses(self, views: Views, features: dict[str, Levels]) -> Iterator[Tensor]:
        for sensor in self._taught if "rgb" in features and not views.spoilt else ():
            if sensor in features:
                shared = views.valid["rgb"] * views.valid[sensor]
                yield EMBEDDING_WEIGHT * embedding_loss(features[sensor], features["rgb"], shared, self._settings.loss)


class _Bank:
    """Every choice of features for every crop, as one batch, so that the decoder and the detector run few times."""

    def __init__(self, groups: Sequence[Views], choices: Sequence[Sequence[tuple[Levels, float]]]) -> None:
        every = [(views, levels) for views, own in zip(groups, choices, strict=True) for levels, _ in own]
        self.levels = [torch.cat(level) for level in zip(*(levels for _, levels in every), strict=True)]
        self.ids = torch.cat([views.ids for views, _ in every])
        starts = accumulate((len(views.ids) for views, _ in every), initial=0)
        self._starts = [[next(starts) for _ in own] for own in choices]
        self._odds = [np.array([odds for _, odds in own]) for own in choices]

    def serves(self, group: int) -> bool:
        return bool(self._starts[group])

    def draw(self, group: int, crop: int, rng: np.random.Generator) -> int:
        return int(rng.choice(self._starts[group], p=self._odds[group] / self._odds[group].sum())) + crop


def _some(sensors: list[str], views: Views, rng: np.random.Generator) -> list[str]:
    """All the sensors, or at times all but one, so that the gate serves every subset."""
    if len(sensors) > 2 and not views.spoilt and rng.random() < 0.5:
        kept = rng.choice(len(sensors), rng.integers(2, len(sensors)), replace=False)
        return [sensors[index] for index in sorted(kept)]
    return sensors
