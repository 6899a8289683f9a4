"""Whole updates, on a synthetic town whose photo is newer than its heights."""

import json
import logging
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from geopandas.testing import assert_geodataframe_equal
from rasterio.features import rasterize
from scipy.ndimage import distance_transform_edt

from mmsam_geo import InputError, update_footprints
from mmsam_geo.jobs.journal import Journal
from mmsam_geo.synthetic import make_town

slow = pytest.mark.slow
BUILT, EXTENDED = range(2)
"""Rows of `truth`. In the old layer, the row of the house since built holds the one since demolished."""
OFFSET = (1.6, -1.2)


def older_heights(source, target, built):
    """Write heights that lack one house and have another, on the most open ground. Return that one."""
    with rasterio.open(source) as file:
        [heights], profile = file.read(), file.profile
    clearance = distance_transform_edt(np.pad(heights < 1, 1))[1:-1, 1:-1]
    middle = rasterio.transform.xy(profile["transform"], *np.unravel_index(clearance.argmax(), heights.shape))
    gone = shapely.Point(middle).buffer(4, cap_style="square")
    with rasterio.open(target, "w", **profile) as file:
        file.write(rasterize([(built.buffer(1), 0), (gone, 6)], out=heights, transform=file.transform), 1)
    return gone


def iou(one, other):
    return (one & other).area / (one | other).area


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("update"), size=100, sensors=("rgb", "height"))


@pytest.fixture(scope="module")
def truth(town):
    """All buildings, with the houses that stand in the open first."""
    buildings = gpd.read_file(town.buildings)
    with rasterio.open(town.sources["height"]) as file:
        rims = buildings.buffer(2).difference(buildings.buffer(1)).sample_points(50, rng=0)
        crowding = [np.mean([h > 1 for (h,) in file.sample(shapely.get_coordinates(rim))]) for rim in rims]
    return buildings.iloc[np.lexsort((crowding, buildings.kind != "house"))].reset_index(drop=True)


@pytest.fixture(scope="module")
def sources(town, truth, tmp_path_factory):
    """And the house that only the old heights show."""
    heights = tmp_path_factory.mktemp("sources") / "height.tif"
    gone = older_heights(town.sources["height"], heights, truth.geometry[BUILT])
    return {"rgb": town.sources["rgb"], "height": heights}, gone


@pytest.fixture(scope="module")
def old(truth, sources):
    """The layer of the heights' time: shifted, in another CRS, and with rows that cannot be checked."""
    old = truth.assign(change="mine", listed=True)
    west, south, east, north = truth.geometry[EXTENDED].bounds
    old.loc[EXTENDED, "geometry"] &= shapely.box(west, south, (west + east) / 2, north)
    old.loc[BUILT, "geometry"] = sources[1]
    old = old.set_geometry(old.translate(*OFFSET))
    old = pd.concat([old, old[:1].set_geometry(old[:1].translate(900)), old[:1].set_geometry([None])])
    return old.to_crs(4326).reset_index(drop=True)


@pytest.fixture(scope="module")
def updated(old, sources, tmp_path_factory):
    output = tmp_path_factory.mktemp("updated") / "out.gpkg"
    update_footprints(sources[0], old, output)
    return output


@slow
def test_every_old_row_keeps_its_place_and_attributes_and_an_unchanged_one_its_geometry(old, updated):
    result = gpd.read_file(updated)
    kept, new = result[: len(old)], result[len(old) :]
    assert result.crs == old.crs
    assert kept.building_id.tolist() == old.building_id.tolist() and set(kept.prompt_change) == {"mine"}
    assert set(new.change) == {"new"} and new.building_id.isna().all()
    assert new.change_score.is_monotonic_decreasing
    assert kept.change[-2:].tolist() == ["not checked"] * 2
    assert (kept.change == "unchanged").sum() >= len(old) - 6
    same = kept.change != "changed"
    assert np.array_equal(shapely.get_coordinates(kept.geometry[same]), shapely.get_coordinates(old.geometry[same]))


@slow
def test_old_heights_neither_keep_a_demolished_house_nor_hide_a_new_one(updated, truth):
    result = gpd.read_file(updated).to_crs(truth.crs)
    assert result.change[BUILT] == "not found"
    built = truth.translate(*OFFSET)[BUILT]
    assert max(iou(shape, built) for shape in result.geometry[result.change == "new"]) > 0.7


