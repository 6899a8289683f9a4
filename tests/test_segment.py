import json
import os
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.windows import from_bounds

from mmsam_geo import InputError, Segmenter, segment_tiles
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.models.spec import find_model

pytestmark = pytest.mark.slow


def iou(found, expected):
    found = found.geometry.to_crs(expected.crs).reset_index(drop=True)
    expected = expected.geometry.reset_index(drop=True)
    return (found.intersection(expected).area / found.union(expected).area).fillna(0)


@pytest.fixture(scope="module")
def truth(town):
    return gpd.read_file(town.buildings)


@pytest.fixture(scope="module")
def fused(town):
    return segment_tiles(town.sources, town.boxes)


@pytest.fixture(scope="module")
def rgb(town):
    return {"rgb": town.sources["rgb"]}


@pytest.fixture(scope="module")
def segmenter(town):
    with Segmenter(town.sources) as opened:
        yield opened


def rewritten(path, target, change, bounds=None):
    with rasterio.open(path) as source:
        window = from_bounds(*(bounds or source.bounds), source.transform).round_offsets().round_lengths()
        values = change(source.read(window=window))
        layout = {"width": window.width, "height": window.height, "transform": source.window_transform(window)}
        with rasterio.open(
            target, "w", "GTiff", count=len(values), dtype=values.dtype, crs=source.crs, **layout
        ) as copy:
            copy.write(values)
    return target


def test_each_box_gives_its_building_with_its_attributes(fused, truth):
    assert list(fused.building_id) == list(truth.building_id) and list(fused.kind) == list(truth.kind)
    assert fused.crs == truth.crs and fused.is_valid.all()
    assert iou(fused, truth).mean() > 0.88
    assert set(fused.sensors) == {"rgb+height"} and set(fused.model) == {"buildings"}
    np.testing.assert_allclose(fused.area_m2, fused.area, rtol=0.01)
    assert fused.score.between(0, 1).all() and fused.height_m.between(2, 25).all()
    assert fused.count_coordinates().median() <= 16


def test_the_command_writes_what_python_returns(run, town, fused, tmp_path):
    output = tmp_path / "bâti été.gpkg"
    arguments = ["segment", "--rgb", town.sources["rgb"], "--dsm", town.sources["dsm"], "--boxes", town.boxes]
    assert run(*arguments, "-o", output).exit_code == 0
    assert gpd.read_file(output, layer="buildings").geom_equals_exact(fused.geometry, 1e-6).all()
    refused = run(*arguments, "-o", output)
    assert refused.exit_code == 1 and "--overwrite" in refused.output


def test_every_output_says_what_made_it(town, truth, tmp_path):
    files = {"output": tmp_path / "out.gpkg", "mask": tmp_path / "out.tif", "preview": tmp_path / "out.png"}
    with rasterio.open(town.sources["dsm"]) as dsm:
        profile = dsm.profile | {"transform": rasterio.Affine.translation(3, 0) @ dsm.transform}
        with rasterio.open(tmp_path / "east.tif", "w", **profile) as moved:
            moved.write(dsm.read())
    sources = {"rgb": town.sources["rgb"], "dsm": tmp_path / "east.tif"}
    segment_tiles(sources, truth[:2], corners="square", dates={"rgb": 2024, "dsm": "2021-06"}, **files)
    said = pyogrio.read_info(files["output"])["layer_metadata"]
    assert (said["MMSAM_GEO_MODEL"], said["MMSAM_GEO_MODEL_HASH"]) == ("buildings", find_model(None).fingerprint())
    assert json.loads(said["MMSAM_GEO_SOURCES"]) == {name: str(path) for name, path in sources.items()}
    assert json.loads(said["MMSAM_GEO_OPTIONS"])["corners"] == "square"
    alignment = json.loads(said["MMSAM_GEO_ALIGNMENT"])
    assert alignment["newest"] == ["rgb"] and alignment["shifts"]["height"][0]["east"] == pytest.approx(-3, abs=0.5)
    with rasterio.open(files["mask"]) as mask, Image.open(files["preview"]) as preview:
        assert said.items() <= mask.tags().items() and said.items() <= preview.text.items()


