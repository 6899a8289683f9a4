"""A user's rows come out as they went in."""

import json
import sqlite3
import struct
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyogrio.raw
import pyproj
import pytest
import shapely

from mmsam_geo.errors import InputError
from mmsam_geo.outputs.attributes import join_results
from mmsam_geo.outputs.vectors import write_buildings, write_rows
from mmsam_geo.prompts import read_layer, read_prompts
from mmsam_geo.prompts.files import with_room_for_nulls
from mmsam_geo.prompts.layers import metric_crs

X, Y = 700_000, 6_300_000
HOUSE = shapely.box(X, Y, X + 10, Y + 10)
SHAPES = [shapely.force_3d(HOUSE, 42.5), shapely.Point(X, Y, 3), shapely.LineString([(X, Y), (X + 1, Y)]), None]


def query(path, sql):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(sql).fetchall()


def copy(source, target, added=0):
    """As an update does: every old row, and then new ones."""
    layer = read_layer(source, default_crs=2154)
    table = with_room_for_nulls(pd.DataFrame(layer.rows).drop(columns="geometry"))
    shapes = [
        *layer.rows.geometry,
        *gpd.GeoSeries([shapely.MultiPolygon([HOUSE])] * added, crs=2154).to_crs(layer.rows.crs),
    ]
    rows = gpd.GeoDataFrame(table.reindex(range(len(shapes))), geometry=shapes, crs=layer.rows.crs)
    write_rows(rows, target, schema=layer.schema)


def write_arrow(path, fields, shapes, **options):
    """GDAL's own writer, which takes BLOBs and aliases this way."""
    fields = [*fields, (pa.field("geom", pa.binary()), shapes)]
    table = pa.table([values for _, values in fields], pa.schema([field for field, _ in fields]))
    options = {"geometry_type": "Unknown", "layer": "register"} | options
    pyogrio.write_arrow(table, path, geometry_name="geom", crs="EPSG:2154", **options)


@pytest.fixture
def register(tmp_path):
    """With keys of its own, the highest of which was deleted, and an alias and a domain."""
    path = tmp_path / "register.gpkg"
    fields = [
        (pa.field("fid", pa.int64()), [1000, 1007, 1014, 1021]),
        (pa.field("use", pa.int32(), metadata={"GDAL:OGR:alternative_name": "Main use"}), [1, 2, None, 1]),
        (pa.field("photo", pa.binary()), [b"\0\xff", b"", None, b"x"]),
        (pa.field("parcel", pa.string()), ["1204/05/11", "[1]", "", None]),
        (pa.field("floors", pa.int16()), [1, None, 3, 4]),
        (pa.field("big", pa.int64()), [2**60 + 1, None, 0, -1]),
        (pa.field("share", pa.float32()), [0.25, None, 0, 1]),
        (pa.field("listed", pa.bool_()), [True, False, None, True]),
        (pa.field("built", pa.date32()), [-200_000, 0, None, 1]),
        (pa.field("valid_to", pa.timestamp("ms", "UTC")), [253402300799999, 1234, None, 1]),
    ]
    write_arrow(path, fields, shapely.to_wkb(SHAPES, flavor="iso"))
    query(path, "UPDATE sqlite_sequence SET seq = 1050 WHERE name = 'register'")
    query(path, "UPDATE gpkg_data_columns SET constraint_name = 'uses'")
    for code, label in ((1, "House"), (2, "Shed")):
        columns = "constraint_name, constraint_type, value, description"
        query(path, f"INSERT INTO gpkg_data_column_constraints ({columns}) VALUES ('uses', 'enum', {code}, '{label}')")
    return path


def described(path, layer):
    """The alias and the labels of the column `use`, as GDAL understands them."""
    table = pyogrio.read_arrow(path, layer=layer)[1]
    return table.field("use").metadata[b"GDAL:OGR:alternative_name"], table["use"].to_pylist()[:2]


@pytest.mark.parametrize("target", ["new.gpkg", "register.gpkg"])
def test_a_register_is_kept_to_the_byte(register, target):
    copy(register, out := register.with_name(target), added=1)
    old, new = query(register, "SELECT * FROM register"), query(out, "SELECT * FROM buildings")
    assert [(row[0], *row[2:]) for row in new[:4]] == [(row[0], *row[2:]) for row in old]
    assert new[4][0] == 1051
    types = "SELECT name, type FROM pragma_table_info('{}')"
    assert query(out, types.format("buildings")) == query(register, types.format("register"))
    shapes = gpd.read_file(out, layer="buildings").geometry
    assert shapely.to_wkb(shapes[:4]).tolist() == shapely.to_wkb(SHAPES).tolist()
    assert described(out, "buildings") == (b"Main use", ["House", "Shed"])
    assert len(query(out, "SELECT * FROM gpkg_data_column_constraints")) == 2


