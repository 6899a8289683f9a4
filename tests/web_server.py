"""A loopback web server for one raster: as a file by range, as XYZ tiles and as WMS. Run as: web_server.py RASTER"""

import base64
import http.server
import io
import math
import re
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import rasterio
from PIL import Image
from rasterio.transform import from_bounds
from rasterio.warp import Resampling, reproject

PATH = Path(sys.argv[1])
HALF_WORLD = math.pi * 6378137
ERROR_PAGE = b"<html><body>\n" + b"<p>Internal details of the server</p>\n" * 200


def picture(crs, bounds, width, height, kind):
    """None where the raster has nothing."""
    values = np.zeros((3, height, width), np.uint8)
    with rasterio.open(PATH) as file:
        place = {"dst_transform": from_bounds(*bounds, width, height), "dst_crs": crs}
        reproject(rasterio.band(file, [1, 2, 3]), values, **place, resampling=Resampling.cubic)
    image, buffer = Image.fromarray(np.dstack([*values, values.any(axis=0) * np.uint8(255)])), io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=98) if "jp" in kind else image.save(
        buffer, "PNG", compress_level=1
    )
    return buffer.getvalue(), values.any()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = {key.lower(): value for key, value in parse_qsl(url.query)}
        login = "Basic " + base64.b64encode(b"me:s3cret@").decode()
        if url.path.startswith("/private") and self.headers["Authorization"] != login:
            return self.answer(401, ERROR_PAGE)
        if "broken" in url.path:
            return self.answer(400, ERROR_PAGE)
        if url.path.endswith("ortho.tif"):
            return self.send_range(PATH.read_bytes(), stall="stalling" in url.path)
        if "stalling" in url.path:
            time.sleep(60)
        if url.path.endswith("/wms") and query.get("layers") == "ortho" and query.get("token") == "s3cret":
            crs, bounds = query.get("crs") or query["srs"], [float(edge) for edge in query["bbox"].split(",")]
            if query.get("crs") == "EPSG:4326":
                bounds = [bounds[index] for index in (1, 0, 3, 2)]
            return self.answer(200, picture(crs, bounds, int(query["width"]), int(query["height"]), query["format"])[0])
        if tile := re.search(r"/(xyz|tms)/(1[678])/(\d+)/(\d+)\.(png|jpg)$", url.path):
            side = 2 * HALF_WORLD / 2 ** int(tile[2])
            left, up = int(tile[3]) * side - HALF_WORLD, int(tile[4]) * side - HALF_WORLD
            bottom = up if tile[1] == "tms" else -up - side
            content, has_data = picture("EPSG:3857", (left, bottom, left + side, bottom + side), 256, 256, tile[5])
            if has_data:
                return self.answer(200, content)
        self.answer(404, ERROR_PAGE)

    do_HEAD = do_GET

    def send_range(self, data, stall):
        asked = re.findall(r"\d+", self.headers.get("Range", ""))
        start, stop = (int(asked[0]), min(int(asked[1]) + 1, len(data))) if asked else (0, len(data))
        if stall and start:
            time.sleep(60)
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}", "ETag": str(PATH.stat().st_mtime_ns)}
        self.answer(206 if asked else 200, data[start:stop], headers)

    def answer(self, status, content, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with PATH.with_suffix(".log").open("a") as log:
                log.write(f"{len(content)}\n")
            self.wfile.write(content)

    def log_message(self, *_):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
sys.stdout.write(f"{server.server_port}\n")
sys.stdout.flush()
server.serve_forever()
