"""Moved to `source`."""

from mmsam_geo.sources.source import sample_values

__all__ = ["sample_values"]
