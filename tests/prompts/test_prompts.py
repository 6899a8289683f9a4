import datetime
import json
import shutil

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import shapely
from shapely import Point, box

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.vectors import write_buildings
from mmsam_geo.prompts import read_polygons, read_prompts

X, Y = 700_000, 6_300_000
BOUNDS = [X + 0.5, Y + 0.25, X + 20, Y + 10]
HOUSE = box(*BOUNDS)
LAMBERT = {"to_crs": 2154, "default_crs": 2154}


def read(boxes=None, points=None, **options):
    return read_prompts(boxes, points, **LAMBERT, **options)


def layer(*shapes, crs=2154, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=crs)


def dots(*offsets, **columns):
    return layer(*(Point(X + x, Y + y) for x, y in offsets), **columns)


def clicks(prompts):
    return [(points - [X, Y, 0]).tolist() for points in prompts.points]


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.fgb", "a.shp", "a.kml", "a.shp.zip", "a.parquet"])
@pytest.mark.parametrize("folder", ["mes données", "wow!"])
def test_any_format_and_crs(tmp_path, name, folder):
    frame = layer(HOUSE).to_crs(4326)
    (tmp_path / "plain").mkdir()
    (frame.to_parquet if name.endswith("parquet") else frame.to_file)(tmp_path / "plain" / name)
    shutil.move(tmp_path / "plain", tmp_path / folder)
    prompts = read(tmp_path / folder / name)
    np.testing.assert_allclose(prompts.boxes, [BOUNDS], atol=0.01, rtol=0)
    assert "fid" not in prompts.attributes


@pytest.mark.parametrize(
    "boxes",
    [HOUSE, [HOUSE], BOUNDS, np.array([BOUNDS]), gpd.GeoSeries([HOUSE], [7]), layer(HOUSE).rename_geometry("g")],
)
def test_bare_geometries_are_in_the_default_crs(boxes):
    prompts = read(boxes)
    assert (prompts.boxes.tolist(), prompts.attributes.shape) == ([BOUNDS], (1, 0))


def test_bounds_are_taken_after_projecting():
    diamond = shapely.affinity.rotate(HOUSE, 40)
    np.testing.assert_allclose(read(layer(diamond).to_crs(3413)).boxes, [diamond.bounds], atol=0.01, rtol=0)


def test_odd_geometries_keep_their_rows(tmp_path):
    bow_tie = shapely.Polygon([BOUNDS[:2], BOUNDS[2:], (X + 20, Y + 0.25), (X + 0.5, Y + 10)])
    shapes = [bow_tie, shapely.force_3d(HOUSE, 9), shapely.MultiPolygon([HOUSE]), None, shapely.Polygon(), Point(X, Y)]
    layer(*shapes, n=range(6)).to_file(tmp_path / "odd.gpkg")
    prompts = read(tmp_path / "odd.gpkg")
    np.testing.assert_array_equal(prompts.boxes, [BOUNDS] * 3 + [[np.nan] * 4] * 3)
    assert clicks(prompts) == [[]] * 5 + [[[0, 0, 1]]]
    polygons = read_polygons(tmp_path / "odd.gpkg", **LAMBERT)
    assert polygons.is_valid.all()
    np.testing.assert_allclose(polygons.area, np.array([0.5, 1, 1]) * HOUSE.area)


def test_a_curved_outline(tmp_path):
    circle = b"\1\x0a\0\0\0\1\0\0\0\1\x08\0\0\0\3\0\0\0" + np.array([X, Y, X + 20, Y, X, Y], "<f8").tobytes()
    pyogrio.raw.write(tmp_path / "c.gpkg", np.array([circle], object), [], [], geometry_type="Unknown", crs="EPSG:2154")
    np.testing.assert_allclose(read(tmp_path / "c.gpkg").boxes, [[X, Y - 10, X + 20, Y + 10]], atol=0.05, rtol=0)


def test_what_cannot_be_projected_keeps_its_row():
    prompts = read(layer(box(3, 43, 3.001, 43.001), box(3, 95, 4, 96), crs=4326))
    assert np.isnan(prompts.boxes).all(1).tolist() == [False, True]


def test_long_edges_bend_with_the_projection():
    area = read_polygons(layer(box(2, 43, 4, 44), crs=4326), **LAMBERT)
    assert area.contains(layer(Point(3, 43.001), crs=4326).to_crs(2154).geometry[0]).all()


