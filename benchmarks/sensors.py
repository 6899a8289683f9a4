"""Train for a few steps on each small real sample of another sensor, and segment it:  sensors.py DATA

The samples are too small for a score: the same view is trained on, checked on and segmented.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image
from scipy.io import loadmat

import mmsam_geo
from mmsam_geo.frames.dataset import Dataset, Entry
from mmsam_geo.frames.frame import Frame, labelled
from mmsam_geo.frames.pairs import list_pairs
from mmsam_geo.frames.pictures import from_array, read_picture
from mmsam_geo.images import ImageSegmenter
from mmsam_geo.teach import STOCK_MODEL, train_dataset

FEW_STEPS, SMALL_SIDE, MAX_BOXES = 3, 448, 4


def real_samples(folder, work):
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        real_samples(Path(sys.argv[1]) / "sensors", Path(temporary))
