"""Prompts as people and the detector give them, drawn from the labelled objects in a crop."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmsam_geo.models.prompting import Prompt

MIN_PIXELS = 40
LOOSENESS = (-0.06, 0.24)
"""How far a dragged side may lie outside the building, as a share of its size."""
BOX_STYLES = {"exact": 0.33, "dragged": 0.4, "padded": 0.12, "detected": 0.15}
CLICK_SHARE, PAIR_SHARE, TURNED_SHARE, EMPTY_SHARE = 0.06, 0.35, 0.14, 0.08
NEIGHBOUR_GAP = 5
"""Pixels between two buildings that one box may take for one."""


@dataclass(frozen=True)
class PromptTarget:
    """A prompt, and the id of the object that is its answer. The id is 0 for a box on empty ground."""

    prompt: Prompt
    number: int
    neighbour: int = 0
    """Another object that the box holds too, until a click excludes it."""


def object_boxes(ids: NDArray[np.int16]) -> dict[int, NDArray[np.float64]]:
    """The bounds of each object that is large enough to outline."""
    spans = enumerate(ndimage.find_objects(ids.clip(0)), 1)
    return {
        number: np.array([span[1].start, span[0].start, span[1].stop, span[0].stop], np.float64)
        for number, span in spans
        if span and np.count_nonzero(ids[span] == number) >= MIN_PIXELS
    }


def walls(ids: NDArray[np.int16], box: NDArray[np.float64], number: int) -> tuple[NDArray[np.complex128], complex]:
    """The pixels of an object's outline as x + iy, and the direction of its smallest rectangle's long sides."""
    x0, y0, x1, y1 = box.astype(int)
    mask = ids[y0:y1, x0:x1] == number
    rows, columns = np.nonzero(mask & ~ndimage.binary_erosion(mask))
    outline = columns + x0 + 0.5 + 1j * (rows + y0 + 0.5)
    turns = np.exp(1j * np.radians(np.arange(0, 180, 2)))
    tried = outline / turns[:, None]
    lengths, widths = np.ptp(tried.real, axis=1), np.ptp(tried.imag, axis=1)
    return outline, turns[np.where(lengths >= widths, lengths * widths, np.inf).argmin()]


def draw_prompts(ids: NDArray[np.int16], count: int, tuning: bool, rng: np.random.Generator) -> list[PromptTarget]:
    """Up to `count` prompts. Objects that the crop cuts are used only if no other is.

    `tuning` says that the decoder is tuned, and so takes clicks, pairs, turned boxes and empty ground.
    """
    boxes = object_boxes(ids)
    numbers = [n for n, box in boxes.items() if box.min() > 0 and box.max() < len(ids)] or list(boxes)
    targets = []
    for number in rng.permutation(numbers * 2 if 2 * len(numbers) <= count else numbers)[:count].tolist():
        box, chance = boxes[number], rng.random() if tuning else 1.0
        if chance < CLICK_SHARE:
            x0, y0, x1, y1 = box.astype(int)
            row, column = rng.choice(np.argwhere(ids[y0:y1, x0:x1] == number))
            reach = 0.7 * (box[2:] - box[:2]).max() + 16
            targets.append(PromptTarget(Prompt(None, np.array([[x0 + column, y0 + row, 1.0]]), reach), number))
        elif chance < CLICK_SHARE + PAIR_SHARE and (other := _neighbour(ids, boxes, number, rng)):
            both = np.r_[np.minimum(box, boxes[other])[:2], np.maximum(box, boxes[other])[2:]]
            targets.append(PromptTarget(Prompt(_drawn(both, rng)), number, other))
        elif tuning and chance > 1 - TURNED_SHARE:
            corners = _turned_box(ids, box, number, rng)
            targets.append(PromptTarget(Prompt(np.r_[corners.min(0), corners.max(0)], turned=corners), number))
        else:
            # SAM's own decoder cannot tell a loose box from an exact one, and an adapter would learn to shrink both.
            targets.append(PromptTarget(Prompt(_drawn(box, rng) if tuning or rng.random() < 0.3 else box), number))
    if tuning and rng.random() < EMPTY_SHARE * count:
        size = rng.uniform(16, 70, 2)
        x0, y0, x1, y1 = box = np.r_[corner := rng.uniform(0, len(ids) - size), corner + size].round().astype(int)
        if not ids[y0:y1, x0:x1].any():
            targets.append(PromptTarget(Prompt(box.astype(float)), 0))
    return targets


def _drawn(box: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    size = np.tile(box[2:] - box[:2], 2)
    match rng.choice(list(BOX_STYLES), p=list(BOX_STYLES.values())):
        case "dragged":
            margins = rng.uniform(*LOOSENESS, 4) * size
        case "padded":
            margins = rng.uniform(1, 9) * rng.uniform(0.5, 1.2, 4)
        case "detected":
            margins = rng.normal(0.5, 2.5, 4).clip(-size / 5)
        case _:
            margins = rng.uniform(0, 0.6, 4)  # The bounds of a polygon lie a little outside those of its pixels.
    return box + margins * [-1, -1, 1, 1]


def _turned_box(
    ids: NDArray[np.int16], box: NDArray[np.float64], number: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """The corners of a box that is dragged along the building's walls."""
    outline, turn = walls(ids, box, number)
    turn *= np.exp(1j * rng.normal(0, 0.03))
    upright = outline / turn
    bounds = np.array([upright.real.min(), upright.imag.min(), upright.real.max(), upright.imag.max()])
    left, top, right, bottom = _drawn(bounds + np.array([-0.5, -0.5, 0.5, 0.5]), rng)
    corners = (np.array([left, right, right, left]) + 1j * np.array([top, top, bottom, bottom])) * turn
    return np.c_[corners.real, corners.imag]


def _neighbour(
    ids: NDArray[np.int16], boxes: dict[int, NDArray[np.float64]], number: int, rng: np.random.Generator
) -> int:
    """An object that touches this one or nearly does, or 0."""
    x0, y0, x1, y1 = (boxes[number] + np.array([-1, -1, 1, 1]) * NEIGHBOUR_GAP).clip(0).astype(int)
    near = ids[y0:y1, x0:x1]
    touching = near[ndimage.maximum_filter(near == number, 2 * NEIGHBOUR_GAP + 1)]
    others = [other for other in np.unique(touching).tolist() if other != number and other in boxes]
    return int(rng.choice(others)) if others else 0
