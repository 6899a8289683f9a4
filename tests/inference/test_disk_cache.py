import os
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmsam_geo import InputError
from mmsam_geo.cache import CacheEntry
from mmsam_geo.inference.cpu.runtime import OpenVinoRuntime
from mmsam_geo.inference.disk_cache import CAP_VARIABLE, CachedRuntime, with_embedding_cache
from mmsam_geo.inference.subgraphs import Subgraph
from mmsam_geo.models.spec import find_model

ENCODE = Subgraph("encode", ("rgb",), 512)


class Counting:
    tiles_in_hand = 1
    decoded_together = None

    def __init__(self, fingerprint="a"):
        self.fingerprint, self.runs = fingerprint, 0

    def run(self, part, inputs):
        self.runs += 1
        return [inputs[0].astype(np.float16), inputs[0][:1] + 1]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMSAM_GEO_CACHE", str(tmp_path))


def image(seed=0):
    return [np.random.default_rng(seed).random((3, 64, 64), np.float32)]


def test_only_the_same_pixels_part_and_model_hit(tmp_path):
    runtime, other = Counting(), Counting("b")
    cached = CachedRuntime(runtime, 1e9)
    first, again = cached.run(ENCODE, image()), CachedRuntime(runtime, 1e9).run(ENCODE, image())
    assert runtime.runs == 1
    for made, read in zip(first, again, strict=True):
        np.testing.assert_array_equal(read, made, strict=True)
    touched = image()
    touched[0][2, 63, 63] += 1e-6
    cached.run(ENCODE, touched)
    cached.run(Subgraph("encode", ("height",), 512), image())
    cached.run(Subgraph("decode"), image())
    CachedRuntime(other, 1e9).run(ENCODE, image())
    assert (runtime.runs, other.runs, len(list(tmp_path.glob("embeddings/*/")))) == (4, 1, 4)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:9000] + b"rot" + b[9003:]])
def test_a_damaged_entry_is_made_again(damage, tmp_path):
    cached = CachedRuntime(runtime := Counting(), 1e9)
    right = cached.run(ENCODE, image())
    [entry] = tmp_path.glob("embeddings/*/levels")
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(cached.run(ENCODE, image())[0], right[0])
    assert runtime.runs == 2


def test_a_cache_that_cannot_be_written_fails_nothing(tmp_path):
    (tmp_path / "embeddings").touch()
    assert len(CachedRuntime(Counting(), 1e9).run(ENCODE, image())) == 2


def test_a_nearly_full_disk_is_left_to_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr("mmsam_geo.inference.disk_cache.LEFT_FREE", 10**18)
    assert len(CachedRuntime(runtime := Counting(), 1e9).run(ENCODE, image())) == 2
    assert runtime.runs == 1 and not list(tmp_path.glob("embeddings/*/"))


def test_the_least_recently_used_go_first(tmp_path):
    cached = CachedRuntime(runtime := Counting(), 150_000)  # three entries
    for seed in (0, 1, 2, 0, 3, 0, 2, 3):
        for entry in tmp_path.glob("embeddings/*/"):  # file times are coarse
            os.utime(entry, (entry.stat().st_mtime - 1,) * 2)
        cached.run(ENCODE, image(seed))
    assert (runtime.runs, len(list(tmp_path.glob("embeddings/*/")))) == (4, 3)


def test_the_cap_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv(CAP_VARIABLE, "0")
    runtime = Counting()
    assert with_embedding_cache(runtime) is runtime
    for text in ("lots", "-1", "nan"):
        monkeypatch.setenv(CAP_VARIABLE, text)
        with pytest.raises(InputError, match=CAP_VARIABLE):
            with_embedding_cache(runtime)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="edits the name of an x86 instruction set")
def test_a_graph_that_openvino_refuses_is_compiled_again(tmp_path):
    runtime, part = OpenVinoRuntime(find_model(None)), Subgraph("detect")
    runtime.prepare([part])
    [blob] = tmp_path.glob("graphs/*/graph.blob")
    foreign = blob.read_bytes().replace(b"isa=Intel", b"isa=Other", 1)
    shutil.rmtree(blob.parent)
    CacheEntry("graphs", blob.parent.name, lambda folder: (folder / blob.name).write_bytes(foreign)).read(Path.exists)
    assert b"isa=Other" in blob.read_bytes()
    assert runtime.load(part).outputs and b"isa=Other" not in blob.read_bytes()
