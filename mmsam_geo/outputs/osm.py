"""OpenStreetMap's XML, to review in JOSM. Buildings that share a wall share its nodes."""

import json
import re
import shutil
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, TextIO
from xml.sax.saxutils import quoteattr  # nosec B406

import geopandas as gpd
import numpy as np
import shapely

from mmsam_geo.outputs.staging import Staged
from mmsam_geo.prompts.layers import footprints, projected
from mmsam_geo.sources.crs import LONLAT

PRECISION = 10**7
"""OpenStreetMap stores degrees to seven decimals, about a centimetre."""
MAX_NODES, MAX_TEXT = 2000, 255
"""Its limits for a way, and for a tag's key or value."""
NOT_TAGS = {
    *("fid", "score", "area_m2", "sensors", "seen_by", "model", "old_iou"),
    *("ground_m", "roof_low_m", "height_m", "roof_top_m"),
}
"""Columns that describe the measurement, and do not belong on the map."""

Tags = dict[str, str]


def write_osm(staged: Staged, draft: Path, metadata: Mapping[str, str]) -> None:
    """All objects are new, with negative ids. Rows without geometry are left out."""
    later = [draft.with_name(name) for name in ("ways", "relations")]  # the format wants them after all the nodes
    with (
        draft.open("w", encoding="utf-8") as nodes,
        later[0].open("w+", encoding="utf-8") as ways,
        later[1].open("w+", encoding="utf-8") as relations,
    ):
        # JOSM then asks before an upload. The provenance is a comment, so that no local path is ever uploaded.
        nodes.write(
            '<?xml version="1.0" encoding="UTF-8"?>\n<osm version="0.6" generator="mmsam-geo" upload="false">\n'
        )
        if metadata:
            text = json.dumps(dict(metadata)).replace("--", "-\\u002d")
            nodes.write(f"<!-- {text} -->\n")
        writer = _Writer(nodes, ways, relations)
        for rows in staged.batches():
            areas = footprints(rows.shapes)
            shapes = gpd.GeoSeries(np.where(shapely.is_missing(areas), rows.shapes, areas), crs=staged.crs)
            for attributes, shape in zip(rows.attributes, projected(shapes, LONLAT, "The result"), strict=True):
                if shape:
                    writer.add(shape, _tags(attributes, is_building=shape.area > 0))
        for file in (ways, relations):
            file.seek(0)
            shutil.copyfileobj(file, nodes)
        nodes.write("</osm>\n")


def _tags(attributes: Mapping[str, Any], is_building: bool) -> Tags:
    """The user's own tags win. OpenStreetMap's `height` is that of the roof's top."""
    tags = {"building": "yes"} if is_building else {}
    if top := attributes.get("roof_top_m"):
        tags["height"] = f"{top:g}"
    for name, value in attributes.items():
        if name not in NOT_TAGS and value not in (None, ""):
            tags[name] = ("yes" if value else "no") if isinstance(value, bool) else str(value)
    return tags


class _Writer:
    def __init__(self, nodes: TextIO, ways: TextIO, relations: TextIO) -> None:
        self._nodes, self._ways, self._relations = nodes, ways, relations
        self._ids = count(-1, -1)
        self._corners: dict[tuple[int, int], int] = {}

    def add(self, shape: shapely.Geometry, tags: Tags) -> None:
        parts = shapely.get_parts(shapely.get_parts(shape))
        if not shape.area:
            for part in parts:
                if part.geom_type == "Point":
                    self._node(*self._rounded(part)[0], tags)
                else:
                    for piece in self._pieces(part):
                        self._way(piece, tags)
            return
        rings = [
            ("inner" if number else "outer", piece)
            for part in parts
            for number, ring in enumerate(shapely.get_rings(part))
            for piece in self._pieces(ring)
        ]
        if len(rings) == 1:
            self._way(rings[0][1], tags)
        elif rings:  # a courtyard, several parts, or a ring too long for one way
            members = "".join(f'<member type="way" ref="{self._way(ring, {})}" role="{role}"/>' for role, ring in rings)
            text = members + _as_xml(tags | {"type": "multipolygon"})
            self._relations.write(f'<relation id="{next(self._ids)}">{text}</relation>\n')

    def _pieces(self, line: shapely.Geometry) -> list[list[int]]:
        """The line's nodes, as one or more ways. A line that rounding has shrunk to nothing has none."""
        corners = self._rounded(line)
        corners = [corner for corner, last in zip(corners, [None, *corners], strict=False) if corner != last]
        if len(corners) < (4 if line.is_closed else 2):
            return []
        for corner in corners:
            if corner not in self._corners:
                self._corners[corner] = self._node(*corner, {})
        nodes = [self._corners[corner] for corner in corners]
        return [nodes[start : start + MAX_NODES] for start in range(0, len(nodes) - 1, MAX_NODES - 1)]

    def _rounded(self, shape: shapely.Geometry) -> list[tuple[int, int]]:
        return [(x, y) for x, y in np.rint(shapely.get_coordinates(shape) * PRECISION).astype(np.int64).tolist()]

    def _node(self, x: int, y: int, tags: Tags) -> int:
        number, place = next(self._ids), f'lat="{y / PRECISION:.7f}" lon="{x / PRECISION:.7f}"'
        self._nodes.write(f'<node id="{number}" {place}>{_as_xml(tags)}</node>\n')
        return number

    def _way(self, nodes: list[int], tags: Tags) -> int:
        number, references = next(self._ids), "".join(f'<nd ref="{node}"/>' for node in nodes)
        self._ways.write(f'<way id="{number}">{references}{_as_xml(tags)}</way>\n')
        return number


def _as_xml(tags: Tags) -> str:
    def quoted(text: str) -> str:
        return quoteattr(re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", text)[:MAX_TEXT])  # XML forbids them

    return "".join(f"<tag k={quoted(key)} v={quoted(value)}/>" for key, value in tags.items())
