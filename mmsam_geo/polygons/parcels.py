"""Footprints split along parcels or lines, which are often a metre or two off the roofs."""

from collections.abc import Sequence

import numpy as np
import shapely

from mmsam_geo.polygons.overlaps import share_vertices
from mmsam_geo.polygons.trace import NOISE, Shape, offset, repaired
from mmsam_geo.polygons.walls import Shapes, as_pairs

NO_PARCEL = -1
MIN_HOUSE = 3.0
"""In metres. A narrower piece is no house, but a line that is off. Lines are drawn on by as much at their ends."""
MIN_TAIL = 1.5
"""In metres. A narrower strip along another piece goes to that piece."""
MIN_JOG = 0.8
"""In metres: the root of the least area that a bend in a cut encloses. Parcels that do not quite meet leave less."""
HAIR = 5 * NOISE
MIN_SHARE = 0.25
"""A piece stands on the parcel that holds most of it, if that is at least this share."""


def split(shapes: Sequence[Shape], cutters: shapely.STRtree) -> list[tuple[int, int, Shape]]:
    """Split footprints into houses. The pieces of each fill it exactly, and share their vertices.

    Args:
        shapes: Valid footprints, in metres.
        cutters: Valid polygons (parcels) or lines, in the same CRS.

    Returns:
        For each piece, the index of its footprint, the index of its parcel or `NO_PARCEL`, and its shape. Every
        footprint, and every None, gives at least one.
    """
    rows: list[tuple[int, int, Shape]] = []
    for index, shape in enumerate(shapes):
        if not shape:
            rows.append((index, NO_PARCEL, shape))
            continue
        near = np.sort(cutters.query(shape, "intersects"))
        local = shapely.intersection(cutters.geometries[near], offset(shape.envelope, 2 * MIN_HOUSE))
        for piece in _pieces(shape, local):
            shares = np.append(MIN_SHARE, shapely.area(shapely.intersection(local, piece)) / piece.area).round(6)
            rows.append((index, int(np.append(NO_PARCEL, near)[shares.argmax()]), piece))
    drawn = np.array([shape for _, _, shape in rows if shape], object)
    if len(rows) == len(shapes):
        return rows
    noded = iter(share_vertices(drawn))
    return [(index, parcel, shape and next(noded)) for index, parcel, shape in rows]


def _pieces(shape: shapely.MultiPolygon, cutters: Shapes) -> list[shapely.MultiPolygon]:
    """Faces wide enough for a house are the cores, and each takes the slivers in front of it and behind it."""
    parts = shapely.get_parts(cutters)
    kinds = shapely.get_dimensions(parts)
    borders, lines = shapely.get_rings(parts[kinds == 2]), parts[kinds == 1]
    if not shapely.intersects(np.append(borders, lines), shape.convex_hull).any():
        return [shape]
    faces = _faces(shape, [*borders, *lines, *_extensions(lines, ends_only=True)])
    cores = faces[~shapely.is_empty(shapely.buffer(faces, -MIN_HOUSE / 2))]
    if len(cores) < 2:
        return [shape]
    cells = _faces(shape, [*borders, *lines, *_extensions(np.append(borders, lines), ends_only=False)])
    cores = cores[np.lexsort(shapely.get_coordinates(shapely.centroid(cores)).T[::-1])]
    labels = np.full(len(cells), -1)
    core, cell = shapely.STRtree(shapely.point_on_surface(cells)).query(cores, "contains")
    labels[cell] = core
    while len(free := np.flatnonzero(labels < 0)):
        taken = np.flatnonzero(labels >= 0)
        one, other = shapely.STRtree(cells[taken]).query_nearest(cells[free])
        one, other = free[one], taken[other]
        common = shapely.length(shapely.intersection(cells[one], cells[other]))
        sure = np.flatnonzero(common >= common.max() / 2)
        sure = sure[np.argsort(common[sure], kind="stable")]
        labels[one[sure]] = labels[other[sure]]
    pieces = _without_tails([shapely.coverage_union_all(cells[labels == label]) for label in np.unique(labels)])
    # Lines that all but coincide leave hairlines, both spikes and slits.
    pieces = [offset(offset(offset(piece, HAIR), -2 * HAIR), HAIR).simplify(HAIR) for piece in pieces]
    snapped = np.array([_polygons(repaired(shapely.snap(piece, shape, HAIR))) for piece in pieces])
    noded = share_vertices(snapped[~shapely.is_empty(snapped)])
    return [_polygons(piece) for piece in shapely.coverage_simplify(noded, MIN_JOG, simplify_boundary=False)]


def _faces(shape: shapely.MultiPolygon, lines: list[shapely.Geometry]) -> Shapes:
    faces = shapely.get_parts(shapely.polygonize([shapely.union_all([shape.boundary, *lines], grid_size=NOISE)]))
    return faces[shapely.contains(shape, shapely.point_on_surface(faces))]


def _extensions(lines: Shapes, ends_only: bool) -> list[shapely.LineString]:
    """Each line's first and last segments, or all its longer ones too, drawn on straight."""
    extensions = []
    for line in shapely.simplify(lines, NOISE):
        points = shapely.get_coordinates(line).view(np.complex128)[:, 0]
        for way in (points, points[::-1]):
            runs = np.diff(way)
            wanted = (np.abs(runs) > MIN_TAIL) & (not ends_only)
            wanted[-1] |= bool(runs[-1]) and not line.is_closed
            starts, runs = way[1:][wanted], runs[wanted]
            ends = starts + MIN_HOUSE * runs / np.abs(runs)
            extensions += shapely.linestrings(as_pairs(np.column_stack([starts, ends])).reshape(-1, 2, 2)).tolist()
    return extensions


def _without_tails(pieces: list[shapely.Geometry]) -> list[shapely.Geometry]:
    """Where a line runs just inside the wall of a wing, the strip that it cuts off goes back to the wing."""
    for index in range(len(pieces)):
        body = offset(offset(pieces[index], -MIN_TAIL / 2), MIN_TAIL / 2 + 3 * NOISE)
        for tail in shapely.get_parts(shapely.difference(pieces[index], body, grid_size=NOISE)):
            if tail.area > 100 * NOISE:
                rim = offset(tail, 2 * NOISE)
                common = shapely.length(shapely.intersection(shapely.boundary(pieces), rim))
                common[index] = 0
                if common.max() > 0.3 * tail.length:
                    taker = int(common.argmax())
                    both = shapely.union(pieces[index], pieces[taker], grid_size=NOISE)
                    pieces[index] = _polygons(shapely.difference(pieces[index], rim, grid_size=NOISE))
                    pieces[taker] = _polygons(shapely.difference(both, pieces[index], grid_size=NOISE))
    return pieces


def _polygons(shape: shapely.Geometry) -> shapely.MultiPolygon:
    """Without the lines and specks that an overlay leaves."""
    return shapely.MultiPolygon(
        [part for part in shapely.get_parts(shapely.get_parts(shape)) if part.area > 100 * NOISE]
    )
