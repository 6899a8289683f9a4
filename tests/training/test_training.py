import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import geopandas as gpd
import numpy as np
import psutil
import pytest
import shapely
import torch

from mmsam_geo import InputError, Scene, train
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import find_model
from mmsam_geo.synthetic import make_town
from mmsam_geo.training import loop, paper_recipe, quick_recipe, trainer
from mmsam_geo.training.datasets.scenes import Place, read_places
from mmsam_geo.training.forward import fuse
from mmsam_geo.training.objective import Objective
from mmsam_geo.training.samples import UNKNOWN, Sample, TrainingData, whole
from mmsam_geo.training.settings import Settings

pytestmark = pytest.mark.slow
STOCK = find_model("sam2.1-tiny")


@pytest.fixture(scope="module")
def village(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("village"), 3, 130, ("rgb", "height", "sar"))


def place(village, *sensors, masks=False):
    scene = Scene.open({sensor: village.sources[sensor] for sensor in sensors}, resolution=0.3, align=False)
    shapes = np.array(gpd.read_file(village.buildings).to_crs(scene.grid.crs).geometry)
    return Place(scene, shapes, masks, scene.coverage if masks else None)


def squares(*sensors):
    """The smallest data that trains: a bright square in every sensor."""
    image = torch.full((1, 96, 96), 0.1)
    image[:, 30:70, 20:60] = 0.8
    bands = {sensor: 3 if sensor == "rgb" else 1 for sensor in sensors}
    images = {sensor: image.expand(count, -1, -1) for sensor, count in bands.items()}
    sample = Sample(images, dict.fromkeys(sensors, image[0] > 0), np.array([[20.0, 30, 60, 70]]))
    return TrainingData(
        [sample] * 2, [sample], {s: torch.eye(3) if n == 3 else torch.ones(3, 1) for s, n in bands.items()}
    )


def roofs(samples, numbers):
    """Buildings by the sum of their pixels, which tells them apart."""
    return {int(s.images["rgb"][:, s.ids == n].float().sum()) for s in samples for n in numbers(s)}


def test_few_masks_are_all_scored_each_by_a_fold_that_never_saw_it(village):
    own = place(village, "rgb", "height", masks=True)
    folds = read_places([own], STOCK, Settings())
    assert len(folds) == 2 and sum(len(s.boxes) for fold in folds for s in fold.held_out) == len(own.shapes)
    for fold in folds:
        held_out = roofs(fold.held_out, lambda s: range(1, len(s.boxes) + 1))
        trained = roofs(fold.train, lambda s: s.ids.unique()[2:])
        assert held_out and trained and not held_out & trained
        assert all((s.ids[~s.valid["rgb"]] == UNKNOWN).all() for s in fold.train)


def test_ground_counts_as_empty_only_within_the_area(village):
    own = place(village, "rgb", masks=True)
    area = own.scene.coverage.centroid.buffer(35)
    own = replace(own, shapes=own.shapes[shapely.intersects(area, own.shapes)].repeat(2), complete=area)
    for sample in read_places([own], STOCK, Settings())[0].train:
        known = area | shapely.union_all(shapely.buffer(own.shapes, 1.5))
        assert 0 < (sample.ids != UNKNOWN).sum() * 0.3**2 < known.area
        assert (sample.ids[sample.valid["rgb"]] == UNKNOWN).any()


def test_without_masks_no_outline_reaches_a_sample(village):
    [data] = read_places([place(village, "rgb", "height")], STOCK, Settings())
    assert all(sample.ids is None for sample in [*data.train, *data.held_out])


def test_the_papers_recipe_has_its_schedule_and_its_losses_fall(tmp_path):
    network, data, settings = Network(STOCK), squares("rgb", "height"), Settings(recipe="paper")
    # The heights show nothing, so only a gate that learns to prefer the photo can lower the second loss.
    data.train[0].images["height"] = torch.rand(1, 96, 96, generator=torch.Generator().manual_seed(0))
    data = replace(data, train=data.train[:1])
    phases = paper_recipe.phases(network, data, paper_recipe.prepare(network, data, settings), settings)
    assert [(p.name, p.steps, p.rates[0][1]) for p in phases] == [("UCMT", 50, 1.6e-3), ("WMMF", 30, 4e-4)]
    assert network.spec.adapters["height"].normalisation == "min-max"  # A scene's heights are logarithms already.
    network.requires_grad_(False)
    for phase, part in zip(phases, ["encoders", "gates"], strict=True):
        before, first = network.snapshot(), sum(phase.losses(0))
        loop.optimise(network, phase, 12, np.inf, loop.Checkpoints(tmp_path, "key"))
        assert {name.split(".")[0] for name, new in network.snapshot().items() if not new.equal(before[name])} == {part}
        assert sum(phase.losses(0)) < 0.8 * first, phase.name
    features = [network.encoder(sensor)(image) for sensor, image in whole(data.train[0]).images.items()]
    assert network.fuse(["rgb", "height"], features, torch.ones(1, 2, 24, 24))[1][-1][0, 0, 2:4, 1:4].mean() > 0.55


def fused_features(network, *sensors):
    crops = whole(squares(*sensors).train[0])
    return fuse(network, {s: network.encoder(s)(image) for s, image in crops.images.items()}, crops, sensors)


