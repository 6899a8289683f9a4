"""What made an output, for its metadata."""

import datetime
import json
import os
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
import odc.geo
import pyproj
from numpy.typing import NDArray

from mmsam_geo.scene import Scene
from mmsam_geo.sources.remote import redacted


def provenance(
    sources: Mapping[str, object],
    options: Mapping[str, object],
    scene: Scene | None = None,
    places: NDArray[np.object_] | None = None,
) -> dict[str, str]:
    """Lists and mappings are JSON, URLs have no logins or queries, and data in memory is named by its type.

    Options that are None or empty are left out. The `scene` adds its dates, and its shifts at the `places`.
    """
    given = {name: named for name, value in options.items() if (named := _named(value)) not in (None, {})}
    members = {"SOURCES": _named(sources), "OPTIONS": given}
    if scene:
        members["ALIGNMENT"] = scene.provenance(places)
    texts = {f"MMSAM_GEO_{name}": json.dumps(value, ensure_ascii=False) for name, value in members.items()}
    return {"MMSAM_GEO_VERSION": version("mmsam-geo"), **texts}


def _named(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | os.PathLike | datetime.date | pyproj.CRS | odc.geo.CRS):
        return redacted(os.fspath(value) if isinstance(value, os.PathLike) else str(value))
    if isinstance(value, Mapping):
        return {str(name): _named(item) for name, item in value.items()}
    if isinstance(value, list | tuple) and all(isinstance(item, str | os.PathLike | int) for item in value):
        return [_named(item) for item in value]
    return value.item() if isinstance(value, np.number) else f"({type(value).__name__})"
