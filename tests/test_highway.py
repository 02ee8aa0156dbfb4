"""The reward on the real highway-env."""

import runpy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, python
from highway_env.envs.highway_env import HighwayEnvFast
from highway_env.road.generation.engine.gen_utils import Lane
from highway_env.vehicle.behavior import IDMVehicle

from routegym.wrappers import HighwaySource, Outcome, RouteReward

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")
bench = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "highway.py"))


@pytest.fixture(autouse=True)
def usual_drivers(monkeypatch):
    """An intersection changes these on the class, for every later env of the process."""
    for name, value in (("DISTANCE_WANTED", 10.0), ("COMFORT_ACC_MAX", 3.0), ("COMFORT_ACC_MIN", -5.0)):
        monkeypatch.setattr(IDMVehicle, name, value)


def meta(**settings):
    return {"action": {"type": "DiscreteMetaAction", **settings}}


def continuous(**settings):
    return {"action": {"type": "ContinuousAction", **settings}}


def steered():
    """Steering for the envs whose own reward cannot take an array."""
    return {"action": {"type": "DiscreteAction", "actions_per_axis": 21}, "policy_frequency": 5}


def goal_distance(env, seed=0):
    env.reset(seed=seed)
    return np.linalg.norm(np.diff(env.simulator_state.log_xy, axis=0), axis=1).sum()


def finish(env, action):
    while not (step := env.step(action))[4]["outcome"]:
        pass
    return step


@pytest.mark.parametrize("name", bench.ENVS)
def test_correct_driving_reaches_the_goal(name):
    assert bench.endings(name, range(2)) == {"GOAL": 2}


@pytest.mark.parametrize(("name", "end"), bench.WRONG_EXITS)
def test_a_wrong_exit_is_never_the_goal_and_ends_off_route_given_time(name, end):
    assert not bench.drive(bench.make_quiet(name), 0, end, moves=["IDLE"])["is_success"]
    assert bench.drive(bench.make_quiet(name), 1, end, moves=["FASTER"])["outcome"] == Outcome.OFF_ROUTE
    assert bench.endings(name, [2], end) == {"OFF_ROUTE": 1}


@pytest.mark.parametrize("name", bench.ENVS)
def test_the_wrong_exits_tried_are_all_that_the_map_has(name):
    core = bench.make_quiet(name).unwrapped
    graph = core.road.network.graph
    ends, seen, pending = set(), set(), [core.vehicle.lane_index[:2]]
    while pending:
        a, b = pending.pop()
        seen.add((a, b))
        heading = graph[a][b][0].heading_at(graph[a][b][0].length)
        onward = {(b, c) for c, lanes in graph.get(b, {}).items() if np.cos(lanes[0].heading_at(0) - heading) > 0}
        pending += onward - seen
        if not onward:
            ends.add(b)
    tried = {end for other, end in bench.WRONG_EXITS if other == name}
    assert tried <= ends
    assert len(ends - tried) == (0 if "racetrack" in name else 1)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("roundabout-v1", {"policy_frequency": 15}),
        ("roundabout-v1", {"policy_frequency": 0.2, "duration": 20}),
        ("roundabout-v1", {"duration": 30, **steered()}),
        ("roundabout-generic-v1", {"roundabout_radius": 40, "roundabout_lanes": 3, "duration": 30}),
        ("roundabout-generic-v1", {"roundabout_lanes": 1, "policy_frequency": 5}),
        ("roundabout-generic-v1", {"simulation_frequency": 5, "policy_frequency": 3, **meta(target_speeds=[0, 40])}),
        ("exit-v1", {"policy_frequency": 5}),
        ("exit-v1", {"policy_frequency": 5, **continuous()}),
    ],
)
def test_only_the_right_exit_pays_under_other_settings(name, config):
    env = bench.make_quiet(name, **config)
    assert bench.drive(env, 0, moves=["FASTER"])["outcome"] == Outcome.GOAL
    for end in (end for other, end in bench.WRONG_EXITS if other == name):
        assert bench.drive(env, 0, end, moves=["FASTER"])["outcome"] == Outcome.OFF_ROUTE, end


@pytest.mark.parametrize("name", ["intersection-v1", "intersection-v2"])
@pytest.mark.parametrize("destination", ["o2", "o3"])
def test_only_the_intersections_own_destination_pays(name, destination):
    env = bench.make_quiet(name, destination=destination)
    outcomes = {end: bench.drive(env, 0, end)["outcome"] for end in ("o1", "o2", "o3")}
    assert outcomes == {end: Outcome.GOAL if end == destination else Outcome.OFF_ROUTE for end in outcomes}


def test_a_goal_moved_to_just_past_a_fork_is_not_paid_on_the_wrong_branch():
    probe = bench.make_quiet("intersection-v2")
    probe.reset(seed=0)
    to_junction = probe.unwrapped.vehicle.position[1] - 11
    env = bench.make_quiet("intersection-v2", HighwaySource(distance=to_junction + 3), policy_frequency=15)
    assert bench.drive(env, 0, "o1")["outcome"] == Outcome.GOAL
    assert bench.drive(env, 0, "o2")["outcome"] == Outcome.OFF_ROUTE


