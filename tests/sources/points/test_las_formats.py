import laspy
import numpy as np
import pytest
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import point
from scipy.spatial import KDTree

from mmsam_geo.errors import InputError
from mmsam_geo.sources.lidar import open_clouds, open_heights
from mmsam_geo.sources.points.files import open_points, read_chunks
from mmsam_geo.sources.points.placement import place

FOOT = 0.3048


@pytest.mark.parametrize(
    ("name", "longitude", "latitude", "z_unit"),
    [
        ("4_6_crop.las", -106.25, 35.00, FOOT),
        ("1_4_w_evlr.laz", -106.07, 35.99, FOOT),
        ("file_with_both_wkt_and_geotiff_vlrs.las", -97.06, 41.45, FOOT),
        ("autzen_trim.laz", -123.07, 44.05, FOOT),
        ("autzen-bmx-2023.las", -123.07, 44.05, FOOT),
        ("autzen-utm.las", -123.07, 44.05, 1),
        ("epsg_4326.las", -94.67, 31.04, 1),
        ("mvk-thin.las", -91.16, 32.99, FOOT),
        ("las14_pdrf6.laz", -123.16, 47.98, 1),
        ("las_with_several_extra_byte_bloc.laz", 0.18, 46.76, 1),
    ],
)
def test_place_and_vertical_unit(data, name, longitude, latitude, z_unit):
    (cloud,) = place([open_points(data / "formats/las" / name)], None, [])
    assert point(*cloud.file.anchor, cloud.crs).to_crs(4326).coords[0] == pytest.approx((longitude, latitude), abs=0.02)
    assert cloud.z_unit == pytest.approx(z_unit, rel=1e-5)


def test_custom_projection_is_read_from_geotiff_keys_alone(data, tmp_path):
    cloud = laspy.read(data / "formats/las/autzen_trim.laz")
    cloud.header.vlrs = [record for record in cloud.header.vlrs if record.record_id != 2112]
    cloud.write(tmp_path / "keys.las")
    file = open_points(tmp_path / "keys.las")
    assert point(*file.anchor, file.stated[0]).to_crs(4326).coords[0] == pytest.approx((-123.07, 44.05), abs=0.01)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("1.2-with-color.copc.laz", "only as feet"),
        ("sample_c.las", "no CRS"),
        ("warsaw_small.las", "no CRS"),
        ("autzen-utm.las", "too sparse"),
        ("epsg_4326.las", "too sparse"),
        ("mvk-thin.las", "too sparse"),
        ("las14_pdrf6.laz", "too sparse"),
    ],
)
def test_refusals(data, name, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        open_heights(open_clouds([data / "formats/las" / name], None))


@pytest.mark.parametrize(
    ("name", "crs", "z_unit"),
    [
        ("4_6_crop.las", None, FOOT),
        ("1_4_w_evlr.laz", None, FOOT),
        ("file_with_both_wkt_and_geotiff_vlrs.las", None, FOOT),
        ("autzen_trim.laz", None, FOOT),
        ("autzen-bmx-2023.las", None, FOOT),
        ("las_with_several_extra_byte_bloc.laz", None, 1),
        ("warsaw_small.las", CRS(2180), 1),
        ("sample_c.las", CRS(32610), 1),
    ],
)
@pytest.mark.slow
def test_heights_agree_with_the_points(data, name, crs, z_unit):
    """Nine tenths of the area lie below the same height, whether by the raster or by each square's top point."""
    path = data / "formats/las" / name
    source = open_heights(open_clouds([path], crs))
    step = source.resolution / source.crs.proj.axis_info[0].unit_conversion_factor
    grid = GeoBox.from_geopolygon(source.footprint, resolution=step)
    cloud = laspy.read(path)
    xyz = cloud.xyz[np.asarray(cloud.return_number) <= 1]
    ground = cloud.xyz[cloud.classification == 2][::3]
    above = (xyz[:, 2] - ground[KDTree(ground[:, :2]).query(xyz[:, :2])[1], 2]) * z_unit
    columns, rows = np.array(~grid.affine @ (xyz[:, 0], xyz[:, 1])).astype(int)
    expected = np.full(grid.shape, np.nan)
    np.fmax.at(expected, (rows.clip(0, grid.height - 1), columns.clip(0, grid.width - 1)), above)
    pixels = source.read(grid)
    held = ~np.isnan(expected)
    assert pixels.valid[held].mean() > 0.97
    assert np.percentile(pixels.values[0][held], 90) == pytest.approx(
        np.percentile(expected[held], 90), rel=0.15, abs=0.5
    )


@pytest.mark.slow
def test_filter_finds_the_ground_of_a_real_hillside(data, tmp_path):
    path = data / "scenes/dordogne/points.laz"
    cloud = laspy.read(path)
    cloud.classification[:] = 0
    cloud.write(tmp_path / "unclassified.las")
    sources = [open_heights(open_clouds([p], CRS(2154))) for p in (path, tmp_path / "unclassified.las")]
    grid = GeoBox.from_geopolygon(sources[0].footprint, resolution=0.5)
    classified, filtered = (source.read(grid).values for source in sources)
    assert np.abs(filtered - classified).mean() < 0.25


def test_copc_is_read_once_its_true_crs_is_given(data):
    path = data / "formats/las/1.2-with-color.copc.laz"
    (cloud,) = place([open_points(path)], CRS(2992), [])
    assert point(*cloud.file.anchor, cloud.crs).to_crs(4326).coords[0] == pytest.approx((-123.07, 44.05), abs=0.02)
    assert sum(map(len, read_chunks(path, intensity=False))) == 1065
