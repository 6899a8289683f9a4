"""Prompts as people give them, drawn from the labelled objects in a crop."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmsam_geo.models.prompting import Prompt

MIN_PIXELS = 40
LOOSENESS = (-0.06, 0.24)
"""How far a dragged side may lie outside the building, as a share of its size."""
LOOSE_SHARE, CLICK_SHARE = 0.45, 0.08


def object_boxes(ids: NDArray[np.int16]) -> dict[int, NDArray[np.float64]]:
    """The bounds of each object that is large enough to outline."""
    spans = enumerate(ndimage.find_objects(ids.clip(0)), 1)
    return {
        number: np.array([span[1].start, span[0].start, span[1].stop, span[0].stop], np.float64)
        for number, span in spans
        if span and (ids[span] == number).sum() >= MIN_PIXELS
    }


def draw_prompts(
    ids: NDArray[np.int16], most: int, casual: float, corrected: bool, rng: np.random.Generator
) -> list[tuple[int, Prompt]]:
    """Up to `most` prompts, each with its object's id. Objects that the crop cuts are used only if no other is.

    `casual`, from 0 to 1, scales how many are loose boxes and clicks rather than exact boxes. A `corrected` box
    comes with a click.
    """
    boxes = object_boxes(ids)
    numbers = [n for n, box in boxes.items() if box.min() > 0 and box.max() < len(ids)] or list(boxes)
    chosen = rng.permutation(numbers * 2 if 2 * len(numbers) <= most else numbers)[:most]
    return [(int(number), _prompt(boxes[number], ids, number, casual, corrected, rng)) for number in chosen]


def _prompt(
    box: NDArray[np.float64],
    ids: NDArray[np.int16],
    number: int,
    casual: float,
    corrected: bool,
    rng: np.random.Generator,
) -> Prompt:
    if rng.random() < casual * LOOSE_SHARE:
        box = box + rng.uniform(*LOOSENESS, 4) * np.tile(box[2:] - box[:2], 2) * [-1, -1, 1, 1]
    if rng.random() < casual * CLICK_SHARE:
        row, column = rng.choice(np.argwhere(ids == number))
        return Prompt(None, np.array([[column, row, 1.0]]))
    if not corrected:
        return Prompt(box)
    column, row = rng.uniform(box[:2], box[2:]).clip(0, len(ids) - 1).astype(int)
    return Prompt(box, np.array([[column, row, float(ids[row, column] == number)]]))
