"""The one way through the model: encode a scene's tiles, fuse the sensors, and decode prompts."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.inference.passes import decode, fuse, share_seen
from mmsam_geo.inference.placing import BOX_LIKE, ShapedPrompt
from mmsam_geo.inference.routing import route
from mmsam_geo.inference.runtime import encoding_parts, open_runtime, outlining_parts
from mmsam_geo.inference.strips import encode_data, run_on_data
from mmsam_geo.inference.subgraphs import Runtime, Subgraph
from mmsam_geo.inference.voids import across_voids
from mmsam_geo.models.prompting import LOGIT, Prompt
from mmsam_geo.models.spec import ModelSpec
from mmsam_geo.pixels import SMALL_TILE, Pixels
from mmsam_geo.polygons.edges import EdgeMap
from mmsam_geo.polygons.trace import main_parts, offset, trace
from mmsam_geo.scene import Scene
from mmsam_geo.scene.grid import FINEST
from mmsam_geo.scene.tiles import Tile, plan_tiles

MAX_REACH = 1000
"""Pixels. A clicked building is followed no farther from its clicks."""
SHAPE_SLACK = 0.5
"""Metres by which a building may stick out of a prompt's own shape, unless that is a turned box."""
SEEN = 0.08
"""A sensor shows a building if its own mean probability of one, within the outline, is at least this."""
UNSEEN_LOGIT = -3.0
ZOOMS = {"fast": 1.0, "best": 1.6}
HEIGHTS_ZOOM = 1.3
"""For fine heights with no other sensor. Their adapter works at half resolution, which loses narrow roofs."""


@dataclass(frozen=True)
class Embedding:
    """A tile's fused features. With no data in the tile it has no sensors and no levels."""

    tile: Tile
    levels: list[NDArray[np.float16]]
    valid: dict[str, NDArray[np.float32]]
    """By sensor, the share of each 4 px that it saw."""
    weights: dict[str, NDArray[np.float32]]
    """By sensor, the gate's weight in each 16 px."""
    evidence: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """For each sensor that the detector knows, its logits on that sensor's own features. See `detector_logits`."""
    edges: EdgeMap | None = None
    """The tile's photo and heights, if it has either, for fitting walls to."""

    @property
    def seen(self) -> NDArray[np.bool_]:
        """Where, in each 4 px, any sensor has data."""
        return np.max(list(self.valid.values()), 0) > 0


@dataclass(frozen=True)
class Logits:
    """A mask before its threshold: `values`, (rows, columns), are positive on the building."""

    values: NDArray[np.float32]
    transform: Affine
    """From column and row, counted at the cells' corners, to the grid's CRS."""
    edges: EdgeMap | None = None


@dataclass(frozen=True)
class Prediction:
    """What the model gave for one prompt, in the grid's CRS. With no sensors, the prompt was outside the data."""

    geometry: shapely.MultiPolygon | None = None
    """The logits' zero contour, clipped to the prompt."""
    score: float = float("nan")
    sensors: tuple[str, ...] = ()
    """Those that have data at the prompt."""
    seen_by: tuple[str, ...] = ()
    """Those of them that show a building there."""
    prompt_shape: shapely.Geometry | None = None
    """The prompt's own shape, where it was more than a north-up box."""
    logits: Logits | None = None
    """Not clipped. They are dropped once the footprint is shaped."""
    prompted: bool = True
    """Whether the prompt was the user's, and not the detector's."""
    roofed: tuple[tuple[float, float], ...] = ()
    """Once it is shaped, the middles of its walls beyond which the heights show a roof going on."""


