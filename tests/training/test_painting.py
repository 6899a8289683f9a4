"""Whatever is painted onto a crop, the labels must still say what the pixels show. All is synthetic."""

import numpy as np
import pytest
import torch

from mmsam_geo.training.crops import dilate
from mmsam_geo.training.look_alikes import with_hall, with_shed, with_sports_ground
from mmsam_geo.training.samples import UNKNOWN
from mmsam_geo.training.shadows import under_a_low_sun

SEEDS = range(12)


def hamlet():
    """Two bright houses on dark ground, above a strip that nobody has labelled."""
    ids = torch.zeros(1, 224, 224, dtype=torch.int16)
    ids[:, 30:70, 30:80], ids[:, 40:80, 130:170], ids[:, -30:] = 1, 2, UNKNOWN
    return (0.1 + 0.7 * (ids > 0)).expand(1, 3, -1, -1), ids


@pytest.mark.parametrize("paint", [with_shed, with_hall])
def test_a_painted_roof_is_labelled_where_it_is(paint):
    (photo, ids), painted_roofs = hamlet(), 0
    for seed in SEEDS:
        painted, labels = paint(photo, ids, np.random.default_rng(seed))
        roof = labels != ids
        assert (labels[roof] == 3).all() and painted.min() >= 0 and painted.max() <= 1
        assert not ((painted > photo + 1e-6).any(1) & (dilate(roof.float(), 1) == 0)).any()  # Beside it is only shade.
        assert not roof.any() or (painted != photo).any(1)[roof].all()
        assert paint is with_hall or not roof[ids != 0].any()
        painted_roofs += bool(roof.any())
    assert painted_roofs >= 6


def test_a_hall_on_unlabelled_ground_is_a_building():
    photo, ids = hamlet()
    assert with_hall(photo, torch.full_like(ids, UNKNOWN), np.random.default_rng(0))[1].max() == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sports_ground_is_painted_where_it_is_said_to_be(seed):
    photo, ids = hamlet()
    painted, covered = with_sports_ground(photo, ids, np.random.default_rng(seed))
    changed = (painted != photo).any(1)
    assert covered.sum() > 1000 and changed[covered].all()
    assert not changed[dilate(covered.float(), 10) == 0].any()


def test_a_low_sun_shades_at_most_one_slope_of_a_roof_but_for_the_trees():
    photo, ids = hamlet()
    shaded = [under_a_low_sun(photo, ids, np.random.default_rng(seed)) for seed in SEEDS]
    shares = [float((picture[:, 1][ids == 1] < 0.65).float().mean()) for picture in shaded]
    assert all((picture <= photo).all() for picture in shaded)
    assert sum(0.45 < share < 0.75 for share in shares) >= 4 and min(shares) < 0.2
