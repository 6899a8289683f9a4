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
import torch
from safetensors.torch import load_file

from mmsam_geo import InputError, Scene, train
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import find_model
from mmsam_geo.synthetic import make_town
from mmsam_geo.training import loop, paper_recipe, quick_recipe, trainer
from mmsam_geo.training.checkpoint import Checkpoints
from mmsam_geo.training.crops import random_crop
from mmsam_geo.training.datasets.scenes import Place, read_places
from mmsam_geo.training.decoys import Decoys
from mmsam_geo.training.losses import embedding_loss
from mmsam_geo.training.samples import UNKNOWN, Sample, TrainingData
from mmsam_geo.training.settings import Settings
from mmsam_geo.training.targets import object_boxes
from mmsam_geo.training.tutor import Tutor

STOCK = find_model("sam2.1-tiny")


@pytest.fixture(scope="module")
def village(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("village"), 3, 130, ("rgb", "height", "sar"))


def place(village, *sensors, masks=False):
    scene = Scene.open({sensor: village.sources[sensor] for sensor in sensors}, resolution=0.3, align=False)
    return Place(scene, np.array(gpd.read_file(village.buildings).to_crs(scene.grid.crs).geometry), masks, masks)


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


def test_held_out_ground_is_void_in_training(village):
    data = read_places([place(village, "rgb", "height", masks=True)], Settings())
    held_out = {int(s.images["rgb"][:, s.ids == 1].float().sum()) for s in data.held_out}
    trained = {int(s.images["rgb"][:, s.ids == n].float().sum()) for s in data.train for n in s.ids.unique()[2:]}
    assert held_out and trained and not held_out & trained
    assert all((s.ids[~s.valid["rgb"]] == UNKNOWN).all() for s in data.train)


def test_without_masks_no_outline_reaches_a_sample(village):
    data = read_places([place(village, "rgb", "height")], Settings())
    assert all(sample.ids is None for sample in [*data.train, *data.held_out])


def test_a_decoy_is_tall_not_green_and_known_to_be_no_building():
    photo, height, ids = torch.zeros(3, 64, 320), torch.full((1, 64, 320), 0.5), torch.zeros(64, 320).short()
    roof, tree, lawn, canopy, unlabelled = (np.s_[..., x : x + 64] for x in range(0, 320, 64))
    photo[2], ids[roof], photo[1][tree], height[lawn], ids[unlabelled] = 0.4, 1, 0.6, 0, UNKNOWN
    decoys = Decoys([Sample({"rgb": photo, "height": height}, {}, np.empty((0, 4)), ids)])
    columns = {int(decoys.draw(np.random.default_rng(seed))[1][0]) for seed in range(30)}
    assert columns == {canopy[1].start + 16, canopy[1].start + 48}
    assert not Decoys([Sample({"rgb": photo}, {}, np.empty((0, 4)), ids)])


@pytest.mark.parametrize("seed", range(20))
def test_a_crop_keeps_pixels_and_labels_together(seed):
    sample = squares("height").train[0]
    views = random_crop(
        replace(sample, ids=(sample.images["height"][0] > 0.5).short()), 224, np.random.default_rng(seed)
    )
    bright, labelled = views.images["height"][0, 0] > 0.45, views.ids[0] == 1
    assert (bright & labelled).sum() > 0.97 * (bright | labelled).sum() and len(object_boxes(views.ids[0].numpy())) == 1


@pytest.mark.parametrize(("kind", "expected"), [("l2", 4.0), ("l1", 2.0), ("cosine", 2.0)])
def test_embedding_losses_count_only_valid_ground(kind, expected):
    ours, theirs, valid = torch.ones(1, 4, 2, 2), -torch.ones(1, 4, 2, 2), torch.ones(1, 1, 8, 8)
    theirs[..., 0, :], valid[..., :4, :] = 50, 0
    assert embedding_loss([ours], [theirs], valid, kind).item() == pytest.approx(expected)


