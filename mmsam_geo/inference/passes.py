"""The network's fusing and decoding passes on arrays. Scenes and plain images both go through these."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from mmsam_geo.inference.subgraphs import Runtime, Subgraph
from mmsam_geo.models.decoding import batches
from mmsam_geo.models.prompting import CELL, Prompt
from mmsam_geo.models.spec import ModelSpec

Levels = list[NDArray[np.float16]]
"""Feature maps, (1, channels, side, side), from fine to coarse. The last has one cell per 16 px."""


@dataclass(frozen=True)
class Decoded:
    """The decoder's answer to the prompt of this `index`, on that prompt's own window of the image."""

    index: int
    masks: NDArray[np.float32]
    """The logits of each candidate, (candidates, rows, columns)."""
    scores: NDArray[np.float32]
    to_pixels: Affine
    """From a logit's column and row, counted at the cells' corners, to pixels of the image."""


def fuse(
    runtime: Runtime, features: Mapping[str, Levels], valid: Mapping[str, NDArray[np.float32]]
) -> tuple[Levels, dict[str, NDArray[np.float32]]]:
    """The fused levels, and each sensor's weight in each 16 px. `valid` is the share of each 4 px that it saw."""
    if len(features) < 2:
        alone = {sensor: np.ones(levels[-1].shape[2:], np.float32) for sensor, levels in features.items()}
        return next(iter(features.values()), []), alone
    shares = np.stack([valid[sensor] for sensor in features])[None]
    inputs = [shares, *(level for levels in features.values() for level in levels)]
    *levels, weights = runtime.run(Subgraph("fuse", tuple(features)), inputs)
    return levels, dict(zip(features, weights[0], strict=True))


def decode(runtime: Runtime, spec: ModelSpec, levels: Levels, prompts: Sequence[Prompt]) -> Iterator[Decoded]:
    """One for each prompt, in no particular order. Prompts are in pixels of the image that gave the `levels`."""
    cells = levels[-1].shape[-1] if prompts else 0
    for batch in batches(prompts, cells, spec.is_sam1, runtime.decoded_together):
        windows = [np.concatenate(batch.cut([level] * len(batch.members), cells)) for level in levels]
        results = runtime.run(Subgraph("decode"), [*windows, batch.points, batch.labels, batch.origins])
        for index, (x, y), masks, scores in zip(batch.members, batch.origins.tolist(), *results, strict=True):
            step = batch.side * CELL / masks.shape[-1]
            yield Decoded(index, masks, scores, Affine(step, 0, x, 0, step, y))
