import json
import runpy

import geopandas as gpd
import numpy as np
import pytest
import shapely

from mmsam_geo import InputError
from mmsam_geo.evaluation import evaluate, score_layer
from mmsam_geo.synthetic import make_town


def layer(*bounds, **columns):
    shapes = [corners and shapely.box(*np.add(corners, [500_000, 5_000_000] * 2)) for corners in bounds]
    return gpd.GeoDataFrame(columns, geometry=gpd.GeoSeries(shapes, crs=32631))


TWO = layer((0, 0, 10, 10), (20, 0, 30, 10), building_id=[1, 2])


def percentages(scores):
    return scores.building_iou, scores.pooled_iou, scores.boundary_iou, scores.object_f1


@pytest.mark.parametrize(
    "ids", [{}, {"building_id": [1, 2]}, {"building_id": ["1", "2"]}, {"building_id": [1.0, None]}]
)
@pytest.mark.parametrize("crs", [32631, 4326, 3857])
def test_scores_worked_by_hand(ids, crs):
    scores = score_layer(layer((0, 0, 10, 8), None, **ids).to_crs(crs), TWO)
    # The bands are 36 and 32 square metres, and share the bottom (10) and 7 m of each side.
    assert percentages(scores) == pytest.approx((40, 40, 100 * 24 / 44 / 2, 200 / 3), abs=0.01)
    assert (scores.predicted, scores.reference) == (1, 2)


def test_a_key_pairs_buildings_and_merges_their_parts():
    found = layer((0, 0, 5, 10), (4, 0, 10, 10), (20, 0, 30, 10), building_id=[1, 1, 2])
    assert percentages(score_layer(found, TWO))[:2] == pytest.approx((100, 100))
    assert score_layer(found.drop(columns="building_id"), TWO).building_iou == pytest.approx(80)


def test_a_building_whose_box_gave_nothing_does_not_take_its_neighbours_outline():
    terrace = layer((0, 0, 10, 10), (10, 0, 20, 10), building_id=[1, 2])
    assert score_layer(layer((0, 0, 12.5, 10), None, building_id=[1, 2]), terrace).building_iou == pytest.approx(40)


@pytest.mark.parametrize("ids", [[2, 3, 1], [1, 3, 4], [7, 8, 9], [1, 1, 1], [None] * 3])
def test_ids_that_are_unrelated_cost_nothing(ids):
    terrace = layer((0, 0, 10, 10), (10, 0, 20, 10), (20, 0, 30, 10), building_id=[1, 2, 3])
    found = terrace.set_geometry(terrace.translate(0.1)).assign(building_id=ids)
    assert score_layer(found, terrace).building_iou == pytest.approx(100 * 9.9 / 10.1)


def test_shapes_worked_by_hand():
    truth = layer((0, 0, 10, 10), (10, 0, 20, 10), (30, 0, 40, 10))
    found = layer((0, 0, 10.2, 10), (10, 0, 20, 10), (60, 0, 70, 10), (80, 0, 90, 10))
    x, y = truth.total_bounds[:2]
    found.loc[1, "geometry"] = found.geometry[1].segmentize(1) - shapely.Point(x + 20, y).buffer(2, quad_segs=1)
    scores = score_layer(found, truth)
    assert (scores.precision, scores.recall) == pytest.approx((50, 200 / 3))
    assert scores.wall_error_m == pytest.approx(2 / 40)  # each is off by 2 square metres, along 40 m of wall
    assert scores.c_iou == pytest.approx(100 * (100 / 102 + 0.98 * (1 - 1 / 9)) / 3)
    assert (scores.right_angles, scores.reference_right_angles) == pytest.approx((100 * 15 / 17, 100))
    assert (scores.shared_walls, scores.reference_shared_walls) == (0, 100)
    assert scores.overlap_m2 == pytest.approx(2)


def test_a_site_grid_in_feet_is_scored_in_metres():
    feet = 'LOCAL_CS["Arbitrary (ft)",UNIT["foot",0.3048]]'
    found, truth = (rows.set_crs(feet, allow_override=True) for rows in (layer((-1, -1, 11, 11)), TWO))
    assert score_layer(found, truth).wall_error_m == pytest.approx(44 / 40 * 0.3048)


