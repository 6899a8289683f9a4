"""One view, its boxes and its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels

SIDE = 1024
"""As in SAM, a frame's longer side is scaled to this."""
UNLABELLED = -1
MIN_PIXELS = 21
"""A smaller object gets no box, as in the authors' code."""

Shape = tuple[int, int]


@dataclass(frozen=True)
class Truth:
    classes: NDArray[np.int16]
    """(height, width): a class counting from 1, 0 for none, or UNLABELLED where a prediction does not count."""
    ids: NDArray[np.int32]
    """(height, width): i + 1 on the object of box i."""
    kinds: NDArray[np.int16]
    """The class of each box."""


@dataclass(frozen=True)
class Frame:
    pixels: dict[str, Pixels]
    """By sensor, RGB first: the same view, each at its own size. RGB is in 0..1, and the rest are as measured."""
    boxes: NDArray[np.float64]
    """(n, 4): x0, y0, x1, y1 in pixels of the first sensor."""
    truth: Truth | None = None
    colours: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By sensor, the bands to show as red, green and blue, where the data set names them."""

    @property
    def shape(self) -> Shape:
        return shape_of(self.pixels)


def shape_of(pixels: Mapping[str, Pixels]) -> Shape:
    height, width = next(iter(pixels.values())).valid.shape
    return height, width


def labelled(
    pixels: dict[str, Pixels],
    classes: NDArray[Any],
    instances: NDArray[Any] | None = None,
    known: NDArray[np.bool_] | None = None,
) -> Frame:
    """A frame with a box round each object: each instance of a class or, with no instances, each connected patch."""
    classes = nearest(classes, shape_of(pixels)).astype(np.int16)
    ids, kinds = np.zeros(classes.shape, np.int32), list[int]()
    for kind in np.unique(classes[classes > 0]):
        here = classes == kind
        parts = ndimage.label(here, np.ones((3, 3)))[0] if instances is None else instances
        _, numbers, sizes = np.unique(parts[here], return_inverse=True, return_counts=True)
        kept = sizes >= MIN_PIXELS
        ids[here] = np.where(kept, len(kinds) + np.cumsum(kept), 0)[numbers]
        kinds += [kind] * kept.sum()
    boxes = [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in ndimage.find_objects(ids)]
    if known is not None:
        classes[~known] = UNLABELLED
    return Frame(pixels, np.array(boxes, np.float64).reshape(-1, 4), Truth(classes, ids, np.array(kinds, np.int16)))


def nearest(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """A map of labels at another size."""
    rows, columns = (((np.arange(n) + 0.5) * old / n).astype(int) for n, old in zip(shape, array.shape, strict=True))
    return array[rows][:, columns]


def resized(pixels: Pixels, shape: Shape) -> Pixels:
    """At another size. Voids do not blend into their neighbours."""

    def smooth(band: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(Image.fromarray(band.astype(np.float32)).resize(shape[::-1], Image.Resampling.BILINEAR))

    share = smooth(pixels.valid)
    valid = share > 0.5
    return Pixels(np.stack([smooth(band) for band in pixels.values]) * (valid / share.clip(0.5)), valid)


def fitted(shape: Shape, side: int) -> Shape:
    """The shape whose longer side is `side`."""
    if side < 64 or side > SIDE or side % 32:
        raise InputError(f"{side}: not a side to work at. Give a multiple of 32, from 64 to {SIDE}.")
    return max(1, round(shape[0] * side / max(shape))), max(1, round(shape[1] * side / max(shape)))


def fitted_boxes(frame: Frame, side: int) -> NDArray[np.float64]:
    return frame.boxes * np.tile(np.divide(fitted(frame.shape, side), frame.shape)[::-1], 2)


def to_square(pixels: Pixels, shape: Shape, side: int) -> Pixels:
    """Resized to `shape`, in the top left corner of a void square."""
    pixels, padding = resized(pixels, shape), [(0, side - length) for length in shape]
    return Pixels(np.pad(pixels.values, [(0, 0), *padding]), np.pad(pixels.valid, padding))
