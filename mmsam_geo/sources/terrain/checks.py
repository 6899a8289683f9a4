"""What a surface really is, told from a few small windows: metres or not, elevations or heights, with ground or not."""

import logging

import numpy as np
import shapely
from numpy.typing import NDArray
from odc.geo import Geometry
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.sources.crs import LONLAT, is_local, project, unit_length
from mmsam_geo.sources.source import Source
from mmsam_geo.sources.terrain.cells import CellLattice, Cells, Layer, Window

logger = logging.getLogger(__name__)

_WINDOWS = 9
_SIZE = 32  # cells
_CELL = 2.0  # metres
_FLOOR = 3  # the percentile of a window that stands for its lowest places
_LEVEL = 0.75  # metres from zero that still count as zero
_FLAT = 0.05  # metres
_LOW_ROOF = 8.0  # metres
_SKYSCRAPER = 250.0  # metres; hardly any town has a hundredth of its area under taller buildings
_SHEER = 2.5  # a slope that no landscape exceeds over half its area
_OTHER_DATUM = 1.5  # metres between a surface's lowest places and its DTM
_FOOT = 0.3048
_FINE = 1.5  # metres; the coarsest pixel in which roofs are smooth patches
_STOREY, _HOUSE = 2.4, 250  # metres high, and m²
_ROOFS = 8  # the fewest that tell anything


class Sample:
    """Up to nine windows of 64 m, spread over `area` or else over the whole surface."""

    def __init__(self, surface: Source, area: Geometry | None = None) -> None:
        self._surface, self._area = surface, surface.footprint if area is None else area
        self._cell = max(_CELL, surface.resolution)
        self._grids = _sample_grids(self._area, self._cell)
        self._windows = [_cells(surface, grid) for grid in self._grids]

    def check_metres(self, key: str) -> None:
        """Refuse values in no stated unit that are unlike metres. `key` names the source, for the remedy."""
        self._check_relief(key)
        if self._surface.resolution <= _FINE:
            self._check_roofs(key)

    def _check_roofs(self, key: str) -> None:
        """Feet pass for metres, but for one thing: a town always has some roofs of one storey, and few lower."""
        lattice = CellLattice.near(self._area)
        cells = _cells(self._surface, lattice.geobox(self._middle(lattice, 128)))
        if unit_length(self._surface.crs) == 1:
            hint = "feet or decimetres" if _are_too_tall(cells) else None
        else:  # the values were taken for feet
            heights = _roofs(cells, _STOREY * _FOOT)[0]
            hint = (
                "metres, although its CRS is in feet"
                if len(heights) >= _ROOFS and np.median(heights) < _STOREY
                else None
            )
        if hint:
            message = (
                f"{self._surface.label}: states no vertical unit, and its roofs suggest {hint}. "
                f"State the unit, as in --unit {key}=ft or --unit {key}=m."
            )
            if _may_be_in_feet(self._area):
                raise InputError(message)
            logger.warning("%s Until then it is read as metres.", message)

    def _middle(self, lattice: CellLattice, reach: int) -> Window:
        area = project(self._area, lattice.crs)
        middle = lattice.window(Geometry(area.geom.point_on_surface(), lattice.crs)).padded(reach)
        return middle.overlap(lattice.window(area)) or middle

    def _check_relief(self, key: str) -> None:
        windows = [cells for cells in self._windows if not np.isnan(cells).all()]
        if not windows:
            return
        rises = np.concatenate([_known(cells) - np.nanpercentile(cells, _FLOOR) for cells in windows])
        steps = np.concatenate([_known(np.abs(np.diff(cells, axis=axis))) for cells in windows for axis in (0, 1)])
        tall = np.percentile(rises, 99) > _SKYSCRAPER * self._cell / _CELL
        if tall or (steps.size and np.median(steps) > _SHEER * self._cell):
            raise InputError(
                f"{self._surface.label}: rises by {np.percentile(rises, 99):,.0f} within {_SIZE * self._cell:.0f} m, "
                f"which is unlike metres. State its unit, as in --unit {key}=cm (or mm, ft, m). "
                "If it is a hillshade, give the elevations that it was made from."
            )

    def ground_level(self) -> float | None:
        """The usual level of the lowest places, or None if that is zero, as it is in heights above ground."""
        windows = [cells for cells in self._windows if (np.abs(cells) > _FLAT).any()]  # the sea is zero in both kinds
        floors = [np.nanpercentile(cells, _FLOOR) for cells in windows]
        if not floors or np.mean(np.abs(floors) > _LEVEL) <= 0.5:
            return None
        level = float(np.median(floors))
        filled = np.median([np.mean(~np.isnan(cells)) for cells in windows])
        only_objects = 0 < level < _LOW_ROOF and filled < 0.7  # heights whose ground is saved as nodata
        return None if only_objects else level

    def is_raised_amid_zeros(self) -> bool:
        """Whether nothing lies between zero and a tall roof, as in elevations with a collar of zeros."""
        values = np.concatenate([np.empty(0), *(cells[np.abs(cells) > _FLAT] for cells in self._windows)])
        return bool(values.size and np.percentile(np.abs(values), 15) > 2.5 * _LOW_ROOF)

    def datum_gap(self, dtm: Source) -> float | None:
        """How far the lowest places lie above `dtm`, if that is far in every window. Refuses a DTM that is none."""
        pairs = [(top, _cells(dtm, grid)) for top, grid in zip(self._windows, self._grids, strict=True)]
        pairs = [(top, ground) for top, ground in pairs if not np.isnan(top - ground).all()]
        if not pairs:
            return None
        ranks = [_FLOOR, 4 * _FLOOR, 100 - _FLOOR]
        floors, lows, peaks = np.array([np.nanpercentile(top - ground, ranks) for top, ground in pairs]).T
        names = f"{self._surface.label} and {dtm.label}"
        if floors.min() < -_OTHER_DATUM and np.abs(peaks).max() < _LEVEL:
            raise InputError(f"{names}: the terrain lies above the surface wherever they differ. Swap --dsm and --dtm.")
        if not (floors.min() > _OTHER_DATUM or floors.max() < -_OTHER_DATUM):
            return None
        levels = np.array([[np.nanpercentile(cells, _FLOOR) for cells in pair] for pair in pairs])
        for ratio in (_FOOT, 1 / _FOOT, 0.01, 100):
            if np.allclose(levels[:, 0], ratio * levels[:, 1], rtol=0.03):
                raise InputError(
                    f"{names}: the ground in one is {max(ratio, 1 / ratio):.3g} times as high as in the other, so "
                    "their units differ. State both, as in --unit dsm=ft --unit dtm=m."
                )
        gap = float(np.median(floors))
        is_even = np.ptp(floors) < _OTHER_DATUM and np.median(lows - floors) < 0.3  # as no forest's canopy is
        return gap if is_even or not 0 < gap < _LOW_ROOF else None

    def has_only_roofs(self, lowest: Layer, lattice: CellLattice) -> bool:
        """Whether the data are small islands in a void. `lowest` gives them on the metre cells of `lattice`."""
        if not self._windows or np.mean([np.isnan(cells).mean() for cells in self._windows]) < 0.2:
            return False
        from scipy import ndimage

        held = ~np.isnan(lowest(self._middle(lattice, 200)))
        islands, count = ndimage.label(ndimage.maximum_filter(held, 3))
        areas = np.bincount(islands[held], minlength=count + 1)
        return bool(np.count_nonzero(areas > 10) >= 3 and areas.max() < min(0.6 * areas.sum(), 20_000))


