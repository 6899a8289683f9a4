"""Boxes, points and polygons, from any vector file, table or geometry."""

from mmsam_geo.prompts.layers import LayerLike, read_polygons
from mmsam_geo.prompts.prompts import Prompts, read_prompts

__all__ = ["LayerLike", "Prompts", "read_polygons", "read_prompts"]
