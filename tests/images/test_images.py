import json

import miniatures
import numpy as np
import pandas as pd
import pytest
import torch
from miniatures import BOX, COLOURS, OBJECT, either, made, picture
from PIL import Image

from mmsam_geo import InputError
from mmsam_geo.evaluation.tables import count_pixels
from mmsam_geo.frames import scans
from mmsam_geo.frames.colours import false_colour
from mmsam_geo.frames.frame import Frame, labelled, resized
from mmsam_geo.frames.pairs import CORNERS, list_pairs
from mmsam_geo.frames.pictures import from_array, read_picture
from mmsam_geo.images import ImageSegmenter, Masks, segment_images
from mmsam_geo.models.network import Network
from mmsam_geo.models.spec import AdapterSpec, find_model

SMALL = ("--side", 224)


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture(scope="module")
def adapted(tmp_path_factory):
    """A model with new adapters. Two steps of training may not help, and then hand back none."""
    network, folder = Network(find_model("sam2.1-tiny")), tmp_path_factory.mktemp("model")
    for sensor, bands in (("thermal", 1), ("scan", 4)):
        network.add_adapter(sensor, AdapterSpec(bands), torch.eye(bands)[[0, 0, 0]])
    network.save(folder, {})
    return folder


@pytest.fixture(scope="module")
def segmenter():
    return ImageSegmenter(side=448)


@pytest.mark.parametrize(
    ("sensor", "values", "expected"),
    [
        ("thermal", [22000, 22500, 24000], [0, 0.25, 1]),
        ("sar", [1, 2, 5], [0, 0.25, 1]),
        ("depth", [1000, 2000, 4000, 0], [1, 1 / 3, 0, 0]),
        ("height", [30, 33, 45, -9999], [0, 0.5, 1, 0]),
        ("scan", [[3, 4, 0, 0.9], [10, 0, 0, 0.1], [0, 16, 12, 0.5]], [1, 1 / 3, 0]),
    ],
)
def test_false_colour_follows_the_paper(sensor, values, expected):
    frame = Frame({sensor: from_array(np.array([values], float), sensor)}, np.empty((0, 4)))
    np.testing.assert_allclose(false_colour(frame, sensor).values[:, 0], [expected] * 3, atol=1e-6)


def test_holes_do_not_blend_into_depth():
    depth = resized(from_array(either(0, 3000, np.uint16), "depth"), (100, 133))
    np.testing.assert_allclose(depth.values[:, depth.valid], 3000, rtol=1e-5)
    assert depth.valid.mean() == pytest.approx(1 - OBJECT.mean(), abs=0.01)


def test_pictures_as_users_save_them(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOURS)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(COLOURS).quantize(2).save(tmp_path / "palette.png")
    Image.fromarray(COLOURS).convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(COLOURS).save(tmp_path / "plain.TIF")
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_picture(path, "rgb").values * 255, COLOURS.transpose(2, 0, 1), atol=1e-3)
    Image.fromarray(either(200, 0)).convert("RGB").save(tmp_path / "grey.png")
    assert np.array_equal(read_picture(tmp_path / "grey.png", "thermal").values, [either(200, 0)])


def test_the_nearest_point_is_seen_and_none_from_behind(tmp_path):
    (tmp_path / "calib.txt").write_text(miniatures.CALIBRATION)
    points = np.array([[20, 4, 0, 0.1], [5, 1, 0, 0.9], [-2, -0.4, 0, 0.5], [np.nan, 0, 0, 0]], np.float32)
    seen = scans.project(points, scans.read_calibration(tmp_path / "calib.txt"), OBJECT.shape, "scan")
    assert np.argwhere(seen.hit).tolist() == [[24, 22]]
    assert np.array_equal(seen.pixels.values[:, 24, 22], points[1])


