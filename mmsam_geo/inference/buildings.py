"""The rows of a result: footprints with their attributes, and the limits of what counts as a building."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.errors import InputError
from mmsam_geo.heights import COLUMNS, roof_heights
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.sources.damage import Unreadable, tolerating

MIN_AREA = 6.0
"""Square metres: a small garden shed."""
MIN_HEIGHT = 1.5
"""Metres. Pools, terraces, pitches and most cars are lower."""

Heights = NDArray[np.float64]
"""A row of `heights.COLUMNS` for each footprint."""


@dataclass(frozen=True)
class Building:
    """One footprint. Its heights are in metres, and NaN without heights, or if older ones show no building."""

    geometry: shapely.MultiPolygon | None
    """None if the model found nothing at the prompt."""
    score: float
    area_m2: float
    sensors: str
    """Those that have data at the building, such as rgb+height."""
    model: str
    height_m: float
    """The roof's median height above the ground."""
    seen_by: str
    """Those of the sensors that show a building there."""
    ground_m: float
    """The elevation of the ground. It is NaN if the source gives only heights above the ground."""
    roof_low_m: float
    roof_top_m: float


@dataclass(frozen=True)
class Limits:
    """What a search counts as a building. With no `min_height`, it is `MIN_HEIGHT` if the heights are up to date."""

    min_area: float = MIN_AREA
    min_height: float | None = None
    min_score: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise InputError(f"--min-score {self.min_score}: is out of range. Give a number from 0 to 1.")
        for option, value in (("--min-area", self.min_area), ("--min-height", self.min_height or 0)):
            if not 0 <= value < np.inf:
                raise InputError(f"{option} {value}: is out of range. Give 0 or more.")

    def lowest_roof(self, predictor: Predictor) -> float:
        """Heights that are older than the photo show bare ground under every new house, so they rule out nothing."""
        if self.min_height and "height" not in predictor.sensors:
            raise InputError("--min-height needs heights. Give --lidar, --dsm or --height, or leave it out.")
        if self.min_height is not None:
            return self.min_height
        return MIN_HEIGHT if "height" in predictor.scene.newest_of(predictor.sensors) else 0.0

    def allow(self, predictor: Predictor, found: Sequence[Prediction], heights: Heights | None = None) -> list[bool]:
        """Which are buildings. A roof whose height is unknown, or not given, is not too low."""
        roofs = np.full(len(found), np.nan) if heights is None else heights[:, COLUMNS.index("height_m")]
        too_low = roofs < self.lowest_roof(predictor)
        return [
            bool(one.geometry and one.geometry.area >= self.min_area and one.score >= self.min_score and not low)
            for one, low in zip(found, too_low, strict=True)
        ]

    def keep(self, predictor: Predictor, found: Sequence[Prediction], by_height: bool = True) -> list[Prediction]:
        """Those that are buildings. Their heights are read only if they matter."""
        heights = measure(predictor, found) if by_height and self.lowest_roof(predictor) else None
        return [one for one, allowed in zip(found, self.allow(predictor, found, heights), strict=True) if allowed]


def measure(predictor: Predictor, footprints: Sequence[Prediction]) -> Heights:
    """The heights under each footprint. They are NaN where a damaged file hides them."""
    unknown = np.full((len(footprints), len(COLUMNS)), np.nan)
    if "height" not in predictor.sensors or not footprints:
        return unknown
    try:
        with tolerating():  # Whoever read these tiles for the model has reported the damage.
            return roof_heights(predictor.scene, [footprint.geometry for footprint in footprints]).to_numpy()
    except Unreadable:
        if half := len(footprints) // 2:
            return np.vstack([measure(predictor, footprints[:half]), measure(predictor, footprints[half:])])
        return unknown


def describe(predictor: Predictor, footprints: Sequence[Prediction], heights: Heights | None = None) -> list[Building]:
    """The rows of finished footprints, in the grid's CRS. Their `heights` are measured here unless they are given."""
    # Older heights that show no building here measure whatever stood before it. The newest ones measure its roof.
    up_to_date = "height" in predictor.scene.newest_of(predictor.sensors)
    buildings = []
    for footprint, row in zip(footprints, measure(predictor, footprints) if heights is None else heights, strict=True):
        shown = up_to_date or "height" in footprint.seen_by
        buildings.append(
            Building(
                geometry=footprint.geometry,
                score=round(footprint.score, 3),
                area_m2=round(footprint.geometry.area, 2) if footprint.geometry else 0.0,
                sensors="+".join(footprint.sensors),
                seen_by="+".join(footprint.seen_by),
                model=predictor.spec.name,
                **{name: float(row[n]) if shown or name == "ground_m" else np.nan for n, name in enumerate(COLUMNS)},
            )
        )
    return buildings
