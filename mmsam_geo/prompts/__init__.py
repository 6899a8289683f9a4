"""Boxes, points and polygons, from any vector file, table or geometry."""

from mmsam_geo.prompts.layers import Layer, LayerLike, read_layer, read_polygons
from mmsam_geo.prompts.prompts import Prompts, read_prompts
from mmsam_geo.prompts.schema import Schema

__all__ = ["Layer", "LayerLike", "Prompts", "Schema", "read_layer", "read_polygons", "read_prompts"]
