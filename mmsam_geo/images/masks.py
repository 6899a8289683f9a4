"""Boxes on a frame to masks."""

from collections.abc import Iterator, Sequence

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from PIL import Image

from mmsam_geo.frames.colours import false_colour, normalised
from mmsam_geo.frames.frame import Frame, Shape, fitted, fitted_boxes, to_square
from mmsam_geo.inference.passes import decode, fuse, share_seen
from mmsam_geo.inference.runtime import open_runtime
from mmsam_geo.inference.subgraphs import Levels, Subgraph
from mmsam_geo.models.prompting import Prompt
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.pixels import Pixels

STOCK_MODEL = "sam2.1-tiny"
"""The default for plain images, since the shipped models know only buildings from above."""
BATCH = 8
"""Boxes to decode at once on a GPU. One box's window may be the whole image, so all at once could take gigabytes."""

Found = tuple[int, NDArray[np.bool_], float]
"""A box's index, its mask at the frame's size, and its score."""


class Masker:
    """A model, and the side to which it scales a frame."""

    def __init__(self, spec: ModelSpec, side: int) -> None:
        self.spec, self.side, self._runtime = spec, side, open_runtime(spec)

    def taken(self, frame: Frame) -> list[str]:
        """The frame's sensors that the model has an encoder for."""
        bands = {"rgb": 3} | {sensor: adapter.bands for sensor, adapter in self.spec.adapters.items()}
        return [sensor for sensor, pixels in frame.pixels.items() if bands.get(sensor) == len(pixels.values)]

    def as_colour(self, frame: Frame, sensor: str) -> Levels:
        """The features of one sensor's false colour, through RGB's encoder."""
        return self._encode("rgb", self._square(frame, false_colour(frame, sensor)))

    def fused(self, frame: Frame, subsets: Sequence[Sequence[str]]) -> list[Levels]:
        """The features of each subset of the sensors. A sensor is encoded once."""
        squares = {sensor: self._square(frame, normalised(frame, sensor)) for sensor in set().union(*subsets)}
        features = {sensor: self._encode(sensor, square) for sensor, square in squares.items()}
        valid = {sensor: share_seen(square.valid) for sensor, square in squares.items()}
        return [fuse(self._runtime, {sensor: features[sensor] for sensor in subset}, valid)[0] for subset in subsets]

    def masks(self, frame: Frame, levels: Levels) -> Iterator[Found]:
        """One for each box, in no particular order."""
        prompts = [Prompt(box) for box in fitted_boxes(frame, self.side)]
        to_frame = Affine.scale(*np.divide(frame.shape, fitted(frame.shape, self.side))[::-1])
        for start in range(0, len(prompts), BATCH):
            for found in decode(self._runtime, self.spec, levels, prompts[start : start + BATCH]):
                mask = _pasted(found.masks[0], to_frame @ found.to_pixels, frame.shape)
                yield start + found.index, mask, float(found.scores[0].clip(0, 1))

    def _square(self, frame: Frame, pixels: Pixels) -> Pixels:
        return to_square(pixels, fitted(frame.shape, self.side), self.side)

    def _encode(self, encoder: str, square: Pixels) -> Levels:
        return self._runtime.run(Subgraph("encode", (encoder,), self.side), [square.values[None]])


def _pasted(logits: NDArray[np.float32], to_frame: Affine, shape: Shape) -> NDArray[np.bool_]:
    """A mask of the frame's shape, from the logits of a square window of it."""
    side, mask = len(logits), np.zeros(shape, bool)
    corners = np.round([to_frame @ (0, 0), to_frame @ (side, side)]).clip(0, shape[::-1]).astype(int)
    (left, top), (right, bottom) = corners.tolist()
    if right > left and bottom > top:
        x0, y0, x1, y1 = np.clip([*(~to_frame @ (left, top)), *(~to_frame @ (right, bottom))], 0, side)
        window = Image.fromarray(logits).resize(
            (right - left, bottom - top), Image.Resampling.BILINEAR, (x0, y0, x1, y1)
        )
        mask[top:bottom, left:right] = np.asarray(window) > 0
    return mask
