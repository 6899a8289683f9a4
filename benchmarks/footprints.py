"""Footprints against raw outlines, and the time that shaping takes:  footprints.py DATA [--cases ...] [--scale]"""

import argparse
import logging
import tempfile
import time
from collections import Counter
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from accuracy import open_case
from shapely import affinity

import mmsam_geo
from mmsam_geo.evaluation import score_layer
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.polygons.footprints import CORNERS, separate
from mmsam_geo.synthetic import make_town

CASES = [*(f"{scene}:rgb" for scene in ("vegas", "atlanta", "kampala", "catanduanes", "banepa")), "amsterdam:lidar"]
PROMPTS = ["loose", "turned", "none"]
TOWNS = [*((seed, True) for seed in range(100, 110)), *((seed, False) for seed in range(10, 13))]
SECONDS = Counter()


def timed(step):
    def run(*arguments):
        start = time.thread_time()
        result = step(*arguments)
        SECONDS["shaping"] += time.thread_time() - start
        return result

    return run


def loose_boxes(truth, turned, area=None):
    """Each side is off by -5% to +20%. A turned box lies along the longest wall. The edge of the `area` is no wall."""
    rim = shapely.Polygon() if area is None else gpd.read_file(area).to_crs(truth.crs).union_all().boundary
    random, boxes = np.random.default_rng(0), []
    for shape in truth.geometry:
        ring = shapely.get_coordinates(shapely.get_parts(shape)[0].exterior.simplify(0.2))
        walls = np.diff(ring, axis=0) @ [1, 1j] * ~shapely.dwithin(rim, shapely.points((ring[1:] + ring[:-1]) / 2), 0.1)
        angle = np.angle(walls[np.abs(walls).argmax()], deg=True) if turned else 0
        bounds = np.array(affinity.rotate(shape, -angle, (0, 0)).bounds)
        bounds += random.uniform(-0.05, 0.2, 4) * np.tile(bounds[2:] - bounds[:2], 2) * [-1, -1, 1, 1]
        boxes.append(affinity.rotate(shapely.box(*bounds), angle, (0, 0)))
    return truth[["building_id"]].set_geometry(boxes, crs=truth.crs)


def scene(data, case, prompts, corners):
    folder, sources = open_case(data, case)
    truth = gpd.read_file(folder / "buildings.gpkg")
    truth = truth.to_crs(truth.estimate_utm_crs())
    truth = truth[truth.label == "BAG"] if case.startswith("amsterdam") and prompts != "none" else truth
    area = folder / "area.gpkg" if (folder / "area.gpkg").exists() else None
    boxes = {"loose": folder / "loose_boxes.gpkg", "turned": loose_boxes(truth, True, area), "none": None}[prompts]
    area = area if boxes is None else None
    raw = score_layer(mmsam_geo.segment_tiles(sources, boxes, raw_outlines=True), truth, area=area)
    SECONDS.clear()
    start = time.process_time()
    ours = score_layer(found := mmsam_geo.segment_tiles(sources, boxes, corners=corners), truth, area=area)
    seconds, iou = time.process_time() - start, "pooled_iou" if boxes is None else "building_iou"
    print(
        f"{case} {prompts}: IoU {getattr(ours, iou):.1f} (raw {getattr(raw, iou):.1f})  C-IoU {ours.c_iou:.1f}  "
        f"right angles {ours.right_angles:.0f} (reference {ours.reference_right_angles:.0f})  "
        f"shared walls {ours.shared_walls or 0:.0f}  overlap {ours.overlap_m2:.1f} m2  "
        f"shaping {1000 * SECONDS['shaping'] / len(found):.1f} ms each, {SECONDS['shaping'] / seconds:.0%} of the CPU",
        flush=True,
    )


def towns(corners):
    """IoU with loose boxes, by the kind of the true shape."""
    rows = []
    for seed, varied in TOWNS:
        with tempfile.TemporaryDirectory() as folder:
            town = make_town(folder, seed, sensors=["rgb", "height"], varied=varied)
            truth = gpd.read_file(town.buildings)
            for name, options in (("raw", {"raw_outlines": True}), ("footprint", {"corners": corners})):
                found = mmsam_geo.segment_tiles(town.sources, loose_boxes(truth, False), **options)
                truth[name] = 100 * (found.intersection(truth).area / found.union(truth).area).fillna(0)
            rows.append(truth.assign(form=truth.geometry.map(form)))
    print(pd.concat(rows).groupby("form")[["raw", "footprint"]].agg(["mean", "count"]).round(1))


def form(shape):
    part = shapely.get_parts(shape.simplify(0.01))[0]
    walls = np.diff(shapely.get_coordinates(part.exterior), axis=0) @ [1, 1j]
    turns = np.abs(np.angle(walls / np.roll(walls, 1), deg=True))
    if part.interiors or (turns < 25).sum() > 6:
        return "courtyard" if part.interiors else "round"
    return "oblique" if (np.abs(turns - 90) > 5).any() else "square"


def scale():
    """One block in which every house overlaps its neighbours, which is the most work."""
    for side in (32, 100, 317):
        random = np.random.default_rng(0)
        corners = np.mgrid[:side, :side].reshape(2, -1).T * 10.0
        bounds = np.hstack([corners, corners + 10]) + random.uniform(-0.1, 0.6, (side**2, 4)) * [-1, -1, 1, 1]
        shapes = shapely.multipolygons(shapely.box(*bounds.T)[:, None])
        start = time.process_time()
        separate(shapes, np.ones(len(shapes)))
        print(f"{len(shapes):,} houses: {1000 * (time.process_time() - start) / len(shapes):.2f} ms each", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="*", default=CASES, metavar="SCENE:SENSOR+SENSOR")
    parser.add_argument("--prompts", nargs="+", default=PROMPTS, choices=PROMPTS)
    parser.add_argument("--corners", default="auto", choices=CORNERS)
    parser.add_argument("--towns", action="store_true", help="also score synthetic towns")
    parser.add_argument("--scale", action="store_true", help="also time up to 100,000 houses that touch")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    Shaper.shape, Shaper.partition = timed(Shaper.shape), timed(Shaper.partition)
    for case in arguments.cases:
        for prompts in arguments.prompts:
            scene(arguments.data, case, prompts, arguments.corners)
    if arguments.towns:
        towns(arguments.corners)
    if arguments.scale:
        scale()


if __name__ == "__main__":
    main()
