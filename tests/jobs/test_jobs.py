import io
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from outskirts import APART, COMMAND, MODEL, Outskirts, assert_same, make_outskirts, write_vrt
from PIL import Image
from rasterio.features import rasterize
from rasterio.vrt import WarpedVRT

from mmsam_geo import InputError, Scene, Segmenter, segment_tiles
from mmsam_geo.batch import IncompleteError
from mmsam_geo.inference.detection import Detection
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.jobs import identity
from mmsam_geo.jobs.journal import Journal
from mmsam_geo.jobs.plan import Plan, plan_job
from mmsam_geo.jobs.request import Request
from mmsam_geo.jobs.targets import workspace
from mmsam_geo.models.spec import find_model
from mmsam_geo.pixels import SMALL_TILE
from mmsam_geo.sources.raster_file import RasterFile
from mmsam_geo.sources.sensors import input_files

pytestmark = pytest.mark.slow
COPIES = 6
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
segment = partial(segment_tiles, model=MODEL)
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return make_outskirts(tmp_path_factory.mktemp("outskirts"), COPIES)


@pytest.fixture(scope="module")
def expected(shared):
    return segment({"rgb": shared.tiles}, shared.boxes)


@pytest.fixture
def own(shared, tmp_path):
    """A copy that a test may change."""
    return Outskirts(shutil.copytree(shared.tiles, tmp_path / "tiles"), shared.boxes)


@pytest.fixture
def output(tmp_path):
    (tmp_path / "sortie é").mkdir()
    return tmp_path / "sortie é" / "out.gpkg"


@pytest.fixture
def interrupted(monkeypatch, caplog):
    """Run `segment` until two blocks are saved."""
    caplog.set_level(logging.INFO, "mmsam_geo")

    def run(*arguments, **options):
        save = Journal.save

        def save_two(journal, result):
            save(journal, result)
            if len(journal.done()) == 2:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Journal, "save", save_two)
            segment(*arguments, **options)

    return run


def test_rows_follow_the_prompts_in_any_size_of_chunk(shared, expected, output, monkeypatch):
    boxes = gpd.read_file(shared.boxes)
    assert expected["copy"].tolist() == boxes["copy"].tolist()
    assert (expected.intersection(boxes).area > 0.4 * boxes.area).all()
    for module in ("journal", "table"):
        monkeypatch.setattr(f"mmsam_geo.jobs.{module}.CHUNK", 5)
    late = boxes.assign(floors=np.array([None] * 11 + [3], object))
    assert_same(segment({"rgb": shared.tiles}, late, output).drop(columns="floors"), expected)
    written = gpd.read_file(output)
    assert written.pop("floors").iloc[-1] == 3
    assert_same(written, expected)
    assert list(output.parent.iterdir()) == [output]


