import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely

from mmsam_geo.errors import InputError
from mmsam_geo.outputs import geopackage
from mmsam_geo.outputs.attributes import join_results
from mmsam_geo.outputs.vectors import check_output, write_buildings

EXTENSIONS = ["gpkg", "geojson", "fgb", "parquet", "shp"]
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX limits and signals")


def houses(count, crs=2154):
    x = 700_000 + 20.0 * np.arange(count)
    return gpd.GeoDataFrame({"n": range(count)}, geometry=shapely.box(x, 6_300_000, x + 10, 6_300_010), crs=crs)


def load(path):
    return gpd.read_parquet(path) if path.suffix == ".parquet" else gpd.read_file(path)


def buildings(path, **options):
    return gpd.read_file(path, layer="buildings", **options)


def in_child(code, *arguments):
    prelude = "import sys, geopandas, shapely; from mmsam_geo.outputs.vectors import *\n"
    done = subprocess.run([sys.executable, "-c", prelude + code, *map(str, arguments)], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(geopackage, "CHECK_WAIT", 0.05)


@pytest.fixture
def project(tmp_path):
    """A GeoPackage with a raster, roads, a style and three old buildings, none of which may be harmed."""
    path = tmp_path / "mon projet é.gpkg"
    transform = rasterio.Affine(1, 0, 700_000, 0, -1, 6_300_000)
    with rasterio.open(path, "w", "GPKG", 8, 8, 1, "EPSG:2154", transform, "uint8", RASTER_TABLE="ortho") as file:
        file.write(np.full((1, 8, 8), 7, np.uint8))
    houses(2, "+proj=tmerc +lon_0=7").to_file(path, layer="roads")
    houses(3).to_file(path, layer="Buildings", GEOMETRY_NAME="shape")
    pyogrio.write_dataframe(pd.DataFrame({"f_table_name": ["buildings"]}), path, layer="layer_styles")
    yield path
    assert len(gpd.read_file(path, layer="roads")) == 2
    assert len(gpd.read_file(path, layer="layer_styles")) == 1
    with rasterio.open(path) as file:
        assert (file.read(1) == 7).all()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_format_keeps_every_row_of_every_chunk(tmp_path, extension):
    path, frame = tmp_path / f"é x.{extension}", houses(5).assign(a_long_name_1="é", a_long_name_2=1.5)
    frame.loc[[0, 3], "geometry"] = [None, shapely.Polygon()]
    write_buildings(houses(0), path)
    assert len(load(path)) == 0
    with pytest.raises(InputError, match="--overwrite"):
        check_output(path)
    write_buildings((frame.iloc[a:b] for a, b in [(0, 0), (0, 1), (1, 5)]), path, overwrite=True)
    result = load(path).to_crs(2154)
    assert result.iloc[:, :3].to_numpy().tolist() == frame.drop(columns="geometry").to_numpy().tolist()
    np.testing.assert_allclose(result.area, [np.nan, 100, 100, np.nan, 100], atol=0.05)
    assert {file.stem for file in tmp_path.iterdir()} == {"é x"}


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_result_that_may_not_replace_the_target_is_saved_beside_it(tmp_path, extension):
    write_buildings(houses(1), tmp_path / f"a.{extension}")
    with pytest.raises(InputError, match=f"saved as .*a-rescued-1.{extension}"):
        write_buildings(houses(2), tmp_path / f"a.{extension}")
    assert [len(load(tmp_path / f"{stem}.{extension}")) for stem in ("a", "a-rescued-1")] == [1, 2]


def test_a_path_that_looks_like_an_archive(tmp_path):
    (tmp_path / "wow!").mkdir()
    for _ in range(2):
        write_buildings(houses(2), tmp_path / "wow!/a;b.gpkg", overwrite=True)
    assert len(buildings((tmp_path / "wow!/a;b.gpkg").rename(tmp_path / "a.gpkg"))) == 2


@pytest.mark.parametrize("crs", [2154, 32631, "+proj=tmerc +lon_0=9", "+proj=eqearth +lon_0=9"])
def test_a_replaced_layer_is_indexed_and_editable(project, crs):
    write_buildings(houses(5, crs), project, overwrite=True)
    info = pyogrio.read_info(project, layer="buildings")
    assert (info["features"], info["geometry_type"]) == (5, "MultiPolygon")
    assert info["capabilities"]["fast_spatial_filter"]
    assert buildings(project).crs.equals(houses(0, crs).crs)
    houses(6).tail(1).to_file(project, layer="buildings", mode="a", promote_to_multi=True)
    assert sorted(buildings(project, bbox=(700_075, 6e6, 8e5, 7e6)).n) == [4, 5]
    with closing(sqlite3.connect(project)) as database:
        [(srs_id,)] = database.execute("SELECT srs_id FROM gpkg_contents WHERE table_name = 'buildings'")
        headers = {int.from_bytes(blob[4:8], "little") for (blob,) in database.execute("SELECT geom FROM buildings")}
    assert headers == {srs_id}


def test_a_locked_file_is_refused_early_and_the_result_rescued_late(project, monkeypatch):
    monkeypatch.setattr(geopackage, "WRITE_WAIT", 0.05)
    with closing(sqlite3.connect(project, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(InputError, match="locked"):
            check_output(project, overwrite=True)
        with pytest.raises(InputError, match=r"locked.*saved as"):
            write_buildings(houses(5), project, overwrite=True)
    assert [len(buildings(path)) for path in (project, *project.parent.glob("*rescued*"))] == [3, 5]


def test_edits_still_in_the_wal_of_an_open_file_survive(project):
    with closing(sqlite3.connect(project, isolation_level=None)) as qgis:
        qgis.execute("PRAGMA journal_mode = WAL")
        qgis.execute("UPDATE layer_styles SET f_table_name = 'edited'")
        check_output(project, overwrite=True)
        write_buildings(houses(5), project, overwrite=True)
        assert qgis.execute("SELECT count(*) FROM buildings").fetchone() == (5,)
    assert gpd.read_file(project, layer="layer_styles").f_table_name[0] == "edited"


@pytest.mark.parametrize("overwrite", [False, True])
def test_runs_at_once_lose_nothing_unasked(tmp_path, overwrite):
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(write_buildings, houses(count), tmp_path / "a.gpkg", overwrite) for count in (1, 2, 3, 4)]
    assert sum(run.exception() is None for run in runs) == (4 if overwrite else 1)
    assert len({len(buildings(path)) for path in tmp_path.iterdir()}) == (1 if overwrite else 4)


@posix
@pytest.mark.slow
@pytest.mark.parametrize("spilled", [False, True])
def test_a_kill_in_mid_transaction_changes_nothing(project, spilled):
    code = """
import os
from mmsam_geo.outputs import geopackage
copy = geopackage._copy_layer
if sys.argv[2] == "True":
    geopackage.HELD_KIB = 100
geopackage._copy_layer = lambda database: (copy(database), os.kill(os.getpid(), 9))
write_buildings(geopandas.GeoDataFrame(geometry=[shapely.Point(0, 0).buffer(1)] * 5000, crs=2154), sys.argv[1], True)
"""
    size = project.stat().st_size
    assert in_child(code, project, spilled)[0] == -9
    assert (project.stat().st_size > size) == spilled
    if spilled:
        check_output(project, overwrite=True)  # the next run rolls it back
    assert len(buildings(project)) == 3


@posix
@pytest.mark.slow
def test_a_full_disk_leaves_the_old_result_or_the_whole_new_one(project):
    code = """
import resource, numpy as np
frame = geopandas.GeoDataFrame(geometry=shapely.box(np.arange(1500), 0, 7e5, 1), crs=2154)
frame["text" * 20] = ["x" * 200] + [""] * 1499
for path in map(Path, sys.argv[1:]):
    before = path.read_bytes()
    for limit in range(0, 1_000_000, 40_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            write_buildings(frame, path, True)
            break
        except InputError as error:
            print(error)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        if path.suffix == ".gpkg":
            assert len(geopandas.read_file(path, layer="buildings")) == 3
        else:
            assert path.read_bytes() == before
"""
    others = [project.with_name(f"a.{extension}") for extension in EXTENSIONS[1:]]
    for path in others:
        write_buildings(houses(3), path)
    status, messages, errors = in_child(code, project, *others)
    assert status == 0, errors
    assert all("could not be written" in message for message in messages.splitlines())
    assert "saved as" in messages
    for result in (buildings(project, bbox=(0, 0, 1e6, 9)), *map(load, [*others, *project.parent.glob("*rescued*")])):
        assert len(result) == result.geometry.count() == 1500
    assert not list(project.parent.glob(".*"))


def test_a_job_that_fails_midway_changes_nothing(project):
    def chunks():
        yield houses(9)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_buildings(chunks(), project, overwrite=True)
    assert (len(buildings(project)), list(project.parent.iterdir())) == (3, [project])


def test_a_later_chunk_is_not_cut_to_fit(tmp_path):
    with pytest.raises(ValueError, match="column n"):
        write_buildings([houses(1), houses(1).assign(n=1.5)], tmp_path / "a.gpkg")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/a.gpkg", "no such folder"),
        ("a.dwg", "no known format"),
        ("folder.gpkg", "is a folder"),
        ("text.gpkg", "not a GeoPackage"),
        ("deleted.gpkg", "left from a deleted file"),
        ("table.gpkg", "plain table"),
    ],
)
def test_bad_outputs_are_refused_early(tmp_path, name, cause):
    (tmp_path / "folder.gpkg").mkdir()
    for file in ("text.gpkg", "deleted.gpkg-wal"):
        (tmp_path / file).write_text("some notes")
    pyogrio.write_dataframe(pd.DataFrame({"a": [1]}), tmp_path / "table.gpkg", layer="buildings")
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / name, overwrite=True)


