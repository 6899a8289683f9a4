import json

import geopandas as gpd
import laspy
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine

from mmsam_geo import InputError
from mmsam_geo.heights import COLUMNS, measure_heights

X, Y = 700_000, 6_300_000
FLAT, GABLE, SHED, DARK = (
    shapely.box(X + x, Y + 20, X + x + width, Y + 20 + width) for x, width in ((10, 20), (40, 12), (60, 2.5), (70, 10))
)


@pytest.fixture(scope="module")
def slope(tmp_path_factory):
    """Synthetic ground that rises by 10% to the east, from 100 m. The last roof has no data."""
    folder, transform = tmp_path_factory.mktemp("slope"), Affine(0.25, 0, X, 0, -0.25, Y + 60)
    x, y = transform @ np.meshgrid(np.arange(400) + 0.5, np.arange(240) + 0.5)
    dtm = 100 + (x - X) / 10
    roofs = [110, 104.6 + 9 - np.abs(y - Y - 26) / 2, dtm + 2.5, np.nan]
    dsm = np.select([shapely.contains_xy(shape, x, y) for shape in (FLAT, GABLE, SHED, DARK)], roofs, dtm)
    dsm[np.hypot(x - X - 15, y - Y - 25) < 0.7] = 114  # a chimney
    for name, values in {"dsm": dsm, "dtm": dtm, "height": dsm - dtm}.items():
        with rasterio.open(
            folder / f"{name}.tif", "w", "GTiff", 400, 240, 1, 2154, transform, "float32", np.nan
        ) as file:
            file.write(values, 1)
    return {name: folder / f"{name}.tif" for name in ("dsm", "dtm", "height")}


def test_heights_are_measured_from_the_ground_under_each_polygon(slope):
    shapes = [FLAT.buffer(0.3, join_style="mitre"), GABLE, SHED, DARK, shapely.box(0, 0, 9, 9), None]
    rows = measure_heights({"dsm": slope["dsm"], "dtm": slope["dtm"]}, shapes)[list(COLUMNS)].to_numpy()
    # The gable rises evenly from 6 to 9 m. Its low is taken from half a metre in, where it starts at 6.25 m.
    np.testing.assert_allclose(rows[:3], [[102, 8, 8, 8], [104.6, 6.5, 7.5, 8.85], [106.1, 2.5, 2.5, 2.5]], atol=0.21)
    assert np.isnan(rows[3:]).all()


def test_heights_above_ground_give_no_elevation(slope):
    [row] = measure_heights({"height": slope["height"]}, [FLAT]).itertuples()
    assert np.isnan(row.ground_m) and row.height_m == pytest.approx(8, abs=0.1)


def test_the_command_leaves_the_rows_as_they_are(run, slope, tmp_path):
    shapes = [shapely.force_3d(FLAT, 42.5), shapely.Point(X, Y, 3), shapely.LineString(GABLE.exterior)]
    old = gpd.GeoDataFrame({"fid": [7, 70, 700], "height_m": ["tall", None, "low"]}, geometry=shapes, crs=2154)
    old.to_crs(32631).to_file(register := tmp_path / "register.gpkg", layer="buildings")
    command = "heights", "--dsm", slope["dsm"], "--dtm", slope["dtm"], "--footprints", register, "--overwrite", "-o"
    assert "holds an input" in run(*command, register).output
    assert "3 rows" in (said := run(*command, tmp_path / "out.gpkg").stdout) and "2 of them" in said
    before, after = (gpd.read_file(path, fid_as_index=True) for path in (register, tmp_path / "out.gpkg"))
    assert after.geometry.to_wkb().equals(before.geometry.to_wkb()) and after.prompt_height_m.equals(before.height_m)
    np.testing.assert_allclose(after.height_m, [8, np.nan, 7.5], atol=0.11)
    assert list(json.loads(pyogrio.read_info(tmp_path / "out.gpkg")["layer_metadata"]["MMSAM_GEO_SOURCES"])) == [
        "dsm",
        "dtm",
    ]
    run(*command, tmp_path / "out.city.json")
    assert json.loads((tmp_path / "out.city.json").read_bytes())["metadata"]["geographicalExtent"][2] == 102


def test_what_cannot_be_measured_is_refused(slope, town):
    with pytest.raises(InputError, match="no heights"):
        measure_heights({"rgb": town.sources["rgb"]}, [FLAT])
    with pytest.raises(InputError, match="has no polygon on"):
        measure_heights({"height": slope["height"]}, [shapely.box(0, 0, 9, 9)])


@pytest.mark.slow
def test_heights_agree_with_the_classified_points_of_a_real_survey(data):
    """The class of buildings, which the product does not read, says which points are roof."""
    folder = data / "scenes/dordogne"
    rows = measure_heights({"lidar": folder / "points.laz"}, folder / "buildings.gpkg", crs=2154).to_crs(2154)
    cloud = laspy.read(folder / "points.laz")
    x, y, z = np.array(cloud.xyz)[cloud.classification == 6].T
    truth = [np.percentile(z[shapely.contains_xy(shape, x, y)], [10, 50, 95]) for shape in rows.geometry]
    errors = np.abs(rows[list(COLUMNS[1:])].add(rows.ground_m, axis=0) - np.array(truth)).median()
    assert (errors < [0.3, 0.1, 0.1]).all(), errors
