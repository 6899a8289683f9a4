"""The rings of many outlines as one array of evenly spaced points, so that NumPy works on all of them at once.

Points are complex numbers, in pixels from their outline's centroid.
"""

import numpy as np
import shapely
from numpy.typing import NDArray

from mmsam_geo.polygons.walls import Indices, Points, Shapes, as_points

SPACING = 1.5
MIN_POINTS, MAX_POINTS = 24, 1500


class Rings:
    """Each ring has its building on the left, and starts at its outermost point, which is a corner if it has any."""

    def __init__(self, shapes: Shapes, pixel: float) -> None:
        parts, self._shape_of = shapely.get_parts(shapely.orient_polygons(shapes), return_index=True)
        boundaries, self._part_of = shapely.get_rings(parts, return_index=True)
        self.pixel, self.shape = pixel, self._shape_of[self._part_of]
        """`shape` is the outline that each ring belongs to."""
        self.origins = as_points(shapely.centroid(shapes))[self.shape]
        sizes = shapely.get_num_coordinates(boundaries)
        first, ring = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        traced = (as_points(boundaries) - self.origins[ring]) / pixel
        travelled = np.append(0, np.cumsum(np.abs(np.diff(traced))))
        self.lengths = travelled[first + sizes - 1] - travelled[first]
        radii = np.abs(traced)
        farthest = radii == np.maximum.reduceat(radii, first)[ring]
        outermost = np.minimum.reduceat(np.where(farthest, travelled, np.inf), first)

        self.counts = (self.lengths / SPACING).astype(np.intp).clip(MIN_POINTS, MAX_POINTS)
        self.starts = np.cumsum(self.counts) - self.counts
        self.owner = np.repeat(np.arange(len(sizes)), self.counts)
        """The ring of each point."""
        self._rank = np.arange(len(self.owner)) - self.starts[self.owner]
        self.spacing = (self.lengths / self.counts)[self.owner]
        along = (outermost - travelled[first])[self.owner] + (self._rank + 0.5) * self.spacing
        self.points = np.interp(travelled[first][self.owner] + along % self.lengths[self.owner], travelled, traced)
        reach = (self.counts // 48).clip(2, 6)[self.owner]
        self.inwards = 1j * unit(self.points[self._onwards(reach)] - self.points[self._onwards(-reach)])

    def _onwards(self, steps: Indices) -> Indices:
        """For each point, the index of the one so many steps farther round its ring."""
        return self.starts[self.owner] + (self._rank + steps) % self.counts[self.owner]

    def total(self, values: NDArray) -> NDArray:
        """The sum over each ring's points."""
        return np.add.reduceat(values, self.starts)

    def beside(self, depths: NDArray | float) -> Points:
        """The places on the map that lie `depths` pixels inwards from each point."""
        return self.on_map(self.points + depths * self.inwards, self.owner)

    def on_map(self, points: Points, rings: Indices) -> Points:
        return points * self.pixel + self.origins[rings]

    def shapes(self, vertices: list[list[complex]], axes: Points) -> Shapes:
        """The same outlines with other vertices in each ring, given along and across that ring's axis."""
        ring = np.repeat(np.arange(len(vertices)), [len(own) for own in vertices])
        points = self.on_map(np.array([point for own in vertices for point in own]) * axes[ring], ring)
        boundaries = shapely.linearrings(points.real, points.imag, indices=ring)
        return shapely.multipolygons(shapely.polygons(boundaries, indices=self._part_of), indices=self._shape_of)


def unit(vectors: Points) -> Points:
    return vectors / np.maximum(np.abs(vectors), 1e-12)
