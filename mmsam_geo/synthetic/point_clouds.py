"""The town as laser scanners record it. Buildings are left unclassified."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from pyproj import CRS

from mmsam_geo.synthetic.light import illumination
from mmsam_geo.synthetic.materials import CODES, reflectance
from mmsam_geo.synthetic.world import PIXEL, World

if TYPE_CHECKING:
    import laspy

UNCLASSIFIED, GROUND, LOW_NOISE, HIGH_NOISE = 1, 2, 7, 18


def lidar(world: World, folder: Path, rng: Generator) -> Path:
    """One LAZ file."""
    _scan(world, rng, density=world.survey.pulses, wavelength=1064, coloured=world.survey.coloured).write(
        folder / "lidar.laz"
    )
    return folder / "lidar.laz"


def mslidar(world: World, folder: Path, rng: Generator) -> list[Path]:
    """One LAS file for each wavelength, each with pulses of its own."""
    paths = [
        folder / f"mslidar_c{number}_{wavelength}nm.las" for number, wavelength in enumerate(world.survey.channels, 1)
    ]
    for path, wavelength in zip(paths, world.survey.channels, strict=True):
        _scan(world, rng, density=world.survey.channel_pulses, wavelength=wavelength, coloured=False).write(path)
    return paths


def _scan(world: World, rng: Generator, density: float, wavelength: int, coloured: bool) -> "laspy.LasData":
    """Water swallows infrared pulses, and half of those that meet leaves echo again from what lies beneath."""
    import laspy

    lines = np.arange(0, world.grid.width, density**-0.5 / PIXEL)
    pulses = np.reshape(np.meshgrid(lines, lines, indexing="ij"), (2, -1))
    pulses = pulses + rng.uniform(0, lines[1], pulses.shape)
    pulses = pulses[:, (pulses < world.grid.width).all(0)]
    if wavelength > 700:
        pulses = pulses[:, world.material[*pulses.astype(int)] != CODES["water"]]
    leafy = world.material[*pulses.astype(int)] == CODES["leaves"]
    splits = leafy & (rng.random(len(leafy)) < 0.5)
    rows, columns = np.hstack([pulses, pulses[:, splits]])
    at, second = (rows.astype(int), columns.astype(int)), np.arange(len(rows)) >= len(leafy)

    height = np.where(second, world.under_leaves[at], world.height[at])
    beneath = world.under_leaves[at][: len(leafy)]
    height[: len(leafy)] = np.maximum(height[: len(leafy)] - leafy * rng.exponential(0.35, len(leafy)), beneath)
    if world.survey.gaps:
        height = np.where(rng.random(len(height)) < world.survey.gaps * (height > 5), world.under_leaves[at], height)
    classes = np.where(height == 0, GROUND, UNCLASSIFIED)
    noise = rng.choice(len(height), len(height) // 5000 + 2, replace=False)
    classes[noise] = np.resize([LOW_NOISE, HIGH_NOISE], len(noise))
    height[noise] = np.where(classes[noise] == LOW_NOISE, -1, 4) * rng.uniform(10, 30, len(noise))

    header = laspy.LasHeader(version="1.4", point_format=7 if coloured else 6)
    header.add_crs(CRS(str(world.grid.crs)))
    header.offsets, header.scales = np.array([*world.centre, 0]), np.full(3, 0.01)
    cloud = laspy.LasData(header)
    cloud.x, cloud.y = world.grid.affine @ (columns, rows)
    cloud.z = world.terrain[at] + height + rng.normal(0, 0.03, len(height))
    cloud.classification = classes.astype(np.uint8)
    cloud.return_number = 1 + second
    cloud.number_of_returns = 1 + np.r_[splits, second[len(leafy) :]]
    strength = reflectance(world.colour[:, *at], world.material[at], [wavelength])[0] / np.array(
        cloud.number_of_returns
    )
    cloud.intensity = (60_000 * strength * rng.normal(1, 0.06, len(strength))).clip(1, 65_535).astype(np.uint16)
    if coloured:
        colours = (world.colour * illumination(world))[:, *at].clip(0, 1)
        cloud.red, cloud.green, cloud.blue = (colours * 65_535).astype(np.uint16)
    return cloud
