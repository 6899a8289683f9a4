"""CityJSON 2.0 at LoD1: each footprint as a block, from the ground to the median height of its roof."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS

from mmsam_geo.outputs.staging import Staged
from mmsam_geo.prompts.layers import footprints, metric_crs, projected
from mmsam_geo.sources.crs import metres_per_unit, stated_crs

logger = logging.getLogger(__name__)

SCALE = 0.001
"""Vertices are stored as whole numbers of this length."""
SURFACES = [{"type": kind} for kind in ("GroundSurface", "RoofSurface", "WallSurface")]


def write_cityjson(staged: Staged, draft: Path, metadata: Mapping[str, str]) -> None:
    """Where the layer gives no elevation of the ground at all, the blocks stand at 0."""
    crs = _crs_for(staged)
    vertices, unit = _Vertices(), crs.axis_info[0].unit_conversion_factor
    on_ground, unplaced = staged.any_filled("ground_m"), 0
    with draft.open("w", encoding="utf-8") as file:
        file.write('{"type":"CityJSON","version":"2.0","CityObjects":{')
        separator = "\n"
        for rows in staged.batches():
            shapes = projected(gpd.GeoSeries(footprints(rows.shapes), crs=staged.crs), crs, "The result").to_numpy()
            for number, attributes, shape in zip(rows.numbers, rows.attributes, _snapped(shapes), strict=True):
                ground, height = attributes.get("ground_m") if on_ground else 0, attributes.get("height_m") or 0
                solids = []
                if shape and ground is None:
                    unplaced += 1
                elif shape and ground is not None:
                    solids = [_block(part, ground / unit, height / unit, vertices) for part in shapely.get_parts(shape)]
                for name, item in _objects(f"building-{number}", attributes, solids):
                    file.write(f"{separator}{_json(name)}:{_json(item)}")
                    separator = ",\n"
        described: dict[str, Any] = {}
        if code := crs.to_epsg():
            described["referenceSystem"] = f"https://www.opengis.net/def/crs/EPSG/0/{code}"
        rest = vertices.members(described) | ({"provenance": dict(metadata)} if metadata else {})
        file.write(f"\n}},{_json(rest)[1:]}\n")
    if unplaced:
        logger.warning("Buildings outside the heights have no geometry in CityJSON: %d of them.", unplaced)


def _crs_for(staged: Staged) -> CRS:
    """The layer's own, unless CityJSON cannot name it, or its lengths are not those on the ground."""
    crs = (staged.crs or CRS(4326)).to_2d()
    if staged.extent is None or not (crs.is_projected or crs.is_geographic):
        return crs
    if crs.is_projected and crs.to_epsg():
        unit = metres_per_unit(stated_crs(crs), *staged.extent.centroid.coords[0])
        if unit == crs.axis_info[0].unit_conversion_factor:
            return crs
    return metric_crs(gpd.GeoSeries([staged.extent], crs=crs))


def _snapped(shapes: np.ndarray) -> np.ndarray:
    """Still valid when their vertices are rounded, with outer rings anticlockwise and holes clockwise."""
    return shapely.orient_polygons(shapely.set_precision(shapes, SCALE))


def _objects(name: str, attributes: dict[str, Any], solids: list[dict[str, Any]]) -> Iterator[tuple[str, object]]:
    """A building may have only one solid, so one in several pieces has a part for each."""
    building = {"type": "Building", "attributes": attributes}
    if len(solids) < 2:
        yield name, building | {"geometry": solids}
        return
    parts = [f"{name}-{number}" for number in range(1, len(solids) + 1)]
    yield name, building | {"children": parts}
    for part, solid in zip(parts, solids, strict=True):
        yield part, {"type": "BuildingPart", "parents": [name], "geometry": [solid]}


def _block(polygon: shapely.Polygon, ground: float, height: float, vertices: "_Vertices") -> dict[str, Any]:
    """Every face runs anticlockwise as seen from outside. With no height, it is the flat footprint, LoD0."""
    rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(polygon)]
    lower = [vertices.numbers(ring, ground) for ring in rings]
    if height <= 0:
        return {"type": "MultiSurface", "lod": "0", "boundaries": [lower]}
    upper = [vertices.numbers(ring, ground + height) for ring in rings]
    walls = [
        [[low[corner - 1], low[corner], high[corner], high[corner - 1]]]
        for low, high in zip(lower, upper, strict=True)
        for corner in range(len(low))
    ]
    return {
        "type": "Solid",
        "lod": "1",
        "boundaries": [[[ring[::-1] for ring in lower], upper, *walls]],
        "semantics": {"surfaces": SURFACES, "values": [[0, 1] + [2] * len(walls)]},
    }


class _Vertices:
    """The file's one list of vertices, in which buildings that meet share theirs."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._origin: np.ndarray | None = None

    def numbers(self, ring: np.ndarray, z: float) -> list[int]:
        if self._origin is None:
            self._origin = ring[0].round()
        level, known = round(z / SCALE), self._numbers
        corners = np.rint((ring - self._origin) / SCALE).astype(np.int64).tolist()
        return [known.setdefault((x, y, level), len(known)) for x, y in corners]

    def members(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """The rest of the file."""
        origin, points = [0, 0, 0] if self._origin is None else [*self._origin.tolist(), 0], list(self._numbers)
        if points:
            corners = np.array([np.min(points, 0), np.max(points, 0)]) * SCALE + origin
            metadata = metadata | {"geographicalExtent": corners.round(3).ravel().tolist()}
        return {"metadata": metadata, "transform": {"scale": [SCALE] * 3, "translate": origin}, "vertices": points}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
