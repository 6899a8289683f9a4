"""What stands like a building and is none: canopies, lorries, stacks, rock and dark trees."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from mmsam_geo.training.morphology import dilate
from mmsam_geo.training.samples import Sample

STANDING = 0.36
"""2.5 m, as heights are normalised."""
STEP, CELL, CLEARANCE = 4, 32, 12
"""In pixels: between those that are looked at, between decoys, and from any building."""


class Decoys:
    """Random crops meet them too seldom to teach the detector."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._places = [(sample, *place) for sample in samples for place in _places(sample)]
        self._odds = np.array([sample.weight * share**2 for sample, _, share in self._places])

    def __bool__(self) -> bool:
        return bool(self._places)

    def draw(self, rng: np.random.Generator) -> tuple[Sample, NDArray[np.float64]]:
        """A sample, and a decoy's x and y in it."""
        return self._places[rng.choice(len(self._odds), p=self._odds / self._odds.sum())][:2]


def _places(sample: Sample) -> list[tuple[NDArray[np.float64], float]]:
    """The middles of cells, each with the share of it that is tall, not green, and known to be no building."""
    if sample.ids is None or not {"rgb", "height"} <= sample.images.keys():
        return []
    photo, height = (sample.images[sensor][:, ::STEP, ::STEP] for sensor in ("rgb", "height"))
    clear = dilate((sample.ids[None, ::STEP, ::STEP] != 0).float(), CLEARANCE // STEP) == 0
    shares = functional.avg_pool2d((clear & (height[0] > STANDING) & (photo[1] < photo[-1])).float(), CELL // STEP)[0]
    cells = torch.nonzero(shares > 0.2).tolist()
    return [((np.array([column, row]) + 0.5) * CELL, float(shares[row, column])) for row, column in cells]
