"""A co-registered scene on disk: the stack of its bands, the shifts, and a picture of before and after."""

import csv
import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox
from PIL import Image

from mmsam_geo.outputs.drafts import check_file, draft_folder, protect_inputs, put_in_place, reporting, resolved
from mmsam_geo.outputs.geotiff import check_geotiff, write_cog
from mmsam_geo.outputs.picture import draw_outlines, save_panels
from mmsam_geo.outputs.provenance import provenance
from mmsam_geo.pixels import Pixels
from mmsam_geo.scene import Scene
from mmsam_geo.scene.alignment import Shift
from mmsam_geo.sources.crs import LONLAT, is_local, to_crs

logger = logging.getLogger(__name__)

PANEL = 512  # pixels

Shifts = list[tuple[Shift, bool]]
"""Each region's shift, and whether it is applied."""


def check_aligned(path: Path, overwrite: bool, inputs: Iterable[str]) -> None:
    """Refuse, before any work, to replace one of the files `inputs`, or without `overwrite` anything."""
    protect_inputs(_targets(path), inputs)
    check_geotiff(path, overwrite)
    for target in _targets(path)[1:]:
        check_file(target, overwrite)


def write_aligned(scene: Scene, path: Path, overwrite: bool) -> tuple[Path, Path, Path]:
    """Returns the stack, the table of shifts and the picture."""
    stack, table, picture = _targets(path)
    shifts = {sensor: _surveyed(scene, sensor) for sensor in scene.sensors if sensor != scene.anchor}
    bands = [f"{sensor}: {band}" for sensor, source in scene.sources.items() for band in source.bands]
    metadata = provenance(
        {sensor: source.label for sensor, source in scene.sources.items()}, {"resolution": scene.resolution}, scene
    )
    write_cog(stack, scene.grid, bands, partial(_read_stack, scene), overwrite=overwrite, metadata=metadata)
    _write_table(table, shifts, overwrite)
    panels = {caption: panel for sensor in shifts for caption, panel in _panels(scene, sensor, shifts[sensor]).items()}
    save_panels(picture, panels or {scene.anchor: _backdrop(scene, _window(scene, scene.anchor, None))})
    return stack, table, picture


def _targets(path: Path) -> tuple[Path, Path, Path]:
    stack = resolved(path)
    return stack, stack.with_suffix(".shifts.csv"), stack.with_suffix(".before-after.png")


def _surveyed(scene: Scene, sensor: str) -> Shifts:
    shifts = scene.registration.survey(sensor)
    if not shifts:
        logger.info("%s: no shift is estimated (--no-align, or the data is too coarse).", sensor)
        return []
    moved, unclear = sum(applied for _, applied in shifts), sum(not (s.certain or applied) for s, applied in shifts)
    counts = moved, len(shifts) - moved - unclear, unclear
    logger.info("%s against %s: regions moved: %d, in place: %d, unclear: %d.", sensor, scene.anchor, *counts)
    return shifts


def _read_stack(scene: Scene, window: GeoBox) -> Pixels:
    """Each sensor keeps its own voids, as NaN."""
    values = np.concatenate([scene.read_physical(sensor, window) for sensor in scene.sensors])
    return Pixels(values, ~np.isnan(values).all(axis=0))


def _write_table(path: Path, shifts: dict[str, Shifts], overwrite: bool) -> None:
    with draft_folder(path) as folder, reporting(path):
        with (folder / path.name).open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["sensor", "lon", "lat", "east_m", "north_m", "confidence", "applied"])
            table.writerows([sensor, *_row(*shift)] for sensor in shifts for shift in shifts[sensor])
        put_in_place(folder / path.name, path, overwrite)


def _row(shift: Shift, applied: bool) -> list[object]:
    """A site grid has no longitude and latitude, so there the region's centre is given in its metres."""
    centre, crs = np.array([shift.region.extent.geom.centroid]), shift.region.crs
    lon, lat = (centre if is_local(crs) else to_crs(centre, crs, LONLAT))[0].coords[0]
    found = [f"{shift.east:.2f}", f"{shift.north:.2f}"] if shift.clearest else ["", ""]
    return [f"{lon:.6f}", f"{lat:.6f}", *found, f"{shift.confidence:.1f}", "yes" if applied else "no"]


def _panels(scene: Scene, sensor: str, shifts: Shifts) -> dict[str, Image.Image]:
    """The sensor's edges over the sensor that stays in place, where the evidence is clearest."""
    best, applied = max(shifts, key=lambda entry: (entry[1], entry[0].confidence), default=(None, False))
    window = _window(scene, sensor, best.clearest if best else None)
    outcome = f"moved {best.east:+.1f} m east, {best.north:+.1f} m north" if best and applied else "not moved"
    backdrop = _backdrop(scene, window)
    return {
        f"{sensor} before": _with_edges(backdrop, scene.read_unaligned(sensor, window)),
        f"{sensor} after: {outcome}": _with_edges(backdrop, scene.read(sensor, window)),
    }


def _window(scene: Scene, sensor: str, centre: tuple[float, float] | None) -> GeoBox:
    overlap = scene.footprints[sensor] & scene.footprints[scene.anchor]
    column, row = ~scene.grid.affine @ (centre or (overlap or scene.coverage).representative_point().coords[0])
    corner = Affine.translation(round(column) - PANEL // 2, round(row) - PANEL // 2)
    return GeoBox((PANEL, PANEL), scene.grid.affine @ corner, scene.grid.crs)


def _backdrop(scene: Scene, window: GeoBox) -> Image.Image:
    return draw_outlines(scene.false_colour(scene.anchor, scene.read(scene.anchor, window)), window, {})


def _with_edges(backdrop: Image.Image, pixels: Pixels) -> Image.Image:
    strength = np.nan_to_num(np.hypot(*np.gradient(np.where(pixels.valid, pixels.values[0], np.nan))))
    low, high = np.percentile(strength, [90, 99])
    opacity = np.clip((strength - low) / (high - low + 1e-9), 0, 1)
    panel = backdrop.copy()
    panel.paste("yellow", mask=Image.fromarray((opacity * 220).astype(np.uint8)))
    return panel
