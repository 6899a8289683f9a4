import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from PIL import Image

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.geotiff import write_cog, write_mask
from mmsam_geo.outputs.picture import draw_outlines, save_panels
from mmsam_geo.pixels import Pixels

GRID = GeoBox((1100, 2100), Affine(1, 0, 0, 0, -1, 1100), "EPSG:2154")


def coordinates(window):
    """Each pixel's own x and y; void east of x = 1500."""
    values = np.array(window.affine @ np.meshgrid(np.arange(window.width), np.arange(window.height)), np.float32)
    return Pixels(values * (values[0] < 1500), values[0] < 1500)


def test_a_cog_is_assembled_from_blocks(tmp_path):
    write_cog(tmp_path / "é.tif", GRID, ["x", "y"], coordinates, overwrite=False, metadata={"by": "é"})
    with rasterio.open(tmp_path / "é.tif") as file:
        assert (file.descriptions, file.transform, file.crs.to_epsg()) == (("x", "y"), GRID.affine, 2154)
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        whole = coordinates(GRID)
        np.testing.assert_array_equal(file.read(), np.where(whole.valid, whole.values, np.nan))
        assert (file.tags()["by"], file.overviews(2)) == ("é", [2, 4, 8])
        quarter = file.read(out_shape=(2, 275, 525))
        np.testing.assert_allclose(quarter[:, :, :375], whole.values[:, ::4, :1500:4] + [[[1.5]], [[-1.5]]])
        assert np.isnan(quarter[:, :, 375:]).all()
    with pytest.raises(InputError, match="not a name for a GeoTIFF"):
        write_cog(tmp_path / "cloud.laz", GRID, ["x", "y"], coordinates, overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        write_cog(tmp_path / "é.tif", GRID, ["x", "y"], coordinates, overwrite=False)
    assert list(tmp_path.iterdir()) == [tmp_path / "é.tif"]


def test_outlines_land_on_their_pixels(tmp_path):
    window = GRID[:40, :40]
    black = Pixels(np.zeros((3, 40, 40), np.float32), np.ones((40, 40), bool))
    yard = shapely.box(5, 1065, 35, 1090).difference(shapely.box(15, 1070, 25, 1080))
    picture = draw_outlines(black, window, {"red": [yard, None], "blue": []})
    assert np.flatnonzero(np.array(picture)[25, :, 0] > 128).tolist() == [4, 5, 14, 15, 24, 25, 34, 35]
    assert np.flatnonzero(np.array(picture)[:, 10, 0] > 128).tolist() == [9, 10, 34, 35]
    save_panels(tmp_path / "a.png", {"a": picture, "b": picture})
    with Image.open(tmp_path / "a.png") as sheet:
        np.testing.assert_array_equal(np.array(sheet)[-40:, -40:], picture)


@pytest.mark.slow
def test_a_mask_of_two_towns_far_apart_stores_only_those(tmp_path):
    grid = GeoBox((100_000, 100_000), Affine(1, 0, 0, 0, -1, 100_000), "EPSG:2154")
    chunks = [
        [shapely.box(500, 99_900, 532, 99_932)],
        [],
        [shapely.box(508, 99_940, 516, 99_948), shapely.box(99_000, 8, 99_016, 24)],
    ]
    write_mask(tmp_path / "mask.tif", grid, chunks, {"by": "me"})
    with rasterio.open(tmp_path / "mask.tif") as file:
        assert (file.descriptions, file.tags()["by"]) == (("building",), "me")
        assert file.read(1, window=((0, 1024), (0, 1024))).sum() == 32**2 + 8**2
        assert file.read(1, window=((98_976, 100_000), (98_976, 100_000)), out_shape=(256, 256)).sum() == 4**2
    assert (tmp_path / "mask.tif").stat().st_size < 1e6
