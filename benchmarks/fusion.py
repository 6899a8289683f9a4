"""Whether the right sensor decides:  fusion.py DATA [years] [cloud] [sar] [--model NAME]

years  Real scenes in which every second detached building is taken out of the heights, or painted out of the photo.
cloud  Photos of which the western half is under synthetic cloud or shadow, beside each other sensor.
sar    The real RGB and SAR panels of OpenEarthMap-SAR's figures, whose labels a model made from the RGB.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from accuracy import open_case
from affine import Affine
from odc.geo.geobox import GeoBox
from PIL import Image
from rasterio.features import rasterize, shapes
from scipy import ndimage

import mmsam_geo
from mmsam_geo.evaluation import score_layer
from mmsam_geo.synthetic import make_town

COVERS = {
    "white cloud": lambda photo, swirl: 0.03 * photo + 235 + 4 * swirl,
    "grey cloud": lambda photo, swirl: 0.03 * photo + 195 + 8 * swirl,
    "deep shadow": lambda photo, swirl: 0.05 * photo,
}
# By figure: the left edges of its panels, the top edges of the RGB, SAR and label rows, and the panels' side.
PANELS = {
    "DFC25_T1-min.png": ((10, 613, 1216, 1818, 2420), (6, 606, 1206), 583),
    "data_examples.png": ((5, 915, 1824, 2279, 3643), (281, 740, 1200), 434),
}
PANEL_PIXEL = 0.5
"""Metres. The panels' true scales are unknown, and lie between 0.3 and 1.2."""
MAX_SIDE = 2300


def write(path, values, grid):
    layout = {"width": grid.width, "height": grid.height, "crs": str(grid.crs), "transform": grid.affine}
    nodata = np.nan if values.dtype.kind == "f" else None
    with rasterio.open(path, "w", count=len(values), dtype=values.dtype, nodata=nodata, **layout) as file:
        file.write(values)
    return path


def photo_of(scene, grid):
    return (255 * scene.read("rgb", grid).values).round().astype(np.uint8)


def drawn(buildings, found):
    """Which buildings are at least half covered."""
    return (buildings.intersection(found.union_all()).area > buildings.area / 2).to_numpy()


