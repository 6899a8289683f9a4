import csv
import json
import logging
import math
import pickle

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from forms import Raster
from PIL import Image
from rasterio.features import shapes
from scipy import ndimage

from mmsam_geo import InputError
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
    shift = Scene.open(pair(image, height.holding(leaning), tmp_path)).registration.fields["height"].shift(0, 0)
    assert shift.certain and -shift.east > 1.3
    assert not shift.applies(undo_lean=False)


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


def boxes_of(height):
    raised = height.values[0] > 0
    sheds = shapes(raised.astype("uint8"), raised, transform=height.transform)
    return np.array([shapely.geometry.shape(shed).envelope for shed, _ in sheds])


def misplaced_photo(scene, image, window):
    return np.mean(np.abs(scene.read_physical("rgb", image.grid[window]) - image.values[:, *window]) > 30)


@pytest.mark.parametrize("name", ["height", "dsm", "lidar"])
def test_the_named_sensor_stays_and_the_photo_moves(name, tmp_path, caplog):
    image, height = town(0)
    scene, window = Scene.open(pair(image.moved(3, -4.2), height, tmp_path), align_to=name), np.s_[30:370, 30:370]
    with caplog.at_level(logging.INFO):
        assert misplaced_photo(scene, image, window) < 0.002
    assert np.array_equal(scene.read("height", scene.grid).values, scene.read_unaligned("height", scene.grid).values)
    assert "height.tif) stays in place. rgb moves onto it, by -3.0 m east and +4.2 m north" in caplog.text
    (shift,) = json.loads(json.dumps(scene.provenance()))["shifts"]["rgb"]
    assert (shift["east"], shift["north"]) == pytest.approx((-3, 4.2), abs=0.1)


def test_a_name_that_is_no_source_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"--align-to names sar, which is not a source. Name one of: rgb, height"):
        Scene.open(pair(*town(0), tmp_path), align_to="sar")


@pytest.mark.parametrize("other", ["height", "thermal"])
@pytest.mark.parametrize("clicks", [False, True])
@pytest.mark.parametrize("photo_is_off", [False, True])
def test_the_sensor_that_the_prompts_fit_stays(photo_is_off, clicks, other, tmp_path):
    image, height = town(0)
    prompts = np.array([None, *(shapely.centroid(boxes_of(height)) if clicks else boxes_of(height))])
    image, height = (image.moved(2.4, 1.8), height) if photo_is_off else (image, height.moved(2.4, 1.8))
    sources = {"rgb": image.save(tmp_path / "rgb.tif"), other: height.save(tmp_path / "other.tif")}
    scene, told = Scene.open(sources), Scene.open(sources, align_to="rgb")
    scene.anchor_to(prompts)
    told.anchor_to(prompts)
    assert scene.anchor == pickle.loads(pickle.dumps(scene)).anchor == (other if photo_is_off else "rgb")
    assert told.anchor == "rgb"


def test_a_leaning_roof_moves_onto_its_heights_but_not_the_reverse(tmp_path):
    image, height = town(0)
    sources, place = pair(image.moved(1.1, 0), height, tmp_path), np.array([image.grid.extent.geom])
    assert Scene.open(sources).provenance(place)["shifts"] == {}
    (shift,) = Scene.open(sources, align_to="height").provenance(place)["shifts"]["rgb"]
    assert shift["east"] == pytest.approx(-1.1, abs=0.15)


def test_a_third_sensor_follows_the_photo_onto_the_heights(tmp_path):
    image, height = town(0)
    sources = pair(image.moved(3, 0), height, tmp_path) | {"thermal": height.moved(0, -4.8).save(tmp_path / "t.tif")}
    scene, window = Scene.open(sources, align_to="height"), np.s_[30:370, 30:370]
    assert (
        np.mean(np.abs(scene.read_physical("thermal", height.grid[window]) - height.values[:, *window]) > 1.5) < 0.002
    )


