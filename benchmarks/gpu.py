"""The product beside stock SAM 2.1 in float32, in a process that has run both once:  gpu.py DATA

Imports and CUDA's start take longer than these jobs, so they are left out. Loading the model and writing are not.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import scale
import stock

import mmsam_geo
from mmsam_geo.evaluation import score_layer
from mmsam_geo.synthetic import make_town


def ours(rgb, boxes, output):
    mmsam_geo.segment_tiles({"rgb": rgb}, boxes, output, overwrite=True)


def theirs(rgb, boxes, output):
    stock.main("sam2", rgb, boxes, output)


def timed(method, rgb, folder, output):
    """Seconds, and the IoU where the folder has reference outlines."""
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    method(rgb, folder / "boxes.gpkg", output)
    seconds, truth = time.perf_counter() - start, folder / "buildings.gpkg"
    return seconds, f"{score_layer(gpd.read_file(output), truth).building_iou:.1f}" if truth.exists() else ""


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    scenes = Path(sys.argv[1], "scenes")
    with tempfile.TemporaryDirectory() as scratch:
        town, output = make_town(Path(scratch, "town"), size=scale.SIDE, sensors=["rgb"]), Path(scratch, "out.gpkg")
        cases = [
            (scenes / "beziers-centre", "rgb.tif"),
            (scenes / "banepa", "rgb"),
            (scale.save_city(town, Path(scratch, "synthetic city"), 40), "rgb"),
        ]
        for method in (theirs, ours):
            timed(method, cases[0][0] / cases[0][1], cases[0][0], output)
        print("| scene | stock, s | IoU | mmsam_geo, s | IoU | times stock |\n|---|---|---|---|---|---|")
        for folder, rgb in cases:
            (slow, before), (fast, after) = (timed(method, folder / rgb, folder, output) for method in (theirs, ours))
            print(f"| {folder.name} | {slow:.2f} | {before} | {fast:.2f} | {after} | {slow / fast:.1f} |", flush=True)
