"""How well co-registration recovers a known shift, and finds the sensor that the prompts fit.

    python benchmarks/alignment.py heights SCENE_FOLDER ...    # each with rgb.tif and height.tif
    python benchmarks/alignment.py prompts SCENE_FOLDER ...    # each with a photo, heights and loose_boxes.gpkg
    python benchmarks/alignment.py radar FIGURES_FOLDER        # the two README figures of OpenEarthMap-SAR

docs/alignment.md describes each measurement.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine
from PIL import Image

from mmsam_geo.scene import Scene

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from forms import Raster

MOVES = np.resize([2, 3.7, 5.3, 8, 2.5], 12) * np.exp(1j * np.radians(np.arange(7, 360, 30)))
RADAR_MOVES = 8.5 * np.exp(1j * np.radians([20, 110, 200, 290]))
PANELS = {  # the side of a panel, the top rows of the photo and the radar, and the left column of each pair
    "DFC25_T1-min.png": (583, 6, 606, (10, 613, 1216, 1818, 2420)),
    "data_examples.png": (434, 281, 740, (5, 915, 1824, 2279, 3643)),
}


def applied(photo: Path, sensor: str, other: Path) -> list[complex]:
    """The move of each region, as east + north * 1j."""
    shifts = Scene.open({"rgb": photo, sensor: other}).registration.survey(sensor)
    return [complex(shift.east, shift.north) * is_applied for shift, is_applied in shifts]


def heights(folders: list[Path], scratch: Path) -> Iterator[list[object]]:
    yield ["scene", "median error, m", "worst error, m", "regions moved when unshifted", "CPU s"]
    for folder in folders:
        start = time.process_time()
        in_place = applied(folder / "rgb.tif", "height", folder / "height.tif")
        seconds = time.process_time() - start
        height, errors = Raster.load(folder / "height.tif"), []
        for move in MOVES:
            moved = height.moved(move.real, move.imag).save(scratch / "height.tif")
            errors += [abs(move + shift) for shift in applied(folder / "rgb.tif", "height", moved)]
        counts = f"{np.count_nonzero(in_place)} of {len(in_place)}"
        yield [folder.name, f"{np.median(errors):.2f}", f"{max(errors):.2f}", counts, f"{seconds:.2f}"]


def prompts(folders: list[Path], scratch: Path) -> Iterator[list[object]]:
    yield ["scene", "sensors apart, m", "right of 10, with 5 boxes", "of 10, with 20", "of 2, with all"]
    for folder in folders:
        sources = {"rgb": next(path for path in folder.iterdir() if path.stem == "rgb"), "lidar": folder / "lidar"}
        if raster := not sources["lidar"].exists():  # These are aligned, and their boxes were drawn on the photo.
            height = Raster.load(folder / "height.tif").moved(2.4, -1.8).save(scratch / "height.tif")
            sources = {"rgb": sources["rgb"], "height": height}
        scene = Scene.open(sources)
        default, boxes = scene.anchor, gpd.read_file(folder / "loose_boxes.gpkg").to_crs(scene.grid.crs.wkt)
        other = "height" if raster else "rgb"
        moves = [-scene.registration.move_at(other, point) for point in boxes.centroid.get_coordinates().to_numpy()]
        moved = [shapely.affinity.translate(box, *move) for box, move in zip(boxes.geometry, moves, strict=True)]
        drawn_on = {default: boxes.geometry.to_numpy(), other: np.array(moved)}
        right, random = [], np.random.default_rng(0)
        for count, draws in ((5, 5), (20, 5), (len(boxes), 1)):
            right.append(0)
            for sensor in [*drawn_on] * draws:
                scene.registration.keep_in_place(default)
                scene.anchor_to(random.permutation(drawn_on[sensor])[:count])
                right[-1] += scene.anchor == sensor
        yield [folder.name, f"{np.median(np.hypot(*np.transpose(moves))):.1f}", *right]


def radar(folders: list[Path], scratch: Path) -> Iterator[list[object]]:
    yield ["panel", "moved as delivered, m", "moves undone, of 4", "worst error, m", "other panels' radar moved, of 4"]
    transform = Affine(0.5, 0, 720_000, 0, -0.5, 6_240_000)
    for name, (side, photo_top, radar_top, lefts) in PANELS.items():
        figure = np.array(Image.open(folders[0] / name).convert("RGBA")).transpose(2, 0, 1)
        radars = {x: Raster(figure[:1, radar_top : radar_top + side, x : x + side], transform) for x in lefts}
        for x in lefts:
            photo = Raster(figure[:3, photo_top : photo_top + side, x : x + side], transform).save(scratch / "rgb.tif")
            tried = [radars[x].moved(move.real, move.imag) for move in (0j, *RADAR_MOVES)]
            tried += [radars[other] for other in lefts if other != x]
            found = np.array([applied(photo, "sar", raster.save(scratch / "sar.tif"))[0] for raster in tried])
            errors = np.abs(found[1:5] + RADAR_MOVES - found[0])[found[1:5] != 0]
            worst = f"{errors.max():.1f}" if len(errors) else ""
            yield [f"{name} at {x}", f"{abs(found[0]):.1f}", len(errors), worst, np.count_nonzero(found[5:])]


if __name__ == "__main__":
    measure = {"heights": heights, "prompts": prompts, "radar": radar}[sys.argv[1]]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        for row in measure([Path(name) for name in sys.argv[2:]], Path(temporary)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
