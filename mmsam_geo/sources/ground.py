"""Moved to `crs`."""

from mmsam_geo.sources.crs import LONLAT, crs_name, extent_text, ground_steps, metres_per_unit, project, stated_crs

__all__ = ["LONLAT", "crs_name", "extent_text", "ground_steps", "metres_per_unit", "project", "stated_crs"]
