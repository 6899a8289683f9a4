import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mmsam_geo.inference.strips import encode_data, run_on_data
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.pixels import LARGE_TILE, SMALL_TILE

IMAGE = np.indices((LARGE_TILE, LARGE_TILE), np.float32)
spans = st.lists(st.integers(0, LARGE_TILE), min_size=2, max_size=2, unique=True).map(sorted)


class Sampling:
    """Its features are the image's own pixels, which say where they lie."""

    def __init__(self):
        self.sizes = []

    def run(self, part, inputs):
        assert inputs[0].shape[2:] == (part.size, part.size)
        self.sizes.append(part.size)
        return [inputs[0][..., ::step, ::step] for step in (4, 8, 16)]


def encoded(rows, columns):
    valid, runtime = np.zeros(IMAGE.shape[1:], bool), Sampling()
    valid[slice(*rows), slice(*columns)] = True
    return encode_data(runtime, Subgraph("encode", ("rgb",), len(valid)), IMAGE, valid), valid, runtime.sizes


@settings(derandomize=True, max_examples=60, deadline=None)
@given(spans, spans)
@example([0, 416], [0, LARGE_TILE])
@example([0, LARGE_TILE], [480, LARGE_TILE])
def test_every_cell_with_data_has_its_own_features(rows, columns):
    levels, valid, _ = encoded(rows, columns)
    for level, step in zip(levels, (4, 8, 16), strict=True):
        seen = valid.reshape(-1, step, LARGE_TILE // step, step).any((1, 3))
        np.testing.assert_array_equal(level[0][:, seen], IMAGE[:, ::step, ::step][:, seen])


def test_a_corner_takes_one_small_tile_and_a_strip_three():
    assert encoded([0, 300], [600, LARGE_TILE])[2] == [SMALL_TILE]
    assert encoded([0, 300], [0, LARGE_TILE])[2] == [SMALL_TILE] * 3
    assert encoded([0, 500], [0, 500])[2] == [LARGE_TILE]


class Echo:
    def run(self, part, inputs):
        self.shape = inputs[0].shape[2:]
        return list(inputs)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(spans, spans)
@example([64, 300], [64, LARGE_TILE])
def test_a_later_part_gives_each_cell_with_data_its_own_result_and_skips_most_voids(rows, columns):
    levels, valid, _ = encoded(rows, columns)
    seen, runtime = valid.reshape(-1, 4, LARGE_TILE // 4, 4).any((1, 3)), Echo()
    for result, level in zip(run_on_data(runtime, Subgraph("detect"), levels, seen), levels, strict=True):
        step = LARGE_TILE // level.shape[-1]
        own = valid.reshape(-1, step, LARGE_TILE // step, step).any((1, 3))
        np.testing.assert_array_equal(result[0][:, own], level[0][:, own])
    assert (4 * np.array(runtime.shape) < np.ptp([rows, columns], 1) + SMALL_TILE + 64).all()
