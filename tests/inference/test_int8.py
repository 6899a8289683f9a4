import numpy as np
import pytest

from mmsam_geo.inference.int8 import has_vnni
from mmsam_geo.inference.openvino_runtime import OpenVinoRuntime
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.spec import find_model
from mmsam_geo.scene import Scene


@pytest.mark.skipif(not has_vnni(), reason="this processor has no VNNI")
def test_an_adapted_encoder_in_int8_is_small_and_close_to_float32(town, monkeypatch):
    scene, part = Scene.open(town.sources), Subgraph("encode", ("height",), 256)
    image = scene.read("height", scene.grid[200:456, 200:456]).values[None]
    levels, sizes = [], []
    for precision in ("float32", "int8"):
        monkeypatch.setenv("MMSAM_GEO_PRECISION", precision)
        runtime = OpenVinoRuntime(find_model(None))
        levels.append(runtime.run(part, [image])[-1].astype(np.float32))
        sizes.append(sum(file.stat().st_size for file in runtime.compiled_folder(part).iterdir()))
    assert sizes[1] < 0.3 * sizes[0]
    assert np.linalg.norm(levels[1] - levels[0]) < 0.1 * np.linalg.norm(levels[0])
