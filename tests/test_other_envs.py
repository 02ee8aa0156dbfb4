"""The reward on the real highway-env and CarRacing."""

import runpy

import gymnasium as gym
import highway_env  # noqa: F401
import numpy as np
import pytest
from helpers import ROOT, python

from routegym.wrappers import HighwaySource, Outcome, RouteReward

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")
check = runpy.run_path(ROOT / "benchmarks" / "highway.py")


@pytest.mark.parametrize("name", check["ENVS"])
def test_correct_driving_reaches_the_goal(name):
    assert check["endings"](name, range(3)) == {"GOAL": 3}


@pytest.mark.parametrize(("name", "exit_"), check["WRONG_EXITS"])
def test_a_wrong_exit_ends_off_route(name, exit_):
    assert check["endings"](name, range(3), exit_) == {"OFF_ROUTE": 3}


def test_the_roundabouts_inner_lane_leads_to_the_exit():
    env = RouteReward(gym.make("roundabout-v1"))
    env.reset(seed=0)
    env.unwrapped.road.vehicles[:] = [env.unwrapped.vehicle]
    assert finish(env, 0)[4]["outcome"] == Outcome.GOAL


def finish(env, action):
    while not (step := env.step(action))[4]["outcome"]:
        pass
    return step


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
    assert check["endings"]("racetrack-v1", [5]) == {"ENV_ENDED": 1}  # the env thinks otherwise, but it costs nothing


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


@pytest.mark.parametrize("name", ["parking-v0", "intersection-multi-agent-v0"])
def test_an_env_without_one_route_is_pointed_to_waypoints(name):
    with pytest.raises(ValueError, match="Waypoints"):
        RouteReward(gym.make(name))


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


@pytest.fixture
def racing():
    example = runpy.run_path(ROOT / "examples" / "car_racing.py")
    env = example["make_env"]()
    env.unwrapped._render = lambda mode: np.zeros((96, 96, 3), np.uint8)  # nine tenths of the time, and unused
    return env, example["drive"]


@pytest.mark.parametrize("seed", range(3))
def test_a_lap_of_car_racing_is_paid_evenly(racing, seed):
    env, drive = racing
    (observation, info), progress, track = env.reset(seed=seed), [], []
    while not info["outcome"]:
        observation, *_, info = env.step(drive(env, observation))
        progress.append(info["route_progress"])
        track.append(tuple(env.unwrapped.car.hull.position))
    driven = np.cumsum(np.linalg.norm(np.diff(track, axis=0, prepend=track[:1]), axis=1))
    assert (info["outcome"], progress[-1]) == (Outcome.GOAL, 1)
    np.testing.assert_allclose(progress, driven / driven[-1], atol=0.02)


def test_crossing_the_line_backwards_earns_nothing(racing):
    env, _ = racing
    env.reset(seed=0)
    core = env.unwrapped
    core.car.destroy()
    core.car = type(core.car)(core.world, core.track[0][1] + np.pi, *core.track[0][2:])
    info = finish(env, np.array([0, 0.5, 0], np.float32))[4]
    assert (info["outcome"], info["route_progress"]) == (Outcome.OFF_ROUTE, pytest.approx(0, abs=1e-4))
