"""An old layer of footprints, brought up to date with a new photo.

Given the chance, the model outlines a demolished building from old heights, and it outlines something in any box. So a
search of the photo alone decides what stands, and other sensors only sharpen an outline that the photo agrees with.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.predictor import Predictor
from mmsam_geo.jobs.identity import input_files
from mmsam_geo.jobs.request import PathLike, Request
from mmsam_geo.jobs.run import IncompleteError, collect_rows
from mmsam_geo.jobs.targets import check_free, checked_targets
from mmsam_geo.models.spec import find_model
from mmsam_geo.outputs.attributes import join_results
from mmsam_geo.outputs.vectors import write_buildings
from mmsam_geo.polygons.footprints import separate
from mmsam_geo.polygons.slivers import without_slivers
from mmsam_geo.prompts import LayerLike, read_polygons
from mmsam_geo.prompts.layers import label_of, open_layer, placed_polygons
from mmsam_geo.prompts.prompts import with_room_for_nulls
from mmsam_geo.scene import Scene, SourceLike

CHANGES = REDRAWN, NEW, NOT_FOUND, NOT_CHECKED = "redrawn", "new", "not found", "not checked"
DRIFT = 2.5
"""Metres by which an old footprint may be off its roof."""
STANDING = 1 / 3
"""A building stands if the search finds this share of it."""
AGREEMENT = 0.8
"""From this IoU, the other sensors show the building that the photo does."""
NARROWEST_ADDITION = 3.0
"""Metres. Narrower strips beside a known building are only a difference in drawing."""

Outliner = Callable[..., gpd.GeoDataFrame]


def update_footprints(
    sources: Mapping[str, SourceLike],
    footprints: LayerLike,
    output: PathLike | None = None,
    *,
    area: LayerLike | None = None,
    model: PathLike | None = None,
    quality: str = "fast",
    overwrite: bool = False,
    **scene_options: Any,
) -> gpd.GeoDataFrame:
    """Every row of `footprints`, in its order and CRS, and then the buildings that it lacks.

    The source `rgb` is the new photo; the others may be older. The column `change` is "redrawn", "new", "not found" or
    "not checked", and the last two keep their old outline. The other arguments are those of `segment_tiles`.
    """
    if "rgb" not in sources:
        raise InputError("An update needs the new photo, which decides what stands. Give it as --rgb.")
    targets = checked_targets(Request(sources, footprints, output, area=area))
    check_free(targets, [name for names in input_files(sources).values() for name in names], overwrite)
    scene, label = Scene.open(sources, **scene_options), label_of(footprints, "footprints")
    predictor = Predictor(scene, find_model(model), quality)
    placing = {"default_crs": scene.crs, "crs": scene_options.get("crs")}
    old = open_layer(footprints, label, **placing)
    known = placed_polygons(old, scene.grid.crs, label).geometry
    region = scene.footprints["rgb"].buffer(scene.resolution)
    if area is not None:
        region &= read_polygons(area, to_crs=scene.grid.crs, **placing).union_all()
    checked = known.iloc[np.sort(known.sindex.query(region, "covers"))]
    checked = checked[np.array([_in_view(scene, shape) for shape in checked], bool)]
    if checked.empty:
        place = "on the photo" if area is None else "on the photo and in the area"
        raise InputError(f"{label}: has no footprint {place}. Check its CRS; to start a layer, use segment.")

    request = Request(sources, scene_options=scene_options, warn_of_empty_rows=False)
    from_photo = partial(_outlined, request, predictor.subset(["rgb"]))
    from_all = partial(_outlined, request, predictor) if len(scene.sensors) > 1 else None
    changes = _changes(known, checked, from_photo(None, area=area), from_photo, from_all)
    result = _joined(old, changes)
    if output is not None:
        write_buildings(result, output, overwrite)
    return result


def _in_view(scene: Scene, shape: shapely.Geometry) -> bool:
    """A building that runs into a collar or a missing tile would be redrawn cut short."""
    window = GeoBox.from_bbox(shape.bounds, scene.grid.crs, shape=(16, 16), tight=True)
    return bool(scene.sources["rgb"].read(window).valid.mean() > 0.9)


def _outlined(
    request: Request, predictor: Predictor, boxes: gpd.GeoSeries | None, area: LayerLike | None = None
) -> gpd.GeoDataFrame:
    """Rows under the index of their boxes."""
    try:
        rows = collect_rows(replace(request, boxes=boxes, area=area), predictor).to_crs(predictor.grid.crs)
    except IncompleteError as error:
        raise InputError(
            f"{error.files[0]}: is damaged, so buildings on it could seem gone. Download or export it again."
        ) from error
    return rows if boxes is None else rows.set_axis(boxes.index)


def _changes(
    known: gpd.GeoSeries,
    checked: gpd.GeoSeries,
    found: gpd.GeoDataFrame,
    from_photo: Outliner,
    from_all: Outliner | None,
) -> gpd.GeoDataFrame:
    """The model's columns for the old rows that it saw, under their numbers, and for new rows, under negative ones."""
    boxes = _boxes(checked, found.geometry)
    seen = from_photo(boxes)
    stands = _share_under(seen.geometry, found.geometry) >= STANDING
    redrawn = seen[stands]
    if from_all and len(redrawn):
        fused = from_all(boxes[redrawn.index])
        agreed = _iou(fused.geometry, redrawn.geometry) >= AGREEMENT
        redrawn = pd.concat([fused[agreed], redrawn[~agreed]])
    redrawn = redrawn.assign(change=REDRAWN, old_iou=_iou(redrawn.geometry, known[redrawn.index]).round(2))
    new = _additions(found, pd.concat([redrawn.geometry, known.drop(seen.index)])).assign(change=NEW)
    rows = pd.concat([redrawn, new.set_axis(-1 - np.arange(len(new)))])
    rows["geometry"] = separate(list(rows.geometry.make_valid(method="structure")), rows.score.tolist())
    rows["area_m2"] = rows.area.round(2)
    return pd.concat([rows, seen.loc[~stands, ["score", "sensors", "model"]].assign(change=NOT_FOUND)])


