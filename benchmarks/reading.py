"""CPU time to open synthetic imagery and to read a 1024 px window of it.

python benchmarks/reading.py
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mmsam_geo.scene import Scene

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from forms import waves


def save_tiles(folder: Path, side: int) -> Path:
    tile = waves(shape=(256, 256))
    for row, column in np.ndindex(side, side):
        tile.moved(51.2 * column, -51.2 * row).save(folder / f"{row}-{column}.tif", compress="deflate")
    return folder


def measure(name: str, source: Path) -> None:
    start = time.process_time()
    scene = Scene.open({"rgb": source})
    opened = time.process_time()
    for row, column in np.ndindex(2, 2):
        scene.read("rgb", scene.grid.translate_pix(100 + 1024 * column, 100 + 1024 * row).crop((1024, 1024)))
    print(f"| {name} | {opened - start:.2f} | {250 * (time.process_time() - opened):.0f} |", flush=True)


if __name__ == "__main__":
    print("| input | open, s | window, ms |\n|---|---|---|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder, image = Path(scratch), waves(shape=(2560, 2560))
        layout = {"tiled": True, "compress": "deflate"}
        measure("one GeoTIFF in metres", image.save(folder / "metres.tif", **layout))
        measure("one GeoTIFF in degrees", image.projected("EPSG:4326").save(folder / "degrees.tif", **layout))
        for side in (16, 50):
            measure(f"{side * side:,} tiles of 256 px", save_tiles(folder / str(side), side))
