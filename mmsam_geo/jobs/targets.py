"""The files that a job writes. Each is made in a locked folder beside it, and all take their names at the end."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from mmsam_geo.errors import InputError
from mmsam_geo.jobs.request import Request
from mmsam_geo.outputs.drafts import check_file, protect_inputs, reporting, resolved, suffix_of
from mmsam_geo.outputs.vectors import check_output, publish

SUFFIXES = {"mask": (".tif", ".tiff"), "preview": (".png",)}


@dataclass
class Workspace:
    target: Path
    folder: Path
    keep: bool = False
    """Whether the folder holds work to resume."""

    @property
    def draft(self) -> Path:
        return self.folder / "drafts" / f"draft{suffix_of(self.target)}"

    def publish(self, overwrite: bool) -> None:
        publish(self.draft, self.target, overwrite)


def checked_targets(request: Request) -> dict[str, Path]:
    """The output, mask and preview that were asked for, if they can be written."""
    asked = {"mask": request.mask, "preview": request.preview, "output": request.output}
    targets = {role: resolved(path) for role, path in asked.items() if path is not None}
    for role, target in targets.items():
        if role in SUFFIXES and target.suffix.lower() not in SUFFIXES[role]:
            raise InputError(f"{target}: is not a name for the {role}. End it in {SUFFIXES[role][0]}.")
    protect_inputs(targets.values(), [], (request.boxes, request.points, request.area, request.split_by))
    return targets


def check_free(targets: dict[str, Path], sources: Iterable[str], overwrite: bool) -> None:
    """Refuse a target that is among the files of the `sources`, or that cannot be written."""
    protect_inputs(targets.values(), sources)
    for role, target in targets.items():
        (check_output if role == "output" else check_file)(target, overwrite)


@contextmanager
def workspace(target: Path) -> Iterator[Workspace]:
    """The system drops the lock when its process dies, so a killed job's folder is the next run's to take."""
    space = Workspace(target, target.with_name(f".{target.name}.mmsam-job"))
    lock = FileLock(space.folder / "lock", timeout=0)
    with reporting(target):
        space.folder.mkdir(exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{target}: another run is writing it. Wait for that, or choose another output.") from None
    space.keep = any(space.folder.glob("journal*"))
    try:
        shutil.rmtree(space.draft.parent, ignore_errors=True)
        with reporting(target):
            space.draft.parent.mkdir()
        yield space
    finally:
        shutil.rmtree(space.draft.parent if space.keep else space.folder, ignore_errors=True)
        lock.release()
        with suppress(OSError):  # Windows lets go of the lock's file only now
            space.folder.rmdir()
