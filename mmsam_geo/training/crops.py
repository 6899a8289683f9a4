"""Turned and scaled crops of a sample, and where to take them."""

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mmsam_geo.pixels import LOG_30_METRES
from mmsam_geo.training.samples import UNKNOWN, CropBatch, Sample

ZOOMS = (0.7, 1.45)
"""The sample's pixels in one of the crop's."""
ANYWHERE_SHARE = 0.2
"""Of crops, those that are not centred on a building."""


def log_height(metres: float) -> float:
    """A height above ground as a scene normalises it."""
    return float(np.log1p(metres) / LOG_30_METRES)


def dilate(image: Tensor, reach: int) -> Tensor:
    """The maximum within `reach` pixels along the last two axes. On a CPU, `max_pool2d` is much slower."""
    result = functional.pad(image, (reach,) * 4, value=-torch.inf)
    for axis in (-2, -1):
        result = reduce(torch.maximum, [result.narrow(axis, i, image.shape[axis]) for i in range(2 * reach + 1)])
    return result


def crop(
    sample: Sample,
    centre: NDArray[np.float64],
    matrix: NDArray[np.float64],
    side: int,
    sensors: Collection[str] | None = None,
) -> CropBatch:
    """A batch of one. `matrix`, (2, 2), takes an offset from its middle to an offset from `centre` in the sample."""
    steps = torch.arange(side) + 0.5 - side / 2
    (xx, xy), (yx, yy) = matrix.tolist()
    reach, size = np.abs(matrix).sum(1) * side / 2 + 1, np.array(sample.shape[::-1])
    low = np.floor(centre - reach).clip(0, size - 1).astype(int)
    high = np.maximum(np.ceil(centre + reach).clip(max=size).astype(int), low + 1)
    (x, y), (width, height) = (centre - low).tolist(), ((high - low) / 2).tolist()
    columns = (xx * steps + x) / width - 1 + (xy * steps / width)[:, None]
    rows = (yx * steps + y) / height - 1 + (yy * steps / height)[:, None]
    grid = torch.stack([columns, rows], -1)[None]

    def warp(layers: Sequence[Tensor], mode: str) -> Sequence[Tensor]:
        parts = [layer[:, low[1] : high[1], low[0] : high[0]].float() for layer in layers]
        with torch.autocast("cpu", enabled=False):
            warped = functional.grid_sample(torch.cat(parts)[None], grid, mode=mode, align_corners=False)
        return warped.split([len(part) for part in parts], 1)

    names = [sensor for sensor in sample.images if sensors is None or sensor in sensors]
    images = dict(zip(names, warp([sample.images[sensor] for sensor in names], "bilinear"), strict=True))
    labels = [] if sample.ids is None else [sample.ids[None]]
    masks = warp([*(sample.valid[sensor][None] for sensor in names), *labels], "nearest")
    inside = reduce(torch.maximum, masks[: len(names)])[0] > 0
    ids = torch.where(inside, masks[-1][0] if labels else 0, UNKNOWN).short()
    return CropBatch(images, dict(zip(names, masks, strict=False)), ids)


def random_crop(
    sample: Sample,
    side: int,
    rng: np.random.Generator,
    near: NDArray[np.float64] | None = None,
    sensors: Collection[str] | None = None,
) -> CropBatch:
    """A crop at any angle and zoom: `near` a point, or else mostly with one of the boxes whole in it."""
    upright = rng.random() < 0.4
    angle = rng.integers(4) * np.pi / 2 if upright else rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [rng.choice([-1, 1]), 1]
    # Some crops keep the sample's very pixels, which any resampling would soften.
    step = 1.0 if upright and rng.random() < 0.4 else np.exp(rng.uniform(*np.log(ZOOMS)))
    if near is not None:
        centre = near + rng.uniform(-0.3, 0.3, 2) * side * step
    elif not len(sample.boxes) or rng.random() < ANYWHERE_SHARE:
        centre = rng.uniform(0.1, 0.9, 2) * sample.shape[::-1]
    else:
        low, high = rng.choice(sample.boxes).reshape(2, 2)
        reach = np.abs(turn.T) @ (high - low)
        step = max(step, min(reach.max() / (0.85 * side), 3))
        centre = (low + high) / 2 + turn @ (rng.uniform(-0.5, 0.5, 2) * np.maximum(0.9 * side * step - reach, 0))
    return crop(sample, centre.round(), turn * step, side, sensors)


class HardNegatives:
    """Places that are tall, not green, and known to be no building: canopies, lorries, stacks and rock.

    Random crops meet them too seldom to teach the detector.
    """

    STEP, CELL, CLEARANCE = 4, 32, 12
    """In pixels: between those that are looked at, between places, and from any building."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._places = [(sample, *place) for sample in samples for place in self._find(sample)]
        self._odds = np.array([sample.weight * share**2 for sample, _, share in self._places])

    def __bool__(self) -> bool:
        return bool(self._places)

    def draw(self, rng: np.random.Generator) -> tuple[Sample, NDArray[np.float64]]:
        """A sample, and a place's x and y in it."""
        return self._places[rng.choice(len(self._odds), p=self._odds / self._odds.sum())][:2]

    def _find(self, sample: Sample) -> list[tuple[NDArray[np.float64], float]]:
        """The middles of cells, each with the share of it that is a hard negative."""
        if sample.ids is None or not {"rgb", "height"} <= sample.images.keys():
            return []
        step = self.STEP
        photo, height = (sample.images[sensor][:, ::step, ::step] for sensor in ("rgb", "height"))
        clear = dilate((sample.ids[None, ::step, ::step] != 0).float(), self.CLEARANCE // step) == 0
        hard = clear & (height[0] > log_height(2.5)) & (photo[1] < photo[-1])
        shares = functional.avg_pool2d(hard.float(), self.CELL // step)[0]
        cells = torch.nonzero(shares > 0.2).tolist()
        return [((np.array([column, row]) + 0.5) * self.CELL, float(shares[row, column])) for row, column in cells]
