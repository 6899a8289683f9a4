"""What `train` gains on ground that it never saw:  teaching.py DATA sensor|region [--seeds ...] [--steps N]

sensor  Heights under a name that the model does not know, from boxes on beziers-north, scored on beziers-centre.
region  Masks that are complete within an area of one vegas tile, scored with no prompts on the other tiles.
        The model is thrown away.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import rasterio
import shapely

import mmsam_geo
from mmsam_geo.evaluation import score_layer

CORRECTED = 15
BOXES = ("boxes", "loose_boxes")


def sensor(scenes, folder, **options):
    def sources(name):
        return {"rgb": scenes / name / "rgb.tif", "unknown": scenes / name / "height.tif"}

    def score(names, model):
        centre = scenes / "beziers-centre"
        given = {name: sources("beziers-centre")[name] for name in names}
        results = (mmsam_geo.segment_tiles(given, centre / f"{kind}.gpkg", model=model) for kind in BOXES)
        return " and ".join(f"{score_layer(found, centre / 'buildings.gpkg').building_iou:.1f}" for found in results)

    yield mmsam_geo.train(sources("beziers-north"), folder, scenes / "beziers-north" / "boxes.gpkg", **options)
    print(f"With exact and loose boxes: false colour {score(['unknown'], options['model'])}", end=", ")
    print(f"adapter {score(['unknown'], folder)}, fused with RGB {score(['rgb', 'unknown'], folder)}", flush=True)


def region(scenes, folder, **options):
    truth, tiles = gpd.read_file(scenes / "vegas" / "buildings.gpkg"), sorted((scenes / "vegas" / "rgb").glob("*.tif"))
    grounds = [shapely.box(*rasterio.open(tile).bounds) for tile in tiles]
    own = min(range(len(tiles)), key=lambda index: abs(truth.intersects(grounds[index]).sum() - CORRECTED))
    corrected, area = truth.intersects(grounds[own]), gpd.GeoSeries([grounds[own]], crs=truth.crs)
    yield mmsam_geo.train({"rgb": tiles.pop(own)}, folder, masks=truth[corrected], area=area, complete=True, **options)
    for name, model in (("Before", options["model"]), ("After", folder)):
        result = score_layer(mmsam_geo.segment_tiles({"rgb": tiles}, model=model), truth[~corrected])
        print(f"{name} {corrected.sum()} buildings: pooled IoU {result.pooled_iou:.1f}, F1 {result.object_f1:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("case", choices=("sensor", "region"))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--model", default="buildings")
    parser.add_argument("--recipe", default="quick")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    options = {name: getattr(arguments, name) for name in ("model", "recipe", "minutes", "steps")}
    case = sensor if arguments.case == "sensor" else region
    for seed in arguments.seeds:
        began = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            for trained in case(arguments.data / "scenes", Path(folder), seed=seed, **options):
                minutes = (time.process_time() - began) / 60
                print(f"{trained.report}\nSeed {seed}: {minutes:.1f} CPU minutes", flush=True)


if __name__ == "__main__":
    main()
