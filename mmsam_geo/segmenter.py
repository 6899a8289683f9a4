"""One prompt at a time, on a scene and a model that stay open."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any, Self, TypeAlias

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo import CRS
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.buildings import MIN_AREA, Building, Limits, describe, measure
from mmsam_geo.inference.embedding_cache import AHEAD, KEPT, EmbeddingCache
from mmsam_geo.inference.placing import place, with_shape
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.inference.shaping import Shaper, Shaping
from mmsam_geo.inference.subgraphs import Runtime
from mmsam_geo.jobs.request import SceneOptions
from mmsam_geo.jobs.watch import Watch
from mmsam_geo.models.prompting import CELL
from mmsam_geo.models.spec import find_model
from mmsam_geo.pixels import SMALL_TILE, TILE_SIZES
from mmsam_geo.polygons.trace import repaired
from mmsam_geo.prompts.columns import parse_crs
from mmsam_geo.scene import DateLike, Scene, SourceLike
from mmsam_geo.scene.tiling import STRIDE, covering_tiles, own_square, to_pixels
from mmsam_geo.sources.crs import to_crs, transformer
from mmsam_geo.sources.remote import is_url
from mmsam_geo.sources.sensors import input_files

logger = logging.getLogger(__name__)

MAX_WEIGHT_CELLS = 2048

Area: TypeAlias = shapely.Geometry | Sequence[float]
"""A geometry, or its bounds: xmin, ymin, xmax, ymax."""


class Segmenter:
    """Keeps a scene and a model open, and answers one prompt at a time.

    In every method, coordinates are in `crs`, both ways. By default that is the scene's.

    Args:
        sources: For each sensor, such as "rgb", "dsm" or "lidar": a path, folder, glob, URL, list or DataArray.
        model: A model's name or folder. By default the shipped model `buildings`.
        quality: "fast", or "best", which zooms in where the data has the detail.
        min_area: For `find`, the smallest building, in square metres.
        min_height: For `find`, the lowest roof, in metres. By default 1.5 if the heights are as new as the photo.
        min_score: For `find`, the lowest score to keep, from 0 to 1.
        corners: "auto" squares corners unless the data shows otherwise, "square" allows only right angles, and
            "free" prefers no angle.
        raw_outlines: Whether to keep the outlines as traced, neither straightened nor settled with their neighbours.
        crs: The CRS of sources that state none.
        resolution: Metres per pixel to work at. By default it is chosen from the data.
        bands: The bands to read from a source, counting from 1, as in `{"rgb": [3, 2, 1]}`.
        units: The unit of a source's heights, as in `{"dsm": "cm"}`: m, dm, cm, mm, ft or us-ft.
        dates: When each source was flown, as in `{"lidar": "2021-06"}`. A photo with no date counts as the newest.
        align: Whether to estimate and undo the shifts between sensors.
        align_to: The source that stays in place. Name the one that the prompts are drawn on. By default it is a point
            cloud, or else the photo.
        extent: West, south, east and north in degrees: where to work, if the only sources are XYZ or WMS services.
    """

    def __init__(
        self,
        sources: Mapping[str, SourceLike],
        model: str | os.PathLike[str] | None = None,
        *,
        quality: str = "fast",
        min_area: float = MIN_AREA,
        min_height: float | None = None,
        min_score: float = 0.0,
        corners: str = "auto",
        raw_outlines: bool = False,
        crs: object = None,
        resolution: float | None = None,
        bands: Mapping[str, Sequence[int]] | None = None,
        units: Mapping[str, str] | None = None,
        dates: Mapping[str, DateLike] | None = None,
        align: bool = True,
        align_to: str | None = None,
        extent: tuple[float, float, float, float] | None = None,
    ) -> None:
        self._spec, self._quality, self._sources = find_model(model), quality, sources
        self._limits, self._shaping = Limits(min_area, min_height, min_score), Shaping(raw_outlines, corners)
        options = SceneOptions(crs, resolution, bands, units, dates, align, align_to)
        self._open_scene = partial(Scene.open, sources, **options._asdict(), extent=extent)
        self._open(None)
        self._predictor.runtime.prepare(self._predictor.subgraphs(TILE_SIZES))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(self._predictor.runtime.load, self._predictor.subgraphs([SMALL_TILE])))

    def segment(
        self,
        box: Area | None = None,
        include: Iterable[Sequence[float]] = (),
        exclude: Iterable[Sequence[float]] = (),
        crs: object = None,
        neighbours: Iterable[shapely.Geometry] = (),
    ) -> Building:
        """Outline one building. Give a box, a point to include, or both.

        Args:
            box: A geometry round the building, or its bounds. A turned box or an old footprint counts by its own shape.
            include: Points on the building, as x, y.
            exclude: Points that are not on it.
            crs: The CRS of all these, and of the result.
            neighbours: Existing footprints. The result does not overlap them, and shares the walls where they touch.
        """
        self._refresh()
        points = np.array(
            [(xy[0], xy[1], label) for label, group in enumerate((exclude, include)) for xy in group], float
        )
        points = points.reshape(-1, 3)
        if box is None and not points[:, 2].any():
            raise InputError("The prompt is empty. Give a box, or a point on the building.")
        points[:, :2] = shapely.get_coordinates(self._to_grid(shapely.MultiPoint(points[:, :2]), crs))
        shape = None if box is None else self._to_grid(box, crs)
        bounds = np.array([np.nan] * 4 if shape is None else shape.bounds)
        if (bounds[2:] <= bounds[:2]).any():
            raise InputError("The box has no area. Drag it across the whole building.")
        prompt = place(self._predictor.grid, self.scene.coverage, bounds, points, "The prompt")
        found = Prediction()
        if prompt:
            prompt = with_shape(self._predictor.grid, self.scene.coverage, prompt, shape and repaired(shape))
            [found] = self._predictor.predict(self._tiles.holding(prompt), [prompt], self._tiles.get)
        if not found.sensors:
            raise InputError("The prompt is outside the data. Place it on the imagery, and check its CRS.")
        return self._buildings([found], neighbours, crs)[0]

    def find(self, area: Area, crs: object = None, neighbours: Iterable[shapely.Geometry] = ()) -> list[Building]:
        """Find every building that meets an area, with no prompts.

        Args:
            area: A geometry, or its bounds.
            crs: The CRS of the area and the neighbours, and of the result.
            neighbours: Existing footprints, with which the buildings that touch them share walls.
        """
        from mmsam_geo.inference.detection import Search

        self._refresh()
        search = Search(self._predictor, self._covered(area, crs), self._tiles.get)
        if len(search.tiles) > KEPT:
            hectares = KEPT * own_square(self._predictor.grid, search.tiles[0]).area / 1e4
            raise InputError(f"The area is over about {hectares:.0f} ha. Zoom in, or search it as a batch job.")
        return self._buildings(self._limits.keep(self._predictor, search.run(), by_height=False), neighbours, crs, True)

    def prefetch(self, area: Area, crs: object = None) -> None:
        """Start encoding the tiles under `area`, which is in `crs`, from its centre outwards. Prompts go first."""
        grid, region = self._predictor.grid, self._covered(area, crs)
        if region.is_empty:
            return self._tiles.prefetch([])
        centre = shapely.shortest_line(region, region.envelope.centroid).interpolate(0)
        near = region & centre.buffer(AHEAD**0.5 * STRIDE / 2 * grid.affine.a, cap_style="square")
        tiles = covering_tiles(grid, near)
        self._tiles.prefetch(sorted(tiles, key=lambda tile: tile.window(grid).extent.geom.centroid.distance(centre)))

    def expect(self, boxes: Sequence[Area], crs: object = None) -> int:
        """Announce the `boxes`, in `crs`, that `segment` will get next, so that they share tiles as in a batch job.

        Returns how many of them were planned for. Announce the rest after those.
        """
        grid, nowhere = self._predictor.grid, np.empty((0, 3))
        extents, counts = [], []
        for count, box in enumerate(boxes):
            with suppress(InputError):  # `segment` reports it, when that box's turn comes.
                if prompt := place(grid, self.scene.coverage, np.array(self._to_grid(box, crs).bounds), nowhere, ""):
                    extents.append(prompt.extent)
                    counts.append(count)
        return [*counts, len(boxes)][self._tiles.plan(np.reshape(extents, (-1, 4)))]

    def gate_weights(self, area: Area, crs: object = None) -> tuple[GeoBox, dict[str, NDArray[np.float32]]]:
        """A grid over `area`, which is in `crs`, and on it each sensor's weight in the fusion, from 0 to 1.

        The weights are NaN where nothing is encoded yet.
        """
        grid, region = self._predictor.grid, self._covered(area, crs)
        if region.is_empty:
            raise InputError("The area is outside the data. Move it onto the imagery, and check its CRS.")
        low, high = to_pixels(grid, np.array(region.bounds)).reshape(2, 2) / CELL
        size = np.clip(np.ceil(high) - np.floor(low), 1, MAX_WEIGHT_CELLS).astype(int)
        corner = np.round((np.floor(low) + np.ceil(high) - size) / 2).astype(int)
        weights = {sensor: np.full(size[::-1], np.nan, np.float32) for sensor in self.scene.sensors}
        for embedding in self._tiles.embeddings():
            tile, cells = embedding.tile, embedding.tile.size // CELL
            if tile.scale == 1 and embedding.valid:
                seen = embedding.seen.reshape(cells, 4, cells, 4).any((1, 3))
                local = np.argwhere(seen)
                placed = local + np.array([tile.y, tile.x]) // CELL - corner[::-1]
                inside = ((placed >= 0) & (placed < size[::-1])).all(1)
                for sensor, target in weights.items():
                    own = embedding.weights.get(sensor)
                    target[*placed[inside].T] = 0 if own is None else own[*local[inside].T]
        placement = grid.affine @ Affine.scale(CELL) @ Affine.translation(*corner)
        return GeoBox((int(size[1]), int(size[0])), placement, grid.crs), weights

    def close(self) -> None:
        """Stop encoding in the background, and free the encoded tiles."""
        self._tiles.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self, runtime: Runtime | None) -> None:
        watch = Watch(name for names in input_files(self._sources).values() for name in names if not is_url(name))
        self.scene = self._open_scene()
        self._predictor = Predictor(self.scene, self._spec, self._quality, runtime)
        self._shaper, self._tiles = Shaper(self._predictor, self._shaping), EmbeddingCache(self._predictor)
        self._watch = watch

    def _refresh(self) -> None:
        """Open the scene again if one of its files was replaced, since the encoded tiles show the old one."""
        if name := self._watch.replaced():
            logger.info("%s: has changed, so the scene is opened again.", name)
            self.close()
            self._open(self._predictor.runtime)

    def _buildings(
        self, found: Sequence[Prediction], neighbours: Iterable[shapely.Geometry], crs: object, limited: bool = False
    ) -> list[Building]:
        given = np.array([shape for shape in neighbours if shape and shape.area], object)
        fixed = to_crs(shapely.force_2d(given), self._callers(crs), self.scene.grid.crs)
        footprints = self._shaper.partition(self._shaper.shape(found), [repaired(shape) for shape in fixed])
        heights = measure(self._predictor, footprints)
        buildings = describe(self._predictor, footprints, heights)
        if limited:
            buildings = list(compress(buildings, self._limits.allow(self._predictor, footprints, heights)))
        # A corner shared with a neighbour gets the caller's own numbers back, which two projections would blur.
        on_grid, as_given = (map(tuple, shapely.get_coordinates(shapes).tolist()) for shapes in (fixed, given))
        shared = dict(zip(on_grid, as_given, strict=True))
        project = transformer(self.scene.grid.crs, self._callers(crs))

        def to_caller(points: NDArray[np.float64]) -> NDArray[np.float64]:
            pairs = zip(points.tolist(), np.column_stack(project(*points.T)), strict=True)
            return np.reshape([shared.get(tuple(point), projected) for point, projected in pairs], (-1, 2))

        return [replace(building, geometry=shapely.transform(building.geometry, to_caller)) for building in buildings]

    def _covered(self, area: Area, crs: object) -> shapely.Geometry:
        region = self._to_grid(area, crs)
        finite = np.isfinite(shapely.get_coordinates(region)).all()
        return shapely.make_valid(region) & self.scene.coverage if finite else self.scene.coverage

    def _to_grid(self, shape: Any, crs: object) -> Any:
        shape = shape if isinstance(shape, shapely.Geometry) else shapely.box(*shape)
        return to_crs(shapely.force_2d(shape), self._callers(crs), self.scene.grid.crs)

    def _callers(self, crs: object) -> CRS:
        return _parsed(self.scene.crs if crs is None else crs)


@lru_cache(maxsize=16)
def _parsed(crs: object) -> CRS:
    return CRS(parse_crs(crs, "crs"))