def test_a_new_sensor_leaves_the_others_exactly_as_they_were(tmp_path):
    start = find_model("mask-free")
    network = Network(start)
    data = squares("rgb", "height", "thermal")
    ids = (data.train[0].images["height"][0] > 0.5).short()
    data = replace(data, train=[replace(data.train[0], ids=ids)])
    taught, steps = trainer.fit(network, data, Settings(steps=4), loop.Checkpoints(tmp_path, ""), np.inf)
    assert taught == ["thermal"] and set(steps) == {"UCMT", "WMMF"}
    assert network.gates[2].output.weight[2].any()
    for sensors in (["height"], ["rgb", "height"]):
        torch.testing.assert_close(fused_features(network, *sensors), fused_features(Network(start), *sensors))


def test_a_new_sensor_starts_as_the_tuned_model_sees_its_false_colour():
    network, bands = Network(find_model(None)), torch.rand(1, 5, 64, 64, generator=torch.Generator().manual_seed(0))
    colours = (torch.eye(5)[[4, 0, 2]] + torch.eye(5)[[3, 1, 2]]) / 2
    data = replace(squares("rgb"), false_colour={"rgb": torch.eye(3), "thermal": colours})
    assert quick_recipe.prepare(network, data, Settings()) == ["thermal"]
    picture = torch.einsum("cb,nbhw->nchw", colours, bands)
    torch.testing.assert_close(network.encoder("thermal")(bands), network.encoder("rgb")(picture), atol=1e-3, rtol=0)


def test_a_model_tuned_on_rgb_still_takes_heights_as_before(tmp_path):
    start = find_model(None)
    network, sample = Network(start), squares("rgb").train[0]
    data = replace(squares("rgb"), train=[replace(sample, ids=(sample.images["rgb"][0] > 0.5).short())], has_masks=True)
    trainer.fit(network, data, Settings(steps=2), loop.Checkpoints(tmp_path, ""), np.inf)
    changed = {
        n.split(".enc")[0] for n, old in Network(start).snapshot().items() if not old.equal(network.snapshot()[n])
    }
    assert changed == {"encoders.0"} and network.spec.finds == start.finds and network.spec.adapters == start.adapters


def test_two_sensors_fuse_with_no_rgb_among_them(tmp_path):
    result = trainer.train(STOCK, [squares("height", "sar")], Settings(steps=2), tmp_path)
    assert result.after.scores["height+sar"] > 80


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def run(folder):
        folder.mkdir(exist_ok=True)
        return trainer.train(STOCK, [squares("rgb", "sar")], Settings(steps=4, seed=5), folder).network.snapshot()

    def stop_at_the_last_step(objective, dataset, step):
        steps.append(step)
        if step == 2 and len(steps) < 6:
            raise KeyboardInterrupt
        return losses(objective, dataset, step)

    unbroken, steps, losses = run(tmp_path / "unbroken"), [], Objective.losses
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Objective, "losses", stop_at_the_last_step)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken")
    torch.testing.assert_close(run(tmp_path / "broken"), unbroken, atol=0, rtol=0)
    assert steps == [0, 1, 0, 1, 2, 2]


def test_a_model_that_got_worse_is_not_handed_back(village, run, tmp_path, monkeypatch):
    monkeypatch.setattr(quick_recipe, "WIDE_TUNING_RATE", 10.0)
    rgb, folder = village.sources["rgb"], tmp_path / "model"
    result = run(
        "train", "--rgb", rgb, "--masks", village.buildings, "--complete", "--steps=4", "--resolution=0.3", "-o", folder
    )
    assert result.exit_code == 1 and "unchanged" in result.output and "Wrote" not in result.output
    assert json.loads((folder / "report.json").read_text())["buildings"] == len(gpd.read_file(village.buildings))
    torch.testing.assert_close(*(Network(find_model(m)).snapshot() for m in (folder, None)), atol=0, rtol=0)
    with pytest.raises(InputError, match="--overwrite"):
        train({"rgb": rgb}, folder, masks=village.buildings)


def test_rgb_alone_with_boxes_is_refused(village, tmp_path):
    with pytest.raises(InputError, match="nothing to learn"):
        train({"rgb": village.sources["rgb"]}, tmp_path / "model", village.boxes)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_the_command_proposes_boxes_and_survives_a_kill_under_torchrun(village, tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    sources = [
        "--rgb",
        village.sources["rgb"],
        "--source",
        f"radar={village.sources['sar']}",
        "--resolution",
        "0.3",
        "--no-align",
    ]
    command = [*launcher, "-m", "mmsam_geo", "train", *sources, "--steps", "6", "-o", tmp_path / "model"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(command, env=environment) as first:
        while first.poll() is None and not list(tmp_path.glob("model/*/0/UCMT.checkpoint")):
            time.sleep(0.05)
        for worker in psutil.Process(first.pid).children():
            worker.send_signal(signal.SIGKILL)
    assert first.returncode and not (tmp_path / "model/model.json").exists()
    second = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "Resuming UCMT" in second.stderr and "rgb+radar" in second.stdout, second.stderr
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".safetensors", ".png", ".txt"}
