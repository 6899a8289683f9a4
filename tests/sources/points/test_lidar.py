import json
import os
import shutil
import struct

import numpy as np
import pyproj
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from odc.geo import CRS
from odc.geo.geobox import GeoBox

from mmsam_geo.errors import InputError
from mmsam_geo.sources.hyperspectral import false_colour_bands
from mmsam_geo.sources.lidar import open_clouds, open_colours, open_heights, open_multispectral
from mmsam_geo.sources.points import binning, survey
from mmsam_geo.sources.points.files import open_points
from mmsam_geo.sources.sensors import open_sources
from mmsam_geo.sources.terrain.filling import fill_gaps

CORE = np.s_[285:315, 285:315]  # the middle of the village's roof


def lidar(*paths, product="height", crs=None, candidates=()):
    opener = {"height": open_heights, "colour": open_colours, "mslidar": lambda clouds: open_multispectral(clouds)[0]}
    return opener[product](open_clouds(paths, crs and CRS(crs), candidates))


def assert_house(source, village, least_iou=0.95):
    pixels = source.read(village.grid)
    found = pixels.values[0] > 3
    assert pixels.valid[10:-10, 10:-10].all()
    assert (found & village.roof).sum() / (found | village.roof).sum() > least_iou
    assert found.sum() == pytest.approx(village.roof.sum(), rel=0.04)
    assert pixels.values[0][CORE].mean() == pytest.approx(6, abs=0.1)
    assert pixels.values[0][CORE].min() > 5.7
    assert pixels.values[0, 20:200, 20:-20].max() < 0.4


def joined(points, **extra):
    return {name: np.append(values, extra[name]) for name, values in points.items()}


@pytest.mark.parametrize(("density", "cell", "iou"), [(2, 0.75, 0.9), (10, 0.32, 0.95), (40, 0.2, 0.97)])
def test_roof_is_sharp_and_unbiased_on_a_slope(village, density, cell, iou):
    source = lidar(village.write("é a.laz", village.points(density)))
    assert source.resolution == pytest.approx(cell, rel=0.15)
    assert_house(source, village, iou)


def test_unclassified_cloud_gets_a_filtered_ground(village):
    points = village.points()
    points["classification"][5:] = 0  # a few ground points are as good as none
    source = lidar(village.write("a.las", points, point_format=1))
    assert "filter" in source.describe()["ground"]
    assert_house(source, village)


@pytest.mark.parametrize(("number", "cause"), [(9, "water"), (7, "noise")])
def test_cloud_with_no_land_is_refused(village, number, cause):
    points = village.points(1)
    points["classification"][:] = number
    with pytest.raises(InputError, match=cause):
        lidar(village.write("a.las", points))


def test_building_class_changes_nothing(village):
    points = village.points()
    plain = lidar(village.write("a.las", points)).read(village.grid)
    points["classification"][points["classification"] == 1] = 6
    np.testing.assert_array_equal(lidar(village.write("b.las", points)).read(village.grid).values, plain.values)


def test_tiles_and_windows_leave_no_seams(village):
    points = village.points()
    whole = lidar(village.write("whole.las", points)).read(village.grid)
    west = points["x"] < village.west + 61.3
    tiles = lidar(village.write("w.las", points, where=west), village.write("e.laz", points, where=~west))
    halves = [tiles.read(village.grid[rows, :]).values for rows in (np.s_[:293], np.s_[293:])]
    np.testing.assert_allclose(np.concatenate(halves, axis=1), whole.values, atol=0.01)


def test_noise_and_withheld_points_are_dropped_and_water_is_void(village):
    points = village.points()
    x, y = points["x"] - village.west, points["y"] - village.south
    points["withheld"] = np.zeros(len(x), bool)
    for first, (field, value) in enumerate([("classification", 7), ("classification", 18), ("withheld", True)]):
        points[field][first::30] = value
        points["z"][first::30] += 50
    points["classification"][(x < 30) & (y < 30)] = 9
    pixels = lidar(village.write("a.las", points)).read(village.grid)
    assert pixels.values.max() < 6.5
    assert not pixels.valid[460:, :140].any()
    assert pixels.valid[10:440, 10:-10].all()