@slow
def test_an_extended_house_keeps_its_corners_and_its_old_outline(old, updated, truth):
    result = gpd.read_file(updated)
    row, before = result.loc[EXTENDED], old.geometry[EXTENDED]
    assert (row.change, row.change_note) == ("changed", "extended")
    assert shapely.from_wkt(row.old_wkt).equals_exact(before, 1e-13)
    assert iou(result.to_crs(truth.crs).geometry[EXTENDED], truth.translate(*OFFSET)[EXTENDED]) > 0.75
    assert min(before.exterior.coords) in map(tuple, shapely.get_coordinates(row.geometry))


@slow
def test_the_layers_offset_is_recorded(updated):
    found = json.loads(pyogrio.read_info(updated)["layer_metadata"]["MMSAM_GEO_UPDATE"])["offset"]
    assert (-found["east"], -found["north"]) == pytest.approx(OFFSET, abs=0.5)


@slow
def test_run_on_its_own_output_it_changes_nothing(sources, updated):
    first, second = gpd.read_file(updated), update_footprints(sources[0], updated)
    assert [name for name in second.columns if name != "fid"] == list(first.columns)
    assert second.change.tolist() == first.change.replace(["new", "changed"], "unchanged").tolist()
    assert second.geometry.to_wkb().equals(first.geometry.to_wkb())
    assert second.score.equals(first.score)


@slow
def test_a_shapefile_of_an_update_can_be_written_and_updated_again(town, old, tmp_path):
    photo, first, second = {"rgb": town.sources["rgb"]}, tmp_path / "first.shp", tmp_path / "second.shp"
    layer = old[["geometry"]].set_geometry(old.segmentize(1e-5))
    assert update_footprints(photo, layer, first).old_wkt.str.len().max() > 254
    update_footprints(photo, first, second)
    assert list(pyogrio.read_info(first)["fields"]) == list(pyogrio.read_info(second)["fields"])


@slow
def test_halves_add_up_to_the_whole(sources, old, updated, truth):
    whole = gpd.read_file(updated)
    west, south, east, north = truth.total_bounds + np.array([-50, -50, 50, 50])
    middle = truth.geometry[EXTENDED].centroid.x
    areas = (
        gpd.GeoSeries([shapely.box(a, south, b, north)], crs=truth.crs) for a, b in ((west, middle), (middle, east))
    )
    halves = pd.concat([update_footprints(sources[0], old, area=area) for area in areas])

    def checked(rows):
        rows = rows[rows.change != "not checked"]
        return sorted(zip(rows.change, rows.geometry.bounds.round(7).to_numpy().tolist(), strict=True))

    assert checked(halves) == checked(whole)


@slow
@pytest.mark.parametrize("with_photo", [False, True])
def test_heights_decide_alone_or_when_they_are_the_newest(with_photo, sources, truth):
    given, extra = sources
    dates = {"rgb": "2018", "height": "2022-05"} if with_photo else None
    result = update_footprints(given if with_photo else {"height": given["height"]}, truth, dates=dates)
    assert result.change[BUILT] == "not found"
    assert (result.change == "unchanged").sum() >= len(truth) - 2
    [row] = result[(result.change == "new") & result.intersects(extra.centroid)].itertuples()
    assert row.height_m == pytest.approx(6, abs=0.2)


@slow
def test_redraw_puts_poor_outlines_on_their_roofs(town, truth):
    poor = truth.set_geometry(truth.rotate(8).translate(*OFFSET))
    result = update_footprints({"rgb": town.sources["rgb"]}, poor, redraw=True)[: len(truth)]
    redrawn = result.change == "redrawn"
    assert redrawn.mean() > 0.6 and result.old_wkt[redrawn].notna().all()
    before, after = (np.mean([*map(iou, rows.geometry[redrawn], truth.geometry[redrawn])]) for rows in (poor, result))
    assert after > before + 0.1


@slow
def test_only_new_buildings_are_split_along_parcels(town, truth):
    lines = [shapely.LineString([(p.x, p.y - 12), (p.x, p.y + 12)]) for p in truth.centroid[:2]]
    result = update_footprints({"rgb": town.sources["rgb"]}, truth[1:], split_by=gpd.GeoSeries(lines, crs=truth.crs))
    assert result.intersects(truth.geometry[1].buffer(-1)).sum() == 1
    one, other = result.geometry[(result.change == "new") & result.intersects(truth.geometry[0])]
    assert one.touches(other) and iou(one | other, truth.geometry[0]) > 0.7


@slow
@pytest.mark.parametrize(("value", "nodata"), [(0, 0), (0, None), (255, None)])
def test_a_house_in_a_collar_is_not_checked(value, nodata, town, truth, tmp_path):
    houses = truth[truth.kind == "house"].centroid.x.sort_values()
    with rasterio.open(town.sources["rgb"]) as file:
        values, profile = file.read(), file.profile | {"nodata": nodata}
        values[..., : file.index(houses.iloc[0], 0)[1]] = value
    with rasterio.open(tmp_path / "rgb.tif", "w", **profile) as file:
        file.write(values)
    result = update_footprints({"rgb": tmp_path / "rgb.tif"}, truth)
    assert result.change[houses.index[[0, -1]]].tolist() == ["not checked", "unchanged"]


