from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from forms import RESAMPLED, SAME_PIXELS, STRETCHED, Raster, tiles, waves
from hypothesis import given, settings
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene
from mmsam_geo.sources.deliveries import open_files
from mmsam_geo.sources.handles import MAX_CACHE, MIN_CACHE, Handles
from mmsam_geo.sources.raster import RasterSource

IMAGE = waves()
INNER = np.s_[:, 4:-4, 4:-4]


def open_raster(paths):
    return RasterSource(open_files(paths), "test")


def read_rgb(source, window=IMAGE.grid, **options):
    return Scene.open({"rgb": source}, **options).read("rgb", window)


@pytest.mark.parametrize("form", SAME_PIXELS)
def test_a_form_gives_the_same_pixels_and_nothing_around_them(form, tmp_path):
    scene = Scene.open({"rgb": SAME_PIXELS[form](IMAGE, tmp_path)})
    pixels = scene.read("rgb", IMAGE.grid.pad(10))
    assert scene.resolution == 0.2
    assert pixels.valid.sum() == IMAGE.values[0].size
    np.testing.assert_allclose(pixels.values[:, 10:-10, 10:-10], IMAGE.values / 255, atol=1e-4)
    assert not pixels.values[:, ~pixels.valid].any()


@pytest.mark.parametrize("form", STRETCHED)
def test_deep_pixels_are_stretched_whatever_their_range_and_collar(form, tmp_path):
    low, high = np.percentile(IMAGE.values, [0.5, 99.5], axis=(1, 2), keepdims=True)
    pixels = read_rgb(STRETCHED[form](IMAGE, tmp_path))
    np.testing.assert_allclose(pixels.values, np.clip((IMAGE.values - low) / (high - low), 0, 1), atol=0.02)


@pytest.mark.parametrize("form", RESAMPLED)
def test_a_reprojected_form_lands_in_the_same_place(form, tmp_path):
    scene = Scene.open({"rgb": RESAMPLED[form](IMAGE, tmp_path)})
    pixels = scene.read("rgb", scene.grid)
    back = Raster(pixels.values, scene.grid.affine, scene.grid.crs.wkt).warped(IMAGE.grid)
    assert scene.resolution == pytest.approx(0.2, abs=0.011)
    assert pixels.valid.sum() * scene.resolution**2 == pytest.approx(IMAGE.grid.extent.area, rel=0.01)
    assert np.abs(back.values - IMAGE.values / 255)[INNER].mean() < 0.005


@pytest.fixture(scope="module")
def whole_and_tiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mosaic")
    return open_raster([IMAGE.save(folder / "whole.tif")]), open_raster(sorted(tiles(IMAGE, folder).iterdir()))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(x=st.floats(-40, 280), y=st.floats(-40, 220), pixel=st.floats(0.25, 1.9), angle=st.sampled_from([0, 0, 17]))
def test_tiles_leave_no_seams(whole_and_tiled, x, y, pixel, angle):
    transform = IMAGE.transform @ Affine.translation(x, y) @ Affine.rotation(angle) @ Affine.scale(pixel)
    whole, tiled = (source.read(GeoBox((90, 90), transform, IMAGE.crs)) for source in whole_and_tiled)
    assert (whole.valid == tiled.valid).all()
    np.testing.assert_allclose(tiled.values, whole.values, atol=0.01)


@pytest.mark.parametrize("zoom", [2, 2.5, 4, 5])
def test_a_coarse_window_averages_without_gaps(whole_and_tiled, zoom):
    window = IMAGE.grid[20:220, 20:280].zoom_out(zoom)
    expected = np.zeros((3, *window.shape), "float32")
    place = {"src_transform": IMAGE.transform, "dst_transform": window.affine}
    rasterio.warp.reproject(IMAGE.values, expected, **place, src_crs=IMAGE.crs, dst_crs=IMAGE.crs, resampling=5)
    for source in whole_and_tiled:
        assert source.read(window).valid.all()
        assert np.abs(source.read(window).values - expected).mean() < 4


