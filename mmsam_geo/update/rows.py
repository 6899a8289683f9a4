"""The rows of an update's result: the old ones, untouched unless they were drawn again, and then the new ones."""

from collections.abc import Mapping, Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from mmsam_geo import heights
from mmsam_geo.inference.buildings import Building
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.jobs.table import TEXT_COLUMNS, result_columns
from mmsam_geo.outputs.attributes import join_results, safe_names
from mmsam_geo.prompts.files import with_room_for_nulls
from mmsam_geo.sources.crs import to_crs
from mmsam_geo.update.changes import CHANGES, NOT_CHECKED, Verdict

CHANGE_COLUMNS = ("change", "change_score", "change_note", "old_wkt")
SAME_VERTEX = 0.005
"""Metres. A vertex this close to an old one is that vertex, and gets its very coordinates back."""


class Rows:
    """Tables with the old layer's columns and then the result's, in the old layer's CRS."""

    def __init__(self, old: gpd.GeoDataFrame, predictor: Predictor) -> None:
        self._crs, self._old, self._predictor = old.crs, shapely.STRtree(old.geometry.to_numpy()), predictor
        own = with_room_for_nulls(pd.DataFrame(old).drop(columns=old.geometry.name))
        if "change" in own and own["change"].dropna().isin(CHANGES).all():  # the result of an earlier update
            own = own.rename(columns={name[:10]: name for name in CHANGE_COLUMNS})  # as a Shapefile cuts them
            own, self._earlier = own.drop(columns=list(CHANGE_COLUMNS), errors="ignore"), own
        else:
            self._earlier = own[[]]
        names = [*CHANGE_COLUMNS, *result_columns(predictor, []).columns]
        self._shared = [name for name in names if name in own and _means_the_same(own, name)]
        self._own = own.set_axis(safe_names(own.columns, set(names) - set(self._shared)), axis="columns")

    def old(self, verdicts: Mapping[int, Verdict], drawn: Mapping[int, Building]) -> gpd.GeoDataFrame:
        """Every old row. `verdicts` and `drawn` are by row, and a row with no verdict is not checked."""
        rows, shapes = list(drawn), self._old.geometries.copy()
        results = _change_columns([verdicts.get(row, Verdict(NOT_CHECKED)) for row in range(len(shapes))])
        results["old_wkt"] = self._earlier.get("old_wkt", results["old_wkt"]).astype("string")
        results.loc[rows, "old_wkt"] = shapely.to_wkt(shapes[rows], rounding_precision=-1)
        results = results.join(result_columns(self._predictor, list(drawn.values())).set_axis(rows))
        shapes[rows] = [self._placed(building.geometry, shapes[[row]]) for row, building in drawn.items()]
        return self._frame(self._own, results, shapes)

    def new(self, verdicts: Sequence[Verdict], buildings: Sequence[Building]) -> gpd.GeoDataFrame:
        """Rows whose own columns are null."""
        results = _change_columns(verdicts).join(result_columns(self._predictor, buildings))
        shapes = np.array([self._placed(building.geometry) for building in buildings], object)
        return self._frame(self._own.iloc[:0].reindex(results.index), results, shapes)

    def _frame(self, own: pd.DataFrame, results: pd.DataFrame, shapes: NDArray[np.object_]) -> gpd.GeoDataFrame:
        own = own.assign(**{name: results[name].where(results[name].notna(), own[name]) for name in self._shared})
        table = join_results(own, results.drop(columns=self._shared))
        table = table[list(dict.fromkeys([*self._earlier.columns.intersection(table.columns, sort=False), *table]))]
        return gpd.GeoDataFrame(table, geometry=gpd.GeoSeries(shapes, crs=self._crs))

    def _placed(self, outline: shapely.Geometry, replaces: NDArray[np.object_] | None = None) -> shapely.Geometry:
        """An outline in the layer's CRS. Corners that it shares with old rows are exact, and it keeps their Z."""
        outline = shapely.get_geometry(outline, 0) if shapely.get_num_geometries(outline) == 1 else outline
        placed = to_crs(np.array([outline]), self._predictor.grid.crs, self._crs)[0]
        step = SAME_VERTEX * placed.length / outline.length  # in the layer's units
        near = self._old.geometries[self._old.query(placed, "dwithin", step)]
        has_z = replaces is not None and shapely.has_z(replaces).all()
        points = shapely.get_coordinates(placed)
        if len(corners := shapely.get_coordinates(near)):
            distances, nearest = KDTree(corners).query(points)
            points = np.where(distances[:, None] <= step, corners[nearest], points)
        if has_z:
            corners = shapely.get_coordinates(replaces, include_z=True)
            points = np.c_[points, corners[KDTree(corners[:, :2]).query(points)[1], 2]]
        exact = shapely.set_coordinates(shapely.force_3d(placed) if has_z else shapely.force_2d(placed), points)
        return exact if exact.is_valid else placed


def _change_columns(verdicts: Sequence[Verdict]) -> pd.DataFrame:
    rows = [(verdict.change, round(verdict.sureness, 3), verdict.note, None) for verdict in verdicts]
    types = dict(zip(CHANGE_COLUMNS, ("string", float, "string", "string"), strict=True))
    return pd.DataFrame(rows, columns=CHANGE_COLUMNS).astype(types)


def _means_the_same(own: pd.DataFrame, name: str) -> bool:
    """Whether an old column with a result's name takes the results too, and is not set aside under a prefix.

    A measure does, since its name states its unit. The model's own columns do in a layer that the model wrote.
    """
    fits = name in TEXT_COLUMNS or own[name].dtype.kind == "f" or own[name].isna().all()
    return bool(fits and (name in ("area_m2", *heights.COLUMNS) or {"sensors", "model"} <= set(own.columns)))
