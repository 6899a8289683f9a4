"""The files that a job writes. Each is made in a locked folder beside it, and all take their names at the end."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyogrio
from filelock import FileLock, Timeout
from pyogrio.errors import DataSourceError

from mmsam_geo.errors import InputError
from mmsam_geo.jobs.request import Request
from mmsam_geo.outputs.drafts import check_file, put_in_place, reporting, rescuing, resolved
from mmsam_geo.outputs.exports import place_shapefile
from mmsam_geo.outputs.geopackage import LAYER, place_layer
from mmsam_geo.outputs.vectors import check_output

SUFFIXES = {"mask": (".tif", ".tiff"), "preview": (".png",)}


@dataclass
class Workspace:
    target: Path
    folder: Path
    keep: bool = False
    """Whether the folder holds work to resume."""

    @property
    def draft(self) -> Path:
        return self.folder / "drafts" / f"draft{self.target.suffix.lower()}"

    def publish(self, overwrite: bool) -> None:
        place = {".gpkg": place_layer, ".shp": place_shapefile}.get(self.draft.suffix, put_in_place)
        with rescuing(self.draft, self.target):
            place(self.draft, self.target, overwrite)
        if self.draft.suffix in SUFFIXES["mask"]:
            for sidecar in (".aux.xml", ".ovr"):  # the statistics and overviews of the file replaced
                Path(f"{self.target}{sidecar}").unlink(missing_ok=True)


def checked_targets(request: Request) -> dict[str, Path]:
    """The output, mask and preview that were asked for, if they can be written."""
    asked = {"mask": request.mask, "preview": request.preview, "output": request.output}
    targets = {role: resolved(path) for role, path in asked.items() if path is not None}
    for role, target in targets.items():
        if role in SUFFIXES and target.suffix.lower() not in SUFFIXES[role]:
            raise InputError(f"{target}: is not a name for the {role}. End it in {SUFFIXES[role][0]}.")
    if output := targets.get("output"):
        for role, layer in (("boxes", request.boxes), ("points", request.points), ("area", request.area)):
            if isinstance(layer, str | os.PathLike) and _would_replace(output, os.fspath(layer)):
                raise InputError(
                    f"{output}: holds this job's {role}, which writing would replace. Choose another output."
                )
    return targets


def check_free(targets: dict[str, Path], sources: Iterable[str], overwrite: bool) -> None:
    """Refuse a target that is among the files of the `sources`, or that cannot be written."""
    existing = [target for role, target in targets.items() if target.exists() and target.suffix.lower() != ".gpkg"]
    for source in sources:
        for target in existing:
            if _same_file(target, source):
                raise InputError(f"{target}: is one of this job's sources. Choose another name or folder for it.")
    for role, target in targets.items():
        (check_output if role == "output" else check_file)(target, overwrite)


def _same_file(target: Path, other: str) -> bool:
    with suppress(OSError):
        return target.samefile(Path(other).expanduser())
    return False


def _would_replace(output: Path, layer: str) -> bool:
    """Another layer of the same GeoPackage is safe."""
    file, *settings = layer.partition("|subset=")[0].split("|")
    if not _same_file(output, file):
        return False
    if output.suffix.lower() != ".gpkg":
        return True
    if names := [setting.partition("=")[2] for setting in settings if setting.startswith("layername=")]:
        return names[0].lower() == LAYER
    with suppress(DataSourceError):
        return LAYER in (name.lower() for name, _ in pyogrio.list_layers(output))
    return False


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
