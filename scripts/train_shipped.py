"""Reproduce a shipped model with `mmsam-geo train`:  train_shipped.py DATA mask-free|buildings"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import MANIFEST, SHIPPED, WEIGHTS, find_model
from mmsam_geo.models.tuning import WideLoRA
from mmsam_geo.synthetic import make_town

HERAULT = {"beziers-north": 20, "beziers-south": 16, "herault-farmland": 7, "herault-quarry": 4}
SOURCES = "--rgb rgb.tif --rgb rgb --height height.tif --lidar *.laz --no-align"
RECIPES = {
    "mask-free": (HERAULT, 3, 9, "--boxes boxes.gpkg --steps 1000"),
    "buildings": (
        HERAULT | {"banepa": 18},
        32,
        35,
        "--masks buildings.gpkg --complete --tuning lora-all --batch 16 --memory 8 --steps 2260",
    ),
}
"""The real scenes with their weights, the number of synthetic towns and their weight together, and the options."""
TOWN_SIDE = 350
STOCK_SHARE = 0.25


def synthetic_scene(folder: Path) -> Path:
    """The town whose seed is the folder's name. Three in four have LiDAR, and the rest a raster of heights."""
    seed = int(folder.name)
    if not (folder / "buildings.gpkg").exists():
        make_town(folder, seed, TOWN_SIDE, ("rgb", "lidar" if seed % 4 else "height"), varied=True)
    return folder


def blend_with_stock(folder: Path) -> None:
    """Take the adapters and the decoder part of the way back to stock SAM, which carries over better to new places."""
    network = Network(find_model(folder))
    stock = Network(find_model(network.spec.backbone))
    for tuned, original in zip(network.decoder.parameters(), stock.decoder.parameters(), strict=True):
        tuned.lerp_(original, STOCK_SHARE)
    for layer in network.modules():
        if isinstance(layer, WideLoRA):
            layer.up.mul_(1 - STOCK_SHARE)
    network.save(folder, json.loads((folder / MANIFEST).read_bytes())["training"] | {"stock_share": STOCK_SHARE})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `mmsam-geo train`.")
    parser.add_argument("data", type=Path, help="the folder that holds scenes/")
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("--without", nargs="+", default=[], metavar="SCENE", help="leave these out")
    parser.add_argument("--into", type=Path, help="write here, not into the package")
    arguments, extra = parser.parse_known_args()
    real, count, synthetic, options = RECIPES[arguments.model]
    output = arguments.into or SHIPPED / arguments.model
    with tempfile.TemporaryDirectory() as temporary, ProcessPoolExecutor() as pool:
        weights = {arguments.data / "scenes" / name: w for name, w in real.items() if name not in arguments.without}
        towns = pool.map(synthetic_scene, [Path(temporary, str(101 + number)) for number in range(count)])
        weights |= dict.fromkeys(towns, synthetic / count)
        command = [sys.executable, "-m", "mmsam_geo", "train", "--model=sam2.1-tiny", "-o", output, "--overwrite"]
        command += [f"--scene={scene}" for scene in weights] + [f"--weight={weight}" for weight in weights.values()]
        subprocess.run([*command, *SOURCES.split(), *options.split(), *extra], check=True)
    if arguments.model == "buildings":
        blend_with_stock(output)
    if not arguments.into:  # The report's picture shows the data, which is not ours to ship.
        for path in output.iterdir():
            if path.name not in (MANIFEST, WEIGHTS):
                path.unlink()


if __name__ == "__main__":
    main()