def test_a_prompt_counts_by_its_own_shape(rgb, segmenter, truth):
    west, south, east, north = (hall := truth.geometry[truth.area.idxmax()]).bounds
    half = shapely.Polygon([(west, south), (east, south), (west, north)])
    for outline in (segment_tiles(rgb, [half], raw_outlines=True).geometry[0], segmenter.segment(half).geometry):
        assert (outline - half.buffer(0.6)).area < 0.05 * outline.area and outline.area > 0.7 * (hall & half).area


def test_a_split_prompt_gives_a_row_for_each_parcel(run, rgb, truth, tmp_path):
    west, south, east, north = truth.geometry[hall := truth.area.idxmax()].bounds
    middle = (west + east) / 2
    lots = [shapely.box(west - 1, south - 1, middle, north + 1), shapely.box(middle, south - 1, east + 1, north + 1)]
    gpd.GeoDataFrame({"lot": [7, 8], "kind": ["a", "b"]}, geometry=lots, crs=truth.crs).to_crs(4326).to_file(
        parcels := tmp_path / "parcels.gpkg"
    )
    far = truth.distance(truth.geometry[hall]).idxmax()
    truth.loc[[hall, far]].to_file(boxes := tmp_path / "boxes.gpkg")
    command = ["segment", "--rgb", rgb["rgb"], "--boxes", boxes, "--split-by", parcels, "-o"]
    assert run(*command, tmp_path / "out.gpkg").exit_code == 0
    rows = gpd.read_file(tmp_path / "out.gpkg", fid_as_index=True).sort_values("lot")
    assert rows.building_id.tolist() == truth.building_id[[hall, hall, far]].tolist()
    assert rows.lot.fillna(0).tolist() == [7, 8, 0] and rows.parcel_kind.tolist()[:2] == ["a", "b"]
    assert sorted(rows.index[:2]) == [1, 3] and rows.index[2] == 2  # The second piece gets a new key.
    np.testing.assert_allclose(rows.area_m2, rows.area, rtol=0.01)
    assert rows.bounds.maxx.iloc[0] == pytest.approx(middle, abs=0.01) == rows.bounds.minx.iloc[1]


def test_a_search_keeps_to_its_limits(town, truth):
    middle = truth.area.median()
    found = segment_tiles(town.sources, min_area=middle, min_height=4)
    assert 3 < len(found) < 0.6 * len(truth)
    assert found.area_m2.min() >= middle - 0.01 and found.height_m.min() >= 4


def test_boxes_in_degrees_give_the_same_buildings(town, fused):
    assert iou(segment_tiles(town.sources, gpd.read_file(town.boxes).to_crs(4326)), fused).min() > 0.98


def test_prompts_outside_the_data_keep_their_rows_and_are_counted(rgb, truth, caplog):
    found = segment_tiles(rgb, [truth.geometry[0], truth.translate(5000).iloc[0], None])
    assert list(found.geometry.notna()) == [True, False, False]
    assert "2 of 3" in caplog.text


def test_no_boxes_give_an_empty_layer(rgb, truth, tmp_path):
    segment_tiles(rgb, truth[:0], tmp_path / "none.gpkg")
    written = gpd.read_file(tmp_path / "none.gpkg", layer="buildings")
    assert written.empty and {"building_id", "score", "area_m2"} <= set(written)


def test_a_box_the_size_of_a_country_is_refused(rgb, truth):
    with pytest.raises(InputError, match="limit for one building"):
        segment_tiles(rgb, [truth.geometry[0].buffer(3e5)])


def test_a_building_larger_than_a_tile_is_one_polygon(rgb, truth):
    largest = truth.loc[[truth.area.idxmax()]]
    width = np.diff(largest.total_bounds.reshape(2, 2), axis=0).max()
    found = segment_tiles(rgb, largest, resolution=round(width / 1300, 3))
    assert iou(found, largest).min() > 0.9 and shapely.get_num_geometries(found.geometry[0]) == 1


def test_cropping_the_input_elsewhere_barely_changes_a_result(rgb, truth, tmp_path):
    west, south, east, north = truth.total_bounds
    kept = truth[truth.within(shapely.box(west + 50, south + 45, east, north - 35))]
    cropped = rewritten(rgb["rgb"], tmp_path / "crop.tif", np.asarray, (west + 33.4, south + 27, east, north - 17.2))
    whole = segment_tiles(rgb, truth).loc[kept.index]
    assert len(kept) > 5 and iou(segment_tiles({"rgb": cropped}, kept), whole).mean() > 0.94


