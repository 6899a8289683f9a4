"""Heights come out in metres above the real ground, or the cause is named."""

import numpy as np
import pytest
from affine import Affine
from forms import Raster

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene
from mmsam_geo.sources.source import has_ground

Y, X = np.indices((160, 160))
HOUSES = 3.5 * ((X % 32 > 12) & (X % 32 < 25) & (Y % 32 > 12) & (Y % 32 < 23))
PLACE = Affine(1, 0, 700_030, 0, -1, 6_600_700)
GRID = Raster(HOUSES[None], PLACE).grid
CLIPS = {"corner": X + Y > 270, "collar": np.hypot(X - 80, Y - 80) > 78, "dropouts": (X % 16 < 2) & (Y % 32 < 3)}


@pytest.fixture
def heights(tmp_path):
    def opened(units=None, dtype="float32", **surfaces):
        files = {k: Raster(v[None].astype(dtype), PLACE).save(tmp_path / f"{k}.tif") for k, v in surfaces.items()}
        return Scene.open(files, units=units).sources["height"]

    return opened


def assert_houses(source, where=True, tolerance=0.3):
    pixels = source.read(GRID)
    assert (pixels.valid == where).all()
    np.testing.assert_allclose(pixels.values[0], HOUSES * where, atol=tolerance)


@pytest.mark.parametrize("level", [60, 6, -5])
@pytest.mark.parametrize("clip", CLIPS)
def test_undeclared_zeros_in_a_dsm_are_void(heights, clip, level):
    assert_houses(heights(dsm=np.where(CLIPS[clip], 0, level + 0.004 * X + HOUSES)), ~CLIPS[clip])


def test_undeclared_zeros_in_a_dsm_given_as_height(heights):
    assert_houses(heights(height=np.where(CLIPS["collar"], 0, 60 + HOUSES)), ~CLIPS["collar"])


@pytest.mark.parametrize("empty", [CLIPS["corner"], X > 40])
def test_undeclared_zeros_in_a_dtm_give_way_to_the_surface(heights, empty):
    ground = 60 + 0.02 * X + (np.maximum(X - 90, 0) / 40) ** 2
    assert_houses(heights(dsm=ground + HOUSES, dtm=np.where(empty, 0, ground)), tolerance=0.7)


@pytest.mark.parametrize("ground", [0 * X, np.maximum(0.02 * (X - 60), 0)])
@pytest.mark.parametrize("with_dtm", [False, True])
def test_ground_at_sea_level_is_ground(heights, ground, with_dtm):
    assert_houses(heights(dsm=ground + HOUSES, **({"dtm": ground} if with_dtm else {})))


@pytest.mark.parametrize(("key", "level"), [("height", 0), ("dsm", 20), ("dsm", 600)])
@pytest.mark.parametrize(("unit", "factor"), [("cm", 100), ("mm", 1000)])
def test_centimetres_and_millimetres_are_refused_until_stated(heights, key, level, unit, factor):
    values = {key: ((level + 0.02 * X * bool(level) + HOUSES) * factor).round()}
    with pytest.raises(InputError, match=f"--unit {key}=cm"):
        heights(**values, dtype="int32")
    assert_houses(heights({key: unit}, **values, dtype="int32"))


def test_roofs_tell_untagged_feet_from_metres(heights, tmp_path, caplog):
    town = HOUSES + 14 * (np.hypot(X - 32, Y - 32) < 4)  # with a tree
    in_oregon = Raster((60 + town[None]).astype("float32") / 0.3048, Affine(1, 0, 5e5, 0, -1, 49e5), "EPSG:26910")
    with pytest.raises(InputError, match="suggest feet"):
        Scene.open({"dsm": in_oregon.save(tmp_path / "utm.tif")})
    assert heights(dsm=60 + 3.2 * town).read(GRID).values.max() > 40  # in France, these are houses of four storeys
    assert "suggest feet" in caplog.text
    assert heights(dsm=60 + town).read(GRID).values.max() == pytest.approx(14, abs=0.3)
    in_feet = Raster((60 + town[None]).astype("float32"), Affine(3.28, 0, 1_639_000, 0, -3.28, 1_455_000), "EPSG:2903")
    with pytest.raises(InputError, match="suggest metres"):
        Scene.open({"dsm": in_feet.save(tmp_path / "state plane.tif")})