def test_layers_are_chosen_as_qgis_names_them(tmp_path):
    path = tmp_path / "a.gpkg"
    layer(HOUSE, HOUSE, n=[1, 2]).to_file(path, layer="boxes")
    pyogrio.write_dataframe(pd.DataFrame({"style": ["x"]}), path, layer="layer_styles")
    assert len(read(path)) == 2
    layer(HOUSE).to_file(path, layer="roads")
    with pytest.raises(InputError, match=r"several layers.*boxes, roads.*\|layername=boxes"):
        read(path)
    with pytest.raises(InputError, match="no such layer"):
        read(f"{path}|layername=rivers")
    assert len(read(f"{path}|layername=roads")) == 1
    assert read(f'{path}|layername=boxes|subset="n" > 1').attributes.n.tolist() == [2]


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("name", ["a.shp", "a.gpkg", "a.geojson"])
def test_a_file_with_no_crs(tmp_path, name, caplog):
    layer(HOUSE, crs=None).to_file(tmp_path / name)
    assert read(tmp_path / name).boxes.tolist() == [BOUNDS]
    assert "states no CRS" in caplog.text
    layer(HOUSE).to_crs(32631).set_crs(None, allow_override=True).to_file(tmp_path / f"utm{name}")
    np.testing.assert_allclose(read(tmp_path / f"utm{name}", crs=32631).boxes, [BOUNDS], atol=0.01, rtol=0)


def test_zero_rows(tmp_path):
    layer(HOUSE, name=["a"]).iloc[:0].to_file(tmp_path / "a.gpkg")
    prompts = read(tmp_path / "a.gpkg")
    assert (prompts.boxes.shape, prompts.points, list(prompts.attributes)) == ((0, 4), [], ["name"])
    assert len(read([])) == len(read(points=[])) == len(read_polygons([], **LAMBERT)) == 0


def test_a_named_key_is_an_attribute(tmp_path):
    layer(HOUSE, HOUSE, parcel=[40, 70]).to_file(tmp_path / "a.gpkg", FID="parcel")
    assert read(tmp_path / "a.gpkg").attributes.to_dict("list") == {"parcel": [40, 70]}


def test_attribute_types_survive_a_round_trip(tmp_path):
    columns = {
        "big": pd.array([2**60 + 1, None]),
        "flag": pd.array([True, None]),
        "day": [datetime.date(1520, 1, 2), None],
        "code": ["007", None],
    }
    write_buildings(layer(HOUSE, HOUSE, **columns), tmp_path / "a.gpkg")
    attributes = read(tmp_path / "a.gpkg").attributes
    assert [column[0] for _, column in attributes.items()] == [values[0] for values in columns.values()]
    assert attributes.iloc[1].isna().all()
    write_buildings(attributes.set_geometry([HOUSE, None], crs=2154), tmp_path / "b.gpkg")
    assert list(pyogrio.read_info(tmp_path / "b.gpkg")["dtypes"]) == ["int64", "bool", "datetime64[D]", "object"]


@pytest.mark.parametrize("content", [b"", b"nonsense", json.dumps({"type": "FeatureCollection"}).encode()[:-3]])
@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.shp", "a.csv", "a.parquet"])
def test_damaged_files_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


def test_each_point_is_a_building_even_when_given_as_boxes():
    points = dots((0, 0), (9, 9), label=["Town hall", "School"], Id=[0, 0])
    for prompts in (read(points=points), read(points)):
        assert clicks(prompts) == [[[0, 0, 1]], [[9, 9, 1]]]
        assert prompts.attributes.label.tolist() == ["Town hall", "School"]


def test_points_are_grouped_by_id():
    points = dots((0, 0), (90, 0), (5, 0), (500, 0), ID=[8, 3, 8, 4], Label=["include", "1", "Exclude", "0"])
    prompts = read(points=points)
    assert clicks(prompts) == [[[0, 0, 1], [5, 0, 0]], [[90, 0, 1]], []]
    assert prompts.attributes.to_dict("list") == {"ID": [8, 3, 4]}


def test_an_exclude_point_without_an_id_joins_the_nearest_prompt():
    prompts = read(points=dots((35, 0), (0, 0), (40, 0), label=[0, 1, 1]))
    assert clicks(prompts) == [[[35, 0, 0], [40, 0, 1]], [[0, 0, 1]]]


def test_points_join_the_box_that_holds_them():
    boxes = layer(box(X, Y, X + 40, Y + 40), box(X + 30, Y + 30, X + 38, Y + 38), n=[1, 2])
    prompts = read(boxes, dots((34, 34), (34, 33), (200, 0), (-2, 5), label=[1, 0, 1, 0]))
    assert clicks(prompts) == [[[34, 33, 0], [-2, 5, 0]], [[34, 34, 1]], [[200, 0, 1]]]
    assert prompts.attributes.n.dtype == "Int64"