def test_the_roundabouts_goal_is_in_its_exit_and_reached_at_the_starting_speed():
    env = bench.make_quiet("roundabout-v1")
    assert bench.drive(env, 0, moves=["IDLE"])["outcome"] == Outcome.GOAL
    x, y = env.simulator_state.log_xy[-1] + env.simulator_state.origin
    assert 2 < x < 7
    assert y < -26  # the ring's outer edge


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("highway-fast-v0", meta(target_speeds=[10, 15, 20])),
        ("highway-fast-v0", meta(target_speeds=[2, 4], lateral=False)),
        ("highway-fast-v0", meta(target_speeds=[10, 21, 32], longitudinal=False)),
        ("highway-fast-v0", {"policy_frequency": 3}),
        ("highway-fast-v0", {"policy_frequency": 0.25, "duration": 9}),
        ("highway-fast-v0", continuous(speed_range=[0, 10])),
        ("highway-fast-v0", continuous(lateral=False)),
        ("two-way-v0", {"policy_frequency": 8}),
        ("u-turn-v1", meta(target_speeds=[4, 8])),
        ("racetrack-v1", {"duration": 10, "policy_frequency": 8}),
        ("racetrack-v1", {"duration": 10, **continuous(longitudinal=False, speed_range=[0, 5])}),
        ("roundabout-v1", {"duration": 5}),
        ("roundabout-v1", meta(target_speeds=[0, 3, 6])),
        ("intersection-v2", {"duration": 4}),
        ("intersection-v2", {"policy_frequency": 8}),
        ("exit-v1", meta(target_speeds=[10, 15], lateral=False)),
    ],
)
def test_the_goal_is_within_reach_and_takes_over_a_third_of_the_episode(name, config):
    env = bench.make_quiet(name, **config)
    assert bench.drive(env, 0, moves=["IDLE"])["outcome"] == Outcome.GOAL
    core = env.unwrapped
    allowed = 15 / core.config["policy_frequency"] if name == "two-way-v0" else core.config["duration"]
    assert core.time > allowed / 3


@pytest.mark.parametrize(
    ("config", "metres"),
    [
        ({}, 25 * 30),
        (meta(target_speeds=[10, 15, 20]), 20 * 30),
        (continuous(speed_range=[0, 10]), 10 * 30),
        ({"policy_frequency": 3}, 25 * 90 / 5),  # 90 steps of one frame, at five frames a second
    ],
)
def test_on_an_empty_road_the_goal_is_nine_tenths_of_a_steady_drive(config, metres):
    assert goal_distance(bench.make_quiet("highway-fast-v0", **config)) == pytest.approx(0.9 * metres)


def test_the_goal_asks_for_no_speeding():
    env = bench.make_quiet("two-way-v0")
    env.reset(seed=0)
    core = env.unwrapped
    core.road.vehicles[:] = [core.vehicle]
    assert (core.vehicle.speed, core.vehicle.lane.speed_limit) == (30, 20)
    log = HighwaySource()(env).log_xy
    assert log[-1, 0] - log[0, 0] == pytest.approx(0.9 * 20 * 15)


def test_a_time_limit_counts_on_an_env_built_without_make():
    env = RouteReward(gym.wrappers.TimeLimit(HighwayEnvFast({"vehicles_count": 0}), 8))
    assert goal_distance(env) == pytest.approx(0.9 * 25 * 8)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("highway-fast-v0", {}),
        ("highway-fast-v0", {"vehicles_density": 2, "duration": 15}),
        ("highway-fast-v0", {"duration": 5}),
        ("two-way-v0", {}),
        ("u-turn-v1", {}),
        ("merge-v1", {}),
    ],
)
def test_a_driver_who_stays_behind_the_traffic_reaches_the_goal(name, config):
    env = bench.make(name, **config)
    for seed in range(2):
        assert bench.follow_traffic(env, seed)["outcome"] == Outcome.GOAL
        assert env.unwrapped.time >= env.unwrapped.config.get("duration", 15) / 3


@pytest.mark.parametrize("name", bench.JUNCTIONS)
def test_a_driver_who_gives_way_reaches_the_exit(name):
    env = bench.make(name)
    assert bench.give_way(env, 0)["outcome"] == Outcome.GOAL
    assert env.unwrapped.vehicle.target_lane_index[1] in ("nxs", "nxr", "o1")