@pytest.mark.parametrize(
    ("crs", "z_unit", "scale"), [("EPSG:2154+6360", 1200 / 3937, 0.01), (4326, 1, 1e-7), (3857, 1, 0.01)]
)
def test_other_units(village, crs, z_unit, scale):
    points = village.points()
    points["x"], points["y"] = pyproj.Transformer.from_crs(2154, crs, always_xy=True).transform(
        points["x"], points["y"]
    )
    points["z"] /= z_unit
    source = lidar(village.write("a.las", points, crs=crs, scale=scale))
    assert source.resolution == pytest.approx(0.32, abs=0.02)
    assert_house(source, village)


def test_missing_crs_is_given_borrowed_or_asked_for(village, caplog):
    points = village.points()
    bare = village.write("bare.las", points, crs=None)
    here = lidar(village.write("here.las", points))
    elsewhere = lidar(village.write("far.las", points | {"x": points["x"] + 9000}))
    assert_house(lidar(bare, crs=2154), village)
    assert lidar(bare, candidates=[elsewhere, here]).crs == CRS(2154)
    assert "here.las" in caplog.text
    with pytest.raises(InputError, match=r"bare\.las.*no CRS.*--crs"):
        lidar(bare, candidates=[elsewhere])
    with pytest.raises(InputError, match="not degrees"):
        lidar(bare, crs=4326)


def test_stray_points_change_neither_extent_nor_cell(village):
    points = joined(village.points(), x=[0] * 500 + [9e5], y=[0] * 500 + [6.9e6], z=[0] * 501, classification=[2] * 501)
    source = lidar(village.write("a.laz", points))
    assert source.footprint.area == pytest.approx(120**2, rel=0.02)
    assert_house(source, village)


@pytest.mark.parametrize("extent", [(0, 0, 0, 0), (1e300, -1e300, 1e300, -1e300), (9, 5, 9, 5), (np.nan,) * 4])
def test_wrong_extent_in_a_header_is_ignored(village, extent, monkeypatch):
    monkeypatch.setattr(survey, "_FEW_POINTS", 0)
    points = village.points()
    west = points["x"] < village.west + 55
    paths = village.write("w.las", points, where=west), village.write("e.las", points, where=~west)
    content = bytearray(paths[0].read_bytes())
    struct.pack_into("<4d", content, 179, *extent)
    paths[0].write_bytes(content)
    assert_house(lidar(*paths), village)


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_extent_that_holds_only_the_first_points_is_not_believed(village, suffix):
    points = village.points()
    path = village.write(f"a.{suffix}", points, where=np.argsort(points["x"]))
    assert open_points(path).bounds[2] == pytest.approx(village.west + 120, abs=0.1)
    content = bytearray(path.read_bytes())
    struct.pack_into("<d", content, 179, village.west + 60)
    path.write_bytes(content)
    assert open_points(path).bounds is None


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[:100], "truncated"),
        (lambda content: content[:500], "truncated"),
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: b"<html>Not found</html>" * 50, "not a LAS file"),
        (lambda content: content[:247] + struct.pack("<Q", 5 * 10**9) + content[255:], "claims 5,000,000,000 points"),
        (lambda content: content[:96] + b"\xff" * 4 + content[100:], "within its header"),
        (lambda content: content[:100] + b"\xff" * 4 + content[104:], "within its header"),
        (lambda content: content[:147] + struct.pack("<d", 1e300) + content[155:], "scales"),
        (lambda content: content[:247] + bytes(8) + content[255:], "no points"),
    ],
)
def test_damaged_files_are_refused(village, suffix, damage, cause):
    path = village.write(f"a.{suffix}", village.points(1))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"a\.{suffix}: .*{cause}"):
        lidar(path)


