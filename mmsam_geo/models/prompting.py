"""Prompts as the decoder takes them, and the window of the features that each one needs. No torch is needed."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

CELL = 16
"""Pixels per cell of the coarsest features."""
LOGIT = 4
"""Pixels per logit."""
WINDOW_SIDES = (8, 12, 16, 24, 32, 48, 64)
"""In cells. Few sizes, so that prompts batch and compiled kernels are reused."""
HINT = 2.0
"""The largest logit in the drawing of a turned box. A real mask's are far larger, which tells the two apart."""


class Label(IntEnum):
    PADDING = 0
    EXCLUDE = 1
    INCLUDE = 2
    TOP_LEFT = 3
    BOTTOM_RIGHT = 4


@dataclass(frozen=True)
class Prompt:
    """One building, in pixels: a box (x0, y0, x1, y1), clicks (x, y, 1 to include or 0 to exclude), or both."""

    box: NDArray[np.float64] | None
    clicks: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 3)))
    reach: float = 192
    """With no box, how far the building is expected to extend from the clicks."""
    turned: NDArray[np.float64] | None = None
    """The four corners, in order, of a box that follows the building's walls. `box` then holds its bounds."""

    @cached_property
    def anchor(self) -> NDArray[np.float64]:
        """The bounds of the box and the included clicks: what is known to be on the building."""
        corners = self.clicks[self.clicks[:, 2] > 0, :2]
        if self.box is not None:
            corners = np.vstack([corners, self.box.reshape(2, 2)])
        return np.concatenate([corners.min(0), corners.max(0)])

    @property
    def extent(self) -> NDArray[np.float64]:
        """The bounds that the building is expected to stay in."""
        return self.anchor + np.array([-1, -1, 1, 1]) * (self.reach if self.box is None else 0)

    def within(self, x: float, y: float, scale: float = 1) -> "Prompt":
        """The same prompt in an image whose corner is at x, y and whose pixels are `scale` times as large."""
        box = None if self.box is None else (self.box - [x, y, x, y]) / scale
        turned = None if self.turned is None else (self.turned - [x, y]) / scale
        return Prompt(box, (self.clicks - [x, y, 0]) / [scale, scale, 1], self.reach / scale, turned)

    def hint(self, origin: NDArray, side: int) -> NDArray[np.float32]:
        """A turned box drawn as a faint earlier mask, on a window of `side` cells at `origin`; else zeros."""
        steps = (np.arange(side * CELL // LOGIT) + 0.5) * LOGIT
        if self.turned is None:
            return np.zeros((len(steps),) * 2, np.float32)
        centre = self.turned.mean(0)
        x, y = steps + origin[0] - centre[0], steps[:, None] + origin[1] - centre[1]
        walls = np.diff(self.turned[:3], axis=0)
        lengths = np.hypot(*walls.T).clip(1e-6)
        depths = [n / 2 - np.abs(x * dx + y * dy) / n for (dx, dy), n in zip(walls, lengths, strict=True)]
        return (np.minimum(*depths) / 2).clip(-HINT, HINT).astype(np.float32)

    def tokens(self, sam1: bool) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Points, (n, 2), and their labels, (n,). SAM 2 always takes a padding token; SAM 1 only without a box."""
        rows = [(x, y, Label.INCLUDE if included else Label.EXCLUDE) for x, y, included in self.clicks]
        if self.box is not None:
            # A click beyond the box is on the building, not at its edge, so that side gets a quarter more room.
            room = np.tile(self.anchor[2:] - self.anchor[:2], 2) / 4
            x0, y0, x1, y1 = self.anchor + room * np.sign(self.anchor - self.box)
            rows += [(x0, y0, Label.TOP_LEFT), (x1, y1, Label.BOTTOM_RIGHT)]
        if self.box is None or not sam1:
            rows.append((0, 0, Label.PADDING))
        table = np.array(rows, np.float32)
        return table[:, :2], table[:, 2].astype(np.int64)

    def window(self, cells: int, min_side: int = 0, tight: bool = False) -> tuple[int, int, int]:
        """Column, row and side, in cells, of the square to decode, in features that are `cells` across.

        A decoder that was trained on windows does as well on a `tight` one, unless a click may enlarge the outline.
        """
        low, high = self.extent.reshape(2, 2) / CELL
        size = float((high - low).max())
        margin = max(1.25, size / 8) if tight and not len(self.clicks) else max(2.0, size / 4)
        needed = max(size + 2 * margin, min_side)
        side = min(cells, next((side for side in WINDOW_SIDES if side >= needed), cells))
        column, row = np.clip(np.round((low + high - side) / 2), 0, cells - side).astype(int)
        return int(column), int(row), side
