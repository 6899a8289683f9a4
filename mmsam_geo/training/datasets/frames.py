"""Frames as samples, read when asked, with the end of the training split held out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from mmsam_geo.errors import InputError
from mmsam_geo.frames.colours import colour_bands, normalised
from mmsam_geo.frames.dataset import Dataset, Entry
from mmsam_geo.frames.frame import SIDE, Frame, fitted, fitted_boxes, nearest, to_square
from mmsam_geo.training.samples import UNKNOWN, Sample, TrainingData, sample_bytes
from mmsam_geo.training.settings import Settings

logger = logging.getLogger(__name__)
HELD_OUT_SHARE, MAX_HELD_OUT = 0.05, 8
FRAMES_PER_STEP = 4


@dataclass(frozen=True)
class Samples(Sequence[Sample]):
    entries: Sequence[Entry]
    bands: dict[str, int]
    side: int
    masks: bool

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        frame = self.entries[index].read()
        if band_counts(frame) != self.bands:
            raise InputError(
                f"{self.entries[index].name}: has the bands {band_counts(frame)}, and the first image has "
                f"{self.bands}. Save every image of a sensor alike."
            )
        return to_sample(frame, self.side, self.masks)


def training_data(dataset: Dataset, settings: Settings, side: int = SIDE, masks: bool = False) -> TrainingData:
    """The test split is not touched. Without `masks`, the labels give only boxes."""
    entries, rng = dataset.entries("train"), np.random.default_rng(settings.seed)
    first = entries[0].read()
    bands = band_counts(first)
    count = _count_to_train(entries)
    reserve = Samples([entries[count + i] for i in rng.permutation(len(entries) - count)], bands, side, masks)
    held_out = list(islice((sample for sample in reserve if len(sample.boxes)), MAX_HELD_OUT))
    if not count or not held_out:
        raise InputError(f"{dataset.label}: training needs two or more images with boxes, to hold some out. Add more.")
    chosen = rng.permutation(count)
    if settings.recipe == "quick" and not masks:  # It labels its samples first, and keeps them in memory.
        size = sample_bytes(side, bands.values())
        chosen = chosen[: int(min(max(2, 1e9 * settings.memory / size), FRAMES_PER_STEP * (settings.steps or count)))]
    logger.info("Training on %d of %d images, and checking on %d others.", len(chosen), count, len(held_out))
    mixing = {sensor: torch.eye(number)[colour_bands(first, sensor)] for sensor, number in bands.items()}
    return TrainingData(Samples([entries[i] for i in chosen], bands, side, masks), held_out, mixing, masks)


def _count_to_train(entries: Sequence[Entry]) -> int:
    """All but the last few, or more than a few if those have no boxes."""
    count = len(entries) - max(1, round(HELD_OUT_SHARE * len(entries)))
    last_with_boxes = next((i for i in reversed(range(len(entries))) if len(entries[i].read().boxes)), 0)
    return min(count, last_with_boxes)


def band_counts(frame: Frame) -> dict[str, int]:
    return {sensor: len(pixels.values) for sensor, pixels in frame.pixels.items()}


def to_sample(frame: Frame, side: int, masks: bool = False) -> Sample:
    """The frame in the top left corner of a square."""
    shape = fitted(frame.shape, side)
    squares = {sensor: to_square(normalised(frame, sensor), shape, side) for sensor in frame.pixels}
    ids = None
    if masks and frame.truth:
        padding = [(0, side - length) for length in shape]
        ids = torch.from_numpy(
            np.pad(nearest(frame.truth.ids, shape).astype(np.int16), padding, constant_values=UNKNOWN)
        )
    images = {sensor: torch.from_numpy(pixels.values).half() for sensor, pixels in squares.items()}
    valid = {sensor: torch.from_numpy(pixels.valid) for sensor, pixels in squares.items()}
    return Sample(images, valid, fitted_boxes(frame, side), ids)
