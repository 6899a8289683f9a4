"""One prompt at a time, on a scene and a model that stay open."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.buildings import Building, Limits, describe
from mmsam_geo.inference.embedding_cache import AHEAD, KEPT, EmbeddingCache
from mmsam_geo.inference.placing import place
from mmsam_geo.inference.predictor import Prediction, Predictor
from mmsam_geo.inference.shaping import Shaper, Shaping
from mmsam_geo.models.prompting import CELL
from mmsam_geo.models.spec import find_model
from mmsam_geo.prompts.columns import parse_crs
from mmsam_geo.scene import Scene, SourceLike
from mmsam_geo.scene.tiling import covering_tiles, own_square, to_pixels

MAX_WEIGHT_CELLS = 2048
TILE_SIZES = (512, 1024)


class Segmenter:
    """Takes the arguments of `segment_tiles`. In every method, coordinates are in `crs`, by default the scene's."""

    def __init__(
        self,
        sources: Mapping[str, SourceLike],
        model: str | os.PathLike[str] | None = None,
        *,
        quality: str = "fast",
        raw_outlines: bool = False,
        **scene_options: Any,
    ) -> None:
        spec = find_model(model)
        self.scene = Scene.open(sources, **scene_options)
        self._predictor = Predictor(self.scene, spec, quality)
        self._shaper = Shaper(self._predictor, Shaping(raw_outlines))
        self._tiles = EmbeddingCache(self._predictor)
        self._predictor.runtime.prepare(self._predictor.subgraphs(TILE_SIZES, detecting=bool(spec.finds)))
        for part in self._predictor.subgraphs(TILE_SIZES, detecting=False):
            self._predictor.runtime.load(part)

    def segment(
        self,
        box: shapely.Geometry | Sequence[float] | None = None,
        include: Iterable[Sequence[float]] = (),
        exclude: Iterable[Sequence[float]] = (),
        crs: object = None,
    ) -> Building:
        """The building in a box (any geometry, or its bounds), refined by points on it and off it, or at the points."""
        points = np.array(
            [(xy[0], xy[1], label) for label, group in enumerate((exclude, include)) for xy in group], float
        )
        points = points.reshape(-1, 3)
        if box is None and not points[:, 2].any():
            raise InputError("The prompt is empty. Give a box, or a point on the building.")
        points[:, :2] = shapely.get_coordinates(self._to_grid(shapely.MultiPoint(points[:, :2]), crs))
        bounds = np.array(self._to_grid(box, crs).bounds if box is not None else [np.nan] * 4)
        if (bounds[2:] <= bounds[:2]).any():
            raise InputError("The box has no area. Drag it across the whole building.")
        prompt = place(self._predictor.grid, self.scene.coverage, bounds, points, "The prompt")
        tiles = self._tiles
        outline = self._predictor.predict(tiles.holding(prompt), [prompt], tiles.get)[0] if prompt else Prediction()
        if not outline.sensors:
            raise InputError("The prompt is outside the data. Place it on the imagery, and check its CRS.")
        return self._buildings([outline], crs)[0]

    def find(self, area: shapely.Geometry | Sequence[float], crs: object = None) -> list[Building]:
        """Every building that meets `area`, with no prompts."""
        from mmsam_geo.inference.detection import Search

        search = Search(self._predictor, self._covered(area, crs), self._tiles.get)
        if len(search.tiles) > KEPT:
            hectares = KEPT * own_square(self._predictor.grid, search.tiles[0]).area / 1e4
            raise InputError(f"The area is over about {hectares:.0f} ha. Zoom in, or search it as a batch job.")
        return self._buildings(Limits().keep(search.run()), crs)

    def prefetch(self, area: shapely.Geometry, crs: object = None) -> None:
        """Start encoding the tiles under `area`, from its centre outwards. Prompts go first."""
        grid, region = self._predictor.grid, self._covered(area, crs)
        if region.is_empty:
            return self._tiles.prefetch([])
        centre = shapely.shortest_line(region, region.envelope.centroid).interpolate(0)
        near = region & centre.buffer(AHEAD**0.5 * 512 * grid.affine.a, cap_style="square")
        tiles = covering_tiles(grid, near)
        self._tiles.prefetch(sorted(tiles, key=lambda tile: tile.window(grid).extent.geom.centroid.distance(centre)))

    def gate_weights(self, area: shapely.Geometry, crs: object = None) -> tuple[GeoBox, dict[str, NDArray[np.float32]]]:
        """How much each sensor is trusted in `area`, from 0 to 1; NaN where nothing is encoded yet."""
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
        self._tiles.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _buildings(self, predictions: Sequence[Prediction], crs: object) -> list[Building]:
        footprints = self._shaper.partition(self._shaper.shape(predictions))
        project = self._projection(crs, "INVERSE")
        return [
            replace(building, geometry=shapely.transform(building.geometry, project, interleaved=False))
            for building in describe(self._predictor, footprints)
        ]

    def _covered(self, area: shapely.Geometry | Sequence[float], crs: object) -> shapely.Geometry:
        region = self._to_grid(area, crs)
        finite = np.isfinite(shapely.get_coordinates(region)).all()
        return shapely.make_valid(region) & self.scene.coverage if finite else self.scene.coverage

    def _to_grid(self, shape: Any, crs: object) -> Any:
        shape = shape if isinstance(shape, shapely.Geometry) else shapely.box(*shape)
        return shapely.transform(shape, self._projection(crs, "FORWARD"), interleaved=False)

    def _projection(self, crs: object, direction: str) -> Any:
        assert self.scene.grid.crs is not None  # nosec B101
        transformer = _transformer(self.scene.crs if crs is None else crs, self.scene.grid.crs.proj)
        return lambda x, y: transformer.transform(x, y, direction=direction)


@lru_cache(maxsize=16)
def _transformer(source: object, target: pyproj.CRS) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(parse_crs(source, "crs"), target, always_xy=True)
