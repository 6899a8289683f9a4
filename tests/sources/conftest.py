import laspy
import numpy as np
import pyproj
import pytest
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox

WEST, SOUTH = 700_200, 6_600_100  # in EPSG:2154; the village spans the edges of blocks


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMSAM_GEO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Village:
    """Synthetic: 120 m of hillside with one turned house, 20 by 12 m and 6 m high."""

    west, south = WEST, SOUTH
    grid = GeoBox((600, 600), Affine(0.2, 0, WEST, 0, -0.2, SOUTH + 120), "EPSG:2154")

    def __init__(self, folder):
        self.folder = folder
        self.roof = self.is_roof(*np.meshgrid(self.grid.coordinates["x"].values, self.grid.coordinates["y"].values))

    @staticmethod
    def is_roof(x, y):
        turned = (x - WEST - 60 + 1j * (y - SOUTH - 60)) * np.exp(0.5j)
        return (abs(turned.real) < 10) & (abs(turned.imag) < 6)

    def points(self, density=10, seed=0):
        x, y = np.random.default_rng(seed).uniform(0, 120, (2, int(density * 120**2)))
        roof = self.is_roof(x + WEST, y + SOUTH)
        z = 200 + 0.15 * x + 0.05 * y + 6 * roof
        return {"x": x + WEST, "y": y + SOUTH, "z": z, "classification": np.where(roof, 1, 2)}

    def write(self, name, points, crs=2154, point_format=6, where=slice(None), scale=0.01):
        header = laspy.LasHeader(point_format=point_format, version="1.4" if point_format > 5 else "1.2")
        header.scales = [scale, scale, 0.01]
        header.offsets = [np.floor(np.median(points["x"])), np.floor(np.median(points["y"])), 0]
        if crs:
            header.add_crs(pyproj.CRS(crs))
        cloud = laspy.LasData(header)
        for field, values in points.items():
            setattr(cloud, field, values[where])
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        cloud.write(path)
        return path


@pytest.fixture
def village(tmp_path):
    return Village(tmp_path)


@pytest.fixture
def write_raster(tmp_path):
    def write(name, values, grid, **profile):
        layout = {"width": grid.width, "height": grid.height, "transform": grid.affine, "crs": str(grid.crs)}
        with rasterio.open(tmp_path / name, "w", count=1, dtype="float32", tiled=True, **layout | profile) as file:
            file.write(values.astype("float32"), 1)
        return tmp_path / name

    return write
