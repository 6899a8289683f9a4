import pickle

import numpy as np
import pytest
import rasterio
from affine import Affine
from forms import RESAMPLED, Raster, waves
from hypothesis import given, settings
from hypothesis import strategies as st
from odc.geo.xr import wrap_xr

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene
from mmsam_geo.sources.crs import ground_steps

IMAGE = waves()


def array_of(raster):
    return wrap_xr(raster.values.transpose(1, 2, 0), raster.grid)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(lon=st.floats(-179, 179), lat=st.floats(-75, 75), crs=st.sampled_from(["EPSG:4326", "EPSG:3857", "utm"]))
def test_the_grid_is_north_up_in_true_metres_anywhere(lon, lat, crs):
    grid = Raster(IMAGE.values, Affine(2e-6, 0, lon, 0, -2e-6, lat), "EPSG:4326").grid.to_crs(crs)
    scene = Scene.open({"rgb": wrap_xr(np.ones(grid.shape.yx, "uint8"), grid)})
    steps = ground_steps(scene.grid.crs, *scene.coverage.centroid.coords[0])
    np.testing.assert_allclose(np.linalg.norm(steps, axis=0), 1, atol=0.006)
    assert steps.diagonal().min() > 0.99
    assert scene.grid.extent.geom.buffer(0.001).contains(scene.coverage)
    assert scene.crs == grid.crs.proj


@pytest.mark.parametrize("form", [None, "degrees", "feet", "Web Mercator"])
def test_a_crop_gives_the_same_patches(form, tmp_path):
    image = Raster.load(RESAMPLED[form](IMAGE, tmp_path)) if form else IMAGE.moved(0.07, 0.13)
    whole = Scene.open({"rgb": image.save(tmp_path / "whole.tif")})
    crop = Scene.open({"rgb": image.crop(slice(45, 190), slice(71, 250)).save(tmp_path / "crop.tif")})
    relative = ~whole.grid.affine @ crop.grid.affine
    assert crop.grid.crs == whole.grid.crs
    assert relative.almost_equals(Affine.translation(*(32 * np.round([relative.c / 32, relative.f / 32]))), 1e-3)
    window = crop.grid[50:100, 50:100]
    np.testing.assert_allclose(crop.read("rgb", window).values, whole.read("rgb", window).values, atol=1e-3)


def test_true_metres_are_not_resampled(tmp_path):
    scene = Scene.open({"rgb": IMAGE.moved(0.07, 0.13).save(tmp_path / "off.tif")})
    pixels = scene.read("rgb", scene.grid)
    np.testing.assert_allclose(pixels.values[:, pixels.valid], IMAGE.values.reshape(3, -1) / 255, atol=1e-6)


@pytest.mark.parametrize(("pixel", "expected"), [(0.03, 0.1), (0.125, 0.125), (0.3, 0.3), (1, 0.3), (2, 0.5)])
def test_default_resolution(pixel, expected):
    image = Raster(IMAGE.values, Affine(pixel, 0, 721_000, 0, -pixel, 6_248_000))
    assert Scene.open({"rgb": array_of(image)}).resolution == expected


def test_each_sensor_keeps_its_own_extent(tmp_path):
    thermal = waves(bands=1).moved(30, 0).projected("EPSG:32631").save(tmp_path / "night.tif", nodata=0)
    scene = Scene.open({"thermal": thermal, "rgb": IMAGE.save(tmp_path / "rgb.tif")}, align=False)
    rgb, night = (scene.read(sensor, scene.grid).valid for sensor in scene.sensors)
    assert list(scene.sensors.items()) == [("rgb", 3), ("thermal", 1)]
    assert scene.crs.to_epsg() == 2154
    assert [(rgb & ~night).sum(), (rgb & night).sum(), (night & ~rgb).sum()] == pytest.approx([36_000] * 3, rel=0.02)
    assert not scene.read("rgb", IMAGE.moved(5000, 0).grid).valid.any()


