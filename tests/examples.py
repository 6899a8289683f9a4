"""The files that the manual's examples name, made from a small synthetic town."""

import shutil

import geopandas as gpd
import miniatures
import numpy as np
import pandas as pd
import rasterio
import shapely
from PIL import Image
from scipy import ndimage

from mmsam_geo.synthetic import make_town

COPIES = {
    "rgb.tif": ["ortho.tif", "ortho/rgb.tif", "north/rgb.tif", "south/rgb.tif", "orthophotos/rgb.tif"],
    "dsm.tif": ["surface.tif", "dsm/dsm.tif"],
    "height.tif": ["north/height.tif", "south/height.tif"],
    "sar.tif": ["sar/sar.tif"],
    "nir.tif": ["thermal.tif"],
    "lidar.laz": ["points.laz", "tiles/lidar.laz"],
    "boxes.gpkg": ["north/boxes.gpkg", "south/boxes.gpkg"],
    "buildings.gpkg": ["old.gpkg", "osm.gpkg", "corrected.gpkg", "found.gpkg"],
}


def write_examples(folder):
    make_town(folder, size=100, sensors=("rgb", "dsm", "height", "sar", "nir", "lidar"))
    for original, names in COPIES.items():
        for name in names:
            shutil.copy(folder / original, miniatures.made(folder / name))
    _layers(folder)
    _terrain(folder)
    _plain_images(folder)
    miniatures.mfnet(folder / "ir_seg_dataset")


def _layers(folder):
    boxes = gpd.read_file(folder / "boxes.gpkg")
    for name in ("boxes", "notes"):
        boxes.to_file(folder / "survey.gpkg", layer=name)
    boxes.centroid.get_coordinates().assign(crs=boxes.crs.to_string()).to_csv(folder / "clicks.csv", index=False)
    for name in ("mapped", "checked", "town"):
        gpd.GeoSeries([shapely.box(*boxes.total_bounds)], crs=boxes.crs).to_file(folder / f"{name}.gpkg")


def _terrain(folder):
    with rasterio.open(folder / "dsm.tif") as dsm, rasterio.open(folder / "terrain.tif", "w", **dsm.profile) as dtm:
        surface = dsm.read(1, masked=True)
        dtm.write(ndimage.grey_opening(surface.filled(surface.max()), 80), 1)


def _plain_images(folder):
    heat = miniatures.either(200, 20)
    miniatures.picture(folder / "room.png", miniatures.either(1500, 4000, np.uint16))
    Image.fromarray(miniatures.COLOURS).resize((400, 300)).save(folder / "photo.jpg")
    for view in ("room", "street"):
        for name, array in {"photos": miniatures.COLOURS, "image_2": miniatures.COLOURS, "heat": heat}.items():
            miniatures.picture(folder / name / f"{view}.png", array)
        miniatures.scan()[0].tofile(miniatures.made(folder / "velodyne" / f"{view}.bin"))
        miniatures.made(folder / "calib" / f"{view}.txt").write_text(miniatures.CALIBRATION)
    boxes = pd.DataFrame([miniatures.BOX] * 2, columns=["xmin", "ymin", "xmax", "ymax"])
    boxes.assign(image=["room", "street"]).to_csv(folder / "boxes.csv", index=False)
