"""Features on their way to the library and back. QGIS reprojects them, and the user's attributes never leave it."""

from __future__ import annotations

import html
import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing

from qgis.core import (
    NULL,
    Qgis,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsCsException,
    QgsFeature,
    QgsFeatureRequest,
    QgsField,
    QgsFields,
    QgsGeometry,
    QgsProcessingFeatureSource,
    QgsProcessingUtils,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsWkbTypes,
)
from qgis.core import QgsCoordinateReferenceSystem as Crs

from ..mapping.attributes import MEASURED
from ..messages import UserError

# The library is shown only the fields that it reads from prompts, and those that it writes itself.
READ = ("include", "point_label", "label", "building_id", "prompt_id", "id")
WRITTEN = (*MEASURED, "error", "change", "change_score", "change_note", "old_wkt")
KEPT_AS_IS = ("unchanged", "not found", "not checked")


class Rows:
    """One layer that was given to an algorithm, with its selection, filter and unsaved edits."""

    def __init__(self, name: str, source: QgsProcessingFeatureSource, context: QgsCoordinateTransformContext) -> None:
        self.name, self.key = name, f"mmsam_{name.lower()}_row"
        self.fields, self.crs, self.kind = source.fields(), source.sourceCrs(), source.wkbType()
        unchecked = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
        self.features = list(source.getFeatures(QgsFeatureRequest(), unchecked))
        self._context = context

    def save(self, crs: Crs, numbered: bool) -> str:
        """A temporary file in `crs`. If `numbered`, a row has its number in place of the user's own attributes."""
        names = [name for name in self.fields.names() if not numbered or name.lower() in (*READ, *WRITTEN)]
        fields = _fields([self.fields.field(name) for name in names])
        if numbered:
            fields.append(QgsVectorLayer(f"None?field={self.key}:integer", "", "memory").fields()[0])
        transform = QgsCoordinateTransform(self.crs, crs, self._context)
        rows = (
            (_moved(feature.geometry(), transform), [feature[name] for name in names] + [number] * numbered)
            for number, feature in enumerate(self.features)
        )
        return _save(fields, rows, crs if self.crs.isValid() else self.crs)


class Joined:
    """The library's result, each row with the attributes of the feature that it came from."""

    def __init__(
        self, result: QgsVectorLayer, given: Sequence[Rows], context: QgsCoordinateTransformContext, redraws: bool
    ) -> None:
        """`redraws` is False for a command that leaves every geometry as it is."""
        register = next((rows for rows in given if rows.name == "FOOTPRINTS"), None)  # Its geometries may be kept.
        self.crs = register.crs if register and register.crs.isValid() else result.crs()
        self._given, self._register, self._redraws = given, register, redraws
        self._transform = QgsCoordinateTransform(result.crs(), self.crs, context)
        own = _fields([field for rows in given for field in rows.fields if field.name().lower() not in WRITTEN])
        # The result's key, and what it repeats of the user's fields, are left out.
        dropped = {*(rows.key for rows in given), *(name for name in own.names() if name.lower() in READ)}
        dropped |= {result.fields()[index].name() for index in result.primaryKeyAttributes()}
        added = _fields([field for field in result.fields() if field.name() not in dropped])
        self._own, self._added = own.names(), added.names()
        self.fields = QgsProcessingUtils.combineFields(own, added)
        self.features = [self._join(row) for row in result.getFeatures()]

        self.kind = result.wkbType()
        if register:
            self.kind = register.kind
            if any(
                feature.hasGeometry() and feature.geometry().constGet().partCount() > 1 for feature in self.features
            ):
                self.kind = QgsWkbTypes.multiType(self.kind)
            for feature in self.features:
                if feature.geometry().wkbType() != self.kind and (shapes := feature.geometry().coerceToType(self.kind)):
                    feature.setGeometry(shapes[0])

    def layer_options(self) -> list[str]:
        """For a GeoPackage, whose columns `geom` and `fid` must not swallow a field of that name."""
        options = ["GEOMETRY_NAME=mmsam_geometry"] if self.fields.lookupField("geom") >= 0 else []
        if (index := self.fields.lookupField("fid")) >= 0:
            keys = [feature[index] for feature in self.features if feature[index] not in (None, NULL)]
            if not all(isinstance(key, int) for key in keys) or len(set(keys)) < len(keys):
                options.append("FID=mmsam_fid")
        return options

    def _join(self, row: QgsFeature) -> QgsFeature:
        values = row.attributeMap()
        numbers = ((rows, values.get(rows.key)) for rows in self._given)
        old = next((rows.features[int(number)] for rows, number in numbers if number not in (None, NULL)), None)
        own = {} if old is None else old.attributeMap()
        kept = self._register is not None and (not self._redraws or values.get("change") in KEPT_AS_IS)
        if self._register and old is not None and not kept and values.get("old_wkt"):
            values["old_wkt"] = old.geometry().asWkt()
        feature = QgsFeature(self.fields)
        feature.setAttributes([*(own.get(name) for name in self._own), *(values[name] for name in self._added)])
        feature.setGeometry(old.geometry() if old is not None and kept else _moved(row.geometry(), self._transform))
        return feature


def provenance(path: str) -> str:
    """What the library recorded in its GeoPackage about how it was made. QGIS does not read that by itself."""
    with closing(sqlite3.connect(path)) as database:
        text = "".join(row[0] for row in database.execute("SELECT metadata FROM gpkg_metadata"))
    items = re.findall(r'key="(MMSAM_GEO_\w+)">([^<]*)<', text)
    return "\n".join(f"{key}={html.unescape(value)}" for key, value in items)


def save_shapes(shapes: Iterable[QgsGeometry], crs: Crs) -> str:
    """A temporary GeoPackage."""
    return _save(QgsFields(), ((shape, []) for shape in shapes), crs)


def _save(fields: QgsFields, rows: Iterable[tuple[QgsGeometry, list[object]]], crs: Crs) -> str:
    path = QgsProcessingUtils.generateTempFilename("features.gpkg")
    key = "ogc_fid" if fields.lookupField("fid") >= 0 else "fid"  # The library drops a key with either name.
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.fileEncoding = "GPKG", "UTF-8"
    options.layerOptions = [f"FID={key}", "GEOMETRY_NAME=mmsam_geometry", "SPATIAL_INDEX=NO"]
    writer = QgsVectorFileWriter.create(
        path, fields, Qgis.WkbType.Unknown, crs, QgsCoordinateTransformContext(), options
    )
    for shape, values in rows:
        feature = QgsFeature(fields)
        feature.setGeometry(shape)
        feature.setAttributes(values)
        if writer.hasError() or not writer.addFeature(feature):
            raise UserError(f"{path}: cannot be written ({writer.errorMessage()}).")
    return path


def _fields(fields: Iterable[QgsField]) -> QgsFields:
    """Of two with one name, the first."""
    collected = QgsFields()
    for field in fields:
        collected.append(field)
    return collected


def _moved(geometry: QgsGeometry, transform: QgsCoordinateTransform) -> QgsGeometry:
    """Null if it has no place in the other CRS."""
    moved = QgsGeometry(geometry)
    try:
        moved.transform(transform)
    except QgsCsException:
        return QgsGeometry()
    return moved
