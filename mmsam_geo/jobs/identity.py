"""The key of a job: it changes whenever a block could give another result."""

import hashlib
import os
import pickle  # nosec B403
import re
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, astuple
from functools import cache
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from xml.etree import ElementTree  # nosec B405

import numpy as np
import pyproj
import rasterio
import shapely
from numpy.typing import NDArray

from mmsam_geo.cache import digest, file_stamp
from mmsam_geo.errors import InputError
from mmsam_geo.inference.placing import ShapedPrompt
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.jobs.blocks import ReadFailure
from mmsam_geo.jobs.plan import Plan
from mmsam_geo.jobs.request import Request
from mmsam_geo.outputs.provenance import provenance
from mmsam_geo.scene import SourceLike
from mmsam_geo.sources.paths import ENVI_SUFFIXES, POINT_SUFFIXES, RASTER_SUFFIXES, is_url
from mmsam_geo.sources.sensors import files_of

PACKAGE = Path(__file__).parent.parent
SIDECARS = ("aux.xml", "aux", "ovr", "msk", "hdr", "prj", "wld", "tab", "ige", "rrd")
WORLD_FILES = ("tfw", "tifw", "tiffw", "jgw", "jpgw", "jpegw", "pgw", "pngw", "j2w", "jp2w", "wpw", "blw", "bpw")
SELF_CONTAINED = RASTER_SUFFIXES | POINT_SUFFIXES | {*ENVI_SUFFIXES, ".nc", ".h5", ".gpkg"}
"""Formats whose pixels are in the file and its sidecars. Any other may refer to data elsewhere."""
_MEMBER_TAGS = ("sourcefilename", "sourcedataset")
_NOT_A_PATH = re.compile(r"/vsi|\w\w+:")


class _Unknowable(Exception):
    """An input could change without a sign."""


@cache
def source_version() -> str:
    return digest(*(hashlib.sha256(path.read_bytes()).digest() for path in sorted(PACKAGE.rglob("*.py"))))


def input_files(sources: Mapping[str, SourceLike]) -> dict[str, list[str]]:
    """By source, its files and URLs, with those that its VRTs refer to. Arrays are left out."""
    return {
        key: list(_with_members(files_of(key, data), set()))
        for key, data in sources.items()
        if isinstance(data, str | os.PathLike | Sequence)
    }


def job_key(
    request: Request,
    files: Mapping[str, list[str]],
    predictor: Predictor,
    plan: Plan,
    failures: Sequence[ReadFailure],
) -> str | None:
    """None if the job cannot be told from one with other inputs. `failures` are those met in opening the scene."""
    if files.keys() != request.sources.keys():
        return None
    try:
        inputs = [(key, _stamps(locations)) for key, locations in files.items()]
    except (_Unknowable, OSError, ValueError):
        return None
    options = request.scene_options
    bands = {key: list(numbers) for key, numbers in (options.get("bands") or {}).items()}
    settings = (
        str(options.get("crs")),
        options.get("align", True),
        bands,
        options.get("units"),
        request.shaping,
        bool(request.scheduler),
    )
    used = list(predictor.sensors), predictor.co_registered, predictor.scene.anchor, predictor.scene.dates
    grids = [(tuple(grid.affine), grid.shape.yx, str(grid.crs)) for grid in (predictor.scene.grid, predictor.grid)]
    damaged = [failure.file for failure in failures]
    code = source_version(), rasterio.__gdal_version__, pyproj.proj_version_str, shapely.geos_version
    return digest(code, predictor.runtime.fingerprint, inputs, damaged, settings, used, grids, _work(plan))


