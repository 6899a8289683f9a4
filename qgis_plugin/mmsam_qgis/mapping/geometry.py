"""Plane geometry, and reprojection with the project's datum transformations, so that outlines land on what is seen."""

from __future__ import annotations

import math
from collections.abc import Callable

from qgis.core import (
    Qgis,
    QgsCoordinateTransform,
    QgsCsException,
    QgsDistanceArea,
    QgsGeometry,
    QgsPointXY,
    QgsProject,
    QgsRectangle,
    QgsUnitTypes,
    QgsVector,
    QgsVectorLayer,
)
from qgis.core import QgsCoordinateReferenceSystem as Crs

from ..messages import OUTSIDE_CRS, UserError

MAX_SKEW_DEGREES = 8  # A line drawn this close to a wall's direction was meant to follow it.


def geometry_in(geometry: QgsGeometry, source: Crs, target: Crs) -> QgsGeometry:
    moved = QgsGeometry(geometry)
    moved.transform(QgsCoordinateTransform(source, target, QgsProject.instance()))
    return moved


def point_in(point: QgsPointXY, source: Crs, target: Crs) -> QgsPointXY:
    return QgsCoordinateTransform(source, target, QgsProject.instance()).transform(point)


def bounds_in(bounds: QgsRectangle, source: Crs, target: Crs) -> QgsRectangle:
    return QgsCoordinateTransform(source, target, QgsProject.instance()).transformBoundingBox(bounds)


def footprints(layer: QgsVectorLayer | None, bounds: QgsRectangle, crs: Crs) -> dict[int, QgsGeometry]:
    """The layer's polygons that may meet `bounds`, by feature id: valid, flat, without curves, and in `crs`."""
    if layer is None:
        return {}
    found = layer.getFeatures(bounds_in(bounds, crs, layer.crs()))
    shapes = {feature.id(): polygons(geometry_in(feature.geometry(), layer.crs(), crs)) for feature in found}
    return {key: shape for key, shape in shapes.items() if not shape.isEmpty()}


def polygons(geometry: QgsGeometry) -> QgsGeometry:
    """The geometry as a valid, flat MultiPolygon, or an empty geometry if it has no area."""
    flat = QgsGeometry(geometry)
    if flat.isEmpty():
        return QgsGeometry()
    flat.convertToStraightSegment()
    flat.get().dropZValue()
    flat.get().dropMValue()
    flat = flat.makeValid()
    flat.convertGeometryCollectionToSubclass(Qgis.GeometryType.Polygon)
    flat.convertToMultiType()
    return flat if flat.area() > 0 else QgsGeometry()


def iou(one: QgsGeometry, other: QgsGeometry) -> float:
    shared = max(one.intersection(other).area(), 0)
    return shared / (one.area() + other.area() - shared) if shared else 0


def with_vertices_moved(shape: QgsGeometry, move: Callable[[QgsPointXY], QgsPointXY]) -> QgsGeometry:
    """A MultiPolygon with each vertex moved, less those that come to coincide."""
    rings = [[[move(point) for point in ring] for ring in part] for part in shape.asMultiPolygon()]
    moved = QgsGeometry.fromMultiPolygonXY(rings)
    moved.removeDuplicateNodes()
    return polygons(moved)


def turned_box(start: QgsPointXY, end: QgsPointXY, radians: float) -> QgsGeometry:
    """The rectangle with these opposite corners, and a side at this angle to the x axis."""
    along = QgsVector(math.cos(radians), math.sin(radians))
    side = along * ((end - start) * along)
    return QgsGeometry.fromPolygonXY([[start, start + side, end, end - side]])


def squared(line: QgsGeometry, shape: QgsGeometry) -> QgsGeometry:
    """The line, turned about its middle to lie along or across the shape's longest wall if it nearly does."""
    walls = [(a, b) for part in shape.asMultiPolygon() for a, b in zip(part[0], part[0][1:])]
    a, b = max(walls, key=lambda wall: wall[0].distance(wall[1]))
    start, end = line.asPolyline()
    skew = (a.azimuth(b) - start.azimuth(end) + 45) % 90 - 45
    turned = QgsGeometry(line)
    if abs(skew) < MAX_SKEW_DEGREES:
        turned.rotate(skew, line.centroid().asPoint())
    return turned


def split(shape: QgsGeometry, line: QgsGeometry) -> list[QgsGeometry]:
    """The pieces, or the shape alone if the line does not cross it."""
    first = QgsGeometry(shape)
    result, others, _ = first.splitGeometry(line.asPolyline(), False)
    return (
        [polygons(piece) for piece in (first, *others)] if result == Qgis.GeometryOperationResult.Success else [shape]
    )


def metres_per_unit(crs: Crs, at: QgsPointXY) -> float:
    """Measured northwards, where a degree is longest."""
    if not crs.ellipsoidAcronym():  # A site grid.
        return QgsUnitTypes.fromUnitToUnitFactor(crs.mapUnits(), Qgis.DistanceUnit.Meters)
    ruler = QgsDistanceArea()
    ruler.setSourceCrs(crs, QgsProject.instance().transformContext())
    ruler.setEllipsoid("EPSG:7030")
    step = 1e-5 if crs.isGeographic() else 1.0
    try:
        metres = ruler.measureLine(at, QgsPointXY(at.x(), at.y() + step))
    except QgsCsException:
        metres = 0
    if not metres > 0:
        raise UserError(OUTSIDE_CRS)
    return metres / step


def grown(bounds: QgsRectangle, metres: float, crs: Crs) -> QgsRectangle:
    return bounds.buffered(metres / metres_per_unit(crs, bounds.center()))