def test_where_one_sensor_ends_the_other_decides_alone(town, truth, tmp_path):
    west, south, east, north = truth.total_bounds
    half = rewritten(town.sources["rgb"], tmp_path / "half.tif", np.asarray, (west, south, (west + east) / 2, north))
    found = segment_tiles({**town.sources, "rgb": half}, truth)
    beyond = truth.bounds.minx > (west + east) / 2 + 2
    assert set(found.sensors[beyond]) == {"height"} and iou(found, truth)[beyond].mean() > 0.85


@pytest.mark.parametrize("cover", [245, 4], ids=["cloud", "shadow"])
def test_the_gate_leaves_rgb_where_it_is_hidden(town, truth, tmp_path, cover):
    def hide_the_west(values):
        half = values.shape[2] // 2
        values[..., :half] = cover + values[..., :half] // 40
        return values

    sources = {**town.sources, "rgb": rewritten(town.sources["rgb"], tmp_path / "hidden.tif", hide_the_west)}
    with rasterio.open(sources["rgb"]) as photo:
        middle = (photo.bounds.left + photo.bounds.right) / 2
    hidden = truth[truth.bounds.maxx < middle]
    alone = iou(segment_tiles({"dsm": sources["dsm"]}, hidden), hidden).mean()
    assert iou(segment_tiles(sources, hidden), hidden).mean() > alone - 0.02

    with Segmenter(sources) as segmenter:
        segmenter.find(truth.total_bounds)
        west, east = (
            np.nanmean(
                segmenter.gate_weights(shapely.box(x, truth.total_bounds[1], x + 80, truth.total_bounds[3]))[1]["rgb"]
            )
            for x in (middle - 90, middle + 10)
        )
    assert west < east - 0.05


def test_a_sensor_with_no_adapter_runs_alone_as_false_colour_and_is_not_fused(town, truth, caplog):
    found = segment_tiles({"thermal": town.sources["rgb"]}, truth[:3])
    assert "false colour" in caplog.text and set(found.sensors) == {"thermal"} and iou(found, truth[:3]).mean() > 0.6
    with pytest.raises(InputError, match="mmsam-geo train --rgb PATH --source thermal=PATH"):
        segment_tiles({"rgb": town.sources["rgb"], "thermal": town.sources["rgb"]}, truth[:3])


def test_a_point_is_enough(town, truth):
    houses = truth[truth.area.between(80, 250)][:6]
    assert iou(segment_tiles(town.sources, points=houses.representative_point()), houses).median() > 0.8


def test_with_no_prompts_every_building_is_found_once(town, truth):
    found = segment_tiles(town.sources)
    assert (
        found.union_all().intersection(truth.union_all()).area > 0.88 * found.union_all().union(truth.union_all()).area
    )
    assert found.area.sum() == pytest.approx(found.union_all().area, rel=1e-4)
    largest = truth.geometry[truth.area.idxmax()]
    assert found.intersection(largest).area.max() > 0.9 * largest.area


def test_a_building_that_leaves_the_area_is_found_whole(town, truth):
    largest = truth.geometry[truth.area.idxmax()]
    corner = shapely.Point(
        largest.buffer(-3).envelope.boundary.intersection(largest.buffer(-2.9)).representative_point()
    )
    [found] = segment_tiles(town.sources, area=corner.buffer(1), resolution=0.1).geometry
    assert found.intersection(largest).area > 0.9 * largest.area


def test_a_click_on_a_hall_is_not_cut_at_its_window(town, truth):
    largest = truth.geometry[truth[truth.kind == "warehouse"].area.idxmax()]
    with Segmenter(town.sources, resolution=0.075) as segmenter:
        clicks = [largest.representative_point().coords[0]]
        found = segmenter.segment(include=clicks).geometry
    assert np.ptp(np.reshape(found.bounds, (2, 2)), axis=0).max() > 512 * 0.075
    assert (found & largest).area > 0.8 * (found | largest).area


