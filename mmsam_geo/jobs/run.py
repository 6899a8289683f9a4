"""One job, from the checks to the files."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import pandas as pd

from mmsam_geo.errors import InputError
from mmsam_geo.inference.buildings import describe
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.inference.shaping import Shaper
from mmsam_geo.jobs.blocks import Block, ReadFailure, Worker, by_file, read_failures
from mmsam_geo.jobs.cluster import Cluster, connect
from mmsam_geo.jobs.identity import job_key, job_metadata
from mmsam_geo.jobs.journal import Journal, open_journal
from mmsam_geo.jobs.merge import join_detections, separate_outlines, split_footprints
from mmsam_geo.jobs.plan import Plan, plan_job, with_extent
from mmsam_geo.jobs.request import Request
from mmsam_geo.jobs.table import Piece, Table, listed
from mmsam_geo.jobs.targets import Workspace, check_free, checked_targets, workspace
from mmsam_geo.jobs.watch import SourceReplaced, Watch
from mmsam_geo.models.spec import find_model
from mmsam_geo.outputs.vectors import check_format, draft_layer
from mmsam_geo.polygons.parcels import NO_PARCEL
from mmsam_geo.progress import progress
from mmsam_geo.scene import Scene
from mmsam_geo.sources.damage import tolerating
from mmsam_geo.sources.remote import is_url
from mmsam_geo.sources.sensors import input_files

logger = logging.getLogger(__name__)

Take = Callable[[gpd.GeoDataFrame], object]


class IncompleteError(InputError):
    """The `files` are damaged. Any buildings elsewhere are written, and `segment_tiles` puts them in `buildings`."""

    def __init__(self, message: str, files: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.files = list(files)
        self.buildings: gpd.GeoDataFrame | None = None


@dataclass(frozen=True)
class Job:
    """A job whose blocks are all in its journal. What is left is to merge them, write the drafts, and publish."""

    request: Request
    predictor: Predictor
    shaper: Shaper
    worker: Worker | Cluster
    plan: Plan
    journal: Journal
    failures: list[ReadFailure]
    """The damaged files that it met."""
    spaces: dict[str, Workspace]
    """Where to draft the "output", "mask" and "preview" that were asked for."""
    watch: Watch

    def metadata(self) -> dict[str, str]:
        """The provenance to write into every output."""
        with tolerating():  # Shifts may have to be estimated again, from files whose damage is already reported.
            return job_metadata(self.request, self.predictor, self.plan)

    def publish(self) -> None:
        """Give the drafts their names, unless a source was replaced meanwhile."""
        self.watch.check(thorough=True)
        for space in self.spaces.values():
            space.publish(self.request.overwrite)


@contextmanager
def open_job(
    request: Request, make_plan: Callable[[Request, Predictor], Plan] = plan_job, predictor: Predictor | None = None
) -> Iterator[Job]:
    """Check the targets, open the scene, and run the blocks that are not yet saved, here or on Dask.

    A `predictor` that is already open on the request's sources takes the place of its model and quality.
    """
    targets, files = checked_targets(request), input_files(request.sources)
    locations = [location for names in files.values() for location in names]
    check_free(targets, locations, request.overwrite)
    request, watch = request if predictor else with_extent(request), Watch(locations)
    spec = predictor.spec if predictor else find_model(request.model)
    with ExitStack() as stack:
        spaces = {role: stack.enter_context(workspace(target)) for role, target in targets.items()}
        client = stack.enter_context(connect(request.scheduler)) if request.scheduler else None
        with tolerating() as damage:
            scene = predictor.scene if predictor else Scene.open(request.sources, **request.scene_options)
            predictor = predictor or Predictor(scene, spec, request.quality)
            if request.output:
                check_format(request.output, scene.crs, "height" in predictor.sensors)
            plan = make_plan(request, predictor)
        shaper, failures = Shaper(predictor, request.shaping), read_failures(damage, predictor)
        home = spaces.get("output")
        key = job_key(request, files, predictor, plan, failures) if home and len(plan.blocks) > 1 else None
        journal = stack.enter_context(_journal(home, key, remote=any(map(is_url, locations))))
        worker = Worker(predictor, shaper, plan.task)
        runner = Cluster(client, request, worker) if client else worker
        _run_blocks(runner, plan.blocks, journal, watch)
        yield Job(
            request, predictor, shaper, runner, plan, journal, by_file([*failures, *journal.failures()]), spaces, watch
        )


def run_job(request: Request, take: Take = lambda frame: None, predictor: Predictor | None = None) -> int:
    """A `segment` job: write what was asked for, hand each chunk of rows to `take`, and count the buildings."""
    with open_job(request, plan_job, predictor) as job:
        table, failures = _merged(job), job.failures
        _write(job, table, take)
        if request.warn_of_empty_rows:
            table.warn_of_empty_rows()
        if failures and not table.buildings:  # An empty result replaces no layer.
            raise IncompleteError(failures[0].message, [failure.file for failure in failures])
        job.publish()
        if failures:
            raise _incomplete(failures, table.buildings, job.spaces["output"].target if request.output else None)
        return table.buildings


def collect_rows(request: Request, predictor: Predictor | None = None) -> gpd.GeoDataFrame:
    """Run the job, and return all its rows."""
    frames: list[gpd.GeoDataFrame] = []
    try:
        run_job(request, frames.append, predictor)
    except IncompleteError as error:
        error.buildings = _joined(frames)
        raise
    return _joined(frames)


def _joined(frames: list[gpd.GeoDataFrame]) -> gpd.GeoDataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


@contextmanager
def _journal(home: Workspace | None, key: str | None, remote: bool) -> Iterator[Journal]:
    """The job's journal, which stays on disk only if another run could resume from it.

    A job that met a damaged local file is finished. One that could not read a URL is kept, as the server may recover.
    """
    if home is None:
        with TemporaryDirectory() as folder, open_journal(Path(folder), None) as journal:
            yield journal
        return
    with open_journal(home.folder, key) as journal:
        home.keep = key is not None
        try:
            yield journal
        except BaseException as error:
            finished = isinstance(error, SourceReplaced) or (isinstance(error, IncompleteError) and not remote)
            home.keep = home.keep and not finished and bool(journal.done())
            if home.keep:
                logger.info("The tiles done are saved. Run the same command again to do the rest.")
            raise
        home.keep = False


def _run_blocks(worker: Worker | Cluster, blocks: Sequence[Block], journal: Journal, watch: Watch) -> None:
    done = journal.done()
    if done:
        logger.info("Resuming: %d of %d tiles are done.", len(done), len(blocks))
    todo = [block for block in blocks if block.number not in done]
    with progress("Outlining", len(todo), "tiles") as advance, closing(worker.run(todo)) as results:
        for result in results:
            watch.check()
            journal.save(result)
            advance()


def _merged(job: Job) -> Table:
    if search := job.plan.search:
        # Specks and unsure finds go now, before they can take ground from a neighbour.
        keep = partial(job.request.limits.keep, job.predictor, by_height=False)
        with tolerating():  # Only tiles outside the area are read here.
            join_detections(job.journal, lambda group: keep(search.settle(group)), job.shaper)
    separate_outlines(job.journal, job.shaper)
    for numbers in job.journal.footprints.chunks():
        pieces = _pieces(job, numbers)
        with job.journal.transaction:
            job.journal.pieces.put((number, own, None) for number, own in zip(numbers, pieces, strict=True))
    return Table(job.predictor, job.journal.pieces, job.plan, job.failures)


def _pieces(job: Job, numbers: list[int]) -> list[list[Piece]]:
    """The rows of each of these footprints: one, several if it is split, or none if the limits rule it out."""
    if job.plan.parcels:
        parts = split_footprints(job.journal, numbers, job.shaper, job.plan.parcels.shapes)
    else:
        parts = [(index, NO_PARCEL, whole) for index, whole in enumerate(job.journal.footprints.get(numbers).values())]
    shapes = [part for _, _, part in parts]
    heights = job.worker.measure(shapes)
    allowed = job.request.limits.allow(job.predictor, shapes, heights) if job.plan.search else [True] * len(parts)
    pieces: list[list[Piece]] = [[] for _ in numbers]
    for (index, parcel, _), building, kept in zip(
        parts, describe(job.predictor, shapes, heights), allowed, strict=True
    ):
        if kept:
            pieces[index].append((parcel, building))
    return pieces


def _write(job: Job, table: Table, take: Take) -> None:
    scene, spaces = job.predictor.scene, job.spaces
    metadata = job.metadata() if spaces else {}

    def frames() -> Iterator[gpd.GeoDataFrame]:
        for frame in table.frames():
            take(frame)
            yield frame

    if "output" in spaces:
        space, schema = spaces["output"], job.plan.rows.schema if job.plan.rows else None
        draft_layer(frames(), space.draft, schema=schema, metadata=metadata, target=space.target)
    else:
        for frame in table.frames():
            take(frame)
    if "mask" in spaces:
        from mmsam_geo.outputs.geotiff import write_mask

        write_mask(spaces["mask"].draft, scene.grid, table.shapes(), metadata)
    if "preview" in spaces:
        from mmsam_geo.outputs.picture import write_preview

        write_preview(spaces["preview"].draft, scene, table.shapes, metadata)


def _incomplete(failures: Sequence[ReadFailure], buildings: int, output: Path | None) -> IncompleteError:
    files = [failure.file for failure in failures]
    others = f" Also damaged: {listed(files[1:])}." if files[1:] else ""
    written = f" and written to {output}" if output else ""
    return IncompleteError(
        f"{failures[0].message}{others} The rest is done: {buildings:,} buildings were outlined{written}. "
        "The column `error` marks the rows affected.",
        files,
    )
