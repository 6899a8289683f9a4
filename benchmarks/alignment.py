"""How well a known shift of the height raster is recovered.

    python benchmarks/alignment.py SCENE_FOLDER ...

Each folder holds rgb.tif and height.tif. The height is moved 2 to 8 m in twelve directions.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from mmsam_geo.scene import Scene
from mmsam_geo.scene.alignment import Shift

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from forms import Raster

MOVES = np.resize([2, 3.7, 5.3, 8, 2.5], 12) * np.exp(1j * np.radians(np.arange(7, 360, 30)))


def shifts(rgb: Path, height: Path) -> list[Shift]:
    field = Scene.open({"rgb": rgb, "height": height}).shifts["height"]
    return [field.shift(*region) for region in field.regions()]


def row(scene: Path, scratch: Path) -> str:
    start = time.process_time()
    in_place = shifts(scene / "rgb.tif", scene / "height.tif")
    seconds = time.process_time() - start
    height, errors = Raster.load(scene / "height.tif"), []
    for move in MOVES:
        found = shifts(scene / "rgb.tif", height.moved(move.real, move.imag).save(scratch / "height.tif"))
        errors += [abs(move + complex(shift.east, shift.north) * shift.applied) for shift in found]
    moved = f"{sum(shift.applied for shift in in_place)} of {len(in_place)}"
    return f"| {scene.name} | {np.median(errors):.2f} | {max(errors):.2f} | {moved} | {seconds:.2f} |"


if __name__ == "__main__":
    print("| scene | median error, m | worst error, m | regions moved when unshifted | CPU s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in sys.argv[1:]:
            print(row(Path(name), Path(folder)), flush=True)