@pytest.mark.parametrize("elsewhere", [IMAGE.moved(500, 0), Raster(IMAGE.values, IMAGE.transform, "EPSG:32750")])
def test_sources_that_do_not_overlap_give_both_extents(elsewhere, tmp_path, run):
    result = run("info", "--rgb", IMAGE.save(tmp_path / "a.tif"), "--source", f"x={elsewhere.save(tmp_path / 'b.tif')}")
    assert result.exit_code == 1
    for text in ("a.tif", "b.tif", "does not overlap", "x 721104 to 721164", f"x {elsewhere.transform.c:.0f} to"):
        assert text in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "at least one source"),
        (["--rgb", "nothing.tif"], "no such file"),
        (["--rgb", "*.jp2"], "no such file"),
        (["--rgb", "empty"], "holds no file"),
        (["--rgb", "a.tif", "--crs", "Lambert?"], "is not a CRS"),
        (["--rgb", "a.tif", "--resolution", "0"], "out of range"),
        (["--rgb", "a.tif", "--bands", "red"], "not a list of bands"),
        (["--rgb", "a.tif", "--bands", "sar=1"], "not a source"),
        (["--rgb", "a.tif", "--dtm", "a.tif"], "Give --dsm or --lidar"),
        (["--dsm", "a.tif", "--height", "a.tif"], "both give height"),
        (["--source", "a.tif"], "NAME=PATH"),
    ],
)
def test_bad_options_get_a_message(arguments, message, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    IMAGE.save("a.tif")
    (tmp_path / "empty").mkdir()
    result = run("info", *arguments)
    assert result.exit_code in (1, 2)
    assert message in result.output


def test_info_says_what_was_understood(tmp_path, run):
    nir = waves(bands=1).moved(30, 0).save(tmp_path / "nir.tif")
    output = run("info", "--rgb", IMAGE.save(tmp_path / "a.tif"), "--bands", "3,2,1", "--source", f"nir={nir}").output
    for text in ("EPSG:2154", "metre", "0.2 m", "bands 3, 2, 1", "covers 50% of rgb"):
        assert text in output


@pytest.mark.parametrize("arrange", [lambda a: a, lambda a: a.transpose("band", "x", "y").chunk(64), lambda a: a[::-1]])
def test_arrays_go_in(arrange):
    pixels = Scene.open({"rgb": arrange(array_of(IMAGE))}).read("rgb", IMAGE.grid)
    np.testing.assert_allclose(pixels.values, IMAGE.values / 255, atol=1e-4)


def test_arrays_that_are_not_one_placed_image_are_refused():
    with pytest.raises(InputError, match="Select one image"):
        Scene.open({"rgb": array_of(IMAGE).expand_dims(time=2)})
    with pytest.raises(InputError, match="DataArray"):
        Scene.open({"rgb": IMAGE.values})


def test_the_stack_comes_out_lazily_and_travels(tmp_path):
    nir = waves(bands=1).moved(210, 0)
    wide = IMAGE.holding(np.tile(IMAGE.values, 4))
    stack = Scene.open({"rgb": wide.save(tmp_path / "a.tif"), "nir": nir.save(tmp_path / "b.tif")}).to_xarray()
    assert stack.rgb.data.numblocks == (1, 1, 2)
    assert stack.nir.odc.geobox.crs == "EPSG:2154"
    with rasterio.open(tmp_path / "b.tif", "r+") as file:  # nothing has been computed yet
        file.write(np.full_like(nir.values, 9))
    stack = pickle.loads(pickle.dumps(stack))
    left, bottom, right, top = wide.grid.boundingbox
    np.testing.assert_array_equal(stack.rgb.sel(x=slice(left, right), y=slice(top, bottom)), wide.values)
    assert stack.nir.sum() == 9 * nir.values.size


@pytest.mark.parametrize(("name", "resolution"), [("banepa", 0.13), ("vegas", 0.27)])
def test_real_folders_of_tiles_in_degrees(name, resolution, data):
    scene = Scene.open({"rgb": data / "scenes" / name / "rgb"})
    column, row = ~scene.grid.affine @ scene.coverage.representative_point().coords[0]
    pixels = scene.read("rgb", scene.grid.translate_pix(int(column) - 256, int(row) - 256).crop((512, 512)))
    assert scene.resolution == resolution
    assert pixels.valid.all()
    assert 0.1 < pixels.values.std() < 0.35
