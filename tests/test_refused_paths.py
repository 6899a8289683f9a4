"""A path that the system refuses gives one message with the system's reason, whichever option names it."""

import os

import pytest

from mmsam_geo import InputError, segment_tiles

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows refuses other paths")


@pytest.fixture(params=["File name too long", "Permission denied"])
def refused(request, tmp_path):
    """A folder, and the reason."""
    if request.param == "File name too long":
        return tmp_path / ("x" * 300), request.param
    (locked := tmp_path / "locked").mkdir(0)
    request.addfinalizer(locked.rmdir)
    if os.access(locked, os.R_OK):
        pytest.skip("needs permissions that bind this user")
    return locked, request.param


@pytest.mark.parametrize(
    "line",
    [
        "segment --rgb {rgb} -o {out} --model {bad}/model",
        "segment --rgb {bad} -o {out}",
        "update --rgb {rgb} --footprints {bad}/old.gpkg -o {out}",
        "images segment rgb={bad}/a.png --boxes boxes.csv -o masks.png",
        "evaluate --dataset mfnet={bad}/mfnet",
        "demo -o {bad}/demo",
    ],
)
def test_on_the_command_line(line, refused, run, town, tmp_path):
    names = {"rgb": town.sources["rgb"], "out": tmp_path / "out.gpkg", "bad": refused[0]}
    result = run(*(word.format(**names) for word in line.split()))
    assert result.exit_code == 1 and f"({refused[1]}). Check the path" in result.output


@pytest.mark.parametrize("argument", ["boxes", "points", "area", "output", "mask"])
def test_in_python(argument, refused, town):
    with pytest.raises(InputError, match=refused[1]):
        segment_tiles({"rgb": town.sources["rgb"]}, **{argument: refused[0] / "a.gpkg"})
