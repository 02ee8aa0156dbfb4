"""The limits and lights that generated scenarios get, and that made-up logs and traffic obey."""

import numpy as np
import pytest
import shapely
from test_drives import town

import routegym
from routegym.scenarios import Lane, Light, Map, Recording, Task, Track, build, generate, signage, stopping, traffic
from routegym.scenarios.layouts import LAYOUTS
from routegym.scenarios.phases import started_at
from routegym.scenarios.ways import Ways

RED = 3


@pytest.fixture(scope="module")
def grid():
    return town(blocks=2)


@pytest.fixture(scope="module")
def scenarios(grid):
    return generate(42, seed=7) + generate(20, seed=7, map=grid)


def bumper(xy, yaw, length):
    return xy + length / 2 * np.column_stack([np.cos(yaw), np.sin(yaw)])


def crossings(points, stop, heading):
    """The steps at which a track passes a stop line, in its lane and its direction."""
    ahead, left = (points - stop) @ heading, (points - stop) @ [-heading[1], heading[0]]
    return np.flatnonzero((ahead[:-1] <= 0) & (ahead[1:] > 0) & (abs(left[1:]) < 1.5)) + 1


def test_every_road_has_a_limit_and_some_have_lights(scenarios):
    assert all(np.isfinite(s.speed_limit_at(s.log[:, :2])).all() for s in scenarios)
    for own in (scenarios[:42], scenarios[42:]):
        assert 0.1 <= np.mean([s.stop_arcs.size > 0 for s in own]) <= 0.8


def test_logs_keep_to_the_limit_and_cross_no_line_at_red(scenarios):
    crossed = 0
    for s in scenarios:
        assert (s.log[:, 3] <= s.speed_limit_at(s.log[:, :2]) + 1e-4).all()
        lines, front = s.stop_lines(0), bumper(s.log[:, :2], s.log[:, 2], s.size[0])
        for line, (stop, yaw) in enumerate(zip(lines.xy, lines.yaw, strict=True)):
            for step in crossings(front, stop, np.array([np.cos(yaw), np.sin(yaw)])):
                crossed += 1
                assert s.stop_lines(step).light[line] != RED
    assert crossed >= 10


def test_traffic_keeps_to_the_limit_and_waits_at_red():
    crossed = waited = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        layout = LAYOUTS["crossroads"](rng)
        made = traffic.traffic_on(rng, layout.route, layout.streams, pace=1.0)
        for track in made.tracks if made else ():
            speed, front = np.linalg.norm(track.velocity, axis=1), bumper(track.xy, track.yaw, track.size[0])
            assert speed.max() <= layout.limit + 1e-6
            for light in started_at(layout.lights, made.clock):
                heading = np.diff(layout.lanes[light.lane].centre[-2:], axis=0)[0]
                red = light.signals(track.times) == RED
                steps = crossings(front, light.stop, heading / np.linalg.norm(heading))
                assert not red[steps].any()
                crossed += len(steps)
                waited += (red & (speed == 0) & (np.linalg.norm(front - light.stop, axis=1) < 3.4)).any()
    assert crossed > 50
    assert waited > 20


@pytest.mark.slow
def test_the_log_breaks_no_rule_and_a_lawful_driver_has_time(scenarios):
    logs = routegym.evaluate("log", scenarios, rules=True).episodes
    assert {(e.outcome.name, e.red_lights, e.speeding) for e in logs} == {("GOAL", 0, 0)}
    outcomes = [e.outcome.name for e in routegym.evaluate("follow", scenarios, rules=True).episodes]
    assert outcomes.count("TIME_LIMIT") + outcomes.count("RED_LIGHT") <= 1


def test_a_lane_with_no_limit_takes_the_lowest_that_leads_to_it_or_a_towns():
    line = np.array([(0.0, 0), (9, 0)])
    limits, successors = [20, 10, np.nan, np.nan, 30, np.nan], [[2], [2], [3], [2, 4], [], [0]]
    lanes = [Lane(line, successors=after, speed_limit=limit) for limit, after in zip(limits, successors, strict=True)]
    assert [lane.speed_limit for lane in signage.with_limits(lanes)] == [20, 10, 10, 10, 30, 50 / 3.6]


