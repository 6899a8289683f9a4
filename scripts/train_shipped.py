"""Reproduce a shipped model with `mmsam-geo train`:  train_shipped.py DATA mask-free|buildings"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from mmsam_geo.models.spec import MANIFEST, SHIPPED, WEIGHTS
from mmsam_geo.synthetic import make_town

HERAULT = ("beziers-north", "beziers-south", "herault-farmland", "herault-quarry")
SOURCES = ("--rgb", "rgb.tif", "--rgb", "rgb", "--height", "height.tif", "--no-align")
RECIPES = {
    "mask-free": (HERAULT, (), "--boxes boxes.gpkg --steps 900"),
    "buildings": (
        (*HERAULT, "banepa"),
        ("height", "lidar"),
        "--lidar *.laz --masks buildings.gpkg --complete --steps 3200",
    ),
}
"""The real scenes, a synthetic town for each kind of height, and the options."""


def synthetic_scenes(folder: Path, heights: tuple[str, ...]) -> list[Path]:
    for number, sensor in enumerate(heights):
        make_town(folder / sensor, 101 + number, 300, ("rgb", sensor))
    return [folder / sensor for sensor in heights]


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
        scenes += synthetic_scenes(Path(temporary), towns)
        command = [
            sys.executable,
            "-m",
            "mmsam_geo",
            "train",
            "--model",
            "sam2.1-tiny",
            *SOURCES,
            *options.split(),
            *extra,
        ]
        subprocess.run([*command, *(f"--scene={scene}" for scene in scenes), "-o", output, "--overwrite"], check=True)
    if not arguments.into:  # The report's picture shows the data, which is not ours to ship.
        for path in output.iterdir():
            if path.name not in (MANIFEST, WEIGHTS):
                path.unlink()


if __name__ == "__main__":
    main()
