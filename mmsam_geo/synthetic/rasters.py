"""The town as imaging sensors record it. Each function writes into `folder` and returns its file."""

from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from numpy.random import Generator
from numpy.typing import NDArray
from odc.geo.geobox import GeoBox
from rasterio.warp import Resampling, reproject
from scipy import ndimage

from mmsam_geo.synthetic.light import illumination, in_shadow
from mmsam_geo.synthetic.materials import MATERIALS, reflectance
from mmsam_geo.synthetic.world import PIXEL, World

DSM_CRS, NODATA = "EPSG:2154", -9999.0
WAVELENGTHS = np.linspace(380, 1050, 48)


def rgb(world: World, folder: Path, rng: Generator) -> Path:
    """An 8-bit orthophoto at 0.2 m."""
    return write_raster(folder / "rgb.tif", _photograph(world.colour * illumination(world), rng), world.grid)


def nir(world: World, folder: Path, rng: Generator) -> Path:
    """The camera's band at 850 nm, where leaves are bright, water is black and the sky gives little light."""
    brightness = reflectance(world.colour, world.material, [850]) ** (1 / 2.2) * illumination(world)[0]
    return write_raster(folder / "nir.tif", _photograph(brightness, rng), world.grid)


def dsm(world: World, folder: Path, rng: Generator) -> Path:
    """Absolute elevation at 0.5 m in another CRS, a little soft, as image matching leaves it."""
    grid = GeoBox.from_geopolygon(world.grid.extent.to_crs(DSM_CRS), resolution=0.5)
    surface = resampled(world.terrain + ndimage.gaussian_filter(world.height, 0.7), world, grid, Resampling.bilinear)
    surface += rng.normal(0, 0.04, surface.shape)
    return write_raster(folder / "dsm.tif", np.nan_to_num(surface, nan=NODATA)[None], grid, NODATA)


def height(world: World, folder: Path, rng: Generator) -> Path:
    """Height above ground at 0.25 m, with the sharp edges of rasterized LiDAR."""
    grid = coarser_grid(world, 0.25)
    values = resampled(world.height, world, grid, Resampling.nearest)
    values += rng.normal(0, 0.03, values.shape)
    return write_raster(folder / "height.tif", values.clip(0)[None], grid)


def sar(world: World, folder: Path, rng: Generator) -> Path:
    """Four-look intensity at 0.5 m from a radar in the west, geocoded to the terrain."""
    grazing, looks = np.radians(rng.uniform(35, 45)), 4
    visible = ~in_shadow(world.height, -np.pi / 2, grazing)
    rise = np.diff(world.height, axis=1, prepend=0)
    echo = 10 ** (np.array([kind.backscatter for kind in MATERIALS.values()])[world.material] / 10)
    echo *= visible * np.exp(rise.clip(-PIXEL, PIXEL) / PIXEL)  # slopes that face the radar are brighter
    # Layover: what is high is nearer, so it lands on the ground towards the radar.
    rows, columns = np.indices(echo.shape)
    landing = np.rint(columns - world.height * np.tan(grazing) / PIXEL).astype(int)
    image = np.bincount((rows * echo.shape[1] + landing)[landing >= 0], echo[landing >= 0], echo.size)
    walls = np.diff(world.under_leaves, axis=1, prepend=0)
    double_bounce = 0.4 * walls * (walls > 1) * visible
    grid = coarser_grid(world, 0.5)
    intensity = resampled(image.reshape(echo.shape) + double_bounce, world, grid, Resampling.average) + 0.002
    intensity *= rng.gamma(looks, 1 / looks, intensity.shape)
    return write_raster(folder / "sar.tif", intensity[None], grid)


def hsi(world: World, folder: Path, rng: Generator) -> Path:
    """Reflectance times 10,000 in 48 bands at 1 m, with mixed pixels and noisier bands at both ends."""
    grid, light = coarser_grid(world, 1.0), illumination(world)[1] ** 2.2
    spectra = [
        resampled(reflectance(world.colour, world.material, group) * light, world, grid, Resampling.average)
        for group in np.split(WAVELENGTHS, 4)
    ]
    noise = 0.002 + 0.008 * np.linspace(-1, 1, len(WAVELENGTHS))[:, None, None] ** 8
    cube = rng.normal(np.concatenate(spectra), noise)
    return write_cube(folder / "hsi.tif", cube, WAVELENGTHS, grid)


def write_cube(path: Path, cube: NDArray, wavelengths: NDArray, grid: GeoBox) -> Path:
    write_raster(path, (cube * 10_000).clip(1, 10_000).astype(np.uint16), grid)
    with rasterio.open(path, "r+") as file:
        for band, wavelength in enumerate(wavelengths, 1):
            file.update_tags(band, wavelength=f"{wavelength:.1f}", wavelength_units="Nanometers")
    return path


def _photograph(brightness: NDArray, rng: Generator) -> NDArray[np.uint8]:
    """Through a lens and some haze, onto a noisy sensor."""
    image = ndimage.gaussian_filter(brightness, (0, 0.5, 0.5)) * rng.uniform(0.95, 1.08) + rng.uniform(0.01, 0.05)
    return (255 * image + 1.5 * rng.standard_normal(image.shape, np.float32)).clip(1, 255).astype(np.uint8)


def coarser_grid(world: World, resolution: float) -> GeoBox:
    side = int(world.grid.width * PIXEL / resolution + 1e-6)
    return GeoBox((side, side), world.grid.affine @ Affine.scale(resolution / PIXEL), world.grid.crs)


def resampled(values: NDArray, world: World, grid: GeoBox, resampling: Resampling) -> NDArray[np.float32]:
    return reproject(
        values.astype(np.float32),
        np.empty((*values.shape[:-2], *grid.shape), np.float32),
        src_transform=world.grid.affine,
        src_crs=str(world.grid.crs),
        dst_transform=grid.affine,
        dst_crs=str(grid.crs),
        dst_nodata=np.nan,
        resampling=resampling,
    )[0]


def write_raster(path: Path, bands: NDArray, grid: GeoBox, nodata: float | None = None) -> Path:
    layout = {"dtype": bands.dtype, "nodata": nodata, "tiled": True, "compress": "deflate", "zlevel": 1}
    with rasterio.open(
        path, "w", "GTiff", grid.width, grid.height, len(bands), str(grid.crs), grid.affine, **layout
    ) as file:
        file.write(bands)
    return path