@pytest.mark.parametrize(
    ("images", "boxes", "message"),
    [
        ({"rgb": COLOURS}, [20, 12, 10, 10], "row 1 is not a box"),
        ({"rgb": COLOURS}, [BOX, [500_000, 0, 500_010, 9]], "row 2 covers none"),
        ({"rgb": COLOURS}, pd.DataFrame({"x": [1]}), "xmin"),
        ({"rgb": COLOURS}, "absent.csv", "absent.csv"),
        ({"rgb": "absent.png"}, BOX, "absent.png: cannot be read"),
        ({"rgb": COLOURS, "thermal": OBJECT[:20]}, BOX, "same view"),
        ({"rgb": COLOURS, "depth": COLOURS}, BOX, "depth in colours"),
        ({"rgb": COLOURS, "scan": "a.bin"}, BOX, "calibration"),
        ({"rgb": COLOURS, "thermal": OBJECT}, BOX, "images train"),
    ],
)
def test_bad_input_names_its_cause(segmenter, images, boxes, message):
    with pytest.raises(InputError, match=message):
        segmenter.segment(images, boxes)


@pytest.mark.parametrize("shape", [(48, 64), (333, 101), (1500, 2600)])
def test_masks_come_back_at_any_size(segmenter, shape):
    image, truth = (np.asarray(Image.fromarray(a).resize(shape[::-1], 0)) for a in (COLOURS, OBJECT))
    result = segmenter.segment({"rgb": image}, np.multiply(BOX, [shape[1] / 64, shape[0] / 48] * 2))
    assert iou(result.masks[0], truth) > 0.9 and result.scores[0] > 0.8


def test_the_smaller_mask_is_on_top():
    masks = np.array([[[0, 1, 0, 0]], [[1, 1, 1, 0]], [[0, 0, 1, 0]]], bool)
    assert Masks(masks, np.ones(3)).ids.tolist() == [[2, 1, 3, 0]]


def test_an_input_is_never_replaced(tmp_path):
    picture(tmp_path / "a.png", COLOURS)
    with pytest.raises(InputError, match="one of the inputs"):
        segment_images({"rgb": tmp_path / "a.png"}, BOX, tmp_path / "a.png", overwrite=True)


@pytest.mark.slow
def test_folders_of_scans_train_and_segment(run, adapted, tmp_path):
    for name in ("000001", "000002"):
        picture(tmp_path / "rgb" / f"{name}.png", COLOURS)
        miniatures.scan()[0].tofile(made(tmp_path / "scan" / f"{name}.bin"))
    (tmp_path / "calib.txt").write_text(miniatures.CALIBRATION)
    pd.DataFrame([BOX] * 2, columns=CORNERS).assign(image=["1", "000002.png"]).to_csv(tmp_path / "boxes.csv")
    given = [f"{sensor}={tmp_path / sensor}" for sensor in ("scan", "rgb")]
    given += ["--boxes", tmp_path / "boxes.csv", "--calibration", tmp_path / "calib.txt", *SMALL]
    trained = run("images", "train", *given, "--steps", 2, "-o", tmp_path / "model")
    # False colour outlines this scan almost perfectly, so two steps may well not help.
    assert "rgb+scan" in trained.stdout and trained.exit_code == ("did not help" in trained.stdout), trained.output
    segmented = run("images", "segment", *given, "--model", adapted, "-o", tmp_path / "masks")
    assert segmented.exit_code == 0, segmented.output
    for name in ("000001", "000002"):
        assert iou(np.asarray(Image.open(tmp_path / "masks" / f"{name}.png")) == 1, OBJECT) > 0.85
    assert "already exists" in run("images", "segment", *given, "-o", tmp_path / "masks").output


