import datetime
import json
import shutil
import struct
from xml.etree import ElementTree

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
from mmsam_geo.prompts.schema import allowed_values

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
        (dots((0, 0), (9000, 0), building_id=[1, 1]), "9.0 km apart"),
        (dots((0, 0), (140, 0), id=[1, 1]), "140 m apart.*rename the column to building_id"),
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


def test_points_along_a_long_hall_are_one_building():
    assert len(read(points=dots((0, 0), (140, 0), building_id=[1, 1]))) == 1
    assert len(read(points=dots((0, 0), (45, 0), (90, 0), (160, 0), id=[1] * 4, include=[1, 1, 1, 0]))) == 1


def test_a_building_id_that_the_boxes_do_not_share_is_refused():
    with pytest.raises(InputError, match="building_id 1 lies 120 m from its box"):
        read(layer(HOUSE, building_id=[1]), dots((140, 5), building_id=[1]))


def test_each_prompt_keeps_its_own_shape():
    turned = shapely.affinity.rotate(HOUSE, 40)
    court = shapely.MultiLineString([HOUSE.exterior, HOUSE.buffer(-2).exterior])
    diagonal = shapely.LineString([BOUNDS[:2], BOUNDS[2:]])
    prompts = read(layer(shapely.force_3d(turned, 5), turned.exterior, court, diagonal, None), dots((90, 0)))
    assert shapely.equals(prompts.shapes[:3], [turned, turned, HOUSE - HOUSE.buffer(-2)]).all()
    assert prompts.shapes[3:].tolist() == [None] * 3 and not shapely.has_z(prompts.shapes).any()
    assert prompts.boxes[3].tolist() == BOUNDS


def test_closed_polylines_in_a_dxf_are_footprints(tmp_path):
    layer(shapely.LineString(HOUSE.exterior), shapely.LineString([(X, Y), (X + 9, Y + 9)])).to_file(tmp_path / "a.dxf")
    assert read_polygons(tmp_path / "a.dxf", **LAMBERT).geometry.geom_equals(HOUSE).tolist() == [True]


def test_a_multipatch_covers_its_shadow(tmp_path):
    a, b, c, d = HOUSE.exterior.coords[:4]
    faces = [[(*a, 5), (*b, 5), (*c, 7)], [(*a, 5), (*c, 7), (*d, 7)], [(*a, 0), (*b, 0), (*b, 5)]]  # roof and a wall
    triangles = [struct.pack("<BIII", 1, 1017, 1, 4) + np.array([*face, face[0]], "<f8").tobytes() for face in faces]
    tin = np.array([struct.pack("<BII", 1, 1016, 3) + b"".join(triangles)], object)
    options = {"crs": "EPSG:2154", "geometry_type": "Unknown", "layer_options": {"SHPT": "MULTIPATCH"}}
    pyogrio.raw.write(tmp_path / "a.shp", tin, [], [], **options)
    prompts = read(tmp_path / "a.shp")
    assert prompts.boxes.tolist() == [BOUNDS] and prompts.shapes[0].equals(HOUSE)


def test_the_folders_of_a_kml_are_one_layer(tmp_path):
    ring = " ".join(f"{x},{y}" for x, y in layer(HOUSE).to_crs(4326).geometry[0].exterior.coords)
    polygon = f"<Polygon><outerBoundaryIs><LinearRing><coordinates>{ring}</coordinates></LinearRing></outerBoundaryIs>"
    a, b, c = (f"<Placemark><name>{name}</name>{polygon}</Polygon></Placemark>" for name in "abc")
    folders = f"<Folder><name>North</name>{a}<Folder><name>Yard</name>{b}</Folder></Folder><Folder>{c}</Folder>"
    (tmp_path / "a.kml").write_text(f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>')
    prompts = read(tmp_path / "a.kml")
    np.testing.assert_allclose(prompts.boxes, [BOUNDS] * 3, atol=0.01, rtol=0)
    assert prompts.attributes.Name.tolist() == ["a", "b", "c"]
    assert prompts.attributes.folder.tolist()[:2] == ["North", "Yard"]
    assert len(read(f"{tmp_path}/a.kml|layername=Yard")) == 1


@pytest.mark.parametrize("language_driver", [0, 0x57])
@pytest.mark.parametrize(
    ("encoding", "word", "needs_naming"),
    [("UTF-8", "École", False), ("CP1252", "Crèche", False), ("CP1251", "Школа", True), ("GBK", "北京市朝阳区", True)],
)
def test_a_shapefile_that_states_no_encoding(tmp_path, encoding, word, needs_naming, language_driver, caplog):
    layer(HOUSE, name=[word]).to_file(path := tmp_path / "a.shp", encoding=encoding)
    assert read(path).attributes.name[0] == word
    path.with_suffix(".cpg").unlink()
    table = path.with_suffix(".dbf").read_bytes()
    path.with_suffix(".dbf").write_bytes(table[:29] + bytes([language_driver]) + table[30:])
    if needs_naming:
        with pytest.raises(InputError, match=r"\|encoding="):
            read(path)
    else:
        assert read(path).attributes.name[0] == word and word in caplog.text
    for setting in ("encoding", "option:ENCODING"):
        assert read(f"{path}|{setting}={encoding}").attributes.name[0] == word


@pytest.mark.parametrize("word", ["Łódź", "Plzeň", "Petőfi utca"])
def test_a_csv_in_windows_1250_is_never_garbled(tmp_path, word):
    (path := tmp_path / "a.csv").write_bytes(f"x;y;name\n{X};{Y};{word}\n".encode("cp1250"))
    with pytest.raises(InputError, match=r"\|encoding="):
        read(points=path)
    assert read(points=f"{path}|encoding=windows-1250").attributes.name[0] == word
    for wrong, cause in (("utf-8", "in another encoding"), ("klingon", "not an encoding")):
        with pytest.raises(InputError, match=cause):
            read(points=f"{path}|encoding={wrong}")


def test_a_url_is_refused_without_its_secrets():
    for url in ("https://me:SECRET@example.invalid/a.gpkg?token=SECRET", "/vsicurl/https://example.invalid/a?t=SECRET"):
        with pytest.raises(InputError, match="Download it") as error:
            read(url)
        assert "SECRET" not in str(error.value)


def test_one_kind_of_geometry_is_chosen_as_qgis_names_it(tmp_path):
    layer(Point(X, Y), HOUSE, n=[1, 2]).to_file(tmp_path / "a.geojson")
    assert read(f"{tmp_path}/a.geojson|geometrytype=Polygon").attributes.n.tolist() == [2]


def test_the_domains_of_a_file_geodatabase():
    """pyogrio cannot write a domain, so this starts from the XML that such a file holds."""
    codes = "<CodedValues><CodedValue><Name>House</Name><Code>1</Code></CodedValue></CodedValues>"
    [code] = allowed_values(ElementTree.fromstring(f"<GPCodedValueDomain2>{codes}</GPCodedValueDomain2>"))
    assert code == {"constraint_type": "enum", "value": "1", "description": "House"}
    ends = "<MaxValue>9.5</MaxValue><MinValue>0.5</MinValue>"
    [span] = allowed_values(ElementTree.fromstring(f"<GPRangeDomain2>{ends}</GPRangeDomain2>"))
    assert (span["constraint_type"], span["min"], span["max"]) == ("range", 0.5, 9.5)
