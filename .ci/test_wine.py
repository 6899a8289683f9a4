"""The core install on Windows' Python, under Wine: `make wine`. docs/install.md says what this shows."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import pytest

import mmsam_geo
from mmsam_geo.evaluation import score_layer
from mmsam_geo.models.stock import fetch
from mmsam_geo.synthetic import make_town

REPOSITORY = Path(__file__).parents[1]
KEPT = Path(os.environ.get("WINE_FOLDER") or REPOSITORY / ".wine")
WINE = {"WINEPREFIX": str(KEPT / "prefix"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml="}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def python():
    """Python 3.11, because later ones ask WMI for the system's version, which aborts under Wine 8."""
    folder = KEPT / "python"
    if not (shim := folder / "bcryptprimitives.dll").exists():
        call("micromamba", "create", "-y", "--platform=win-64", "--prefix", folder, "-c", "conda-forge", "python=3.11")
        call("wine", "winecfg", "-v", "win10", env=os.environ | WINE)
        # Wheels built with Rust take random bytes from this DLL of Windows 10, which Wine 8 lacks.
        (KEPT / "shim.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        call("x86_64-w64-mingw32-ld", "--shared", "--entry", "0", KEPT / "shim.def", "-o", shim)
    return folder / "python.exe"


@pytest.fixture(scope="session")
def windows(python, tmp_path_factory):
    """Runs Windows' Python with these arguments, in a folder whose name is outside its code page."""
    scratch, pip = tmp_path_factory.mktemp("wine"), (sys.executable, "-m", "pip")
    call(*pip, "wheel", "--no-deps", "--wheel-dir", scratch, REPOSITORY)
    wanted = [*scratch.glob("*.whl"), "colorama", "tzdata"]  # pip would leave out those two, going by this system.
    for_windows = "--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:", "--no-compile"
    call(*pip, "install", "--target", scratch / "packages", *for_windows, *wanted)
    assert not (scratch / "packages" / "torch").exists()
    shutil.copytree(fetch("sam2.1-tiny"), scratch / "sam" / "sam2.1-tiny")
    folders = {"PYTHONPATH": "packages", "MMSAM_GEO_SAM": "sam", "MMSAM_GEO_CACHE": "Łódź cache"}
    environment = os.environ | WINE | {name: f"Z:{scratch / folder}" for name, folder in folders.items()}
    return lambda *arguments, input="", cwd: call("wine", python, *arguments, input=input, cwd=cwd, env=environment)


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    return make_town(tmp_path_factory.mktemp("town") / "Łódź 2024", size=100, sensors=("rgb", "dsm", "lidar"))


@pytest.mark.parametrize(("heights", "prompted"), [("dsm", True), ("lidar", False)])
def test_a_job_gives_what_it_gives_here(windows, town, heights, prompted, tmp_path):
    sources, folder = {sensor: town.sources[sensor] for sensor in ("rgb", heights)}, town.boxes.parent
    expected = mmsam_geo.segment_tiles(sources, town.boxes if prompted else None, tmp_path / "here.gpkg")
    options = [f"--{sensor}={path.stem}*{path.suffix}" for sensor, path in sources.items()]
    options += ["-o", "Żyrardów.gpkg", "--mask", "mask.tif", "--preview", "preview.png", "--overwrite"]
    options += ["--boxes", town.boxes.name] if prompted else []
    for _ in ("compiles and writes", "reads the caches and overwrites"):
        assert "Żyrardów.gpkg" in windows("-m", "mmsam_geo", "segment", *options, cwd=folder)
        found = gpd.read_file(folder / "Żyrardów.gpkg")
        assert len(found) == len(expected) > 0 and score_layer(found, expected).pooled_iou > 97


def test_serve_outlines_a_box(windows, town):
    box = gpd.read_file(town.boxes).geometry[0]
    requests = [
        {"id": 0, "method": "open", "params": {"sources": {"rgb": f"Z:{town.sources['rgb']}"}}},
        {"id": 1, "method": "segment", "params": {"box": box.wkt}},
    ]
    feed = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in requests)
    reply = json.loads(windows("-m", "mmsam_geo", "serve", input=feed, cwd=town.boxes.parent).splitlines()[-1])
    assert gpd.GeoSeries.from_wkt([reply["result"]["geometry"]])[0].intersection(box).area > 0.3 * box.area


def test_an_output_that_gdal_has_open_is_refused_at_the_start(windows, town):
    code = """
import shutil, rasterio, sys
from mmsam_geo import InputError
from mmsam_geo.outputs.geotiff import check_geotiff
shutil.copy(sys.argv[1], "open.tif")
with rasterio.open("open.tif"):
    try:
        check_geotiff("open.tif", overwrite=True)
    except InputError as error:
        print("in use" in str(error))
check_geotiff("open.tif", overwrite=True)
"""
    assert windows("-c", code, town.sources["rgb"].name, cwd=town.boxes.parent).split() == ["True"]
