"""The paper's Tables 3 and 4, on a data set's test split."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.evaluation.layers import subsets
from mmsam_geo.frames.dataset import Dataset
from mmsam_geo.frames.frame import SIDE, UNLABELLED, Frame, Truth
from mmsam_geo.images.masks import STOCK_MODEL, Found, Masker
from mmsam_geo.inference.subgraphs import Levels
from mmsam_geo.models.spec import find_model
from mmsam_geo.progress import progress

TOTAL = "total"


@dataclass(frozen=True)
class Row:
    model: str
    """SAM is the stock backbone, and MM-SAM the trained model."""
    sensors: str
    iou: dict[str, float]
    """In percent, for the whole test split and for each of its groups: the mean over the classes that occur there."""
    classes: dict[str, float]
    """Each class's IoU, pooled over the whole test split."""


def evaluate_dataset(dataset: Dataset, model: str | os.PathLike[str] | None = None, side: int = SIDE) -> list[Row]:
    """Score stock SAM on each sensor, then the model on each subset, with a box round each labelled object.

    Args:
        dataset: A data set with labels, whose test split is scored.
        model: A model's name or folder. By default stock SAM 2.1 tiny.
        side: Pixels to scale each image's longer side to.
    """
    spec, entries = find_model(model or STOCK_MODEL), dataset.entries("test")
    trained = Masker(spec, side)
    stock = Masker(find_model(spec.backbone), side) if spec.tuned_decoder or "rgb" in spec.adapters else trained
    counts: dict[tuple[str, str], dict[str, NDArray[np.float64]]] = defaultdict(dict)
    with progress("Scoring", len(entries), "images") as advance:
        for entry in entries:
            frame = entry.read()
            if frame.truth is None or frame.truth.classes.max() > len(dataset.classes):
                raise InputError(f"{entry.name}: needs labels from 0 to {len(dataset.classes)}. Check its label file.")
            for row, masker, levels in _features(frame, stock, trained):
                found = masker.masks(frame, levels) if levels else iter(())
                pixels = count_pixels(frame.truth, found, len(dataset.classes))
                for group in filter(None, (TOTAL, entry.group)):
                    counts[row][group] = counts[row].get(group, 0) + pixels
            advance()
    if not any(groups[TOTAL][2].any() for groups in counts.values()):
        raise InputError(f"{dataset.label}: the test split has no labelled object. Check its label files.")
    return [_row(*row, groups, dataset.classes) for row, groups in counts.items()]


def _features(frame: Frame, stock: Masker, trained: Masker) -> Iterator[tuple[tuple[str, str], Masker, Levels]]:
    """A frame with no boxes is not encoded."""
    for sensor in frame.pixels:
        levels = stock.as_colour(frame, sensor) if len(frame.boxes) else []
        yield ("SAM", sensor if sensor == "rgb" else f"{sensor}*"), stock, levels
    chosen = [subset for subset in subsets(trained.taken(frame)) if subset != ("rgb",) or trained is not stock]
    features = trained.fused(frame, chosen) if len(frame.boxes) else [[] for _ in chosen]
    for subset, levels in zip(chosen, features, strict=True):
        yield ("MM-SAM", "+".join(subset)), trained, levels


def count_pixels(truth: Truth, masks: Iterator[Found], classes: int) -> NDArray:
    """(3, classes): the intersection, the union and the truth. A class's prediction is all of its boxes' masks."""
    found = {kind: np.zeros(truth.classes.shape, bool) for kind in np.unique(truth.classes) if kind > 0}
    for index, mask, _ in masks:
        found.setdefault(truth.kinds[index], np.zeros_like(mask))[mask & (truth.classes != UNLABELLED)] = True
    counts = np.zeros((3, classes))
    for kind, mask in found.items():
        target = truth.classes == kind
        counts[:, kind - 1] = [np.count_nonzero(part) for part in (mask & target, mask | target, target)]
    return counts


def _row(model: str, sensors: str, groups: dict[str, NDArray[np.float64]], names: Sequence[str]) -> Row:
    by_class = {
        group: {name: 100 * shared / union for name, shared, union, size in zip(names, *counts, strict=True) if size}
        for group, counts in sorted(groups.items(), key=lambda item: (item[0] != TOTAL, item[0]))
    }
    means = {group: float(np.mean(list(scores.values()))) for group, scores in by_class.items() if scores}
    return Row(model, sensors, means, by_class[TOTAL])
