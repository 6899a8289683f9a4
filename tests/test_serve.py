import json
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely

pytestmark = pytest.mark.slow
SERVE = [sys.executable, "-m", "mmsam_geo", "serve"]


class Client:
    def __init__(self, process):
        self.process = process

    def send(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()
        while "event" in (message := json.loads(self.process.stdout.readline())):
            pass
        return message

    def call(self, method, **params):
        return self.send(json.dumps({"id": 7, "method": method, "params": params}, ensure_ascii=False, default=str))


@pytest.fixture(scope="module")
def client():
    with subprocess.Popen(SERVE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        yield Client(process)


@pytest.fixture(scope="module")
def opened(client, town):
    return client.call("open", sources=town.sources)["result"]


@pytest.fixture(scope="module")
def house(town):
    """The building of median size, in degrees."""
    buildings = gpd.read_file(town.buildings)
    return buildings.to_crs(4326).geometry[buildings.area.sort_values().index[len(buildings) // 2]]


def test_a_box_gives_a_building_in_the_callers_crs(client, opened, house):
    assert opened["sensors"] == ["rgb", "height"]
    reply = client.call("segment", box=house.wkt, crs="EPSG:4326")
    outline = shapely.from_wkt(reply["result"]["geometry"])
    assert reply["id"] == 7
    assert (outline & house).area / (outline | house).area > 0.7
    assert reply["result"]["attributes"].keys() >= {"score", "area_m2", "sensors", "model"}


def test_buildings_are_found_with_no_prompt(client, opened, house):
    found = client.call("find", area=house.wkt, crs="EPSG:4326")["result"]["buildings"]
    assert any(shapely.from_wkt(building["geometry"]).contains(house.representative_point()) for building in found)


def test_gate_weights_are_written_as_a_band_per_sensor(client, opened, house, tmp_path):
    where, output = {"area": house.wkt, "crs": "EPSG:4326"}, tmp_path / "poids é.tif"
    assert client.call("prefetch", **where)["result"] == {}
    client.call("segment", box=house.wkt, crs="EPSG:4326")
    assert client.call("gate_weights", output=output, **where)["result"] == {"sensors": ["rgb", "height"]}
    with rasterio.open(output) as weights:
        np.testing.assert_allclose(weights.read().sum(0), 1, atol=0.02)
    assert "exists" in client.call("gate_weights", output=output, **where)["error"]["message"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "not an object"),
        ('{"method": "close"}', "no method 'close'"),
        ('{"method": "segment", "params": {"boxes": 1}}', "It takes: box, include"),
        ('{"method": "segment", "params": {"box": "square"}}', "WKT"),
        ('{"method": "segment", "params": {"include": [[0, 0]]}}', "outside the data"),
    ],
)
def test_a_bad_request_is_explained_and_the_scene_stays_open(client, opened, house, line, cause):
    error = client.send(line)["error"]
    assert error["kind"] == "input"
    assert cause in error["message"]
    assert client.call("segment", box=house.wkt, crs="EPSG:4326")["result"]["geometry"]


def test_requests_sent_together_are_answered_in_order(town):
    boxes = [{"box": box.wkt} for box in gpd.read_file(town.boxes).geometry[:4]]
    boxes[2:2] = [{"box": "square"}, {"box": "POINT (0 0)", "neighbours": []}]
    requests = [
        ("open", {"sources": {}, "options": {"min_size": 3}}),
        ("open", {"sources": {"rgb": str(town.sources["rgb"])}, "options": {"corners": "square"}}),
    ]
    requests += [("segment", params) for params in boxes]
    feed = "\n".join(
        json.dumps({"id": n, "method": name, "params": params}) for n, (name, params) in enumerate(requests)
    )
    lines = subprocess.run(SERVE, input=feed, capture_output=True, text=True, check=True).stdout.splitlines()
    replies = [reply for reply in map(json.loads, lines) if "id" in reply]
    assert [reply["id"] for reply in replies] == list(range(8))
    assert {reply["id"]: reply["error"]["kind"] for reply in replies if "error" in reply} == dict.fromkeys(
        [0, 4, 5], "input"
    )
    assert "min_area" in replies[0]["error"]["message"]


def test_only_the_protocol_reaches_standard_output_and_the_server_ends_with_its_input():
    noisy = """if True:
        import logging, os
        from mmsam_geo import server
        def prefetch(self):
            os.write(1, b"native noise")
            logging.getLogger("mmsam_geo.scene").warning("Mind this.")
            raise RuntimeError("broken")
        server.Session.prefetch = prefetch
        server.serve()"""
    requests = '{"id": 1, "method": "prefetch"}\n{"id": 2, "method": "segment"}\n'
    ended = subprocess.run([sys.executable, "-c", noisy], input=requests, capture_output=True, text=True, check=True)
    greeting, notice, first, second = map(json.loads, ended.stdout.splitlines())
    assert (greeting["event"], greeting["protocol"]) == ("ready", 1)
    assert notice == {"event": "notice", "level": "warning", "message": "Mind this."}
    assert first == {"id": 1, "error": {"kind": "internal", "message": "RuntimeError: broken"}}
    assert "No scene is open" in second["error"]["message"]
    assert "native noise" in ended.stderr
