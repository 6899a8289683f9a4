import numpy as np
import pytest
import shapely
from odc.geo.geobox import GeoBox

from mmsam_geo.inference.placing import place, with_shape

GRID = GeoBox.from_bbox((0, 0, 100, 100), "EPSG:2154", resolution=0.25)
COVERAGE = shapely.box(0, 0, 60, 100)


@pytest.mark.parametrize(("x", "is_cut"), [(30, False), (60, True)])
def test_a_turned_box_counts_only_where_there_is_data(x, is_cut):
    turned = shapely.affinity.rotate(shapely.box(x - 15, 47, x + 15, 53), 45)
    whole = place(GRID, COVERAGE, np.array(turned.bounds), np.empty((0, 3)), "")
    prompt = with_shape(GRID, COVERAGE, whole, turned)
    left, bottom, right, top = prompt.shape.bounds
    assert prompt.shape.area == pytest.approx(90 if is_cut else 180)
    assert prompt.box == pytest.approx(4 * np.array([left, 100 - top, right, 100 - bottom]))
