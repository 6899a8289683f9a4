import numpy as np
import pytest

from mmsam_geo import Scene
from mmsam_geo.inference.cpu.runtime import OpenVinoRuntime
from mmsam_geo.inference.cpu.sparse import WINDOW, sampled_keys
from mmsam_geo.inference.runtime import encoding_parts
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.spec import find_model
from mmsam_geo.pixels import LARGE_TILE, SMALL_TILE
from mmsam_geo.scene.tiles import Tile


@pytest.mark.parametrize("side", [56, 84])
def test_each_window_reads_its_own_cells_and_a_sample_that_stands_for_all_the_others(side):
    cells, counts = sampled_keys(side)
    windows = np.arange(side**2).reshape(-1, WINDOW, side // WINDOW, WINDOW).swapaxes(1, 2).reshape(len(cells), -1)
    for own, read, count in zip(windows, cells, counts, strict=True):
        assert set(own) <= set(read[count == 1])
        assert len(set(read)) == len(read) < side**2 / 4
        assert count.sum() == side**2


def test_only_a_large_photo_is_sparse_and_not_in_a_search_with_no_heights():
    def sparse(encoders, size, prompted):
        return [
            name for name, part in encoding_parts(find_model(None), encoders, size, prompted).items() if part.sparse
        ]

    assert sparse(["rgb"], LARGE_TILE, True) == sparse(["rgb", "height"], LARGE_TILE, False) == ["rgb"]
    assert sparse(["rgb", "sar"], LARGE_TILE, False) == sparse(["rgb"], SMALL_TILE, True) == []


@pytest.mark.slow
def test_sparse_features_are_close_to_the_full_ones(town):
    scene, runtime = Scene.open({"rgb": town.sources["rgb"]}), OpenVinoRuntime(find_model(None))
    image = scene.read("rgb", Tile(0, 0).window(scene.grid)).values[None]
    full, sampled = (
        runtime.run(Subgraph("encode", ("rgb",), LARGE_TILE, sparse), [image])[-1][0].astype(np.float32)
        for sparse in (False, True)
    )
    error = np.linalg.norm(sampled - full) / np.linalg.norm(full - full.mean((1, 2), keepdims=True))
    assert 0.01 < error < 0.25
