"""Whether a find's score is its chance of being right:  calibration.py DATA [--model NAME] [--fit]

A find is right if its IoU with a reference building is over 0.5. `--fit` searches training scenes in place of the
validate ones, and prints the regression for inference/chances.py.
"""

import argparse
import logging
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from accuracy import PAIRS, PHOTOS, open_case
from scipy.optimize import minimize

import mmsam_geo
from mmsam_geo.inference import chances, detection

VALIDATE = [*(f"{scene}:rgb" for scene in PHOTOS), *(f"{scene}:rgb+{other}" for scene, other in PAIRS.items())]
TRAINING = [
    *(f"{scene}:rgb" for scene in ("austin", "banepa", "catanduanes", "kampala", "zanzibar")),
    *("beziers-north:rgb+height", "beziers-south:rgb+height", "frankfort:rgb+lidar", "georgetown:lidar"),
]
BINS = (0, 0.3, 0.5, 0.7, 0.9, 1)


def best_matches(shapes, others):
    """For each shape, the row of the other that it has the highest IoU with, and that IoU."""
    rows, columns = shapely.STRtree(others).query(shapes, "intersects")
    ious = shapely.area(shapes[rows] & others[columns]) / shapely.area(shapes[rows] | others[columns])
    pairs = pd.DataFrame({"other": columns, "iou": ious}, rows).sort_values("iou")
    return pairs.groupby(level=0).last().reindex(range(len(shapes)), fill_value=0)


def finds(data, case, model):
    """Each find's cues and score, whether it is right, and its weight in a fit, in which all scenes count alike."""
    folder, sources = open_case(data, case)
    with patch.object(detection, "cues", wraps=chances.cues) as asked:
        found = mmsam_geo.segment_tiles(sources, crs=2154, model=model)
    found = found.to_crs(mmsam_geo.Scene.open(sources, crs=2154).grid.crs)
    if (folder / "area.gpkg").exists():
        found = found[found.centroid.within(gpd.read_file(folder / "area.gpkg").to_crs(found.crs).union_all())]
    shapes = found.make_valid().to_numpy()
    truth = gpd.read_file(folder / "buildings.gpkg").to_crs(found.crs).make_valid().to_numpy()
    outlines = np.array([call.args[1] for call in asked.call_args_list])
    table = pd.DataFrame(chances.cues(*asked.call_args_list[i].args) for i in best_matches(shapes, outlines).other)
    return table.assign(
        score=found.score.to_numpy(), right=best_matches(shapes, truth).iou > 0.5, weight=1 / len(found)
    )


def fitted(table):
    def loss(line):
        logits = line[0] + table[list(chances.Cues._fields)] @ line[1:]
        return np.average(np.logaddexp(0, logits) - table.right * logits, weights=table.weight)

    intercept, *weights = minimize(loss, [chances.INTERCEPT, *chances.WEIGHTS]).x.round(2).tolist()
    return f"INTERCEPT, WEIGHTS = {intercept}, {chances.Cues(*weights)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="buildings")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.fit:
        detection.SCRAP_CHANCE = 0  # A fit must see the unlikely finds too.
    cases = TRAINING if arguments.fit else VALIDATE
    table = pd.concat([finds(arguments.data, case, arguments.model) for case in cases], ignore_index=True)
    bins = table.groupby(pd.cut(table.score, BINS, include_lowest=True), observed=True)
    print(bins.agg(polygons=("score", "size"), mean_score=("score", "mean"), right=("right", "mean")).round(2))
    print(f"Brier score {((table.score - table.right) ** 2).mean():.3f}")
    if arguments.fit:
        print(fitted(table))


if __name__ == "__main__":
    main()