def test_made_up_lights_stand_where_each_lane_enters_a_junction(grid):
    junctions = signage.junction_lights(grid.graph, grid.scene.origin)
    by_middle = {tuple(np.round(lights[0].stop / 90).tolist()): lights for lights in junctions}
    # The corners are only bends. Each arm has two lanes that lead in, and they end 14 m from the middle.
    assert {middle: len(lights) for middle, lights in by_middle.items()} == {
        (1, 1): 8, (0, 1): 6, (1, 0): 6, (2, 1): 6, (1, 2): 6,
    }  # fmt: skip
    for middle, lights in by_middle.items():
        assert all(13.99 < abs(light.stop - 90 * np.array(middle)).max() < 16.01 for light in lights)


@pytest.mark.parametrize("kind", ["roundabout", "exit", "merge", "bend"])
def test_roads_that_only_merge_and_part_get_no_lights(kind):
    for seed in range(5):
        road = Map(Recording(kind, lanes=LAYOUTS[kind](np.random.default_rng(seed)).lanes))
        assert signage.junction_lights(road.graph, road.scene.origin) == []


def test_a_bridge_gets_no_lights():
    lanes = [Lane(np.array([(-99.0, 0), (99, 0)])), Lane(np.array([(0.0, -99), (0, 99)]))]
    for height, junctions in ((0.0, 1), (6.0, 0)):
        road = Map(Recording("cross", lanes=[lanes[0], lanes[1]._replace(z=height)]))
        assert len(signage.junction_lights(road.graph, road.scene.origin)) == junctions


def test_crossing_roads_never_have_green_or_yellow_together(grid):
    street = shapely.LineString([(20, 88.25), (160, 88.25)]), shapely.LineString([(91.75, 20), (91.75, 160)])
    lines = [shapely.get_coordinates(line.segmentize(1)) - grid.scene.origin for line in street]
    east, north = (Ways(grid).lights_along(line)[0].signals(np.arange(0, 200, 0.1)) != RED for line in lines)
    assert min(east.mean(), north.mean()) > 0.3
    assert not (east & north).any()


def test_a_map_with_lights_of_its_own_gets_no_more(grid):
    light = Light(0, grid.lanes[0].centre[-1], [(20, "green"), (3, "yellow"), (7, "red")])
    drives = generate(12, map=Map(grid.recording._replace(lights=[light])))
    stops = np.concat([s.stop_lines(0).xy + s.origin for s in drives])
    assert len(stops)
    assert np.linalg.norm(stops - light.stop, axis=1).max() < 4


def task_log(*others, speed=10.0, lights=(), limit=np.nan):
    """The made-up log of a task from x = 20 to x = 200, in map coordinates."""
    lane = Lane([(0, 0), (250, 0)], speed_limit=limit)
    task = Task("errand", 0, (20, 0, 0, speed), 10, goal_areas=[[(198, -2), (202, -2), (202, 2), (198, 2)]])
    (made,) = build(Recording("road", lanes=[lane], tracks=others, tasks=[task], lights=lights))
    return made.log + np.append(made.origin, (0, 0))


def test_a_tasks_log_slows_to_the_limit():
    log = task_log(speed=15, limit=6)
    assert log[30:, 3].max() == pytest.approx(6, abs=0.01)


def test_a_tasks_log_waits_for_green():
    log = task_log(lights=[Light(0, (100, 0), [(20, "red"), (np.inf, "green")])])
    assert log[:200, 0].max() + 2.25 < 100
    assert log[-1, 0] > 197


def test_a_tasks_log_breaks_the_limit_rather_than_be_hit():
    chaser = Track("chaser", [0, 20], [(5, 0), (205, 0)])
    log = task_log(chaser, limit=5)
    assert (log[:, 0] - (5 + np.arange(len(log))) > 4.5).all()


@pytest.mark.parametrize(("arrival", "lost"), [(7, 0), (15, 20), (29, 6), (32, 5), (9.5, 25.5)])
def test_the_time_limit_allows_for_red_for_stopping_at_yellow_and_for_a_queue(arrival, lost):
    light = Light(0, (0, 0), [(10, "green"), (3, "yellow"), (17, "red")])
    assert stopping.waiting([stopping.Stop(50, light)], lambda arc: arrival) == pytest.approx(lost)  # 5 s to move off


@pytest.mark.slow
def test_a_driver_that_sees_traffic_but_no_lights_runs_some_of_them():
    lit = [scenario for scenario in generate(280, seed=9) if len(scenario.stop_lines(0).xy)]
    ran_one = [episode.red_lights > 0 for episode in routegym.evaluate("follow", lit).episodes]
    assert np.mean(ran_one) > 0.15