def test_overviews_serve_coarse_windows(tmp_path):
    path = IMAGE.holding(np.full_like(IMAGE.values, 10)).save(tmp_path / "pyramid.tif")
    for value in (None, 200):
        with rasterio.open(path, "r+") as file:
            file.write(np.full_like(IMAGE.values, value)) if value else file.build_overviews([4])
    source = open_raster([path])
    assert source.read(IMAGE.grid).values.mean() == 200
    assert source.read(IMAGE.grid.zoom_out(5)).values.mean() == pytest.approx(10)


def test_threads_read_a_folder_of_more_files_than_stay_open(tmp_path):
    for row, column in np.ndindex(8, 10):
        part = IMAGE.crop(slice(30 * row, 30 * row + 30), slice(30 * column, 30 * column + 30))
        part.save(tmp_path / f"{row}" / f"{column}.tif")
    scene = Scene.open({"rgb": tmp_path})
    with ThreadPoolExecutor(4) as pool:
        for pixels in pool.map(lambda _: scene.read("rgb", IMAGE.grid), range(8)):
            np.testing.assert_allclose(pixels.values, IMAGE.values / 255, atol=1e-6)


def test_a_huge_sparse_vrt_costs_only_its_windows(tmp_path):
    IMAGE.holding(IMAGE.values[:1].astype("uint16")).save(tmp_path / "part.tif")
    transform = IMAGE.transform @ Affine.translation(-50_000, -50_000)
    (tmp_path / "huge.vrt").write_text(
        f"""<VRTDataset rasterXSize="100000" rasterYSize="100000"><SRS>{IMAGE.crs}</SRS>
        <GeoTransform>{", ".join(map(str, transform.to_gdal()))}</GeoTransform>
        <VRTRasterBand dataType="UInt16" band="1"><NoDataValue>0</NoDataValue><SimpleSource>
        <SourceFilename relativeToVRT="1">part.tif</SourceFilename><SrcRect xOff="0" yOff="0" xSize="300" ySize="240"/>
        <DstRect xOff="50000" yOff="50000" xSize="300" ySize="240"/></SimpleSource></VRTRasterBand></VRTDataset>"""
    )
    pixels = read_rgb(tmp_path / "huge.vrt")
    assert pixels.valid.all()
    assert np.corrcoef(pixels.values[0].ravel(), IMAGE.values[0].ravel())[0, 1] > 0.8


def test_bands_are_picked_by_number_or_name_and_never_guessed(tmp_path):
    five = IMAGE.holding(IMAGE.values[[2, 1, 0, 0, 1]])
    unnamed = five.save(tmp_path / "unnamed.tif", photometric="minisblack")
    names = {"descriptions": ("Blue", "Green", "Red", "NIR", "Red edge")}
    named = five.save(tmp_path / "named.tif", photometric="minisblack", attributes=names)
    for pixels in (read_rgb(unnamed, bands={"rgb": [3, 2, 1]}), read_rgb(named)):
        np.testing.assert_allclose(pixels.values, IMAGE.values / 255, atol=1e-6)
    with pytest.raises(InputError, match="--bands rgb="):
        read_rgb(unnamed)
    with pytest.raises(InputError, match="no band 6"):
        read_rgb(unnamed, bands={"rgb": [6, 2, 1]})


@pytest.mark.parametrize("offset", [0, 0.07])
@pytest.mark.parametrize("collar", [0, 255])
def test_an_undeclared_collar_hides_no_other_tile(collar, offset, tmp_path):
    values = IMAGE.values.copy()
    values[:, 40:200, 150:] = collar
    whole = IMAGE.moved(offset, 0).save(tmp_path / "whole.tif")
    pixels = read_rgb([IMAGE.holding(values).save(tmp_path / "sheet.tif"), whole])
    assert pixels.valid.all()
    assert np.abs(pixels.values - IMAGE.values / 255)[:, 40:200, 150:].mean() < 0.02


def test_a_white_collar_is_void_and_a_white_roof_is_not(tmp_path):
    image = waves(shape=(1500, 700))
    rows, columns = np.indices(image.grid.shape)
    collar = (rows / 3 + columns < 480) | (columns > 680)
    image.values[:, 1250:1320, 300:400] = image.values[:, -60:, :70] = 255  # the second at the file's corner
    assert read_rgb(image.save(tmp_path / "roofs.tif"), image.grid).valid.all()
    image.values[:, collar] = 255
    valid = read_rgb(image.save(tmp_path / "collar.tif"), image.grid).valid
    assert (valid == ~collar)[:1400].all()


