"""From the release of the mouse to the outline painted on QGIS's canvas, on RGB, beside stock SAM 2.1;
and from a key to the next proposal painted, in a queue of 5,000.

    python qgis_plugin/in_qgis.py .qgis benchmarks/qgis_latency.py [RGB.tif BOXES.gpkg [MODEL]]

With no files it uses the synthetic town. Stock is transformers' float32 model encoding one 1024 px tile and decoding
one box, with no reading, tracing or drawing.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from driver import ENTER, User, add_raster, in_library, make_layer, make_town, moved, pause, read_shapes, wait_until
from qgis.core import QgsProject
from qgis.PyQt.QtCore import Qt
from qgis.utils import iface

NEW_AREAS, BOXES, PROPOSALS = 5, 40, 5000
STOCK = """if True:
    import time, torch
    from transformers import Sam2Model
    from mmsam_geo.models.stock import fetch
    model, times = Sam2Model.from_pretrained(fetch("sam2.1-tiny")).eval(), []
    image, box = torch.randn(1, 3, 1024, 1024), torch.tensor([[[400.0, 400, 480, 460]]])
    for _ in range(4):
        start = time.perf_counter()
        with torch.inference_mode():
            model(pixel_values=image, input_boxes=box, multimask_output=False)
        times.append(time.perf_counter() - start)
    print(times[1:])"""


def time_box(user, box, after=0.2):
    """Move the view to the box, wait `after` seconds, and drag."""
    user.look_at(box, margin=40)
    pause(after)
    user.drag(box)
    if user.outline() is None:
        sys.exit(f"No outline: {user.warnings()}")
    user.canvas.viewport().repaint()
    return time.perf_counter() - user.released_at


def time_new_area(user, box, boxes, ahead):
    """In a new worker, which has answered one box far from this one."""
    user.session.stop()
    with patch.object(user.page.mapper, "look_ahead"):
        time_box(user, max(boxes, key=box.distance))
        if not ahead:
            return time_box(user, box, after=0.5)
    return time_box(user, box, after=0.5)


def time_proposal(user, key):
    """Until the map has been drawn at the new place."""
    pause(0.5)
    started = time.perf_counter()
    user.press(key)
    wait_until(lambda: user.canvas.isDrawing())
    user.canvas.waitWhileRendering()
    user.canvas.viewport().repaint()
    return time.perf_counter() - started


def time_queue(user, boxes):
    """The boxes are the least sure proposals. Copies of them, off the imagery, fill the queue."""
    far = [moved(boxes[0], 1000 + 60 * (i % 70), 60 * (i // 70)) for i in range(PROPOSALS - len(boxes))]
    scores = [(i / PROPOSALS,) for i in range(PROPOSALS)]
    results = make_layer([*boxes, *far], user.crs, "field=score:double", scores)
    started = time.perf_counter()
    user.page.jobs.queue_layer(results)
    report(f"Queueing {PROPOSALS:,} proposals", [time.perf_counter() - started])
    user.page.reviewing.review.click()
    report("Next proposal", [time_proposal(user, key) for key in [ENTER, Qt.Key.Key_X] * 10])
    started = time.perf_counter()
    user.page.reviewer.accept_above(0)
    report("Accepting all the rest", [time.perf_counter() - started])


def report(name, seconds):
    median, slowest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"{name:46} median {median:6.0f} ms, slowest {slowest:6.0f} ms, n={len(seconds)}")


def main(rgb, boxes_path, model=""):
    report("Stock SAM 2.1 tiny, encode and decode", in_library(STOCK))
    os.environ["MMSAM_GEO_EMBEDDING_CACHE_GB"] = "0"  # Or an area seen in an earlier run would not be new.
    iface.mainWindow().resize(1600, 1000)
    QgsProject.instance().writeEntry("mmsam_qgis", "model", model)
    user = User(add_raster(Path(rgb)).crs())
    user.open_dock()
    boxes = read_shapes(boxes_path, user.crs)
    spread = boxes[:: len(boxes) // NEW_AREAS][:NEW_AREAS]
    report("First box in a new area", [time_new_area(user, box, boxes, False) for box in spread])
    report("The same, interrupting the encoding ahead", [time_new_area(user, box, boxes, True) for box in spread])
    near = sorted(boxes, key=boxes[len(boxes) // 2].distance)[:BOXES]
    for box in near:
        time_box(user, box, after=0.4)
    report("Box on an encoded tile", [time_box(user, box) for box in near])
    user.press(Qt.Key.Key_Escape)
    time_queue(user, boxes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        town = {} if sys.argv[1:] else make_town(folder, ("rgb",), size=400)
        main(*(sys.argv[1:] or (town["rgb"], town["boxes"])))
