import numpy as np
import pytest
import rasterio
from affine import Affine

from mmsam_geo import Scene
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.models.spec import find_model


@pytest.mark.parametrize(
    ("sensors", "cell", "options", "metres"),
    [
        (["rgb"], 0.2, {}, 0.2),
        (["rgb"], 0.2, {"quality": "best"}, 0.2 / 1.6),
        (["rgb"], 0.5, {"quality": "best"}, 0.3),
        (["rgb"], 0.1, {"quality": "best"}, 0.1),
        (["height"], 0.25, {}, 0.2 / 1.3),
        (["height"], 0.2, {"quality": "best"}, 0.2 / 1.6),
        (["height"], 0.5, {}, 0.2),
        (["rgb", "height"], 0.2, {}, 0.2),
        (["rgb", "height"], 0.2, {"sensors": ["height"]}, 0.2),  # A subset shares its scene's tiles.
    ],
)
def test_the_model_zooms_only_into_detail_that_it_would_lose(tmp_path, sensors, cell, options, metres):
    place = Affine(cell, 0, 500_000, 0, -cell, 4_800_000)
    for name, values in (("height", np.tri(99, dtype="f4")[None] * 6), ("rgb", np.full((3, 99, 99), 90, np.uint8))):
        with rasterio.open(
            tmp_path / f"{name}.tif", "w", "GTiff", 99, 99, len(values), 32631, place, values.dtype
        ) as f:
            f.write(values)
    scene = Scene.open({name: tmp_path / f"{name}.tif" for name in sensors}, align=False)
    assert Predictor(scene, find_model(None), **options).grid.affine.a == pytest.approx(metres)