def job_metadata(request: Request, predictor: Predictor, plan: Plan) -> dict[str, str]:
    """What made a result, for its file's metadata."""
    scene, spec = predictor.scene, predictor.spec
    options = {
        **request.scene_options,
        "resolution": scene.resolution,
        "quality": predictor.quality,
        **asdict(request.shaping),
        **(asdict(request.limits) if plan.rows is None else {}),
        **{role: getattr(request, role) for role in ("boxes", "points", "area", "split_by")},
    }
    model = {"MMSAM_GEO_MODEL": spec.name, "MMSAM_GEO_MODEL_HASH": spec.fingerprint()}
    return provenance(request.sources, options, scene, _places(predictor, plan)) | model


def _places(predictor: Predictor, plan: Plan) -> NDArray[np.object_]:
    """The middle of each tile."""
    tiles = (block.tile for block in plan.blocks)
    pixels = np.reshape([np.add((tile.x, tile.y), tile.size * tile.scale / 2) for tile in tiles], (-1, 2))
    return shapely.points(np.column_stack(predictor.grid.affine @ tuple(pixels.T)))


def _work(plan: Plan) -> str:
    work = hashlib.sha256(pickle.dumps(plan.task))
    for block in plan.blocks:
        work.update(pickle.dumps((astuple(block.tile), block.payload)))
        for row, prompt in (block.prompts or {}).items():
            box = None if prompt.box is None else prompt.box.tolist()
            shape = prompt.shape.wkb if isinstance(prompt, ShapedPrompt) else None
            work.update(repr((row, box, prompt.clicks.tolist(), shape)).encode())
    return work.hexdigest()


def _with_members(locations: Sequence[str], seen: set[str]) -> Iterator[str]:
    for location in locations:
        name = location if is_url(location) or _NOT_A_PATH.match(location) else os.path.abspath(location)  # noqa: PTH100
        if name not in seen:
            seen.add(name)
            yield name
            if name.lower().endswith(".vrt") and not is_url(name):
                yield from _with_members(_members(Path(name)), seen)


def _members(vrt: Path) -> list[str]:
    """GDAL's own list leaves out the members that it cannot find, and asks the server about each remote one."""
    try:
        elements = [element for element in ElementTree.parse(vrt).iter() if element.tag.lower() in _MEMBER_TAGS]  # nosec B314
    except (OSError, ElementTree.ParseError):
        return ["unreadable:"]
    members = []
    for element in elements:
        name = (element.text or "").strip().removeprefix("/vsicurl/")
        relative = "1" in (value for key, value in element.attrib.items() if key.lower() == "relativetovrt")
        members.append(str(vrt.resolve().parent / name) if relative and not _NOT_A_PATH.match(name) else name)
    return members


def _stamps(locations: Sequence[str]) -> str:
    with ThreadPoolExecutor(8) as pool:
        remote = list(pool.map(_remote_stamp, filter(is_url, locations)))
    listing = cache(lambda folder: {file.name.lower(): file for file in folder.iterdir()})
    local = []
    for path in (Path(location) for location in locations if not is_url(location)):
        if _NOT_A_PATH.match(str(path)) or path.suffix.lower() not in SELF_CONTAINED or path.is_dir():
            raise _Unknowable
        names = (f"{stem}.{end}".lower() for stem in (path.name, path.stem) for end in (*SIDECARS, *WORLD_FILES))
        beside = listing(path.parent)
        files = path, *(beside[name] for name in names if name in beside)
        local.append(digest(*(file_stamp(file, exact=True) for file in files)))
    return digest(locations, local, remote)


def _remote_stamp(url: str) -> tuple[str | None, ...]:
    request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})  # a signed address may not allow HEAD
    try:
        with urllib.request.urlopen(request, timeout=30) as response:  # nosec B310
            tag, modified, span = (response.headers[name] for name in ("ETag", "Last-Modified", "Content-Range"))
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code in (403, 404, 410):
            return ()
        # Carrying on without the stamp would discard the saved work of an unfinished job.
        raise InputError(
            f"{url.partition('?')[0]}: the server did not answer ({error}). Run the command again."
        ) from error
    if not (tag or modified) or url.partition("?")[0].lower().endswith(".vrt"):
        raise _Unknowable
    return tag, modified, span
