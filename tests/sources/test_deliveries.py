"""Archives, text grids, stores and folders, as portals deliver them."""

import gzip
import json
import math
import os
import struct
import zipfile

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from forms import SAME_PIXELS, Raster, quarters, waves
from odc.geo.geobox import GeoBox
from PIL import Image

from mmsam_geo.errors import InputError
from mmsam_geo.scene import Scene
from mmsam_geo.sources.sensors import input_files, input_stamp

IMAGE = waves()
ROWS, COLUMNS = np.indices((40, 50))
HEIGHTS = Raster(
    (4.5 * (ROWS % 20 > 12) * (COLUMNS % 25 > 14))[None].astype("float32"),
    Affine(0.25, 0, 721_000, 0, -0.25, 6_248_000),
)


def source(key, path, **options):
    return next(iter(Scene.open({key: path}, **options).sources.values()))


def zipped(archive, *files):
    archive.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("readme.txt", "Open data")
        for file in files:
            opened.write(file, f"data é/{file.name}")
            opened.writestr(f"__MACOSX/._{file.name}", "resource fork")
    return archive


@pytest.mark.parametrize("name", ["zips", "zips/*.zip"])
def test_a_folder_of_zipped_tiles(tmp_path, name):
    for number, part in enumerate(quarters(IMAGE)):
        zipped(tmp_path / f"zips/{number}.zip", part.save(tmp_path / f"{number}.tif"))
    np.testing.assert_array_equal(source("rgb", tmp_path / name).read(IMAGE.grid).values, IMAGE.values)


@pytest.mark.parametrize("form", ["{}", "{}/data é/image.png", "/vsizip/{}/data é/image.png"])
def test_a_zip_with_sidecars(tmp_path, form):
    SAME_PIXELS["world file"](IMAGE, tmp_path)
    archive = zipped(tmp_path / "a.zip", *tmp_path.glob("image.*"))
    np.testing.assert_array_equal(source("rgb", form.format(archive)).read(IMAGE.grid).values, IMAGE.values)
    assert input_files({"rgb": form.format(archive)}) == {"rgb": [str(archive)]}


def test_a_truncated_zip_is_named(tmp_path):
    archive = zipped(tmp_path / "a.zip", IMAGE.save(tmp_path / "a.tif"))
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"a\.zip: is truncated"):
        source("rgb", archive)


def test_zipped_clouds_and_a_zipped_virtual_cloud(village, tmp_path):
    points = village.points(4)
    west = points["x"] < village.west + 60
    tiles = village.write("w.laz", points, where=west), village.write("e.las", points, where=~west)
    expected = source("lidar", tiles).read(village.grid).values
    zipped(tmp_path / "zips/both.zip", *tiles)
    with zipfile.ZipFile(tmp_path / "city.vpz", "w") as archive:
        archive.writestr("city.vpc", json.dumps({"features": [{"assets": {"data": {"href": t.name}}} for t in tiles]}))
    for name in "zips", "city.vpz":
        np.testing.assert_allclose(source("lidar", tmp_path / name).read(village.grid).values, expected, atol=0.01)
    assert expected.max() == pytest.approx(6, abs=0.3)


def test_the_old_laz_compressor_is_named(village):
    path = village.write("old.laz", village.points(1), point_format=3)
    data = bytearray(path.read_bytes())
    (start,) = struct.unpack_from("<I", data, 96)
    (table,) = struct.unpack_from("<q", data, start)
    struct.pack_into("<H", data, data.index(b"laszip encoded") + 52, 1)
    path.write_bytes(data[:start] + data[start + 8 : table])
    with pytest.raises(InputError, match=r"old\.laz: .*old pointwise compressor") as refusal:
        source("lidar", path)
    assert "damaged" not in str(refusal.value)


def lines(raster, layout):
    rows, columns = np.indices(raster.grid.shape).reshape(2, -1)
    table = np.c_[*(raster.transform @ (columns + 0.5, rows + 0.5)), raster.values.ravel()]
    return "".join(layout.format(*row) for row in np.random.default_rng(0).permutation(table))


