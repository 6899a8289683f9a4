import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from mmsam_geo import InputError
from mmsam_geo.inference import torch_runtime
from mmsam_geo.inference.graphs import run_subgraph
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.inference.torch_runtime import TorchRuntime
from mmsam_geo.models.devices import pick_device
from mmsam_geo.models.spec import find_model

ENCODE, DECODE = Subgraph("encode", ("rgb",), 64), Subgraph("decode")


@pytest.fixture
def runtime(monkeypatch):
    monkeypatch.setattr(torch_runtime, "mixed_precision", lambda device: nullcontext())
    return TorchRuntime(find_model("sam2.1-tiny"), torch.device("cpu"))


def prompts(count, side):
    random = np.random.default_rng(count)
    levels = [random.random((count, c, side * k, side * k)).astype("f2") for c, k in ((32, 4), (64, 2), (256, 1))]
    points, origins = (100 * random.random(shape, "f4") for shape in ((count, 3, 2), (count, 2)))
    return [*levels, points, np.tile([3, 4, 0], (count, 1)), origins, np.zeros((count, 1, 4 * side, 4 * side), "f4")]


def all_at_once(runtime, runs):
    """The device is kept busy until every run waits for it."""
    busy = threading.Event()
    runtime._owner.submit(busy.wait)
    with ThreadPoolExecutor(len(runs)) as pool:
        results = [pool.submit(runtime.run, *run) for run in runs]
        while sum(map(len, list(runtime._waiting.values()))) < len(runs):
            busy.wait(0.001)
        busy.set()
        return [result.result() for result in results]


@pytest.mark.slow
def test_waiting_runs_share_batches_and_decoding_has_one_shape_for_each_window(runtime, monkeypatch):
    monkeypatch.setattr(torch_runtime, "DECODED_CELLS", 256)
    images = np.random.default_rng(0).random((5, 1, 3, 64, 64), "f4")
    runs = [(ENCODE, [image]) for image in images] + [
        (DECODE, prompts(*size)) for size in ((1, 8), (2, 8), (3, 8), (4, 4))
    ]
    expected = [run_subgraph(runtime.load(part), part, list(map(torch.from_numpy, inputs))) for part, inputs in runs]
    batches = []

    def counted(network, part, inputs):
        batches.append((part.kind, len(inputs[0])))
        return run_subgraph(network, part, inputs)

    monkeypatch.setattr(torch_runtime, "run_subgraph", counted)
    for found, alone in zip(all_at_once(runtime, runs), expected, strict=True):
        for pair in zip(found, alone, strict=True):
            np.testing.assert_allclose(*pair, atol=0.01)
    assert sorted(batches) == [("decode", 4), ("decode", 4), ("decode", 16), ("encode", 1), ("encode", 4)]


@pytest.mark.slow
@pytest.mark.parametrize("full", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory (MPS ...")])
def test_a_full_device_gets_smaller_batches_and_then_a_message(runtime, monkeypatch, full):
    def with_room_for(count):
        def run(network, part, inputs):
            if len(inputs[0]) > count:
                raise full
            return run_subgraph(network, part, inputs)

        monkeypatch.setattr(torch_runtime, "run_subgraph", run)

    with_room_for(2)
    assert len(runtime.run(DECODE, prompts(3, 8))[0]) == 3
    with_room_for(0)
    with pytest.raises(InputError, match="MMSAM_GEO_DEVICE=cpu"):
        runtime.run(DECODE, prompts(1, 8))


def test_mps_is_not_a_default(monkeypatch, caplog):
    monkeypatch.delenv("MMSAM_GEO_DEVICE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with caplog.at_level(logging.WARNING):
        assert pick_device().type == "cpu" and not caplog.records


@pytest.mark.skipif(sys.platform == "win32", reason="makes a POSIX program")
@pytest.mark.parametrize(("installed", "advice"), [(True, "built for the CPU only"), (False, "mmsam-geo[gpu]")])
def test_an_idle_card_is_explained_and_torch_is_not_imported(installed, advice, tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('torch was imported')")
    (tmp_path / "torch" / "version.py").write_text("cuda = None")
    script = f"""
import logging, os, sys
os.environ.update(PATH={str(tmp_path)!r}, MMSAM_GEO_DEVICE="")
sys.path.insert(0, {str(tmp_path)!r})
if not {installed}:
    sys.modules["torch"] = None
logging.basicConfig(level="INFO")
from mmsam_geo.inference.runtime import open_runtime
from mmsam_geo.models.spec import find_model
open_runtime(find_model(None)), open_runtime(find_model(None))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count(advice) == 1, done.stderr
