"""What a run ends with: a short table and a picture."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmsam_geo.training.samples import TrainingData
from mmsam_geo.training.trainer import Result

OUTLINE = (255, 224, 0)
PANEL = 512


def summary(result: Result) -> str:
    truth = "your masks" if result.has_masks else "the starting model's zoomed-in outlines"
    before, after = result.before.scores, result.after.scores
    width = max(map(len, ["sensors", *after]))
    lines = [
        f"Scores on {buildings(result)} held-out buildings, against {truth}:",
        f"  {'sensors':{width}}  before  after    gain",
    ]
    for name, score in after.items():
        start, gain = (f"{before[name]:.1f}", f"{score - before[name]:+.1f}") if name in before else ("-", "")
        margin = f" ± {result.margin(name):.1f}" if name in result.before.ious else ""
        lines.append(f"  {name:{width}}  {start:>6}  {score:5.1f}  {gain:>6}{margin}")
    lines.append("With boxes a score is the mean IoU, and its gain lies within the ± 19 times in 20.")
    lines.append("Steps: " + ", ".join(f"{phase} {count}" for phase, count in result.steps.items()))
    return "\n".join(lines)


def buildings(result: Result) -> int:
    """How many held-out buildings were scored."""
    return max(map(len, result.after.ious.values()))


def panels(result: Result, data: TrainingData) -> dict[str, Image.Image]:
    """Each sensor before and after training, and their fusion, on a piece of the held-out ground."""
    sample = result.example
    centre = np.median(sample.boxes.reshape(-1, 2), 0)
    x, y = np.clip(centre - PANEL / 2, 0, max(0, sample.side - PANEL)).astype(int)
    crop = (..., slice(y, y + PANEL), slice(x, x + PANEL))
    pictures = {}
    for name in result.after.example:
        shown = name.split("+")[0]
        image = torch.einsum("cb,bhw->chw", data.false_colour[shown], sample.images[shown][crop].float())
        for moment, assessment in (("before", result.before), ("after", result.after)):
            pictures[f"{name}, {moment}"] = _outlined(image, assessment.example[name][crop])
    return pictures


def _outlined(image: Tensor, ids: Tensor) -> Image.Image:
    pixels = (image.clamp(0, 1) * 255).byte().permute(1, 2, 0).numpy()
    edges = torch.stack([ids != ids.roll(shift, axis) for axis in (0, 1) for shift in (-1, 1)]).any(0)
    pixels[edges.numpy()] = OUTLINE
    return Image.fromarray(pixels)