def _may_be_in_feet(area: Geometry) -> bool:
    """Surveys use feet in North America. Elsewhere, a town of tall houses is far the likelier."""
    assert area.crs is not None  # nosec B101
    if unit_length(area.crs) != 1 or is_local(area.crs):
        return unit_length(area.crs) != 1
    longitude, latitude = area.crs.transformer_to_crs(LONLAT)(*area.centroid.coords[0])
    return bool(longitude < -64 and latitude > 17)


def _are_too_tall(cells: Cells) -> bool:
    """Whether small roofs are all high, among things far higher. The crowns of a wood are all of a height."""
    heights, areas, tallest = _roofs(cells, _STOREY * 0.8)
    if len(heights) < _ROOFS or np.median(areas) > _HOUSE:
        return False
    low = np.percentile(heights, 5)
    is_one_storey_in_feet = low < 1.6 * _STOREY / _FOOT  # higher ones may well be blocks of flats, in metres
    return bool(_STOREY / _FOOT < low < tallest / (2 if is_one_storey_in_feet else 3))


def _roofs(cells: Cells, lowest: float) -> tuple[NDArray, NDArray, float]:
    """The heights and areas of the smooth raised patches in metre cells, and the height of the tallest thing."""
    from scipy import ndimage

    with np.errstate(invalid="ignore"):
        rise = np.nan_to_num(cells - ndimage.grey_opening(np.nan_to_num(cells, nan=np.inf), 41), neginf=0)
        bend = np.maximum(*(np.abs(ndimage.correlate1d(cells, [1, -2, 1], axis)) for axis in (0, 1)))
    patches, _ = ndimage.label(ndimage.binary_opening((bend < 0.08 * rise) & (rise > lowest), np.ones((2, 2))))
    areas = np.bincount(patches.ravel())[1:]
    heights = np.bincount(patches.ravel(), rise.ravel())[1:] / areas
    return heights[areas >= 9], areas[areas >= 9], float(rise.max())


def _known(cells: Cells) -> Cells:
    return cells[~np.isnan(cells)]


def _cells(source: Source, grid: GeoBox) -> Cells:
    pixels = source.read(grid)
    return np.where(pixels.valid, pixels.values[0], np.float32("nan"))


def _sample_grids(footprint: Geometry, cell: float) -> list[GeoBox]:
    lattice = CellLattice.near(footprint).with_cell(cell)
    area = project(footprint, lattice.crs).geom
    parts = shapely.get_parts(area)
    left, bottom, right, top = area.bounds
    steps = (np.arange(3) + 0.5) / 3
    spread = shapely.points(*np.meshgrid(left + steps * (right - left), bottom + steps * (top - bottom))).ravel()
    middles = shapely.point_on_surface(parts[:: -(-len(parts) // _WINDOWS)])
    places = [*spread[shapely.contains(area, spread)], *middles][:_WINDOWS]
    whole = lattice.window(Geometry(area, lattice.crs))
    windows = (lattice.window(Geometry(place, lattice.crs)).padded(_SIZE // 2).overlap(whole) for place in places)
    return [lattice.geobox(window) for window in windows if window]