def test_stock_sam_cannot_search_and_says_what_to_do(rgb):
    with pytest.raises(InputError, match="Give boxes or points"):
        segment_tiles(rgb, model="sam2.1-tiny")


def test_one_prompt_at_a_time_agrees_with_the_batch(segmenter, fused, truth):
    degrees = truth[:6].envelope.to_crs(4326)
    shapes = [segmenter.segment(box, crs="EPSG:4326").geometry for box in degrees]
    assert iou(gpd.GeoSeries(shapes, crs=4326), fused[:6]).mean() > 0.93


def test_a_building_stops_at_its_neighbour(segmenter, truth):
    west, south, east, north = (hall := truth.geometry[truth.area.idxmax()]).bounds
    neighbour = hall & shapely.box(west, south, west + (east - west) / 3, north)
    in_degrees = gpd.GeoSeries([hall, neighbour], crs=truth.crs).to_crs(4326)
    outline = segmenter.segment(in_degrees[0], crs=4326, neighbours=[in_degrees[1]]).geometry
    assert (outline & in_degrees[1]).area < 1e-6 * outline.area
    assert outline.area > 0.8 * (in_degrees[0] - in_degrees[1]).area


def test_announced_boxes_take_the_tiles_of_a_batch(rgb, truth, monkeypatch):
    encode, tiles = Predictor.encode, []
    monkeypatch.setattr(Predictor, "encode", lambda p, tile, *a, **k: tiles.append(tile) or encode(p, tile, *a, **k))
    boxes = [truth.translate(9000).iloc[0], *truth.envelope]
    segment_tiles(rgb, boxes)
    of_batch = set(tiles)
    tiles.clear()
    with Segmenter(rgb) as segmenter:
        assert segmenter.expect(boxes) == len(boxes)
        assert all(segmenter.segment(box).geometry for box in boxes[1:])
    assert set(tiles) == of_batch


def test_a_click_outside_the_box_extends_the_outline(segmenter, truth):
    shed = truth.geometry[truth.area.idxmax()]
    west, south, east, north = shed.bounds
    half = shapely.box(west, south, (west + east) / 2, north)
    click = shed.difference(half.buffer(5)).buffer(-1).representative_point()
    assert not segmenter.segment(half).geometry.contains(click)
    assert segmenter.segment(half, include=[click.coords[0]]).geometry.contains(click)


def test_a_prompt_outside_the_data_is_an_error_that_the_segmenter_survives(segmenter, truth):
    with pytest.raises(InputError, match="outside the data"):
        segmenter.segment(truth.translate(9000).iloc[0])
    assert segmenter.segment(truth.geometry[0]).area_m2 == pytest.approx(truth.area[0], rel=0.2)


@pytest.mark.parametrize("warm", [True, False])
def test_no_run_opens_a_socket_or_imports_torch(town, fused, tmp_path, warm):
    hook = """
import os, sys
def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        os.write(2, repr((event, arguments)).encode())
        os._exit(3)
sys.addaudithook(forbid)
"""
    (tmp_path / "sitecustomize.py").write_text(hook)  # so that it also watches the process that compiles
    script = """
import sys, mmsam_geo
assert sys.modules["sitecustomize"].forbid
mmsam_geo.segment_tiles({"rgb": sys.argv[1]}, [[float(bound) for bound in sys.argv[2:]]])
print(*(name for name in ("torch", "transformers", "openvino_telemetry") if sys.modules.get(name)))
"""
    # OpenVINO keeps quiet wherever CI is set, which would hide a fault.
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | {"MMSAM_GEO_DEVICE": "cpu"}
    environment |= {} if warm else {"MMSAM_GEO_CACHE": str(tmp_path)}
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    box = fused.geometry[0].bounds
    segment_tiles({"rgb": town.sources["rgb"]}, [box])
    command = [sys.executable, "-c", script, town.sources["rgb"], *map(str, box)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, ""), result.stderr


def test_the_demo_writes_a_layer_and_a_picture(run, tmp_path):
    assert "mean IoU" in run("demo", "-o", tmp_path).output
    assert len(gpd.read_file(tmp_path / "buildings.gpkg")) > 20 and (tmp_path / "buildings.png").stat().st_size > 1e5
    assert "--overwrite" in run("demo", "-o", tmp_path).output