def test_a_domain_does_not_change_the_targets_own_of_the_same_name(register, tmp_path):
    (other := tmp_path / "other.gpkg").write_bytes(register.read_bytes())
    query(other, "UPDATE gpkg_data_column_constraints SET description = 'Barn' WHERE value = '2'")
    copy(register, other)
    assert [described(other, layer)[1] for layer in ("buildings", "register")] == [["House", "Shed"], ["House", "Barn"]]


def test_an_alias_follows_a_column_that_is_renamed(register, tmp_path):
    prompts = read_prompts(register, None, to_crs=2154, default_crs=2154)
    rows = join_results(prompts.attributes, pd.DataFrame({"use": [9] * 4})).set_geometry([HOUSE] * 4, crs=2154)
    write_buildings(rows, tmp_path / "a.gpkg", schema=prompts.schema)
    assert query(tmp_path / "a.gpkg", "SELECT column_name, name FROM gpkg_data_columns") == [("prompt_use", "Main use")]


@pytest.mark.parametrize("extension", ["geojson", "parquet"])
def test_other_formats_keep_keys_codes_and_geometries(register, extension):
    copy(register, out := register.with_suffix(f".{extension}"))
    rows = read_layer(out, default_crs=2154).rows.to_crs(2154)
    assert rows["id" if extension == "geojson" else "fid"].tolist() == [1000, 1007, 1014, 1021]
    assert (rows.use.tolist()[:2], rows.parcel.tolist()[:2]) == ([1, 2], ["1204/05/11", "[1]"])
    assert rows.photo[0] == ("00ff" if extension == "geojson" else b"\0\xff")
    assert rows.geom_type.tolist()[:3] == ["Polygon", "Point", "LineString"]
    np.testing.assert_allclose(rows.geometry[0].exterior.coords, SHAPES[0].exterior.coords, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("suffix", "cause"), [(".shp", "polygons beside points"), (".fgb", "would lose Z")])
def test_a_format_that_cannot_hold_the_geometries_is_refused(register, suffix, cause):
    with pytest.raises(InputError, match=cause):
        copy(register, register.with_suffix(suffix))


@pytest.mark.parametrize("extension", ["gpkg", "shp", "fgb"])
@pytest.mark.parametrize("old", [SHAPES[0], HOUSE, shapely.MultiPolygon([HOUSE, shapely.box(0, 0, 1, 1)])])
def test_a_layer_of_polygons_keeps_its_type(tmp_path, old, extension):
    gpd.GeoDataFrame({"n": [1]}, geometry=[old], crs=2154).to_file(source := tmp_path / f"old.{extension}")
    copy(source, out := tmp_path / f"new.{extension}", added=1)
    assert pyogrio.read_info(out)["geometry_type"] == pyogrio.read_info(source)["geometry_type"]
    assert gpd.read_file(out).geometry[0].wkb == gpd.read_file(source).geometry[0].wkb


@pytest.mark.filterwarnings("ignore:.*(Registering non-standard|Measured)")
@pytest.mark.parametrize(
    "wkb",
    [
        struct.pack("<BIIBII6d", 1, 10, 1, 1, 8, 3, X, Y, X + 20, Y, X, Y),
        struct.pack("<BIII12d", 1, 2003, 1, 4, X, Y, 1, X + 9, Y, 2, X, Y + 9, 3, X, Y, 1),
    ],
    ids=["curved", "measured"],
)
def test_curves_and_measures_stay(tmp_path, wkb):
    write_arrow(tmp_path / "old.gpkg", [], [wkb])
    copy(tmp_path / "old.gpkg", tmp_path / "new.gpkg", added=1)
    assert pyogrio.read_arrow(tmp_path / "new.gpkg")[1]["geom"][0].as_py() == wkb


def test_the_aliases_and_key_of_a_file_geodatabase(tmp_path):
    fields = [(pa.field("use", pa.int32(), metadata={"GDAL:OGR:alternative_name": "Main use"}), [1, 2])]
    fields += [(pa.field("OBJECTID", pa.int32()), [4, 9])]
    write_arrow(tmp_path / "a.gdb", fields, [HOUSE.wkb] * 2, geometry_type="MultiPolygon", driver="OpenFileGDB")
    copy(tmp_path / "a.gdb", tmp_path / "a.gpkg")
    assert query(tmp_path / "a.gpkg", "SELECT fid, OBJECTID FROM buildings") == [(4, 4), (9, 9)]
    assert described(tmp_path / "a.gpkg", "buildings")[0] == b"Main use"


