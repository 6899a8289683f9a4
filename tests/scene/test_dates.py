import datetime

import numpy as np
import pytest
from affine import Affine
from forms import Raster

from mmsam_geo import InputError
from mmsam_geo.scene import Scene


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, transform = tmp_path_factory.mktemp("dates"), Affine(0.3, 0, 720_000, 0, -0.3, 6_240_000)
    values = np.random.default_rng(0).uniform(0, 1, (3, 40, 40)).astype("float32")
    bands = {"rgb": (values * 255).astype("uint8"), "height": values[:1], "thermal": values[:1]}
    return {name: Raster(data, transform).save(folder / f"{name}.tif") for name, data in bands.items()}


@pytest.mark.parametrize(
    ("dates", "newest"),
    [
        ({}, {"rgb"}),
        ({"lidar": 2030}, {"rgb"}),
        ({"rgb": "2015"}, {"rgb"}),
        ({"rgb": "2021-06", "lidar": "2023"}, {"height"}),
        ({"rgb": "2021-06", "dsm": "2021-10"}, {"height"}),
        ({"rgb": "2021-06", "height": 2021}, {"rgb", "height"}),
        ({"rgb": "2021-6-30", "height": datetime.date(2021, 7, 1), "thermal": "2021"}, {"height", "thermal"}),
        ({"rgb": "2021", "dtm": "2024"}, {"rgb"}),
    ],
)
def test_the_newest_sensors(dates, newest, files):
    assert Scene.open(files, dates=dates).newest == newest


def test_without_a_photo_undated_sensors_tie(files):
    assert Scene.open(files).newest_of(["height", "thermal"]) == {"height", "thermal"}


def test_a_date_that_cannot_be_compared_with_the_photos_is_pointed_out(files, caplog):
    Scene.open(files, dates={"height": 2030})
    assert "The photo has no date" in caplog.text


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ({"rgb": "06/2021"}, "is not a date"),
        ({"rgb": "2021-13"}, "is not a date"),
        ({"sar": "2021"}, "not a source"),
        ({"lidar": "2021", "height": "2022"}, "two dates"),
    ],
)
def test_a_wrong_date_is_refused(dates, message, files):
    with pytest.raises(InputError, match=message):
        Scene.open(files, dates=dates)


@pytest.mark.slow
def test_the_colours_and_heights_of_one_cloud_have_one_date(data):
    cloud = data / "scenes/dordogne/points.laz"
    for dates in ({}, {"lidar": "2021"}):
        assert Scene.open({"rgb": cloud, "lidar": cloud}, crs=2154, dates=dates).newest == {"rgb", "height"}
