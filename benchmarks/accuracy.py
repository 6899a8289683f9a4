"""Scores on the real scenes:  accuracy.py DATA [--models ...] [--cases ...] [--prompts ...]"""

import argparse
import logging
from pathlib import Path

import geopandas as gpd

import mmsam_geo
from mmsam_geo.evaluation import score_layer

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


def scores(found, truth):
    """With prompts, how well each building is drawn and ranked; without, how well they are found."""
    result, crs = score_layer(found, truth), truth.estimate_utm_crs()
    ours, theirs = (frame.to_crs(crs).make_valid() for frame in (found, truth))
    if "building_id" not in found:
        false = (ours.union_all() - theirs.union_all()).area
        return (
            f"pooled IoU {result.pooled_iou:.1f}  F1 {result.object_f1:.1f}  "
            f"found {len(ours)} of {len(theirs)}  false {false:.0f} m²"
        )
    each, score = 100 * (ours.intersection(theirs).area / ours.union(theirs).area).fillna(0), found.score.fillna(0)
    lowest = score <= score.quantile(0.1)
    return (
        f"IoU {result.building_iou:.1f}  vertices {found.count_coordinates().median():.0f}  "
        f"rank correlation {score.corr(each, 'spearman'):.2f}  "
        f"lowest tenth {each[lowest].mean():.1f}, rest {each[~lowest].mean():.1f}"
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
