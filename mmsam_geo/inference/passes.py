"""The network's fusing and decoding passes on arrays. Scenes and plain images both go through these."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from mmsam_geo.inference.strips import run_on_data
from mmsam_geo.inference.subgraphs import Levels, Runtime, Subgraph
from mmsam_geo.models.decoding import batches
from mmsam_geo.models.prompting import CELL, LOGIT, Label, Prompt
from mmsam_geo.models.spec import ModelSpec


@dataclass(frozen=True)
class Decoded:
    """The decoder's answer to the prompt of this `index`, on that prompt's own window of the image."""

    index: int
    masks: NDArray[np.float32]
    """The logits of each candidate, (candidates, rows, columns)."""
    scores: NDArray[np.float32]
    to_pixels: Affine
    """From a logit's column and row, counted at the cells' corners, to pixels of the image."""


def share_seen(valid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """From 0 to 1, how much of each 4 px is valid. Sums of slices are several times as fast as a mean over axes."""
    rows = np.add.reduce([valid[start::LOGIT] for start in range(LOGIT)], dtype=np.float32)
    return np.add.reduce([rows[:, start::LOGIT] for start in range(LOGIT)]) / LOGIT**2


def fuse(
    runtime: Runtime,
    features: Mapping[str, Levels],
    valid: Mapping[str, NDArray[np.float32]],
    newest: Collection[str] = ("rgb",),
) -> tuple[Levels, dict[str, NDArray[np.float32]]]:
    """The fused levels, and each sensor's weight in each 16 px. `valid` is the share of each 4 px that it saw."""
    if len(features) < 2:
        alone = {sensor: np.ones(levels[-1].shape[2:], np.float32) for sensor, levels in features.items()}
        return next(iter(features.values()), []), alone
    shares = np.stack([valid[sensor] for sensor in features])[None]
    recency = np.array([[sensor in newest for sensor in features]], np.float32)
    inputs: list[NDArray] = [shares, recency, *(level for levels in features.values() for level in levels)]
    *levels, weights = run_on_data(runtime, Subgraph("fuse", tuple(features)), inputs, shares[0].any(0))
    return levels, dict(zip(features, weights[0], strict=True))


def decode(runtime: Runtime, spec: ModelSpec, levels: Levels, prompts: Sequence[Prompt]) -> Iterator[Decoded]:
    """One for each prompt, in no particular order. Prompts are in pixels of the image that gave the `levels`."""
    cells = levels[-1].shape[-1] if prompts else 0
    for batch in batches(prompts, cells, spec, runtime.decoded_together):
        windows = [np.concatenate(batch.cut([level] * len(batch.members), cells)) for level in levels]
        own = [prompts[index] if spec.refines else replace(prompts[index], turned=None) for index in batch.members]
        previous = np.stack([p.hint(origin, batch.side) for p, origin in zip(own, batch.origins, strict=True)])[:, None]
        corrected = np.array([len(prompt.clicks) > (prompt.box is None) for prompt in own])
        if spec.refines and corrected.any():
            # Clicks correct the mask that the box, or the first click, gives alone.
            points, labels = _uncorrected(own, spec.is_sam1)
            masks, _ = runtime.run(Subgraph("decode"), [*windows, points, labels, batch.origins, previous])
            first = masks.reshape(len(own), 1, -1, 2, masks.shape[-1] // 2, 2).mean((3, 5))
            previous = np.where(corrected[:, None, None, None], first, previous)
        results = runtime.run(Subgraph("decode"), [*windows, batch.points, batch.labels, batch.origins, previous])
        for index, (x, y), masks, scores in zip(batch.members, batch.origins.tolist(), *results, strict=True):
            step = batch.side * CELL / masks.shape[-1]
            yield Decoded(index, masks, scores, Affine(step, 0, x, 0, step, y))


def _uncorrected(prompts: Sequence[Prompt], sam1: bool) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The tokens of each prompt's box, or else of its first included click, padded to one length."""
    points, labels = np.zeros((len(prompts), 3 - sam1, 2), np.float32), np.zeros((len(prompts), 3 - sam1), np.int64)
    for row, prompt in enumerate(prompts):
        own_points, own_labels = prompt.tokens(sam1)
        kept = np.flatnonzero(own_labels == Label.INCLUDE)[:1] if prompt.box is None else own_labels >= Label.TOP_LEFT
        count = len(own_labels[kept])
        points[row, :count], labels[row, :count] = own_points[kept], own_labels[kept]
    return points, labels
