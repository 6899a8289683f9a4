"""Updating an old layer, on a synthetic town whose photo is newer than its heights."""

import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from rasterio.features import rasterize
from scipy.ndimage import distance_transform_edt

from mmsam_geo import InputError, update_footprints
from mmsam_geo.synthetic import make_town
from mmsam_geo.update import _additions, _boxes

GONE, BUILT, OFFSET = range(3)


def older_heights(source, target, built):
    """Write heights that lack one house and have another, on the most open ground. Return that one."""
    with rasterio.open(source) as file:
        [heights], profile = file.read(), file.profile
    clearance = distance_transform_edt(np.pad(heights < 1, 1))[1:-1, 1:-1]
    middle = rasterio.transform.xy(profile["transform"], *np.unravel_index(clearance.argmax(), heights.shape))
    gone = shapely.Point(middle).buffer(5, cap_style="square")
    with rasterio.open(target, "w", **profile) as file:
        file.write(rasterize([(built.buffer(1), 0), (gone, 6)], out=heights, transform=file.transform), 1)
    return gone


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("update"), size=100, sensors=("rgb", "height"))


@pytest.fixture(scope="module")
def houses(town):
    truth = gpd.read_file(town.buildings)
    return truth[truth.kind == "house"].reset_index(drop=True)


@pytest.fixture(scope="module")
def update(town, houses, tmp_path_factory):
    """The old layer and its update. One house is only in the heights, one only in the photo, and one is 2 m off."""
    folder = tmp_path_factory.mktemp("sources")
    sources, old = {"rgb": town.sources["rgb"], "height": folder / "height.tif"}, houses.copy()
    old.loc[GONE, "geometry"] = older_heights(town.sources["height"], sources["height"], houses.geometry[BUILT])
    old.loc[[OFFSET], "geometry"] = old.loc[[OFFSET]].translate(1.4, -1.4)
    old = pd.concat([old.drop(BUILT), old[:1].set_geometry(old[:1].translate(900)), old[:1].set_geometry([None])])
    old = old.assign(change="mine", listed=True).to_crs(2154).reset_index(drop=True)
    update_footprints(sources, old, folder / "out.gpkg")
    return old, gpd.read_file(folder / "out.gpkg")


def iou(row, shape, crs):
    outline = gpd.GeoSeries([row.geometry], crs=2154).to_crs(crs)[0]
    return (outline & shape).area / (outline | shape).area


def test_every_old_row_keeps_its_place_and_attributes(update):
    old, updated = update
    assert updated.crs == old.crs
    assert updated.building_id[: len(old)].tolist() == old.building_id.tolist()
    assert set(updated.prompt_change[: len(old)]) == {"mine"}
    assert set(updated.change[len(old) :]) == {"new"} and updated.building_id[len(old) :].isna().all()
    assert updated.change[len(old) - 2 : len(old)].tolist() == ["not checked"] * 2
    assert updated.geometry[len(old) - 2].equals(old.geometry[len(old) - 2])


def test_old_heights_neither_keep_a_demolished_house_nor_hide_a_new_one(update, houses):
    old, updated = update
    assert updated.change[GONE] == "not found" and updated.geometry[GONE].equals(old.geometry[GONE])
    new = updated[updated.change == "new"]
    assert max(iou(row, houses.geometry[BUILT], houses.crs) for row in new.itertuples()) > 0.6


def test_an_offset_footprint_moves_onto_its_roof_and_gains_a_height(update, houses):
    [row] = update[1][update[1].building_id == houses.building_id[OFFSET]].itertuples()
    assert (row.change, row.sensors) == ("redrawn", "rgb+height")
    assert iou(row, houses.geometry[OFFSET], houses.crs) > 0.82 > row.old_iou
    assert row.height_m > 2


def test_a_box_grows_over_its_own_roof_but_not_along_a_terrace():
    old = gpd.GeoSeries([shapely.box(2, 0, 12, 10), shapely.box(30, 0, 36, 10)])
    found = gpd.GeoSeries([shapely.box(0, 0, 10, 10), shapely.box(24, 0, 48, 10)])
    assert _boxes(old, found).bounds.to_numpy().tolist() == [[0, 0, 12, 10], [30, 0, 36, 10]]


def test_infill_and_sheds_are_new_but_a_strip_beside_a_known_house_is_not():
    found = gpd.GeoDataFrame(geometry=[shapely.box(0, 0, 19, 10), shapely.box(30, 0, 32, 4)])
    known = gpd.GeoSeries([shapely.box(1, 0, 7, 10), shapely.box(13, 0, 19, 10)])
    assert sorted(_additions(found, known).area.round()) == [8, 60]


def test_the_command_leaves_footprints_outside_the_area_unchecked(run, town, houses, tmp_path):
    houses[:1].buffer(1).to_file(tmp_path / "area.gpkg")
    houses.to_file(tmp_path / "old.gpkg")
    files = ["--footprints", tmp_path / "old.gpkg", "--area", tmp_path / "area.gpkg", "-o", tmp_path / "out.gpkg"]
    output = run("update", "--rgb", town.sources["rgb"], *files).output
    assert ": 1 redrawn, " in output and f" 0 not found, {len(houses) - 1} not checked" in output
    assert output.count("Reading rgb") == 1


def test_a_house_that_runs_into_a_collar_keeps_its_outline(town, houses, tmp_path):
    order = houses.centroid.x.argsort().to_numpy()
    with rasterio.open(town.sources["rgb"]) as file:
        values, profile = file.read(), file.profile | {"nodata": 0}
        values[..., : file.index(*houses.centroid[order[0]].coords[0])[1]] = 0
    with rasterio.open(tmp_path / "rgb.tif", "w", **profile) as file:
        file.write(values)
    updated = update_footprints({"rgb": tmp_path / "rgb.tif"}, houses)
    assert updated.change[order[[0, -1]]].tolist() == ["not checked", "redrawn"]


def test_refusals(town, houses, tmp_path):
    photo, old = {"rgb": town.sources["rgb"]}, shutil.copy(town.buildings, tmp_path)
    with pytest.raises(InputError, match="needs the new photo"):
        update_footprints({"height": town.sources["height"]}, old)
    with pytest.raises(InputError, match="which writing would replace"):
        update_footprints(photo, old, old, overwrite=True)
    with pytest.raises(InputError, match="no footprint on the photo"):
        update_footprints(photo, houses.translate(5000))
    (cut := tmp_path / "cut.tif").write_bytes(photo["rgb"].read_bytes()[: photo["rgb"].stat().st_size // 2])
    with pytest.raises(InputError, match=r"cut\.tif: .*damaged"):
        update_footprints({"rgb": cut}, old, tmp_path / "out.gpkg")
    assert not (tmp_path / "out.gpkg").exists()