class Predictor:
    """A scene and a model, both open. Tiles and prompts are in pixels of `grid`. Safe to use from any thread.

    It uses the scene's `sensors`, by default all. Without `co_registered`, each is read where its files place it.
    """

    def __init__(
        self,
        scene: Scene,
        spec: ModelSpec,
        quality: str = "fast",
        runtime: Runtime | None = None,
        *,
        sensors: Collection[str] | None = None,
        co_registered: bool = True,
    ) -> None:
        if quality not in ZOOMS:
            raise InputError(f"{quality}: not a quality. Choose {' or '.join(ZOOMS)}.")
        self.scene, self.spec, self.quality, self.co_registered = scene, spec, quality, co_registered
        self.sensors = {name: bands for name, bands in scene.sensors.items() if sensors is None or name in sensors}
        self.coverage = shapely.union_all([scene.footprints[sensor] for sensor in self.sensors])
        zoom = _zoom(scene, spec, quality)
        shape = np.ceil(np.multiply(scene.grid.shape.yx, zoom)).astype(int).tolist()
        self.grid = GeoBox(shape, scene.grid.affine @ Affine.scale(1 / zoom), scene.grid.crs)
        self.encoders = route(spec, self.sensors)
        self.runtime = runtime or open_runtime(spec)

    def subset(self, sensors: Collection[str], *, co_registered: bool = True) -> "Predictor":
        """A predictor for any of the scene's sensors, on the same open scene, grid and runtime."""
        return Predictor(
            self.scene, self.spec, self.quality, self.runtime, sensors=sensors, co_registered=co_registered
        )

    def subgraphs(self, tile_sizes: Collection[int], prompted: bool = False) -> list[Subgraph]:
        """What the runtime will be asked to run on tiles of these sizes."""
        sizes = {*tile_sizes, SMALL_TILE}  # A large tile may need small ones.
        parts = outlining_parts(self.spec, list(self.encoders.values()), sizes, prompted)
        return [*parts, Subgraph("detect")] if set(self.sensors) & set(self.spec.finds) else parts

    def encode(self, tile: Tile, before_run: Callable[[], None] = lambda: None, prompted: bool = False) -> Embedding:
        """`before_run` is called ahead of each long step, and may raise to abandon the tile.

        A tile that is only `prompted`, and not searched, can be encoded more cheaply.
        """
        window = tile.window(self.grid)
        read = self.scene.read if self.co_registered else self.scene.read_unaligned
        parts = encoding_parts(self.spec, self.encoders.values(), tile.size, prompted)
        features, valid, pictures = {}, {}, []
        for sensor, encoder in self.encoders.items():
            pixels = read(sensor, window)
            if pixels.valid.any():
                image = self._image(sensor, pixels)
                before_run()
                features[sensor] = encode_data(self.runtime, parts[encoder], image, pixels.valid)
                valid[sensor] = share_seen(pixels.valid)
                if sensor in ("rgb", "height"):
                    pictures.append((pixels.values[: 3 if sensor == "rgb" else 1], pixels.valid))
        levels, weights = fuse(self.runtime, features, valid, self.scene.newest_of(features))
        evidence = {s: self._detected(own, valid[s] > 0) for s, own in features.items() if s in self.spec.finds}
        return Embedding(tile, levels, valid, weights, evidence, EdgeMap(pictures, window.affine) if pictures else None)

    def detector_logits(self, embedding: Embedding) -> NDArray[np.float32]:
        """(2, rows, columns), one for each 4 px: the logits of a building, and of its core, from the fused features."""
        if len(embedding.valid) == len(embedding.evidence) == 1:
            return next(iter(embedding.evidence.values()))
        return self._detected(embedding.levels, embedding.seen)

    def predict(
        self,
        embedding: Embedding,
        prompts: Sequence[Prompt],
        encode: Callable[[Tile], Embedding] | None = None,
        *,
        clip: bool = True,
    ) -> list[Prediction]:
        """One for each prompt. `encode` stands in for this predictor's own, where a click needs a wider tile.

        With `clip`, an outline stays within its box. A box from the detector is too rough for that.
        """
        tile = embedding.tile
        local = [self._with_turned_box(prompt).within(tile.x, tile.y, tile.scale) for prompt in prompts]
        sensors = [_sensors_at(embedding, prompt) for prompt in local]
        seen = [index for index, names in enumerate(sensors) if names]
        placement = tile.window(self.grid).affine
        predictions, void = [Prediction()] * len(prompts), ~embedding.seen if seen else np.empty(0, bool)
        for found in decode(self.runtime, self.spec, embedding.levels, [local[index] for index in seen]):
            index = seen[found.index]
            best = self._candidate(local[index], found.scores)
            if wider := _wider(prompts[index], found.masks[best]):
                [(own, _)] = plan_tiles([wider.extent])
                [predictions[index]] = self.predict((encode or self.encode)(own), [wider], encode)
            else:
                values, trust = across_voids(found.masks[best], void, found.to_pixels, local[index].box)
                if len(clicks := local[index].clicks):
                    from mmsam_geo.inference.clicks import obeying  # which imports much of SciPy

                    values = obeying(values, np.column_stack([*(~found.to_pixels @ clicks.T[:2]), clicks[:, 2]]))
                logits = Logits(values, placement @ found.to_pixels, embedding.edges)
                score = trust * float(found.scores[best])
                seen_by = _seen_by(embedding, sensors[index], values > 0, found.to_pixels)
                predictions[index] = replace(
                    self._traced(logits, score, prompts[index], sensors[index], clip), seen_by=seen_by
                )
        return predictions

    def _image(self, sensor: str, pixels: Pixels) -> NDArray[np.float32]:
        """The bands that the sensor's encoder takes."""
        if self.encoders[sensor] != sensor:
            return self.scene.false_colour(sensor, pixels).values
        mixing = self.spec.band_mixing(sensor, self.scene.sources[sensor].bands)
        return pixels.values if mixing is None else np.tensordot(mixing, pixels.values, 1)

    def _detected(self, levels: list[NDArray[np.float16]], seen: NDArray[np.bool_]) -> NDArray[np.float32]:
        [logits] = run_on_data(self.runtime, Subgraph("detect"), levels, seen)
        return np.where(seen, logits[0], np.float32(UNSEEN_LOGIT))

    def _with_turned_box(self, prompt: Prompt) -> Prompt:
        if not isinstance(prompt, ShapedPrompt) or not (box := shapely.oriented_envelope(prompt.shape)).area:
            return prompt
        return replace(prompt, turned=np.column_stack(~self.grid.affine @ shapely.get_coordinates(box)[:4].T))

    def _candidate(self, prompt: Prompt, scores: NDArray[np.float32]) -> int:
        """Which of SAM's masks to take.

        One click could mean a roof's slope, the roof or the block, so stock SAM offers three masks after its first.
        A decoder that was tuned on buildings needs only the first.
        """
        ambiguous = prompt.box is None and len(prompt.clicks) == 1 and not self.spec.tuned_decoder
        return 1 + int(scores[1:].argmax()) if ambiguous else 0

    def _traced(self, logits: Logits, score: float, prompt: Prompt, sensors: tuple[str, ...], clip: bool) -> Prediction:
        geometry = trace(logits.values, logits.transform)
        shape = prompt.shape if isinstance(prompt, ShapedPrompt) else None
        if clip and geometry and (limit := self._limit(prompt, shape)):
            geometry = main_parts(geometry & limit)
        score = float(np.clip(score, 0, 1)) if geometry else float("nan")
        return Prediction(geometry, score, sensors, (), shape, logits)

    def _limit(self, prompt: Prompt, shape: shapely.Geometry | None) -> shapely.Geometry | None:
        """A box bounds its building, unless a click beyond it says that it was drawn too small."""
        if prompt.box is None or (prompt.anchor != prompt.box).any():
            return None
        box = shapely.multipoints([self.grid.affine @ tuple(corner) for corner in prompt.box.reshape(2, 2)]).envelope
        if shape is None:
            return box
        is_box = shape.area > BOX_LIKE * shapely.oriented_envelope(shape).area
        return box & offset(shape, 0 if is_box else SHAPE_SLACK)


