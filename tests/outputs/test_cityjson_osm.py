import json
from collections import Counter
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pytest
import shapely

from mmsam_geo.outputs.vectors import write_buildings, write_rows

X, Y = 700_000, 6_300_000
NAME = 'Rue "A" <&> é\x01'


def box(*corners):
    return shapely.box(*np.add(corners, [X, Y, X, Y]))


SHAPES = [
    box(0, 0, 10, 10),
    shapely.reverse(box(10, 0, 20, 10)),
    box(30, 0, 50, 20) - box(35, 5, 45, 15),
    box(60, 0, 65, 5) | box(70, 0, 75, 5),
    box(80, 0, 90, 10),
    None,
]
TOWN = gpd.GeoDataFrame(
    {
        "name": [NAME, *"bcdef"],
        "building": ["church", *[None] * 5],
        "listed": [True, *[False] * 5],
        "score": 0.9,
        "ground_m": [60, 60, 61.5, -2, 60, None],
        "height_m": [6, 6, 10, 3, None, None],
        "roof_top_m": [8.5, 6, 10, 3, None, None],
    },
    geometry=SHAPES,
    crs=2154,
)


def city(rows, tmp_path):
    write_buildings([rows[:2], rows[2:]], tmp_path / "a.City.json", metadata={"version": "1"})
    model = json.loads((tmp_path / "a.City.json").read_bytes())
    return model, np.reshape(model["vertices"], (-1, 3)) * model["transform"]["scale"]


def volume(solid, points):
    """It is positive if every face looks outwards. A closed solid runs along each edge once in each direction."""
    rings = [ring for face in solid["boundaries"][0] for ring in face]
    edges = Counter((ring[n - 1], ring[n]) for ring in rings for n in range(len(ring)))
    assert all(count == edges[end, start] == 1 for (start, end), count in edges.items())
    fans = [points[[ring[0], ring[n - 1], ring[n]]] for ring in rings for n in range(2, len(ring))]
    return np.linalg.det(fans).sum() / 6


def test_cityjson_holds_closed_blocks_on_their_ground(tmp_path):
    model, points = city(TOWN, tmp_path)
    objects = model["CityObjects"]
    assert (model["type"], model["version"], model["provenance"]) == ("CityJSON", "2.0", {"version": "1"})
    assert model["metadata"] == {
        "referenceSystem": "https://www.opengis.net/def/crs/EPSG/0/2154",
        "geographicalExtent": [X, Y, -2, X + 90, Y + 20, 71.5],
    }
    solids = [shape for item in objects.values() for shape in item.get("geometry", []) if shape["lod"] == "1"]
    assert [volume(solid, points) for solid in solids] == pytest.approx([600, 600, 3000, 75, 75])
    assert len(np.unique(points, axis=0)) == len(points) == 12 + 16 + 16 + 4
    assert objects["building-1"]["attributes"] == TOWN.drop(columns="geometry").iloc[0].to_dict()
    assert [objects[name]["parents"] for name in objects["building-4"]["children"]] == [["building-4"]] * 2
    assert (objects["building-5"]["geometry"][0]["lod"], objects["building-6"]["geometry"]) == ("0", [])


@pytest.mark.parametrize(("crs", "code"), [(4326, 32631), (3857, 32631), (2154, 2154)])
def test_cityjson_is_in_lengths_of_ground(tmp_path, crs, code):
    model, points = city(TOWN.to_crs(crs).assign(ground_m=np.nan), tmp_path)
    assert model["metadata"]["referenceSystem"].endswith(f"/{code}")
    assert volume(model["CityObjects"]["building-1"]["geometry"][0], points) == pytest.approx(600, rel=0.005)
    assert points[:, 2].min() == 0


def test_cityjson_in_feet_has_its_heights_in_feet(tmp_path):
    rows = TOWN.set_geometry(TOWN.translate(1e6 - X, 2e5 - Y)).set_crs(2263, allow_override=True)
    model, _ = city(rows, tmp_path)
    assert model["metadata"]["geographicalExtent"][5] == pytest.approx(71.5 / 0.3048, abs=0.01)


def test_osm_is_read_back_with_tags_and_shared_nodes(tmp_path):
    write_buildings([TOWN[:1], TOWN[1:]], path := tmp_path / "a.osm", metadata={"options": "--rgb --> a---b"})
    root = ElementTree.parse(path).getroot()
    order = [element.tag for element in root]
    assert order == sorted(order, key=["node", "way", "relation"].index) and root.get("upload") == "false"
    first, second = ({node.get("ref") for node in way.iter("nd")} for way in root.findall("way")[:2])
    assert len(first & second) == 2 and len(root.findall("node")) == 6 + 8 + 8 + 4
    tags = {tag.get("k"): tag.get("v") for tag in root.find("way").iter("tag")}
    assert tags == {"building": "church", "height": "8.5", "name": NAME[:-1] + " ", "listed": "yes"}
    assert json.loads(path.read_text("utf-8").splitlines()[2][4:-3]) == {"options": "--rgb --> a---b"}
    # GDAL's reader wants ids that are positive and rising.
    path.write_text(path.read_text("utf-8").replace('id="-', 'id="').replace('ref="-', 'ref="'), "utf-8")
    read = gpd.read_file(path, layer="multipolygons").set_index("name").to_crs(2154)
    assert read.loc[list("bcde")].hausdorff_distance(TOWN[1:5].geometry, align=False).max() < 0.02


def test_osm_keeps_points_and_lines_and_splits_a_ring_too_long_for_one_way(tmp_path):
    shapes = [shapely.Point(X, Y), shapely.LineString([(X, Y), (X + 9, Y)]), shapely.Point(X, Y).buffer(99, 600)]
    write_rows(gpd.GeoDataFrame({"ref": [1, 2, 3]}, geometry=shapes, crs=2154), tmp_path / "a.osm")
    root = ElementTree.parse(tmp_path / "a.osm").getroot()
    assert [len(way.findall("nd")) for way in root.iter("way")] == [2, 2000, 402]
    tagged = {item.tag: [tag.get("k") for tag in item.iter("tag")] for item in root if item.find("tag") is not None}
    assert tagged == {"node": ["ref"], "way": ["ref"], "relation": ["building", "ref", "type"]}
