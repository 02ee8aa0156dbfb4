"""`load_map` on SUMO, Lanelet2 and scenario files, and on files that are bad or saved in another way."""

import gzip
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import commonroad_xml
from map_helpers import SUMO_NET, lanelet_osm, shared_map, written, xodr, xodr_lane, xodr_road, xodr_section

from routegym.scenarios import formats, generate, load_map, write_pack
from routegym.scenarios.formats import markup

FILES = {"a.xodr": xodr(xodr_road(1), xodr_road(2, at=(0, 50, 1))), "a.net.xml": SUMO_NET, "a.osm": lanelet_osm()}


def by_start(town):
    return {tuple(lane.centre[0].round(2).tolist()): lane for lane in town.lanes}


def refusal(file, **options):
    with pytest.raises(ValueError) as caught:
        load_map(file, **options)
    assert str(caught.value).startswith(f"{file}: ") and "\n" not in str(caught.value)
    return str(caught.value)


def test_sumo_lanes_have_their_permissions_limits_and_heights(tmp_path):
    town = load_map(written(tmp_path, "Berlin.net.xml", SUMO_NET))
    lanes = by_start(town)
    assert town.scene.place == "Berlin" and not {(0, -9), (100, -9), (0, 50)} & set(lanes)
    assert [(lanes[0, y].routable, lanes[0, y].reserved) for y in (0, -3.2, -5.5)] == [(1, 0), (1, 1), (0, 0)]
    assert (lanes[0, 0].speed_limit, lanes[0, 0].half_width, lanes[110, 0].half_width) == (13.89, 1.6, 2)
    assert lanes[0, 0].z.tolist() == [2, 0]


def test_sumo_lights_bind_each_way_through_a_junction_with_or_without_internal_lanes(tmp_path):
    town = load_map(written(tmp_path, "a.net.xml", SUMO_NET))
    straight, left = town.lights
    assert straight.cycle == [(30, "green"), (3, "yellow"), (60, "red")] and straight.offset == 7
    assert left.cycle == [(30, "red"), (3, "red"), (60, "green")] and left.stop.tolist() == [100, 0]
    assert town.lanes[left.lane].centre[-1].tolist() == [120, 20]
    assert town.route([(10, 0), (120, 90)]).length == pytest.approx(90 + 10 * np.pi + 70, abs=1)
    actuated = load_map(written(tmp_path, "b.net.xml", SUMO_NET.replace("static", "actuated")))
    assert [list(light.cycle) for light in actuated.lights] == [[], []]


def test_lanelets_run_with_their_left_bound_on_the_left_and_carry_their_rules(tmp_path):
    town = load_map(written(tmp_path, "a.osm", lanelet_osm(first={"speed_limit": "36"})))
    first, second = town.lanes
    assert first.centre.tolist() == [[0, 0], [50, 0]] and second.centre.tolist() == [[50, 0], [100, 0]]
    assert (first.successors, second.successors) == ([1], [])
    assert (first.speed_limit, second.speed_limit) == pytest.approx((10, 11.176))
    assert [(light.lane, light.stop.tolist()) for light in town.lights] == [(1, [90, 0])]


@pytest.mark.parametrize(
    ("tags", "uses"),
    [
        ({"one_way": "no"}, [(True, False)] * 2),
        ({"subtype": "bus_lane"}, [(True, True)]),
        ({"participant:vehicle:bus": "yes"}, [(True, True)]),
        ({"participant:bicycle": "yes"}, [(False, False)]),
        ({"subtype": "bicycle_lane"}, [(False, False)]),
        ({"subtype": "crosswalk"}, []),
    ],
)
def test_a_lanelets_tags_say_who_drives_it(tmp_path, tags, uses):
    town = load_map(written(tmp_path, "a.osm", lanelet_osm(first=tags)))
    assert [(lane.routable, lane.reserved) for lane in town.lanes[:-1]] == uses


