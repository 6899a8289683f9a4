"""A click is always obeyed. The decoder mostly sees to that, and these edits do where it has not."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

CLEARANCE = 2.5
"""Logits between a click and the outline that is moved past it."""


def obeying(logits: NDArray[np.float32], clicks: NDArray[np.float64]) -> NDArray[np.float32]:
    """Logits that are positive at every included click and negative at every excluded one.

    `clicks` is (n, 3): the column and the row in cells of the logits, and 1 to include or 0 to exclude.
    """
    places = np.indices(logits.shape)[::-1].transpose(1, 2, 0) + 0.5
    within = clicks[((clicks[:, :2] >= 0) & (clicks[:, :2] < logits.shape[::-1])).all(1)]
    for x, y, included in within[within[:, 2].argsort(kind="stable")]:
        if included and not _is_on_main_part(logits, x, y):
            logits = np.maximum(logits, _bridge(logits > 0, places, np.array([x, y])))
        elif not included and _at(logits, x, y) > -0.5 and (logits > 0).any():
            logits = np.minimum(logits, _cut(logits > 0, places, np.array([x, y])))
    for x, y, included in within:  # One click's edit may have reached another click.
        if (_at(logits, x, y) > 0) != bool(included):
            disc = CLEARANCE - np.linalg.norm(places - [x, y], axis=-1)
            logits = np.maximum(logits, disc) if included else np.minimum(logits, -disc)
    return logits.astype(np.float32)


def _at(values: NDArray, x: float, y: float) -> float:
    return float(ndimage.map_coordinates(values, [[y - 0.5], [x - 0.5]], order=1, mode="nearest")[0])


def _main_part(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    parts, count = ndimage.label(mask)
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else mask


def _is_on_main_part(logits: NDArray[np.float32], x: float, y: float) -> bool:
    """A second building that the click has added counts too, but a speck, which tracing would drop, does not."""
    parts, _ = ndimage.label(logits > 0)
    own = parts == parts[int(y), int(x)]
    return _at(logits, x, y) > 0.5 and logits[int(y), int(x)] > 0 and own.sum() > 0.2 * _main_part(logits > 0).sum()


def _bridge(mask: NDArray[np.bool_], places: NDArray, click: NDArray) -> NDArray:
    """Positive along a band from the click to the nearest part of the roof."""
    roof = places[_main_part(mask)]
    way = roof[np.linalg.norm(roof - click, axis=1).argmin()] - click if len(roof) else np.zeros(2)
    along = ((places - click) @ way / max(way @ way, 1e-6)).clip(0, 1)
    return max(CLEARANCE, np.hypot(*way) / 2) - np.linalg.norm(places - click - along[..., None] * way, axis=-1)


def _cut(mask: NDArray[np.bool_], places: NDArray, click: NDArray) -> NDArray:
    """Negative beyond a straight wall, placed as if the click were in the middle of what must go.

    A click in the middle of the roof opens a courtyard.
    """
    depth = _at(ndimage.distance_transform_edt(np.pad(mask, 1)), *(click + 1))
    outwards = click - places[mask].mean(0)
    distance = float(np.hypot(*outwards))
    if distance < depth / 2 + 1:
        return np.linalg.norm(places - click, axis=-1) - max(CLEARANCE, depth / 3)
    return -((places - click) @ outwards / distance + min(depth + 1, distance))
