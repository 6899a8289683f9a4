import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.sources.deliveries import open_files
from mmsam_geo.sources.elevation import open_elevation
from mmsam_geo.sources.terrain import open_heights
from mmsam_geo.sources.terrain.cells import Window
from mmsam_geo.sources.terrain.interpolation import interpolated

GRID = GeoBox((700, 700), Affine(1, 0, 700_000, 0, -1, 6_600_700), "EPSG:2154")
Y, X = np.indices(GRID.shape)
HOUSES = 6.0 * ((X % 45 > 30) & (Y % 40 > 28))
GROUNDS = {
    "level": 20 + 0 * X,
    "slope": 300 + 0.12 * X + 0.04 * Y,
    "hills": 500 + 25 * np.sin(X / 110) * np.cos(Y / 130),
}


def elevation(path, key="dsm"):
    return open_elevation(open_files([path], None), path.name, None, key=key)


def above_ground(surface, dtm):
    return open_heights(surface, dtm, "dsm")


def checked_height(source):
    return open_heights(source, None, "height")


def town(turn=0.0):
    """Synthetic heights: houses, and a warehouse 200 m square and 8 m high."""
    place = (X - 350 + 1j * (Y - 350)) * np.exp(1j * turn)
    reach = np.maximum(abs(place.real), abs(place.imag))
    return np.where(reach < 100, 8, HOUSES * (reach > 115))


@pytest.mark.parametrize(("ground", "turn"), [("level", 0), ("slope", 0), ("slope", 0.7)])
def test_filter_holds_under_a_warehouse(write_raster, ground, turn):
    height = town(turn)
    error = (
        above_ground(elevation(write_raster("a.tif", GROUNDS[ground] + height, GRID)), None).read(GRID).values[0]
        - height
    )
    assert np.abs(error[height == 8]).max() < 0.5
    assert np.percentile(np.abs(error), 99.5) < 0.3


def test_filter_finds_a_level_roof_on_a_slope(write_raster):
    ground, roof = 100 + 0.04 * X, town() == 8
    surface = np.where(roof, ground[roof].max() + 5, ground)
    height = above_ground(elevation(write_raster("a.tif", surface, GRID)), None).read(GRID).values[0]
    np.testing.assert_allclose(height, surface - ground, atol=0.3)


def test_filter_keeps_hills_and_ignores_pits(write_raster):
    surface = GROUNDS["hills"] + HOUSES
    surface[5::90, 5::90] -= 15
    height = above_ground(elevation(write_raster("a.tif", surface, GRID)), None).read(GRID).values[0]
    assert np.percentile(np.abs(height - HOUSES), 99) < 0.3


def test_windows_agree_where_they_meet(write_raster):
    path = write_raster("a.tif", GROUNDS["hills"] + town(), GRID)
    whole = above_ground(elevation(path), None).read(GRID).values[0]
    source = above_ground(elevation(path), None)
    for window in np.s_[300:360, 330:400], np.s_[0:90, 640:700], np.s_[500:600, 20:130]:
        np.testing.assert_allclose(source.read(GRID[window]).values[0], whole[window], atol=1e-3)


@pytest.mark.parametrize("columns", [700, 300])
def test_given_dtm_may_have_holes_or_end_early(write_raster, columns):
    height, ground = town(), GROUNDS["slope"]
    dtm = write_raster("dtm.tif", np.where(height > 0, -9999, ground - 1)[:, :columns], GRID[:, :columns])
    found = above_ground(elevation(write_raster("dsm.tif", ground + height, GRID)), elevation(dtm)).read(GRID).values[0]
    np.testing.assert_allclose(found[50:650, 50:200], height[50:650, 50:200] + 1, atol=0.01)
    np.testing.assert_allclose(found[50:650, 500:650], height[50:650, 500:650] + (columns == 700), atol=0.3)


@pytest.mark.parametrize("geoid", [48, -30])
def test_dtm_on_another_vertical_datum_is_left_out(write_raster, caplog, geoid):
    dsm = elevation(write_raster("dsm.tif", GROUNDS["slope"] + HOUSES + geoid, GRID))
    source = above_ground(dsm, elevation(write_raster("dtm.tif", GROUNDS["slope"], GRID)))
    np.testing.assert_allclose(source.read(GRID[200:300, 50:150]).values[0], HOUSES[200:300, 50:150], atol=0.3)
    assert f"{geoid:+} m from dtm.tif" in caplog.text