def test_a_damaged_table_of_chunks_is_refused(village):
    path = village.write("a.laz", village.points(1))
    content = bytearray(path.read_bytes())
    (table,) = struct.unpack_from("<q", content, *struct.unpack_from("<I", content, 96))
    content[table + 4 : table + 8] = b"\xff" * 4
    path.write_bytes(content)
    with pytest.raises(InputError, match="table of chunks"):
        lidar(path)


@pytest.mark.parametrize(("crs", "east"), [(25832, 32_000_000), (2154, 4e9)])  # the first with its zone as a prefix
def test_coordinates_off_the_earth_are_refused(village, crs, east):
    points = village.points(1)
    path = village.write("a.las", points | {"x": points["x"] + east}, crs=crs)
    with pytest.raises(InputError, match=rf"a\.las: its coordinates .* do not fit EPSG:{crs}"):
        lidar(path)


def test_large_survey_bins_only_the_tiles_that_are_read_and_only_once(village, cache, monkeypatch):
    monkeypatch.setattr(survey, "_FEW_POINTS", 0)
    points = village.points(4)
    points |= {
        band: np.full(len(points["x"]), level << 8) for band, level in [("red", 200), ("green", 90), ("blue", 7)]
    }
    paths = [village.write(f"{n}.las", points | {"x": points["x"] + 2000 * n}, point_format=7) for n in range(9)]
    assert_house(lidar(*paths), village, 0.93)
    colour = lidar(*paths, product="colour").read(village.grid)
    np.testing.assert_allclose(colour.values[:, 300, 300], [200, 90, 7], atol=0.01)
    assert len(list(cache.glob("lidar/*/index.json"))) == 2  # this tile, and the one that set the cell size


def test_the_cache_is_capped_and_a_running_job_remakes_what_it_lost(village, cache, monkeypatch):
    monkeypatch.setenv(binning.CAP_VARIABLE, "0.0003")  # room for one of these
    first, second, third = (village.write(f"{n}.las", village.points(4, seed=n)) for n in range(3))
    running = lidar(first)
    before = running.read(village.grid).values
    [folder] = (index.parent for index in cache.glob("lidar/*/index.json"))
    os.utime(folder, (1e9, 1e9))
    running.read(village.grid)
    lidar(second)
    assert folder.is_dir()  # it was read a moment ago
    os.utime(folder, (1e9, 1e9))
    lidar(third)
    assert not folder.exists()
    np.testing.assert_array_equal(running.read(village.grid).values, before)


def test_damaged_cells_in_the_cache_are_made_again(village, cache):
    path = village.write("a.las", village.points(4))
    before = lidar(path).read(village.grid).values
    for layer in cache.glob("lidar/*/*top.npy"):
        np.save(layer, np.zeros_like(np.load(layer)))
    np.testing.assert_array_equal(lidar(path).read(village.grid).values, before)


def test_cells_are_never_those_of_another_version_of_the_file(village, cache):
    points = village.points(4)
    path = village.write("a.las", points)
    running, status = lidar(path), path.stat()
    village.write("a.las", points | {"z": points["z"] + 3 * (points["classification"] == 1)})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert np.median(lidar(path).read(village.grid).values[0][CORE]) == pytest.approx(9, abs=0.3)
    shutil.rmtree(cache)
    with pytest.raises(InputError, match=r"a\.las: was changed"):
        running.read(village.grid)


@pytest.mark.parametrize("point_format", [6, 7])
def test_colour_needs_coloured_points(village, point_format):
    with pytest.raises(InputError, match="no colours"):
        lidar(village.write("a.las", village.points(1), point_format=point_format), product="colour")


