"""Building footprints from remote-sensing data, with SAM and sensor fusion."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmsam_geo.errors import InputError
from mmsam_geo.extras import require

if TYPE_CHECKING:
    from mmsam_geo.batch import IncompleteError, segment_tiles
    from mmsam_geo.heights import measure_heights
    from mmsam_geo.inference.buildings import Building
    from mmsam_geo.scene import Scene
    from mmsam_geo.segmenter import Segmenter
    from mmsam_geo.teach import train
    from mmsam_geo.update import update_footprints

__all__ = [
    "Building",
    "IncompleteError",
    "InputError",
    "Scene",
    "Segmenter",
    "measure_heights",
    "segment_tiles",
    "train",
    "update_footprints",
]

_HOMES = {
    "segment_tiles": "batch",
    "IncompleteError": "batch",
    "measure_heights": "heights",
    "Scene": "scene",
    "Building": "inference.buildings",
    "Segmenter": "segmenter",
    "train": "teach",
    "update_footprints": "update",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that importing the package is instant."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "train":
        require("train", "Training")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