@pytest.mark.parametrize("pixel", [1.2, 2.4, 3.6])
def test_a_coarse_hyperspectral_cube_is_moved(pixel, tmp_path):
    image, _ = town(0, 600, 600)
    random, zoom = np.random.default_rng(0), round(pixel / 0.6)
    bands = np.einsum("bc,cyx->byx", random.dirichlet([0.5] * 3, 30), image.values).astype("float32")
    cube = Raster(
        ndimage.uniform_filter(bands, (0, zoom, zoom))[:, zoom // 2 :: zoom, zoom // 2 :: zoom], image.transform
    )
    cube = Raster(cube.values, image.transform @ Affine.scale(zoom)).moved(-7, 5)
    scene = Scene.open({"rgb": image.save(tmp_path / "rgb.tif"), "hsi": cube.save(tmp_path / "hsi.tif")})
    ((shift, applied),) = scene.registration.survey("hsi")
    assert applied
    assert math.hypot(shift.east - 7, shift.north + 5) < pixel / 3


@pytest.mark.parametrize("target", ["height.tif", "link.tif"])
def test_align_never_overwrites_a_source(target, tmp_path, run):
    sources = pair(*town(0, 60, 60), tmp_path)
    (tmp_path / "link.tif").symlink_to(sources["rgb"])
    before = [path.read_bytes() for path in sources.values()]
    result = run(
        "align", "--rgb", sources["rgb"], "--height", sources["height"], "-o", tmp_path / target, "--overwrite"
    )
    assert result.exit_code and "one of this job's sources" in result.output
    assert [path.read_bytes() for path in sources.values()] == before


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
    shift = Scene.open({"rgb": folder / "rgb.tif", "height": height}).registration.fields["height"].shift(0, 0)
    assert shift.applies(undo_lean=False)
    assert math.hypot(shift.east + east, shift.north + north) < 0.6


@pytest.mark.parametrize("name", ["beziers-centre", "beziers-south", "herault-quarry"])
def test_real_heights_in_place_are_left_alone(name, data):
    field = Scene.open(
        {sensor: data / "scenes" / name / f"{sensor}.tif" for sensor in ("rgb", "height")}
    ).registration.fields["height"]
    shifts = [field.shift(*region) for region in field.regions()]
    assert shifts
    assert all(shift.certain and not shift.applies(undo_lean=False) for shift in shifts)


@pytest.mark.slow
def test_real_lidar_stays_in_place_unless_the_boxes_were_drawn_on_the_photo(data):
    folder = data / "scenes/eugene"
    scene = Scene.open({"rgb": folder / "rgb.tif", "lidar": folder / "lidar"})
    boxes = gpd.read_file(folder / "loose_boxes.gpkg").to_crs(scene.grid.crs.wkt)
    assert scene.anchor == "height"
    scene.anchor_to(boxes.translate(4.5, 3.5).to_numpy())
    assert scene.anchor == "rgb"
    scene.anchor_to(boxes.geometry.to_numpy())
    assert scene.anchor == "height"


@pytest.mark.filterwarnings("ignore:Palette images")
def test_real_radar_is_moved_onto_its_own_photo_only(data, tmp_path):
    with Image.open(data / "sensors/sar-oem-figures/DFC25_T1-min.png") as file:
        figure = np.array(file.convert("RGB")).transpose(2, 0, 1)
    transform = Affine(0.5, 0, 720_000, 0, -0.5, 6_240_000)
    photo = Raster(figure[:, 6:590, 1216:1799], transform).save(tmp_path / "rgb.tif")

    def found(left, east):
        radar = Raster(figure[:1, 606:1190, left : left + 583], transform).moved(east, 0).save(tmp_path / f"{east}.tif")
        return Scene.open({"rgb": photo, "sar": radar}).registration.survey("sar")[0]

    (delivered, _), (moved, applied) = found(1216, 0), found(1216, 15)
    assert applied
    assert math.hypot(moved.east + 15 - delivered.east, moved.north - delivered.north) < 1
    assert not found(2420, 1)[1]
