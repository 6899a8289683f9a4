"""The paper's time-asynchronous data sets, whose one class is the building."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize

from mmsam_geo.frames.dataset import LAYOUT_REMEDY, Entry, Split
from mmsam_geo.frames.frame import Frame, Shape, labelled, nearest, shape_of
from mmsam_geo.frames.pictures import Part, as_pixels, read_picture, read_raster, reading

SHAPE = (1024, 1024)
THIRDS: list[Part] = [(x0, y0, x1, y1) for (y0, y1), (x0, x1) in product(pairwise(np.linspace(0, 1, 4)), repeat=2)]
"""Large tiles are cut into nine frames."""

POTSDAM_TEST = set(product((6, 7), (7, 8, 9)))
DFC2023_TEST = ("Copenhagen", "Suzhou")
HOUSTON_EASTINGS, HOUSTON_NORTHINGS = range(271460, 275037, 596), (3290290, 3289689)
HOUSTON_TILE = (596, 601)
"""Metres east and north."""
HOUSTON_TEST = ((272652, 3289689), (273248, 3289689))
HOUSTON_COLOURS = {"hsi": (15, 31, 47), "mslidar": (3, 4, 5)}
HOUSTON_BUILDINGS, HOUSTON_BUILDING_POINTS, NOISE = (8, 9), (6, 17), (7, 18)


def potsdam(folder: Path, split: Split) -> list[Entry]:
    files = {path.name: path for path in sorted(folder.rglob("*_potsdam_*.tif"))}
    matches = filter(None, map(re.compile(r"top_potsdam_(\d+)_(\d+)_RGB\.tif").fullmatch, files))
    entries = []
    for row, column in sorted((int(match[1]), int(match[2])) for match in matches):
        if ((row, column) in POTSDAM_TEST) == (split == "test"):
            top = f"top_potsdam_{row}_{column}"
            tile = files[f"{top}_RGB.tif"], files[f"dsm_potsdam_{row:02}_{column:02}.tif"], files[f"{top}_label.tif"]
            entries += [Entry(str(tile[0]), partial(_potsdam, *tile, part)) for part in THIRDS]
    return entries


def _potsdam(rgb: Path, dsm: Path, labels: Path, part: Part) -> Frame:
    pixels = {
        "rgb": as_pixels(read_raster(rgb, part, SHAPE, smooth=True), "rgb"),
        "height": as_pixels(read_raster(dsm, part), "height"),
    }
    red, green, blue = read_raster(labels, part, SHAPE, (1, 2, 3)).data > 127
    return labelled(pixels, blue & ~red & ~green)


def dfc2023(folder: Path, split: Split) -> list[Entry]:
    """Only the contest's training set has public labels, so the paper tests on two of its cities."""
    index = next(folder.glob("annotations/roof_fine_train.json"), folder / "roof_fine_train.json")
    with reading(index, LAYOUT_REMEDY):
        coco, roofs = json.loads(index.read_bytes()), defaultdict(list)
        for annotation in coco["annotations"]:
            roofs[annotation["image_id"]].append(annotation["segmentation"])
        return [
            Entry(name, partial(_dfc2023, folder / "train", name, roofs[number]))
            for name, number in sorted((image["file_name"], image["id"]) for image in coco["images"])
            if any(city in name for city in DFC2023_TEST) == (split == "test")
        ]


def _dfc2023(folder: Path, name: str, roofs: list[Any]) -> Frame:
    pixels = {sensor: read_picture(folder / sensor / name, sensor) for sensor in ("rgb", "sar")}
    if not all(isinstance(roof, list) for roof in roofs):
        raise ValueError("its roofs are run-length encoded, and polygons are needed")
    rings = [(ring, number) for number, roof in enumerate(roofs, 1) for ring in roof if len(ring) >= 6]
    ids = np.zeros(shape_of(pixels), np.int32)
    if rings:
        rasterize([(shapely.Polygon(np.reshape(ring, (-1, 2))), number) for ring, number in rings], out=ids)
    return labelled(pixels, ids > 0, ids)