@posix
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_command_resumes(stop, shared, expected, output):
    command = [*COMMAND, *shared.arguments(output)]
    slow = os.environ | {"MMSAM_GEO_PROGRESS": "lines", "MMSAM_GEO_EMBEDDING_CACHE_GB": "0"}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it
    with subprocess.Popen(command, env=slow, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as job:
        next(line for line in job.stderr if line.endswith("Outlining\n"))
        job.send_signal(getattr(signal, stop))
        assert "Traceback" not in job.stderr.read()
    assert not output.exists()
    assert "Resuming" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert_same(output, expected)
    assert list(output.parent.iterdir()) == [output]


@posix
@pytest.mark.parametrize("room", [160_000, 220_000])
def test_a_full_disk_loses_no_saved_block(room, shared, expected, output, caplog):
    import resource

    caplog.set_level(logging.INFO, "mmsam_geo")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match="disk has room"):
            segment({"rgb": shared.tiles}, shared.boxes, output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    segment({"rgb": shared.tiles}, shared.boxes, output)
    assert "Resuming" in caplog.text
    assert_same(output, expected)


@pytest.mark.parametrize("change", ["nothing", "member", "sidecar", "boxes", "setting", "code", "journal"])
def test_only_the_same_job_resumes(change, own, output, interrupted, caplog, monkeypatch, tmp_path):
    members = sorted(own.tiles.iterdir())[:3]
    vrt = write_vrt(tmp_path / "all.vrt", members, [(5 * APART * n, 0) for n in range(3)], 5000)
    job = {"sources": {"rgb": vrt}, "boxes": gpd.read_file(own.boxes).query("copy < 3"), "output": output}
    interrupted(**job)
    match change:
        case "member":
            before = members[0].stat()
            members[0].write_bytes(members[0].read_bytes())
            os.utime(members[0], ns=(before.st_atime_ns, before.st_mtime_ns + (os.name == "nt") * 1000))
        case "sidecar":
            members[1].with_suffix(".tif.aux.xml").write_text("<PAMDataset/>")
        case "boxes":
            job["boxes"] = job["boxes"].translate(0.01)
        case "setting":
            job["raw_outlines"] = True
        case "code":
            monkeypatch.setattr(identity, "source_version", lambda: "newer")
        case "journal":
            next(output.parent.glob(".*/journal.sqlite")).write_bytes(b"not a database" * 100)
    assert segment(**job).geometry.notna().sum() == 6
    assert ("Resuming: 2 of 3" in caplog.text) == (change == "nothing")
    assert list(output.parent.iterdir()) == [output]


def test_an_array_is_never_resumed(shared, output, interrupted):
    from odc.geo.xr import wrap_xr

    scene = Scene.open({"rgb": shared.tiles})
    grid = scene.grid[:, :4500]
    values = np.nan_to_num(scene.read_physical("rgb", grid)).astype(np.uint8).transpose(1, 2, 0)
    interrupted({"rgb": wrap_xr(values, grid)}, shared.boxes, output)
    assert not list(output.parent.iterdir())


def test_a_remote_file_is_known_by_its_date(own, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=own.tiles)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        predictor = Predictor(Scene.open({"rgb": own.tiles}), find_model(MODEL))

        def key(name):
            request = Request({"rgb": f"http://127.0.0.1:{server.server_port}/{name}"})
            return identity.job_key(request, input_files(request.sources), predictor, Plan([]), [])

        first = key("0.tif")
        assert first == key("0.tif") is not None
        os.utime(own.tiles / "0.tif", (1e9, 1e9))
        assert key("0.tif") not in (first, None)
        assert key("missing.tif") == key("missing.tif") != key("0.tif")
        server.shutdown()


@pytest.mark.parametrize("when", [1, COPIES], ids=["early", "at the last tile"])
def test_a_source_replaced_during_a_job_stops_it(when, own, output, monkeypatch):
    save = Journal.save

    def save_and_replace(journal, result):
        save(journal, result)
        if len(journal.done()) == when:
            (own.tiles / "1.tif").write_bytes((own.tiles / "1.tif").read_bytes() + b"newer")

    monkeypatch.setattr(Journal, "save", save_and_replace)
    with pytest.raises(InputError, match=r"1\.tif: changed while"):
        segment({"rgb": own.tiles}, own.boxes, output)
    assert not list(output.parent.iterdir())


def test_statistics_that_a_viewer_saves_do_not_stop_a_job(own, expected, monkeypatch):
    save, sidecar = Journal.save, own.tiles / "1.tif.aux.xml"
    sidecar.write_text("<PAMDataset></PAMDataset>")
    monkeypatch.setattr(Journal, "save", lambda *a: (save(*a), sidecar.write_text("<PAMDataset> </PAMDataset>")))
    assert_same(segment({"rgb": own.tiles}, own.boxes), expected)


def test_a_segmenter_opens_a_replaced_source_again(own, monkeypatch):
    monkeypatch.setattr("mmsam_geo.jobs.watch.PATIENCE", 0)
    first, second = (gpd.read_file(own.boxes).query(f"copy == {copy}").geometry.iloc[0] for copy in (0, 1))
    with Segmenter({"rgb": own.tiles / "0.tif"}, MODEL) as segmenter:
        area = segmenter.segment(first).area_m2
        (own.tiles / "0.tif").write_bytes((own.tiles / "1.tif").read_bytes())
        assert segmenter.segment(second).area_m2 == pytest.approx(area, rel=0.1)


@contextmanager
def serving(answer):
    """A server on this machine, which answers a path with a status and a body, and honours ranges."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start, _, end = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
            status, whole = answer(self.path, int(start))
            ranged = status == 200 and "Range" in self.headers
            body = whole[int(start) : int(end or len(whole)) + 1] if ranged else whole
            self.send_response(206 if ranged else status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", "same")
            if ranged:
                self.send_header("Content-Range", f"bytes {start}-{int(start) + len(body) - 1}/{len(whole)}")
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_no_secret_or_error_page_is_stored_or_shown(shared, output, monkeypatch):
    def answer(path, start):
        name = path.partition("?")[0].lstrip("/")
        if name == "2.tif" or (name == "1.tif" and start):
            return 403, f"<html><body>Denied at the gate: {path}</body></html>".encode()
        return (200, (shared.tiles / name).read_bytes()) if name == "0.tif" or name == "1.tif" else (404, b"")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(answer) as host:
        urls = [f"--rgb=http://me:hunter2@{host}/{number}.tif?token=sesame" for number in range(3)]
        command = [*COMMAND, "segment", *urls, "--boxes", shared.boxes, "--model", MODEL, "-o", output]
        ended = subprocess.run(command, capture_output=True)
    assert ended.returncode == 1 and gpd.read_file(output)["error"].str.contains(f"{host}/1.tif").any()
    stored = [file.read_bytes() for file in output.parent.rglob("*") if file.is_file()]
    assert len(stored) > 1  # The journal is kept, as the server may recover.
    assert not re.search(rb"hunter2|sesame|Denied at|<html", b"".join([ended.stdout, ended.stderr, *stored]))


def test_a_web_map_is_read_under_the_prompts(shared, expected, monkeypatch):
    def answer(path, start):
        zoom, column, row = map(int, re.findall(r"\d+", path))
        side, half = 2 * np.pi * 6378137 / 2**zoom, np.pi * 6378137
        place = rasterio.Affine(side / 256, 0, column * side - half, 0, -side / 256, half - row * side)
        grid = {"crs": 3857, "transform": place, "width": 256, "height": 256}
        with rasterio.open(shared.tiles / "0.tif") as file, WarpedVRT(file, **grid) as tile:
            Image.fromarray(tile.read().transpose(1, 2, 0)).save(png := io.BytesIO(), "PNG")
        return (200, png.getvalue()) if zoom <= 19 else (404, b"")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(answer) as host:
        found = segment({"rgb": f"http://{host}/{{z}}/{{x}}/{{y}}.png"}, gpd.read_file(shared.boxes).query("copy == 0"))
    ours, theirs = found.to_crs(expected.crs).union_all(), expected.query("copy == 0").union_all()
    assert (ours & theirs).area > 0.8 * (ours | theirs).area


def test_a_second_run_on_one_output_is_refused(shared, output, run):
    with workspace(output) as first:
        result = run(*shared.arguments(output))
        assert (result.exit_code, "another run" in result.output) == (1, True)
        assert first.draft.parent.is_dir()


def spoil(path):
    content = path.read_bytes()
    path.write_bytes(content[:2000] + bytes(len(content) - 2000))


@pytest.mark.parametrize("damage", [spoil, lambda path: path.write_bytes(b"<html>"), lambda path: path.write_text("")])
def test_a_corrupt_tile_is_named_and_the_rest_completes(damage, own, expected, output, run):
    damage(own.tiles / "2.tif")
    result = run(*own.arguments(output))
    assert (result.exit_code, "2.tif" in result.output.splitlines()[-1]) == (1, True)
    found = gpd.read_file(output)
    errors, lost = found.pop("error"), found["copy"] == 2
    assert errors[lost].str.contains("2.tif").all() and errors[~lost].isna().all()
    assert_same(found[~lost], expected[~lost])
    assert list(output.parent.iterdir()) == [output]


def test_damage_in_a_vrt_and_in_the_statistics_reaches_python_callers(own, tmp_path):
    members = sorted(own.tiles.iterdir())[:2]
    spoil(members[1])
    vrt = write_vrt(tmp_path / "all.vrt", members, [(0, 0), (400, 0)], 800)
    vrt.write_text(vrt.read_text().replace('"Byte"', '"UInt16"'))  # so that it is sampled for a stretch
    boxes = gpd.read_file(own.boxes).query("copy == 0")
    with pytest.raises(IncompleteError, match=r"all\.vrt, in 1\.tif") as raised:
        segment({"rgb": vrt}, boxes)
    assert raised.value.buildings.geometry.notna().all()


def test_a_search_resumes_and_names_damage(own, output, interrupted, monkeypatch, caplog):
    """Constructed detections of one long hall stand in for the detector."""
    x, y = Scene.open({"rgb": own.tiles}).coverage.bounds[:2]
    hall = shapely.box(x + 1205, y + 30, x + 1280, y + 50)  # across two tiles

    def read(predictor, tile, prompted=False):
        predictor.scene.read("rgb", window := tile.window(predictor.grid))
        return window.extent.geom

    def sight(predictor, view):
        part = Prediction(shapely.MultiPolygon([hall & view]), 0.9, ("rgb",))
        return [Detection(part, view, whole=False, owned=True)] if hall.intersects(view) else []

    monkeypatch.setattr(Predictor, "encode", read)
    monkeypatch.setattr("mmsam_geo.inference.detection.detect", sight)
    spoil(own.tiles / "4.tif")
    job = {"sources": {"rgb": own.tiles}, "output": output, "model": "buildings"}
    interrupted(**job)
    with pytest.raises(IncompleteError) as raised:
        segment(**job)
    assert "Resuming" in caplog.text and raised.value.files == [str(own.tiles / "4.tif")]
    found = gpd.read_file(output)
    assert found.area.dropna().tolist() == [pytest.approx(hall.area, rel=0.02)]
    assert found["error"].dropna().str.contains("4.tif").tolist() == [True]


def test_nothing_is_written_if_nothing_can_be_read(own, output):
    spoil(own.tiles / "0.tif")
    with pytest.raises(InputError, match=r"0\.tif"):
        segment({"rgb": own.tiles / "0.tif"}, own.boxes, output)
    assert not list(output.parent.iterdir())


def test_a_vast_vrt_costs_only_its_tiles(shared, tmp_path, monkeypatch):
    corners = [(0, 0), (98_000, 99_000)]
    sources = {"rgb": write_vrt(tmp_path / "vast.vrt", [shared.tiles / "0.tif"] * 2, corners, 100_000)}
    read, numbers = [], RasterFile.numbers
    monkeypatch.setattr(RasterFile, "numbers", lambda *a: read.append(a[2].width * a[2].height) or numbers(*a))
    predictor = Predictor(Scene.open(sources), find_model(MODEL))
    x, y = predictor.grid.affine @ tuple(np.random.default_rng(0).uniform(600, 99_000, (2, 200)))
    blocks = plan_job(Request(sources, shapely.box(x, y, x + 12, y + 9)), predictor).blocks
    assert sum(len(block.prompts) for block in blocks) == 200
    assert {block.tile.size for block in blocks} == {SMALL_TILE} and not read

    near = gpd.read_file(shared.boxes).query("copy == 0").geometry
    boxes = [*near, *near.translate(98_000 * 0.2, -99_000 * 0.2)]
    assert segment(sources, boxes, preview=tmp_path / "p.png").geometry.notna().all()
    assert sum(read) < 2 * SMALL_TILE**2 + 8 * 1100**2
    assert max(Image.open(tmp_path / "p.png").size) <= 2048


def test_prompts_outside_the_area_are_left_out_and_counted(shared, expected, caplog):
    wanted = expected["copy"] == 1
    found = segment({"rgb": shared.tiles}, shared.boxes, area=expected[wanted].buffer(5))
    assert found.pop("fid").tolist() == (expected.index[wanted] + 1).tolist()
    assert_same(found, expected[wanted])
    assert "10 of 12 prompts are outside the area" in caplog.text


def test_prompts_all_outside_the_data_give_both_extents(shared, output, caplog):
    assert segment({"rgb": shared.tiles}, [(1000, 2000, 1010, 2010)], output).geometry.isna().tolist() == [True]
    left = Scene.open({"rgb": shared.tiles}).coverage.bounds[0]
    assert "x 1000 to 1010" in caplog.text and f"the data x {left:.0f} to" in caplog.text


def test_no_prompts_give_an_empty_layer(shared, output):
    assert segment({"rgb": shared.tiles}, [], output, mask=output.with_suffix(".tif")).empty
    assert "score" in gpd.read_file(output)


def test_an_input_is_never_written_over(own, tmp_path):
    boxes, both = gpd.read_file(own.boxes).iloc[:2], tmp_path / "both.gpkg"
    boxes.to_file(both, layer="boxes")
    boxes.to_file(tmp_path / "b.geojson")
    segment({"rgb": own.tiles}, both, both)
    for job in (
        {"boxes": f"{both}|layername=buildings", "output": both},
        {"area": tmp_path / "b.geojson", "output": tmp_path / "tiles/../b.geojson"},
        {"boxes": boxes, "mask": own.tiles / "3.tif"},
    ):
        with pytest.raises(InputError, match="this job"):
            segment({"rgb": own.tiles}, overwrite=True, **job)


def test_mask_and_preview(shared, expected, output):
    mask, preview = output.with_suffix(".tif"), output.with_suffix(".png")
    segment({"rgb": shared.tiles}, shared.boxes, mask=mask, preview=preview)
    grid = Scene.open({"rgb": shared.tiles}).grid
    with rasterio.open(mask) as file:
        assert (file.transform, file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == (grid.affine, "COG")
        drawn = rasterize(expected.geometry, grid.shape.yx, transform=grid.affine)
        np.testing.assert_array_equal(file.read(1), drawn)
    with rasterio.open(mask, overview_level=1) as file:
        assert 16 * file.read(1).sum() == pytest.approx(drawn.sum(), rel=0.1)
    assert (np.abs(np.asarray(Image.open(preview), int) - [255, 224, 0]).max(2) < 30).sum() > 100
    for extra, cause in (({"mask": mask}, "already exists"), ({"preview": mask}, r"End it in \.png")):
        with pytest.raises(InputError, match=cause):
            segment({"rgb": shared.tiles}, "never read.gpkg", **extra)
    assert sorted(output.parent.iterdir()) == [preview, mask]


def test_a_lost_scheduler_is_one_message(shared, output, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("mmsam_geo.jobs.cluster.CONNECT_SECONDS", 1)
    with distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        closer = threading.Timer(1.5, cluster.close)
        closer.start()
        with pytest.raises(InputError, match="scheduler"):
            segment({"rgb": shared.tiles}, shared.boxes, output, scheduler=cluster.scheduler_address)
        closer.join()


def test_a_missing_extra_is_named(shared, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"pip install .mmsam-geo\[dask\]"):
        segment({"rgb": shared.tiles}, shared.boxes, scheduler="tcp://127.0.0.1:0")


def test_dask_gives_the_same_features_when_a_worker_is_killed(shared, expected, output, monkeypatch):
    distributed = pytest.importorskip("distributed")
    import psutil

    monkeypatch.setenv("MMSAM_GEO_EMBEDDING_CACHE_GB", "0")
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **LOOPBACK) as cluster:
        nannies, save, killed = {n.worker_address: n for n in cluster.workers.values()}, Journal.save, []

        def save_and_kill(journal, result):
            save(journal, result)
            if not killed:
                busy = max(cluster.scheduler.workers.values(), key=lambda worker: len(worker.processing))
                killed.append(len(busy.processing))
                psutil.Process(nannies[busy.address].pid).kill()

        monkeypatch.setattr(Journal, "save", save_and_kill)
        segment({"rgb": shared.tiles}, shared.boxes, output, scheduler=cluster.scheduler_address)
    assert 0 < killed[0] <= 4
    assert_same(output, expected)
