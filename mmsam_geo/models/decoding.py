"""Decoding many prompts on their own windows of the features, with numpy arrays or with tensors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.models.prompting import CELL, Prompt
from mmsam_geo.models.spec import ModelSpec


@dataclass(frozen=True)
class Batch:
    """Prompts with windows of one size and the same number of tokens."""

    members: list[int]
    side: int
    points: NDArray[np.float32]
    labels: NDArray[np.int64]
    origins: NDArray[np.float32]

    def cut(self, maps: Sequence[Any], cells: int) -> list[Any]:
        """Each member's window of its own map, (..., height, width), at any resolution. The maps span `cells`."""
        step = maps[0].shape[-1] // cells
        corners, side = (self.origins / CELL * step).astype(int), self.side * step
        return [level[..., y : y + side, x : x + side] for level, (x, y) in zip(maps, corners, strict=True)]


def batches(prompts: Sequence[Prompt], cells: int, spec: ModelSpec, most: int | None = None) -> Iterator[Batch]:
    """Group the prompts. With `most`, a batch has that many members or one, so that few shapes occur."""
    groups = defaultdict(list)
    for index, prompt in enumerate(prompts):
        column, row, side = prompt.window(cells, spec.min_window, spec.refines)
        points, labels = prompt.tokens(spec.is_sam1)
        groups[side, len(labels)].append((index, points, labels, np.array([column, row], np.float32) * CELL))
    for (side, _), group in groups.items():
        while group:
            count = len(group) if most is None else most if len(group) >= most else 1
            members, *arrays = zip(*group[:count], strict=True)
            yield Batch(list(members), side, *map(np.stack, arrays))
            del group[:count]
