"""Roofs that run into ground where no sensor has data.

Wet slate and black membranes return no laser pulse, so a roof can be half void in LiDAR. The model outlines the half
that it sees, and is as sure of that as of a whole roof.
"""

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from mmsam_geo.models.prompting import LOGIT
from mmsam_geo.sources.terrain.filling import dilated

Mask = NDArray[np.bool_]

WITHIN_BOX = 0.9
"""A void can be part of the boxed roof only if this share of it is in the box. Water and collars run far beyond."""
MIN_GAP = 0.25
"""And only if it takes the outline this share of the way across the box, more than a loose box leaves empty."""
SURE = 4.0
"""The logit given to such a void."""


def across_voids(
    logits: NDArray[np.float32], tile_void: Mask, to_pixels: Affine, box: NDArray[np.float64] | None
) -> tuple[NDArray[np.float32], float]:
    """The logits with the roof's own voids filled, and a factor for its score, which is 1 if the roof was all seen.

    `tile_void` has a cell for each 4 px of the tile. `to_pixels` places the logits in the tile, and `box` is in pixels.
    """
    centres = np.arange(len(logits)) + 0.5
    columns, rows = ((centres * to_pixels.a + [[to_pixels.c], [to_pixels.f]]) // LOGIT).astype(int)
    void = tile_void[np.ix_(rows, columns)]
    if not void.any():
        return logits, 1.0
    in_box = np.full(void.shape, box is None)
    if box is not None:
        x0, y0, x1, y1 = np.round([*(~to_pixels @ tuple(box[:2])), *(~to_pixels @ tuple(box[2:]))]).clip(0).astype(int)
        in_box[y0:y1, x0:x1] = True
    if not (roof := (logits > 0) & in_box).any():
        return logits, 1.0
    if box is not None and (void & in_box).any():
        logits, roof = _filled(logits, roof, void, in_box)
    rim = dilated(roof, 2) & ~roof
    rim_seen = 1 - void[rim].mean() if rim.any() else 1
    # A roof cut in half has about 0.7 of its rim seen, and an IoU of 0.5. Roof that was inferred counts half.
    return logits, float(rim_seen**2 * (1 - void[roof].mean() / 2))


def _filled(logits: NDArray[np.float32], mask: Mask, void: Mask, in_box: Mask) -> tuple[NDArray[np.float32], Mask]:
    """The logits and the mask's largest part, each with the voids that belong to that roof."""
    from scipy import ndimage  # which takes as long to import as a tile takes to encode

    parts, _ = ndimage.label(mask)
    roof = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    patches, _ = ndimage.label(void)
    for number in np.unique(patches[ndimage.binary_dilation(roof, iterations=2) & void]):
        patch = patches == number
        whole = roof | (patch & in_box)
        if in_box[patch].mean() >= WITHIN_BOX and ((_span(whole) - _span(roof)) / _span(in_box)).max() >= MIN_GAP:
            roof = ndimage.binary_closing(whole, iterations=2) | whole
            logits = np.where(roof & (patch | (logits <= 0)), np.float32(SURE), logits)
    return logits, roof


def _span(mask: Mask) -> NDArray[np.intp]:
    return np.ptp(np.argwhere(mask), axis=0) + 1