@pytest.mark.parametrize("properties", [{}, {"id": "mine"}])
@pytest.mark.parametrize("ids", [[4411223344, 5], [0, 1], ["way/1", "way/2"], [3, 3], [None, None]])
def test_geojson_keeps_its_ids_and_its_text(tmp_path, ids, properties):
    properties = properties | {"parcel": "1204/05/11", "day": "2021-06-01", "at": "2021-06-01T10:00:00+02:00"}
    properties |= {"tags": {"a": [1]}, "floors": [1, 2], "note": "[1]"}
    point = {"type": "Point", "coordinates": [3.123456789012, 43.123456789012]}
    features = [{"type": "Feature", "properties": properties, "geometry": point} for _ in ids]
    features = [feature if id is None else feature | {"id": id} for feature, id in zip(features, ids, strict=True)]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    copy(tmp_path / "a.geojson", tmp_path / "b.geojson")
    assert json.loads((tmp_path / "b.geojson").read_text())["features"] == features
    copy(tmp_path / "a.geojson", tmp_path / "b.gpkg")
    if ids != [None, None]:
        column = "feature_id" if "id" in properties else "id"
        assert query(tmp_path / "b.gpkg", f"SELECT {column}, parcel FROM buildings") == [
            (id, "1204/05/11") for id in ids
        ]


@pytest.mark.parametrize(("old", "new"), [(70, [71, 72]), ("way/1", ["new/2", "new/3"])])
def test_new_features_get_ids_of_their_own(tmp_path, old, new):
    (tmp_path / "a.json").write_text(json.dumps({"type": "Feature", "id": old, "properties": {}, "geometry": None}))
    copy(tmp_path / "a.json", tmp_path / "b.json", added=2)
    assert [feature["id"] for feature in json.loads((tmp_path / "b.json").read_text())["features"]] == [old, *new]


def test_keys_that_only_count_survive_when_rows_are_left_out_or_split(tmp_path):
    gpd.GeoDataFrame({"n": [1, 2, 3]}, geometry=[HOUSE] * 3, crs=2154).to_file(tmp_path / "a.gpkg")
    prompts = read_prompts(tmp_path / "a.gpkg", None, to_crs=2154, default_crs=2154)
    assert list(prompts.attributes_of(np.arange(3))) == ["n"]
    rows = prompts.attributes_of(np.array([1, 1, 2])).set_geometry([HOUSE] * 3, crs=2154)
    write_buildings([rows[:1], rows[1:]], tmp_path / "b.gpkg", schema=prompts.schema)
    assert query(tmp_path / "b.gpkg", "SELECT fid, n FROM buildings") == [(2, 2), (3, 3), (4, 2)]


@pytest.mark.parametrize("extension", ["gpkg", "geojson", "fgb", "parquet"])
def test_metadata_is_stored_with_the_layer(register, extension):
    path, rows = register.with_suffix(f".{extension}"), gpd.GeoDataFrame(geometry=[HOUSE], crs=2154)
    for version in "12":
        metadata = {"version": version, "sources": '{"rgb": "Łódź <&>.tif"}'}
        write_buildings(rows, path, overwrite=True, metadata=metadata)
    if extension == "geojson":
        assert json.loads(path.read_bytes())["metadata"] == metadata
    elif extension == "parquet":
        assert {name: pq.read_schema(path).metadata[name.encode()].decode() for name in metadata} == metadata
    else:
        assert pyogrio.read_info(path, layer="buildings")["layer_metadata"] == metadata
    if extension == "gpkg":
        assert len(query(path, "SELECT * FROM gpkg_metadata")) == 1


def test_text_is_not_cut_to_fit_a_shapefile(tmp_path):
    rows = gpd.GeoDataFrame({"note": ["é" * 127, "é" * 128]}, geometry=[HOUSE] * 2, crs=2154)
    write_buildings(rows[:1], tmp_path / "a.shp")
    assert gpd.read_file(tmp_path / "a.shp").note[0] == rows.note[0]
    with pytest.raises(InputError, match="note has text over 254 bytes"):
        write_buildings(rows, tmp_path / "b.shp")


def test_a_site_grid_in_feet_is_kept(tmp_path):
    feet = pyproj.CRS('LOCAL_CS["Arbitrary (ft)",UNIT["foot",0.3048]]')
    rows = gpd.GeoDataFrame(geometry=[shapely.box(0, 0, 100, 100)], crs=feet)
    for name in ("a.gpkg", "a.shp", "a.fgb"):
        write_buildings(rows, tmp_path / name)
        prompts = read_prompts(tmp_path / name, None, to_crs=metric_crs(rows.geometry), default_crs=feet, crs=32631)
        assert prompts.shapes[0].area == pytest.approx(30.48**2)
    for name in ("a.geojson", "a.osm"):
        with pytest.raises(InputError, match="site grid has no place on the Earth"):
            write_buildings(rows, tmp_path / name)


def test_an_old_datum_is_shifted_on_the_way_in_and_out(tmp_path):
    """PROJ's own choice from AGD66 to GDA2020 may leave out the shift, of about 200 m."""
    rows = gpd.GeoDataFrame(geometry=[shapely.box(320_000, 5_810_000, 320_010, 5_810_010)], crs=20255)
    write_buildings(rows, tmp_path / "a.geojson")
    for layer in (rows, tmp_path / "a.geojson"):
        [box] = read_prompts(layer, None, to_crs=7855, default_crs=7855).boxes
        np.testing.assert_allclose(box[:2] - [320_000, 5_810_000], [112, 185], atol=5)
