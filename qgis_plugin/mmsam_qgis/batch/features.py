"""An algorithm's features, as a file for the library."""

from __future__ import annotations

from qgis.core import (
    Qgis,
    QgsFeatureRequest,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingUtils,
    QgsVectorFileWriter,
)


def saved_copy(source: QgsProcessingFeatureSource, name: str, context: QgsProcessingContext) -> str:
    """A temporary GeoPackage with every row and field, invalid geometries included.

    Processing's own copy takes a field `fid` for the key, and silently loses rows or all fields if it is not one.
    """
    path = QgsProcessingUtils.generateTempFilename(f"{name}.gpkg")
    taken = {field.lower() for field in source.fields().names()}
    key = next((key for key in ("fid", "ogc_fid") if key not in taken), "mmsam_row")  # the library drops the first two
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.fileEncoding = "GPKG", "UTF-8"
    options.layerOptions = [f"FID={key}", "GEOMETRY_NAME=mmsam_geometry", "SPATIAL_INDEX=NO"]
    writer = QgsVectorFileWriter.create(
        path, source.fields(), Qgis.WkbType.Unknown, source.sourceCrs(), context.transformContext(), options
    )
    features = source.getFeatures(QgsFeatureRequest(), QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks)
    if writer.hasError() or not all(map(writer.addFeature, features)):
        raise QgsProcessingException(f"{source.sourceName()}: cannot be copied ({writer.errorMessage()}).")
    return path
