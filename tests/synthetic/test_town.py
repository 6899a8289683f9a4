import geopandas as gpd
import laspy
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.features import geometry_mask

from mmsam_geo.errors import InputError
from mmsam_geo.synthetic import SENSORS, make_town
from mmsam_geo.synthetic.plain.layout import plan_town


@pytest.fixture(scope="module")
def village(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("village"), seed=3, size=90, sensors=list(SENSORS))


def on_and_off_roofs(town, sensor):
    with rasterio.open(town.sources[sensor]) as file:
        roofs = gpd.read_file(town.buildings).to_crs(file.crs)
        off, values = geometry_mask(roofs.geometry, file.shape, file.transform), file.read(1, masked=True)
    return values[~off], values[off]


@pytest.mark.parametrize("seed", range(8))
def test_footprints_are_single_polygons_that_do_not_overlap(seed):
    kinds, footprints = zip(*plan_town(200, np.random.default_rng(seed)).buildings, strict=True)
    assert {"house", "garage", "terrace", "courtyard", "warehouse", "tank"} == set(kinds)
    assert all(footprint.is_valid and footprint.geom_type == "Polygon" for footprint in footprints)
    assert shapely.union_all(footprints).area == pytest.approx(shapely.area(footprints).sum(), abs=0.5)


def test_the_default_town(town):
    boxes, buildings = gpd.read_file(town.boxes), gpd.read_file(town.buildings)
    assert boxes.building_id.equals(buildings.building_id)
    assert boxes.bounds.equals(buildings.bounds)
    with rasterio.open(town.sources["rgb"]) as rgb, rasterio.open(town.sources["dsm"]) as dsm:
        assert (rgb.res, dsm.res) == ((0.2, 0.2), (0.5, 0.5))
        assert rgb.crs != dsm.crs
    on, off = on_and_off_roofs(town, "dsm")
    assert on.mean() > off.mean() + 3 > 50


def test_a_seed_fixes_the_town_whatever_the_sensors(village, tmp_path):
    same, other = (make_town(tmp_path / str(seed), seed, 90, ["sar"]).sources["sar"].read_bytes() for seed in (3, 4))
    assert same == village.sources["sar"].read_bytes() != other


def test_heights_match_the_truth(village):
    on, off = on_and_off_roofs(village, "height")
    assert (on > 2).mean() > 0.98
    assert np.ma.median(off) < 0.1


def test_lidar_has_ground_noise_and_second_echoes_but_no_building_class(village):
    cloud = laspy.read(village.sources["lidar"])
    assert set(np.unique(cloud.classification)) == {1, 2, 7, 18}
    assert cloud.header.parse_crs().to_epsg() == 32631
    assert (np.array(cloud.classification)[np.array(cloud.return_number) == 2] == 2).mean() > 0.8
    roofs = gpd.read_file(village.buildings).union_all().buffer(-0.2)
    assert not (cloud.classification[shapely.contains_xy(roofs, cloud.x, cloud.y)] == 2).any()


def test_leaves_are_brightest_in_the_near_infrared_laser(village):
    clouds = map(laspy.read, village.sources["mslidar"])
    short, near, green = (np.median(cloud.intensity[np.array(cloud.number_of_returns) == 2]) for cloud in clouds)
    assert near > 2 * short > 2 * green


def test_the_cube_names_its_wavelengths_and_shows_the_red_edge(village):
    with rasterio.open(village.sources["hsi"]) as file:
        assert [file.tags(band)["wavelength"] for band in (1, 48)] == ["380.0", "1050.0"]
        assert np.median(file.read(34)) > 2 * np.median(file.read(20))


def test_an_unknown_sensor_is_refused(tmp_path):
    with pytest.raises(InputError, match="no sensor sonar"):
        make_town(tmp_path, sensors=["sonar"])
