"""Train with no masks on the four Hérault scenes, and score each subset of sensors on beziers-centre.

    recipes.py DATA height --recipe paper --minutes 11
    recipes.py DATA nir --model mask-free --steps 400

The trained model is scored even where `train` would hand back the one that it started from.
"""

import argparse
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import numpy as np

from mmsam_geo import Scene
from mmsam_geo.evaluation import evaluate
from mmsam_geo.models.spec import find_model
from mmsam_geo.training import report, trainer
from mmsam_geo.training.datasets.scenes import Place, read_places
from mmsam_geo.training.settings import Settings

TRAIN = ("beziers-north", "beziers-south", "herault-farmland", "herault-quarry")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sensor", choices=["height", "nir"])
    parser.add_argument("--model", default="sam2.1-tiny")
    parser.add_argument("--recipe", default="quick")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    scenes, places = options.data / "scenes", []
    for name in TRAIN:
        scene = Scene.open({sensor: scenes / name / f"{sensor}.tif" for sensor in ("rgb", options.sensor)}, align=False)
        places.append(Place(scene, np.array(gpd.read_file(scenes / name / "boxes.gpkg").geometry)))
    settings = Settings(options.minutes, options.steps, recipe=options.recipe)
    data = read_places(places, settings)
    with tempfile.TemporaryDirectory() as folder:
        result = trainer.train(find_model(options.model), data, settings, Path(folder))
        print(f"{report.summary(result, data)}\nKept: {result.improved}. {time.process_time() / 60:.1f} CPU minutes")
        result.network.save(Path(folder), {})
        centre = scenes / "beziers-centre"
        sources = {sensor: centre / f"{sensor}.tif" for sensor in result.network.spec.sensors}
        layers = centre / "buildings.gpkg", centre / "boxes.gpkg"
        scores = evaluate({options.sensor: sources[options.sensor]}, *layers, model="sam2.1-tiny")
        for name, score in (scores | evaluate(sources, *layers, model=folder)).items():
            print(f"{name:16} {score.building_iou:.1f}", flush=True)