def test_the_papers_pseudo_label_is_the_surest_logit():
    assert paper_recipe.pseudo_label([torch.tensor([3.0, 1, -1]), torch.tensor([-2.0, -4, 2])]).tolist() == [1, 0, 1]


def test_the_papers_recipe_has_its_schedule_and_trains_each_part_in_its_phase(tmp_path):
    network, data, settings = Network(STOCK), squares("rgb", "sar"), Settings(recipe="paper")
    phases = paper_recipe.phases(network, data, paper_recipe.prepare(network, data, settings), settings)
    assert [(p.name, p.steps, p.rates[0][1]) for p in phases] == [("UCMT", 50, 1.6e-3), ("WMMF", 30, 4e-4)]
    assert network.spec.adapters["sar"].normalisation == "z-score"
    network.requires_grad_(False)
    for phase, part in zip(phases, ["encoders", "gates"], strict=True):
        before = network.snapshot()
        loop.optimise(network, phase, 2, np.inf, Checkpoints(tmp_path, "key"))
        assert {name.split(".")[0] for name, new in network.snapshot().items() if not new.equal(before[name])} == {part}


def test_a_sensor_is_added_to_a_model_without_changing_what_it_knew(tmp_path):
    start = find_model("mask-free")
    result = trainer.train(start, squares("rgb", "sar"), Settings(steps=3), tmp_path)
    assert result.network.spec.sensors == ("rgb", "height", "sar") and set(result.steps) == {"UCMT", "WMMF"}
    learned = result.network.snapshot()
    for name, old in Network(start).snapshot().items():
        assert learned[name][tuple(slice(n) for n in old.shape)].equal(old), name
    assert learned["gates.2.output.weight"][2].any()


def test_two_sensors_fuse_with_no_rgb_among_them(tmp_path):
    result = trainer.train(STOCK, squares("height", "sar"), Settings(steps=2), tmp_path)
    assert result.after.scores["height+sar"] > 80


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def run(folder):
        folder.mkdir(exist_ok=True)
        return trainer.train(STOCK, squares("rgb", "sar"), Settings(steps=4, seed=5), folder).network.snapshot()

    def stop_at_the_last_step(tutor, course, step):
        steps.append(step)
        if step == 2 and len(steps) < 6:
            raise KeyboardInterrupt
        return losses(tutor, course, step)

    unbroken, steps, losses = run(tmp_path / "unbroken"), [], Tutor.losses
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Tutor, "losses", stop_at_the_last_step)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken")
    torch.testing.assert_close(run(tmp_path / "broken"), unbroken, atol=0, rtol=0)
    assert steps == [0, 1, 0, 1, 2, 2]


def test_a_model_that_got_worse_is_not_handed_back(village, tmp_path, monkeypatch):
    monkeypatch.setattr(quick_recipe, "DECODER_RATE", 1.0)
    sources = {"rgb": village.sources["rgb"]}
    trained = train(
        sources, tmp_path / "model", masks=village.buildings, model="mask-free", complete=True, steps=2, resolution=0.3
    )
    assert not trained.improved and "unchanged" in trained.report
    weights = (load_file(folder / "weights.safetensors") for folder in (trained.folder, find_model("mask-free").folder))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    with pytest.raises(InputError, match="--overwrite"):
        train(sources, tmp_path / "model", masks=village.buildings)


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
    sources = ["--rgb", village.sources["rgb"], "--sar", village.sources["sar"], "--resolution", "0.3", "--no-align"]
    command = [*launcher, "-m", "mmsam_geo", "train", *sources, "--steps", "6", "-o", tmp_path / "model"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(command, env=environment) as first:
        while first.poll() is None and not list(tmp_path.glob("model/*/UCMT.checkpoint")):
            time.sleep(0.05)
        for worker in psutil.Process(first.pid).children():
            worker.send_signal(signal.SIGKILL)
    assert first.returncode and not (tmp_path / "model/model.json").exists()
    second = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert second.returncode == 0 and "Resuming UCMT" in second.stderr and "rgb+sar" in second.stdout, second.stderr
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".safetensors", ".png", ".txt"}
