import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from mmsam_geo.extras import MODULES, is_installed
from mmsam_geo.synthetic import make_town

WITHOUT_EXTRAS = """
import json, sys
from click.testing import CliRunner
from mmsam_geo.cli import main
from mmsam_geo.extras import MODULES
sys.modules.update({module: None for modules in MODULES.values() for module in modules})
results = [CliRunner().invoke(main, line, catch_exceptions=False) for line in sys.argv[1:]]
print(json.dumps([(result.exit_code, result.output) for result in results]))
"""


def without_extras(lines, folder, **variables):
    command, environment = [sys.executable, "-c", WITHOUT_EXTRAS, *lines], os.environ | variables
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def test_every_extra_is_known_and_none_is_in_the_core():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    assert set(project["optional-dependencies"]) == {*MODULES, "dev"}
    assert all(map(is_installed, MODULES))
    assert not [line for line in project["dependencies"] if line.startswith(("torch", "transformers"))]


@pytest.mark.slow
def test_the_core_install_compiles_and_runs_every_job(tmp_path):
    make_town(tmp_path, size=60)
    both = "--rgb rgb.tif --dsm dsm.tif"
    lines = [
        "--help",
        f"info {both}",
        f"segment {both} --boxes boxes.gpkg -o boxed.gpkg --mask mask.tif --preview preview.png",
        f"segment {both} -o found.gpkg",
        f"update {both} --footprints boxed.gpkg -o updated.gpkg",
    ]
    results = without_extras(lines, tmp_path, MMSAM_GEO_CACHE=str(tmp_path / "cache"), MMSAM_GEO_DEVICE="")
    assert [status for status, _ in results] == [0] * len(lines), results


@pytest.mark.slow
def test_what_needs_an_extra_ends_with_its_pip_line(town, tmp_path):
    job = f'--rgb "{town.sources["rgb"]}" --boxes "{town.boxes}"'
    lines = {
        "train": f"train {job} -o model",
        "sam2": f"segment {job} --model sam2.1-small -o out.gpkg",
        "sam1": f"segment {job} --model sam-vit-b -o out.gpkg",
        "parquet": f"segment {job} -o out.parquet",
    }
    results = without_extras(lines.values(), tmp_path, MMSAM_GEO_CACHE=str(tmp_path), MMSAM_GEO_DEVICE="cpu")
    results += without_extras([f"segment {job} -o out.gpkg"], tmp_path, MMSAM_GEO_DEVICE="cuda")
    for extra, (status, printed) in zip([*lines, "gpu"], results, strict=True):
        assert status == 1 and printed.endswith(f'Run: pip install "mmsam-geo[{extra}]"\n'), printed
