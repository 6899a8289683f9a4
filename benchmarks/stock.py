"""The baselines, as whole scripts:  stock.py sam2|samgeo RGB BOXES OUT.gpkg

Each runs its library as documented, in float32 at the image's own resolution, on as few 1024 px windows as a greedy
sweep finds. RGB is an 8-bit raster or a folder of them, and BOXES is in its CRS.
"""

import sys
from pathlib import Path

import numpy as np
import torch

SIDE, MARGIN = 1024, 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def plan(boxes, size, least=SIDE):
    """Yield each window's corner and side, and the boxes that it takes."""
    left = set(range(len(boxes)))
    for first in np.argsort(boxes[:, 1], kind="stable"):
        if first not in left:
            continue
        x0, y0, x1, y1 = boxes[first]
        side = int(max(least, max(x1 - x0, y1 - y0) + 2 * MARGIN + 2))
        corners = np.array([(x, y0 - MARGIN) for x in np.linspace(x1 + MARGIN - side, x0 - MARGIN, 16)])
        corners = corners.clip(0, np.maximum(0, size - side)).astype(int)
        held = [[i for i in left if (boxes[i, :2] >= at).all() and (boxes[i, 2:] <= at + side).all()] for at in corners]
        best = int(np.argmax(list(map(len, held))))
        left -= set(held[best])
        yield corners[best], side, held[best]


def sam2():
    from transformers import Sam2Model, Sam2Processor

    name = "facebook/sam2.1-hiera-tiny"
    model, processor = Sam2Model.from_pretrained(name).to(DEVICE), Sam2Processor.from_pretrained(name)

    def masks(image, boxes):
        inputs = processor(image, input_boxes=[boxes.tolist()], return_tensors="pt").to(DEVICE)
        features = model.get_image_embeddings(inputs.pixel_values)
        for start in range(0, len(boxes), 4):
            output = model(
                image_embeddings=features, input_boxes=inputs.input_boxes[:, start : start + 4], multimask_output=False
            )
            yield from (
                processor.post_process_masks(output.pred_masks, inputs.original_sizes)[0].squeeze(1).cpu().numpy()
            )

    return masks


def samgeo():
    """segment-geospatial with ViT-B, on the weights that mmsam_geo downloads."""
    from samgeo import SamGeo

    from mmsam_geo.cache import CacheEntry
    from mmsam_geo.models.sam1 import build_sam1
    from mmsam_geo.models.stock import fetch

    def convert(folder):
        torch.save(build_sam1(fetch("sam-vit-b"), "sam-vit-b").state_dict(), folder / "vit_b.pth")

    checkpoint = CacheEntry("benchmark", "vit-b", convert).read(lambda folder: folder / "vit_b.pth")
    model = SamGeo("vit_b", automatic=False, checkpoint=str(checkpoint))

    def masks(image, boxes):
        model.predictor.set_image(image)
        return (model.predictor.predict(box=box, multimask_output=False)[0][0] for box in boxes)

    return masks


@torch.inference_mode()
def main(method, rgb, boxes_path, output):
    # Imported here, because gpu.py takes `plan` to machines that have no GIS library.
    import geopandas as gpd
    import rasterio.features
    import rasterio.merge
    import shapely
    from affine import Affine

    masks = {"sam2": sam2, "samgeo": samgeo}[method]()
    bands, transform = rasterio.merge.merge(sorted(Path(rgb).glob("*.tif")) or [rgb], indexes=[1, 2, 3])
    image, size = bands.transpose(1, 2, 0), np.array(bands.shape[:0:-1])
    prompts = gpd.read_file(boxes_path)
    boxes = prompts.affine_transform((~transform).to_shapely()).bounds.to_numpy().clip(0, np.tile(size, 2))
    for (x, y), side, held in plan(boxes, size):
        window = np.ascontiguousarray(image[y : y + side, x : x + side])
        for index, mask in zip(held, masks(window, boxes[held] - (x, y, x, y)), strict=True):
            parts = rasterio.features.shapes(mask.view(np.uint8), mask, transform=transform @ Affine.translation(x, y))
            prompts.loc[index, "geometry"] = shapely.MultiPolygon([shapely.geometry.shape(part) for part, _ in parts])
    prompts.to_file(output, layer="buildings")


if __name__ == "__main__":
    main(*sys.argv[1:])
