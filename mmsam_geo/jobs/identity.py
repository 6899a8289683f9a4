"""What identifies a job: its key, which changes whenever a block could give another result, and its provenance."""

import hashlib
import pickle  # nosec B403
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from functools import cache
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import shapely
from numpy.typing import NDArray

from mmsam_geo.cache import digest
from mmsam_geo.inference.placing import ShapedPrompt
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.jobs.blocks import ReadFailure
from mmsam_geo.jobs.plan import Plan
from mmsam_geo.jobs.request import Request
from mmsam_geo.outputs.provenance import provenance
from mmsam_geo.sources.sensors import input_stamp

PACKAGE = Path(__file__).parent.parent


@cache
def source_version() -> str:
    return digest(*(hashlib.sha256(path.read_bytes()).digest() for path in sorted(PACKAGE.rglob("*.py"))))


def job_key(
    request: Request,
    files: Mapping[str, list[str]],
    predictor: Predictor,
    plan: Plan,
    failures: Sequence[ReadFailure],
) -> str | None:
    """None if the job cannot be told from one with other inputs. `failures` are those met in opening the scene."""
    if files.keys() != request.sources.keys() or (stamp := input_stamp(files)) is None:
        return None
    inputs = [(key, len(locations)) for key, locations in files.items()], stamp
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
