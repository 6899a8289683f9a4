import numpy as np
import pytest
import torch

from mmsam_geo.models.prompting import Label
from mmsam_geo.training.augment import Augmentation, augment
from mmsam_geo.training.clicks import corrective_clicks
from mmsam_geo.training.crops import HardNegatives, random_crop
from mmsam_geo.training.losses import pseudo_label, ucmt_loss
from mmsam_geo.training.prompts import draw_prompts, object_boxes
from mmsam_geo.training.samples import UNKNOWN, Sample, whole


def street(rows=96, columns=160):
    """Synthetic: two pairs of houses that share a wall, bright in the photo and tall in the heights."""
    ids = torch.zeros(rows, columns, dtype=torch.int16)
    for number, left in enumerate((10, 30, 90, 110), 1):
        ids[12:40, left : left + 20] = number
    image = 0.05 + 0.7 * (ids > 0)[None]
    images = {"rgb": image.expand(3, -1, -1), "height": image}
    return Sample(images, dict.fromkeys(images, ids >= 0), np.array(list(object_boxes(ids.numpy()).values())), ids)


@pytest.mark.parametrize("seed", range(20))
def test_a_crop_keeps_pixels_and_labels_together(seed):
    crop = random_crop(street(), 224, np.random.default_rng(seed))
    bright, labelled = crop.images["height"][0, 0] > 0.4, crop.ids[0] > 0
    assert (bright & labelled).sum() > 0.97 * (bright | labelled).sum()
    assert (crop.ids[0][crop.valid["rgb"][0, 0] == 0] == UNKNOWN).all()


def test_where_sensors_contradict_the_newer_gives_the_labels():
    sample, contradictions = street(160), set()
    for seed in range(30):
        crop = augment(whole(sample), sample, Augmentation(0, 0, 1, 0), np.random.default_rng(seed), fusing=True)
        shown = {sensor: image[0].mean(0) > 0.3 for sensor, image in crop.images.items()}
        newer, older = ("height", "rgb") if "height" in crop.newest else ("rgb", "height")
        assert (shown[newer] != (crop.ids[0] > 0)).float().mean() < 0.002
        assert crop.distrust[older][0, 0][shown["rgb"] != shown["height"]].all() and newer not in crop.distrust
        contradictions |= {newer} if (shown["rgb"] != shown["height"]).any() else set()
    assert contradictions == {"rgb", "height"}


def test_some_boxes_hold_two_neighbours():
    ids = street(160).ids.numpy()
    targets = [t for seed in range(20) for t in draw_prompts(ids, 8, True, np.random.default_rng(seed)) if t.neighbour]
    assert {frozenset((t.number, t.neighbour)) for t in targets} == {frozenset((1, 2)), frozenset((3, 4))}


def test_a_corrective_click_falls_on_the_error_with_the_right_label():
    torch.manual_seed(0)
    truth, logits = torch.zeros(2, 32, 32), -torch.ones(2, 32, 32)
    truth[:, 8:24, 4:16], logits[0, 8:24, 4:28] = 1, 1
    places, labels = corrective_clicks(logits, truth, 1)
    assert labels[:, 0].tolist() == [Label.EXCLUDE, Label.INCLUDE]
    assert 32 < places[0, 0, 0] < 56 and 8 < places[1, 0, 0] < 32


def test_a_hard_negative_is_tall_not_green_and_known_to_be_no_building():
    photo, height, ids = torch.zeros(3, 64, 320), torch.full((1, 64, 320), 0.5), torch.zeros(64, 320).short()
    roof, tree, lawn, canopy, unlabelled = (np.s_[..., x : x + 64] for x in range(0, 320, 64))
    photo[2], ids[roof], photo[1][tree], height[lawn], ids[unlabelled] = 0.4, 1, 0.6, 0, UNKNOWN
    places = HardNegatives([Sample({"rgb": photo, "height": height}, {}, np.empty((0, 4)), ids)])
    columns = {int(places.draw(np.random.default_rng(seed))[1][0]) for seed in range(30)}
    assert columns == {canopy[1].start + 16, canopy[1].start + 48}
    assert not HardNegatives([Sample({"rgb": photo}, {}, np.empty((0, 4)), ids)])


@pytest.mark.parametrize(("kind", "expected"), [("l2", 4.0), ("l1", 2.0), ("cosine", 2.0)])
def test_the_ucmt_loss_counts_only_valid_ground(kind, expected):
    ours, theirs, valid = torch.ones(1, 4, 2, 2), -torch.ones(1, 4, 2, 2), torch.ones(1, 1, 8, 8)
    theirs[..., 0, :], valid[..., :4, :] = 50, 0
    assert ucmt_loss([ours], [theirs], valid, kind).item() == pytest.approx(expected)


def test_the_papers_pseudo_label_is_the_surest_logit():
    assert pseudo_label([torch.tensor([3.0, 1, -1]), torch.tensor([-2.0, -4, 2])]).tolist() == [1, 0, 1]


def test_most_first_clicks_are_aimed_at_the_middle_of_the_error():
    torch.manual_seed(0)
    truth, logits = torch.zeros(200, 64, 64), -torch.ones(200, 64, 64)
    truth[:, 12:52, 2:20], logits[:, 12:52, 2:60] = 1, 1
    places, labels = corrective_clicks(logits, truth, 2)
    central = (places - torch.tensor([80, 64])).abs().amax(-1) < 20
    assert (labels == Label.EXCLUDE).float().mean() > 0.98
    assert central[:, 0].float().mean() > 0.7 > 0.45 > central[:, 1].float().mean()
