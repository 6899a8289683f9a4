import csv
import math

import numpy as np
import pytest
import rasterio
from affine import Affine
from forms import Raster
from PIL import Image

from mmsam_geo.scene import Scene


def town(seed, rows=400, columns=400):
    """A synthetic picture of scattered sheds at 0.6 m, and their heights."""
    random = np.random.default_rng(seed)
    image, height = np.full((3, rows, columns), 110.0), np.zeros((1, rows, columns), "float32")
    for _ in range(rows * columns // 1500):
        (row, column), size = random.integers(0, (rows, columns)), random.integers(8, 24, 2)
        shed = np.s_[:, row : row + size[0], column : column + size[1]]
        image[shed], height[shed] = random.uniform(30, 230, (3, 1, 1)), random.uniform(3, 9)
    image += random.normal(0, 4, image.shape)
    transform = Affine(0.6, 0, 720_000, 0, -0.6, 6_240_000)
    return Raster(image.astype("uint8"), transform), Raster(height, transform)


def pair(image, height, folder):
    return {"rgb": image.save(folder / "rgb.tif"), "height": height.save(folder / "height.tif")}


def misplaced(scene, height, window):
    """The share of the window in which the height read is not the true one."""
    return np.mean(np.abs(scene.read_physical("height", height.grid[window])[0] - height.values[0][window]) > 1.5)


def test_a_shift_is_undone_unless_told_not_to(tmp_path):
    image, height = town(0)
    sources, window = pair(image, height.moved(-3.3, 6.5), tmp_path), np.s_[30:370, 30:370]
    assert misplaced(Scene.open(sources), height, window) < 0.002
    assert misplaced(Scene.open(sources, align=False), height, window) > 0.1


@pytest.mark.parametrize("case", ["aligned", "unrelated", "flat", "one wall", "beyond reach", "tiny"])
def test_nothing_moves_without_strong_evidence(case, tmp_path):
    image, height = town(0)
    stripe = np.broadcast_to(np.arange(400) // 20 == 10, height.values.shape)
    image, height = {
        "aligned": (image, height),
        "unrelated": (image, town(1)[1]),
        "flat": (image, height.holding(0 * height.values)),
        "one wall": (
            image.holding(stripe.astype("uint8") * 99 + 50),
            height.holding(stripe * np.float32(5)).moved(3, 0),
        ),
        "beyond reach": (image, height.moved(25, 18)),
        "tiny": (image.crop(slice(0, 90), slice(0, 90)), height.moved(3, 0)),
    }[case]
    scene = Scene.open(pair(image, height, tmp_path))
    assert np.array_equal(scene.read("height", scene.grid).values, scene.read_unaligned("height", scene.grid).values)


def test_a_small_shift_that_only_some_blocks_show_is_lean(tmp_path):
    image, height = town(0)
    leaning = height.values.copy()
    leaning[:, :250] = np.roll(leaning[:, :250], 4, axis=2)
    shift = Scene.open(pair(image, height.holding(leaning), tmp_path)).shifts["height"].shift(0, 0)
    assert shift.certain and -shift.east > 1.3
    assert not shift.applied


def test_shifts_differ_across_a_mosaic_whatever_the_order_of_reading(tmp_path):
    image, height = town(2, rows=300, columns=3400)
    flights = [
        height.crop(slice(0, 300), slice(0, 1700)).moved(4.2, 0).save(tmp_path / "west.tif"),
        height.crop(slice(0, 300), slice(1700, 3400)).moved(0, -3.6).save(tmp_path / "east.tif"),
    ]
    sources = {"rgb": image.save(tmp_path / "rgb.tif"), "height": flights}
    scene, other = Scene.open(sources), Scene.open(sources)
    assert misplaced(scene, height, np.s_[20:280, 100:1100]) < 0.002
    assert misplaced(scene, height, np.s_[20:280, 2300:3300]) < 0.002
    middle = height.grid[20:280, 1400:2000]
    halves = [other.read("height", half).values for half in (middle[:, 300:], middle[:, :300])]
    assert np.array_equal(scene.read("height", middle).values, np.concatenate(halves[::-1], axis=2))


def test_align_writes_the_stack_the_shifts_and_a_picture(tmp_path, run):
    image, height = town(3)
    sources, output = pair(image, height.moved(3, -2.4), tmp_path), tmp_path / "aligné.tif"
    arguments = ["align", "--rgb", sources["rgb"], "--height", sources["height"], "--resolution", 0.6, "-o", output]
    assert run(*arguments).exit_code == 0
    with rasterio.open(output) as stack:
        assert stack.descriptions == ("rgb: red", "rgb: green", "rgb: blue", "height: height")
        values = stack.read(window=stack.window(*image.grid.boundingbox).round_offsets().round_lengths())
    assert np.array_equal(values[:3], image.values)
    assert np.nanmean(np.abs(values[3] - height.values[0])) < 0.05
    (row,) = csv.DictReader((tmp_path / "aligné.shifts.csv").read_text().splitlines())
    assert [float(row["east_m"]), float(row["north_m"])] == pytest.approx([-3, 2.4], abs=0.1)
    assert row["applied"] == "yes"
    with Image.open(tmp_path / "aligné.before-after.png") as picture:
        assert picture.width > 1000
    assert "--overwrite" in run(*arguments).output


@pytest.mark.parametrize(("east", "north"), [(2, 0), (1.5, 1.4), (-4.1, 3), (0, -8)])
def test_a_shift_of_real_heights_is_recovered(east, north, data, tmp_path):
    folder = data / "scenes/beziers-centre"
    height = Raster.load(folder / "height.tif").moved(east, north).save(tmp_path / "height.tif")
    shift = Scene.open({"rgb": folder / "rgb.tif", "height": height}).shifts["height"].shift(0, 0)
    assert shift.applied
    assert math.hypot(shift.east + east, shift.north + north) < 0.6


@pytest.mark.parametrize("name", ["beziers-centre", "beziers-south", "herault-quarry"])
def test_real_heights_in_place_are_left_alone(name, data):
    field = Scene.open({sensor: data / "scenes" / name / f"{sensor}.tif" for sensor in ("rgb", "height")}).shifts[
        "height"
    ]
    shifts = [field.shift(*region) for region in field.regions()]
    assert shifts
    assert all(shift.certain and not shift.applied for shift in shifts)
