"""Point clouds as sources: height above ground, colour, or the six channels of multispectral LiDAR."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import project
from mmsam_geo.sources.damage import open_each
from mmsam_geo.sources.hyperspectral import LIDAR_CHANNELS
from mmsam_geo.sources.paths import label_of
from mmsam_geo.sources.points.channels import channels_by_name, channels_by_order
from mmsam_geo.sources.points.files import open_points
from mmsam_geo.sources.points.filling import MARGIN, despeckle, fill_gaps
from mmsam_geo.sources.points.placement import place
from mmsam_geo.sources.points.survey import Survey
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.terrain import Ground, above_ground
from mmsam_geo.sources.terrain.cells import Cells, Layer, Window, as_pixels
from mmsam_geo.sources.terrain.ground_filter import filtered_ground

Product = Literal["height", "colour", "mslidar"]

_MULTISPECTRAL = ("elevation", "slope", "roughness", *LIDAR_CHANNELS)


def open_lidar(
    paths: Sequence[Path], product: Product, *, crs: CRS | None, candidates: Sequence[Source], dtm: Source | None = None
) -> Source:
    """`crs` is for files that state none. Without it, the CRS of one of `candidates` is used if it plainly fits."""
    label = label_of(paths)
    files = [file for file in open_each(open_points, paths) if file]
    if not files:
        raise InputError(f"{label}: it holds no points. Download or export it again.")
    no_colour = InputError(f"{label}: its points have no colours. Give it as --lidar, and an orthophoto as --rgb.")
    if product == "colour" and not any(file.coloured for file in files):
        raise no_colour
    survey = Survey(place(files, crs, candidates), intensity=product == "mslidar")
    if survey.footprint.is_empty:
        raise InputError(f"{label}: all its points are classed as water. Give a tile with land in it.")
    if product == "colour":
        if "colour" not in survey.sample.layers:
            raise no_colour
        return _Rasterized(label, survey, ("red", "green", "blue"), _colour(survey))
    if product == "height":
        surface = _Rasterized(label, survey, ("elevation",), lambda window: _top(survey, window)[None])
    else:
        surface = _Rasterized(label, survey, _MULTISPECTRAL, _multispectral(survey, label))
    return above_ground(surface, dtm, _ground(survey))


class _Rasterized:
    def __init__(self, label: str, survey: Survey, bands: tuple[str, ...], layer: Layer) -> None:
        self._survey, self._layer = survey, layer
        self.label, self.bands = label, bands
        self.crs: CRS = survey.clouds[0].crs
        self.footprint: Geometry = project(survey.footprint, self.crs)
        self.resolution: float = survey.fine.cell

    def read(self, grid: GeoBox) -> Pixels:
        cells = np.full((len(self.bands), *grid.shape), np.nan, np.float32)
        for rows, columns in self._survey.fine.pieces(grid, self._survey.footprint):
            cells[:, rows, columns] = self._survey.fine.resample(self._layer, grid[rows, columns])
        return as_pixels(cells)

    def describe(self) -> dict[str, str]:
        clouds = self._survey.clouds
        return {
            "format": "LAS " + ", ".join(sorted({cloud.file.version for cloud in clouds})),
            "files": str(len(clouds)),
            "points": f"{sum(cloud.file.count for cloud in clouds):,}",
            "density": f"{self._survey.sample.density:.1f} pulses per m²",
            "vertical unit": ", ".join(sorted({"metre" if cloud.z_unit == 1 else "foot" for cloud in clouds})),
        }


def _filled(survey: Survey, layer: str, window: Window, among: Sequence[int] | None = None) -> Cells:
    """A layer on the fine cells, over `window` and a margin round it."""
    wide, fine = window.padded(MARGIN), survey.fine
    water = survey.cells("water", wide, fine) > 0 if survey.holds("water", wide, fine) else None
    return fill_gaps(survey.cells(layer, wide, fine, among), water)


def _trimmed(cells: Cells) -> Cells:
    return cells[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def _top(survey: Survey, window: Window) -> Cells:
    return _trimmed(despeckle(_filled(survey, "top", window)))


def _colour(survey: Survey) -> Layer:
    def read(window: Window) -> Cells:
        packed = _trimmed(_filled(survey, "colour", window))
        void = np.isnan(packed)
        bits = np.where(void, 0, packed).astype(np.uint32)
        return np.where(void, np.nan, np.stack([bits >> shift & 255 for shift in (8, 16, 0)]).astype(np.float32))

    return read


def _multispectral(survey: Survey, label: str) -> Layer:
    channels = _channels(survey, label)

    def read(window: Window) -> Cells:
        top = _filled(survey, "top", window)
        smooth = despeckle(top)
        south, east = np.gradient(smooth, survey.fine.cell)
        slope = np.degrees(np.arctan(np.hypot(south, east)))
        sides = [np.roll(top, step, axis) for step in (1, -1) for axis in (0, 1)]
        roughness = np.log1p(np.abs(top - np.mean(sides, axis=0)))
        # One wavelength often returns nothing where the others do, as from wet or dark roofs.
        others = [slope, roughness, *(_filled(survey, layer, window, among) for layer, among in channels)]
        return _trimmed(np.stack([smooth, *np.nan_to_num(others)]).astype(np.float32))

    return read


def _channels(survey: Survey, label: str) -> list[tuple[str, Sequence[int] | None]]:
    """The layer and the files that hold each of C1, C2 and C3."""
    paths = [cloud.file.path for cloud in survey.clouds]
    scanners = sorted(layer for layer in survey.sample.layers if layer.startswith("intensity"))
    groups = channels_by_name(paths)
    if groups is None and len(scanners) == 3:
        return [(layer, None) for layer in scanners]
    groups = groups or channels_by_order(paths)
    if groups is None or not survey.overlap(groups):
        raise InputError(
            f"{label}: multispectral LiDAR needs three wavelengths over the same ground. Give three files or folders "
            "in the order C1, C2, C3, or files with three scanner channels. For one wavelength, use --lidar."
        )
    return [("intensity", group) for group in groups]


def _ground(survey: Survey) -> Ground:
    """Class 2, and for files with no such points a filter's choice of their lowest."""
    lattice = survey.metres
    filtered = filtered_ground(lambda window: -survey.cells("-lowest", window, lattice))

    def samples(window: Window) -> Cells:
        # Halfway between a cell's highest and lowest is unbiased on a slope.
        classified = (survey.cells("ground", window, lattice) - survey.cells("-ground", window, lattice)) / 2
        if not survey.holds("-lowest", window, lattice):
            return classified
        return np.where(np.isnan(classified), filtered(window), classified)

    origin = "from class 2" if "ground" in survey.sample.layers else "estimated by a ground filter"
    return Ground(lattice, samples, origin)
