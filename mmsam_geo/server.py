"""Prompts over JSON lines, for programs that keep the model in another process. See docs/serve.md."""

import inspect
import json
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from importlib.metadata import version
from pathlib import Path
from queue import Queue
from typing import Any, TextIO, TypeVar

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.buildings import Building
from mmsam_geo.outputs.geotiff import write_cog
from mmsam_geo.pixels import Pixels
from mmsam_geo.segmenter import Segmenter
from mmsam_geo.sources.remote import redacted

PROTOCOL = 1
METHODS = ("open", "segment", "find", "prefetch", "gate_weights")

MAX_WAITING = 500
"""Requests that are read ahead."""

T = TypeVar("T")
Message = dict[str, Any]
Points = Sequence[tuple[float, float]]

logger = logging.getLogger(__name__)


class Session:
    """The protocol's methods, on the scene that was opened last."""

    def __init__(self) -> None:
        self._opened: Segmenter | None = None

    @property
    def _segmenter(self) -> Segmenter:
        if self._opened is None:
            raise InputError("No scene is open. Send `open` first.")
        return self._opened

    def open(self, sources: Mapping[str, Any], model: str | None = None, options: Message | None = None) -> Message:
        self.close()
        self._opened = _called("`options`", partial(Segmenter, sources, model), options or {})
        scene = self._segmenter.scene
        return {"crs": scene.crs.to_wkt(), "resolution": scene.resolution, "sensors": list(scene.sensors)}

    def segment(
        self,
        box: str | None = None,
        include: Points = (),
        exclude: Points = (),
        crs: str | None = None,
        neighbours: Sequence[str] = (),
    ) -> Message:
        shape = _geometry(box) if box else None
        return _described(self._segmenter.segment(shape, include, exclude, crs, map(_geometry, neighbours)))

    def find(self, area: str, crs: str | None = None, neighbours: Sequence[str] = ()) -> Message:
        found = self._segmenter.find(_geometry(area), crs, map(_geometry, neighbours))
        return {"buildings": [_described(building) for building in found]}

    def prefetch(self, area: str, crs: str | None = None) -> Message:
        self._segmenter.prefetch(_geometry(area), crs=crs)
        return {}

    def gate_weights(self, area: str, output: str, crs: str | None = None, overwrite: bool = False) -> Message:
        grid, by_sensor = self._segmenter.gate_weights(_geometry(area), crs=crs)
        weights = np.stack(list(by_sensor.values())).astype(np.float32)
        if np.isnan(weights).all():
            raise InputError("Nothing in this area has been encoded yet. Outline a building in it first.")

        def read(window: GeoBox) -> Pixels:
            rows, columns = grid.overlap_roi(window)
            part = weights[:, slice(rows.start, rows.stop), slice(columns.start, columns.stop)]
            return Pixels(np.nan_to_num(part), np.isfinite(np.add.reduce(part)))

        write_cog(Path(output), grid, list(by_sensor), read, overwrite=overwrite)
        return {"sensors": list(by_sensor)}

    def expect(self, lines: Sequence[str]) -> int:
        """Plan tiles for the boxes that these requests begin with, and return how many requests that covers."""
        boxes: list[shapely.Geometry] = []
        crs = None
        with suppress(Exception):  # Whatever is wrong with a request is reported when it is answered.
            for request in map(_parse, lines):
                params = request["params"]
                if request["method"] != "segment" or (boxes and params.get("crs") != crs):
                    break
                crs = params.get("crs")
                boxes.append(_geometry(params["box"]))
        with suppress(Exception):
            return self._segmenter.expect(boxes, crs) if len(boxes) > 1 else 1
        return len(boxes)

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()
            self._opened = None


def serve() -> None:
    """Answer each line of standard input, in order, until it ends."""
    requests, replies = _claim_standard_streams()
    lock = threading.Lock()

    def send(message: Message) -> None:
        with lock:
            replies.write(json.dumps(message) + "\n")
            replies.flush()

    logging.getLogger("mmsam_geo").addHandler(_Notices(send))
    send({"event": "ready", "protocol": PROTOCOL, "version": version("mmsam-geo")})
    session = Session()
    try:
        for lines in _arrivals(requests):
            planned = 0
            for number, line in enumerate(lines):
                if number >= planned:
                    planned = number + session.expect(lines[number:])
                send(_answer(session, line))
    finally:
        session.close()


def _arrivals(requests: TextIO) -> Iterator[list[str]]:
    """Each time, the next line and those that are already waiting behind it."""
    waiting: Queue[str | None] = Queue(MAX_WAITING)

    def read() -> None:
        try:
            for line in filter(str.strip, requests):
                waiting.put(line)
        finally:
            waiting.put(None)

    threading.Thread(target=read, name="mmsam_geo requests", daemon=True).start()
    while True:
        lines = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
        yield [line for line in lines if line]
        if lines[-1] is None:
            return


def _claim_standard_streams() -> tuple[TextIO, TextIO]:
    """Move the protocol to private descriptors.

    Native libraries print to descriptor 1, and on Windows loading one hangs while a thread reads descriptor 0.
    """
    sys.stdout.flush()
    requests = os.fdopen(os.dup(0), encoding="utf-8-sig", errors="replace")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _answer(session: Session, line: str) -> Message:
    request: Message = {}
    try:
        request = _parse(line)
        return {"id": request.get("id"), "result": _call(session, request.get("method"), request.get("params", {}))}
    except InputError as error:
        failure = {"kind": "input", "message": redacted(str(error))}
    except Exception as error:  # One failed request must not cost the caller its open scene.
        logger.exception("`%s` failed.", request.get("method"))
        failure = {"kind": "internal", "message": redacted(f"{type(error).__name__}: {error}")}
    return {"id": request.get("id"), "error": failure}


def _parse(line: str) -> Message:
    try:
        request = json.loads(line)
    except ValueError as error:
        raise InputError(f"The request is not JSON ({error}). Send one object a line.") from error
    if not isinstance(request, dict):
        raise InputError("The request is not an object. Send one with `id`, `method` and `params`.")
    return request


def _call(session: Session, name: Any, params: Any) -> Message:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Use one of: {', '.join(METHODS)}.")
    return _called(f"`{name}`", getattr(session, name), params)


def _called(label: str, function: Callable[..., T], keywords: Any) -> T:
    signature = inspect.signature(function)
    try:
        signature.bind(**keywords)
    except TypeError as error:
        raise InputError(f"{label}: {error}. It takes: {', '.join(signature.parameters)}.") from error
    return function(**keywords)


def _geometry(wkt: str) -> shapely.Geometry:
    try:
        return shapely.from_wkt(wkt)
    except (shapely.errors.GEOSException, TypeError) as error:
        raise InputError(f"The geometry cannot be read ({error}). Send it as WKT.") from error


def _described(building: Building) -> Message:
    values = {field.name: getattr(building, field.name) for field in fields(building)}
    geometry = values.pop("geometry")
    attributes = {name: None if value != value else value for name, value in values.items()}  # JSON has no NaN.
    return {"geometry": shapely.to_wkt(geometry, rounding_precision=-1), "attributes": attributes}


class _Notices(logging.Handler):
    """Passes on what the library tells its user. Tracebacks stay on standard error."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        if not record.exc_info:
            self._send({"event": "notice", "level": record.levelname.lower(), "message": record.getMessage()})
