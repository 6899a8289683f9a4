"""Time and memory of rasterizing a synthetic LAZ file, beside laspy decompressing it. Needs Linux or macOS.

python benchmarks/rasterize.py FOLDER [MILLIONS_OF_POINTS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np
import pyproj

DENSITY = 14  # points per m²
STRIP = 400  # metres across a flight line
DECOMPRESS = "import laspy, sys\nfor _ in laspy.open(sys.argv[1]).chunk_iterator(1_000_000): pass"
OPEN = "import sys; from mmsam_geo.scene import Scene; Scene.open({'lidar': sys.argv[1]})"


def write_survey(path: Path, count: int) -> None:
    """Flight lines over hills with houses and trees, in LAS 1.4's point format 6."""
    rng = np.random.default_rng(0)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = [0.01] * 3, [700_000, 6_600_000, 0]
    header.add_crs(pyproj.CRS(2154))
    per_line, spacing = int(STRIP * DENSITY**0.5), DENSITY**-0.5
    lines = int(count**0.5)
    with laspy.open(path, "w", header=header) as writer:
        for start in range(0, count, 1_000_000):
            number = np.arange(start, min(start + 1_000_000, count))
            line, step = np.divmod(number, per_line)
            x = (line // lines * per_line + step + rng.uniform(0, 1, len(number))) * spacing
            y = (line % lines + rng.uniform(0, 1, len(number))) * spacing
            roof = (x % 40 < 14) & (y % 30 < 10)
            tree = ~roof & (np.sin(x / 9) * np.sin(y / 7) > 0.6)
            later = tree & (rng.random(len(number)) < 0.4)
            height = 6 * roof + (tree & ~later) * rng.uniform(4, 14, len(number)) + rng.normal(0, 0.03, len(number))
            points = laspy.ScaleAwarePointRecord.zeros(len(number), header=header)
            points.x, points.y = x + 700_000, y + 6_600_000
            points.z = 100 + 20 * np.sin(x / 300) + 0.03 * y + height
            points.classification = np.where(roof | (tree & ~later), 1, 2)
            points.return_number, points.number_of_returns = 1 + later, 1 + tree
            points.intensity = rng.normal(1200, 150, len(number))
            points.gps_time = number * 2e-6
            points.scan_angle = (step / per_line - 0.5) * 6000
            writer.write_points(points)


def measure(name: str, *arguments: object) -> None:
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], env=os.environ | {"MMSAM_GEO_CACHE": cache})
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{name:24} {wall:6.1f} s wall {usage.ru_utime + usage.ru_stime:6.1f} s CPU {megabytes:6.0f} MB")


def main(folder: str, millions: str = "50") -> None:
    path = Path(folder, f"survey-{millions}.laz")
    if not path.exists():
        write_survey(path, int(float(millions) * 1e6))
    measure("laspy, decompress only", "-c", DECOMPRESS, path)
    measure("into the cache", "-c", OPEN, path)
    output = path.with_suffix(".tif")
    measure("to a GeoTIFF", "-m", "mmsam_geo", "rasterize", "--lidar", path, "-o", output, "--overwrite")


if __name__ == "__main__":
    main(*sys.argv[1:])
