"""Reproduce a shipped model with `mmsam-geo train`:  train_shipped.py DATA mask-free|buildings"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from mmsam_geo.models.spec import MANIFEST, SHIPPED, WEIGHTS
from mmsam_geo.synthetic import make_town

HERAULT = ("beziers-north", "beziers-south", "herault-farmland", "herault-quarry")
SOURCES = ("--rgb", "rgb.tif", "--rgb", "rgb", "--height", "height.tif", "--lidar", "*.laz", "--no-align")
RECIPES = {
    "mask-free": (HERAULT, 2, "--model sam2.1-tiny --boxes boxes.gpkg --steps 1000"),
    "buildings": ((*HERAULT, "banepa"), 6, "--model mask-free --masks buildings.gpkg --complete --steps 3600"),
}
LEAN = 1.2
"""Metres by which roofs in a photo may lie off their footprints."""


def synthetic_scenes(folder: Path, count: int, leaning: bool) -> list[Path]:
    """Towns with sharp heights, which the real scenes lack. Every second one has them from a point cloud."""
    for number in range(count):
        town = make_town(folder / str(number), 101 + number, 200, ("rgb", "lidar" if number % 2 else "height"))
        if leaning:
            with rasterio.open(town.sources["rgb"], "r+") as photo:
                lean = np.random.default_rng(number).uniform(-LEAN, LEAN, 2)
                photo.transform = Affine.translation(*lean) @ photo.transform
    return [folder / str(number) for number in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `mmsam-geo train`.")
    parser.add_argument("data", type=Path, help="the folder that holds scenes/")
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("--without", nargs="+", default=[], metavar="SCENE", help="leave these out")
    parser.add_argument("--into", type=Path, help="write here, not into the package")
    arguments, extra = parser.parse_known_args()
    names, towns, options = RECIPES[arguments.model]
    output = arguments.into or SHIPPED / arguments.model
    with tempfile.TemporaryDirectory() as temporary:
        scenes = [arguments.data / "scenes" / name for name in names if name not in arguments.without]
        scenes += synthetic_scenes(Path(temporary), towns, leaning="--masks" in options)
        command = [sys.executable, "-m", "mmsam_geo", "train", *SOURCES, *options.split(), *extra]
        subprocess.run([*command, *(f"--scene={scene}" for scene in scenes), "-o", output, "--overwrite"], check=True)
    if not arguments.into:  # The report's picture shows the data, which is not ours to ship.
        for path in output.iterdir():
            if path.name not in (MANIFEST, WEIGHTS):
                path.unlink()


if __name__ == "__main__":
    main()
