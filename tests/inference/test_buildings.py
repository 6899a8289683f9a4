"""Rows and limits, on a constructed yard: a tall house, its low annex, and a pool."""

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.features import rasterize

from mmsam_geo import InputError, Scene
from mmsam_geo.inference.buildings import Limits, describe
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.models.spec import find_model

WEST, SOUTH = 500_000, 4_800_000
BOTH = ("rgb", "height")


def found(west, east, depth=10, score=0.9, seen_by=BOTH):
    shape = shapely.box(WEST + west, SOUTH + 10, WEST + east, SOUTH + 10 + depth)
    return Prediction(shapely.MultiPolygon([shape]), score, BOTH, seen_by)


HOUSE, ANNEX, POOL = found(10, 22), found(22, 26, score=0.6), found(35, 40)


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    folder, transform = tmp_path_factory.mktemp("yard"), Affine(0.25, 0, WEST, 0, -0.25, SOUTH + 50)
    heights = rasterize([(HOUSE.geometry, 9), (ANNEX.geometry, 2.5)], (200, 200), transform=transform, dtype="float32")
    for name, values in (("height", heights[None]), ("rgb", np.full((3, 200, 200), 90, np.uint8))):
        with rasterio.open(
            folder / f"{name}.tif", "w", "GTiff", 200, 200, len(values), 32631, transform, values.dtype
        ) as file:
            file.write(values)

    def predictor(**dates):
        return Predictor(
            Scene.open({name: folder / f"{name}.tif" for name in BOTH}, align=False, dates=dates), find_model(None)
        )

    return predictor


def test_each_footprint_has_its_own_height(yard):
    house, annex, new, nothing = describe(yard(), [HOUSE, ANNEX, found(35, 40, seen_by=("rgb",)), Prediction()])
    assert (house.height_m, annex.height_m, annex.roof_top_m, annex.area_m2) == (9, 2.5, 2.5, 40)
    assert (new.sensors, new.seen_by) == ("rgb+height", "rgb")
    assert np.isnan([new.height_m, new.roof_low_m, new.roof_top_m, nothing.height_m]).all()


def test_the_newest_heights_measure_a_roof_that_the_detector_misses_in_them(yard):
    missed = [found(22, 26, seen_by=("rgb",))]
    assert describe(yard(rgb=2024, height=2024), missed)[0].height_m == 2.5
    assert describe(yard().subset(["height"]), missed)[0].height_m == 2.5
    assert np.isnan(describe(yard(rgb=2024, height=2020), missed)[0].height_m)


def test_only_heights_as_new_as_the_photo_rule_out_a_pool(yard):
    everything = [HOUSE, ANNEX, POOL]
    assert Limits().keep(yard(), everything) == everything
    assert Limits().keep(yard(rgb=2024, height=2020), everything) == everything
    assert Limits().keep(yard(rgb=2024, height=2024), everything) == [HOUSE, ANNEX]
    assert Limits().keep(yard().subset(["height"]), everything) == [HOUSE, ANNEX]
    assert Limits(min_height=0).keep(yard().subset(["height"]), everything) == everything


def test_limits_that_are_given(yard):
    everything, predictor = [HOUSE, ANNEX, POOL, found(30, 32, depth=2)], yard()
    assert Limits(min_height=3).keep(predictor, everything) == [HOUSE]
    assert Limits(min_area=45).keep(predictor, everything) == [HOUSE, POOL]
    assert Limits(min_area=0, min_score=0.7).keep(predictor, everything) == [HOUSE, POOL, everything[3]]
    with pytest.raises(InputError, match="needs heights"):
        Limits(min_height=2).keep(predictor.subset(["rgb"]), everything)


@pytest.mark.parametrize("limit", [{"min_score": 80}, {"min_area": -1}, {"min_height": np.nan}])
def test_limits_out_of_range_are_refused(limit):
    with pytest.raises(InputError, match="out of range"):
        Limits(**limit)