@pytest.mark.parametrize("layout", ["x_C{n}.las", "{nm}nm/x.las", "{word}.las", "{word}/x.las", "scanner"])
def test_multispectral_channels(village, layout):
    channels = [village.points(4, seed) for seed in range(3)]
    for number, points in enumerate(channels):
        points["intensity"] = np.full(len(points["x"]), 100 * (number + 1))
        points["scanner_channel"] = np.full(len(points["x"]), number + 1 if layout == "scanner" else 0)
    if layout == "scanner":
        paths = [village.write("a.laz", {name: np.concatenate([c[name] for c in channels]) for name in channels[0]})]
    else:
        names = [
            layout.format(n=n, nm=nm, word=w) for n, nm, w in [(1, 1550, "swir"), (2, 1064, "nir"), (3, 532, "green")]
        ]
        paths = [village.write(name, points) for name, points in zip(names, channels, strict=True)]
    source = lidar(*(paths if "word" in layout else paths[::-1]), product="mslidar")
    assert source.bands == ("height", "slope", "roughness", "C1", "C2", "C3")
    assert false_colour_bands(source.bands) == [3, 4, 5]
    height, slope, roughness, *intensities = source.read(village.grid).values[:, *CORE].mean(axis=(1, 2))
    assert (height, slope) == (pytest.approx(6, abs=0.1), pytest.approx(9, abs=1))
    assert roughness < 0.05
    np.testing.assert_allclose(intensities, [100, 200, 300], atol=0.1)


def test_three_tiles_are_not_three_wavelengths(village):
    points = village.points(1)
    paths = [village.write(f"{n}.las", points | {"x": points["x"] + 120 * n}) for n in range(3)]
    with pytest.raises(InputError, match="three wavelengths"):
        lidar(*paths, product="mslidar")


@settings(derandomize=True, deadline=None)
@given(arrays(np.float32, (3, 3), elements=st.sampled_from([np.nan, 1, 2, 3, 4, 5, 6, 7, 8]), fill=st.nothing()))
def test_a_gap_takes_the_lower_median_of_its_neighbours(cells):
    cells[1, 1] = np.nan
    known = np.sort(cells[~np.isnan(cells)])
    np.testing.assert_equal(fill_gaps(cells, None)[1, 1], known[(len(known) - 1) // 2] if len(known) else np.nan)


def test_a_coarse_read_of_a_wide_area_finds_the_survey(village):
    source = lidar(village.write("a.las", village.points(4)))
    wide = GeoBox.from_geopolygon(source.footprint.buffer(10_000), resolution=20)
    assert source.read(wide).valid.sum() == pytest.approx(36, abs=10)


def test_rasterize_writes_a_cog(village, run, tmp_path):
    arguments = "rasterize", "--lidar", village.write("a.laz", village.points()), "-o", tmp_path / "height.tif"
    assert run(*arguments).exit_code == 0
    with rasterio.open(tmp_path / "height.tif") as file:
        assert (file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], file.crs.to_epsg()) == ("COG", 2154)
        roof, lawn = file.sample([(village.west + 60, village.south + 60), (village.west + 20, village.south + 20)])
    assert (roof[0], lawn[0]) == pytest.approx((6, 0), abs=0.15)
    assert "--overwrite" in run(*arguments).output


def test_a_virtual_point_cloud_stands_for_its_local_tiles(village, tmp_path):
    def opened(*names):
        index.write_text(json.dumps({"features": [{"assets": {"data": {"href": name}}} for name in names]}))
        return open_sources({"lidar": index}, None, {})["height"]

    index, points = tmp_path / "ville.vpc", village.points()
    west = points["x"] < village.west + 60
    village.write("é/w.laz", points, where=west)
    assert_house(opened("./é/w.laz", str(village.write("e.laz", points, where=~west))), village)
    for names, cause in [([], "lists no"), ([None], "cannot be read"), (["moved.laz"], "moved.laz, which is not")]:
        with pytest.raises(InputError, match=cause):
            opened(*names)
