"""Reprojection with the project's own datum transformations, so that outlines land on what the user sees."""

from qgis.core import QgsCoordinateReferenceSystem as Crs
from qgis.core import QgsCoordinateTransform, QgsGeometry, QgsProject, QgsRectangle


def geometry_in(geometry: QgsGeometry, source: Crs, target: Crs) -> QgsGeometry:
    moved = QgsGeometry(geometry)
    moved.transform(QgsCoordinateTransform(source, target, QgsProject.instance()))
    return moved


def bounds_in(bounds: QgsRectangle, source: Crs, target: Crs) -> QgsRectangle:
    return QgsCoordinateTransform(source, target, QgsProject.instance()).transformBoundingBox(bounds)
