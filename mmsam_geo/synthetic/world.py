"""The fine grid that a town is painted onto, and that every sensor samples."""

from dataclasses import dataclass

import numpy as np
from affine import Affine
from numpy.random import Generator
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from PIL import Image

from mmsam_geo.synthetic.materials import CODES, pick_colour

PIXEL = 0.2
CRS, WEST, NORTH = "EPSG:32631", 690_000, 4_850_000

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Survey:
    """The conditions under which the town is recorded. The defaults are the plain town's."""

    sun_azimuths: tuple[float, float] = (125, 235)  # degrees clockwise from north
    sun_elevations: tuple[float, float] = (42, 62)
    lean: complex = 0j  # how far east and north a point moves in the photo, for each metre of its height
    texture: float = 1  # the strength of stains and grain
    pulses: float = 10  # of the laser, for each square metre
    gaps: float = 0  # the share of pulses that pass clean through a tall crown
    coloured: bool = True  # whether the point cloud carries the photo's colours
    channels: tuple[int, ...] = (1550, 1064, 532)  # of the multispectral laser, in nanometres
    channel_pulses: float = 5


class World:
    """Grassy terrain with nothing on it yet. Arrays are (rows, columns) on `grid`; `colour` has three bands."""

    def __init__(self, size: float, rng: Generator, survey: Survey) -> None:
        side, self.survey = round(size / PIXEL), survey
        self._rng, self._shape = rng, (side, side)
        self._east = ((np.arange(side) + 0.5 - side / 2) * PIXEL).astype(np.float32)
        self.grid = GeoBox(self._shape, Affine(PIXEL, 0, WEST, 0, -PIXEL, NORTH), CRS)
        self.centre = WEST + side * PIXEL / 2, NORTH - side * PIXEL / 2
        self.sun_azimuth, self.sun_elevation = np.radians(
            [rng.uniform(*survey.sun_azimuths), rng.uniform(*survey.sun_elevations)]
        )

        tilt = rng.uniform(0.02, 0.05, 2) * rng.choice([-1, 1], 2)
        slope = tilt[0] * self._east + tilt[1] * self._east[:, None]
        self.terrain = (rng.uniform(80, 300) + slope + 0.7 * self.noise(70)).astype(np.float32)
        self.height = np.zeros(self._shape, np.float32)  # above the terrain
        self.under_leaves = np.zeros(self._shape, np.float32)  # the height without trees and hedges
        self.sunlight = np.ones(self._shape, np.float32)  # by the surface's tilt; 1 where it is level
        self.material = np.full(self._shape, CODES["grass"], np.uint8)
        self.colour = np.tile(pick_colour("grass", rng)[:, None, None], (1, side, side))

    def noise(self, metres: float) -> NDArray[np.float32]:
        """Smooth noise of about unit strength, with features of this size."""
        side = int(self._shape[0] * PIXEL / metres) + 2
        coarse = Image.fromarray(self._rng.standard_normal((side, side), np.float32))
        return np.asarray(coarse.resize(self._shape, Image.Resampling.BICUBIC))

    def pixels_in(self, west: float, south: float, east: float, north: float) -> tuple[Window, NDArray, NDArray]:
        """The pixels in these bounds, and their x and y in metres from the town's centre."""
        columns = slice(*np.searchsorted(self._east, [west - PIXEL, east + PIXEL]))
        rows = slice(*np.searchsorted(self._east, [-north - PIXEL, -south + PIXEL]))
        return (rows, columns), self._east[None, columns], -self._east[rows, None]

    def sunlight_on(self, top: NDArray) -> NDArray:
        """The direct light on a surface of these heights, against 1 on level ground."""
        southward, eastward = np.gradient(top, PIXEL)
        sunward = eastward * np.sin(self.sun_azimuth) - southward * np.cos(self.sun_azimuth)
        return ((1 - sunward / np.tan(self.sun_elevation)) / np.sqrt(1 + eastward**2 + southward**2)).clip(0)
