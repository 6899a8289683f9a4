"""What training learns from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

UNKNOWN = -1
"""The id of ground that nobody has labelled."""


@dataclass(frozen=True)
class Sample:
    """Aligned pixels of one place. A sample that is encoded whole is a square with a side that is a multiple of 32."""

    images: dict[str, Tensor]
    """By sensor, (bands, height, width) in about 0..1, and 0 where void."""
    valid: dict[str, Tensor]
    """By sensor, (height, width) booleans."""
    boxes: NDArray[np.float64]
    """(n, 4): x0, y0, x1, y1 in pixels."""
    ids: Tensor | None = None
    """(height, width) int16: i + 1 on the object of box i, higher numbers on other objects, 0 on none, or UNKNOWN."""
    weight: float = 1.0
    """How often to draw it, relative to the others."""
    separation: float = 1.0
    """How far its labels can teach where one building ends and the next begins: 0 if they merge neighbours."""
    lidar: bool = False
    """Whether its heights have sheer walls, which say better than a photo where a footprint lies."""

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = next(iter(self.valid.values())).shape
        return rows, columns

    @property
    def side(self) -> int:
        return max(self.shape)


@dataclass(frozen=True)
class TrainingData:
    train: Sequence[Sample]
    held_out: Sequence[Sample]
    false_colour: dict[str, Tensor]
    """By sensor, the (3, bands) matrix that makes a picture for stock SAM."""
    has_masks: bool = False
    """Whether the samples' `ids` are the user's outlines."""
    complete: bool = True
    """Whether those are all the objects that there are to find."""
    general: bool = False
    """Whether the model is meant for any place and camera, which takes much stronger augmentation."""


def sample_bytes(side: int, bands: Iterable[int]) -> int:
    return side**2 * (2 + sum(2 * count + 1 for count in bands))


@dataclass(frozen=True)
class CropBatch:
    """Squares of one size that hold the same sensors."""

    images: dict[str, Tensor]
    """(batch, bands, side, side) float32."""
    valid: dict[str, Tensor]
    """(batch, 1, side, side) float32."""
    ids: Tensor
    """(batch, side, side)."""

    def to(self, device: torch.device) -> "CropBatch":
        images, valid = ({s: t.to(device) for s, t in group.items()} for group in (self.images, self.valid))
        return CropBatch(images, valid, self.ids.to(device))


def whole(sample: Sample) -> CropBatch:
    ids = torch.zeros(sample.shape, dtype=torch.int16) if sample.ids is None else sample.ids
    images = {sensor: image[None].float() for sensor, image in sample.images.items()}
    return CropBatch(images, {sensor: valid[None, None].float() for sensor, valid in sample.valid.items()}, ids[None])
