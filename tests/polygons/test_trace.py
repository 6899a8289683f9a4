import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity

from mmsam_geo.polygons.trace import main_parts, trace

seeded = settings(derandomize=True, deadline=None, max_examples=40)
NORTH_UP = Affine(0.8, 0, 700_000, 0, -0.8, 6_200_000)
CENTRES = np.meshgrid(np.arange(40) + 0.5, np.arange(30) + 0.5)


def on_map(shape, transform=NORTH_UP):
    return affinity.affine_transform(shape, transform.to_shapely())


@seeded
@given(st.floats(15, 25), st.floats(13, 17), st.floats(4, 12), st.sampled_from([0, 30]))
def test_a_circle_is_traced_to_a_twentieth_of_a_cell(column, row, radius, turn):
    transform = NORTH_UP @ Affine.rotation(turn)
    shape = trace(radius - np.hypot(CENTRES[0] - column, CENTRES[1] - row), transform)
    distances = np.hypot(*(shapely.get_coordinates(shape) - transform @ (column, row)).T)
    assert np.abs(distances / 0.8 - radius).max() < 0.05


def test_values_stand_at_the_centres_of_cells():
    logits = np.full((30, 40), -1, np.float32)
    logits[5:12, 20:33] = 1
    assert trace(logits, NORTH_UP).bounds == pytest.approx(on_map(shapely.box(20, 5, 33, 12)).bounds, abs=1e-6)


def test_a_full_mask_reaches_the_edges_and_an_empty_one_gives_nothing():
    full = np.ones((30, 40), np.float32)
    assert (trace(full, NORTH_UP) ^ on_map(shapely.box(0, 0, 40, 30))).area < 1e-6
    assert trace(-full, NORTH_UP) is None


def test_courtyards_stay_while_skylights_and_specks_go():
    logits = np.full((30, 40), -1, np.float32)
    logits[2:22, 2:22] = logits[25:27, 30:32] = 1
    logits[10:16, 10:16] = logits[4:6, 4:6] = -1
    (part,) = trace(logits, NORTH_UP).geoms
    assert [hole.bounds for hole in part.interiors] == [
        pytest.approx(on_map(shapely.box(10, 10, 16, 16)).bounds, abs=1e-6)
    ]


@seeded
@given(st.integers(0, 10_000))
def test_noise_with_exact_zeros_gives_a_valid_shape(seed):
    shape = trace(np.random.default_rng(seed).integers(-1, 2, (12, 12)).astype(np.float32), NORTH_UP)
    assert shape.geom_type == "MultiPolygon" and shape.is_valid


def test_main_parts_drops_specks_and_lines():
    kept = [shapely.box(0, 0, 10, 10), shapely.box(20, 0, 24, 4)]
    line = shapely.LineString([(0, 20), (9, 20)])
    assert list(main_parts(shapely.GeometryCollection([*kept, shapely.box(30, 0, 31, 1), line])).geoms) == kept
    assert main_parts(line) is None
