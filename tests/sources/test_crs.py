import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from forms import Raster, waves
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene
from mmsam_geo.sources.crs import to_crs, transformer

IMAGE = waves()
FEET = 'LOCAL_CS["Arbitrary (ft)",UNIT["foot",0.3048]]'
METRES = 'LOCAL_CS["Site",UNIT["metre",1]]'
SITE = Affine(0.2 / 0.3048, 0, 10_000, 0, -0.2 / 0.3048, 10_000)
MELBOURNE = 320_000, 5_812_000


def test_a_datum_shift_is_never_left_out():
    by_gda94 = pyproj.Transformer.from_crs(20255, 28355).transform(*MELBOURNE)
    expected = pyproj.Transformer.from_crs(28355, 7855).transform(*by_gda94)
    assert transformer(20255, 7855)(*MELBOURNE) == pytest.approx(expected, abs=2)
    moved = to_crs(shapely.Point(*MELBOURNE, 7), 20255, 7855)
    assert moved.coords[0] == pytest.approx((*expected, 7), abs=2)


def test_pixels_get_the_same_datum_shift_as_points(tmp_path):
    path = Raster(IMAGE.values, Affine(0.2, 0, MELBOURNE[0], 0, -0.2, MELBOURNE[1]), "EPSG:20255").save(
        tmp_path / "a.tif"
    )
    x, y = transformer(20255, 7855)(*MELBOURNE)
    window = GeoBox(IMAGE.grid.shape, Affine(0.2, 0, x, 0, -0.2, y), "EPSG:7855")
    assert np.abs(Scene.open({"rgb": path}).sources["rgb"].read(window).values - IMAGE.values).mean() < 1


def test_datums_with_no_known_shift_are_refused_unless_they_need_none():
    with pytest.raises(InputError, match="No shift is known"):
        transformer("+proj=utm +zone=32 +ellps=bessel", 25832)
    assert transformer(4490, 4326)(116, 40) == pytest.approx((116, 40))
    assert transformer("+proj=utm +zone=32 +ellps=GRS80", 25832)(5e5, 5e6) == pytest.approx((5e5, 5e6))


@pytest.mark.parametrize("crs", [None, "EPSG:32631"])
def test_a_site_grid_in_feet_is_measured_in_metres(tmp_path, run, crs):
    house = np.pad(np.full((1, 40, 50), 3.0), ((0, 0), (100, 100), (125, 125)))
    dsm = Raster(((60 + house) / 0.3048).astype("float32"), SITE, FEET).save(tmp_path / "dsm.tif")
    scene = Scene.open(
        {"rgb": Raster(IMAGE.values, SITE, FEET).save(tmp_path / "rgb.tif"), "dsm": dsm}, crs=crs, align=False
    )
    assert (scene.crs.name, scene.resolution) == ("Arbitrary (ft)", 0.2)
    heights = scene.read_physical("height", scene.grid)
    assert (np.sum(heights > 1.5) * 0.2**2, np.nanmax(heights)) == pytest.approx((80, 3), rel=0.04)
    assert run("rasterize", "--dsm", dsm, "-o", tmp_path / "height.tif").exit_code == 0
    with rasterio.open(tmp_path / "height.tif") as file:
        assert "foot" in file.crs.to_wkt()
        assert next(file.sample([SITE @ (150, 120)]))[0] == pytest.approx(3, abs=0.2)


def test_a_cloud_in_a_site_grid(village):
    points = village.points(4)
    points |= {axis: (points[axis] - origin) / 0.3048 for axis, origin in zip("xyz", (7e5, 66e5, 0), strict=True)}
    scene = Scene.open({"lidar": village.write("a.las", points, crs=FEET)})
    heights = scene.read_physical("height", scene.grid)
    assert np.sum(heights > 3) * scene.resolution**2 == pytest.approx(240, rel=0.05)
    assert np.median(heights[heights > 3]) == pytest.approx(6, abs=0.15)


def test_a_local_crs_gives_way_to_a_given_one_and_mixes_with_no_map(tmp_path):
    local = Raster(IMAGE.values, IMAGE.transform, METRES).save(tmp_path / "local.tif")
    assert Scene.open({"rgb": local}, crs=2154).crs.to_epsg() == 2154
    with pytest.raises(InputError, match="local grid"):
        Scene.open({"rgb": local, "other": IMAGE.save(tmp_path / "map.tif")})


@pytest.mark.slow
def test_another_programs_proj_database_is_not_used(tmp_path):
    with closing(sqlite3.connect(tmp_path / "proj.db")) as database:
        database.execute("CREATE TABLE metadata (key, value)")
    command = [sys.executable, "-m", "mmsam_geo", "info", "--rgb", IMAGE.save(tmp_path / "a.tif")]
    foreign = dict.fromkeys(("PROJ_LIB", "PROJ_DATA"), str(tmp_path))
    assert b"EPSG:2154" in subprocess.run(command, env=os.environ | foreign, capture_output=True).stdout