def dfc2018(folder: Path, split: Split) -> list[Entry]:
    folder = next(folder.glob("**/Phase2"), folder)
    tiles = {
        (east, north): folder / "Final RGB HR Imagery" / f"UH_NAD83_{east}_{north}.tif"
        for east, north in product(HOUSTON_EASTINGS, HOUSTON_NORTHINGS)
    }
    return [
        Entry(str(rgb), partial(_dfc2018, folder, rgb, corner, part))
        for corner, rgb in tiles.items()
        if rgb.exists() and (corner in HOUSTON_TEST) == (split == "test")
        for part in THIRDS
    ]


def _dfc2018(folder: Path, rgb: Path, corner: tuple[int, int], part: Part) -> Frame:
    """Test tiles have the authors' outlines. In the others, as in their code, the points' classes give the boxes."""
    in_survey = _in_mosaic(part, HOUSTON_EASTINGS.index(corner[0]), HOUSTON_NORTHINGS.index(corner[1]), 7, 2)
    cube = read_raster(folder / "FullHSIDataset" / "20170218_UH_CASI_S4_NAD83.pix", in_survey, bands=range(1, 49))
    rasters = [folder / "Lidar GeoTiff Rasters" / f"Intensity_C{n}" / f"UH17_GI{n}F051.tif" for n in (1, 2, 3)]
    intensities = np.ma.concatenate([read_raster(path, in_survey) for path in rasters])
    cloud = folder / "Lidar Point Cloud Tiles" / "C123" / "{}_{}.las".format(*corner)
    surface, classes = (_cut(layer, part, intensities.shape[1:]) for layer in _highest_points(cloud, corner))
    rows, columns = np.indices(surface.shape, np.float32)
    pixels = {
        "rgb": as_pixels(read_raster(rgb, part, SHAPE, smooth=True), "rgb"),
        "hsi": as_pixels(cube, "hsi"),
        "mslidar": as_pixels(np.ma.concatenate([np.stack([columns, -rows, surface]), intensities]), "mslidar"),
    }
    buildings = np.isin(classes, HOUSTON_BUILDING_POINTS)
    if corner in HOUSTON_TEST:
        in_test = _in_mosaic(part, HOUSTON_TEST.index(corner), 0, 2, 1)
        outlines = read_raster(folder / "TrainingGT" / "test_gt_mask_ori_scale.png", in_test, SHAPE)
        buildings = np.isin(outlines.data[0], HOUSTON_BUILDINGS)
    return replace(labelled(pixels, buildings), colours=HOUSTON_COLOURS)


def _in_mosaic(part: Part, column: int, row: int, columns: int, rows: int) -> Part:
    left, top, right, bottom = part
    return (column + left) / columns, (row + top) / rows, (column + right) / columns, (row + bottom) / rows


def _cut(layer: NDArray[Any], part: Part, shape: Shape) -> NDArray[Any]:
    left, top, right, bottom = np.multiply(part, layer.shape[::-1] * 2).round().astype(int)
    return nearest(layer[top:bottom, left:right], shape)


@lru_cache(maxsize=14)
def _highest_points(cloud: Path, corner: tuple[int, int]) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """The elevation and the class of the highest point in each half metre of a tile."""
    import laspy

    width, height = (2 * metres for metres in HOUSTON_TILE)
    surface, classes = np.full((height, width), np.nan, np.float32), np.zeros((height, width), np.uint8)
    try:
        with laspy.open(cloud) as file:
            for chunk in file.chunk_iterator(1_000_000):
                points = chunk[~np.isin(chunk.classification, NOISE)]
                x, y, z = np.array(points.x), np.array(points.y), np.array(points.z, np.float32)
                rows = (height - 2 * (y - corner[1])).astype(int).clip(0, height - 1)
                columns = (2 * (x - corner[0])).astype(int).clip(0, width - 1)
                np.fmax.at(surface, (rows, columns), z)
                top = z == surface[rows, columns]
                classes[rows[top], columns[top]] = np.array(points.classification)[top]
    except laspy.LaspyException as error:
        raise ValueError(f"{cloud.name} is damaged") from error
    return surface, classes
