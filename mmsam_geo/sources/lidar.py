"""Point clouds as sources: height above ground, colour, or the six channels of multispectral LiDAR."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from odc.geo import CRS, Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.pixels import Pixels
from mmsam_geo.sources.crs import project
from mmsam_geo.sources.damage import open_each
from mmsam_geo.sources.deliveries import SAME_GROUND, not_tiles
from mmsam_geo.sources.hyperspectral import LIDAR_CHANNELS
from mmsam_geo.sources.paths import label_of
from mmsam_geo.sources.points.files import open_points
from mmsam_geo.sources.points.placement import Cloud, place
from mmsam_geo.sources.points.survey import Survey
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.terrain import AboveGround, Ground, chosen_ground
from mmsam_geo.sources.terrain.cells import Cells, Layer, Window, as_pixels
from mmsam_geo.sources.terrain.checks import Sample
from mmsam_geo.sources.terrain.filling import MARGIN, despeckle, fill_gaps
from mmsam_geo.sources.terrain.ground_filter import filtered_ground

_MULTISPECTRAL = ("elevation", "slope", "roughness", *LIDAR_CHANNELS)
_CHANNEL_NAMES = [
    re.compile(rf"(?<![a-z])(c|ch|chan|channel)[ _-]?0?{number}(?!\d)|(?<!\d){wavelength}[ _-]?nm", re.IGNORECASE)
    for number, wavelength in ((1, 1550), (2, 1064), (3, 532))
]
_YEAR = re.compile(r"(?<!\d)20[0-4]\d(?!\d)")
_ONE_SURVEY = 0.75  # years that its flights may lie apart


def open_clouds(
    paths: Sequence[Path], crs: CRS | None, candidates: Sequence[Source] = (), z_unit: float | None = None
) -> list[Cloud]:
    """Read the headers. `z_unit` is the metres in a unit of z, if the user stated it.

    `crs` is for files that state none. Without it, the CRS of one of `candidates` is used if it plainly fits.
    """
    files = [file for file in open_each(open_points, paths) if file]
    if not files:
        raise InputError(f"{label_of(paths)}: it holds no points. Download or export it again.")
    return place(files, crs, candidates, z_unit)


def check_one_survey(clouds: Sequence[Cloud], paths: Sequence[str]) -> None:
    """Refuse two of `paths` that cover the same ground in different years. Flight strips may overlap freely."""
    wanted = set(map(Path, paths))
    placed = [(c.file, project(c.extent, clouds[0].crs).geom) for c in clouds if c.file.path in wanted and c.extent]
    outlines = np.array([outline for _, outline in placed], object)
    for first, second in shapely.STRtree(outlines).query(outlines, "intersects").T:
        (one, outline), (other, beside) = placed[first], placed[second]
        if first < second and (outline & beside).area > SAME_GROUND / 2 * min(outline.area, beside.area):
            years = [set(_YEAR.findall(str(file.path))) for file in (one, other)]
            named_apart = years[0] - years[1] and years[1] - years[0]
            if abs(one.flown - other.flown) > _ONE_SURVEY if one.flown and other.flown else named_apart:
                raise not_tiles(str(one.path), str(other.path), "are of different years")


def open_colours(clouds: Sequence[Cloud]) -> Source:
    survey = _survey(clouds) if any(cloud.file.coloured for cloud in clouds) else None
    if survey is None or "colour" not in survey.sample.layers:
        raise InputError(f"{_label(clouds)}: its points have no colours. Give it as --lidar, and a photo as --rgb.")
    return _Rasterized(survey, ("red", "green", "blue"), _colour(survey))


def open_heights(clouds: Sequence[Cloud], dtm: Source | None = None, key: str = "lidar") -> Source:
    """Metres above the ground. `key` names the source in messages."""
    return AboveGround(*_surface_and_ground(_survey(clouds), dtm, key))


def open_multispectral(clouds: Sequence[Cloud], dtm: Source | None = None) -> tuple[Source, Source]:
    """The six channels, and the heights alone."""
    survey = _survey(clouds, intensity=True)
    channels = _Rasterized(survey, _MULTISPECTRAL, _multispectral(survey))
    surface, ground = _surface_and_ground(survey, dtm, "mslidar")
    return AboveGround(channels, ground), AboveGround(surface, ground)


def _label(clouds: Sequence[Cloud]) -> str:
    return label_of([cloud.file.path for cloud in clouds])


def _survey(clouds: Sequence[Cloud], intensity: bool = False) -> Survey:
    survey = Survey(clouds, intensity=intensity)
    if survey.footprint.is_empty:
        raise InputError(f"{_label(clouds)}: all its points are classed as water. Give a tile with land in it.")
    return survey


def _surface_and_ground(survey: Survey, dtm: Source | None, key: str) -> tuple[Source, Ground]:
    surface = _Rasterized(survey, ("elevation",), lambda window: _top(survey, window)[None])
    sample = Sample(surface, None if survey.sample_area.is_empty else survey.sample_area)
    if not survey.clouds[0].unit_is_stated:
        sample.check_metres(key)
    return surface, chosen_ground(surface, sample, _ground(survey), dtm)


class _Rasterized:
    def __init__(self, survey: Survey, bands: tuple[str, ...], layer: Layer) -> None:
        self._survey, self._layer = survey, layer
        self.label, self.bands = _label(survey.clouds), bands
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
            "vertical unit": ", ".join(sorted({f"{cloud.z_unit:.4g} m per unit" for cloud in clouds})),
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


def _multispectral(survey: Survey) -> Layer:
    channels = _channels(survey)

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


def _channels(survey: Survey) -> list[tuple[str, Sequence[int] | None]]:
    """The layer and the files that hold each of C1, C2 and C3."""
    paths = [cloud.file.path for cloud in survey.clouds]
    scanners = sorted(layer for layer in survey.sample.layers if layer.startswith("intensity"))
    groups = _channels_by_name(paths)
    if groups is None and len(scanners) == 3:
        return [(layer, None) for layer in scanners]
    groups = groups or _channels_by_order(paths)
    if groups is None or not survey.overlap(groups):
        raise InputError(
            f"{_label(survey.clouds)}: multispectral LiDAR needs three wavelengths over the same ground. Give three "
            "files or folders in the order C1, C2, C3, or files with three scanner channels. "
            "For one wavelength, use --lidar."
        )
    return [("intensity", group) for group in groups]


def _channels_by_name(paths: Sequence[Path]) -> list[list[int]] | None:
    """The indices of the files of C1, C2 and C3, if every file's name, or else its folder's, tells."""
    for names in [path.stem for path in paths], [path.parent.name for path in paths]:
        groups = [[index for index, name in enumerate(names) if pattern.search(name)] for pattern in _CHANNEL_NAMES]
        if all(groups) and sorted(index for group in groups for index in group) == list(range(len(paths))):
            return groups
    return None


def _channels_by_order(paths: Sequence[Path]) -> list[list[int]] | None:
    """The same for three folders or three files, in the order given."""
    for keys in [path.parent for path in paths], list(paths):
        distinct = list(dict.fromkeys(keys))
        if len(distinct) == 3:
            return [[index for index, key in enumerate(keys) if key == wanted] for wanted in distinct]
    return None


def _ground(survey: Survey) -> Ground:
    """Class 2, and for files with no such points a filter's choice of their lowest."""
    lattice = survey.metres

    def lowest(window: Window) -> Cells:
        return -survey.cells("-lowest", window, lattice)

    filtered = filtered_ground(lowest)

    def samples(window: Window) -> Cells:
        # Halfway between a cell's highest and lowest is unbiased on a slope.
        classified = (survey.cells("ground", window, lattice) - survey.cells("-ground", window, lattice)) / 2
        if not survey.holds("-lowest", window, lattice):
            return classified
        return np.where(np.isnan(classified), filtered(window), classified)

    if "ground" in survey.sample.layers:
        return Ground(lattice, samples, "from class 2")
    return Ground(lattice, samples, "estimated by a ground filter", lowest)
