"""Peak memory and time of `segment` on a synthetic scene, and on one ten times as large.

python benchmarks/scale.py [--towns 4] [--search] [--model NAME]

The scenes are folders of copies of one town. Each run is a whole process with no embedding cache. Not for Windows.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import geopandas as gpd
import pandas as pd
import rasterio
from affine import Affine

from mmsam_geo.synthetic import make_town
from mmsam_geo.synthetic.town import Town

SIDE = 200  # metres


def save_city(town: Town, folder: Path, copies: int) -> Path:
    """Copies of the town in a square, with their boxes."""
    across = math.ceil(math.sqrt(copies))
    moves = [(SIDE * (copy % across), -SIDE * (copy // across)) for copy in range(copies)]
    for sensor, path in town.sources.items():
        (folder / sensor).mkdir(parents=True)
        with rasterio.open(path) as image:
            values, profile = image.read(), image.profile
            meaning = {"scales": image.scales, "offsets": image.offsets, "units": image.units}
        for number, move in enumerate(moves):
            moved = {"transform": Affine.translation(*move) @ profile["transform"]}
            with rasterio.open(folder / sensor / f"{number}.tif", "w", **profile | moved) as file:
                file.write(values)
                file.scales, file.offsets, file.units = meaning.values()
    boxes = gpd.read_file(town.boxes)
    pd.concat(boxes.set_geometry(boxes.translate(*move)) for move in moves).to_file(folder / "boxes.gpkg", index=False)
    return folder


def measure(city: Path, options: argparse.Namespace) -> tuple[int, float, float, float]:
    """Buildings, seconds, CPU seconds and peak megabytes."""
    command = [sys.executable, "-m", "mmsam_geo", "segment", "-o", str(city / "out.gpkg"), "--overwrite"]
    command += [f"--{sensor}={city / sensor}" for sensor in options.sensors]
    command += [] if options.search else [f"--boxes={city / 'boxes.gpkg'}"]
    command += [f"--model={options.model}"] if options.model else []
    start = time.perf_counter()
    job = subprocess.Popen(command, env=os.environ | {"MMSAM_GEO_EMBEDDING_CACHE_GB": "0"}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("segment failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return gpd.read_file(city / "out.gpkg").geometry.count(), seconds, usage.ru_utime + usage.ru_stime, megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--towns", type=int, default=4, help="in the smaller scene")
    parser.add_argument("--sensors", nargs="+", default=["rgb"], choices=["rgb", "height"])
    parser.add_argument("--search", action="store_true", help="give no boxes")
    parser.add_argument("--model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        town = make_town(Path(scratch, "town"), size=SIDE, sensors=options.sensors)
        cities = {n: save_city(town, Path(scratch, str(n)), n) for n in (options.towns, 10 * options.towns)}
        measure(cities[options.towns], options)  # compiles the graphs
        print("| km² | buildings | time, s | CPU, s | peak memory, MB |\n|---|---|---|---|---|")
        results = []
        for copies, city in cities.items():
            results.append(measure(city, options))
            print("| {:.2f} | {} | {:.1f} | {:.1f} | {:.0f} |".format(copies * SIDE**2 / 1e6, *results[-1]), flush=True)
        print("| ratio | " + " | ".join(f"{large / small:.2f}" for small, large in zip(*results, strict=True)) + " |")