@pytest.mark.parametrize("void", [9999, 32767, 65535, -1000])
def test_impossible_elevations_are_void_and_do_not_blend(write_raster, void):
    pixels = elevation(write_raster("a.tif", np.where(HOUSES > 0, void, 3), GRID)).read(GRID[:90, :90].zoom_out(0.3))
    np.testing.assert_allclose(pixels.values[0, pixels.valid], 3, rtol=1e-5)
    assert 0.8 < pixels.valid.mean() < 0.95


def test_dsm_too_coarse_for_buildings_is_refused(write_raster):
    dsm = elevation(write_raster("srtm.tif", GROUNDS["hills"][::30, ::30], GRID.zoom_out(30)))
    with pytest.raises(InputError, match=r"srtm\.tif: pixels of 30 m are too coarse"):
        above_ground(dsm, None)


def test_dtm_of_another_place_is_refused(write_raster):
    dtm = elevation(write_raster("dtm.tif", GROUNDS["level"], GRID.translate_pix(5000, 0)))
    with pytest.raises(InputError, match=r"dtm\.tif .*705000.* does not overlap dsm\.tif .*700000"):
        above_ground(elevation(write_raster("dsm.tif", GROUNDS["level"], GRID)), dtm)


def test_dsm_in_feet(write_raster):
    grid = GeoBox(GRID.shape, Affine(1 / 0.3048, 0, 1_639_000, 0, -1 / 0.3048, 1_455_000), "EPSG:2903")
    source = above_ground(elevation(write_raster("a.tif", (GROUNDS["slope"] + town()) / 0.3048, grid)), None)
    assert source.read(grid[330:370, 330:370]).values.mean() == pytest.approx(8, abs=0.3)


@pytest.mark.parametrize("ground", [GROUNDS["slope"], 1.5 + 0 * X, -4 + 0 * X, 0.01 * X])
def test_elevations_given_as_height_are_taken_as_a_dsm(write_raster, caplog, ground):
    source = checked_height(elevation(write_raster("a.tif", ground + HOUSES, GRID)))
    np.testing.assert_allclose(source.read(GRID[100:200, 100:200]).values[0], HOUSES[100:200, 100:200], atol=0.3)
    assert "taken as a DSM" in caplog.text


@pytest.mark.parametrize("height", [town(), 0 * X, np.where(HOUSES > 0, HOUSES, -9999)])
def test_heights_are_left_alone(write_raster, height):
    source = elevation(write_raster("a.tif", height, GRID), "height")
    assert checked_height(source) is source


@pytest.mark.parametrize(
    "scene", ["beziers-north", "beziers-south", "beziers-centre", "herault-quarry", "herault-farmland"]
)
def test_real_heights_are_left_alone(data, scene):
    source = elevation(data / "scenes" / scene / "height.tif", "height")
    assert checked_height(source) is source


@pytest.mark.parametrize("nodata", [-9999, None])
@pytest.mark.slow
def test_real_heights_come_back_from_a_sloping_dsm_with_holes(data, write_raster, nodata):
    original = elevation(data / "scenes/beziers-centre/height.tif", "height")
    grid = original.rasters[0].grid
    pixels = original.read(grid)
    height = pixels.values[0]
    y, x = np.indices(height.shape) * 0.2
    holes = ~pixels.valid | ((x % 70 < 4) & (y % 55 < 6))
    surface = np.where(holes, -9999, 150 + 0.08 * x + 0.03 * y + 4 * np.sin(y / 80) + height)
    found = checked_height(elevation(write_raster("a.tif", surface, grid, nodata=nodata))).read(grid)
    np.testing.assert_array_equal(found.valid, ~holes)
    error = np.abs(found.values[0] - height)[~holes]
    assert error.mean() < 0.3
    assert np.percentile(error, 99) < 1.2


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.floats(-1, 1), st.floats(-1, 1), st.integers(1, 150), st.integers(1, 150), st.integers(-999, 999))
def test_interpolation_is_exact_on_planes(east, south, half_width, half_height, centre):
    def plane(window, hole=True):
        y, x = np.mgrid[window.top : window.bottom, window.left : window.right] - centre
        void = hole & (abs(x) < half_width) & (abs(y) < half_height)
        return np.where(void, np.nan, east * x + south * y).astype(np.float32)

    window = Window(centre, centre, centre, centre).padded(20)
    np.testing.assert_allclose(interpolated(plane, window), plane(window, hole=False), atol=1e-3)