def test_a_commonroad_file_is_a_map_with_limits_and_lights(tmp_path):
    stop = "<stopLine><point><x>120</x><y>0</y></point><point><x>120</x><y>3.5</y></point></stopLine>"
    refs = '<trafficSignRef ref="7"/><trafficLightRef ref="8"/><trafficLightRef ref="6"/>'
    phase = "<cycleElement><duration>{}</duration><color>{}</color></cycleElement>"
    cycle = phase.format(50, "green") + phase.format(20, "redYellow") + "<timeOffset>10</timeOffset>"
    sign = "<trafficSignID>274</trafficSignID><additionalValue>36kmh</additionalValue>"
    rules = f'<trafficSign id="7"><trafficSignElement>{sign}</trafficSignElement></trafficSign>'
    rules += f'<trafficLight id="8"><cycle>{cycle}</cycle></trafficLight>'
    rules += '<trafficLight id="6"><active>false</active></trafficLight>'
    text = commonroad_xml().replace("</lanelet>", f"{stop}{refs}</lanelet>{rules}", 1)
    town = load_map(written(tmp_path, "a.xml", text))
    assert [lane.speed_limit for lane in town.lanes] == pytest.approx([10, np.nan], nan_ok=True)
    (light,) = town.lights
    assert (light.lane, light.stop.tolist(), light.offset) == (0, [120, 1.75], 1)
    assert light.cycle == [(5, "green"), (2, "red")]
    assert town.route([(10, 1.75), (140, 5.25)]).length == pytest.approx(130, abs=1)


def test_commonroad_arrows_bind_only_the_lanes_that_they_point_along(commonroad):
    file = commonroad / "USA_Lanker-1_3_T-1.xml"
    root = ElementTree.parse(file)
    names = [lanelet.get("id") for lanelet in root.findall("lanelet")]
    assert {each.findtext("direction") for each in root.findall("trafficLight") if "inactive" in each.itertext()} == {
        "right"
    }
    arrows = {names[light.lane] for light in load_map(file).lights if "unknown" in dict(light.cycle).values()}
    assert arrows and arrows <= {right.get("ref") for right in root.iter("successorsRight")}


def test_a_waymo_record_is_a_map_with_limits_and_lights(tmp_path):
    from test_waymo import NAME, SHIFT, framed, record, record_with_a_light

    file = tmp_path / NAME
    file.write_bytes(framed(record("other")) + record_with_a_light([4] * 30 + [0] * 10 + [6] * 51))
    assert "scene='other'" in refusal(file) and "no scene named 'two'" in refusal(file, scene="two")
    town = load_map(file, scene="one")
    assert [lane.speed_limit for lane in town.lanes[:2]] == pytest.approx([11.176, np.nan], nan_ok=True)
    (light,) = town.lights
    seconds, colours = zip(*light.cycle, strict=True)
    assert colours == ("red", "unknown", "green", "unknown") and seconds == pytest.approx([3, 1, 5.1, np.inf], abs=0.01)
    assert light.lane == 3 and (light.stop - SHIFT).tolist() == [51, 0]


def saved_again(text):
    """The same content with its elements in another order, a namespace, in UTF-16 and gzipped."""
    root = ElementTree.fromstring(text)
    for parent in root.iter():
        if parent is root or parent.tag in ("left", "right", "planView", "edge"):
            parent[:] = parent[::-1]
    root.set("xmlns", "urn:example")
    ElementTree.indent(root, "\t")
    return gzip.compress(ElementTree.tostring(root, "utf-16"))


@pytest.mark.parametrize("name", [*FILES, "Town02.xodr", "soderleden.xodr", "mapping_example.osm"])
def test_a_file_that_is_saved_again_gives_the_same_map(tmp_path, name):
    if name == "mapping_example.osm":
        pytest.importorskip("pyproj")
    file = written(tmp_path, name, FILES[name]) if name in FILES else shared_map(name)
    (tmp_path / f"{name}.gz").write_bytes(saved_again(file.read_bytes()))
    one, other = load_map(file), load_map(tmp_path / f"{name}.gz")
    assert one.name == other.name and len(one.lights) == len(other.lights)
    for field in ("xy", "half_width", "z", "tail", "head", "reserved"):
        assert np.array_equal(getattr(one.graph, field), getattr(other.graph, field))


