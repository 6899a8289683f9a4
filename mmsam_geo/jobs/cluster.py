"""Blocks on Dask distributed. Results come back to the client, so workers need to reach only the inputs."""

import logging
import os
import threading
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.jobs.blocks import Block, ReadFailure, Result, Task, Worker, read_failures
from mmsam_geo.jobs.identity import source_version
from mmsam_geo.jobs.request import Request
from mmsam_geo.models.spec import SHIPPED, find_model
from mmsam_geo.scene import Scene, SourceLike
from mmsam_geo.sources.damage import tolerating
from mmsam_geo.sources.paths import is_url
from mmsam_geo.sources.sensors import files_of

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

BLOCKS_PER_TASK = 16
TASKS_PER_WORKER = 2
CONNECT_SECONDS = 10


@dataclass(frozen=True)
class _Recipe:
    """How a worker opens the job, and what it must find."""

    job: str
    request: Request
    task: Task
    sensors: tuple[str, ...]
    co_registered: bool
    grid: GeoBox
    code: str
    model: str


_opening = threading.Lock()
_open_job: dict[str, tuple[Worker, list[ReadFailure]]] = {}


@contextmanager
def connect(address: str) -> Iterator["Client"]:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise InputError('--scheduler needs Dask distributed. Run: pip install "mmsam-geo[dask]"') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no Dask scheduler answers there. Start one with `dask scheduler`, and give the address "
            "that it prints, such as tcp://HOST:8786."
        ) from error
    with client:
        yield client


def run_on(
    client: "Client", request: Request, worker: Worker, blocks: Sequence[Block]
) -> Generator[Result, None, None]:
    """Results as they come. The scheduler gives a dead worker's tasks to another."""
    from distributed import KilledWorker, as_completed
    from distributed.client import FutureCancelledError

    if not (workers := len(client.nthreads())):
        logger.warning("%s has no workers. Waiting for one.", request.scheduler)
    size = min(BLOCKS_PER_TASK, 1 + len(blocks) // (4 * TASKS_PER_WORKER * max(1, workers)))
    tasks = (blocks[start : start + size] for start in range(0, len(blocks), size))
    running = as_completed(loop=client.loop)
    try:
        recipe = client.submit(_same, _Parcel(_recipe(request, worker)), pure=False)  # sent once, not with each task
        while True:
            room = TASKS_PER_WORKER * max(1, len(client.nthreads())) - running.count()
            running.update([client.submit(_run, recipe, _Parcel(t), pure=False) for t in islice(tasks, max(0, room))])
            if running.is_empty():
                return
            yield from next(running).result()
    except KilledWorker as error:
        raise InputError(
            f"{request.scheduler}: workers keep dying on one task. Give each 3 GB of memory, and run this again."
        ) from error
    except (FutureCancelledError, ConnectionError, TimeoutError) as error:
        raise InputError(f"{request.scheduler}: the scheduler was lost. Run this again to resume.") from error


class _Parcel:
    """Keeps Dask from searching the contents for tasks."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents


def _same(parcel: _Parcel) -> _Parcel:
    return parcel


def _recipe(request: Request, worker: Worker) -> _Recipe:
    predictor, spec = worker.predictor, worker.predictor.spec
    sent = Request(
        _absolute(request.sources),
        model=spec.name if spec.folder is None or spec.folder.parent == SHIPPED.resolve() else spec.folder,
        quality=predictor.quality,
        raw_outlines=request.raw_outlines,
        corners=request.corners,
        scene_options={**request.scene_options, "align_to": predictor.scene.anchor},
    )
    used = tuple(predictor.sensors), predictor.co_registered
    return _Recipe(uuid.uuid4().hex, sent, worker.task, *used, predictor.grid, source_version(), spec.fingerprint())


def _absolute(sources: Mapping[str, SourceLike]) -> dict[str, SourceLike]:
    return {
        key: [file if is_url(file) else os.path.abspath(file) for file in files_of(key, data)]  # noqa: PTH100
        if isinstance(data, str | os.PathLike | Sequence)
        else data
        for key, data in sources.items()
    }


def _run(recipe: _Parcel, blocks: _Parcel) -> list[Result]:
    with _opening:
        if recipe.contents.job not in _open_job:
            _open_job.clear()  # one model to a process
            _open_job[recipe.contents.job] = _open(recipe.contents)
        worker, failures = _open_job[recipe.contents.job]
    return [replace(result, failures=[*failures, *result.failures]) for result in worker.run(blocks.contents)]


def _open(recipe: _Recipe) -> tuple[Worker, list[ReadFailure]]:
    request = recipe.request
    try:
        with tolerating() as damage:
            scene = Scene.open(request.sources, **request.scene_options)
        spec = find_model(request.model)
        predictor = Predictor(scene, spec, request.quality, sensors=recipe.sensors, co_registered=recipe.co_registered)
        worker = Worker(predictor, Shaper(predictor, request.shaping), recipe.task)
    except InputError as error:
        raise InputError(f"On a Dask worker, which must see the inputs at the same paths: {error}") from error
    if (recipe.code, recipe.model, recipe.grid) != (
        source_version(),
        spec.fingerprint(),
        predictor.grid,
    ):
        raise InputError("A Dask worker has another mmsam-geo, model or data than this machine. Give it the same.")
    return worker, read_failures(damage, predictor)
