import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.features import geometry_mask

from mmsam_geo import Scene
from mmsam_geo.synthetic import SENSORS, make_town
from mmsam_geo.synthetic.materials import CODES
from mmsam_geo.synthetic.varied import camera
from mmsam_geo.synthetic.varied.palettes import Paint
from mmsam_geo.synthetic.varied.plan import Crown, Patch, Plan, Quad, Structure, Wing
from mmsam_geo.synthetic.varied.styles import ROUND, STYLES, plan_town
from mmsam_geo.synthetic.varied.world import VariedWorld
from mmsam_geo.synthetic.world import Survey

RED, GREY, BLUE = (
    Paint(CODES["paint"], np.array(colour, np.float32)) for colour in ([1, 0, 0], [0.5, 0.5, 0.5], [0, 0, 1])
)


def square(half):
    return Quad(*(half * corner for corner in (-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j)))


def red_block(eaves, lean=0j, crowns=()):
    """A red roof on blue walls, 20 m square, in the middle of 300 pixels. The sun is in the south at 45 degrees."""
    block = Structure([Wing(square(10), RED, eaves)], BLUE, "slab", shapely.box(-10, -10, 10, 10))
    plan = Plan(land=[Patch(square(60), GREY)], structures=[block], crowns=list(crowns))
    return VariedWorld(plan, 60, np.random.default_rng(0), Survey((180, 180), (45, 45), lean))


def record(sensor, world, folder):
    with rasterio.open(sensor(world, folder, np.random.default_rng(0))) as file:
        return file.read().astype(int)


def test_seeds_reach_every_style():
    assert set(ROUND) == set(STYLES)


@pytest.mark.parametrize("style", STYLES)
def test_footprints_are_valid_inside_the_town_and_hardly_overlap(style):
    _, footprints = zip(*plan_town(STYLES[style], 200, np.random.default_rng(1)).buildings, strict=True)
    assert shapely.is_valid(footprints).all()
    assert shapely.box(-100, -100, 100, 100).contains(shapely.union_all(footprints))
    assert shapely.union_all(footprints).area > 0.995 * shapely.area(footprints).sum()


@pytest.mark.parametrize(("eaves", "moved"), [(10, [0, 0]), (30, [15, -30])])
def test_only_a_towers_roof_leans_off_its_footprint(eaves, moved, tmp_path):
    red, green, blue = record(camera.rgb, red_block(eaves, lean=-0.2 - 0.1j), tmp_path)
    roof, walls = np.argwhere(red - green > 120).mean(0), np.argwhere(blue - green > 30).mean(0)
    assert roof - 149.5 == pytest.approx(moved, abs=0.5)
    assert walls[0] < roof[0] and walls[1] > roof[1]


def test_a_shadow_is_as_long_as_the_sun_makes_it(tmp_path):
    north_of_roof = record(camera.rgb, red_block(10), tmp_path)[1, :100, 120:180].mean(1)
    assert (north_of_roof < 0.7 * north_of_roof[:20].mean()).sum() == pytest.approx(50, abs=3)


def test_canopy_marks_only_crowns_that_are_above_the_roof(tmp_path):
    world = red_block(10, crowns=[Crown(-10 + 0j, 5, 20, GREY), Crown(10 + 0j, 5, 8, GREY)])
    hidden = record(camera.canopy, world, tmp_path)[0]
    assert hidden[150, [90, 110, 150, 190, 210]].tolist() == [1, 1, 0, 0, 1]


@pytest.mark.slow
def test_every_sensor_records_a_varied_town_and_the_seed_fixes_it(tmp_path):
    town = make_town(tmp_path / "all", 105, 90, [*SENSORS, "canopy"], varied=True)
    again = make_town(tmp_path / "one", 105, 90, ["sar"], varied=True)
    assert town.sources["sar"].read_bytes() == again.sources["sar"].read_bytes()
    with rasterio.open(town.sources["height"]) as file:
        roofs = geometry_mask(gpd.read_file(town.buildings).geometry, file.shape, file.transform, invert=True)
        assert (file.read(1)[roofs] > 2).mean() > 0.98


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(101, 105))
def test_a_scene_reads_the_sensors_that_differ_by_seed(seed, tmp_path):
    town = make_town(tmp_path, seed, 60, ["rgb", "sar", "hsi", "mslidar"], varied=True)
    assert set(town.sources) <= set(Scene.open(town.sources).sensors)
