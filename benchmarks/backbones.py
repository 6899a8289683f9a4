"""Each stock SAM through this product and through its own library, on real buildings:  backbones.py DATA [NAME ...]

Both get the same 1024 px of an aerial photo and the same boxes, and both outlines are clipped to the box. The product
plans its own tiles, decodes on windows and runs in its default precision. It exits with 1 if it is over a point lower.
"""

import logging
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
import torch
from rasterio.features import shapes
from rasterio.windows import Window

import mmsam_geo
from mmsam_geo.models.stock import STOCK, fetch

WINDOW = Window(256, 0, 1024, 1024)


def library_masks(name, image, boxes):
    if name.startswith("sam-vit"):
        from segment_anything import SamPredictor

        from mmsam_geo.models.sam1 import build_sam1

        predictor = SamPredictor(build_sam1(fetch(name), name))
        predictor.set_image(image)
        return [predictor.predict(box=box, multimask_output=False)[0][0] for box in boxes]
    from transformers import Sam2ImageProcessor, Sam2Model, Sam2Processor

    model, processor = Sam2Model.from_pretrained(fetch(name)), Sam2Processor(Sam2ImageProcessor())
    inputs = processor(images=image, input_boxes=[boxes.tolist()], return_tensors="pt")
    logits = model(**inputs, multimask_output=False).pred_masks
    return processor.post_process_masks(logits, inputs["original_sizes"])[0][:, 0].numpy()


def mean_iou(outlines, truth):
    return 100 * np.mean(shapely.area(outlines & truth) / shapely.area(outlines | truth))


@torch.inference_mode()
def library_score(name, image, transform, truth):
    boxes = np.array([[*~transform @ (x0, y1), *~transform @ (x1, y0)] for x0, y0, x1, y1 in shapely.bounds(truth)])
    parts = (shapes(mask.astype("uint8"), mask, transform=transform) for mask in library_masks(name, image, boxes))
    outlines = np.array([shapely.MultiPolygon([shapely.geometry.shape(p) for p, _ in part]) for part in parts])
    return mean_iou(shapely.make_valid(outlines) & shapely.envelope(truth), truth)


def main():
    logging.disable(logging.WARNING)
    scene = Path(sys.argv[1]) / "scenes" / "beziers-centre"
    with rasterio.open(scene / "rgb.tif") as file:
        image, transform = np.moveaxis(file.read(window=WINDOW), 0, 2).copy(), file.window_transform(WINDOW)
        ground = shapely.box(*file.window_bounds(WINDOW))
    buildings = gpd.read_file(scene / "buildings.gpkg")
    buildings = buildings[buildings.within(ground)]
    truth, worst = np.array(buildings.geometry), 0
    print(f"Mean IoU of {len(truth)} buildings: the library's, then the product's")
    for name in sys.argv[2:] or STOCK:
        found = mmsam_geo.segment_tiles({"rgb": scene / "rgb.tif"}, buildings.envelope, model=name, raw_outlines=True)
        theirs, ours = library_score(name, image, transform, truth), mean_iou(np.array(found.geometry), truth)
        print(f"  {name:18} {theirs:5.1f} {ours:5.1f}", flush=True)
        worst = max(worst, theirs - ours)
    sys.exit(int(worst > 1))


if __name__ == "__main__":
    main()
