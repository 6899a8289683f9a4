"""Encoding a scene's tiles, and decoding prompts on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.routing import route
from mmsam_geo.inference.runtime import open_runtime
from mmsam_geo.inference.subgraphs import Runtime, Subgraph
from mmsam_geo.inference.visibility import share_seen
from mmsam_geo.models.decoding import batches
from mmsam_geo.models.prompting import CELL, LOGIT, Prompt
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.polygons.trace import fit_to_box, trace
from mmsam_geo.scene import Scene
from mmsam_geo.scene.grid import FINEST
from mmsam_geo.scene.tiles import Tile, plan_tiles

LONGEST_REACH = 1000
ZOOMS = {"fast": 1.0, "best": 1.6}


@dataclass(frozen=True)
class Embedding:
    """A tile's fused features. With no data in the tile it has no sensors and no levels."""

    tile: Tile
    levels: list[NDArray[np.float16]]
    valid: dict[str, NDArray[np.float32]]
    """By sensor, the share of each 4 px that it saw."""
    weights: dict[str, NDArray[np.float32]]
    """By sensor, the gate's weight in each 16 px."""
    heights: NDArray[np.float32] | None = None
    """Metres above ground in each 4 px, where the scene has heights."""

    @property
    def seen(self) -> NDArray[np.bool_]:
        """Where, in each 4 px, any sensor has data."""
        return np.max(list(self.valid.values()), 0) > 0


@dataclass(frozen=True)
class Outline:
    """What one prompt gave, in the grid's CRS. With no sensors, the prompt was outside the data."""

    geometry: shapely.MultiPolygon | None = None
    score: float = float("nan")
    sensors: tuple[str, ...] = ()
    height: float = float("nan")
    """The roof's median height above ground, in metres."""


