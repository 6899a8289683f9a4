import json
import os
import platform
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from mmsam_geo import InputError, Scene
from mmsam_geo.inference.cpu import templates
from mmsam_geo.inference.cpu.precision import VARIABLE, pick_precision
from mmsam_geo.inference.cpu.runtime import OpenVinoRuntime
from mmsam_geo.inference.graphs import run_subgraph
from mmsam_geo.inference.runtime import preload
from mmsam_geo.inference.subgraphs import Interrupted, Subgraph
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import NORMALISATIONS, TUNINGS, WEIGHTS, AdapterSpec, ModelSpec, find_model
from mmsam_geo.models.stock import TINY

x86 = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="int8 runs on x86 only")
ADAPTERS = {
    f"{tuning} {half}": AdapterSpec(
        2 * number + 1 + half, tuning, NORMALISATIONS[(number + half) % len(NORMALISATIONS)], half
    )
    for number, tuning in enumerate(TUNINGS)
    for half in (False, True)
}
SENSORS = ("rgb", *ADAPTERS)
PARTS = [
    *(Subgraph("encode", (sensor,), 160) for sensor in SENSORS),
    *(Subgraph("fuse", SENSORS[::-1][:count]) for count in range(2, templates.MAX_FUSED + 1)),
    Subgraph("decode"),
    Subgraph("detect"),
]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A saved model with every kind of part, and with no learned tensor left at its start."""
    torch.manual_seed(0)
    network = Network(ModelSpec("every", TINY, ADAPTERS, True, SENSORS, refines=True))
    for parameter in network.learned().values():
        parameter.copy_((parameter + 0.02 * torch.randn_like(parameter)).half())
    network.save(folder := tmp_path_factory.mktemp("every part"), {})
    network.spec = find_model(folder)
    return network


@pytest.fixture
def float32(monkeypatch, tmp_path):
    monkeypatch.setenv(VARIABLE, "float32")
    monkeypatch.setenv("MMSAM_GEO_CACHE", str(tmp_path))


def inputs_of(spec, part, channels=(32, 64, 256)):
    """Random inputs, of other shapes than those that were traced."""
    random, count = np.random.default_rng(0), len(part.sensors)

    def values(*shape):
        return random.random(shape, np.float32)

    def levels(batch):
        steps = [4, 2, 1][-len(channels) :]
        return [values(batch, c, 6 * step, 10 * step).astype(np.float16) for c, step in zip(channels, steps)]  # noqa: B905

    if part.kind == "encode":
        return [values(1, templates.bands_of(spec, part), part.size, part.size)]
    if part.kind == "fuse":
        return [
            values(1, count, 24, 40) ** 0.1,
            values(1, count).round(),
            *(x for _ in range(count) for x in levels(1)),
        ]
    if part.kind == "decode":
        previous = values(3, 1, 24, 40) * np.float32([1, 0, -1]).reshape(3, 1, 1, 1)
        return [*levels(3), 99 * values(3, 5, 2), np.tile(np.arange(5), (3, 1)), 16 * values(3, 2), previous]
    return levels(1)


def error(found, expected):
    found, expected = (np.asarray(values, np.float32) for values in (found, expected))
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def assert_as_in_torch(network, part, tolerance=2e-3):
    inputs = inputs_of(network.spec, part, network.stock.channels)
    expected = run_subgraph(network, part, [torch.from_numpy(array) for array in inputs])
    for pair in zip(OpenVinoRuntime(network.spec).run(part, inputs), expected, strict=True):
        assert error(*pair) < tolerance, "If the definition has changed, run: make graphs"


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS, ids=lambda part: " ".join([part.kind, *part.sensors[-1:]]))
def test_a_filled_template_computes_what_torch_does(network, part, float32):
    assert templates.is_shipped(network.spec, part)
    assert_as_in_torch(network, part)


@pytest.mark.slow
@pytest.mark.parametrize("tuned", [False, True])
def test_so_do_the_decoders_with_no_refiner(tuned, float32, tmp_path):
    network = Network(ModelSpec("decoder", TINY, tuned_decoder=tuned))
    for parameter in network.learned().values():
        parameter.copy_((1.1 * parameter).half())
    network.save(tmp_path, {})
    network.spec = find_model(tmp_path)
    assert_as_in_torch(network, Subgraph("decode"))


@pytest.mark.slow
def test_what_has_no_template_is_traced_with_torch(network, float32):
    part = Subgraph("fuse", SENSORS)
    assert not templates.is_shipped(network.spec, part)
    assert_as_in_torch(network, part)


@pytest.mark.slow
def test_another_backbone_is_traced_with_torch(float32):
    network = Network(find_model("sam-vit-b"))
    for part in (Subgraph("encode", ("rgb",), 64), Subgraph("decode")):
        assert_as_in_torch(network, part)


def test_every_template_is_tested_and_all_are_small():
    spec = ModelSpec("every", TINY, ADAPTERS)
    decoders = [spec, replace(spec, tuned_decoder=True), replace(spec, refines=True)]
    tested = {name for model in decoders for part in PARTS for name in templates.template_names(model, part)}
    files = list(templates.FOLDER.iterdir())
    assert set(files) == set(map(templates.Template.path, tested))
    assert sum(file.stat().st_size for file in files) < 1.5e6


def test_weights_of_another_shape_are_named_as_damaged(tmp_path):
    spec = find_model(None)
    (tmp_path / "model.json").write_bytes((spec.folder / "model.json").read_bytes())
    weights = load_file(spec.folder / WEIGHTS)
    save_file(
        {name: tensor[1:] if "gates." in name else tensor for name, tensor in weights.items()}, tmp_path / WEIGHTS
    )
    with pytest.raises(InputError, match=r"weights\.safetensors: damaged"):
        OpenVinoRuntime(find_model(tmp_path)).load(Subgraph("fuse", ("rgb", "height")))


@pytest.mark.slow
@pytest.mark.parametrize("part", [Subgraph("encode", ("rgb",), 448), Subgraph("detect")], ids=lambda part: part.kind)
def test_only_encoding_is_interrupted_and_later_runs_are_unharmed(part):
    runtime = OpenVinoRuntime(spec := find_model(None))
    inputs = [np.tile(array, (8, 8)) if part.kind == "detect" else array for array in inputs_of(spec, part)]
    expected = runtime.run(part, inputs)
    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_ident).result()
        runs = [pool.submit(runtime.run, part, inputs) for _ in range(5)]
        while not runs[-1].done():
            runtime.interrupt(thread)
            time.sleep(0.001)
    assert any(isinstance(run.exception(), Interrupted) for run in runs) == (part.kind == "encode")
    np.testing.assert_array_equal(runtime.run(part, inputs)[-1], expected[-1])


ENCODE = """
import json, sys, numpy as np
from mmsam_geo.inference.cpu.precision import pick_precision
from mmsam_geo.inference.cpu.runtime import OpenVinoRuntime, Subgraph
from mmsam_geo.models.spec import find_model
sensor, path = sys.argv[1:]
runtime, part = OpenVinoRuntime(find_model(None)), Subgraph("encode", (sensor,), 224)
np.savez(path, *runtime.run(part, [np.load(path)["image"]]))
kernels = [node.get_rt_info()["primitiveType"].astype(str) for node in runtime.load(part).get_runtime_model().get_ops()]
int8 = [kernel for kernel in kernels if kernel.upper().endswith("I8") and ("gemm" in kernel or "1x1" in kernel)]
print(json.dumps(vars(pick_precision()) | {"layers": int8, "torch": "torch" in sys.modules}))
"""


@x86
@pytest.mark.slow
@pytest.mark.parametrize(("sensor", "instructions"), [("rgb", "ALL"), ("height", "ALL"), ("rgb", "AVX2")])
def test_int8_is_the_default_and_close_to_float32(town, sensor, instructions, float32, tmp_path):
    scene, path = Scene.open(town.sources), tmp_path / "arrays.npz"
    image = scene.read(sensor, scene.grid[200:424, 200:424]).values[None]
    np.savez(path, image=image)
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions, VARIABLE: ""}
    report = json.loads(subprocess.check_output([sys.executable, "-c", ENCODE, sensor, path], env=environment))
    assert report["int8"] and len(report["layers"]) >= 75 and not report["torch"]
    if instructions == "AVX2":
        assert not report["vnni"] and not report["bfloat16"] and set(report["layers"]) == {"jit_avx2_1x1_I8"}
    expected = OpenVinoRuntime(find_model(None)).run(Subgraph("encode", (sensor,), 224), [image])
    for found, level in zip(np.load(path).values(), expected, strict=True):
        assert error(found, level) < 0.2


@x86
@pytest.mark.slow
@pytest.mark.parametrize("sensor", ["lora True", "adaptformer False", "vpt False"])
def test_every_tuning_runs_in_int8(network, sensor, monkeypatch, tmp_path):
    monkeypatch.setenv("MMSAM_GEO_CACHE", str(tmp_path))
    assert_as_in_torch(network, Subgraph("encode", (sensor,), 160), tolerance=0.2)


@pytest.mark.parametrize("asked", ["int8", "bfloat16", "float32", "fast"])
def test_the_precision_can_be_limited(asked, monkeypatch):
    monkeypatch.setenv(VARIABLE, asked)
    with pytest.raises(InputError, match=VARIABLE) if asked == "fast" else nullcontext():
        precision = pick_precision()
        assert precision.int8 <= (asked == "int8") and precision.bfloat16 <= (asked == "bfloat16")


def test_a_later_job_finds_the_graphs_loaded(float32):
    first, second = (OpenVinoRuntime(find_model(None)).load(Subgraph("detect")) for _ in range(2))
    assert first is second


FORK = """
import multiprocessing, numpy as np
from mmsam_geo.inference.cpu.runtime import OpenVinoRuntime, Subgraph
from mmsam_geo.models.spec import find_model
def detect():
    levels = [np.ones((1, channels, side, side), np.float16) for channels, side in ((32, 16), (64, 8), (256, 4))]
    return OpenVinoRuntime(find_model(None)).run(Subgraph("detect"), levels)[0]
before = detect()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert (pool.apply_async(detect).get(60) == before).all()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="multiprocessing forks by default only on Linux")
def test_a_process_forked_after_a_job_can_run_its_own():
    subprocess.run([sys.executable, "-c", FORK], check=True)


@pytest.mark.slow
def test_preloading_loads_what_is_compiled_and_compiles_nothing(float32, monkeypatch, tmp_path):
    monkeypatch.setenv("MMSAM_GEO_DEVICE", "cpu")
    runtime, gate = OpenVinoRuntime(find_model(None)), Subgraph("fuse", ("rgb", "height"))
    runtime.prepare([gate])
    for model in (None, "no such model"):
        preload(model, ["lidar", "rgb"], prompted=False).join()
    assert len(list(tmp_path.glob("graphs/*/graph.blob"))) == 1
    monkeypatch.setattr(OpenVinoRuntime, "_import", None)
    assert runtime.load(gate).outputs
