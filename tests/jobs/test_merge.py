"""The merge on constructed detections, and the placing of many prompts."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from figures import box, common_wall
from odc.geo.geobox import GeoBox
from shapely import affinity

from mmsam_geo.errors import InputError
from mmsam_geo.inference.detection import Detection, group_detections, join
from mmsam_geo.inference.placing import place, tile_prompts
from mmsam_geo.inference.predictor import Prediction
from mmsam_geo.inference.shaping import Shaper, Shaping
from mmsam_geo.jobs.blocks import DETECTIONS_PER_BLOCK, Result
from mmsam_geo.jobs.journal import open_journal
from mmsam_geo.jobs.merge import join_detections, separate_outlines, split_footprints
from mmsam_geo.polygons.footprints import separate
from mmsam_geo.prompts import Prompts

REGION = shapely.box(0, 0, 500, 300)
GRID = GeoBox((1500, 2500), Affine(0.2, 0, 0, 0, -0.2, 300), "EPSG:32631")
HALL = shapely.box(20, 140, 480, 160)


def shaper(**options):
    return Shaper(SimpleNamespace(grid=GRID), Shaping(**options))


def detections_by_tile(buildings, random):
    for y, x in np.ndindex(3, 5):
        own, seen = shapely.box(100 * x, 100 * y, 100 * x + 100, 100 * y + 100), []
        view = own.buffer(10, join_style="mitre")
        for building in buildings:
            if (part := building & view).area and own.intersects(part):
                outline = Prediction(shapely.MultiPolygon([part]), random.uniform(0.5, 1), ("rgb",), ("rgb",))
                seen.append(Detection(outline, view, view.contains(building), own.intersects(part.centroid)))
        yield seen


@pytest.mark.parametrize("chunk", [1, 7, 5000])
def test_chunks_and_the_order_of_blocks_leave_no_trace(chunk, tmp_path, monkeypatch):
    monkeypatch.setattr("mmsam_geo.jobs.journal.CHUNK", chunk)
    random = np.random.default_rng(0)
    terraces = [shapely.box(x, y, x + 14, y + 12) for x in range(3, 470, 13) for y in (30, 95, 192)]  # 1 m overlaps
    tiles = list(detections_by_tile([HALL, *terraces], random))
    with open_journal(tmp_path, None) as journal:
        for number in random.permutation(len(tiles)).tolist():
            seen = enumerate(tiles[number], number * DETECTIONS_PER_BLOCK)
            journal.save(Result(number, detections={key: (s, s.prediction.geometry) for key, s in seen}))
        join_detections(journal, join, shaper(raw_outlines=True))
        separate_outlines(journal, shaper())
        found = [o for numbers in journal.footprints.chunks() for o in journal.footprints.get(numbers).values()]

    at_once = [o for group in group_detections([s for tile in tiles for s in tile]) for o in join(group)]
    shapes = [outline.geometry for outline in found]
    assert shapely.equals_exact(shapes, separate([o.geometry for o in at_once], [o.score for o in at_once])).all()
    assert len(found) == 1 + len(terraces) and found[0].sensors == ("rgb",)
    assert shapely.area(shapes).sum() == pytest.approx(shapely.union_all(shapes).area)
    assert shapely.area(shapes).max() == pytest.approx(HALL.area)


def saved(journal, shapes):
    journal.save(Result(0, outlines={row: Prediction(shape, 0.5) for row, shape in enumerate(shapes)}))


@pytest.mark.parametrize("chunk", [1, 9])
def test_streets_and_existing_outlines_reach_across_chunks(chunk, tmp_path, monkeypatch):
    monkeypatch.setattr("mmsam_geo.jobs.journal.CHUNK", chunk)
    random = np.random.default_rng(1)
    houses = [box(x, y, x + random.uniform(5, 8.5), y + 9) for x in range(0, 96, 8) for y in (0, 9.1, 30)]
    houses = [affinity.rotate(houses[index], random.uniform(-1, 1)) for index in random.permutation(len(houses))]
    shapes, fixed = [None, *houses[4:]], houses[:4]
    with open_journal(tmp_path, None) as journal:
        saved(journal, shapes)
        separate_outlines(journal, shaper(), shapely.STRtree(fixed))
        found = [outline.geometry for outline in journal.footprints.get(range(len(shapes))).values()]
    at_once = separate(shapes, [0.5] * len(shapes), fixed=fixed)
    assert found[0] is None and shapely.equals_exact(found[1:], at_once[1:], 1e-6).all()
    assert not shapely.equals_exact(found[1:], shapes[1:], 1e-3).all()


def test_a_cut_in_one_chunk_gives_its_vertex_to_the_neighbour_in_another(tmp_path):
    cutters = shapely.STRtree([shapely.box(-5, -5, 12, 10), shapely.box(12, -5, 30, 10)])
    with open_journal(tmp_path, None) as journal:
        saved(journal, [box(0, 0, 24, 10), box(0, 10, 24, 20)])
        separate_outlines(journal, shaper())
        pieces = [piece for number in (0, 1) for piece in split_footprints(journal, [number], shaper(), cutters)]
    assert [piece[:2] for piece in pieces] == [(0, 0), (0, 1), (0, -1)]
    assert [common_wall(piece.geometry, pieces[2][2].geometry) for _, _, piece in pieces[:2]] == pytest.approx([12, 12])


def test_unknown_corners_are_refused():
    with pytest.raises(InputError, match="round: not a kind of corners"):
        Shaping(corners="round")


def test_a_tile_that_sees_one_blob_does_not_merge_two_houses():
    def seen(west, east, view, whole):
        return Detection(Prediction(shapely.MultiPolygon([shapely.box(west, 0, east, 10)]), 0.9), view, whole, whole)

    left, right = shapely.box(-100, -50, 25, 50), shapely.box(2, -50, 100, 50)
    [group] = group_detections([seen(0, 10, left, True), seen(10, 20, left, True), seen(2, 20, right, False)])
    assert [outline.geometry.area for outline in join(group)] == [100, 100]


def test_prompts_placed_together_are_those_placed_alone():
    grid, random = GRID, np.random.default_rng(0)
    coverage, corners = REGION - shapely.box(100, 100, 300, 200), random.uniform(-50, 520, (600, 2))
    boxes = np.hstack([corners, corners + random.uniform(1, 30, (600, 2))])
    boxes[::5] = np.nan
    points = [np.array([[*corner, 1]])[: int(row % 3 == 0)] for row, corner in enumerate(corners)]
    plan = tile_prompts(grid, coverage, Prompts(pd.DataFrame(), boxes, points), np.arange(600), "boxes")
    together = {row: (tile, prompt) for tile, prompts in plan for row, prompt in prompts.items()}
    alone = {row: prompt for row in range(600) if (prompt := place(grid, coverage, boxes[row], points[row], ""))}
    assert together.keys() == alone.keys() and 100 < len(alone) < 500
    for row, (tile, prompt) in together.items():
        np.testing.assert_array_equal(prompt.extent, alone[row].extent)
        assert tile.holds(prompt.extent)
