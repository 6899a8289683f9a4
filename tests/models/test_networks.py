import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch.nn.functional import conv2d, gelu, interpolate

from mmsam_geo import InputError, Scene
from mmsam_geo.models.adapter import RGB_MEAN, RGB_STD, SensorEncoder
from mmsam_geo.models.gate import SelectiveFusionGate
from mmsam_geo.models.network import Network
from mmsam_geo.models.prompting import CELL, Prompt
from mmsam_geo.models.spec import AdapterSpec, find_model
from mmsam_geo.models.stock import fetch
from mmsam_geo.scene.tiles import Tile

BOX = np.array([300.0, 340, 420, 470])


@cache
def network(name):
    return Network(find_model(name))


@pytest.fixture(scope="module")
def photo(town):
    """Of the size that the reference implementations take."""
    scene = Scene.open({"rgb": town.sources["rgb"]})
    return torch.from_numpy(scene.read("rgb", Tile(0, 0, size=1024).window(scene.grid)).values)[None]


def standardised(photo):
    return (photo - torch.tensor(RGB_MEAN).view(3, 1, 1)) / torch.tensor(RGB_STD).view(3, 1, 1)


def own_logits(name, photo):
    points, labels = map(torch.from_numpy, Prompt(BOX).tokens(find_model(name).is_sam1))
    levels = network(name).encoder("rgb")(photo)
    return network(name).decoder(levels, points[None], labels[None], torch.zeros(1, 2))[0][0]


def trainable(module):
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


@torch.no_grad()
@pytest.mark.slow
def test_sam2_matches_transformers(photo):
    from transformers import Sam2Model

    boxes = torch.tensor(BOX).float()[None, None]
    theirs = Sam2Model.from_pretrained(fetch("sam2.1-tiny"))(standardised(photo), input_boxes=boxes).pred_masks[0, 0]
    torch.testing.assert_close(own_logits("sam2.1-tiny", photo)[1:], theirs, atol=0.01, rtol=0)


@torch.no_grad()
@pytest.mark.slow
def test_sam1_matches_segment_anything(photo):
    from segment_anything import SamPredictor

    from mmsam_geo.models.sam1 import build_sam1

    predictor = SamPredictor(build_sam1(fetch("sam-vit-b"), "sam-vit-b"))
    predictor.set_torch_image(photo * 255, (1024, 1024))
    theirs = torch.from_numpy(predictor.predict(box=BOX, multimask_output=False)[2][0])
    torch.testing.assert_close(own_logits("sam-vit-b", photo)[0], theirs, atol=0.01, rtol=0)


@pytest.mark.parametrize(("bands", "count"), [(1, 344_832), (4, 934_656), (6, 1_327_872), (48, 9_585_408)])
@pytest.mark.slow
def test_adapters_have_the_papers_parameter_counts(bands, count):
    assert trainable(SensorEncoder(network("sam-vit-b").stock, AdapterSpec(bands))) == count


@pytest.mark.slow
def test_the_gate_has_the_papers_parameter_count():
    gate = SelectiveFusionGate(*network("sam-vit-b").stock.channels, 2)
    assert trainable(gate.hidden) + trainable(gate.output) == 148_066


@pytest.mark.parametrize("name", ["sam2.1-tiny", "sam-vit-b"])
@pytest.mark.parametrize("tuning", ["lora", "adaptformer", "vpt"])
@pytest.mark.slow
def test_an_adapter_starts_as_false_colour_and_learns_without_touching_sam(name, tuning, photo):
    mixing, image = torch.tensor([[1.0, 0], [0.5, 0.5], [0, 1]]), photo[:, :2, 300:396, 300:396]
    adapted = SensorEncoder(network(name).stock, AdapterSpec(2, tuning), mixing)
    levels = adapted(image)
    if tuning != "vpt":  # Prompt tokens take some attention from the start.
        expected = network(name).encoder("rgb")(torch.einsum("cb,nbhw->nchw", mixing, image))
        # SAM 2 pads its patches with zeros, which are another grey for each colour.
        assert torch.cosine_similarity(levels[-1], expected[-1]).mean() > 0.99
    levels[-1].square().mean().backward()
    assert any(p.grad is not None and p.grad.any() for p in adapted.encoder.blocks.parameters())
    assert all(p.grad is None for p in network(name).stock.parameters())


def trained_gate(sensors):
    torch.manual_seed(0)
    gate = SelectiveFusionGate(8, sensors)
    torch.nn.init.normal_(gate.output.weight)
    return gate, list(torch.randn(sensors + 1, 1, 8, 6, 6))


def test_where_a_sensor_is_void_the_other_decides_alone():
    gate, (first, second, _) = trained_gate(2)
    valid = torch.ones(1, 2, 6, 6)
    valid[:, 0, :3] = 0
    fused, weights, _ = gate([0, 1], [first, second], valid)
    torch.testing.assert_close(fused[..., :3, :], second[..., :3, :])
    assert weights[:, 0, 3:].max() > 0.5


def test_adding_and_training_a_sensor_leaves_the_others_fusion_as_it_was():
    gate, features = trained_gate(2)
    before, *_ = gate([0, 1], features[:2], torch.ones(1, 2, 6, 6))
    wider = gate.widened()
    for parameter, mask in wider.private_to([2]).items():
        parameter.register_hook(mask.mul)
    optimiser = torch.optim.Adam(wider.parameters(), 0.01)
    for _ in range(20):
        fused, weights, _ = wider([0, 1, 2], features, torch.ones(1, 3, 6, 6))
        (fused - features[2]).square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    assert weights[:, 2].mean() > 0.8
    torch.testing.assert_close(wider([0, 1], features[:2], torch.ones(1, 2, 6, 6))[0], before)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([32, 64]), *[st.floats(0, 1)] * 4)