class Engine:
    """A scene and a model. Tiles and prompts are in pixels of `grid`. Safe to use from any thread."""

    def __init__(self, scene: Scene, spec: ModelSpec, quality: str = "fast", runtime: Runtime | None = None) -> None:
        if quality not in ZOOMS:
            raise InputError(f"{quality}: not a quality. Choose {' or '.join(ZOOMS)}.")
        self.scene, self.spec = scene, spec
        # Zooming helps only while the data has detail to show, and while a house still fits the model.
        detailed = min(source.resolution for source in scene.sources.values()) < 1.1 * scene.resolution
        zoom = float(np.clip(scene.resolution / FINEST, 1, ZOOMS[quality])) if detailed else 1.0
        shape = np.ceil(np.multiply(scene.grid.shape.yx, zoom)).astype(int).tolist()
        self.grid = GeoBox(shape, scene.grid.affine @ Affine.scale(1 / zoom), scene.grid.crs)
        self.encoders = route(spec, scene.sensors)
        self.runtime = runtime or open_runtime(spec)

    def encode(self, tile: Tile, before_run: Callable[[], None] = lambda: None) -> Embedding:
        """`before_run` is called ahead of each long step, and may raise to abandon the tile."""
        window = tile.window(self.grid)
        features, valid = [], {}
        for sensor, encoder in self.encoders.items():
            pixels = self.scene.read(sensor, window)
            if pixels.valid.any():
                image = pixels if encoder == sensor else self.scene.false_colour(sensor, pixels)
                before_run()
                features.append(self.runtime.run(Subgraph("encode", (encoder,), tile.size), [image.values[None]]))
                valid[sensor] = share_seen(pixels, photo=sensor == "rgb" and len(self.encoders) > 1)
        heights = self.scene.read_physical("height", window.zoom_out(LOGIT))[0] if "height" in valid else None
        if len(valid) < 2:
            alone = {sensor: np.ones((tile.size // CELL,) * 2, np.float32) for sensor in valid}
            return Embedding(tile, features[0] if features else [], valid, alone, heights)
        inputs = [np.stack(list(valid.values()))[None], *(level for levels in features for level in levels)]
        *levels, weights = self.runtime.run(Subgraph("fuse", tuple(valid)), inputs)
        return Embedding(tile, levels, valid, dict(zip(valid, weights[0], strict=True)), heights)

    def outline(
        self, embedding: Embedding, prompts: Sequence[Prompt], encode: Callable[[Tile], Embedding] | None = None
    ) -> list[Outline]:
        """`encode` stands in for this engine's own, where a clicked building needs a wider tile."""
        tile, cells = embedding.tile, embedding.tile.size // CELL
        local = [prompt.within(tile.x, tile.y, tile.scale) for prompt in prompts]
        sensors = [_seen_by(embedding, prompt) for prompt in local]
        seen = [index for index, names in enumerate(sensors) if names]
        placement = tile.window(self.grid).affine
        outlines = [Outline()] * len(prompts)
        for batch in batches([local[index] for index in seen], cells, self.spec.is_sam1, self.runtime.decoded_together):
            windows = [np.concatenate(batch.cut([level] * len(batch.members), cells)) for level in embedding.levels]
            results = self.runtime.run(Subgraph("decode"), [*windows, batch.points, batch.labels, batch.origins])
            for member, origin, logits, scores in zip(batch.members, batch.origins, *results, strict=True):
                index = seen[member]
                best = self._candidate(local[index], scores)
                if wider := _wider(prompts[index], logits[best]):
                    [(own, _)] = plan_tiles([wider.extent])
                    [outlines[index]] = self.outline((encode or self.encode)(own), [wider], encode)
                    continue
                transform = placement @ Affine(LOGIT, 0, float(origin[0]), 0, LOGIT, float(origin[1]))
                geometry = _fitted(trace(logits[best], transform), local[index], placement)
                score = float(np.clip(scores[best], 0, 1)) if geometry else float("nan")
                outlines[index] = Outline(
                    geometry, score, sensors[index], _roof_height(embedding, origin, logits[best])
                )
        return outlines

    def _candidate(self, prompt: Prompt, scores: NDArray[np.float32]) -> int:
        """One click could mean a tile, a roof or a block, unless the decoder knows buildings. SAM then offers three."""
        ambiguous = prompt.box is None and len(prompt.clicks) == 1 and not self.spec.tuned_decoder
        return 1 + int(scores[1:].argmax()) if ambiguous else 0


def _wider(prompt: Prompt, logits: NDArray[np.float32]) -> Prompt | None:
    """For clicks whose building runs out of its window, the same clicks with more room."""
    rim = logits[[0, -1]], logits[:, [0, -1]]
    cut = prompt.box is None and prompt.reach < LONGEST_REACH and (rim[0] > 0).sum() + (rim[1] > 0).sum() > 4
    return replace(prompt, reach=2.3 * prompt.reach) if cut else None


def _roof_height(embedding: Embedding, origin: NDArray[np.float32], logits: NDArray[np.float32]) -> float:
    if embedding.heights is None:
        return float("nan")
    column, row = (origin // LOGIT).astype(int)
    window = embedding.heights[row : row + len(logits), column : column + len(logits)]
    roof = window[(logits > 0) & np.isfinite(window)]
    return float(np.median(roof)) if roof.size else float("nan")


def _seen_by(embedding: Embedding, prompt: Prompt) -> tuple[str, ...]:
    x0, y0, x1, y1 = (prompt.anchor // LOGIT).clip(0).astype(int)
    return tuple(sensor for sensor, valid in embedding.valid.items() if valid[y0 : y1 + 1, x0 : x1 + 1].any())


def _fitted(shape: shapely.MultiPolygon | None, prompt: Prompt, placement: Affine) -> shapely.MultiPolygon | None:
    """A box bounds its building, unless a click beyond it says that it was drawn too small."""
    if shape is None or prompt.box is None or (prompt.anchor != prompt.box).any():
        return shape
    corners = (placement @ tuple(corner) for corner in prompt.box.reshape(2, 2))
    return fit_to_box(shape, shapely.multipoints(list(corners)).envelope, placement.a)
