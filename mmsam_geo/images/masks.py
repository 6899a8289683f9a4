"""Boxes on a frame to masks, in torch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from mmsam_geo.frames.colours import false_colour
from mmsam_geo.frames.frame import Frame
from mmsam_geo.models.backbone import Levels
from mmsam_geo.models.devices import mixed_precision, pick_device
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, Prompt
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.training.datasets.frames import fitted, fitted_boxes, to_sample, to_square
from mmsam_geo.training.forward import decode, enlarge, fuse
from mmsam_geo.training.samples import whole

BATCH = 8
OUTSIDE = -32.0
"""The logit beyond a box's window."""

Found = tuple[int, NDArray[np.bool_], float]
"""A box's index, its mask at the frame's size, and its score."""


class Masker:
    """A model, and the side to which it scales a frame."""

    def __init__(self, spec: ModelSpec, side: int) -> None:
        self.network, self.side = Network(spec).to(pick_device()), side

    def taken(self, frame: Frame) -> list[str]:
        """The frame's sensors that the model has an encoder for."""
        return [sensor for sensor, pixels in frame.pixels.items() if self.network.takes(sensor, len(pixels.values))]

    def as_colour(self, frame: Frame, sensor: str) -> Levels:
        image, _ = to_square(false_colour(frame, sensor), fitted(frame.shape, self.side), self.side)
        with torch.no_grad(), mixed_precision(self.network.device):
            return self.network.encoder("rgb")(image[None].to(self.network.device))

    def fused(self, frame: Frame, subsets: Sequence[Sequence[str]]) -> list[Levels]:
        """The features of each subset of the sensors. A sensor is encoded once."""
        views = whole(to_sample(frame, self.side)).to(self.network.device)
        with torch.no_grad(), mixed_precision(self.network.device):
            features = {sensor: self.network.encoder(sensor)(views.images[sensor]) for sensor in set().union(*subsets)}
            return [fuse(self.network, features, views, subset) for subset in subsets]

    def masks(self, frame: Frame, levels: Levels) -> Iterator[Found]:
        """One for each box, in no particular order."""
        prompts = [Prompt(box) for box in fitted_boxes(frame, self.side)]
        height, width = fitted(frame.shape, self.side)
        with torch.no_grad(), mixed_precision(self.network.device):
            decoded = list(decode(self.network, levels, prompts, most=BATCH))
        for batch, logits, scores in decoded:
            squares = torch.full((len(logits), self.side, self.side), OUTSIDE, device=logits.device)
            windows = batch.cut(list(squares), self.side // CELL)
            for row, own in enumerate(enlarge(logits[:, 0])):
                windows[row].copy_(own)
                full = functional.interpolate(squares[None, None, row, :height, :width], frame.shape, mode="bilinear")
                yield batch.members[row], (full[0, 0] > 0).cpu().numpy(), float(scores[row, 0].clamp(0, 1))
