"""What training learns from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

UNKNOWN = -1


@dataclass(frozen=True)
class Sample:
    """A square of aligned pixels, with a side that is a multiple of 32."""

    images: dict[str, Tensor]
    """By sensor, (bands, side, side) in about 0..1, and 0 where void."""
    valid: dict[str, Tensor]
    """By sensor, (side, side) booleans."""
    boxes: NDArray[np.float64]
    """(n, 4): x0, y0, x1, y1 in pixels."""
    ids: Tensor | None = None
    """(side, side) int16: i + 1 on the object of box i, higher numbers on other objects, 0 on none, or UNKNOWN."""
    weight: float = 1.0
    """How often to draw it, relative to the others."""

    @property
    def side(self) -> int:
        return next(iter(self.valid.values())).shape[-1]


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


def sample_bytes(side: int, bands: Iterable[int]) -> int:
    return side**2 * (2 + sum(2 * count + 1 for count in bands))


@dataclass(frozen=True)
class Views:
    """A batch of crops that hold the same sensors."""

    images: dict[str, Tensor]
    """(batch, bands, side, side) float32."""
    valid: dict[str, Tensor]
    """(batch, 1, side, side) float32."""
    ids: Tensor
    """(batch, side, side)."""
    spoilt: frozenset[str] = frozenset()
    """Sensors that were hidden in part on purpose, and cannot be expected to outline alone."""

    def to(self, device: torch.device) -> "Views":
        images, valid = ({s: t.to(device) for s, t in group.items()} for group in (self.images, self.valid))
        return Views(images, valid, self.ids.to(device), self.spoilt)


def whole(sample: Sample) -> Views:
    ids = torch.zeros(sample.side, sample.side, dtype=torch.int16) if sample.ids is None else sample.ids
    images = {sensor: image[None].float() for sensor, image in sample.images.items()}
    return Views(images, {sensor: valid[None, None].float() for sensor, valid in sample.valid.items()}, ids[None])


def stack(views: Sequence[Views]) -> Views:
    images = {sensor: torch.cat([view.images[sensor] for view in views]) for sensor in views[0].images}
    valid = {sensor: torch.cat([view.valid[sensor] for view in views]) for sensor in views[0].valid}
    return Views(images, valid, torch.cat([view.ids for view in views]), views[0].spoilt)
