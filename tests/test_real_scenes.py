"""The shipped models on real places that they have not trained on. The floors lie about a point under their scores."""

import pytest

from mmsam_geo import segment_tiles
from mmsam_geo.evaluation import score_layer

pytestmark = pytest.mark.slow


def score(data, scene, sources, boxes="boxes.gpkg", **options):
    folder = data / "scenes" / scene
    sources = {sensor: folder / name for sensor, name in sources.items()}
    return score_layer(segment_tiles(sources, boxes and folder / boxes, **options), folder / "buildings.gpkg")


def test_without_masks_height_is_learnt_and_fusion_beats_rgb(data):
    rgb, height = {"rgb": "rgb.tif"}, {"height": "height.tif"}
    scores = [score(data, "beziers-centre", s, model="mask-free").building_iou for s in (rgb, height, rgb | height)]
    assert scores[1] > 71 and scores[2] > max(79.5, scores[0] + 1)


@pytest.mark.parametrize(
    ("scene", "sources", "boxes", "floor"),
    [
        ("beziers-centre", {"rgb": "rgb.tif", "height": "height.tif"}, "boxes.gpkg", 82.7),
        ("beziers-centre", {"rgb": "rgb.tif"}, "loose_boxes.gpkg", 81),
        ("vegas", {"rgb": "rgb"}, "boxes.gpkg", 82.7),
        ("atlanta", {"rgb": "rgb"}, "loose_boxes.gpkg", 77.8),
        ("amsterdam", {"lidar": "lidar"}, "boxes.gpkg", 70),
        ("dordogne", {"lidar": "points.laz"}, "boxes.gpkg", 83.4),
        ("dordogne", {"rgb": "points.laz", "lidar": "points.laz"}, "boxes.gpkg", 83.4),
    ],
)
def test_the_default_model_outlines_boxes(data, scene, sources, boxes, floor):
    assert score(data, scene, sources, boxes, crs="EPSG:2154").building_iou > floor


def test_the_default_model_finds_buildings_in_a_point_cloud(data):
    found = score(data, "dordogne", {"rgb": "points.laz", "lidar": "points.laz"}, None, crs="EPSG:2154")
    assert found.pooled_iou > 79 and found.object_f1 > 75


def test_the_default_model_finds_houses_under_trees_in_a_satellite_photo(data):
    found = score(data, "atlanta", {"rgb": "rgb"}, None)
    assert found.pooled_iou > 66 and found.object_f1 > 76.5


def test_a_search_draws_no_building_twice(data):
    assert score(data, "vegas", {"rgb": "rgb"}, None).overlap_m2 == 0


def test_a_high_score_means_that_a_find_is_right(data):
    folder = data / "scenes" / "paris"
    found = segment_tiles({"rgb": folder / "rgb"})
    sure, unsure = found[found.score > 0.8], found[found.score < 0.5]
    precision = [score_layer(finds, folder / "buildings.gpkg").precision for finds in (sure, unsure)]
    assert len(sure) > 50 and precision[0] > 80 and precision[1] < 55
