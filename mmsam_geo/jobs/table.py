"""The result's rows, a chunk at a time."""

import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike
from odc.geo import Geometry

from mmsam_geo.inference.buildings import describe
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.jobs.blocks import ReadFailure
from mmsam_geo.jobs.journal import CHUNK, SpatialTable
from mmsam_geo.jobs.plan import Rows
from mmsam_geo.outputs.attributes import join_results, safe_names
from mmsam_geo.sources.damage import tolerating
from mmsam_geo.sources.ground import extent_text

logger = logging.getLogger(__name__)

COLUMNS = {"score": float, "area_m2": float, "height_m": float, "sensors": "str", "seen_by": "str", "model": "str"}


class Table:
    """A row for each prompt, or for each building found. With `failures`, the column `error` names the files."""

    def __init__(
        self, predictor: Predictor, table: SpatialTable, rows: Rows | None, failures: Sequence[ReadFailure]
    ) -> None:
        self._predictor, self._footprints, self._rows, self._failures = predictor, table, rows, failures
        self._lost_ground = shapely.STRtree([failure.ground for failure in failures])
        self.buildings = self._unseen = 0

    def frames(self) -> Iterator[gpd.GeoDataFrame]:
        """At least one, in the scene's CRS. The counts are complete when the last has been taken."""
        yield from self._found() if self._rows is None else self._prompted(self._rows)

    def shapes(self) -> Iterator[list[shapely.MultiPolygon]]:
        """In the grid's CRS."""
        for numbers in self._footprints.chunks():
            yield [outline.geometry for outline in self._footprints.get(numbers).values() if outline.geometry]

    def _found(self) -> Iterator[gpd.GeoDataFrame]:
        for numbers in self._footprints.chunks():
            outlines = [outline for outline in self._footprints.get(numbers).values() if outline.geometry]
            yield self._frame(pd.DataFrame(), outlines, self._errors([outline.geometry for outline in outlines]))
        yield self._frame(
            pd.DataFrame(), [Prediction()] * len(self._failures), [failure.message for failure in self._failures]
        )

    def _prompted(self, rows: Rows) -> Iterator[gpd.GeoDataFrame]:
        names = safe_names(rows.attributes.columns, self._results([], []).columns)
        attributes = rows.attributes.set_axis(names, axis="columns")
        total = len(attributes)
        for start, stop in pairwise([0, *range(_telling_rows(attributes), total, CHUNK), total]):
            numbers = rows.numbers[start:stop].tolist()
            saved = self._footprints.get(numbers)
            outlines = [saved.get(number, Prediction()) for number in numbers]
            errors = self._errors(rows.ground[start:stop], outlines)
            yield self._frame(attributes.iloc[start:stop], outlines, errors)

    def _errors(self, ground: ArrayLike, outlines: Sequence[Prediction] = ()) -> list[str | None]:
        places = np.array(ground, object)
        errors: list[str | None] = [None] * len(places)
        if unplaced := [failure.file for failure in self._failures if failure.ground.is_empty]:
            for row, outline in enumerate(outlines):
                if not outline.sensors and places[row]:
                    errors[row] = f"No data here. It may be in a file that cannot be opened: {listed(unplaced)}"
        for row, failure in self._lost_ground.query(places, "intersects").T:
            errors[row] = self._failures[failure].message
        return errors

    def _frame(
        self, own: pd.DataFrame, outlines: Sequence[Prediction], errors: Sequence[str | None]
    ) -> gpd.GeoDataFrame:
        shapes = gpd.GeoSeries([outline.geometry for outline in outlines], crs=self._predictor.grid.crs)
        self.buildings += int(shapes.count())
        self._unseen += sum(not outline.sensors for outline in outlines)
        table = join_results(own, self._results(outlines, errors))
        return gpd.GeoDataFrame(table, geometry=shapes.to_crs(self._predictor.scene.crs))

    def _results(self, outlines: Sequence[Prediction], errors: Sequence[str | None]) -> pd.DataFrame:
        with tolerating():  # The blocks have met any damage already.
            buildings = describe(self._predictor, outlines)
        names = [name for name in COLUMNS if name != "height_m" or "height" in self._predictor.sensors]
        results = pd.DataFrame(
            {
                name: pd.Series([getattr(building, name) for building in buildings], dtype=COLUMNS[name])
                for name in names
            }
        )
        results["area_m2"] = results["area_m2"].where(np.array([bool(row.geometry) for row in buildings], bool))
        if self._failures:
            results["error"] = pd.Series(errors, dtype="string")
        return results

    def warn_of_empty_rows(self) -> None:
        """Once all the frames have been taken."""
        if (rows := self._rows) is None:
            return
        total, crs = len(rows.numbers), self._predictor.grid.crs
        if self._unseen == total and not shapely.is_missing(rows.ground).all():
            areas = shapely.box(*shapely.total_bounds(rows.ground)), self._predictor.coverage
            logger.warning(
                "%s: all %d prompts are outside the data. They span %s, and the data %s. Check their place and CRS.",
                rows.label,
                total,
                *(extent_text(Geometry(area, crs)) for area in areas),
            )
            return
        empty = total - self._unseen - self.buildings
        for count, cause in ((self._unseen, "are outside the data or have no geometry"), (empty, "gave no outline")):
            if count:
                logger.warning("%s: %d of %d prompts %s. Their rows have no geometry.", rows.label, count, total, cause)


def listed(files: Sequence[str], most: int = 5) -> str:
    return "; ".join(files[:most]) + (f" and {len(files) - most} more" if len(files) > most else "")


def _telling_rows(attributes: pd.DataFrame) -> int:
    """How many rows show the type of every column. The first chunk sets the types of the file's fields."""
    count, kind = CHUNK, pd.api.types.infer_dtype
    while any(kind(column.iloc[:count]) != kind(column) for _, column in attributes.items()):
        count *= 2
    return count
