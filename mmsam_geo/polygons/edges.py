"""The edges in a photo or in heights, which are sharper than any mask."""

from collections.abc import Sequence

import numpy as np
from affine import Affine
from numpy.typing import NDArray

from mmsam_geo.polygons.walls import Floats, Points

_FINE = np.outer([3, 10, 3], [-1, 0, 1]).astype(np.float32) / 32
"""Scharr's kernel, which places an edge."""
_WIDE = np.outer([0.085, 0.54, 1, 0.54, 0.085], [-0.17, -0.54, 0, 0.54, 0.17]).astype(np.float32) / 3.96
"""A Gaussian's slope, which gives the direction of an edge even where that is a staircase of pixels."""
_LEVELS = np.append(np.nan, np.linspace(0, 1, 255)).astype(np.float32)


class EdgeMap:
    """Pictures on one north-up grid. Each is values in about 0..1, (bands, rows, columns), and where they are valid.

    Slopes are computed only where they are asked for, so a building costs the same whatever the pictures' size.
    """

    def __init__(self, pictures: Sequence[tuple[NDArray[np.float32], NDArray[np.bool_]]], transform: Affine) -> None:
        self._rows, self._columns = pictures[0][1].shape
        bands = [(band.clip(0, 1) * 254 + 1).astype(np.uint8) * valid for values, valid in pictures for band in values]
        self._bands = np.reshape(bands, (len(bands), -1))
        """Bytes, as they are kept for as long as a tile's features. A void is 0."""
        self._transform = transform

    def _slopes(self, points: Points, kernel: NDArray[np.floating]) -> NDArray[np.complex64]:
        """Each band's gradient at points on the map, (bands, *points.shape). It is 0 beside a void."""
        steps = np.arange(len(kernel)) - len(kernel) // 2
        window = (steps[:, None] * self._columns + steps).ravel()
        values = _LEVELS.take(self._bands.take(self._index(points)[..., None] + window, 1))
        east_and_north = np.array([kernel.ravel(), -kernel.T.ravel()]).T
        slopes = (values.reshape(-1, kernel.size) @ east_and_north).view(np.complex64).reshape(values.shape[:-1])
        return np.where(np.isnan(slopes), 0, slopes)

    def is_void(self, points: Points) -> NDArray[np.bool_]:
        """Where no picture has data."""
        return np.asarray(self._bands.take(self._index(points), 1).max(0) == 0)

    def directions(self, points: Points) -> Points:
        """The strongest change at each point, over all bands. Its sign means nothing."""
        return np.sqrt((self._slopes(points, _WIDE) ** 2).sum(0), dtype=np.complex128)

    def contrast(self, points: Points, normals: Points) -> Floats:
        """How much more the pictures change along `normals` than across them."""
        slopes = self._slopes(points, _FINE) * normals.conj()
        return np.maximum(np.sqrt((slopes.real**2).sum(0)) - np.sqrt((slopes.imag**2).sum(0)), 0)

    def _index(self, points: Points) -> NDArray[np.intp]:
        place = self._transform
        columns = np.minimum(np.maximum((points.real - place.c) / place.a, 2), self._columns - 3).astype(np.intp)
        rows = np.minimum(np.maximum((points.imag - place.f) / place.e, 2), self._rows - 3).astype(np.intp)
        return rows * self._columns + columns