def _zoom(scene: Scene, spec: ModelSpec, quality: str) -> float:
    """Zooming helps only while the data has detail to show, and while a house still fits the model."""
    cell = min(source.resolution for source in scene.sources.values()) / scene.resolution
    halved = all(s == "height" and s in spec.adapters and spec.adapters[s].half_resolution for s in scene.sensors)
    zoom = max(ZOOMS[quality] if cell < 1.1 else 1, HEIGHTS_ZOOM if halved and cell * HEIGHTS_ZOOM < 2 else 1)
    return float(np.clip(scene.resolution / FINEST, 1, zoom))


def _wider(prompt: Prompt, logits: NDArray[np.float32]) -> Prompt | None:
    """For clicks whose building runs out of its window, the same clicks with more room."""
    rim = logits[[0, -1]], logits[:, [0, -1]]
    cut = prompt.box is None and prompt.reach < MAX_REACH and (rim[0] > 0).sum() + (rim[1] > 0).sum() > 4
    return replace(prompt, reach=2.3 * prompt.reach) if cut else None


def _seen_by(
    embedding: Embedding, sensors: Sequence[str], mask: NDArray[np.bool_], to_pixels: Affine
) -> tuple[str, ...]:
    """Those of the sensors that show a building under the mask. One that the detector does not know is believed."""
    if not mask.any():
        return ()
    centres = np.argwhere(mask) + 0.5
    rows, columns = ((centres * to_pixels.a + [to_pixels.f, to_pixels.c]) // LOGIT).astype(int).T

    def shows(sensor: str) -> bool:
        if sensor not in embedding.evidence:
            return True
        probabilities = (1 + np.tanh(embedding.evidence[sensor][0, rows, columns] / 2)) / 2
        return bool(probabilities.mean() >= SEEN)

    return tuple(filter(shows, sensors))


def _sensors_at(embedding: Embedding, prompt: Prompt) -> tuple[str, ...]:
    x0, y0, x1, y1 = (prompt.anchor // LOGIT).clip(0).astype(int)
    return tuple(sensor for sensor, valid in embedding.valid.items() if valid[y0 : y1 + 1, x0 : x1 + 1].any())
