import numpy as np
import pytest
from scipy import ndimage

from mmsam_geo.models.proposals import propose, with_annexes

METRE = 0.25
"""At this resolution a cell of the detector is 1 m across."""
HOUSE = np.s_[10:20, 10:22]


def detected(*roofs):
    """The logits of a detector that is sure of these roofs."""
    maps = np.zeros((2, 50, 50), bool)
    for roof in roofs:
        own = np.zeros((50, 50), bool)
        own[roof] = True
        maps |= [own, ndimage.binary_erosion(own)]
    return np.where(maps, 5, -5).astype(np.float32)


def boxes(proposals):
    return [(proposal.box / 4).tolist() for proposal in proposals]


def test_a_garage_is_part_of_its_house():
    assert boxes(propose(detected(HOUSE, np.s_[12:18, 22:26]), METRE)) == [[10, 10, 26, 20]]


@pytest.mark.parametrize(
    "other",
    [np.s_[10:20, 22:28], np.s_[12:18, 24:28], np.s_[19:25, 22:26]],
    ids=["a narrow house in the row", "a shed that stands apart", "a shed that touches at a corner"],
)
def test_other_buildings_stay_apart(other):
    assert len(propose(detected(HOUSE, other), METRE)) == 2


def test_a_row_of_huts_stays_a_row():
    assert len(propose(detected(*(np.s_[10:15, x : x + 4] for x in range(5, 25, 4))), METRE)) == 5


def test_only_a_whole_house_is_proposed_beside_an_outline():
    logits, outlined = detected(np.s_[10:20, 10:30]), np.zeros((2, 50, 50), bool)
    outlined[0, 10:20, 10:22] = outlined[1, 10:20, 10:30] = True
    outlined[1, 10:15, 25:30] = False
    assert [boxes(propose(logits, METRE, cells)) for cells in outlined] == [[[22, 10, 30, 20]], []]


@pytest.mark.parametrize("seed", range(20))
def test_joining_annexes_keeps_every_cell_and_splits_nothing(seed):
    rng, ids = np.random.default_rng(seed), np.zeros((40, 40), np.int32)
    for number, (row, column, height, width) in enumerate(rng.integers([0, 0, 2, 2], [35, 35, 14, 14], (seed, 4)), 1):
        ids[row : row + height, column : column + width] = number
    joined, areas = with_annexes(ids, METRE), np.bincount(ids.ravel())
    assert ((joined > 0) == (ids > 0)).all() and (joined == ids)[areas[ids] >= 30].all()
    assert len(np.unique(np.stack([ids, joined]).reshape(2, -1), axis=1).T) == len(np.unique(ids))
