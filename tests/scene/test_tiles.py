import geopandas as gpd
import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from odc.geo.geobox import GeoBox

from mmsam_geo.scene.tiles import Tile, plan_tiles

place = st.floats(-3000, 3000, width=32)
side = st.floats(0, 150, width=32) | st.floats(0, 2500, width=32)
box_sets = st.lists(st.tuples(place, place, side, side), max_size=40).map(
    lambda rows: np.array([(x, y, x + w, y + h) for x, y, w, h in rows]).reshape(-1, 4)
)
quick = settings(derandomize=True, deadline=None, max_examples=60)


def cost(plan):
    return sum(1 if tile.size == 896 else 0.25 for tile, _ in plan)


@quick
@given(box_sets)
def test_every_box_is_served_once_whole_and_at_its_finest_scale(boxes):
    plan = plan_tiles(boxes)
    assert sorted(index for _, indices in plan for index in indices) == list(range(len(boxes)))
    for tile, indices in plan:
        assert tile.holds(boxes[indices]).all()
        assert tile.x % (32 * tile.scale) == tile.y % (32 * tile.scale) == 0
        for box in boxes[indices]:
            for finer in range(1, tile.scale):
                x, y = (box[:2] - 16 * finer) // (32 * finer) * (32 * finer)
                assert not Tile(x, y, finer).holds(box)


@quick
@given(box_sets, st.randoms())
def test_the_order_of_boxes_does_not_matter(boxes, random):
    order = np.array(random.sample(range(len(boxes)), len(boxes)), int)
    shuffled = [(tile, sorted(order[indices])) for tile, indices in plan_tiles(boxes[order])]
    assert shuffled == [(tile, sorted(indices)) for tile, indices in plan_tiles(boxes)]


def test_a_lone_box_gets_a_small_tile_centred_on_it():
    [(tile, _)] = plan_tiles([[-20, 300, 20, 340]])
    assert tile == Tile(-224, 96, 1, 448)


@pytest.mark.parametrize(("count", "sizes"), [(3, [448] * 3), (4, [896])])
def test_small_tiles_replace_a_large_one_only_where_they_cost_less(count, sizes):
    plan = plan_tiles([(x, y, x + 100, y + 100) for x in (0, 700) for y in (0, 700)][:count])
    assert [tile.size for tile, _ in plan] == sizes


def test_a_box_the_size_of_a_country_leaves_a_house_at_full_resolution():
    boxes = np.array([[0, 0, 5e6, 5e6], [100, 100, 150, 150]])
    (fine, house), (coarse, country) = plan_tiles(boxes)
    assert (fine.scale, list(house), list(country)) == (1, [1], [0])
    assert coarse.holds(boxes[0])


@pytest.mark.parametrize("box", [[0, 0, np.nan, 1], [0, 0, np.inf, 1], [5, 0, 1, 1]])
def test_meaningless_boxes_are_refused(box):
    with pytest.raises(ValueError, match="finite"):
        plan_tiles([box])


def test_a_window_is_the_tile_on_the_ground():
    grid = GeoBox((100, 100), Affine(0.5, 0, 1000, 0, -0.5, 9000), "EPSG:2154")
    window = Tile(-64, 128, 2, 512).window(grid)
    assert (window.shape, tuple(window.boundingbox)) == ((512, 512), (968, 8424, 1480, 8936))


def test_a_real_town_costs_under_nine_tiles(data):
    scene = data / "scenes/beziers-centre"
    west, south, east, north = gpd.read_file(scene / "boxes.gpkg").bounds.to_numpy().T
    with rasterio.open(scene / "rgb.tif") as file:
        boxes = np.stack([*(~file.transform @ (west, north)), *(~file.transform @ (east, south))], 1)
    assert cost(plan_tiles(boxes)) <= 8.5