def test_a_shared_building_id_outranks_position():
    boxes = layer(HOUSE, box(X + 50, Y, X + 60, Y + 9), building_id=[1, 2])
    assert clicks(read(boxes, dots((5, 5), building_id=["2"], label=[0]))) == [[], [[5, 5, 0]]]


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (layer(HOUSE), "not points"),
        (dots((0, 0), (1, 1), label=[1, 2]), "label holds '2'"),
        (dots((0, 0), (9000, 0), id=[1, 1]), "9.0 km apart"),
        ("missing.gpkg", "no such file"),
        (42, "not a layer"),
    ],
)
def test_bad_points(points, cause):
    with pytest.raises(InputError, match=cause):
        read(points=points)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("name,code,xmin,ymin,xmax,ymax\nÉcole,007,700000.5,6300000.25,700020,6300010\n", "utf-8"),
        (
            "name;code;XMin;YMIN;x_max;Y max (m)\r\nÉcole;007;700000,5;6300000,25;700020;6300010\r\n;;;;;\r\n",
            "utf-8-sig",
        ),
        ("Boxes\n\nname;code;minx;miny;maxx;maxy;\nÉcole;007;700.000,50;6.300.000,25;700.020;6.300.010;\n", "cp1252"),
        ("name\tcode\txmin\tymin\txmax\tymax\nÉcole\t007\t700,020\t6,300,010\t700,000.5\t6,300,000.25\n", "utf-16"),
        (f'name,code,WKT,CRS\nÉcole,007,"{layer(HOUSE).to_crs(4326).geometry[0].wkt}",EPSG:4326\n', "utf-8"),
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    prompts = read(tmp_path / "a.csv", crs="EPSG:2154")
    np.testing.assert_allclose(prompts.boxes, [BOUNDS], atol=0.01, rtol=0)
    assert prompts.attributes.to_dict("list") == {"name": ["École"], "code": ["007"]}


def test_csv_of_degrees_with_a_gap(tmp_path):
    (tmp_path / "a.csv").write_text("Lat;Lon;floors;height\n46,5;3,000;2;6,5\n;;;7\n")
    prompts = read(points=tmp_path / "a.csv", crs=2154)
    np.testing.assert_allclose(prompts.points[0], [[700_000, 6_600_000, 1]], atol=0.01, rtol=0)
    assert len(prompts.points[1]) == 0
    assert (prompts.attributes.floors.dtype, prompts.attributes.height.tolist()) == ("Int64", [6.5, 7])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "no coordinate columns"),
        ("x,y\n3.2,43.3\n", "look like degrees"),
        ("x,y\n700000,6300000\n70O000,6300000\n", "row 3, column x: '70O000'"),
        ("x;y\n512,345;250,123\n", "decimals or thousands"),
        ("x,y\n700000,5,6300000,5\n", "do not match its header"),
        ("x,y,crs\n1,2,Lambert?\n", "not a known CRS"),
        ("x,y,epsg\n1,2,2154\n1,2,4326\n", "mixes"),
        ("wkt\nPOLYGON((\n", "row 2.*not WKT"),
    ],
)
def test_bad_csv(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=f"a.csv: .*{cause}"):
        read(points=tmp_path / "a.csv")


def test_csv_attributes_are_numbers_only_where_nothing_is_lost(tmp_path):
    rows = ["x;y;floors;area;parcel;price", f"{X};{Y};#N/A;6,5E+02;12.1;1,234", f"{X};{Y};2;3;12.10;5,000"]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    assert read(points=tmp_path / "a.csv", crs=2154).attributes.to_dict("list") == {
        "floors": [None, 2],
        "area": [650, 3],
        "parcel": ["12.1", "12.10"],
        "price": ["1,234", "5,000"],
    }


@pytest.mark.parametrize("to_crs", [32631, 2154, 3035, "+proj=tmerc +lon_0=3 +lat_0=44"])
@pytest.mark.parametrize(
    ("bounds", "crs", "holds"),
    [
        ((-180, -90, 180, 90), 4326, True),
        ((-2e7, -2e7, 2e7, 2e7), 3857, True),
        ((-150, -25, 170, 51), 4326, True),
        ((20, -80, 180, 80), 4326, False),
    ],
)
def test_an_area_as_large_as_the_world_keeps_its_inside(bounds, crs, holds, to_crs):
    area = read_polygons(gpd.GeoSeries([shapely.box(*bounds)], crs=crs), to_crs=to_crs, default_crs=to_crs)
    town = gpd.GeoSeries([shapely.Point(3.2, 43.3)], crs=4326).to_crs(to_crs)[0]
    assert area.union_all().contains(town) == holds


def test_a_point_that_may_mark_thousands_is_not_taken_for_decimals(tmp_path):
    (path := tmp_path / "a.csv").write_text("x;y;m2;h\n700.000,5;6.300.000;1.990;3.5\n700.100;6.300.000;85;4.125\n")
    attributes = read_prompts(None, path, to_crs=2154, default_crs=2154).attributes
    assert attributes.to_dict("list") == {"m2": ["1.990", "85"], "h": [3.5, 4.125]}
