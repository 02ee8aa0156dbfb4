"""Which limits and lights a scenario keeps, from code and from each format."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import commonroad_xml
from lit_roads import RED, light, road
from map_helpers import SUMO_NET, lanelet_osm, written, xodr, xodr_road

from routegym.envs import evaluate
from routegym.envs.engine.bank import Layout
from routegym.scenarios import (
    Lane,
    Light,
    Recording,
    ScenarioSet,
    Signal,
    Task,
    Track,
    build,
    load,
    load_map,
    write_pack,
)

GREEN = [(np.inf, "green")]
LIT_FILES = ["USA_Lanker-1_3_T-1", "USA_Lanker-1_4_T-1", "USA_Lanker-2_23_T-1", "USA_Peach-4_8_T-1"]


def junction(way, lights):
    """Lane 0 ends at x = 0. Then 1 goes straight on, 2 turns right, and 3 goes on for 10 m before 4 turns left."""
    angle = np.linspace(0, np.pi / 2, 12)
    bend = np.vstack([np.column_stack([10 * np.sin(angle), 10 - 10 * np.cos(angle)]), [10, 80]])
    lanes = [
        Lane([(-100, 0), (0, 0)], successors=[1, 2, 3]),
        Lane([(0, 0), (100, 0)]),
        Lane(bend * [1, -1]),
        Lane([(0, 0), (10, 0)], successors=[4]),
        Lane(bend + np.array([10, 0])),
    ]
    goal = np.array({"straight": (60, 0), "right": (10, -50), "left": (20, 50)}[way])
    task = Task("drive", 0.0, [-80, 0, 0, 8], 20, [goal + np.array([(-2, -2), (2, -2), (2, 2), (-2, 2)])])
    return build(Recording("junction", lanes=lanes, tasks=[task], lights=lights))[0]


def test_stop_lines_show_the_cycle_at_each_step():
    scenario = road([light(100, [(2, "green"), (0.5, "yellow"), (1.5, "red")], offset=1.0)], limits=(np.nan, np.nan))
    lines = scenario.stop_lines(0)
    np.testing.assert_allclose(lines.xy + scenario.origin, [[100, 0], [100, 3.5]], atol=0.01)
    np.testing.assert_allclose(lines.yaw, 0, atol=1e-6)
    cycle = np.repeat([Signal.GREEN, Signal.YELLOW, Signal.RED], [20, 5, 15])
    assert [scenario.stop_lines(step).light[0] for step in range(100)] == [cycle[(t - 10) % 40] for t in range(100)]
    assert road().stop_lines(0).xy.shape == (0, 2)


def test_each_lane_has_its_own_limit():
    scenario = road(limits=(9, 12))
    assert scenario.speed_limit_at([(60, 0.5), (60, 3)] - scenario.origin).tolist() == [9, 12]
    assert road().speed_limit_at((0, 0)) == np.inf
    with pytest.raises(ValueError, match="xy must have shape"):
        scenario.speed_limit_at([1, 2, 3])


def test_the_lights_of_other_lanes_are_left_out():
    across = Lane([(100, -40), (100, 40)])
    lights = [Light(1, (100, -3.5), RED), Light(2, (100, 0), RED)]
    assert not len(road(lights, more_lanes=[across]).stop_lines(0).xy)


@pytest.mark.parametrize(("way", "shown"), [("straight", Signal.RED), ("left", Signal.GREEN), ("right", Signal.YELLOW)])
def test_an_arrow_binds_only_its_own_way_and_overrules_the_round_light(way, shown):
    lights = [Light(0, (0, 0), RED), Light(3, (0, 0), GREEN), Light(2, (0, 0), [(1, "yellow")])]
    assert junction(way, lights).stop_lines(0).light.tolist() == [shown]


def test_right_on_red_frees_only_a_right_turn():
    for way, allowed in [("right", True), ("right", False), ("straight", True), ("left", True)]:
        scenario = junction(way, [Light(0, (0, 0), RED, right_on_red=allowed)])
        assert scenario.stop_lines(0).light.tolist() == [Signal.RED]
        assert scenario.binding_signals.any() == (way != "right" or not allowed)


def test_a_red_that_comes_into_view_binds_after_two_seconds():
    (binding,) = road([light(100, [(1, "unknown"), *RED])]).binding_signals
    assert binding.argmax() == 30 and binding[30:400].all()


@pytest.mark.parametrize(("goes_at", "line"), [(20.0, 104.25), (15.0, 100.0)])
def test_a_line_moves_up_to_where_the_log_waits_for_green(goes_at, line):
    times = np.arange(300) / 10
    x = np.interp(times, [0, 8, goes_at, 30], [22, 102, 102, 180])
    lights = [light(100, [(20, "red"), *GREEN])]
    tracks = [Track("car", times, np.column_stack([x, 0 * x]))]
    (scenario,) = build(Recording("road", lanes=[Lane([(0, 0), (250, 0)])], tracks=tracks, lights=lights))
    assert scenario.stop_lines(0).xy[0, 0] + scenario.origin[0] == pytest.approx(line, abs=0.05)


def test_packs_keep_rules_and_a_set_without_any_stores_none(tmp_path):
    made = [road([light(60, [(1, "green"), (1, "red")]), light(140)], limits=(9, 12)), road()]
    write_pack(made, tmp_path / "a.pack")
    lit, plain = both = load(tmp_path / "a.pack")
    assert lit.stop_lines(10).light.tolist() == [Signal.RED] * 4
    assert lit.stop_lines(20).light.tolist() == [Signal.GREEN, Signal.RED] * 2
    assert lit.speed_limit_at((0, 3)) == 12
    assert (both.summary().stop_lines.tolist(), both.summary().speed_limits.tolist()) == ([2, 0], [1, 0])
    layout = Layout.of(ScenarioSet([plain]), None, 4.0, 0, reacts=False)
    assert not layout.stop_lines and not layout.speed_limits


def packed(source, folder):
    write_pack(source, folder / "a.pack")
    return load(folder / "a.pack")[0]


XODR_RULES = (
    '<type s="0"><speed max="36" unit="km/h"/></type>'
    '<signals><signal id="5" s="90" dynamic="yes" type="1000001" orientation="+"/></signals>'
)


@pytest.mark.parametrize(
    ("name", "text", "y", "goal", "limit", "line", "shown"),
    [
        ("a.xodr", xodr(xodr_road(inner=XODR_RULES)), -1.75, 97, 10, 90, ["UNKNOWN"] * 3),
        ("a.osm", lanelet_osm(), 0, 97, 11.176, 90, ["UNKNOWN"] * 3),
        ("a.net.xml", SUMO_NET, 0, 150, 13.89, 100, ["RED", "RED", "GREEN"]),  # green begins at the offset, 7 s
    ],
    ids=["OpenDRIVE", "Lanelet2", "SUMO"],
)
def test_a_maps_rules_reach_a_pack(tmp_path, name, text, y, goal, limit, line, shown):
    town = load_map(written(tmp_path, name, text))
    track = Track("car", [0, 15], [(10, y), (goal, y)])
    scenario = packed(build(Recording("map", lanes=town.lanes, tracks=[track], lights=town.lights)), tmp_path)
    assert scenario.speed_limit_at((70, y) - scenario.origin) == pytest.approx(limit)
    np.testing.assert_allclose(scenario.stop_lines(0).xy + scenario.origin, [(line, y)], atol=0.05)
    assert [Signal(scenario.stop_lines(step).light[0]).name for step in (0, 69, 70)] == shown


def test_commonroad_rules_reach_a_pack(tmp_path):
    stop = "<stopLine><point><x>50</x><y>0</y></point><point><x>50</x><y>3.5</y></point></stopLine>"
    phase = "<cycleElement><duration>{}</duration><color>{}</color></cycleElement>"
    rules = f'<speedLimit>12</speedLimit>{stop}<trafficLightRef ref="8"/></lanelet><trafficLight id="8"><cycle>'
    rules += phase.format(20, "red") + phase.format(90, "green") + "</cycle></trafficLight>"
    scenario = packed(written(tmp_path, "a.xml", commonroad_xml().replace("</lanelet>", rules, 1)), tmp_path)
    assert scenario.speed_limit_at((30, 1.75) - scenario.origin) == 12
    np.testing.assert_allclose((scenario.stop_lines(0).xy + scenario.origin)[:, 0], 50, atol=0.05)
    assert [scenario.stop_lines(step).light[0] for step in (19, 20)] == [Signal.RED, Signal.GREEN]


def test_waymo_rules_reach_a_pack_and_a_light_is_unknown_after_the_record(tmp_path):
    from test_waymo import NAME, SHIFT, record_with_a_light

    (tmp_path / NAME).write_bytes(record_with_a_light([6] * 50 + [5] * 30 + [4] * 11))
    scenario = packed(tmp_path / NAME, tmp_path)
    assert scenario.speed_limit_at(np.add(SHIFT, (30, 0)) - scenario.origin) == pytest.approx(11.176)
    np.testing.assert_allclose(scenario.stop_lines(0).xy[0] + scenario.origin - SHIFT, (51, 0), atol=0.3)
    shown = [Signal(scenario.stop_lines(step).light[0]).name for step in (48, 52, 85, 95)]
    assert shown == ["GREEN", "YELLOW", "RED", "UNKNOWN"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (Light(7, (0, 0)), "lights[0].lane must be an index below 2"),
        (Light(0, (np.nan, 0)), "lights[0].stop is not finite"),
        (Light(0, 50), "lights[0].stop must be one point"),
        (Light(0, (50, 900)), "lights[0].stop is 900 m from lanes[0]"),
        (Light(0, (50, 0), [(5, "amber")]), "lights[0].cycle[0] has the colour 'amber'"),
        (Light(0, (50, 0), [("red", 5)]), "lights[0].cycle must be pairs of seconds and a colour"),
        (Light(0, (50, 0), [*GREEN, (5, "red")]), "only the last may be infinite"),
        (Light(0, (50, 0), [(-1, "red")]), "lights[0].cycle[0] lasts -1.0 s"),
        (Light(0, (50, 0), RED, np.nan), "lights[0].offset must be a finite number"),
    ],
)
def test_a_malformed_light_is_named(bad, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        road([bad])


@pytest.mark.parametrize("limit", [0, -5, "50"])
def test_a_malformed_limit_is_named(limit):
    with pytest.raises(ValueError, match=re.escape("lanes[0].speed_limit must be above 0")):
        road(limits=(limit,))


def colours_in_whole_steps(element, steps):
    """A CommonRoad light by the format's own rule, in integers."""
    codes = {"green": Signal.GREEN, "yellow": Signal.YELLOW, "red": Signal.RED, "redYellow": Signal.RED}
    phases = element.findall("cycle/cycleElement")
    cycle = [codes.get(p.findtext("color"), Signal.UNKNOWN) for p in phases for _ in range(int(p.findtext("duration")))]
    return np.array(cycle)[(steps - int(element.findtext("cycle/timeOffset", "0"))) % len(cycle)]


