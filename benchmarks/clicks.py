"""Box two neighbouring houses, and click once to exclude one:  clicks.py DATA [--model NAME] [--scenes ...]

A trial succeeds if the outline then covers under a fifth of the neighbour and over seven tenths of the house.
"""

import argparse
import logging
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

import mmsam_geo

MAX_TRIALS = 120
GAPS = (0.5, 3.0)
"""Metres. Houses touch within the first. Where under 20 pairs do, those within the second are taken."""


def pairs(houses):
    for gap in GAPS:
        found = houses.sindex.query(houses, "dwithin", distance=gap).T
        found = found[found[:, 0] != found[:, 1]]
        if len(found) >= 40:
            break
    return gap, np.random.default_rng(0).permutation(found)[:MAX_TRIALS]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="buildings")
    parser.add_argument("--scenes", nargs="+", default=["vegas", "banepa"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.scenes:
        folder = arguments.data / "scenes" / name
        with mmsam_geo.Segmenter({"rgb": folder / "rgb"}, model=arguments.model) as segmenter:
            crs = segmenter.scene.grid.crs.proj
            houses = gpd.read_file(folder / "buildings.gpkg").to_crs(crs).make_valid()
            houses = houses[houses.area > 25]
            (gap, trials), mended, obeyed = pairs(houses), 0, 0
            for house, neighbour in sorted(
                houses.to_numpy()[trials].tolist(), key=lambda pair: pair[0].bounds[1] // 50
            ):
                click = shapely.maximum_inscribed_circle(neighbour).coords[0]
                box = (house | neighbour).envelope
                outline = segmenter.segment(box, exclude=[click], crs=crs).geometry or shapely.Polygon()
                obeyed += not outline.contains(shapely.Point(click))
                mended += (outline & neighbour).area < 0.2 * neighbour.area and (
                    outline & house
                ).area > 0.7 * house.area
        print(f"{name}: of {len(trials)} pairs within {gap} m, {mended} were mended and {obeyed} obeyed the click")


if __name__ == "__main__":
    main()