def test_a_unit_must_be_known_and_name_a_source_of_heights(heights):
    assert_houses(heights({"height": "Feet"}, dsm=(20 + HOUSES) / 0.3048))
    for units, cause in ({"dsm": "yards"}, "not a unit"), ({"dtm": "m"}, "Name one of: dsm"):
        with pytest.raises(InputError, match=cause):
            heights(units, dsm=20 + HOUSES)


def test_a_dsm_in_feet_over_a_dtm_in_metres(heights):
    surfaces = {"dsm": (60 + 0.02 * X + HOUSES) / 0.3048, "dtm": 60 + 0.02 * X}
    with pytest.raises(InputError, match=r"3\.28 times"):
        heights(**surfaces)
    assert_houses(heights({"dsm": "ft"}, **surfaces))


@pytest.mark.parametrize("key", ["height", "dsm"])
def test_a_hillshade_is_refused(heights, key):
    with pytest.raises(InputError, match="hillshade"):
        heights(dtype="uint8", **{key: 180 + 12 * np.gradient(HOUSES, axis=1)})


def test_swapped_models_are_refused(heights):
    with pytest.raises(InputError, match="Swap --dsm and --dtm"):
        heights(dtm=60 + 0.02 * X + HOUSES, dsm=60 + 0.02 * X)


@pytest.mark.parametrize("gap", [2.3, -2.3])
def test_a_dtm_on_a_nearby_vertical_datum_is_left_out(heights, gap):
    assert_houses(heights(dsm=60 + 0.02 * X + HOUSES, dtm=60 + 0.02 * X + gap))


def test_the_ground_itself_can_be_read(heights):
    np.testing.assert_allclose(heights(dsm=60 + 0.02 * X + HOUSES).read_ground(GRID).values[0], 60 + 0.02 * X, atol=0.1)


@pytest.mark.parametrize("share", [0.001, 0.005])
def test_low_noise_in_an_unclassified_cloud_is_not_the_ground(village, share):
    points, random = village.points(), np.random.default_rng(1)
    low = random.random(len(points["z"])) < share
    points["z"][low] -= random.uniform(5, 40, low.sum())
    points["classification"][:] = 1
    found = Scene.open({"lidar": village.write("a.las", points)}).sources["height"].read(village.grid).values[0]
    assert np.median(found[village.roof]) == pytest.approx(6, abs=0.15)
    assert found[:220].max() < 0.6


def test_a_cloud_in_centimetres(village):
    points = village.points(4)
    sources = {"lidar": village.write("a.las", points | {"z": points["z"] * 100})}
    with pytest.raises(InputError, match="--unit lidar=cm"):
        Scene.open(sources)
    found = Scene.open(sources, units={"lidar": "cm"}).sources["height"].read(village.grid).values[0]
    assert np.median(found[village.roof]) == pytest.approx(6, abs=0.15)


def test_roofs_alone_stand_out_but_have_no_height_until_a_dtm_is_given(village, tmp_path, caplog):
    x, y = np.random.default_rng(0).uniform(0, 160, (2, 150_000))
    points = {"x": PLACE.c + x, "y": PLACE.f - y, "z": 63.5 + 0.05 * x}
    cloud = village.write("roofs.las", points, where=HOUSES[y.astype(int), x.astype(int)] > 0)
    source = Scene.open({"lidar": cloud}).sources["height"]
    assert not has_ground(source) and "no ground" in caplog.text
    assert np.percentile(source.read(GRID).values[0][HOUSES > 0], 10) > 2.5
    dtm = Raster((60 + 0.05 * X[None]).astype("float32"), PLACE).save(tmp_path / "dtm.tif")
    source = Scene.open({"lidar": cloud, "dtm": dtm}).sources["height"]
    assert has_ground(source)
    assert np.median(source.read(GRID).values[0][HOUSES > 0]) == pytest.approx(3.5, abs=0.1)


def test_multispectral_lidar_gives_heights_unless_others_are_given(village, write_raster):
    paths = [village.write(f"C{n}.las", village.points(2, seed=n)) for n in (1, 2, 3)]
    scene = Scene.open({"mslidar": paths})
    assert scene.sensors == {"mslidar": 6, "height": 1}
    assert np.median(scene.sources["height"].read(village.grid).values[0][village.roof]) == pytest.approx(6, abs=0.15)
    other = write_raster("height.tif", 4 * village.roof, village.grid)
    assert Scene.open({"mslidar": paths, "height": other}).sources["height"].label == str(other)
