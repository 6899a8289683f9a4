"""What the command line does for every command."""

import os
import subprocess
import sys
from types import SimpleNamespace

import click
import pytest

from mmsam_geo.cli import COMMANDS, main


def test_a_quoted_pattern_stays_one_argument_on_windows(tmp_path, monkeypatch):
    for name in ("a.tif", "b.tif"):
        (tmp_path / name).touch()
    pattern, requests = str(tmp_path / "*.tif"), []
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["mmsam-geo", "segment", "--dsm", pattern, "-o", "out.gpkg"])
    monkeypatch.setattr("mmsam_geo.jobs.run.run_job", lambda request: requests.append(request) or 0)
    main(standalone_mode=False)
    assert requests[0].sources == {"dsm": pattern}


@pytest.mark.slow
def test_redirected_output_takes_any_letter(town, tmp_path):
    (photo := tmp_path / "Łódź.tif").write_bytes(town.sources["rgb"].read_bytes())
    command = [sys.executable, "-m", "mmsam_geo", "info", "--rgb", photo]
    shown = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True)
    assert "Łódź.tif" in shown.stdout.decode()


@pytest.mark.slow
def test_only_training_imports_torch():
    modules = ["batch", "server", "update", "evaluation", "demo", "images", *(f"cli.{name}" for name in COMMANDS)]
    script = "".join(f"import mmsam_geo.{name}\n" for name in modules) + "import sys; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "False"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--date", "2021"], "NAME=DATE"),
        (["--date", "rgb=2021", "--date", "rgb=2022"], "given twice"),
        (["--min-score", "80"], "from 0 to 1"),
        (["--min-height", "2"], "needs heights"),
        (["--min-area", "20", "--boxes", "boxes.gpkg"], "for a search"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(run, town, tmp_path, options, cause):
    result = run("segment", "--rgb", town.sources["rgb"], *options, "-o", tmp_path / "out.gpkg")
    assert result.exit_code in (1, 2) and cause in result.output
    assert not list(tmp_path.iterdir())
