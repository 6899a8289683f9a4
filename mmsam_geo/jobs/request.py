"""What a job is asked to do."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mmsam_geo.inference.buildings import Limits
from mmsam_geo.inference.shaping import Shaping
from mmsam_geo.prompts import LayerLike
from mmsam_geo.scene import DateLike, SourceLike

PathLike = str | os.PathLike[str]


class SceneOptions(NamedTuple):
    """The keywords that a job's function hands on to `Scene.open`."""

    crs: object
    resolution: float | None
    bands: Mapping[str, Sequence[int]] | None
    units: Mapping[str, str] | None
    dates: Mapping[str, DateLike] | None
    align: bool
    align_to: str | None


@dataclass(frozen=True)
class Request:
    """The arguments of `segment_tiles`."""

    sources: Mapping[str, SourceLike]
    boxes: LayerLike | None = None
    output: PathLike | None = None
    points: LayerLike | None = None
    area: LayerLike | None = None
    model: PathLike | None = None
    quality: str = "fast"
    raw_outlines: bool = False
    corners: str = "auto"
    split_by: LayerLike | None = None
    limits: Limits = field(default_factory=Limits)
    mask: PathLike | None = None
    preview: PathLike | None = None
    scheduler: str | None = None
    overwrite: bool = False
    scene_options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `Scene.open`."""
    warn_of_empty_rows: bool = True

    @property
    def shaping(self) -> Shaping:
        return Shaping(self.raw_outlines, self.corners)
