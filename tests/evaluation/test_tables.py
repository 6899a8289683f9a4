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
    found = layer((0, 0, 5, 10), (4, 0, 10, 10), (20, 0, 30, 10), building_id=[1, 1, 9])
    assert percentages(score_layer(found, TWO))[:2] == pytest.approx((50, 100))
    assert score_layer(found.drop(columns="building_id"), TWO).building_iou == pytest.approx(80)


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


@pytest.mark.parametrize("scene", ["beziers-centre", "vegas", "banepa"])
def test_agrees_with_the_independent_scorer(data, run, tmp_path, scene):
    independent = data.parent / "tools" / "score.py"
    if not independent.exists():
        pytest.skip("no independent scorer beside the data")
    reference, rng = data / "scenes" / scene / "buildings.gpkg", np.random.default_rng(0)
    found = gpd.read_file(reference).sample(frac=0.9, random_state=0)
    found = found.to_crs(found.estimate_utm_crs())
    found.geometry = found.buffer(rng.uniform(-1.5, 2, len(found)), 2).translate(0.8, -0.5)
    found.to_file(tmp_path / "found.gpkg", layer="buildings")
    theirs = runpy.run_path(independent)["score"](tmp_path / "found.gpkg", reference)
    ours = json.loads(
        run("evaluate", "--predicted", tmp_path / "found.gpkg", "--reference", reference, "--json").stdout
    )
    for name in ("building_iou", "pooled_iou", "object_f1", "predicted", "reference"):
        assert ours[name] == pytest.approx(theirs[name], abs=0.051), name


def test_each_sensor_that_the_model_can_run_gets_a_row(run, tmp_path):
    town = make_town(tmp_path, size=90)
    sources = [word for name, path in town.sources.items() for word in (f"--{name}", path)]
    result = run("evaluate", *sources, "--reference", town.buildings, "--boxes", town.boxes, "--model", "sam2.1-tiny")
    rows = {words[0]: float(words[1]) for words in map(str.split, result.stdout.splitlines()[1:])}
    assert list(rows) == ["rgb", "height*"] and min(rows.values()) > 50
    assert "rgb+height" in result.stderr
    with pytest.raises(InputError, match="has not learnt to find buildings"):
        evaluate({"rgb": town.sources["rgb"]}, town.buildings, model="sam2.1-tiny")