TEXTS = {
    "a.xyz": lambda part: lines(part, "  {:.2f}\t{:.2f}  {:.2f}\r\n").encode(),
    "a.xyz.gz": lambda part: gzip.compress(lines(part, "{:.3f} {:.3f} {:.2f}\n").encode()),
    "a.csv": lambda part: ('"Y","X","Z"\n' + lines(part, "{1},{0},{2}\n")).encode(),
    "a.txt": lambda part: lines(part, "{:.3f};{:.3f};{:.2f}\n").replace(".", ",").encode(),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_folder_of_text_grids_in_any_order(tmp_path, name):
    (tmp_path / "grids").mkdir()
    for number, part in enumerate(quarters(HEIGHTS)):
        (tmp_path / "grids" / f"{number}{name}").write_bytes(TEXTS[name](part))
    pixels = source("height", tmp_path / "grids", crs=2154).read(HEIGHTS.grid)
    assert pixels.valid.all()
    np.testing.assert_allclose(pixels.values, HEIGHTS.values, atol=0.15)  # coordinates are rounded to 1 cm


def test_an_esri_grid_named_txt_is_not_taken_for_lines_of_points(tmp_path):
    path = HEIGHTS.save(tmp_path / "a.txt", "AAIGrid")
    np.testing.assert_array_equal(source("height", path).read(HEIGHTS.grid).values, HEIGHTS.values)


@pytest.mark.parametrize(("text", "cause"), [("1 2 3\n4 5\nfive 6 7\n", "lines of x, y and z"), (None, "regular grid")])
def test_text_that_is_no_grid_is_refused(tmp_path, text, cause):
    scattered = np.random.default_rng(0).uniform(0, 100, (500, 3))
    (tmp_path / "a.xyz").write_text(text or "".join("{:.2f} {:.2f} {:.2f}\n".format(*row) for row in scattered))
    with pytest.raises(InputError, match=cause):
        source("dsm", tmp_path / "a.xyz", crs=2154)


@pytest.mark.parametrize(("key", "raster"), [("rgb", IMAGE), ("height", HEIGHTS)])
@pytest.mark.parametrize("name", ["stores/a.zarr", "stores"])
def test_zarr(tmp_path, key, raster, name):
    (tmp_path / "stores").mkdir()
    rasterio.shutil.copy(raster.save(tmp_path / "a.tif"), tmp_path / "stores/a.zarr", driver="Zarr")
    if key == "rgb":  # GDAL writes no CRS for several bands; this is where rioxarray puts it
        (tmp_path / "stores/a.zarr/spatial_ref").mkdir()
        (tmp_path / "stores/a.zarr/spatial_ref/.zattrs").write_text(json.dumps({"crs_wkt": raster.grid.crs.wkt}))
    np.testing.assert_allclose(source(key, tmp_path / name).read(raster.grid).values, raster.values, atol=1e-3)


@pytest.mark.parametrize("from_south", [False, True])
def test_a_folder_of_web_tiles(tmp_path, from_south):
    half = math.pi * 6378137
    for zoom in 20, 21:
        side = 2 * half / 2**zoom
        left, bottom, right, top = (int((half + edge) / side) for edge in IMAGE.grid.extent.to_crs(3857).boundingbox)
        for x, y in np.mgrid[left : right + 1, bottom : top + 1].reshape(2, -1).T:
            place = Affine(side / 256, 0, x * side - half, 0, -side / 256, (y + 1) * side - half)
            values = IMAGE.warped(GeoBox((256, 256), place, "EPSG:3857")).values // (22 - zoom)
            path = tmp_path / f"{zoom}/{x}/{y if from_south else 2**zoom - 1 - y}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.dstack(values)).save(path, compress_level=1)
    found = source("rgb", tmp_path).read(IMAGE.grid).values
    assert np.abs(found - IMAGE.values)[:, 4:-4, 4:-4].mean() < 2


def test_two_years_in_one_folder_are_refused_but_may_be_given_in_order(tmp_path):
    for number, part in enumerate(quarters(IMAGE.moved(7, 3))):
        part.save(tmp_path / "2018" / f"{number}.tif")
    IMAGE.save(tmp_path / "2024" / "a.tif")
    with pytest.raises(InputError, match=r"same ground.* either 2018 or 2024"):
        source("rgb", tmp_path)
    both = source("rgb", [tmp_path / "2024", tmp_path / "2018"])
    np.testing.assert_array_equal(both.read(IMAGE.grid).values, IMAGE.values)


def test_terrain_and_surface_in_one_folder_are_refused(tmp_path):
    HEIGHTS.holding(HEIGHTS.values * 0 + 60).save(tmp_path / "DGM/tile.tif")
    HEIGHTS.holding(HEIGHTS.values + 60).save(tmp_path / "DOM/tile.tif")
    with pytest.raises(InputError, match="either DGM or DOM"):
        source("dsm", tmp_path)


@pytest.mark.parametrize(
    ("folders", "days", "refused"), [(("2018", "2024"), 0, True), ("ab", 900, True), ("ab", 3, False)]
)
def test_clouds_of_two_years_are_refused_and_flight_strips_are_not(village, tmp_path, folders, days, refused):
    for number, folder in enumerate(folders):
        points = village.points(2, seed=number)
        seconds = 2e8 + number * days * 86400 if days else 0
        village.write(f"{folder}/a.las", points | {"gps_time": np.full(len(points["x"]), seconds)})
    if refused:
        with pytest.raises(InputError, match="different years"):
            source("lidar", tmp_path)
    else:
        assert source("lidar", tmp_path).describe()["files"] == "2"


def test_copies_collars_masks_and_thumbnails_in_a_folder_change_nothing(tmp_path):
    for name, empty in ("west", np.s_[:, :, 150:]), ("east", np.s_[:, :, :150]):
        values = IMAGE.values.copy()
        values[empty] = 255
        IMAGE.holding(values).save(tmp_path / f"{name}.tif")
    quarters(IMAGE)[0].save(tmp_path / "copy.tif")
    IMAGE.holding(IMAGE.values[:1] // 200).save(tmp_path / "a-mask.tif", attributes={"descriptions": ["building"]})
    Image.new("RGB", (9, 9)).save(tmp_path / "a-preview.png")
    np.testing.assert_array_equal(source("rgb", tmp_path).read(IMAGE.grid).values, IMAGE.values)


def test_sidecars_and_the_members_of_nested_vrts_are_listed_and_stamped(tmp_path):
    picture = SAME_PIXELS["world file"](IMAGE, tmp_path)
    rasterio.shutil.copy(picture, tmp_path / "inner.vrt", driver="VRT")
    (tmp_path / "outer.vrt").write_text((tmp_path / "inner.vrt").read_text().replace("image.png", "inner.vrt"))
    files = input_files({"rgb": tmp_path / "outer.vrt"})
    assert sorted(files["rgb"]) == sorted(map(str, tmp_path.iterdir()))
    stamp = input_stamp(files)
    os.utime(picture.with_suffix(".pgw"), (1e9, 1e9))
    assert stamp not in (None, input_stamp(files))


def test_a_raster_replaced_while_open_is_not_mixed_with_the_old_one(tmp_path):
    running = source("rgb", IMAGE.save(tmp_path / "a.tif"))
    IMAGE.holding(IMAGE.values // 2).save(tmp_path / "a.tif", compress="deflate")
    with pytest.raises(InputError, match=r"a\.tif: was changed"):
        running.read(IMAGE.grid)


@pytest.mark.parametrize("way", ["same", "link", "member"])
def test_rasterize_never_overwrites_its_source(run, tmp_path, way):
    given = output = HEIGHTS.save(tmp_path / "a.tif")
    before = output.read_bytes()
    if way == "link":
        (given := tmp_path / "link.tif").symlink_to(output)
    elif way == "member":
        rasterio.shutil.copy(output, given := tmp_path / "a.vrt", driver="VRT")
    assert "one of this job's sources" in run("rasterize", "--height", given, "-o", output, "--overwrite").output
    assert output.read_bytes() == before