@pytest.mark.slow
def test_commonroad_lines_show_their_own_lanes_lights_and_no_recorded_driver_runs_one(commonroad):
    scenarios = []
    for name in LIT_FILES:
        root = ElementTree.parse(commonroad / f"{name}.xml").getroot()
        lights = {element.get("id"): element for element in root.findall("trafficLight")}
        lanelets = [lanelet for lanelet in root.findall("lanelet") if lanelet.find("trafficLightRef") is not None]
        last = [lanelet.findall("leftBound/point")[-1] for lanelet in lanelets]
        ends = np.array([[float(point.findtext(axis)) for axis in "xy"] for point in last])
        for scenario in load(commonroad / f"{name}.xml", "recorded"):
            steps = np.arange(scenario.time_limit)
            shown = np.array([scenario.stop_lines(step).light for step in steps]).T
            for xy, line in zip(scenario.stop_lines(0).xy + scenario.origin, shown, strict=True):
                near = [lanelets[i] for i in np.flatnonzero(np.linalg.norm(ends - xy, axis=1) < 15)]
                own = [lights[ref.get("ref")] for lanelet in near for ref in lanelet.findall("trafficLightRef")]
                expected = np.array([colours_in_whole_steps(each, scenario.first_step + steps) for each in own])
                assert (expected == line).any(axis=0).all(), scenario.name
            scenarios += [scenario] * bool(len(shown))
    assert len(scenarios) > 25
    assert not any(episode.red_lights for episode in evaluate("log", scenarios).episodes)