@pytest.mark.skipif(os.name == "nt" or os.getuid() == 0, reason="needs permissions that bind this user")
def test_a_read_only_folder_is_refused_early(tmp_path):
    tmp_path.chmod(0o500)
    with pytest.raises(InputError, match="cannot write here"):
        check_output(tmp_path / "a.gpkg")


def test_clashing_columns_are_all_kept(tmp_path):
    own = pd.DataFrame([range(7)] * 2, [5, 5], ["FID", "geom", "Score", "prompt_score", "name", "NAME", 'a "b'])
    table = join_results(own, pd.DataFrame({"score": [9, 9]}))
    write_buildings(table.set_geometry(houses(2).geometry), tmp_path / "a.gpkg")
    names = ["prompt_FID", "prompt_geom", "prompt_Score_2", "prompt_score", "name", "NAME_2", 'a "b', "score"]
    assert buildings(tmp_path / "a.gpkg").iloc[1, :-1].to_dict() == dict(zip(names, [*range(7), 9], strict=True))


@pytest.mark.slow
def test_only_geoparquet_needs_pyarrow(tmp_path):
    code = "write_buildings(geopandas.GeoDataFrame(geometry=[None], crs=2154), 'a.fgb'); check_output('a.parquet')"
    prelude = "import sys; sys.modules['pyarrow'] = None; import geopandas; from mmsam_geo.outputs.vectors import *; "
    done = subprocess.run([sys.executable, "-c", prelude + code], cwd=tmp_path, capture_output=True, text=True)
    assert 'pip install "mmsam-geo[parquet]"' in done.stderr
    assert len(load(tmp_path / "a.fgb")) == 1


def test_a_shapefile_does_not_replace_the_prj_of_a_raster(tmp_path):
    (tmp_path / "town.prj").write_text("of town.asc")
    with pytest.raises(InputError, match=r"town\.prj: already exists"):
        check_output(tmp_path / "town.shp")
    with pytest.raises(InputError, match=r"town\.prj: already exists"):
        write_buildings(gpd.GeoDataFrame(geometry=[shapely.box(0, 0, 1, 1)], crs=2154), tmp_path / "town.shp")
    assert (tmp_path / "town.prj").read_text() == "of town.asc"


@pytest.mark.parametrize("version", ["1.2", "1.4"])
def test_the_index_has_the_triggers_of_the_files_version(tmp_path, version):
    houses(1).to_file(path := tmp_path / "a.gpkg", layer="roads", VERSION=version)
    write_buildings(houses(2), path)
    with closing(sqlite3.connect(path)) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")]
    ours, gdals = ({name.replace(layer, "") for name in names if layer in name} for layer in ("buildings", "roads"))
    assert ours == gdals and ("rtree__geom_update7" in ours) == (version == "1.4")
