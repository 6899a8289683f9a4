"""The result's rows, a chunk at a time."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo import Geometry

from mmsam_geo import heights
from mmsam_geo.inference.buildings import Building, describe
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.jobs.blocks import ReadFailure
from mmsam_geo.jobs.journal import CHUNK, SpatialTable
from mmsam_geo.jobs.plan import Plan, Rows
from mmsam_geo.outputs.attributes import join_results, safe_names
from mmsam_geo.polygons.parcels import NO_PARCEL
from mmsam_geo.sources.crs import extent_text, to_crs

logger = logging.getLogger(__name__)

TEXT_COLUMNS = ("sensors", "seen_by", "model")

Piece = tuple[int, Building]
"""A building, after the number of the parcel that it stands on. A footprint that was split has several."""


class Table:
    """A row for each prompt, or for each building found. With `failures`, the column `error` names the files.

    `pieces` holds a list of `Piece` under the number of each prompt or find.
    """

    def __init__(self, predictor: Predictor, pieces: SpatialTable, plan: Plan, failures: Sequence[ReadFailure]) -> None:
        self._predictor, self._pieces, self._rows, self._failures = predictor, pieces, plan.rows, failures
        self._lost_ground = shapely.STRtree([failure.ground for failure in failures])
        self._nothing: Piece = NO_PARCEL, describe(predictor, [Prediction()])[0]
        own = [] if plan.rows is None else plan.rows.attributes.columns
        taken = {str(name).lower() for name in [*own, *result_columns(predictor, []), "error", "fid", "geom"]}
        parcels = pd.DataFrame() if plan.parcels is None else plan.parcels.attributes
        self._parcels = parcels.rename(columns=lambda name: f"parcel_{name}" if str(name).lower() in taken else name)
        self.buildings = self._unseen = self._empty = 0

    def frames(self) -> Iterator[gpd.GeoDataFrame]:
        """At least one, in the scene's CRS. The counts are complete when the last has been taken."""
        yield from self._found() if self._rows is None else self._prompted(self._rows)

    def shapes(self) -> Iterator[list[shapely.MultiPolygon]]:
        """In the grid's CRS."""
        for chunk in self._chunks():
            yield [building.geometry for _, building in chunk if building.geometry]

    def warn_of_empty_rows(self) -> None:
        """Call this once all the frames have been taken."""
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
        causes = (self._unseen, "are outside the data or have no geometry"), (self._empty, "gave no outline")
        for count, cause in causes:
            if count:
                logger.warning("%s: %d of %d prompts %s. Their rows have no geometry.", rows.label, count, total, cause)

    def _chunks(self) -> Iterator[list[Piece]]:
        for numbers in self._pieces.chunks():
            yield [piece for pieces in self._pieces.get(numbers).values() for piece in pieces]

    def _found(self) -> Iterator[gpd.GeoDataFrame]:
        for pieces in self._chunks():
            yield self._frame(pd.DataFrame(), pieces, self._errors([building.geometry for _, building in pieces]))
        messages = [failure.message for failure in self._failures]
        yield self._frame(pd.DataFrame(), [self._nothing] * len(messages), messages)

    def _prompted(self, rows: Rows) -> Iterator[gpd.GeoDataFrame]:
        names = safe_names(rows.attributes.columns, self._results([], []).columns)
        attributes = rows.attributes.set_axis(names, axis="columns")
        total = len(attributes)
        for start, stop in pairwise([0, *range(_rows_that_show_types(attributes), total, CHUNK), total]):
            numbers = rows.numbers[start:stop].tolist()
            saved = self._pieces.get(numbers)
            by_prompt = [saved.get(number) or [self._nothing] for number in numbers]
            positions = np.arange(start, stop).repeat([len(pieces) for pieces in by_prompt])
            pieces = [piece for pieces in by_prompt for piece in pieces]
            yield self._frame(attributes.iloc[positions], pieces, self._errors(rows.ground[positions], pieces))

    def _errors(self, ground: Iterable[object], pieces: Sequence[Piece] = ()) -> list[str | None]:
        places = np.array(list(ground), object)
        errors: list[str | None] = [None] * len(places)
        if unplaced := [failure.file for failure in self._failures if failure.ground.is_empty]:
            for row, (_, building) in enumerate(pieces):
                if not building.sensors and places[row]:
                    errors[row] = f"No data here. It may be in a file that cannot be opened: {listed(unplaced)}"
        for row, failure in self._lost_ground.query(places, "intersects").T:
            errors[row] = self._failures[failure].message
        return errors

    def _frame(self, own: pd.DataFrame, pieces: Sequence[Piece], errors: Sequence[str | None]) -> gpd.GeoDataFrame:
        on_grid, crs = np.array([building.geometry for _, building in pieces], object), self._predictor.scene.crs
        shapes = gpd.GeoSeries(to_crs(on_grid, self._predictor.grid.crs, crs), crs=crs)
        self.buildings += int(shapes.count())
        self._unseen += sum(not building.sensors for _, building in pieces)
        self._empty += sum(bool(building.sensors and not building.geometry) for _, building in pieces)
        table = join_results(own, self._results(pieces, errors))
        return gpd.GeoDataFrame(table, geometry=shapes)

    def _results(self, pieces: Sequence[Piece], errors: Sequence[str | None]) -> pd.DataFrame:
        """The model's columns, and then the parcels'."""
        results = result_columns(self._predictor, [building for _, building in pieces])
        if self._failures:
            results["error"] = pd.Series(errors, dtype="string")
        parcels = self._parcels.reindex([parcel for parcel, _ in pieces]).reset_index(drop=True)
        return pd.concat([results, parcels], axis="columns")


def result_columns(predictor: Predictor, buildings: Sequence[Building]) -> pd.DataFrame:
    """The buildings' attributes as a table. It has heights only if the predictor has."""
    names = ["score", "area_m2", *(heights.COLUMNS if "height" in predictor.sensors else ()), *TEXT_COLUMNS]
    table = pd.DataFrame([vars(building) for building in buildings], columns=["geometry", *names])
    table["area_m2"] = table["area_m2"].where(table.pop("geometry").notna())
    return table.astype({name: "str" if name in TEXT_COLUMNS else float for name in names})


def listed(files: Sequence[str], most: int = 5) -> str:
    return "; ".join(files[:most]) + (f" and {len(files) - most} more" if len(files) > most else "")


def _rows_that_show_types(attributes: pd.DataFrame) -> int:
    """How many rows the first chunk needs. It sets the types of the file's fields, and a null shows no type."""
    count, kind = CHUNK, pd.api.types.infer_dtype
    while any(kind(column.iloc[:count]) != kind(column) for _, column in attributes.items()):
        count *= 2
    return count
