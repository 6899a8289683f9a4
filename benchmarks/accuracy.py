"""Scores on the real scenes:  accuracy.py DATA [--models ...] [--cases ...] [--prompts ...]"""

import argparse
import logging
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from scipy.stats import spearmanr

import mmsam_geo

PROMPTS = {"exact": "boxes.gpkg", "loose": "loose_boxes.gpkg", "none": None}
CASES = (
    "beziers-centre:rgb+height",
    "beziers-centre:rgb",
    "beziers-centre:height",
    "vegas:rgb",
    "dordogne:rgb+lidar",
    "dordogne:lidar",
)


def source(folder, sensor):
    return next(path for name in (sensor, f"{sensor}.tif", "points.laz") if (path := folder / name).exists())


def iou(a, b):
    return np.nan_to_num(shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b)))


def scores(found, truth):
    """Mean IoU per building where there were prompts; else pooled IoU, object F1 and false area."""
    crs = truth.estimate_utm_crs()
    ours, theirs = (np.array(frame.to_crs(crs).make_valid()) for frame in (found, truth))
    if "building_id" in found:
        each, score = iou(ours, theirs), found.score.fillna(0)
        lowest = score <= score.quantile(0.1)
        return (
            f"IoU {100 * each.mean():.1f}  vertices {found.count_coordinates().median():.0f}  "
            f"rank correlation {spearmanr(score, each)[0]:.2f}  "
            f"lowest tenth {100 * each[lowest].mean():.1f}, rest {100 * each[~lowest].mean():.1f}"
        )
    a, b = shapely.STRtree(theirs).query(ours, "intersects")
    matches = (iou(ours[a], theirs[b]) > 0.5).sum()
    union, reference = shapely.union_all(ours), shapely.union_all(theirs)
    return (
        f"pooled IoU {100 * iou(union, reference):.1f}  F1 {200 * matches / (len(ours) + len(theirs)):.1f}  "
        f"found {len(ours)} of {len(theirs)}  false {(union - reference).area:.0f} m², "
        f"missed {(reference - union).area:.0f} m²"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["buildings"])
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="SCENE:SENSOR+SENSOR")
    parser.add_argument("--prompts", nargs="+", default=list(PROMPTS), choices=PROMPTS)
    parser.add_argument("--quality", default="fast")
    parser.add_argument("--raw-outlines", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for model in arguments.models:
        for case in arguments.cases:
            name, sensors = case.split(":")
            folder = arguments.data / "scenes" / name
            sources = {sensor: source(folder, sensor) for sensor in sensors.split("+")}
            options = {"model": model, "quality": arguments.quality, "raw_outlines": arguments.raw_outlines}
            for kind in arguments.prompts:
                found = mmsam_geo.segment_tiles(sources, PROMPTS[kind] and folder / PROMPTS[kind], crs=2154, **options)
                print(f"{model} {case} {kind}:", scores(found, gpd.read_file(folder / "buildings.gpkg")), flush=True)


if __name__ == "__main__":
    main()
