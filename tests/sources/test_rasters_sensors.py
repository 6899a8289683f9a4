import numpy as np
import pytest
from affine import Affine
from forms import FEET, Raster, waves

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene

BASE = waves(bands=1)
SPECKLE = np.random.default_rng(0).gamma(2, 0.5, BASE.values.shape)
DECIBELS = (BASE.values / 10 - 25 + 10 * np.log10(SPECKLE)).astype("float32")
SAR_FORMS = {
    "decibels": DECIBELS,
    "decibels above zero": DECIBELS + 55,
    "intensity": 10 ** (DECIBELS / 10),
    "amplitude": 10 ** (DECIBELS / 20),
    "amplitude in integers": (10 ** (DECIBELS / 20) * 5000).astype("uint16"),
    "complex": (10 ** (DECIBELS / 20) * np.exp(40j * SPECKLE)).astype("complex64"),
}


@pytest.mark.parametrize("form", SAR_FORMS)
def test_sar_gives_one_input_however_it_was_saved(form, tmp_path):
    scene = Scene.open({"sar": BASE.holding(SAR_FORMS[form]).save(tmp_path / "radar.tif")})
    low, high = np.percentile(DECIBELS, [0.5, 99.5])
    assert scene.sources["sar"].describe()["saved as"] == form.split()[0]
    expected = np.clip((DECIBELS - low) / (high - low), 0, 1)
    np.testing.assert_allclose(scene.read("sar", BASE.grid).values, expected, atol=0.02)


def test_polarisations_in_tiled_files_become_bands(tmp_path):
    for name, loss in (("VV", 0), ("VH", 7)):
        for tile, columns in enumerate((slice(0, 150), slice(150, 300))):
            BASE.holding(DECIBELS - loss).crop(slice(0, 240), columns).save(tmp_path / f"s1_{name}_{tile}.tif")
    scene = Scene.open({"sar": tmp_path})
    assert scene.sources["sar"].bands == ("VH", "VV")
    np.testing.assert_allclose(scene.read_physical("sar", BASE.grid), np.concatenate([DECIBELS - 7, DECIBELS]))


def test_real_sar(data):
    folder = data / "sensors/sar-rotterdam-sn6-coarse"
    scene = Scene.open({"rgb": folder / "rgb_unmasked.tif", "sar": folder / "sar_masked.tif"})
    pixels = scene.read("sar", Raster.load(folder / "sar_masked.tif").grid)
    assert scene.sensors == {"rgb": 3, "sar": 4}
    assert pixels.valid.mean() == pytest.approx(0.61, abs=0.01)
    assert np.isfinite(pixels.values).all()
    assert Scene.open({"sar": str(folder / "sar_??.tif")}).sources["sar"].bands == ("HH", "HV", "VH", "VV")


def save_envi(cube, wavelengths, path, good=None):
    cube.save(path, "ENVI")
    with path.with_suffix(".hdr").open("a") as header:
        header.write(
            f"wavelength units = Micrometers\nwavelength = {{{', '.join(str(w / 1000) for w in wavelengths)}}}\n"
        )
        header.write(f"bbl = {{{', '.join(map(str, good))}}}\n" if good else "")
    path.with_name(path.name + ".aux.xml").unlink(missing_ok=True)
    return path


def test_bad_bands_are_dropped_and_false_colour_goes_by_wavelength(tmp_path):
    cube = waves(bands=8)
    values = cube.values.astype("float32")
    values[5], values[6] = np.nan, 3
    wavelengths = [860, 650, 470, 550, 1380, 1400, 1900, 2200]
    save_envi(cube.holding(values), wavelengths, tmp_path / "cube.bsq", good=[1, 1, 1, 1, 0, 1, 1, 1])
    scene = Scene.open({"hsi": tmp_path})
    assert scene.sources["hsi"].bands == ("470 nm", "550 nm", "650 nm", "860 nm", "2200 nm")
    colour = scene.false_colour("hsi", scene.read("hsi", cube.grid)).values
    for shown, saved in zip(colour, values[[1, 3, 2]], strict=True):
        assert np.corrcoef(shown.ravel(), saved.ravel())[0, 1] > 0.999


def test_hundreds_of_bands_are_averaged_in_groups(tmp_path):
    cube = waves(bands=240, shape=(30, 40))
    scene = Scene.open({"hsi": save_envi(cube, range(400, 2800, 10), tmp_path / "cube.dat")})
    assert scene.sources["hsi"].bands[:2] == ("420 nm", "470 nm")
    expected = cube.values.reshape(48, 5, 30, 40).mean(axis=1)
    np.testing.assert_allclose(scene.read_physical("hsi", cube.grid), expected, rtol=1e-5)


def test_real_hyperspectral(data):
    scene = Scene.open({"hsi": data / "sensors/hsi-enmap-potsdam-30m"})
    assert scene.sources["hsi"].describe()["spectrum"] == "218 of 224 bands kept, read as 48"
    assert 0.05 < np.nanmean(scene.read_physical("hsi", scene.grid)) < 0.3  # reflectance


@pytest.mark.parametrize(
    ("crs", "attributes", "metres"),
    [
        ("EPSG:2154", {}, 20),
        ("EPSG:2154", {"scales": [0.2]}, 4),
        ("EPSG:2154", {"units": ["ft"]}, 6.096),
        ("EPSG:2154", {"units": ["cm"]}, 0.2),
        ("EPSG:26910+6360", {}, 6.096),
        (FEET, {}, 6.096),
        (FEET, {"units": ["metre"]}, 20),
    ],
)
def test_heights_come_in_metres(crs, attributes, metres, tmp_path):
    values = np.zeros((1, 100, 100), "uint8")
    values[0, 40:60, 40:60] = 20
    path = Raster(values, Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000), crs).save(
        tmp_path / "h.tif", attributes=attributes
    )
    scene = Scene.open({"height": path})
    assert np.nanmax(scene.read_physical("height", scene.grid)) == pytest.approx(metres, rel=1e-3)
    assert scene.read("height", scene.grid).values.max() == pytest.approx(np.log1p(metres) / np.log1p(30), rel=1e-3)


def test_a_picture_is_no_elevation(tmp_path):
    with pytest.raises(InputError, match="has 3 bands, but elevation has one"):
        Scene.open({"dsm": waves().save(tmp_path / "relief.tif")})
