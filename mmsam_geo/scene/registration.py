"""Co-registration of a scene: which sensor stays in place (the anchor), and how the others move onto it.

Every shift is estimated against one reference, usually the photo. A sensor reaches the anchor by its own shift less the
anchor's, so the estimates hold whichever sensor is the anchor.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from rasterio.features import rasterize

from mmsam_geo.pixels import Pixels
from mmsam_geo.progress import progress
from mmsam_geo.scene.alignment import (
    COARSEST_PIXEL,
    MIN_SHIFT,
    RADAR,
    Pair,
    Read,
    Region,
    Shift,
    ShiftField,
    Tolerances,
    read_moved,
)
from mmsam_geo.scene.normalise import Normalise
from mmsam_geo.sources.hyperspectral import false_colour_bands
from mmsam_geo.sources.source import Source

logger = logging.getLogger(__name__)

HEIGHTS = ("height", "mslidar")
"""The sensors whose first band is height above ground."""
SUNLIT = ("rgb", "hsi")
MAX_PROMPTS, MAX_REGIONS = 120, 9
"""How much of a large job is sampled, to choose the anchor and to report the shifts."""

# All in metres.
RING = 2.0  # the ground round a prompt with which it is compared
SLACK = 1.5  # the rim of a prompt, which in a loose box is often not roof
CLICK_RADIUS = 4.0
MAX_SHOWN_PIXEL = 12  # no shift would show in coarser pixels


class Registration:
    """The shifts between the sensors of a scene. With `align` false there are none."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        normalise: Mapping[str, Normalise],
        footprints: Mapping[str, shapely.Geometry],
        grid: GeoBox,
        reference: str,
        align: bool,
    ) -> None:
        self._sources, self._crs = sources, grid.crs
        self._leader = {sensor: sensor for sensor in sources}
        if "height" in same_cloud(sources, "mslidar"):
            self._leader["mslidar"] = "height"  # made from the same points, so they move as one
        self._reference = reference = self._leader[reference]
        self._pictures = {name: partial(_picture, name, source, normalise[name]) for name, source in sources.items()}
        self.fields: dict[str, ShiftField] = {}
        for sensor in dict.fromkeys(self._leader.values()):
            overlap = footprints[sensor] & footprints[reference]
            resolution = max(sources[sensor].resolution, sources[reference].resolution)
            if align and sensor != reference and overlap.area and resolution <= COARSEST_PIXEL:
                both = {sensor, reference}
                shadows = bool(both.intersection(HEIGHTS) and both.intersection(SUNLIT))
                tolerances = RADAR if "sar" in both else Tolerances()
                pair = Pair(self._pictures[reference], self._pictures[sensor], shadows, tolerances)
                self.fields[sensor] = ShiftField(pair, overlap, grid, resolution)
        clouds = [sensor for sensor in HEIGHTS if sensor in sources and is_cloud(sources[sensor])]
        self.anchor, self._reason = (clouds[0], " because it is a point cloud") if clouds else (reference, "")
        self._reported: set[str] = set()

    def keep_in_place(self, sensor: str, reason: str = "") -> None:
        self.anchor, self._reason = self._leader[sensor], reason

    def undoes_lean(self, sensor: str) -> bool:
        """Heights show where a building stands, so a leaning roof may move onto them, but they never move onto it."""
        return sensor == self.anchor and sensor in HEIGHTS

    def read(self, sensor: str, window: GeoBox) -> Pixels:
        """A sensor's physical values, moved onto the anchor."""
        read, sensor = self._sources[sensor].read, self._leader[sensor]
        if sensor == self.anchor or not self.fields or window.affine.a > MAX_SHOWN_PIXEL:
            return read(window)
        moves = self._moves(sensor, window)
        self._report(sensor, moves.mean(axis=(1, 2)))
        return read_moved(read, window, moves)

    def move_at(self, sensor: str, point: NDArray[np.float64]) -> NDArray[np.float64]:
        """Metres east and north by which a sensor moves onto the anchor at a point."""
        window = GeoBox((1, 1), Affine(1, 0, point[0] - 0.5, 0, -1, point[1] + 0.5), self._crs)
        return self._moves(self._leader[sensor], window)[:, 0, 0].round(3)

    def survey(self, sensor: str) -> list[tuple[Shift, bool]]:
        """Every region's shift of a sensor against the anchor, and whether it is applied. This reads it all."""
        own = self.fields.get(self._leader[sensor])
        field = own or self.fields.get(self.anchor)
        if field is None or self._leader[sensor] == self.anchor:
            return []
        shifts, regions = [], field.regions()
        with progress(f"Matching {sensor}", len(regions), "regions") as advance:
            for region in regions:
                shift = field.shift(*region)
                move = self.move_at(sensor, centres_of(shift.region.extent.geom)[0])
                east, north = move if move.any() else np.array([shift.east, shift.north]) * (1 if own else -1)
                shifts.append((replace(shift, east=float(east), north=float(north)), bool(move.any())))
                advance()
        return shifts

    def sampled_moves(self, points: NDArray[np.float64]) -> dict[str, list[dict[str, float]]]:
        """For each sensor that moves, its move at one of the points in each of the regions that hold the most."""
        moves: dict[str, list[dict[str, float]]] = {}
        for members in self._busiest_regions(points):
            point = points[members[len(members) // 2]]
            for sensor in self._sources:
                if (move := self.move_at(sensor, point)).any():
                    self._report(sensor, move)
                    values = np.r_[point, move].round(2).tolist()
                    moves.setdefault(sensor, []).append(dict(zip(("x", "y", "east", "north"), values, strict=True)))
        return moves

    def read_centres(self) -> NDArray[np.float64]:
        """The centres of the regions whose shifts have been estimated so far."""
        return centres_of(np.array([window.extent.geom for f in self.fields.values() for window in f.estimated()]))

    def anchor_to(self, prompts: NDArray[np.object_]) -> None:
        """Keep in place the sensor that the prompts fit best. Where nothing would move, the anchor stays as it is."""
        prompts = prompts[~(shapely.is_missing(prompts) | shapely.is_empty(prompts))]
        centres = centres_of(prompts)
        candidates = [self.anchor, *(sensor for sensor in self._sources if sensor != self.anchor)]
        fits: list[NDArray[np.float64]] = []
        for members in self._busiest_regions(centres):
            for index in members[:: -(-len(members) // (MAX_PROMPTS - len(fits)))]:
                moves = {sensor: self.move_at(sensor, centres[index]) for sensor in candidates}
                if np.hypot(*np.transpose([*moves.values()])).max() >= MIN_SHIFT:
                    fits.append(self._fits(prompts[index], moves))
            if len(fits) >= MAX_PROMPTS * 3 // 4:
                break
        if np.any(fits):
            self.keep_in_place(candidates[int(np.sum(fits, axis=0).argmax())], " because the prompts fit it")

    def _fits(self, prompt: shapely.Geometry, moves: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        """For each sensor, how well the prompt stands out from its surroundings if it was drawn on that sensor."""
        shape = prompt if prompt.area else prompt.buffer(CLICK_RADIUS)
        core = shape.buffer(-SLACK, join_style="mitre") or shape
        ring = shape.buffer(RING, join_style="mitre") - shape
        fits = np.zeros(len(moves))
        for witness in {self._reference, *(sensor for sensor in HEIGHTS if sensor in moves)}:
            offsets = [move - moves[witness] for move in moves.values()]
            zones = [shapely.transform(np.array([core, ring]), partial(np.add, offset)) for offset in offsets]
            fits += _contrasts(self._pictures[witness], zones, self._crs, raised=witness in HEIGHTS)
        return fits

    def _busiest_regions(self, points: NDArray[np.float64]) -> Iterator[NDArray[np.intp]]:
        """The indices of the points in each region, from the region that holds the most."""
        if self.fields:
            regions: list[Region] = next(iter(self.fields.values())).regions_at(points)
            for region, _ in Counter(sorted(regions)).most_common(MAX_REGIONS):
                members = np.flatnonzero((np.array(regions) == region).all(axis=1))
                yield members[np.lexsort(points[members].T)]

    def _moves(self, sensor: str, window: GeoBox) -> NDArray[np.float64]:
        return self._onto_reference(sensor, window) - self._onto_reference(self.anchor, window)

    def _onto_reference(self, sensor: str, window: GeoBox) -> NDArray[np.float64]:
        field = self.fields.get(sensor)
        return field.moves(window, self.undoes_lean(sensor)) if field else np.zeros((2, 1, 1))

    def _report(self, sensor: str, move: NDArray[np.float64]) -> None:
        if sensor not in self._reported and np.hypot(*move) >= 0.5:
            self._reported.add(sensor)
            logger.info(
                "%s stays in place%s. %s moves onto it, by %+.1f m east and %+.1f m north where it was first read. "
                "--align-to chooses the sensor that stays, and --no-align moves none.",
                *(f"{self.anchor} ({self._sources[self.anchor].label})", self._reason, sensor, *move),
            )


def centres_of(shapes: NDArray[np.object_] | shapely.Geometry) -> NDArray[np.float64]:
    """(n, 2) as x and y. Missing and empty shapes have none."""
    return shapely.get_coordinates(shapely.centroid(shapes))


def is_cloud(source: Source) -> bool:
    return "points" in source.describe()


def same_cloud(sources: Mapping[str, Source], sensor: str) -> list[str]:
    """The sensors that are made from the same point cloud as `sensor`, such as its colours and its heights."""
    if sensor not in sources or not is_cloud(sources[sensor]):
        return []
    return [other for other, source in sources.items() if source.label == sources[sensor].label and is_cloud(source)]


def _picture(sensor: str, source: Source, normalise: Normalise, window: GeoBox) -> Pixels:
    """What is matched: three colours, the mean of the polarisations, or else the first band."""
    pixels = normalise(source.read(window))
    if sensor == "sar":
        return Pixels(pixels.values.mean(axis=0, keepdims=True), pixels.valid)
    return Pixels(pixels.values[false_colour_bands(source.bands) if sensor in SUNLIT else [0]], pixels.valid)


def _contrasts(read: Read, zones: list[NDArray[np.object_]], crs: CRS | None, raised: bool) -> NDArray[np.float64]:
    """For each pair of a core and a ring, how much their means differ; with `raised`, how much higher the core is.

    All are 0 if any zone has no data, since the pairs could then not be compared.
    """
    bounds = shapely.total_bounds(zones)
    window = GeoBox.from_bbox(tuple(bounds), crs, resolution=max(0.5, (bounds[2:] - bounds[:2]).max() / 200))
    pixels = read(window)
    contrasts = []
    for core, ring in zones:
        labels = rasterize([(ring, 2), (core, 1)], window.shape.yx, transform=window.affine) * pixels.valid
        if not ((labels == 1).any() and (labels == 2).any()):
            return np.zeros(len(zones))
        difference = pixels.values[:, labels == 1].mean(axis=1) - pixels.values[:, labels == 2].mean(axis=1)
        contrasts.append(2 * difference[0] if raised else np.linalg.norm(difference))  # heights are the surer sign
    return np.array(contrasts)
