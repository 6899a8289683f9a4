"""A town's files."""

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
from mmsam_geo.synthetic import clouds, rasters
from mmsam_geo.synthetic.layout import Planner, plan_town
from mmsam_geo.synthetic.regions import RegionalPlanner
from mmsam_geo.synthetic.world import CRS, Survey, World

SENSORS: dict[str, Callable[[World, Path, Generator], Path | list[Path]]] = {
    "rgb": rasters.rgb,
    "nir": rasters.nir,
    "dsm": rasters.dsm,
    "height": rasters.height,
    "lidar": clouds.lidar,
    "mslidar": clouds.mslidar,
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

    A `varied` town is for training: the seed also draws its climate, its styles of building, things that look like
    buildings and are not, the lean of its photo and the density of its LiDAR.
    """
    if unknown := [name for name in sensors if name not in SENSORS]:
        raise InputError(f"The synthetic town has no sensor {unknown[0]}. Choose from {', '.join(SENSORS)}.")
    if not SMALLEST <= size <= LARGEST:
        raise InputError(f"A synthetic town cannot be {size:g} m wide. Choose from {SMALLEST} to {LARGEST} m.")
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder ({error.strerror}). Choose another.") from error
    rng = np.random.default_rng(seed)
    plan = plan_town((RegionalPlanner if varied else Planner)(size, rng), size)
    world = World(plan, size, rng, Survey.drawn(rng) if varied else Survey())

    truth = gpd.GeoDataFrame(plan.buildings, columns=["kind", "geometry"], crs=CRS)
    truth.insert(0, "building_id", truth.index + 1)
    truth.geometry = truth.translate(*world.centre)
    town = Town({}, folder / "boxes.gpkg", folder / "buildings.gpkg")
    write_buildings(truth, town.buildings, overwrite=True)
    write_buildings(truth.set_geometry(truth.envelope), town.boxes, overwrite=True)
    for name in sensors:
        town.sources[name] = SENSORS[name](world, folder, np.random.default_rng([seed, zlib.crc32(name.encode())]))
    return town