def _boxes(old: gpd.GeoSeries, found: gpd.GeoSeries) -> gpd.GeoSeries:
    """An outline stays within its box, so each box grows over the roof that was found just beside its footprint."""
    boxes, roofs = old.to_numpy().copy(), found.to_numpy()
    reach = shapely.buffer(boxes, DRIFT, join_style="mitre")
    for row, roof in found.sindex.query(old, "intersects").T:
        if (roofs[roof] & reach[row]).area > 0.9 * roofs[roof].area:
            boxes[row] = boxes[row] | roofs[roof]
    return gpd.GeoSeries(boxes, old.index, old.crs)


def _additions(found: gpd.GeoDataFrame, known: gpd.GeoSeries) -> gpd.GeoDataFrame:
    """Buildings that were found apart from the `known` ones, and the wings and infill that were found beside them."""
    rest = found.set_geometry(found.difference(_under(found.geometry, known)))
    whole = rest.area > 0.9 * found.area
    parts = rest[~whole].explode()
    parts["geometry"] = [without_slivers(part, NARROWEST_ADDITION) for part in parts.geometry]
    return pd.concat([rest[whole], parts[parts.geometry.notna()]])


def _under(shapes: gpd.GeoSeries, others: gpd.GeoSeries) -> gpd.GeoSeries:
    """For each shape, the union of the others that it meets."""
    tree = shapely.STRtree(others.make_valid().to_numpy())
    unions = [shapely.union_all(tree.geometries[tree.query(shape, "intersects")]) for shape in shapes]
    return gpd.GeoSeries(unions, shapes.index, shapes.crs)


def _share_under(shapes: gpd.GeoSeries, others: gpd.GeoSeries) -> pd.Series:
    return shapes.intersection(_under(shapes, others)).area / shapes.area


def _iou(shapes: gpd.GeoSeries, others: gpd.GeoSeries) -> pd.Series:
    return shapes.intersection(others).area / shapes.union(others).area


def _joined(old: gpd.GeoDataFrame, changes: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Every old row, and then the new ones. A row with no new outline keeps the very geometry that it had."""
    order = [*old.index, *changes.index[changes.index < 0]]
    own = with_room_for_nulls(pd.DataFrame(old).drop(columns="geometry")).reindex(order)
    changes = changes.reindex(order)
    columns = ["change", "old_iou", "score", "area_m2", "height_m", "sensors", "seen_by", "model"]
    results = pd.DataFrame(changes).filter(columns).fillna({"change": NOT_CHECKED})
    shapes = changes.geometry.to_crs(old.crs).fillna(old.geometry)
    return gpd.GeoDataFrame(join_results(own, results), geometry=shapes.values)