def years(data, model, work):
    print("Of the changed buildings that one sensor alone finds, the share that the fusion draws:")
    for case in ("beziers-centre:rgb+height", "dordogne:rgb+lidar", "versailles:rgb+lidar"):
        folder, sources = open_case(data, case)
        scene = mmsam_geo.Scene.open(sources, crs=2154)
        truth = gpd.read_file(folder / "buildings.gpkg").to_crs(scene.grid.crs)
        column, row = np.median([~scene.grid.affine @ (point.x, point.y) for point in truth.centroid], 0).astype(int)
        left, top = max(0, column - MAX_SIDE // 2), max(0, row - MAX_SIDE // 2)
        grid = scene.grid[top : min(top + MAX_SIDE, scene.grid.height), left : min(left + MAX_SIDE, scene.grid.width)]
        alone = np.bincount(truth.sindex.query(truth.geometry, "dwithin", distance=1.5)[0]) == 1
        changed = truth.geometry[alone & truth.within(grid.extent.geom) & truth.area.between(25, 1000)].iloc[::2]
        mask = rasterize(changed.buffer(1.2), grid.shape.yx, transform=grid.affine) > 0
        photo, heights = photo_of(scene, grid), scene.read_physical("height", grid)
        grain = np.random.default_rng(0).normal(1, 0.04, mask.shape)
        ground = np.median(photo[:, heights[0] < 0.3], 1)[:, None, None] * ndimage.gaussian_filter(grain, 1)
        files = {
            "photo": write(work / "photo.tif", photo, grid),
            "heights": write(work / "heights.tif", heights, grid),
            "bare": write(work / "bare.tif", np.where(mask, ground, photo).astype(np.uint8), grid),
            "flat": write(work / "flat.tif", np.where(mask, 0, heights), grid),
        }

        def finds(dates=None, files=files, changed=changed, **names):
            sources = {sensor: files[name] for sensor, name in names.items()}
            return drawn(changed, mmsam_geo.segment_tiles(sources, model=model, align=False, dates=dates))

        in_photo, in_heights = finds(rgb="photo"), finds(height="heights")
        for newer, dates in (("photo", None), ("heights", {"rgb": "2020", "height": "2024"})):
            only_photo = finds(dates, rgb="photo", height="flat")[in_photo]
            only_heights = finds(dates, rgb="bare", height="heights")[in_heights]
            print(
                f"  {folder.name}, newer {newer}: {only_photo.mean():.0%} of {len(only_photo)} in the photo alone, "
                f"{only_heights.mean():.0%} of {len(only_heights)} in the heights alone",
                flush=True,
            )


def cloud(data, model, work):
    print("Mean IoU from exact boxes under the cover:")
    town = make_town(work / "town", 8, 300, ("rgb", "lidar", "sar", "hsi", "mslidar"), varied=True)
    folder, sources = open_case(data, "beziers-centre:rgb+height")
    cases = [("real height", sources, folder / "buildings.gpkg")]
    for sensor in ("sar", "hsi", "mslidar"):
        cases.append((f"synthetic {sensor}", {s: town.sources[s] for s in ("rgb", sensor)}, town.buildings))
    for name, sources, reference in cases:
        scene = mmsam_geo.Scene.open({"rgb": sources.pop("rgb")})
        photo, truth = photo_of(scene, scene.grid), gpd.read_file(reference)
        truth, half = truth[truth.bounds.maxx < scene.coverage.centroid.x], photo.shape[2] // 2
        swirl = np.random.default_rng(0).normal(size=(32, 16))
        swirl = ndimage.zoom(swirl, (photo.shape[1] / 32, half / 16), order=1)
        runs = {"alone": sources}
        for cover, paint in {"clear": lambda photo, swirl: photo, **COVERS}.items():
            covered = np.concatenate([paint(photo[..., :half], swirl).clip(0, 255), photo[..., half:]], 2)
            runs[cover] = {"rgb": write(work / f"{cover}.tif", covered.astype(np.uint8), scene.grid), **sources}
        options = {"model": model, "resolution": scene.resolution}
        found = {
            run: mmsam_geo.segment_tiles(s, truth.set_geometry(truth.envelope), **options) for run, s in runs.items()
        }
        print(f"  {name}:", ", ".join(f"{run} {score_layer(f, truth).building_iou:.1f}" for run, f in found.items()))


def sar(data, model, work):
    results = {"rgb": [], "sar": [], "rgb+sar": []}
    for name, (lefts, tops, side) in PANELS.items():
        figure = np.asarray(Image.open(data / "sensors" / "sar-oem-figures" / name).convert("RGB")).transpose(2, 0, 1)
        for left in lefts:
            rgb, radar, labels = (figure[:, top : top + side, left : left + side] for top in tops)
            grid = GeoBox((side, side), Affine(PANEL_PIXEL, 0, 500_000, 0, -PANEL_PIXEL, 5_000_000), "EPSG:32631")
            roofs = (labels[0] > 190) & (labels[1] < 70) & (labels[2] < 60)
            truth = [shapely.geometry.shape(s) for s, _ in shapes(roofs.astype(np.uint8), roofs, transform=grid.affine)]
            truth = np.array([shape for shape in truth if shape.area >= 30 * PANEL_PIXEL**2])
            files = {"rgb": write(work / "rgb.tif", rgb, grid), "sar": write(work / "sar.tif", radar[1:2], grid)}
            for sensors, pairs in results.items():
                sources = {sensor: files[sensor] for sensor in sensors.split("+")}
                found = mmsam_geo.segment_tiles(sources, list(shapely.envelope(truth)), model=model)
                ours = np.array(found.geometry.fillna(shapely.Polygon()))
                pairs.append((shapely.area(ours & truth), shapely.area(ours | truth)))
    for sensors, pairs in results.items():
        shared, either = np.hstack(pairs)
        mean, pooled = 100 * np.mean(shared / either), 100 * shared.sum() / either.sum()
        print(f"  {sensors}: mean IoU of {len(shared)} buildings {mean:.1f}, pooled {pooled:.1f}")


def main():
    cases = {case.__name__: case for case in (years, cloud, sar)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--model", default="buildings")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as work:
            cases[case](arguments.data, arguments.model, Path(work))


if __name__ == "__main__":
    main()
