"""Vehicle LiDAR in KITTI's formats, projected into the camera."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmsam_geo.errors import InputError
from mmsam_geo.frames.frame import Shape
from mmsam_geo.frames.pictures import reading
from mmsam_geo.pixels import Pixels

SUFFIXES = frozenset({".bin", ".npy"})
REACH = 1 / 200
"""A point fills the pixels this near, as a share of the picture's width. That joins KITTI's beams."""


@dataclass(frozen=True)
class Projection:
    pixels: Pixels
    """x, y, z and reflectance."""
    points: NDArray[np.intp]
    """The point that each valid pixel shows."""
    hit: NDArray[np.bool_]
    """The pixels on which a point fell, rather than beside them."""


def read_points(path: Path) -> NDArray[np.float32]:
    """(n, 4): x forward, y left, z up, in metres, and reflectance."""
    with reading(path, "A scan holds four float32 numbers for each point: x, y, z and reflectance."):
        return np.load(path) if path.suffix.lower() == ".npy" else np.fromfile(path, "<f4").reshape(-1, 4)


def read_calibration(path: Path) -> NDArray[np.float64]:
    """The (3, 4) matrix from a point to the left colour camera's pixels, from an object or odometry calib file."""
    with reading(path, "Give a KITTI calibration, with the lines P2 and either Tr or Tr_velo_to_cam."):
        lines = dict(line.partition(":")[::2] for line in path.read_text(encoding="utf-8-sig").splitlines())
        to_camera, rectify = np.eye(4), np.eye(4)
        to_camera[:3] = np.array((lines.get("Tr_velo_to_cam") or lines["Tr"]).split(), float).reshape(3, 4)
        if "R0_rect" in lines:
            rectify[:3, :3] = np.array(lines["R0_rect"].split(), float).reshape(3, 3)
        return np.array(lines["P2"].split(), float).reshape(3, 4) @ rectify @ to_camera


def project(points: NDArray[np.float32], matrix: NDArray[np.float64], shape: Shape, label: object) -> Projection:
    """Where points share a pixel, the nearest to the camera is seen."""
    if points.ndim != 2 or points.shape[1] != 4:
        raise InputError(f"{label}: has the shape {points.shape}. Give x, y, z and reflectance for each point.")
    with np.errstate(all="ignore"):
        u, v, depth = matrix @ np.vstack([points[:, :3].T, np.ones(len(points))])
        columns, rows = np.rint(u / depth), np.rint(v / depth)
    inside = (depth > 0) & (columns >= 0) & (columns < shape[1]) & (rows >= 0) & (rows < shape[0])
    seen = np.flatnonzero(inside & np.isfinite(points).all(1))
    if not len(seen):
        raise InputError(f"{label}: no point falls in the picture. Check that the calibration is this camera's.")
    seen = seen[np.argsort(depth[seen])]
    cells, first = np.unique((rows[seen] * shape[1] + columns[seen]).astype(int), return_index=True)
    shown = np.full(shape, -1)
    shown.flat[cells] = seen[first]
    distance, source = ndimage.distance_transform_edt(shown < 0, return_indices=True)
    valid, filled = distance <= max(1, REACH * shape[1]), shown[tuple(source)]
    values = points[filled].transpose(2, 0, 1).astype(np.float32) * valid
    return Projection(Pixels(values, valid), filled, shown >= 0)
