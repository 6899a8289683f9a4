import os
import stat
from pathlib import Path

import geopandas as gpd
import pytest
import shapely

from mmsam_geo.errors import InputError
from mmsam_geo.outputs import drafts
from mmsam_geo.outputs.drafts import check_file, draft_folder, protect_inputs

ROWS = gpd.GeoDataFrame(geometry=[shapely.box(0, 0, 1, 1)], crs=2154)


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_a_source_is_protected_under_any_name(tmp_path, link):
    (source := tmp_path / "dsm.tif").write_text("heights")
    (tmp_path / "folder").mkdir()
    target = tmp_path / ("out.tif" if link else "folder/../dsm.tif")
    if link:
        link(target, source)
    for output, file in ((target, source), (source, target)):
        with pytest.raises(InputError, match="one of this job's sources"):
            protect_inputs([None, output], ["https://example.invalid/a.tif", file])
    protect_inputs([tmp_path / "other.tif"], [source, tmp_path / "missing.tif"])


def test_the_parts_of_a_shapefile_count(tmp_path):
    ROWS.to_file(tmp_path / "a.shp")
    with pytest.raises(InputError, match=r"a\.prj: is one of"):
        protect_inputs([tmp_path / "a.shp"], [tmp_path / "a.prj"])
    with pytest.raises(InputError, match="holds an input"):
        protect_inputs([tmp_path / "a.shp"], [], [ROWS, None, tmp_path / "a.dbf"])


def test_only_the_layer_that_is_written_counts_in_a_geopackage(tmp_path):
    ROWS.to_file(path := tmp_path / "a.gpkg", layer="Buildings")
    with pytest.raises(InputError, match="holds an input"):
        protect_inputs([path], [], [path])
    ROWS.to_file(path, layer="boxes")
    protect_inputs([path], [path], [f"{path}|layername=boxes", f"{path}|layerid=1"])
    with pytest.raises(InputError, match="holds an input"):
        protect_inputs([path], [], [f"{path}|layerid=0|subset=fid > 0"])


@pytest.mark.skipif(os.name == "nt", reason="reads POSIX modes")
def test_a_draft_folder_is_as_open_as_any_other(tmp_path):
    """On Windows, Python gives a folder of mode 700 an ACL that its files keep when they leave it."""
    (tmp_path / "plain").mkdir()
    with draft_folder(tmp_path / "a.gpkg") as folder:
        assert stat.S_IMODE(folder.stat().st_mode) == stat.S_IMODE((tmp_path / "plain").stat().st_mode)


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_cannot_be_renamed_is_in_use_unless_that_passes(tmp_path, monkeypatch, refusals):
    """Stands in for Windows, which refuses while a virus scanner or GDAL has the file open."""
    left, rename = [PermissionError()] * refusals, os.rename

    def refusing(*paths):
        if left:
            raise left.pop()
        rename(*paths)

    monkeypatch.setattr(drafts, "RETRY_WAITS", (0, 0, 0))
    monkeypatch.setattr(os, "rename", refusing)
    (path := tmp_path / "a.tif").write_text("old")
    if refusals == 2:
        check_file(path, overwrite=True)
    else:
        with pytest.raises(InputError, match="in use"):
            check_file(path, overwrite=True)
    assert path.read_text() == "old"
