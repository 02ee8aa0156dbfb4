"""Drives that are generated on a given map."""

import functools
import json

import jax
import numpy as np
import pytest
import shapely
from helpers import commonroad_xml, length

import routegym
from routegym.cli import main
from routegym.envs import follow
from routegym.scenarios import Lane, Light, Map, Recording, generate, load, load_map
from routegym.scenarios import lanes as module
from routegym.scenarios.layouts import Layout


def town(blocks=3, size=90, junction=14):
    """A grid of streets with two lanes each way, and every turn at each junction."""
    road, ends, starts = Layout(3.5), {}, {}
    corners = [np.array([x, y]) * size for x in range(blocks + 1) for y in range(blocks + 1)]
    for a, start in enumerate(corners):
        for b, end in enumerate(corners):
            if np.linalg.norm(end - start) == size:
                ahead = (end - start) / size
                for i in (0, 1):
                    right = (1.75 + 3.5 * i) * np.array([ahead[1], -ahead[0]])
                    number = road.lane(np.array([start + junction * ahead, end - junction * ahead]) + right)
                    starts.setdefault((a, i), []).append((b, number))
                    ends.setdefault((b, i), []).append((a, number))
    for junction, arriving in ends.items():
        for came_from, before in arriving:
            for after in (number for to, number in starts[junction] if to != came_from):
                road.stream(before, road.connect(before, after), after)
    return Map(Recording("town", "town", [lane._replace(speed_limit=12.0) for lane in road.lanes], place="town"))


@pytest.fixture(scope="module")
def grid():
    return town()


@pytest.fixture(scope="module")
def drives(grid):
    return generate(60, seed=2, map=grid)


def check_difficulty(drives):
    for policy in ("log", "expert"):
        episodes = routegym.evaluate(policy, drives).episodes
        assert np.mean([e.outcome.name == "GOAL" and not e.contact for e in episodes]) >= 0.98
    assert routegym.evaluate(lambda observation: 0 * observation[:, :2], drives).success_rate < 0.1
    for speed in (6, 8, 10, 13):
        assert routegym.evaluate(functools.partial(follow, speed=speed), drives).success_rate < 0.5


@pytest.mark.slow
def test_drives_can_be_driven_but_not_by_coasting_or_by_ignoring_the_traffic(drives):
    check_difficulty(drives)


@pytest.mark.slow
def test_so_can_those_in_real_towns(commonroad):
    files = [commonroad.parent / "maps" / "Town02.xodr", commonroad / "GRL_Nuuk-6.cr.xml"]
    check_difficulty(generate(40, map=files[0]) + generate(40, map=load_map(files[1])))


def test_drives_are_long_turn_change_lanes_and_keep_to_the_limit(grid, drives):
    assert all(150 <= length(s.log[:, :2]) <= 600 and s.log[:, 3].max() <= 12.01 for s in drives)
    assert np.mean([abs(np.diff(s.log[:, 2])).sum() > 1.4 for s in drives]) > 0.9
    lanes = shapely.MultiLineString([lane.centre.tolist() for lane in grid.lanes])
    off_centre = np.array([shapely.distance(lanes, shapely.points(s.log[:, :2] + s.origin)).max() for s in drives])
    assert 0.1 < np.mean(off_centre > 1.5) < 0.9  # halfway through a lane change
    assert off_centre.max() < 1.9


@pytest.mark.slow
def test_drives_take_right_turns_as_tight_as_sumos_and_never_cross_themselves():
    drives = generate(20, map=town(blocks=4, size=45, junction=7.2))
    assert sum((s.log[20:, 2] - s.log[:-20, 2]).min() < -1 for s in drives) >= 8
    assert all(shapely.LineString(s.log[:, :2]).simplify(0.05).is_simple for s in drives)
    assert routegym.evaluate("expert", drives).success_rate == 1


def test_a_drive_depends_on_the_seed_and_its_index_alone_however_much_of_the_map_is_searched(grid, drives, monkeypatch):
    monkeypatch.setattr(module, "_SMALL_MAP_NODES", 0 if len(grid.graph.xy) < module._SMALL_MAP_NODES else 10**9)
    for first, again, other in zip(drives, generate(12, 2, grid), generate(12, 3, grid), strict=False):
        np.testing.assert_array_equal(first.scene.traffic, again.scene.traffic)
        np.testing.assert_array_equal(np.concat(first.on_route), np.concat(again.on_route))
        assert not np.array_equal(first.log, other.log)


def test_a_route_is_the_same_however_much_of_the_map_is_searched(monkeypatch):
    city = town(blocks=3, size=200)
    points = [(430, 394.75), (500, 394.75), (601.75, 500), (500, 601.75)]
    routes = []
    for small_map_nodes in (10**9, 0):
        monkeypatch.setattr(module, "_SMALL_MAP_NODES", small_map_nodes)
        routes.append(city.route(points))
    assert 440 < routes[0].length < 490  # 170 m east, 200 m north and 100 m west, less the corners
    jax.tree.map(np.testing.assert_array_equal, *routes)


def test_a_split_keeps_a_maps_drives_together(drives, generated):
    for side in (drives + generated).split(0.5):
        assert sum(s.name.startswith("town/") for s in side) in (0, 60)


def test_a_map_with_no_room_is_named():
    with pytest.raises(ValueError, match="yard: no route of 150 m"):
        generate(1, map=Map(Recording("yard", lanes=[Lane(np.array([(0.0, 0), (100, 0)]))])))


@pytest.mark.parametrize("cycle", [[(30, "red")], [(30, "red"), (1, "green")]])
def test_a_light_that_closes_the_only_route_is_named(cycle, monkeypatch):
    monkeypatch.setattr("routegym.scenarios.drives._ATTEMPTS", 10)
    lanes, lights = [Lane(np.array([(0.0, 5), (250, 5)]))], [Light(0, (125, 5), cycle)]
    with pytest.raises(ValueError, match=r"the light at \(125.0, 5.0\) is always red"):
        generate(1, map=Map(Recording("street", lanes=lanes, lights=lights)))


@pytest.mark.slow
def test_a_file_that_is_only_a_map_gives_drives_in_rollout_and_pack(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = commonroad_xml(cars=0).replace("150.0", "700.0")
    (tmp_path / "road.xml").write_text(text[: text.index("<planningP")] + "</commonRoad>", "utf-8")
    assert main(["rollout", "road.xml", "--episodes", "3", "--policy", "log", "--json"]) == 0
    episodes = json.loads(capsys.readouterr().out)["episodes"]
    assert [(e["scenario"], e["outcome"]) for e in episodes] == [(f"road/drive-0-{i}", "goal") for i in range(3)]
    assert main(["pack", "road.xml", "--out", "a.pack", "--drives", "4", "--seed", "5"]) == 0
    assert [s.name for s in load("a.pack")] == [f"road/drive-5-{i}" for i in range(4)]
    assert "only a map" in load("road.xml").skipped[0].reason
