import numpy as np
import pytest

from mmsam_geo.models.bands import common_bands
from mmsam_geo.models.prompting import Prompt


@pytest.mark.parametrize("count", [8, 31, 48])
def test_any_cube_gives_the_same_colours_and_infrared(count):
    wavelengths = np.linspace(420, 1000, count).round()
    reduced = common_bands("hsi", [f"{w:.0f} nm" for w in wavelengths]) @ wavelengths
    np.testing.assert_allclose(reduced, [660, 550, 470, 840], atol=40)


def test_a_cube_with_no_infrared_takes_its_nearest_band():
    assert common_bands("hsi", ["450 nm", "550 nm", "650 nm"]).argmax(1).tolist() == [2, 1, 0, 2]


def test_polarisations_and_laser_channels_are_averaged():
    assert common_bands("sar", ["HH", "HV"]).tolist() == [[0.5, 0.5]]
    assert common_bands("mslidar", ["height", "slope", "C1", "C2"]).tolist() == [[1, 0, 0, 0], [0, 0, 0.5, 0.5]]
    assert common_bands("height", ["height"]) is None


def test_a_turned_box_is_drawn_with_its_own_area():
    corners = np.array([[64.0, 20], [104, 50], [86, 74], [46, 44]])
    hint = Prompt(np.array([46.0, 20, 104, 74]), turned=corners).hint(np.zeros(2), 8)
    assert (hint > 0).sum() * 16 == pytest.approx(50 * 30, rel=0.05) and hint[12, 18] > 0 > hint[5, 25]
