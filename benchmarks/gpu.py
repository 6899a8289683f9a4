"""The model on a GPU, beside stock SAM 2.1 in float32:  gpu.py IMAGE BOXES.txt

IMAGE is a PNG or JPEG, and BOXES has a line of x0 y0 x1 y1 in pixels for each building. No GIS library is needed, so
this times the way from pixels in memory to each box's mask, without reading, tracing, shaping or writing.
The first pass includes CUDA's planning of each shape. Loading the models is left out.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from stock import SIDE, plan
from torch.nn import functional
from transformers import Sam2Model

from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.inference.torch_runtime import TorchRuntime
from mmsam_geo.models.adapter import RGB_MEAN, RGB_STD
from mmsam_geo.models.decoding import batches
from mmsam_geo.models.devices import pick_device
from mmsam_geo.models.prompting import CELL, Prompt
from mmsam_geo.models.spec import find_model
from mmsam_geo.models.stock import fetch

SPEC, TILE = find_model(None), 896


def window(image, x, y, side, size):
    """(1, 3, size, size) in 0..1."""
    square = image.crop((x, y, x + side, y + side)).resize((size, size))
    return np.ascontiguousarray(np.asarray(square).transpose(2, 0, 1))[None] / np.float32(255)


@torch.inference_mode()
def stock_areas(model, image, boxes):
    """Each mask's area in pixels, by the loop of stock.py."""
    areas, (mean, std) = np.zeros(len(boxes)), torch.tensor([RGB_MEAN, RGB_STD], device=model.device)[..., None, None]
    for (x, y), side, held in plan(boxes, np.array(image.size)):
        features = model.get_image_embeddings((torch.from_numpy(window(image, x, y, side, SIDE)).to(mean) - mean) / std)
        prompts = torch.from_numpy((boxes[held] - (x, y, x, y)) * SIDE / side).to(mean)[None]
        for start in range(0, len(held), 4):
            output = model(image_embeddings=features, input_boxes=prompts[:, start : start + 4], multimask_output=False)
            masks = (functional.interpolate(output.pred_masks[0], (side, side), mode="bilinear") > 0).cpu().numpy()
            areas[held[start : start + 4]] = [np.count_nonzero(mask) for mask in masks]
    return areas


def our_areas(runtime, image, boxes):
    """The same, with as many tiles in hand as a job has."""
    areas, cells = np.zeros(len(boxes)), TILE // CELL

    def outline(tile):
        (x, y), side, held = tile
        levels = runtime.run(Subgraph("encode", ("rgb",), TILE), [window(image, x, y, side, TILE)])
        for batch in batches([Prompt(box).within(x, y, side / TILE) for box in boxes[held]], cells, SPEC):
            windows = [np.concatenate(batch.cut([level] * len(batch.members), cells)) for level in levels]
            previous = np.zeros((len(batch.members), 1, 4 * batch.side, 4 * batch.side), np.float32)
            logits, _ = runtime.run(Subgraph("decode"), [*windows, batch.points, batch.labels, batch.origins, previous])
            areas[np.array(held)[batch.members]] = (logits[:, 0] > 0).mean((1, 2)) * (batch.side * side / cells) ** 2

    with ThreadPoolExecutor(runtime.tiles_in_hand) as pool:
        list(pool.map(outline, plan(boxes, np.array(image.size), TILE)))
    return areas


def timed(method, *arguments):
    start = time.perf_counter()
    return method(*arguments), time.perf_counter() - start


if __name__ == "__main__":
    image, boxes, device = Image.open(sys.argv[1]).convert("RGB"), np.loadtxt(sys.argv[2], ndmin=2), pick_device()
    runtime, model = TorchRuntime(SPEC, device), Sam2Model.from_pretrained(fetch("sam2.1-tiny")).to(device)
    stock_areas(model, image, boxes[:1])  # starts the device's libraries for both
    print(torch.cuda.get_device_name() if device.type == "cuda" else device, image.size, f"{len(boxes)} boxes")
    print("| pass | stock, s | mmsam_geo, s | times stock | median area against stock's |\n|---|---|---|---|---|")
    for name in ("first", "second"):
        (ours, fast), (theirs, slow) = timed(our_areas, runtime, image, boxes), timed(stock_areas, model, image, boxes)
        ratio = np.median(ours / np.maximum(theirs, 1))
        print(f"| {name} | {slow:.2f} | {fast:.2f} | {slow / fast:.1f} | {ratio:.2f} |", flush=True)
