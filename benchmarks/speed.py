"""The product beside stock SAM 2.1, with the accuracy beside every time:  speed.py DATA [CASE ...]

Every time is of a whole process, with weights and compiled graphs on disk and no embedding cache. Not for Windows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import geopandas as gpd

from mmsam_geo.evaluation import score_layer

STOCK = Path(__file__).with_name("stock.py")
COMMAND = [sys.executable, "-m", "mmsam_geo"]
SCRIPT = "import sys, json, mmsam_geo; mmsam_geo.segment_tiles(*json.loads(sys.argv[1]), overwrite=True)"


class Bench:
    def __init__(self, data, scratch):
        self.scenes, self.scratch, self.output = data / "scenes", scratch, scratch / "out.gpkg"
        self.centre, self.banepa = self.scenes / "beziers-centre", self.scenes / "banepa"
        self.rgb, self.boxes, self.one_box = self.centre / "rgb.tif", self.centre / "boxes.gpkg", scratch / "one.gpkg"
        gpd.read_file(self.boxes)[60:61].to_file(self.one_box)
        self.stock = cache(self.stock)

    def time(self, name, command, scene=None, against=None, feed=None, **variables):
        """Print a row, and return its seconds."""
        self.output.unlink(missing_ok=True)
        environment = os.environ | {"MMSAM_GEO_EMBEDDING_CACHE_GB": "0"} | variables
        with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as requests:
            requests.write((feed or "").encode())
            requests.seek(0)
            start = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), env=environment, stdin=requests, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            log.seek(0)
            printed = log.read().decode()
        if status or (feed and '"error"' in printed):
            sys.exit(f"{name} failed:\n{printed}")
        if feed:
            self.save_replies(printed)
        if name:
            ratio = f"{against / seconds:.1f}" if against else ""
            gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
            print(f"| {name} | {seconds:.2f} | {ratio} | {gigabytes:.2f} | {self.accuracy(scene)} |", flush=True)
        return seconds

    def accuracy(self, scene):
        if scene is None:
            return ""
        found, truth = gpd.read_file(self.output), gpd.read_file(scene / "buildings.gpkg")
        if "building_id" not in found:
            return f"{score_layer(found, truth).pooled_iou:.1f} pooled"
        return f"{score_layer(found, truth[truth.building_id.isin(found.building_id)]).building_iou:.1f}"

    def save_replies(self, printed):
        replies = [json.loads(line) for line in printed.splitlines() if line.startswith("{") and '"geometry"' in line]
        shapes = gpd.GeoSeries.from_wkt([reply["result"]["geometry"] for reply in replies], crs=2154)
        gpd.GeoDataFrame({"building_id": [reply["id"] for reply in replies]}, geometry=shapes).to_file(self.output)

    def stock(self, name, scene, rgb, boxes, method="sam2"):
        return self.time(name, [sys.executable, STOCK, method, rgb, boxes, self.output], scene)

    def stock_centre(self):
        return self.stock("beziers-centre, stock SAM 2.1", self.centre, self.rgb, self.boxes)

    def segment(self, name, scene, against, *options, **variables):
        return self.time(name, [*COMMAND, "segment", *options, "-o", self.output], scene, against, **variables)

    def sparse(self):
        stock, options = self.stock_centre(), ["--rgb", self.rgb, "--boxes", self.boxes]
        height = ["--height", self.centre / "height.tif"]
        self.segment("beziers-centre, RGB", self.centre, stock, *options)
        self.segment("beziers-centre, RGB + height", self.centre, stock, *options, *height)
        arguments = json.dumps([{"rgb": str(self.rgb)}, str(self.boxes), str(self.output)])
        self.time("beziers-centre, RGB, from Python", [sys.executable, "-c", SCRIPT, arguments], self.centre, stock)

    def serve(self):
        requests = [{"id": 0, "method": "open", "params": {"sources": {"rgb": str(self.rgb)}}}]
        for box in gpd.read_file(self.boxes).itertuples():
            requests.append({"id": box.building_id, "method": "segment", "params": {"box": box.geometry.wkt}})
        feed = "".join(json.dumps(request) + "\n" for request in requests)
        self.time(
            "beziers-centre, RGB, box by box to `serve`", [*COMMAND, "serve"], self.centre, self.stock_centre(), feed
        )

    def float32(self):
        options = ["--rgb", self.rgb, "--boxes", self.boxes]
        for name in ("", "beziers-centre, RGB, without bfloat16"):
            self.segment(name, self.centre, self.stock_centre(), *options, MMSAM_GEO_PRECISION="float32")

    def caches(self):
        options, fresh = ["--rgb", self.rgb, "--boxes", self.boxes], {"MMSAM_GEO_CACHE": str(self.scratch / "cache")}
        for name in ("first run, which compiles", "again, from the embedding cache"):
            variables = fresh | {"MMSAM_GEO_EMBEDDING_CACHE_GB": "2"}
            self.segment(f"beziers-centre, RGB, {name}", self.centre, self.stock_centre(), *options, **variables)

    def one(self):
        stock = self.stock("one box, stock SAM 2.1", self.centre, self.rgb, self.one_box)
        self.segment("one box", self.centre, stock, "--rgb", self.rgb, "--boxes", self.one_box)

    def dense(self):
        rgb, boxes = self.banepa / "rgb", self.banepa / "boxes.gpkg"
        stock = self.stock("banepa, stock SAM 2.1", self.banepa, rgb, boxes)
        self.segment("banepa (trained on)", self.banepa, stock, "--rgb", rgb, "--boxes", boxes)

    def search(self):
        self.segment("beziers-centre, RGB, no prompts", self.centre, self.stock_centre(), "--rgb", self.rgb)

    def lidar(self):
        scene = self.scenes / "dordogne"
        cloud = self.scratch / "points.laz"  # A new file, so that it is rasterized.
        cloud.write_bytes((scene / "points.laz").read_bytes())
        options = ["--rgb", cloud, "--lidar", cloud, "--crs", "EPSG:2154", "--boxes", scene / "boxes.gpkg"]
        self.segment("dordogne, from its LAZ", scene, None, *options)

    def start(self):
        self.time("`mmsam-geo --help`", [*COMMAND, "--help"])
        self.time("`import mmsam_geo`", [sys.executable, "-c", "import mmsam_geo"])

    def train(self):
        scene = self.scenes / "beziers-north"
        options = ["--rgb", scene / "rgb.tif", "--height", scene / "height.tif", "--boxes", scene / "boxes.gpkg"]
        self.time(
            "`train --minutes 1` on beziers-north",
            [*COMMAND, "train", *options, "--minutes", 1, "-o", self.scratch / "model"],
        )

    def samgeo(self):
        self.stock("beziers-centre, segment-geospatial with ViT-B", self.centre, self.rgb, self.boxes, "samgeo")


CASES = ("start", "one", "sparse", "serve", "search", "lidar", "dense", "float32", "caches", "train", "samgeo")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data, Path(scratch))
        both = {"rgb": str(bench.rgb), "height": str(bench.centre / "height.tif")}
        warm_up = "import sys, json, mmsam_geo; mmsam_geo.Segmenter(json.loads(sys.argv[1]))"
        bench.time("", [sys.executable, "-c", warm_up, json.dumps(both)])
        print("| case | seconds | times stock | peak GB | IoU |\n|---|---|---|---|---|")
        for case in arguments.cases:
            getattr(bench, case)()