@slow
def test_a_register_keeps_its_keys_heights_points_and_text(run, town, truth, tmp_path):
    shapes = [*shapely.force_3d(truth.geometry[1:], 42.5), shapely.Point(*truth.total_bounds[:2], 3)]
    columns = {"fid": 1000 + 7 * np.arange(len(shapes)), "parcel": "1204/05/11", "area_m2": 1.5}
    register = gpd.GeoDataFrame(columns, geometry=shapes, crs=truth.crs)
    register.to_file(tmp_path / "register.gpkg")
    files = ["--footprints", tmp_path / "register.gpkg", "-o", tmp_path / "out.gpkg"]
    output = run("update", "--rgb", town.sources["rgb"], *files).output
    assert output.count("Reading rgb") == 1 and ", 1 not checked" in output
    result = gpd.read_file(tmp_path / "out.gpkg", fid_as_index=True).reset_index()
    kept = np.flatnonzero(result.change[: len(shapes)] != "changed")
    assert len(kept) >= len(shapes) - 2 and result.fid[: len(shapes)].equals(register.fid)
    assert_geodataframe_equal(result.loc[kept, register.columns], register.loc[kept], check_dtype=False)
    assert result.has_z[: len(shapes)].all()
    assert result.fid.iloc[-1] > register.fid.max() and result.area_m2.iloc[-1] > 15


@slow
def test_closed_lines_in_a_dxf_are_footprints(town, truth, tmp_path):
    gpd.GeoDataFrame(geometry=truth.explode().exterior.values, crs=truth.crs).to_file(tmp_path / "old.dxf")
    result = update_footprints({"rgb": town.sources["rgb"]}, tmp_path / "old.dxf", tmp_path / "out.gpkg")
    assert (result.change == "unchanged").mean() > 0.85


@slow
def test_a_stopped_update_resumes_on_dask_or_here_with_the_same_result(town, truth, tmp_path, monkeypatch, caplog):
    distributed = pytest.importorskip("distributed")
    arguments = {"sources": {"rgb": town.sources["rgb"]}, "footprints": truth[1:], "resolution": 0.13}
    save = Journal.save

    def save_and_stop(journal, result):
        save(journal, result)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "save", save_and_stop)
        update_footprints(**arguments, output=tmp_path / "out.gpkg")
    with caplog.at_level(logging.INFO, "mmsam_geo"):
        resumed = update_footprints(**arguments, output=tmp_path / "out.gpkg")
    assert "Resuming: 1 of" in caplog.text and "new" in set(resumed.change)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp://", **loopback) as cluster:
        assert_geodataframe_equal(update_footprints(**arguments, scheduler=cluster.scheduler_address), resumed)


def test_refusals(town, truth, tmp_path):
    photo, old = {"rgb": town.sources["rgb"]}, shutil.copy(town.buildings, tmp_path)
    with pytest.raises(InputError, match="which writing would replace"):
        update_footprints(photo, old, old, overwrite=True)
    with pytest.raises(InputError, match="no footprint on the data"):
        update_footprints(photo, truth.translate(5000))
    with pytest.raises(InputError, match="limit for one building"):
        update_footprints(photo, truth[:1].buffer(4000))
    with pytest.raises(InputError, match="outside the data"):
        update_footprints(photo, old, area=truth.translate(5000))


@slow
def test_damaged_ground_is_not_taken_for_demolition(town, truth, tmp_path):
    photo = town.sources["rgb"].read_bytes()
    (cut := tmp_path / "cut.tif").write_bytes(photo[: len(photo) // 2])
    with pytest.raises(InputError, match=r"cut\.tif: .*damaged") as raised:
        update_footprints({"rgb": cut}, truth, tmp_path / "out.gpkg")
    changes = set(raised.value.buildings.change)
    assert "not checked" in changes and "not found" not in changes


@slow
def test_a_real_register_of_terraces_stands_by_lidar_alone(data):
    folder = data / "scenes/amsterdam"
    register = gpd.read_file(folder / "buildings.gpkg")
    result = update_footprints({"lidar": folder / "lidar"}, register, area=folder / "area.gpkg")[: len(register)]
    kept = (result.change == "unchanged") & result.geom_equals_exact(register.geometry, 0)
    assert kept[register.area > 25].mean() >= 0.9
