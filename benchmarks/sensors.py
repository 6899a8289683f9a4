"""Train an adapter from stock SAM with no masks for each kind of sensor, and score it on ground that it has not seen.

python benchmarks/sensors.py DATA --steps 400 sar hsi mslidar real-sar real-samples
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import shapely
from PIL import Image
from scipy.io import loadmat

import mmsam_geo
from mmsam_geo.evaluation import evaluate
from mmsam_geo.evaluation.layers import subsets
from mmsam_geo.evaluation.tables import evaluate_dataset
from mmsam_geo.frames.dataset import Dataset, Entry
from mmsam_geo.frames.frame import Frame, labelled
from mmsam_geo.frames.pairs import list_pairs
from mmsam_geo.frames.pictures import from_array, read_picture
from mmsam_geo.images import ImageSegmenter
from mmsam_geo.images.masks import Masker
from mmsam_geo.inference.torch_runtime import TorchRuntime
from mmsam_geo.models.devices import pick_device
from mmsam_geo.models.spec import find_model
from mmsam_geo.synthetic import make_town
from mmsam_geo.teach import STOCK_MODEL, train_dataset

# By figure: the left edges of its panels, the top edges of the RGB, SAR and label rows, and the panels' side.
PANELS = {
    "DFC25_T1-min.png": ((10, 613, 1216, 1818, 2420), (6, 606, 1206), 583),
    "data_examples.png": ((5, 915, 1824, 2279, 3643), (281, 740, 1200), 434),
}
TEST_PANELS = (1, 3, 8)
FEW_STEPS, SMALL_SIDE, MAX_BOXES = 3, 448, 4


def synthetic(sensor, options, work):
    def town(seed):
        return make_town(work / f"town-{seed}", seed, options.size, ("rgb", sensor))

    towns, unseen = [town(seed) for seed in range(1, 1 + options.towns)], town(100)
    scenes, boxes = [town.sources for town in towns], [town.boxes for town in towns]
    print(mmsam_geo.train(scenes, work / "model", boxes, model=STOCK_MODEL, steps=options.steps).report)
    scores = {}
    for model in (STOCK_MODEL, work / "model"):
        scores |= evaluate(unseen.sources, unseen.buildings, unseen.boxes, model=model)
    print(f"Mean IoU of the {scores['rgb'].reference} buildings of another synthetic town (* is false colour):")
    for name, result in scores.items():
        print(f"  {name:12} {result.building_iou:5.1f}")


def real_sar(options, work):
    panels = []
    for name, (lefts, tops, side) in PANELS.items():
        figure = np.asarray(Image.open(options.data / "sensors" / "sar-oem-figures" / name).convert("RGB"))
        for left in lefts:
            rgb, sar, labels = (figure[top : top + side, left : left + side] for top in tops)
            pixels = {"rgb": from_array(rgb, "rgb"), "sar": from_array(sar[..., 1], "sar")}
            panels.append(labelled(pixels, (labels[..., 0] > 190) & (labels[..., 1] < 70) & (labels[..., 2] < 60)))
    test = [panels[number] for number in TEST_PANELS]
    dataset = in_memory([panel for number, panel in enumerate(panels) if number not in TEST_PANELS], test)
    print(train_dataset(dataset, work / "model", steps=options.steps, side=options.side).report)
    count = sum(len(panel.boxes) for panel in test)
    print(f"Pooled IoU of {count} buildings on {len(test)} held-out panels, against labels that a model made from RGB:")
    for row in evaluate_dataset(dataset, work / "model", options.side):
        print(f"  {row.model:7} {row.sensors:8} {row.iou['total']:5.1f}")
    masker = Masker(find_model(work / "model"), options.side)
    print("Mean IoU of each, which one large box cannot sway:")
    for sensors in subsets(masker.taken(test[0])):
        pairs = [
            (mask, panel.truth.ids == index + 1)
            for panel in test
            for index, mask, _ in masker.masks(panel, masker.fused(panel, [sensors])[0])
        ]
        print(f"  {'+'.join(sensors):16} {100 * np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs]):5.1f}")


def real_samples(options, work):
    """These are too small for a score: the same view is trained on, checked on and segmented."""
    folder = options.data / "sensors"
    for name, read in {"MUUFL": muufl, "NYU depth": nyu, "PST900 thermal": pst900, "KITTI": kitti}.items():
        frame = read(folder)
        frame = Frame(frame.pixels, frame.boxes[np.argsort(-shapely.area(shapely.box(*frame.boxes.T)))[:MAX_BOXES]])
        trained = train_dataset(in_memory([frame, frame], []), work / name, steps=FEW_STEPS, side=SMALL_SIDE)
        given = usable(frame.pixels, trained)
        masks = ImageSegmenter(trained.folder, SMALL_SIDE).segment_frame(Frame(given, frame.boxes)).masks
        print(f"  {name}: {masks.any((1, 2)).sum()} masks for {len(masks)} boxes, from {'+'.join(given)}")
    rotterdam(folder / "sar-rotterdam-sn6-coarse", work)


def usable(sensors, trained):
    """A few steps may not help. The model then has no adapter, and the last sensor runs alone as false colour."""
    return sensors if trained.improved else dict([list(sensors.items())[-1]])


def muufl(folder):
    content = loadmat(folder / "hsi-muufl-building" / "muffle_dataset_130_90.mat")
    cube = content["Y"]
    pixels = {"rgb": from_array(cube[..., [26, 16, 6]] / cube.max(), "rgb"), "hsi": from_array(cube, "hsi")}
    return labelled(pixels, content["label"][..., 0] > 0.5)


def nyu(folder):
    names = {"rgb": "000464.png", "depth": "depth_gt_000464.png"}
    classes = np.asarray(Image.open(folder / "depth-nyuv2" / "segm_gt_000464.png"), int)
    return labelled(pictures(folder / "depth-nyuv2", names), np.where(classes == 255, 0, classes + 1))


def pst900(folder):
    names = {"rgb": "utils_rgb_loader.png", "thermal": "utils_thermal_loader.png"}
    marked = np.asarray(Image.open(folder / "thermal-pst900" / "utils_label_vis.png")).any(-1)
    return labelled(pictures(folder / "thermal-pst900", names), marked)


def kitti(folder):
    folder = folder / "lidar-kitti" / "kitti"
    objects = pd.read_csv(folder / "label_2" / "000010.txt", sep=" ", header=None)
    images = {"rgb": folder / "image_2" / "000010.png", "scan": folder / "velodyne" / "000010.bin"}
    boxes = objects.loc[objects[0] != "DontCare", 4:7].to_numpy()
    return list_pairs(images, boxes, folder / "calib" / "000010.txt")[0].read()


def rotterdam(folder, work):
    """It has no labels, so the boxes are a lattice."""
    sources = {"rgb": folder / "rgb_unmasked.tif", "sar": folder / "sar_masked.tif"}
    scene = mmsam_geo.Scene.open(sources)
    west, south, east, north = scene.coverage.bounds
    xs, ys = np.meshgrid(np.linspace(west + 50, east - 150, 5), np.linspace(south + 50, north - 150, 4))
    boxes = list(shapely.box(xs, ys, xs + 100, ys + 100).ravel())
    trained = mmsam_geo.train(sources, work / "Rotterdam", boxes, model=STOCK_MODEL, steps=FEW_STEPS)
    found = mmsam_geo.segment_tiles(given := usable(sources, trained), boxes, model=trained.folder)
    print(f"  Rotterdam SAR: {found.geometry.notna().sum()} outlines for {len(boxes)} boxes, from {'+'.join(given)}")


def pictures(folder, names):
    return {sensor: read_picture(folder / name, sensor) for sensor, name in names.items()}


def in_memory(train, test):
    splits = {"train": train, "test": test}
    return Dataset("sample", ["object"], lambda split: [Entry(split, lambda f=frame: f) for frame in splits[split]])


CASES = {sensor: partial(synthetic, sensor) for sensor in ("sar", "hsi", "mslidar")}
CASES |= {"real-sar": real_sar, "real-samples": real_samples}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("cases", nargs="+", choices=list(CASES))
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--towns", type=int, default=3, help="synthetic towns to train on")
    parser.add_argument("--size", type=float, default=200, help="a town's side in metres")
    parser.add_argument("--side", type=int, default=1024, help="pixels to scale a SAR panel to")
    options = parser.parse_intermixed_args()
    # For a few tiles, torch is done before a new model would have compiled.
    with mock.patch("mmsam_geo.inference.predictor.open_runtime", lambda spec, *_: TorchRuntime(spec, pick_device())):
        for case in options.cases:
            print(f"\n{case}", flush=True)
            began = time.process_time()
            with tempfile.TemporaryDirectory() as work:
                CASES[case](options, Path(work))
            print(f"{(time.process_time() - began) / 60:.1f} CPU minutes", flush=True)


if __name__ == "__main__":
    main()