def test_a_pattern_may_lie_in_a_folder_with_brackets(tmp_path):
    IMAGE.save(tmp_path / "Vol [2023] été" / "a.tif")
    assert read_rgb(tmp_path / "Vol [2023] été" / "*.tif").valid.all()


def test_zero_in_one_band_or_in_a_shadow_is_data(tmp_path):
    values = IMAGE.values.copy()
    values[0, 50:60] = 0
    assert read_rgb(IMAGE.holding(values).save(tmp_path / "red.tif", nodata=0)).valid.all()
    values[:, 100:120, 100:120] = 0
    assert read_rgb(IMAGE.holding(values).save(tmp_path / "shadow.tif")).valid.all()


@pytest.mark.parametrize("void", [-9999, -32768, -3.4e38, np.nan, np.inf])
@pytest.mark.parametrize("zoom", [0.7, 1, 4])
def test_undeclared_nodata_does_not_blend_into_its_neighbours(void, zoom, tmp_path):
    values = np.full((1, 240, 300), 7, "float32")
    values[0, 51:102, 51:102] = void
    pixels = open_raster([IMAGE.holding(values).save(tmp_path / "holes.tif")]).read(IMAGE.grid.zoom_out(zoom))
    np.testing.assert_allclose(pixels.values[0, pixels.valid], 7, rtol=1e-5)
    assert (~pixels.valid).mean() == pytest.approx(51 * 51 / values.size, abs=0.01)


def test_a_missing_crs_is_asked_for(tmp_path):
    path = Raster(IMAGE.values, IMAGE.transform, None).save(tmp_path / "bare.tif")
    with pytest.raises(InputError, match=r"bare\.tif.*--crs"):
        read_rgb(path)
    assert read_rgb(path, crs="EPSG:2154").valid.all()


@pytest.mark.parametrize("kept", [0, 0.0002, 0.6])
@pytest.mark.parametrize(
    ("name", "driver"),
    [
        ("a.tif", "GTiff"),
        ("a.tif", "COG"),
        ("a.jp2", "JP2OpenJPEG"),
        ("a.jpg", "JPEG"),
        ("a.png", "PNG"),
        ("a.bsq", "ENVI"),
    ],
)
def test_a_truncated_or_empty_file_is_named(name, driver, kept, tmp_path):
    path = IMAGE.save(tmp_path / name, driver)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=rf"{name}.*(truncated|empty)"):
        read_rgb(path)


def test_a_vrt_that_lost_its_file_names_it(tmp_path):
    path = SAME_PIXELS["VRT"](IMAGE, tmp_path)
    (tmp_path / "behind.tif").unlink()
    with pytest.raises(InputError, match=r"image\.vrt.*behind\.tif"):
        read_rgb(path)


def test_files_that_are_not_tiles_of_one_image_are_refused(tmp_path):
    plain = IMAGE.save(tmp_path / "rgb.tif")
    with pytest.raises(InputError, match="not tiles of one image"):
        read_rgb([plain, IMAGE.holding(IMAGE.values[:1]).save(tmp_path / "nir.tif")])
    with pytest.raises(InputError, match="one stretch"):
        read_rgb([plain, STRETCHED["16 bit"](IMAGE.moved(60, 0), tmp_path)])


@pytest.mark.parametrize("name", ["wide.tif", "wide.vrt"])
@pytest.mark.parametrize("tiled", [True, False])
def test_gdal_gets_a_large_cache_only_for_strips(tmp_path, monkeypatch, name, tiled):
    monkeypatch.setattr(Handles, "cache_bytes", MIN_CACHE)
    place = {"transform": IMAGE.transform, "crs": IMAGE.crs, "dtype": "uint8"}
    rasterio.open(tmp_path / "wide.tif", "w", "GTiff", 40_000, 2000, 3, **place, tiled=tiled, sparse_ok=True).close()
    rasterio.shutil.copy(tmp_path / "wide.tif", tmp_path / "wide.vrt", driver="VRT")
    open_files([tmp_path / name])
    with Handles().borrow(str(IMAGE.save(tmp_path / "small.tif"))):
        size = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    assert size < 32 * 2**20 if tiled else size == MAX_CACHE
