"""Every public sample file is read correctly, or refused with its cause."""

import numpy as np
import pytest
import rasterio

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene

NO_CRS, UNPLACED, SPARSE = "--crs", "no georeferencing", "too sparse"
UNCORRECTED, WORLD = "not terrain-corrected", "too much of the Earth"
REFUSED = {
    "las/1.2-with-color.copc.laz": ("lidar", "only as feet"),
    "las/autzen-utm.las": ("lidar", SPARSE),
    "las/epsg_4326.las": ("lidar", SPARSE),
    "las/las14_pdrf6.laz": ("lidar", SPARSE),
    "las/mvk-thin.las": ("lidar", SPARSE),
    "las/sample_c.las": ("lidar", NO_CRS),
    "las/warsaw_small.las": ("lidar", NO_CRS),
    "sar/cint16.tif": ("sar", UNCORRECTED),
    "tif/cog_gcps.tif": ("sar", UNCORRECTED),
    "tif/inverted_lat.tif": ("rgb", WORLD),
    "tif/rotated.tif": ("rgb", NO_CRS),
    "tif/world.rgb.tif": ("rgb", WORLD),
    "vrt/389225main_sw_1965_1024.jpg": ("rgb", UNPLACED),
    "vrt/5band.vrt": ("rgb", NO_CRS),
    "vrt/compdcs.vrt": ("rgb", UNCORRECTED),
    "vrt/rgba.tif": ("rgb", UNPLACED),
    "vrt/white-gemini-iv.vrt": ("rgb", UNCORRECTED),
    "worldfile/no_geo2.jpg": ("rgb", UNPLACED),
    "worldfile/toronto.tif": ("rgb", NO_CRS),
    "worldfile/world-file.png": ("rgb", NO_CRS),
}
# sensor, the CRS to state, metres of ground per pixel, the file's bands that are read
RASTERS = {
    "envi/envi": ("other", None, 30, range(1, 178)),
    "jp2/img-8bit.jp2": ("rgb", None, 320, [1, 2, 3]),
    "jp2/s2_band.jp2": ("rgb", None, 10, [1, 1, 1]),
    "sar/sar_hh.tif": ("sar", None, 2.5, [1]),
    "tif/201404_13SED190110_201404_0x1500m_CL_1_nodata.tif": ("rgb", None, 0.15, [1, 2, 3]),
    "tif/RGBA.uint16.tif": ("rgb", None, 1.38, [3, 2, 1]),
    "tif/cog_rgb.tif": ("rgb", None, 0.15, [1, 2, 3]),
    "tif/cog_rgb_mask.tif": ("rgb", None, 0.15, [1, 2, 3]),
    "tif/cog_rgba.tif": ("rgb", None, 0.15, [1, 2, 3]),
    "tif/cog_scale_epsg4326.tif": ("other", None, 436, [1, 2]),
    "tif/cogeo.tif": ("rgb", None, 0.472, [1, 2, 3]),
    "tif/float_raster_with_nodata.tif": ("other", None, 500, [1]),
    "tif/pix4d_alpha_nodata.tif": ("rgb", None, 0.353, [1, 2, 3]),
    "tif/rotated.tif": ("rgb", "EPSG:32631", 14.14, [1, 1, 1]),
    "vrt/5band.vrt": ("rgb", "EPSG:32631", 1, [1, 2, 3]),
    "worldfile/toronto.tif": ("rgb", "EPSG:26917", 100, [1, 2, 3]),
    "worldfile/world-file.png": ("rgb", "EPSG:32632", 0.15, [1, 2, 3]),
}
BLACK_COLLARS = {"worldfile/toronto.tif"}
# the width in metres, and the range in which the greatest height above ground lies
CLOUDS = {
    "las/1_4_w_evlr.laz": (153, (0, 3)),
    "las/4_6_crop.las": (62, (10, 25)),
    "las/autzen-bmx-2023.las": (36, (0, 4)),
    "las/autzen_trim.laz": (358, (24, 38)),
    "las/file_with_both_wkt_and_geotiff_vlrs.las": (18, (13, 17)),
    "las/las_with_several_extra_byte_bloc.laz": (350, (2, 30)),
}
OTHERS = {"SOURCE.md", "envi/envi.hdr", "tif/cog_cmap.tif", "worldfile/toronto.tfw", "worldfile/world-file.pgw"}


@pytest.fixture
def formats(data):
    return data / "formats"


def test_no_file_is_left_out(formats):
    files = {path.relative_to(formats).as_posix() for path in formats.rglob("*") if path.is_file()}
    assert files == {*REFUSED, *RASTERS, *CLOUDS, *OTHERS}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_cause(name, formats):
    sensor, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause) as refusal:
        Scene.open({sensor: formats / name})
    assert (formats / name).name in str(refusal.value)


@pytest.mark.parametrize("name", RASTERS)
def test_a_raster_gives_the_values_that_gdal_finds_at_the_same_places(name, formats):
    sensor, crs, resolution, bands = RASTERS[name]
    scene = Scene.open({sensor: formats / name}, crs=crs)
    source = scene.sources[sensor]
    assert source.resolution == pytest.approx(resolution, rel=0.01)
    with rasterio.open(formats / name) as file:
        stored, valid, transform = file.read(list(bands)), file.dataset_mask() > 0, file.transform
        scales, offsets = (np.take(numbers, np.subtract(bands, 1)) for numbers in (file.scales, file.offsets))
        if file.colorinterp[-1].name == "alpha":
            valid &= file.read(file.count) > 0
        if name in BLACK_COLLARS:
            valid &= stored.any(axis=0)
        expected = 20 * np.log10(np.abs(stored)) if sensor == "sar" else (stored.T * scales + offsets).T
    rows, columns = np.random.default_rng(0).integers(0, valid.shape, (12, 2)).T
    to_grid = source.crs.transformer_to_crs(scene.grid.crs)
    for row, column in zip(rows, columns, strict=True):
        x, y = ~scene.grid.affine @ to_grid(*(transform @ (column + 0.5, row + 0.5)))
        found = scene.read_physical(sensor, scene.grid.translate_pix(x - 0.5, y - 0.5).crop((1, 1)))[:, 0, 0]
        if valid[row, column]:
            np.testing.assert_allclose(found, expected[:, row, column], rtol=1e-3, atol=0.1)
        else:
            assert np.isnan(found).all()


def test_a_palette_gives_its_colours(formats):
    source = Scene.open({"rgb": formats / "tif/cog_cmap.tif"}).sources["rgb"]
    with rasterio.open(formats / "tif/cog_cmap.tif") as file:
        indices, palette = file.read(1, window=((4000, 4200), (3000, 3200))), file.colormap(1)
    pixels = source.read(source.rasters[0].grid[4000:4200, 3000:3200])
    assert np.array_equal(pixels.valid, indices != 0)
    assert np.array_equal(pixels.values[:, pixels.valid].T, [palette[index][:3] for index in indices[pixels.valid]])
    assert pixels.valid.any()


def test_an_envi_header_stands_for_its_cube(formats):
    bands = Scene.open({"hsi": formats / "envi/envi.hdr"}).sources["hsi"].bands
    assert (bands[0], bands[-1]) == ("468 nm", "2401 nm")


@pytest.mark.parametrize("name", CLOUDS)
def test_a_cloud_gives_metres(name, formats):
    width, (low, high) = CLOUDS[name]
    scene = Scene.open({"lidar": formats / name})
    left, _, right, _ = scene.coverage.bounds
    assert right - left == pytest.approx(width, abs=4)
    assert low < np.nanmax(scene.read_physical("height", scene.grid)) < high