@pytest.mark.parametrize("name", FILES)
def test_a_broken_file_gets_one_line(tmp_path, name, monkeypatch):
    text = FILES[name]
    assert "cut off" in refusal(written(tmp_path, name, text[: len(text) // 2]))
    assert "cut off" in refusal(written(tmp_path, name, ""))
    assert "the root element is <routes>" in refusal(written(tmp_path, name, "<routes/>"))
    assert "entities" in refusal(written(tmp_path, name, text.replace("?>", '?><!DOCTYPE a [<!ENTITY b "c">]>', 1)))
    (tmp_path / name).write_bytes(gzip.compress(text.encode())[:-20])
    assert "cut off" in refusal(tmp_path / name)
    with (tmp_path / name).open("wb") as file:
        file.write(text.encode())
        file.truncate(10**8 + 1)
    assert "limit of 100 MB" in refusal(tmp_path / name)
    monkeypatch.setattr(markup, "MAX_BYTES", 10**6)
    (tmp_path / name).write_bytes(gzip.compress(text.encode() + b" " * 10**6))
    assert "unpacks to over the limit" in refusal(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xodr", xodr(), "no lanes"),
        ("a.xodr", xodr(xodr_road(length=1e12)), "500 km of lanes"),
        ("a.xodr", xodr(xodr_road(lanes=xodr_section(xodr_lane(-1, width=60)))), "50 m wide"),
        ("a.xodr", xodr(xodr_road(lanes=xodr_section(xodr_lane(-1, "biking")))), "no lane that a car may drive"),
        ("a.xodr", xodr(xodr_road(1), xodr_road(2, at=(2e5, 0, 0))), "100 km across"),
        ("a.xodr", xodr(xodr_road(), xodr_road()), "two roads have the id '1'"),
        ("a.xodr", xodr(xodr_road(7, shape="<wiggle/>")), "road 7: has a <geometry> that is no line"),
        ("a.xodr", xodr(xodr_road(7, at=("nan", 0, 0))), "road 7: x of a <geometry> is not a finite number"),
        ("a.xodr", xodr(xodr_road(shape='<spiral curvStart="1e308" curvEnd="-1e308"/>')), "out of range"),
        ("a.net.xml", SUMO_NET.replace("110,0 200,0", "110,0 200"), "the shape of lane on_0"),
        ("a.net.xml", SUMO_NET.replace("110,0 200,0", "110,0 6e5,0"), "500 km of lanes"),
        ("a.osm", lanelet_osm().replace('v="100"', 'v="6e5"'), "500 km of lanes"),
        ("a.osm", lanelet_osm().replace('<way id="12"', '<way id="12" action="delete"'), "names way 12"),
        ("a.osm", lanelet_osm().replace('v="lanelet"', 'v="route"'), "not a Lanelet2 map"),
        ("a.osm", lanelet_osm().replace("local_x", "other"), "lat of node 1"),
        ("a.txt", "hello", "not a known kind"),
    ],
    ids=lambda value: value[:30],
)
def test_an_unusable_map_is_refused_with_the_cause(tmp_path, name, text, cause):
    assert cause in refusal(written(tmp_path, name, text))


def test_what_is_no_map_file_is_refused(tmp_path):
    write_pack(generate(1, seed=0), tmp_path / "a.pack")
    assert "keeps no lane graph" in refusal(tmp_path / "a.pack") and "folder" in refusal(tmp_path)
    assert "only for Lanelet2" in refusal(written(tmp_path, "a.net.xml", SUMO_NET), origin=(49, 8.4))
    with pytest.raises(FileNotFoundError, match="absent"):
        load_map(tmp_path / "absent.xodr")


def test_a_folders_maps_count_and_the_files_beside_them_do_not(tmp_path):
    others = {"routes.xml": "<routes/>", "a.rou.xml": "<routes/>", "a.add.xml": "<additional/>", "notes.txt": ""}
    files = [written(tmp_path, name, text) for name, text in {**FILES, "cut.xml": "<comm", **others}.items()]
    assert [file.name for file in files if formats.is_source(file)] == [*FILES, "cut.xml"]
