"""Blocks on Dask distributed. Results come back to the client, so workers need to reach only the inputs."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.extras import require
from mmsam_geo.inference.buildings import Heights
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.jobs.blocks import Block, ReadFailure, Result, Task, Worker, read_failures
from mmsam_geo.jobs.identity import source_version
from mmsam_geo.jobs.request import Request
from mmsam_geo.models.spec import SHIPPED, find_model
from mmsam_geo.scene import Scene, SourceLike
from mmsam_geo.sources.damage import tolerating
from mmsam_geo.sources.paths import absolute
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
    require("dask", "--scheduler")
    from distributed import Client

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{address}: no Dask scheduler answers there. Start one with `dask scheduler`, and give the address "
            "that it prints, such as tcp://HOST:8786."
        ) from error
    with client:
        yield client


class Cluster:
    """Does on Dask's workers what a `Worker` does here. The scheduler gives a dead worker's tasks to another."""

    def __init__(self, client: "Client", request: Request, worker: Worker) -> None:
        self._client, self._address = client, request.scheduler
        with self._explained():
            # The recipe is sent once, and each task refers to it.
            self._recipe = client.submit(_same, _Opaque(_recipe(request, worker)), pure=False)

    def run(self, blocks: Sequence[Block]) -> Generator[Result, None, None]:
        """The results, as they come."""
        from distributed import as_completed

        with self._explained():
            if not self._client.nthreads():
                logger.warning("%s has no workers. Waiting for one.", self._address)
            size = min(BLOCKS_PER_TASK, 1 + len(blocks) // (4 * self._most_tasks()))
            tasks = (blocks[start : start + size] for start in range(0, len(blocks), size))
            running = as_completed(loop=self._client.loop)
            while True:
                room = max(0, self._most_tasks() - running.count())
                running.update([self._submit(_run, task) for task in islice(tasks, room)])
                if running.is_empty():
                    return
                yield from next(running).result()

    def measure(self, footprints: Sequence[Prediction]) -> Heights:
        """The heights under the footprints. Reading them all on the client would take longer than the job."""
        with self._explained():
            size = 1 + len(footprints) // self._most_tasks()
            starts = range(0, len(footprints) or 1, size)
            tasks = [self._submit(_measure, footprints[start : start + size]) for start in starts]
            return np.vstack([task.result() for task in tasks])

    def _most_tasks(self) -> int:
        return TASKS_PER_WORKER * max(1, len(self._client.nthreads()))

    def _submit(self, function: Callable[..., object], argument: object) -> Any:
        return self._client.submit(function, self._recipe, _Opaque(argument), pure=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        try:
            yield
        except KilledWorker as error:
            raise InputError(
                f"{self._address}: workers keep dying on one task. Give each 3 GB of memory, and run this again."
            ) from error
        except (FutureCancelledError, ConnectionError, TimeoutError) as error:
            raise InputError(f"{self._address}: the scheduler was lost. Run this again to resume.") from error


class _Opaque:
    """Keeps Dask from searching the contents for tasks."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents


def _same(value: _Opaque) -> _Opaque:
    return value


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
        key: [absolute(file) for file in files_of(key, data)]
        if isinstance(data, str | os.PathLike | Sequence)
        else data
        for key, data in sources.items()
    }


def _run(recipe: _Opaque, blocks: _Opaque) -> list[Result]:
    worker, failures = _opened(recipe.contents)
    return [replace(result, failures=[*failures, *result.failures]) for result in worker.run(blocks.contents)]


def _measure(recipe: _Opaque, footprints: _Opaque) -> Heights:
    return _opened(recipe.contents)[0].measure(footprints.contents)


def _opened(recipe: _Recipe) -> tuple[Worker, list[ReadFailure]]:
    """This process's worker for the job. It keeps only one, since each holds a model."""
    with _opening:
        if recipe.job not in _open_job:
            _open_job.clear()
            _open_job[recipe.job] = _open(recipe)
        return _open_job[recipe.job]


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
    if (recipe.code, recipe.model, recipe.grid) != (source_version(), spec.fingerprint(), predictor.grid):
        raise InputError("A Dask worker has another mmsam-geo, model or data than this machine. Give it the same.")
    return worker, read_failures(damage, predictor)