@pytest.mark.slow
def test_a_data_set_trains_and_prints_the_papers_table(run, adapted, tmp_path):
    miniatures.mfnet(tmp_path)
    given = ["--dataset", f"mfnet={tmp_path}", *SMALL]
    trained = run("train", *given, "--steps", 2, "-o", tmp_path / "model")
    assert trained.exit_code == 0 and "rgb+thermal" in trained.stdout, trained.output
    rows = json.loads(run("evaluate", *given, "--model", adapted, "--json").stdout)
    names = [("SAM", "rgb"), ("SAM", "thermal*"), ("MM-SAM", "thermal"), ("MM-SAM", "rgb+thermal")]
    assert [(row["model"], row["sensors"]) for row in rows] == names
    for row in rows:
        car, person = row["classes"].values()
        assert row["iou"] == pytest.approx({"total": (car + person) / 2, "day": car, "night": person}) and car > 85
    assert run("evaluate", *given).stdout.split()[:7] == ["model", "sensors", "mIoU", "mIoU", "day", "mIoU", "night"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--dataset", "mfnet=.", "--rgb", "a.tif", "-o", "m"], "--rgb does not go with --dataset"),
        (["train", "--rgb", "a.tif", "--supervised", "-o", "m"], "--supervised needs --dataset"),
        (["evaluate", "--dataset", "mfnet"], "NAME=FOLDER"),
        (["evaluate", "--dataset", "coco=."], "Choose one of dfc2018"),
        (["evaluate", "--predicted", "a.gpkg"], "--reference"),
    ],
)
def test_options_that_do_not_fit_are_refused(run, arguments, message):
    result = run(*arguments)
    assert result.exit_code in (1, 2) and message in result.output


def test_pixels_are_pooled_by_class_where_labelled():
    classes = np.repeat([[1] * 5 + [0] * 5 + [1] * 5 + [2] * 5], 10, 0)
    known, wide = np.indices(classes.shape)[0] < 8, np.indices(classes.shape)[1] < 7
    frame = labelled({"rgb": from_array(classes, "rgb")}, classes, known=known)
    counts = count_pixels(frame.truth, iter([(0, wide, 1.0), (1, wide, 1.0)]), 3)
    assert counts.T.tolist() == [[40, 96, 80], [0, 40, 40], [0, 0, 0]]


@pytest.mark.slow
def test_real_depth_with_holes(data, segmenter):
    folder = data / "sensors" / "depth-nyuv2"
    depth, classes = folder / "depth_gt_000464.png", np.asarray(Image.open(folder / "segm_gt_000464.png"))
    frame = labelled({"depth": read_picture(depth, "depth")}, np.where(classes == 255, 0, classes + 1))
    assert frame.pixels["depth"].values.max() == 26142 and 0.5 < frame.pixels["depth"].valid.mean() < 0.95
    masks = segmenter.segment({"depth": depth}, frame.boxes).masks
    assert np.mean([iou(mask, frame.truth.ids == n) for n, mask in enumerate(masks, 1)]) > 0.4


@pytest.mark.slow
def test_real_thermal(data, segmenter):
    folder = data / "sensors" / "thermal-pst900"
    marked = np.asarray(Image.open(folder / "utils_label_vis.png")).any(-1)
    frame = labelled({"thermal": read_picture(folder / "utils_thermal_loader.png", "thermal")}, marked)
    assert frame.pixels["thermal"].values.shape == (1, 720, 1280)
    assert iou(segmenter.segment_frame(frame).ids > 0, marked) > 0.5


def test_real_scan_lands_on_the_labelled_cars(data):
    folder = data / "sensors" / "lidar-kitti" / "kitti"
    cars = pd.read_csv(folder / "label_2" / "000010.txt", sep=" ", header=None).iloc[[1, 3, 5]]
    images = {"rgb": folder / "image_2" / "000010.png", "scan": folder / "velodyne" / "000010.bin"}
    frame = list_pairs(images, cars[[4, 5, 6, 7]].to_numpy(), folder / "calib" / "000010.txt")[0].read()
    for (x0, y0, x1, y1), distance in zip(frame.boxes.astype(int), cars[13], strict=True):
        assert np.median(frame.pixels["scan"].values[0, y0:y1, x0:x1]) == pytest.approx(distance, abs=2)
