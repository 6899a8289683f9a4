"""The product beside a release and stock SAM 2.1, with the accuracy beside every time.

python benchmarks/speed.py DATA [--release CHECKOUT] [CASE ...]

Every time is of a whole process, with weights and compiled graphs on disk and no embedding cache. The product and the
release take turns, and the quicker of each one's runs counts, so the first may compile. Not for Windows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd

from mmsam_geo.evaluation import score_layer

PRODUCT, STOCK = Path(__file__).resolve().parents[1], Path(__file__).resolve().with_name("stock.py")
OUTPUT = "out.gpkg"
DEFAULT_CASES = ("rgb", "fused", "fused-search", "no-bfloat16", "first-run")


@dataclass
class Case:
    name: str
    arguments: list
    """Python's."""
    scene: Path | None = None
    stock: tuple = ()
    """The arguments of stock.py for the same job."""
    variables: dict = field(default_factory=dict)
    requests: str = ""


class Result(NamedTuple):
    seconds: float
    gigabytes: float
    accuracy: str


def cases(scenes, scratch):
    centre, banepa, dordogne = scenes / "beziers-centre", scenes / "banepa", scenes / "dordogne"
    photo, boxes, one_box, cloud = (
        centre / "rgb.tif",
        centre / "boxes.gpkg",
        scratch / "one.gpkg",
        dordogne / "points.laz",
    )
    gpd.read_file(boxes)[60:61].to_file(one_box)
    command = ["-m", "mmsam_geo"]
    segment = [*command, "segment", "-o", OUTPUT]
    rgb, height, stock = [*segment, "--rgb", photo], ["--height", centre / "height.tif"], (centre, "sam2", photo, boxes)
    script = f"import mmsam_geo; mmsam_geo.segment_tiles({{'rgb': {str(photo)!r}}}, {str(boxes)!r}, {OUTPUT!r})"
    requests = [{"id": 0, "method": "open", "params": {"sources": {"rgb": str(photo)}}}] + [
        {"id": box.building_id, "method": "segment", "params": {"box": box.geometry.wkt}}
        for box in gpd.read_file(boxes).itertuples()
    ]
    feed = "".join(json.dumps(request) + "\n" for request in requests)
    return {
        "rgb": Case("RGB, boxes", [*rgb, "--boxes", boxes], centre, stock),
        "fused": Case("RGB + height, boxes", [*rgb, *height, "--boxes", boxes], centre, stock),
        "search": Case("RGB, no prompts", rgb, centre),
        "fused-search": Case("RGB + height, no prompts", [*rgb, *height], centre),
        "no-bfloat16": Case(
            "RGB, boxes, without bfloat16", [*rgb, "--boxes", boxes], centre, stock, {"MMSAM_GEO_PRECISION": "int8"}
        ),
        "float32": Case(
            "RGB, boxes, in float32", [*rgb, "--boxes", boxes], centre, stock, {"MMSAM_GEO_PRECISION": "float32"}
        ),
        "python": Case("RGB, boxes, from Python", ["-c", script], centre, stock),
        "serve": Case("RGB, box by box to `serve`", [*command, "serve"], centre, stock, requests=feed),
        "one": Case("RGB, one box", [*rgb, "--boxes", one_box], centre, (centre, "sam2", photo, one_box)),
        "samgeo": Case(
            "RGB, boxes, beside segment-geospatial", [*rgb, "--boxes", boxes], centre, (centre, "samgeo", photo, boxes)
        ),
        "dense": Case(
            "banepa (trained on), boxes",
            [*segment, "--rgb", banepa / "rgb", "--boxes", banepa / "boxes.gpkg"],
            banepa,
            (banepa, "sam2", banepa / "rgb", banepa / "boxes.gpkg"),
        ),
        "lidar": Case(
            "dordogne's LAZ, rasterized before, boxes",
            [*segment, "--rgb", cloud, "--lidar", cloud, "--crs", "EPSG:2154", "--boxes", dordogne / "boxes.gpkg"],
            dordogne,
        ),
        "help": Case("`mmsam-geo --help`", [*command, "--help"]),
    }


def run(case, checkout, scratch, **variables):
    output = scratch / OUTPUT
    output.unlink(missing_ok=True)
    variables = {"PYTHONPATH": str(checkout), "MMSAM_GEO_EMBEDDING_CACHE_GB": "0"} | case.variables | variables
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryFile("w+") as requests:
        requests.write(case.requests)
        requests.seek(0)
        command, start = [sys.executable, *map(str, case.arguments)], time.perf_counter()
        process = subprocess.Popen(
            command, cwd=scratch, env=os.environ | variables, stdin=requests, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        printed = log.read()
    if status or (case.requests and '"error"' in printed):
        sys.exit(f"{case.name} failed in {checkout}:\n{printed}")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    if case.scene is None:
        return Result(seconds, gigabytes, "")
    truth = gpd.read_file(case.scene / "buildings.gpkg")
    return Result(
        seconds, gigabytes, accuracy(replies(printed, truth.crs) if case.requests else gpd.read_file(output), truth)
    )


def replies(printed, crs):
    lines = [json.loads(line) for line in printed.splitlines() if line.startswith("{") and '"geometry"' in line]
    shapes = gpd.GeoSeries.from_wkt([line["result"]["geometry"] for line in lines], crs=crs)
    return gpd.GeoDataFrame({"building_id": [line["id"] for line in lines]}, geometry=shapes)


def accuracy(found, truth):
    if "building_id" not in found:
        return f"{score_layer(found, truth).pooled_iou:.1f} pooled"
    return f"{score_layer(found, truth[truth.building_id.isin(found.building_id)]).building_iou:.1f}"


def cells(result, product=None):
    if result is None:
        return "| | | | "
    times = f"| {result.seconds / product.seconds:.2f} " if product else ""
    return f"| {result.seconds:.2f} | {result.gigabytes:.2f} | {result.accuracy} {times}"


def main(options, scratch):
    known, stock = cases(options.data.resolve() / "scenes", scratch), {(): None}
    checkouts = [PRODUCT, *([options.release.resolve()] if options.release else [])]
    columns = "s | GB | IoU | times as fast"
    print(f"| case | s | GB | IoU | release: {columns} | stock: {columns} |\n" + "|---" * 12 + "|")
    for name in options.cases:
        if name == "first-run":
            for case in (known["rgb"], known["fused"]):
                cache = tempfile.mkdtemp(dir=scratch)
                for turn in ("first run, which compiles", "second run"):
                    result = run(case, PRODUCT, scratch, MMSAM_GEO_CACHE=cache)
                    print(f"| {case.name}: {turn} {cells(result)}{cells(None) * 2}|", flush=True)
            continue
        case = known[name]
        turns = [[run(case, checkout, scratch) for checkout in checkouts] for _ in range(options.runs)]
        ours, *release = map(min, zip(*turns, strict=True))
        if case.stock not in stock:
            scene, *arguments = case.stock
            stock[case.stock] = run(Case("stock", [STOCK, *arguments, OUTPUT], scene), PRODUCT, scratch)
        others = cells(release[0] if release else None, ours) + cells(stock[case.stock], ours)
        print(f"| {case.name} {cells(ours)}{others}|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "cases",
        nargs="*",
        default=DEFAULT_CASES,
        help="rgb fused fused-search no-bfloat16 first-run, or search float32 python serve one samgeo dense lidar help",
    )
    parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--runs", type=int, default=2)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_intermixed_args(), Path(folder))
