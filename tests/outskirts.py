"""A scene for tests of whole jobs: copies of one small town, far enough apart to need a tile each."""

import sys
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd
import rasterio
import shapely
from affine import Affine

from mmsam_geo.synthetic import make_town

MODEL = "sam2.1-tiny"
COMMAND = [sys.executable, "-m", "mmsam_geo"]
APART = 400  # metres


@dataclass
class Outskirts:
    tiles: Path
    boxes: Path

    def arguments(self, output):
        return ["segment", "--rgb", self.tiles, "--boxes", self.boxes, "--model", MODEL, "-o", output]


def make_outskirts(folder, copies):
    """Two boxes to a copy, the last copy's first."""
    town = make_town(folder / "town", size=80, sensors=["rgb"])
    (folder / "tiles").mkdir()
    with rasterio.open(town.sources["rgb"]) as image:
        values, profile = image.read(), image.profile
    layout = {"compress": "deflate", "photometric": "rgb", "tiled": True, "blockxsize": 128, "blockysize": 128}
    pair, boxes = gpd.read_file(town.boxes).to_crs(profile["crs"]).iloc[:2], []
    for copy in range(copies):
        transform = Affine.translation(APART * copy, 0) @ profile["transform"]
        with rasterio.open(folder / f"tiles/{copy}.tif", "w", **profile | layout | {"transform": transform}) as file:
            file.write(values)
        boxes.insert(0, pair.set_geometry(pair.translate(APART * copy)).assign(copy=copy))
    pd.concat(boxes, ignore_index=True).to_file(folder / "boxes.gpkg", layer="boxes")
    return Outskirts(folder / "tiles", folder / "boxes.gpkg")


def write_vrt(path, image, corners, side):
    """A VRT `side` pixels wide, with a copy of each `image` at its corner."""
    with rasterio.open(image[0]) as first:
        size = f'xSize="{first.width}" ySize="{first.height}"'
        place = f"<SRS>{first.crs}</SRS><GeoTransform>{str(first.transform.to_gdal())[1:-1]}</GeoTransform>"
    bands = ""
    for band in (1, 2, 3):
        members = "".join(
            f"<SimpleSource><SourceFilename>{file}</SourceFilename><SourceBand>{band}</SourceBand>"
            f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{x}" yOff="{y}" {size}/></SimpleSource>'
            for file, (x, y) in zip(image, corners, strict=True)
        )
        bands += f'<VRTRasterBand dataType="Byte" band="{band}">{members}</VRTRasterBand>'
    path.write_text(f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{place}{bands}</VRTDataset>')
    return path


def assert_same(found, expected):
    found = gpd.read_file(found) if isinstance(found, Path) else found
    assert found.geometry.notna().all()
    assert shapely.equals_exact(found.geometry.values, expected.geometry.values).all()
    assert found.drop(columns="geometry").to_dict("list") == expected.drop(columns="geometry").to_dict("list")
