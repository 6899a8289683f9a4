"""The edges in a photo or in heights, which are sharper than any mask."""

from collections.abc import Sequence

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from mmsam_geo.pixels import LOG_30_METRES
from mmsam_geo.polygons.walls import Floats, Points

BANDS, HEIGHT = 4, 3
"""A pixel is four bytes, which one read fetches: red, green, blue and, at this index, height."""

_FINE = np.outer([3, 10, 3], [-1, 0, 1]) / 32
"""Scharr's kernel, which places an edge."""
_WIDE = np.outer([0.085, 0.54, 1, 0.54, 0.085], [-0.17, -0.54, 0, 0.54, 0.17]) / 3.96
"""A Gaussian's slope, which gives the direction of an edge even where that is a staircase of pixels."""
_METRES = np.append(0, np.expm1((np.arange(255) + 0.5) / 254 * LOG_30_METRES))
"""The height that each byte stands for."""


class EdgeMap:
    """A photo, heights or both, on one north-up grid.

    Each picture is values in about 0..1, (bands, rows, columns), and where they are valid. Heights have one band.
    Slopes are computed only where they are asked for, so a building costs the same whatever the pictures' size.
    """

    def __init__(self, pictures: Sequence[tuple[NDArray[np.float32], NDArray[np.bool_]]], transform: Affine) -> None:
        self._rows, self._columns = pictures[0][1].shape
        self._pixels = np.zeros(self._rows * self._columns, "<u4")
        """A byte for each band, as they are kept for as long as a tile's features. A void is 0."""
        for values, valid in pictures:
            for place, band in enumerate(values, HEIGHT if len(values) == 1 else 0):
                levels = (band.clip(0, 1) * 254 + 1).astype(np.uint8) * valid
                self._pixels.view(np.uint8)[place::BANDS] = levels.ravel()
        self.has_photo = any(len(values) > 1 for values, _ in pictures)
        self.has_heights = any(len(values) == 1 for values, _ in pictures)
        self._transform = transform

    def _slopes(self, points: Points, kernel: Floats) -> NDArray[np.complex64]:
        """Each band's gradient at points on the map, (bands, *points.shape). It is 0 beside a void."""
        steps = np.arange(len(kernel)) - len(kernel) // 2
        window = (steps[:, None] * self._columns + steps).reshape(-1, 1)
        values = self._pixels.take(self._index(points).ravel() + window).view(np.uint8)
        east_and_north = np.array([kernel.ravel(), -kernel.T.ravel()], np.float32) / 254
        east, north = east_and_north @ values.astype(np.float32) * (values.min(0) > 0)
        return np.ascontiguousarray((east + 1j * north).reshape(-1, BANDS).T).reshape(BANDS, *points.shape)

    def is_void(self, points: Points) -> NDArray[np.bool_]:
        """Where no picture has data."""
        return np.asarray(self._pixels.take(self._index(points)) == 0)

    def heights(self, points: Points) -> Floats:
        """In metres above the ground, up to 30. They are 0 where there are none."""
        return np.asarray(_METRES.take(self._pixels.take(self._index(points)) >> 8 * HEIGHT))

    def directions(self, points: Points) -> Points:
        """The photo's strongest change at each point. Its sign means nothing.

        Heights have no say: their edges are staircases of cells, which run north and east whatever the wall does.
        """
        return np.sqrt(np.square(self._slopes(points, _WIDE)[:HEIGHT]).sum(0), dtype=np.complex128)

    def contrast(self, points: Points, normals: Points) -> Floats:
        """How much more the pictures change along `normals` than across them."""
        slopes = self._slopes(points, _FINE) * normals.conj()
        return np.maximum(np.sqrt((slopes.real**2).sum(0)) - np.sqrt((slopes.imag**2).sum(0)), 0)

    def _index(self, points: Points) -> NDArray[np.intp]:
        place = self._transform
        columns = np.minimum(np.maximum((points.real - place.c) / place.a, 2), self._columns - 3).astype(np.intp)
        rows = np.minimum(np.maximum((points.imag - place.f) / place.e, 2), self._rows - 3).astype(np.intp)
        return rows * self._columns + columns
