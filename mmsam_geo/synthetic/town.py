"""Make a town and write its files."""

import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
from numpy.random import Generator

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.vectors import write_buildings
from mmsam_geo.synthetic import point_clouds, rasters
from mmsam_geo.synthetic.plain import layout
from mmsam_geo.synthetic.plain.world import PlainWorld
from mmsam_geo.synthetic.varied import sensors as varied_sensors
from mmsam_geo.synthetic.varied import styles
from mmsam_geo.synthetic.varied.world import VariedWorld
from mmsam_geo.synthetic.world import CRS, World

SENSORS: dict[str, Callable[[World, Path, Generator], Path | list[Path]]] = {
    "rgb": rasters.rgb,
    "nir": rasters.nir,
    "dsm": rasters.dsm,
    "height": rasters.height,
    "lidar": point_clouds.lidar,
    "mslidar": point_clouds.mslidar,
    "sar": rasters.sar,
    "hsi": rasters.hsi,
}
SMALLEST, LARGEST = 50, 1000  # metres


@dataclass(frozen=True)
class Town:
    """`boxes` and `buildings`, the true footprints, are GeoPackages that share the key `building_id`."""

    sources: dict[str, Path | list[Path]]
    boxes: Path
    buildings: Path


def make_town(
    folder: str | os.PathLike[str],
    seed: int = 0,
    size: float = 200.0,
    sensors: Sequence[str] = ("rgb", "dsm"),
    varied: bool = False,
) -> Town:
    """Write a town `size` metres a side into `folder`. A seed gives the same town whichever sensors record it.

    A `varied` town is for training: the seed also picks its style (see `varied.styles.ROUND`) and how each sensor
    records it, and it holds things that look like buildings and are not. It has one more sensor, `canopy`.
    """
    recorders: dict[str, Callable[..., Path | list[Path]]] = {**SENSORS, **(varied_sensors.SENSORS if varied else {})}
    if unknown := [name for name in sensors if name not in recorders]:
        raise InputError(f"The synthetic town has no sensor {unknown[0]}. Choose from {', '.join(recorders)}.")
    if not SMALLEST <= size <= LARGEST:
        raise InputError(f"A synthetic town cannot be {size:g} m wide. Choose from {SMALLEST} to {LARGEST} m.")
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder ({error.strerror}). Choose another.") from error
    rng = np.random.default_rng(seed)
    world: PlainWorld | VariedWorld
    if varied:
        style = styles.style_of(seed)
        world = VariedWorld(styles.plan_town(style, size, rng), size, rng, varied_sensors.draw_survey(style, rng))
    else:
        world = PlainWorld(layout.plan_town(size, rng), size, rng)

    truth = gpd.GeoDataFrame(world.plan.buildings, columns=["kind", "geometry"], crs=CRS)
    truth.insert(0, "building_id", truth.index + 1)
    truth.geometry = truth.translate(*world.centre)
    town = Town({}, folder / "boxes.gpkg", folder / "buildings.gpkg")
    write_buildings(truth, town.buildings, overwrite=True)
    write_buildings(truth.set_geometry(truth.envelope), town.boxes, overwrite=True)
    for name in sensors:
        town.sources[name] = recorders[name](world, folder, np.random.default_rng([seed, zlib.crc32(name.encode())]))
    return town