def test_a_window_holds_its_box_and_stays_in_the_tile(cells, a, b, c, d):
    box = np.sort([[a, b], [c, d]], 0).ravel() * cells * CELL
    column, row, side = Prompt(box).window(cells)
    corner = np.array([column, row])
    assert (corner >= 0).all() and (corner + side <= cells).all()
    assert (corner * CELL <= box[:2]).all() and ((corner + side) * CELL >= box[2:]).all()


@pytest.mark.slow
def test_a_saved_model_loads_whole(tmp_path):
    original = network("buildings")
    original.save(tmp_path, {})
    loaded = Network(find_model(tmp_path))
    assert loaded.spec.adapters == original.spec.adapters and loaded.spec.finds == original.spec.finds
    torch.testing.assert_close(loaded.snapshot(), original.snapshot(), atol=0, rtol=0)


@pytest.mark.slow
def test_a_folder_of_format_1_gives_what_its_narrower_detector_and_plainer_gates_gave(tmp_path):
    """The folder is written here as that release wrote it, and its network is run by hand."""
    torch.manual_seed(0)
    widths = [("laterals.0", 96, 256, 1), ("laterals.1", 48, 64, 1), ("laterals.2", 32, 32, 1)]
    widths += [("stages.0.0.1", 96, 96, 3), ("stages.0.1.1", 96, 96, 3), ("stages.0.3", 48, 96, 1)]
    widths += [
        ("stages.1.0.1", 48, 48, 3),
        ("stages.1.2", 32, 48, 1),
        ("stages.2.0.1", 32, 32, 3),
        ("stages.2.2", 2, 32, 1),
    ]
    layers = {name: torch.nn.Conv2d(given, made, side).half().float() for name, made, given, side in widths}
    folder = shutil.copytree(find_model("mask-free").folder, tmp_path / "old")
    weights = load_file(folder / "weights.safetensors")
    weights = {name: tensor for name, tensor in weights.items() if not name.endswith(("recency", "inheritance"))}
    weights |= {f"detector.{name}.{key}": t for name, layer in layers.items() for key, t in layer.state_dict().items()}
    save_file(weights, folder / "weights.safetensors")
    edit(folder, format=1, finds=["rgb", "height"])

    def conv(name, features, dilation=1):
        layer = layers[name]
        return conv2d(
            features, layer.weight, layer.bias, padding=layer.kernel_size[0] // 2 * dilation, dilation=dilation
        )

    levels = [torch.randn(1, channels, side, side) for channels, side in ((32, 32), (64, 16), (256, 8))]
    features = conv("laterals.0", levels[2])
    for stage, dilations in enumerate([(1, 2), (1,), (1,)]):
        if stage:
            features = interpolate(features, scale_factor=2, mode="bilinear") + conv(
                f"laterals.{stage}", levels[2 - stage]
            )
        for number, dilation in enumerate(dilations):
            features = features + conv(f"stages.{stage}.{number}.1", gelu(features), dilation)
        features = conv(f"stages.{stage}.{len(dilations) + 1}", gelu(features))
    old = Network(find_model(folder))
    torch.testing.assert_close(old.detector(levels), features, atol=1e-4, rtol=0)
    pair, valid = [levels, [level.flip(2) for level in levels]], torch.ones(1, 2, 32, 32)
    fused, _ = old.fuse(["rgb", "height"], pair, valid, torch.tensor([[0.0, 1]]))
    torch.testing.assert_close(fused[0], old.gates[0]([0, 1], [own[0] for own in pair], valid)[0])


def edit(folder, **changes):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "weights.safetensors").unlink(), "not a model"),
        (lambda folder: (folder / "weights.safetensors").write_bytes(b"\x10" * 100), "weights.safetensors: damaged"),
        (lambda folder: (folder / "model.json").write_text("{"), "model.json: damaged"),
        (lambda folder: edit(folder, format=3), "newer release"),
        (lambda folder: edit(folder, backbone="other"), "unknown backbone"),
        (lambda folder: edit(folder, adapters={"height": {"bands": 2}}), "not those of this model"),
    ],
)
@pytest.mark.slow
def test_a_damaged_model_folder_is_named(tmp_path, damage, message):
    folder = shutil.copytree(find_model("mask-free").folder, tmp_path / "my model")
    damage(folder)
    with pytest.raises(InputError, match=message):
        Network(find_model(folder))


def test_cut_weights_are_refused_before_anything_is_loaded(tmp_path):
    weights = shutil.copytree(find_model("mask-free").folder, tmp_path / "cut") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])
    with pytest.raises(InputError, match=r"weights\.safetensors: damaged"):
        find_model(weights.parent)


@pytest.mark.slow
def test_sam_loads_from_a_local_folder(tmp_path, monkeypatch):
    downloaded = fetch("sam2.1-tiny")
    monkeypatch.setenv("MMSAM_GEO_SAM", str(tmp_path))
    with pytest.raises(InputError, match=r"save config\.json and model\.safetensors"):
        fetch("sam2.1-tiny")
    shutil.copytree(downloaded, tmp_path / "sam2.1-tiny")
    assert fetch("sam2.1-tiny") == tmp_path / "sam2.1-tiny"
    assert Network(find_model("sam2.1-tiny")).stock.channels == (32, 64, 256)