def test_the_layer_of_errors_says_what_became_of_each_building(run, tmp_path):
    houses = [(x, 0, x + 10, 10) for x in (0, 20, 30, 50, 70, 90)]
    layer(*houses, building_id=range(6)).to_crs(4326).to_file(
        reference := tmp_path / "reference.gpkg", layer="buildings"
    )
    found = (0, 0, 10, 9), (20, 0, 41, 10), (50, 0, 54, 10), (55, 0, 59, 10), (70, 0, 73, 10), (120, 0, 125, 4)
    layer(*found).to_file(tmp_path / "found.gpkg")
    command = "evaluate", "--predicted", tmp_path / "found.gpkg", "--reference", reference, "--overwrite", "--errors"
    assert "holds an input" in run(*command, reference).output
    assert "(reference)" in run(*command, tmp_path / "errors.gpkg").stdout
    errors = gpd.read_file(tmp_path / "errors.gpkg")
    assert errors.outcome.tolist() == ["matched", "merged", "merged", "split", "inexact", "missed", "extra"]
    assert errors.loc[0, ["building_id", "iou", "wall_m", "area_m2"]].tolist() == ["0", 90, 0.25, 100]
    assert (errors.crs.to_epsg(), errors.area_m2[6]) == (4326, 20)


def test_what_lies_mostly_outside_the_area_is_neither_right_nor_wrong():
    found = layer((0, 0, 10, 10), (19, 0, 26, 10), (-20, 0, -4, 10))
    scores = score_layer(found, TWO, area=layer((-5, -5, 24, 15)))
    assert (scores.predicted, scores.reference, scores.object_f1, scores.pooled_iou) == (1, 1, 100, 100)


@pytest.mark.parametrize("found", [layer(), layer(None, building_id=[1]), layer((50, 50, 60, 60))])
def test_nothing_found_scores_zero(found):
    assert percentages(score_layer(found, TWO, area=layer((0, 0, 40, 40)))) == (0, 0, 0, 0)


def test_an_area_cuts_both_layers():
    scores = score_layer(layer((0, 0, 14, 10), (50, 0, 60, 10)), TWO, area=layer((-5, -5, 8, 15)))
    assert percentages(scores) == pytest.approx((100,) * 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"area": layer((90, 90, 99, 99))}, "no building in the area"),
        ({"reference": layer()}, "no building at all"),
        ({"key": "name"}, "no column name"),
        ({"predicted": TWO.centroid}, "holds no polygon"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        score_layer(**{"predicted": TWO, "reference": TWO} | arguments)


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["beziers-centre", "vegas", "banepa", "eugene"])
def test_agrees_with_the_independent_scorer(data, run, tmp_path, scene):
    independent = data.parent / "tools" / "score.py"
    if not independent.exists():
        pytest.skip("no independent scorer beside the data")
    reference, rng = data / "scenes" / scene / "buildings.gpkg", np.random.default_rng(0)
    found = gpd.read_file(reference).sample(frac=0.9, random_state=0)
    found = found.to_crs(found.estimate_utm_crs())
    found.geometry = found.buffer(rng.uniform(-1.5, 2, len(found)), 2).translate(0.8, -0.5)
    found.to_file(tmp_path / "found.gpkg", layer="buildings")
    area = reference.with_name("area.gpkg") if scene == "eugene" else None
    theirs = runpy.run_path(independent)["score"](tmp_path / "found.gpkg", reference, area)
    layers = "--predicted", tmp_path / "found.gpkg", "--reference", reference, *(["--area", area] if area else [])
    ours = json.loads(run("evaluate", *layers, "--json").stdout)
    for name in ("right_angles", "shared_walls"):
        assert [ours[name], ours[f"reference_{name}"]] == pytest.approx(theirs[name], abs=0.051), name
    for name in ("building_iou", "pooled_iou", "object_f1", "c_iou", "overlap_m2", "predicted", "reference"):
        assert ours[name] == pytest.approx(theirs[name], abs=0.051), name


@pytest.mark.slow
def test_each_sensor_that_the_model_can_run_gets_a_row(run, tmp_path):
    town = make_town(tmp_path, size=90)
    sources = [word for name, path in town.sources.items() for word in (f"--{name}", path)]
    layers = "--reference", town.buildings, "--boxes", town.boxes, "--errors", tmp_path / "errors.gpkg"
    result = run("evaluate", *sources, *layers, "--model", "sam2.1-tiny")
    rows = {words[0]: float(words[1]) for words in map(str.split, result.stdout.splitlines()[1:3])}
    assert list(rows) == ["rgb", "height*"] and min(rows.values()) > 50
    assert (
        "rgb+height" in result.stderr
        and result.stderr.count("Reading rgb + height") == result.stderr.count("Reading") == 1
    )
    errors = gpd.read_file(tmp_path / "errors.gpkg")
    assert errors.groupby("sensors").iou.mean().to_dict() == pytest.approx(rows, abs=0.1)
    with pytest.raises(InputError, match="has not learnt to find buildings"):
        evaluate({"rgb": town.sources["rgb"]}, town.buildings, model="sam2.1-tiny")
