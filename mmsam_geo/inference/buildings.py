"""A footprint with its attributes: one row of a result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from mmsam_geo.inference.predictor import Prediction, Predictor

MIN_AREA = 6.0
"""Square metres."""


@dataclass(frozen=True)
class Building:
    geometry: shapely.MultiPolygon | None
    """None if the model found nothing at the prompt."""
    score: float
    area_m2: float
    sensors: str
    """Those that have data at the building, such as rgb+height."""
    model: str
    height_m: float
    """The roof's median height above ground; NaN where no heights show the building."""
    seen_by: str
    """Those of the sensors that show a building there."""


@dataclass(frozen=True)
class Limits:
    """What counts as a building in a search."""

    min_area: float = MIN_AREA

    def keep(self, found: Sequence[Prediction]) -> list[Prediction]:
        return [prediction for prediction in found if shapely.area(prediction.geometry) >= self.min_area]


def describe(predictor: Predictor, footprints: Sequence[Prediction]) -> list[Building]:
    """The attributes of finished footprints. Geometries stay in the grid's CRS."""
    return [
        Building(
            footprint.geometry,
            round(footprint.score, 3),
            round(footprint.geometry.area, 2) if footprint.geometry else 0.0,
            "+".join(footprint.sensors),
            predictor.spec.name,
            round(_roof_height(predictor, footprint), 1),
            "+".join(footprint.seen_by),
        )
        for footprint in footprints
    ]


def _roof_height(predictor: Predictor, footprint: Prediction) -> float:
    if not footprint.geometry or "height" not in footprint.seen_by:
        return float("nan")
    window = GeoBox.from_bbox(footprint.geometry.bounds, predictor.grid.crs, shape=(32, 32), tight=True)
    heights = predictor.scene.read_physical("height", window)[0]
    centres = window.affine @ np.meshgrid(np.arange(32) + 0.5, np.arange(32) + 0.5)
    roof = heights[shapely.contains_xy(footprint.geometry, *centres) & np.isfinite(heights)]
    return float(np.median(roof)) if roof.size else float("nan")