@pytest.mark.filterwarnings("ignore:.*RandomRoadEnv")
@pytest.mark.parametrize("name", bench.REFUSED)
def test_an_env_without_one_route_is_refused_with_the_reason(name):
    config = {}
    if name == "random-road-v0":  # a road of our own, as generating one needs another package
        centre = np.column_stack([np.arange(0.0, 200, 10), np.zeros(20)])
        side = np.array([0, 5])
        config = {"preloaded_lanes": [Lane("a", "b", list(centre), list(centre - side), list(centre + side))]}
    reason = "several agents" if "multi-agent" in name else "parking task"
    with pytest.raises(ValueError, match=f"{reason}.*Waypoints"):
        RouteReward(gym.make(name, **({"config": config} if config else {})))


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("highway-fast-v0", {"policy_frequency": 10}, "never moves the car"),
        ("highway-fast-v0", continuous(speed_range=[-5, 0]), "cannot move the car forwards"),
        ("exit-v1", meta(lateral=False), "cannot steer"),
        ("intersection-v1", continuous(lateral=False), "cannot steer"),
        ("intersection-v2", {"destination": "o0"}, "no car can drive"),
    ],
)
def test_a_task_that_no_driver_can_do_is_refused(name, config, message):
    with pytest.raises(ValueError, match=message):
        bench.make_quiet(name, **config).reset(seed=0)


def test_a_car_that_cannot_steer_may_go_straight_over_the_intersection():
    env = bench.make_quiet("intersection-v1", destination="o2", **continuous(lateral=False))
    assert bench.drive(env, 0, "o2")["outcome"] == Outcome.GOAL


def test_the_roundabouts_inner_lane_leads_to_the_exit():
    env = RouteReward(gym.make("roundabout-v1"))
    env.reset(seed=0)
    env.unwrapped.road.vehicles[:] = [env.unwrapped.vehicle]
    assert finish(env, 0)[4]["outcome"] == Outcome.GOAL


def test_a_crash_is_a_collision_and_the_envs_own_info_is_kept():
    env = RouteReward(gym.make("highway-fast-v0"))
    env.reset(seed=0)
    _, reward, terminated, _, info = finish(env, 3)
    assert (info["outcome"], reward, terminated, info["crashed"]) == (Outcome.COLLISION, -1, True, True)
    exit_env = RouteReward(gym.make("exit-v1"))
    exit_env.reset(seed=0)
    assert {"is_success", "env_is_success"} <= exit_env.step(1)[4].keys()


def test_passing_on_the_verge_is_off_road():
    env = RouteReward(gym.make("highway-fast-v0", config={"action": {"type": "ContinuousAction"}}))
    env.reset(seed=0)
    env.unwrapped.vehicle.position[1] = -3  # a metre outside the outer lane, and within 5 m of its centre
    assert env.step(np.zeros(2))[4]["outcome"] == Outcome.OFF_ROAD


def test_the_crack_between_the_racetracks_lanes_is_road():
    assert bench.endings("racetrack-v1", [5]) == {"ENV_ENDED": 1}  # the env thinks otherwise, but it costs nothing


def test_the_goal_can_be_moved():
    env = RouteReward(gym.make("highway-fast-v0", config={"vehicles_count": 0}), HighwaySource(distance=100))
    env.reset(seed=0)
    assert env.step(1)[1] == pytest.approx(0.25)  # 25 m/s for a second
    track = RouteReward(gym.make("racetrack-v1"), HighwaySource(laps=2))
    track.reset(seed=0)
    log = track.simulator_state.log_xy
    heading = np.unwrap(np.arctan2(*np.diff(log, axis=0).T))
    assert abs(heading[-1] - heading[0]) == pytest.approx(4 * np.pi, abs=0.2)
    assert np.linalg.norm(log[-1] - log[0]) < 0.5
    for source, message in ((HighwaySource(laps=1), "closed track"), (HighwaySource(distance=900), "route ends")):
        with pytest.raises(ValueError, match=message):
            RouteReward(gym.make("merge-v1"), source).reset(seed=0)


@pytest.mark.slow
def test_wrapped_envs_work_with_gymnasiums_tools_and_without_jax(tmp_path):
    code = """
import sys, gymnasium as gym, highway_env, numpy as np
from routegym.wrappers import RouteObservation, RouteReward

def make(**options):
    return RouteObservation(RouteReward(gym.make("highway-fast-v0", config={"duration": 3}, **options)))

def rewards(envs):
    envs.reset(seed=0)
    return [envs.step(np.array([1, 1]))[1].tolist() for _ in range(5)]

expected = rewards(gym.vector.SyncVectorEnv([make] * 2))
assert rewards(gym.vector.AsyncVectorEnv([make] * 2, context="fork")) == expected
assert rewards(gym.vector.SyncVectorEnv([lambda: gym.make(make().spec)] * 2)) == expected
env = gym.wrappers.RecordVideo(gym.wrappers.RecordEpisodeStatistics(make(render_mode="rgb_array")), "videos")
info = env.reset(seed=0)[1]
while not info["outcome"]:
    info = env.step(1)[4]
env.close()
print(round(info["episode"]["r"], 6), "jax" in sys.modules)"""
    assert python("-c", code, cwd=tmp_path).split()[-2:] == ["2.0", "False"]
    assert list((tmp_path / "videos").glob("*.mp4"))
