"""URLs and web maps, on a loopback server."""

import logging
import os
import traceback

import numpy as np
import pytest
import rasterio.shutil
from forms import waves

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene
from mmsam_geo.sources import handles
from mmsam_geo.sources.damage import tolerating
from mmsam_geo.sources.remote import brief, redacted
from mmsam_geo.sources.sensors import input_files, input_stamp, needs_extent

IMAGE = waves(shape=(1500, 1500))
WINDOW = IMAGE.grid[600:800, 600:800]
EXPECTED = IMAGE.values[:, 600:800, 600:800]
EXTENT = tuple(WINDOW.extent.to_crs(4326).boundingbox)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return IMAGE.save(tmp_path_factory.mktemp("web") / "ortho.tif", tiled=True)


@pytest.fixture(scope="module")
def host(served, web_server):
    with web_server(served) as address:
        yield address


def read(source, window=WINDOW, **options):
    return Scene.open({"rgb": source}, **options).sources["rgb"].read(window)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss@host/a.tif?token=x&b=1", "https://host/a.tif"),
        ("'/vsicurl/http://u:p@host/a.tif?sig=x': failed. Why?", "'/vsicurl/http://host/a.tif': failed. Why?"),
        ("/vsicurl?url=https%3A%2F%2Fhost%3Fkey%3Dx, band 1", "/vsicurl, band 1"),
        ("tiles/a?.tif and me@example.org", "tiles/a?.tif and me@example.org"),
    ],
)
def test_redaction(text, shown):
    assert redacted(text) == shown


def test_a_cause_is_one_short_line():
    assert brief("HTTP 500 at https://host/a?key=x: <html>details") == "HTTP 500 at https://host/a"
    assert len(brief("a" * 5000)) < 250


@pytest.mark.parametrize("form", ["http://{}/ortho.tif?token=x", "/vsicurl/http://me:s3cret%40@{}/private/ortho.tif"])
def test_a_file_is_read_by_range_and_stamped(host, served, form):
    sources = {"rgb": form.format(host)}
    served.with_suffix(".log").write_text("")
    np.testing.assert_array_equal(read(sources["rgb"]).values, EXPECTED)
    assert 0 < sum(map(int, served.with_suffix(".log").read_text().split())) < served.stat().st_size / 4
    stamp = input_stamp(input_files(sources))
    assert stamp and stamp == input_stamp(input_files(sources))
    os.utime(served)
    assert stamp != input_stamp(input_files(sources))


@pytest.mark.parametrize(
    "form",
    [
        "http://me:s3cret@{}/private/ortho.tif",
        "/vsicurl/http://{}/missing.tif?token=s3cret",
        "http://{}/broken.tif?token=s3cret",
        "http://{}/broken/{{z}}/{{x}}/{{y}}.png?key=s3cret",
        "http://{}/broken/wms?SERVICE=WMS&LAYERS=ortho&token=s3cret",
        "VRT",
    ],
)
def test_a_failure_shows_no_secret_and_no_error_page(host, served, form, tmp_path, caplog, capfd):
    caplog.set_level(logging.INFO)
    source = form.format(host)
    if form == "VRT":
        rasterio.shutil.copy(served, source := tmp_path / "web.vrt", driver="VRT")
        source.write_text(source.read_text().replace(str(served), f"/vsicurl/http://{host}/broken.tif?token=s3cret"))
    with pytest.raises(InputError, match="Check the address") as refusal:
        read(source, extent=EXTENT)
    shown = "".join([*traceback.format_exception(refusal.value), caplog.text, *capfd.readouterr()])
    assert "s3cret" not in shown
    assert "Internal details" not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["ortho.tif", "wms?LAYERS=ortho"])
def test_a_stalled_server_is_waited_for_once(host, monkeypatch, path):
    monkeypatch.setitem(handles._GDAL_OPTIONS, "GDAL_HTTP_LOW_SPEED_TIME", 1)
    monkeypatch.setitem(handles._GDAL_OPTIONS, "GDAL_HTTP_MAX_RETRY", 0)
    source = Scene.open(
        {"rgb": f"http://{host}/stalling/{path}"}, extent=IMAGE.grid.geographic_extent.boundingbox
    ).sources["rgb"]
    with tolerating() as damage:
        assert not source.read(WINDOW).valid.any()
    assert damage
    with pytest.raises(InputError, match="stopped answering"):
        source.read(IMAGE.grid[1200:, 1200:])


@pytest.mark.parametrize(
    "form",
    [
        "http://me:s3cret%40@{}/private/xyz/{{z}}/{{x}}/{{y}}.png",
        "http://{}/tms/{{z}}/{{x}}/{{-y}}.jpg?a=1&b=2",
        "http://{}/wms?SERVICE=WMS&LAYERS=ortho&token=s3cret",
        "http://{}/wms?layers=ortho&crs=EPSG:4326&format=image/jpeg&token=s3cret",
        "http://{}/wms?service=wms&version=1.1.1&request=GetMap&layers=ortho&srs=EPSG:2154&bbox=0,0,1,1&token=s3cret",
    ],
)
def test_a_web_map_lands_in_the_right_place(host, form):
    url = form.format(host)
    assert needs_extent({"rgb": url})
    pixels = read(url, extent=EXTENT)
    assert pixels.valid.all()
    assert np.abs(pixels.values - EXPECTED).mean() < 3  # a shift of one pixel gives 7


def test_a_web_map_is_void_where_it_has_no_tiles(host):
    scene = Scene.open(
        {"rgb": f"http://{host}/xyz/{{z}}/{{x}}/{{y}}.png"}, extent=IMAGE.grid.geographic_extent.boundingbox
    )
    valid = scene.sources["rgb"].read(IMAGE.grid.pad(400).zoom_out(10)).valid
    assert valid.sum() == pytest.approx(150**2, rel=0.03)


@pytest.mark.slow
def test_a_web_map_needs_a_place(host, tmp_path):
    url = f"http://{host}/xyz/{{z}}/{{x}}/{{y}}.png"
    with pytest.raises(InputError, match="--area"):
        read(url)
    with pytest.raises(InputError, match="no tile at this place"):
        read(url, extent=(10, 50, 10.001, 50.001))
    heights = IMAGE.holding(np.ones((1, 1500, 1500), "float32") / 2).crop(slice(600, 800), slice(600, 800))
    sources = {"rgb": url, "height": heights.save(tmp_path / "height.tif")}
    assert not needs_extent(sources)
    assert Scene.open(sources).sources["rgb"].read(WINDOW).valid.all()
