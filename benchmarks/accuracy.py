"""Scores on the real scenes:  accuracy.py DATA [--models ...] [--cases ...] [--prompts ...]"""

import argparse
import logging
from pathlib import Path

import geopandas as gpd

import mmsam_geo
from mmsam_geo.evaluation import score_layer

PROMPTS = {"exact": "boxes.gpkg", "loose": "loose_boxes.gpkg", "none": None}
PHOTOS = ("vegas", "atlanta", "paris", "shanghai", "khartoum")
PAIRS = {"beziers-centre": "height", "dordogne": "lidar", "versailles": "lidar", "eugene": "lidar"}
CASES = [
    *(f"{scene}:rgb" for scene in PHOTOS),
    *(f"{scene}:{sensors}" for scene, other in PAIRS.items() for sensors in ("rgb", other, f"rgb+{other}")),
    "amsterdam:lidar",
]


def open_case(data, case):
    """The folder and the sources of SCENE:SENSOR+SENSOR."""
    name, sensors = case.split(":")
    folder = data / "scenes" / name
    return folder, {
        sensor: next(path for name in (sensor, f"{sensor}.tif", "points.laz") if (path := folder / name).exists())
        for sensor in sensors.split("+")
    }


def scores(found, folder):
    """With prompts, how well each building is drawn and ranked; without, how well they are found."""
    truth, area = gpd.read_file(folder / "buildings.gpkg"), folder / "area.gpkg"
    if "building_id" not in found:
        result = score_layer(found, truth, area=area if area.exists() else None)
        return f"pooled IoU {result.pooled_iou:.1f}  F1 {result.object_f1:.1f}  found {len(found)} of {len(truth)}"
    result, crs = score_layer(found, truth), truth.estimate_utm_crs()
    ours, theirs = (frame.to_crs(crs).make_valid() for frame in (found, truth))
    each = (ours.intersection(theirs).area / ours.union(theirs).area).fillna(0)
    return (
        f"IoU {result.building_iou:.1f}  area {(ours.area / theirs.area).median():.2f} times the reference's  "
        f"rank correlation {found.score.fillna(0).corr(each, 'spearman'):.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["buildings"])
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="SCENE:SENSOR+SENSOR")
    parser.add_argument("--prompts", nargs="+", default=list(PROMPTS), choices=PROMPTS)
    parser.add_argument("--quality", default="fast")
    parser.add_argument("--raw-outlines", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write each result here")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for model in arguments.models:
        for case in arguments.cases:
            folder, sources = open_case(arguments.data, case)
            options = {"model": model, "quality": arguments.quality, "raw_outlines": arguments.raw_outlines}
            for kind in arguments.prompts:
                output = arguments.keep and arguments.keep / f"{case.replace(':', '-')}-{kind}.gpkg"
                boxes = PROMPTS[kind] and folder / PROMPTS[kind]
                found = mmsam_geo.segment_tiles(sources, boxes, output, crs=2154, overwrite=True, **options)
                print(f"{Path(model).name} {case} {kind}:", scores(found, folder), flush=True)


if __name__ == "__main__":
    main()
