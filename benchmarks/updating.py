"""How `update` treats a correct layer, and how many planted changes it flags.

    python benchmarks/updating.py SCENE_FOLDER[:SOURCE+SOURCE] ... [--seeds 3] [--shrunk]

Each folder holds buildings.gpkg and its sources, such as rgb.tif or lidar/; by default all of rgb, height and lidar
are used. docs/updating.md describes the measurement.
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from shapely.affinity import rotate, translate

from mmsam_geo import update_footprints
from mmsam_geo.scene import Scene

LARGE = 25
"""Square metres. Changes are planted in buildings larger than this."""
SHARES = {"removed": 0.1, "invented": 0.1, "extended": 0.05}
SHIFT = 1.5
FLAGS = ("new", "changed", "not found")


@dataclass(frozen=True)
class Place:
    sources: dict[str, Path]
    reference: gpd.GeoSeries
    area: gpd.GeoSeries | None
    """Where the reference is complete, if not everywhere."""
    ground: shapely.Geometry


def open_place(text: str) -> Place:
    name, _, wanted = text.partition(":")
    folder, names = Path(name), wanted.split("+") if wanted else ("rgb", "height", "lidar")
    sources = {path.stem: path for path in sorted(folder.iterdir(), reverse=True) if path.stem in names}
    scene = Scene.open(sources)
    crs = scene.grid.crs.wkt
    area = gpd.read_file(folder / "area.gpkg").to_crs(crs).geometry if (folder / "area.gpkg").exists() else None
    reference = gpd.read_file(folder / "buildings.gpkg").to_crs(crs).make_valid()
    return Place(sources, reference, area, scene.coverage if area is None else scene.coverage & area.union_all())


def planted(place: Place, seed: int, shrunk: bool) -> tuple[gpd.GeoSeries, gpd.GeoDataFrame]:
    """An old layer that is out of date and shifted, and the ground of each change, shifted likewise.

    An extended building's footprint lacks a third of its length. With `shrunk`, it is half as long again instead.
    """
    random, old = np.random.default_rng(seed), place.reference.copy()
    large = random.permutation(old.index[old.area > LARGE])
    removed, invented, extended = (round(share * len(large)) for share in SHARES.values())
    changes = [("removed", old[row]) for row in large[:removed]]
    for row in large[removed : removed + extended]:
        if shrunk:
            wing = _slice_of(old[row], 2 / 3, 1.5, 0) - place.reference.union_all()
            old[row] |= wing.buffer(0.01)
        else:
            wing = old[row] & _slice_of(old[row], 2 / 3, 2, 1)
            old[row] -= wing.buffer(0.01)
        changes.append(("extended", wing))
    places = _on_free_ground(place, old[large].to_list(), random)
    changes += [("invented", next(places)) for _ in range(invented)]
    shapes = [*old.drop(large[:removed]), *(shape for kind, shape in changes if kind == "invented")]
    angle = random.uniform(0, 2 * np.pi)
    shift = SHIFT * np.cos(angle), SHIFT * np.sin(angle)
    truth = gpd.GeoDataFrame(changes, columns=["kind", "geometry"], crs=old.crs)
    return gpd.GeoSeries(shapes, crs=old.crs).translate(*shift), truth.set_geometry(truth.translate(*shift))


def _slice_of(shape: shapely.Geometry, start: float, stop: float, margin: float) -> shapely.Geometry:
    """The ground between two shares of a building's length, and `margin` times its width to either side."""
    corners = shapely.get_coordinates(shape.oriented_envelope)[:3]
    along, across = sorted((corners[0] - corners[1], corners[2] - corners[1]), key=np.linalg.norm, reverse=True)
    steps = (start, -margin), (stop, -margin), (stop, 1 + margin), (start, 1 + margin)
    return shapely.Polygon([corners[1] + a * along + b * across for a, b in steps])


def _on_free_ground(place: Place, shapes: list, random: np.random.Generator) -> Iterator[shapely.Geometry]:
    """Copies of real buildings wherever there is none: on grass and roads, and as often under trees."""
    taken, bounds = place.reference.union_all(), np.reshape(place.ground.bounds, (2, 2))
    while True:
        shape = rotate(shapes[random.integers(len(shapes))], random.uniform(0, 180))
        shape = translate(shape, *(random.uniform(*bounds) - shape.centroid.coords[0]))
        if place.ground.contains(shape) and not shape.dwithin(taken, 2):
            taken |= shape
            yield shape


def matches(result: gpd.GeoDataFrame, truth: gpd.GeoDataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Which changes are flagged, and which flags are true. A flag, old or new, must cover a third of a change."""
    flags = result[result["change"].isin(FLAGS)]
    ground = [
        shapely.union_all(pair) for pair in zip(flags.geometry, gpd.GeoSeries.from_wkt(flags["old_wkt"]), strict=True)
    ]
    shared = shapely.area(shapely.intersection(truth.geometry.to_numpy()[:, None], ground))
    right_kind = (truth["kind"].to_numpy() == "invented")[:, None] == (flags["change"] == "not found").to_numpy(bool)
    pairs = right_kind & (shared >= truth.area.to_numpy()[:, None] / 3)
    return pairs.any(axis=1), pairs.any(axis=0)


def row(text: str, seeds: int, shrunk: bool) -> list[str]:
    place = open_place(text)
    result = update_footprints(place.sources, place.reference, area=place.area)
    old = result[: len(place.reference)]
    kept = (old["change"] == "unchanged") & old.geom_equals_exact(place.reference, 0)
    cells = [f"{kept[place.reference.area > LARGE].mean():.1%}", str(result["change"].isin(FLAGS).sum())]
    kinds, flagged, true = [], [], []
    for seed in range(seeds):
        layer, truth = planted(place, seed, shrunk)
        found, right = matches(update_footprints(place.sources, layer, area=place.area), truth)
        kinds, flagged, true = [*kinds, *truth["kind"]], [*flagged, *found], [*true, *right]
    if seeds:
        by_kind = [np.array(flagged)[np.array(kinds) == kind] for kind in SHARES]
        cells += [f"{np.mean(flagged):.0%}", *(f"{k.sum()} of {len(k)}" for k in by_kind), f"{np.mean(true):.0%}"]
    return [Path(text).name, *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shrunk", action="store_true", help="plant partly demolished buildings, not extended ones")
    options = parser.parse_args()
    logging.getLogger("mmsam_geo").setLevel(logging.ERROR)
    print("| scene | unchanged | flags | changes flagged | removed | invented | extended | flags that are true |")
    for scene_text in options.scenes:
        print("|", " | ".join(row(scene_text, options.seeds, options.shrunk)), "|", flush=True)
