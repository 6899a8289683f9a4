"""One raster saved in each of the forms that users bring. Each writer returns what to give as the source."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp, Resampling
from rasterio.warp import reproject

FEET = "+proj=lcc +lat_0=46.5 +lon_0=3 +lat_1=49 +lat_2=44 +x_0=200000 +y_0=900000 +ellps=GRS80 +units=us-ft"
NO_EPSG = "+proj=laea +lat_0=43 +lon_0=4 +x_0=5000 +y_0=7000 +ellps=GRS80 +units=m"


@dataclass(frozen=True)
class Raster:
    values: np.ndarray  # (bands, rows, columns)
    transform: Affine
    crs: str | None = "EPSG:2154"

    @classmethod
    def load(cls, path):
        with rasterio.open(path) as file:
            values = file.read() if file.scales[0] == 1 else file.read().astype("float32") * file.scales[0]
            return cls(values, file.transform, file.crs.to_string())

    @property
    def grid(self):
        return GeoBox(self.values.shape[1:], self.transform, self.crs)

    def holding(self, values):
        return replace(self, values=values)

    def moved(self, east, north):
        return replace(self, transform=Affine.translation(east, north) @ self.transform)

    def crop(self, rows, columns):
        corner = Affine.translation(columns.start, rows.start)
        return replace(self, values=self.values[:, rows, columns], transform=self.transform @ corner)

    def warped(self, grid):
        """On another grid, with zeros around it."""
        values = np.zeros((len(self.values), *grid.shape), self.values.dtype)
        source = {"src_transform": self.transform, "src_crs": self.crs}
        target = {"dst_transform": grid.affine, "dst_crs": grid.crs.wkt}
        reproject(self.values, values, **source, **target, resampling=Resampling.lanczos, XSCALE=1, YSCALE=1)
        return Raster(values, grid.affine, grid.crs.wkt)

    def projected(self, crs):
        return self.warped(self.grid.to_crs(crs, resolution="fit"))

    def save(self, path, driver="GTiff", colours=None, mask=None, attributes=None, **options):
        count, height, width = self.values.shape
        place = {"transform": self.transform, "crs": self.crs, "dtype": self.values.dtype}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with rasterio.open(path, "w", driver, width, height, count, **place, **options) as file:
            if colours:
                file.colorinterp = [ColorInterp[colour] for colour in colours]
            for name, value in (attributes or {}).items():
                setattr(file, name, value)
            file.write(self.values)
            if mask is not None:
                file.write_mask(mask)
        return path


def waves(bands=3, shape=(240, 300)):
    """A smooth synthetic picture at 0.2 m, in which a shift of one pixel shows."""
    rows, columns = np.indices(shape)
    layers = [np.sin(columns / (4 + n % 3) + n) + np.cos(rows / (6 - n % 3) + columns / 40) for n in range(bands)]
    return Raster((128 + 55 * np.array(layers)).astype("uint8"), Affine(0.2, 0, 721_104, 0, -0.2, 6_248_776))


def with_collar(image, fill):
    """The image inside a border, and where the image is."""
    values = np.pad(image.values, ((0, 0), (40, 40), (40, 40)), constant_values=fill)
    inside = np.pad(np.ones(image.values.shape[1:], bool), 40)
    return Raster(values, image.transform @ Affine.translation(-40, -40), image.crs), inside


def quarters(image, overlap=0):
    rows, columns = ([slice(0, n // 2 + 3 + overlap), slice(n // 2 + 3, n)] for n in image.values.shape[1:])
    return [image.crop(r, c) for r in rows for c in columns]


def alpha(image, folder):
    padded, inside = with_collar(image, 200)
    values = np.concatenate([padded.values, inside[None].astype("uint8") * 255])
    return padded.holding(values).save(folder / "rgba.tif", colours=["red", "green", "blue", "alpha"])


def masked(image, folder):
    padded, inside = with_collar(image, 200)
    return padded.save(folder / "masked.tif", mask=inside)


def nir_as_alpha(image, folder):
    nir = np.where(image.values[1] < 60, 0, image.values[1])  # zero in shadow and water, as real NIR can be
    values = np.concatenate([image.values, nir[None]])
    return image.holding(values).save(folder / "rgbn.tif", colours=["red", "green", "blue", "alpha"])


def tiles(image, folder):
    for number, part in enumerate(quarters(image)):
        part.save(folder / "dalles d'été [1]" / f"{number}.TIF")
    return folder / "dalles d'été [1]"


def mixed_crs_tiles(image, folder):
    for part, code in zip(quarters(image, overlap=8), (2154, 32631, 4326, 3857), strict=True):
        (part if code == 2154 else part.projected(f"EPSG:{code}")).save(folder / "mixed" / f"{code}.tif", nodata=0)
    return folder / "mixed"


def vrt(image, folder):
    rasterio.shutil.copy(image.save(folder / "behind.tif"), folder / "image.vrt", driver="VRT")
    return folder / "image.vrt"


def world_file(image, folder):
    with rasterio.Env(GDAL_PAM_ENABLED=False):
        path = image.save(folder / "image.png", "PNG", worldfile="yes", zlevel=1)
    path.with_suffix(".wld").rename(path.with_suffix(".pgw"))
    path.with_suffix(".prj").write_text(image.grid.crs.to_wkt(version="WKT1_ESRI"))
    return path


def rotated(image, folder):
    side = int(max(image.grid.shape) * 1.4)
    x, y = image.grid.extent.centroid.coords[0]
    turn = Affine.translation(x, y) @ Affine.rotation(25) @ Affine.scale(image.transform.a, image.transform.e)
    grid = GeoBox((side, side), turn @ Affine.translation(-side / 2, -side / 2), image.crs)
    return image.warped(grid).save(folder / "rotated.tif", nodata=0)


def south_up(image, folder):
    return Raster(image.values[:, ::-1], image.grid.flipy().affine, image.crs).save(folder / "south.tif")


def rescaled(dtype, gain, offset=0, collar=None):
    def write(image, folder):
        deep = image.holding(image.values.astype(dtype) * gain + offset)
        return (deep if collar is None else with_collar(deep, collar)[0]).save(folder / f"{dtype}.tif")

    return write


def reprojected(crs):
    return lambda image, folder: image.projected(crs).save(folder / "projected.tif", nodata=0)


SAME_PIXELS = {
    "8 bit": lambda image, folder: image.save(folder / "plain.tif"),
    "alpha": alpha,
    "mask": masked,
    "nodata collar": lambda image, folder: with_collar(image, 0)[0].save(folder / "collar.tif", nodata=0),
    "untagged collar": lambda image, folder: with_collar(image, 0)[0].save(folder / "black.tif"),
    "NIR tagged alpha": nir_as_alpha,
    "BGR": lambda image, folder: image.holding(image.values[::-1]).save(
        folder / "bgr.tif", colours=["blue", "green", "red"], photometric="minisblack"
    ),
    "JP2": lambda image, folder: image.save(folder / "image.jp2", "JP2OpenJPEG", reversible="yes", quality=100),
    "VRT": vrt,
    "world file": world_file,
    "south-up": south_up,
    "tiles": tiles,
}
STRETCHED = {
    "16 bit": rescaled("uint16", 257),
    "11 bit with collar": rescaled("uint16", 7, offset=150, collar=0),
    "11 bit with white collar": rescaled("uint16", 7, offset=150, collar=65535),
    "float": rescaled("float32", 1 / 600, collar=np.nan),
}
RESAMPLED = {
    "degrees": reprojected("EPSG:4326"),
    "feet": reprojected(FEET),
    "Web Mercator": reprojected("EPSG:3857"),
    "no EPSG code": reprojected(NO_EPSG),
    "rotated": rotated,
    "tiles in mixed CRSs": mixed_crs_tiles,
}
IMAGE_FORMS = SAME_PIXELS | STRETCHED | RESAMPLED


def sloping_dsm(height, folder):
    """Heights in metres put on a hillside, with 1% of the pixels lost in holes of an undeclared -9999."""
    rows, columns = np.indices(height.values.shape[1:]) * height.transform.a
    values = (height.values + 140 + 0.08 * columns + 0.03 * rows + 3 * np.sin(rows / 60)).astype("float32")
    for row, column in np.random.default_rng(0).integers(0, rows.shape, (rows.size // 10_000, 2)):
        values[:, row : row + 10, column : column + 10] = -9999
    return height.holding(values).save(folder / "dsm.tif")
