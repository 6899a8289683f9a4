"""How a varied town is recorded: each seed has its own sun, laser, radar and spectrometer."""

import cmath
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from mmsam_geo.synthetic.light import illumination, in_shadow
from mmsam_geo.synthetic.materials import MATERIALS, reflectance
from mmsam_geo.synthetic.rasters import coarser_grid, write_cube, write_raster
from mmsam_geo.synthetic.varied import camera
from mmsam_geo.synthetic.varied.styles import Style
from mmsam_geo.synthetic.world import PIXEL, Survey, World

LASERS = ((1550, 1064, 532), (1550, 1064, 532), (1550, 905, 532))  # nanometres
BAND_SETS = (
    np.linspace(380, 1050, 48),
    np.linspace(430, 860, 32),
    np.linspace(400, 1000, 72),
    np.linspace(400, 2450, 64),
    np.linspace(450, 950, 16),
    np.array([425, 480, 545, 605, 660, 725, 835, 950.0]),
)


def draw_survey(style: Style, rng: Generator) -> Survey:
    return Survey(
        sun_azimuths=(100, 260),
        sun_elevations=style.sun,
        lean=cmath.rect(style.lean * rng.uniform(0.15, 1), rng.uniform(0, 2 * np.pi)),
        texture=rng.uniform(0.7, 1.5),
        pulses=float(np.exp(rng.uniform(np.log(2.5), np.log(14)))),
        gaps=rng.uniform(0, 0.25),
        coloured=False,
        channels=LASERS[rng.integers(len(LASERS))],
        channel_pulses=rng.uniform(1.5, 5),
    )


def sar(world: World, folder: Path, rng: Generator) -> Path:
    """Intensity at 0.4 to 1 m with 1 to 6 looks, from any direction, in one, two or four polarisations."""
    azimuth, grazing = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(35, 62))
    grid, looks = coarser_grid(world, float(rng.choice([0.4, 0.5, 0.6, 1]))), int(rng.choice([1, 2, 3, 4, 6]))
    step, towards = 2 * PIXEL, (-float(np.cos(azimuth)), float(np.sin(azimuth)))  # in rows and columns
    visible = ~in_shadow(world.height, azimuth, grazing)[::2, ::2]
    height, solid, material = world.height[::2, ::2], world.under_leaves[::2, ::2], world.material[::2, ::2]
    decibels = np.array([kind.backscatter for kind in MATERIALS.values()]) + rng.normal(0, 2, len(MATERIALS))
    texture = 2 * world.noise(2)[::2, ::2]
    southward, eastward = np.gradient(height)
    rise = -(towards[0] * southward + towards[1] * eastward)  # slopes that face the radar are brighter
    echo = 10 ** ((decibels[material] + texture) / 10) * visible * np.exp(rise.clip(-step, step) / step)
    southward, eastward = np.gradient(ndimage.gaussian_filter(solid, 0.7))
    walls = (-(towards[0] * southward + towards[1] * eastward) - 0.3).clip(0)
    squareness = walls / (np.hypot(southward, eastward) + 1e-3)
    double_bounce = rng.uniform(0.3, 1.2) * walls * squareness**4 * visible * 10 ** (texture / 7)

    def laid_over(power: NDArray, heights: NDArray) -> NDArray:
        """What is high is nearer, so it lands on the ground towards the radar."""
        side, reach = len(power), heights * np.tan(grazing) / step
        starts = np.indices(power.shape) + rng.uniform(-0.5, 0.5, (2, side, side))  # dithered, against moiré
        rows, columns = (np.rint(at + reach * way).astype(int) for at, way in zip(starts, towards, strict=True))
        within = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < side)
        return np.bincount((rows * side + columns)[within], power[within], power.size).reshape(power.shape)

    facades = sum(laid_over(0.05 * walls * visible, 2 * solid * share) for share in rng.uniform(0.1, 0.6, 4))
    like = laid_over(echo, height) + double_bounce + facades
    cross = laid_over(echo * np.where(height > solid, 0.4, 0.08), height) + 0.03 * double_bounce
    bands = ([like], [like], [like, cross], [like, cross, cross, 0.8 * like])[rng.integers(4)]
    intensity = _averaged(np.array(bands), grid.width) + 10 ** rng.uniform(-3, -2.2)
    intensity *= rng.gamma(looks, 1 / looks, intensity.shape)
    intensity = ndimage.gaussian_filter(intensity, rng.uniform(0.2, 0.7), axes=(1, 2))
    return write_raster(folder / "sar.tif", intensity, grid)


def hsi(world: World, folder: Path, rng: Generator) -> Path:
    """Reflectance times 10,000 at 0.6 to 2 m, in one of `BAND_SETS`."""
    wavelengths = BAND_SETS[rng.integers(len(BAND_SETS))]
    grid = coarser_grid(world, float(rng.choice([0.6, 1, 1, 1.5, 2])))
    # Spectra are straight between these wavelengths, so only these need the fine grid.
    knots = [380, 460, 550, 650, 690, 750, 850, 1100, 1550]
    fine = reflectance(world.colour[:, ::2, ::2].clip(0, 1), world.material[::2, ::2], knots)
    coarse = _averaged(fine * illumination(world)[1, ::2, ::2].clip(0) ** 2.2, grid.width)
    weights = np.array([np.interp(wavelengths, knots, row) for row in np.eye(len(knots))], np.float32)
    cube = np.tensordot(weights, coarse, (0, 0))
    noise = rng.uniform(0.001, 0.004) + 0.008 * np.linspace(-1, 1, len(wavelengths))[:, None, None] ** 8
    return write_cube(folder / "hsi.tif", cube + noise * rng.standard_normal(cube.shape, np.float32), wavelengths, grid)


def _averaged(bands: NDArray, side: int) -> NDArray[np.float32]:
    return np.array(
        [Image.fromarray(band).resize((side, side), Image.Resampling.BOX) for band in bands.astype(np.float32)]
    )


SENSORS = {"rgb": camera.rgb, "canopy": camera.canopy, "sar": sar, "hsi": hsi}
