import shutil

import miniatures
import numpy as np
import pytest
from miniatures import BOX, HEIGHT, WIDTH

from mmsam_geo import InputError
from mmsam_geo.frames.colours import false_colour
from mmsam_geo.frames.dataset import Dataset, Entry
from mmsam_geo.frames.frame import UNLABELLED, labelled
from mmsam_geo.frames.pictures import from_array
from mmsam_geo.training.datasets.catalogue import READERS, open_dataset
from mmsam_geo.training.datasets.frames import band_counts, to_sample, training_data
from mmsam_geo.training.datasets.geo import from_torchgeo
from mmsam_geo.training.settings import Settings

# Bands beside RGB, images to train and to test on, the number of classes, and the first test object's class.
EXPECTED = {
    "dfc2018": ({"hsi": 48, "mslidar": 6}, 9, 9, 1, "building"),
    "dfc2023": ({"sar": 1}, 2, 2, 1, "building"),
    "potsdam": ({"height": 1}, 18, 9, 1, "building"),
    "mfnet": ({"thermal": 1}, 3, 2, 8, "car"),
    "freiburgthermal": ({"thermal": 1}, 2, 2, 12, "car"),
    "sunrgbd": ({"depth": 1}, 2, 1, 37, "chair"),
    "semantickitti": ({"scan": 4}, 2, 1, 8, "person"),
    "spacenet6": ({"sar": 4}, 4, 1, 1, "building"),
    "mdas": ({"height": 1, "hsi": 46}, 2, 1, 1, "building"),
}


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    root = tmp_path_factory.mktemp("jeux de données")

    def opened(name):
        if not (root / name).exists():
            getattr(miniatures, name)(root / name)
        return open_dataset(name, root / name)

    return opened


@pytest.mark.parametrize("name", READERS)
def test_splits_sensors_and_labels_agree(miniature, name):
    dataset, (bands, train, test, classes, kind) = miniature(name), EXPECTED[name]
    assert (len(dataset.entries("train")), len(dataset.entries("test")), len(dataset.classes)) == (train, test, classes)
    assert not {entry.name for entry in dataset.entries("train")} & {entry.name for entry in dataset.entries("test")}
    left, width = (10, 47) if name == "freiburgthermal" else (0, WIDTH)
    for split in ("train", "test"):
        frame = dataset.entries(split)[-1 if (name, split) == ("freiburgthermal", "train") else 0].read()
        assert band_counts(frame) == {"rgb": 3, **bands}
        shares = (np.array([BOX]) - [left, 0, left, 0]) / [width, HEIGHT, width, HEIGHT]
        np.testing.assert_allclose(frame.boxes / (frame.shape[::-1] * 2), shares, atol=0.025)
        sample = to_sample(frame, 64, masks=True)
        for sensor, image in sample.images.items():
            band = image[{"mslidar": 2}.get(sensor, 0)].float()
            assert abs(band[sample.ids == 1].mean() - band[sample.ids == 0].mean()) > 0.25, sensor
            assert len(false_colour(frame, sensor).values) == 3
    assert [dataset.classes[number - 1] for number in frame.truth.kinds] == [kind]


@pytest.mark.parametrize("name", READERS)
def test_another_folder_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"docs/datasets\.md"):
        open_dataset(name, tmp_path).entries("test")


def test_a_missing_or_damaged_file_is_named(miniature, tmp_path):
    shutil.copytree(miniature("mfnet").label, tmp_path, dirs_exist_ok=True)
    (tmp_path / "labels" / "01001D.png").unlink()
    (tmp_path / "images" / "01002N.png").write_text("not a picture")
    for entry in open_dataset("MFNet", tmp_path).entries("test"):
        with pytest.raises(InputError, match=rf"{entry.name}\.png: cannot be read"):
            entry.read()


def test_sun_depth_is_in_millimetres(miniature):
    assert np.unique(miniature("sunrgbd").entries("test")[0].read().pixels["depth"].values).tolist() == [1500, 9000]


def test_kitti_is_scored_only_where_points_fall(miniature):
    classes = miniature("semantickitti").entries("test")[0].read().truth.classes
    assert (classes[1::2] == UNLABELLED).all() and (classes[::2] != UNLABELLED).all()


def test_freiburg_holds_out_labelled_frames(miniature):
    data = training_data(miniature("freiburgthermal"), Settings(), 64)
    assert [len(sample.boxes) for sample in (*data.train, *data.held_out)] == [0, 1]


def test_geodatasets_in_two_crss_are_paired_on_the_ground(town):
    from torchgeo.datasets import RasterDataset, VectorDataset

    rgb, dsm = RasterDataset(town.sources["rgb"]), RasterDataset(town.sources["dsm"])
    assert rgb.crs != dsm.crs
    dataset = from_torchgeo({"height": dsm, "rgb": rgb}, VectorDataset(town.buildings), chip=256)
    frame = max((entry.read() for entry in dataset.entries("train")[:4]), key=lambda frame: len(frame.boxes))
    sample = to_sample(frame, 256, masks=True)
    height = sample.images["height"][0]
    assert list(frame.pixels) == ["rgb", "height"]
    assert height[sample.ids > 0].median() > height[sample.ids == 0].median() + 0.15


def test_touching_instances_stay_apart_and_specks_get_no_box():
    classes, instances = np.zeros((20, 30), int), np.tile(np.arange(30) // 10, (20, 1))
    classes[:10, :20], classes[18:, 28:] = 3, 1
    pixels = {"rgb": from_array(np.zeros((20, 30, 3), np.uint8), "rgb")}
    assert labelled(pixels, classes).boxes.tolist() == [[0, 0, 20, 10]]
    assert labelled(pixels, classes, instances).boxes.tolist() == [[0, 0, 10, 10], [10, 0, 20, 10]]


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_twenty_thousand_frames_are_read_on_demand(miniature, recipe):
    frame, read = miniature("mfnet").entries("train")[0].read(), []
    entries = [Entry(str(n), lambda n=n: (read.append(n), frame)[1]) for n in range(20_000)]
    data = training_data(Dataset("many", ["car"], lambda split: {"train": entries}[split]), Settings(recipe=recipe))
    assert len(read) <= 10
    assert len(data.train) == 19_000 if recipe == "paper" else 50 < len(data.train) < 500
    assert min(read[2:]) >= 19_000 > max(int(entry.name) for entry in data.train.entries)
    assert data.train[0].ids is None and not data.has_masks
