"""Every sensor on one metric grid, co-registered and normalised."""

from mmsam_geo.scene.dates import DateLike
from mmsam_geo.scene.scene import Scene
from mmsam_geo.sources.sensors import SourceLike

__all__ = ["DateLike", "Scene", "SourceLike"]
