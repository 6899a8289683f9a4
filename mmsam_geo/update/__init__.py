"""Change detection: an old layer of footprints against new data."""

from mmsam_geo.update.changes import CHANGES
from mmsam_geo.update.job import update_footprints

__all__ = ["CHANGES", "update_footprints"]
