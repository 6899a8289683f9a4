"""Does the form in which a scene is saved change the result?

    python benchmarks/input_forms.py SCENE_FOLDER [WORD ...]

The folder holds rgb.tif, height.tif, boxes.gpkg and buildings.gpkg. Words pick the cases whose names hold them.
Each score is the mean IoU per building, paired by building_id; a building with no result scores 0.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mmsam_geo
from mmsam_geo.evaluation import score_layer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from forms import IMAGE_FORMS, Raster, sloping_dsm

SHIFTS = [(2, 0), (-1.5, -1.5), (0, 4), (-5, 3), (5.6, -5.6)]  # metres east and north

Case = Callable[[Path], dict]


def cases(scene: Path) -> dict[str, Case]:
    """Each case writes its files into a folder and returns the arguments of `segment_tiles`."""
    clean = {"rgb": scene / "rgb.tif", "height": scene / "height.tif"}
    image, height = Raster.load(clean["rgb"]), Raster.load(clean["height"])

    def image_as(write: Callable, folder: Path) -> dict:
        return {"sources": clean | {"rgb": write(image, folder)}}

    def shifted(east: float, north: float, folder: Path) -> dict:
        return {"sources": clean | {"height": height.moved(east, north).save(folder / "height.tif")}}

    def dsm_as(key: str, folder: Path) -> dict:
        return {"sources": {"rgb": clean["rgb"], key: sloping_dsm(height, folder)}}

    return {
        "clean": lambda folder: {"sources": clean},
        "clean, --no-align": lambda folder: {"sources": clean, "align": False},
        **{f"image: {name}": partial(image_as, write) for name, write in IMAGE_FORMS.items()},
        **{f"shift: {east:+} m east, {north:+} m north": partial(shifted, east, north) for east, north in SHIFTS},
        **{f"sloping DSM as --{key}": partial(dsm_as, key) for key in ("dsm", "height")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    scores = {}
    print("| input | IoU | against clean |\n|---|---|---|")
    for name, case in cases(arguments.scene).items():
        if name == "clean" or not arguments.words or any(word in name for word in arguments.words):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                found = mmsam_geo.segment_tiles(boxes=arguments.scene / "boxes.gpkg", **case(Path(folder)))
            scores[name] = score_layer(found, arguments.scene / "buildings.gpkg").building_iou
            print(f"| {name} | {scores[name]:.1f} | {scores[name] - scores['clean']:+.1f} |", flush=True)


if __name__ == "__main__":
    main()
