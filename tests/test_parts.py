"""`observe`, `terms` and `dynamics`, through every interface."""

import functools
import pickle

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import along, python

import routegym
from routegym.envs import Pool, Pose, Simulator
from routegym.scenarios import Kind, Lane, Recording, Track, build
from routegym.wrappers import Outcome, plot_episode

ID = "routegym/RouteDrive-v0"
TIMES = np.arange(101) / 10


@pytest.fixture(scope="module")
def northwards():
    """The SDC drives north from the origin at 10 m/s. A cyclist comes towards its left; a cone is on its right."""
    tracks = [
        Track("sdc", TIMES, along([(0, 0), (0, 100)], 1)),
        Track("cone", None, (4, 20), size=(0.4, 0.4), kind=Kind.OBSTACLE),
        Track("cyclist", TIMES, along([(-3, 60), (-3, 20)], 0.4), size=(1.8, 0.6), kind=Kind.CYCLIST),
    ]
    return build(Recording("north", lanes=[Lane([(0, -50), (0, 150)])], tracks=tracks))


def everything(context):
    users = context.road_users(3)
    fields = {name: getattr(context, name) for name in ("action", "timestep", "route_progress", "room")}
    fields["own size"] = context.size
    return fields | users._asdict() | {"route": context.route_ahead([0, 10]), "speed": context.pose.speed}


def comfort(context):
    return -((context.pose.speed - context.previous_pose.speed) ** 2)


def glide(pose, action):
    """A car that keeps its heading, and whose speed is its first action times 30 m/s."""
    speed = 30 * action[:, 0]
    return Pose(pose.x + 0.1 * speed * jnp.cos(pose.yaw), pose.y + 0.1 * speed * jnp.sin(pose.yaw), pose.yaw, speed)


PARTS = {"observe": everything, "terms": {"comfort": comfort}, "dynamics": glide}
ACTION = np.float32([0.5, 7])  # 15 m/s, so 1.5 m
AFTER_ONE_STEP = {
    "action": [0.5, 1],
    "own size": [4.5, 1.9],
    "size": [(0.4, 0.4), (1.8, 0.6), (0, 0)],
    "timestep": 1,
    "route_progress": 0.015,
    "room": [1.75, 1.75],
    "speed": 15,
    "route": [(0, 0), (10, 0)],
    "xy": [(18.5, -4), (58.1, 3), (0, 0)],
    "heading": [(0, -1), (-1, 0), (0, 0)],
    "velocity": [(0, 0), (-4, 0), (0, 0)],
    "kind": [Kind.OBSTACLE, Kind.CYCLIST, 0],
    "id": [1, 2, 0],
    "valid": [True, True, False],
}


def check_step(observation, reward, terms):
    for name, expected in AFTER_ONE_STEP.items():
        np.testing.assert_allclose(np.squeeze(observation[name]), expected, atol=1e-4, err_msg=name)
    np.testing.assert_allclose(abs(np.squeeze(observation["yaw"])), [np.pi / 2, np.pi, 0], atol=1e-5)
    np.testing.assert_allclose(np.ravel([terms["comfort"], reward]), [-25, -25 + terms.get("progress", 0)], atol=1e-3)


@pytest.mark.slow
def test_the_single_env_honours_all_three(northwards):
    env = gym.make(ID, scenarios=northwards, **PARTS)
    observation, info = env.reset()
    assert (observation["action"].tolist(), info["reward_terms"]["comfort"]) == ([0, 0], 0)
    observation, reward, *_, info = pickle.loads(pickle.dumps(env)).step(ACTION)
    check_step(observation, reward, info["reward_terms"])
    assert info["reward_terms"]["progress"] == pytest.approx(0.015)
    assert env.observation_space.contains(observation)
    assert (env.observation_space["id"].dtype, env.observation_space["valid"].dtype) == (np.int32, bool)
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(), env.step(ACTION)
    assert "comfort -25.00" in [line.get_label() for axes in plot_episode(env).axes for line in axes.lines]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_vector_env_honours_all_three(northwards, mode):
    envs = gym.make_vec(ID, 1, scenarios=northwards, autoreset_mode=mode, max_episode_steps=1, **PARTS)
    first, _ = envs.reset()
    observation, reward, *_, info = envs.step(ACTION[None])
    if mode == "SameStep":
        np.testing.assert_array_equal(observation["xy"], first["xy"])
        observation, info = info["final_obs"][0], info["final_info"]
    check_step(observation, reward[0], {name: info["reward_terms"][name][0] for name in ("comfort", "progress")})


@pytest.mark.slow
def test_a_large_batch_of_the_bare_env_pays_its_terms_alone(northwards):
    envs = gym.make_vec("routegym/Drive-v0", 203, scenarios=northwards, **PARTS)
    envs.reset()
    observation, reward, *_, info = envs.step(np.tile(ACTION, (203, 1)))
    assert envs.observation_space.contains(observation)
    assert list(info["reward_terms"]) == ["comfort", "_comfort"]
    np.testing.assert_allclose(reward, -25, atol=1e-3)
    np.testing.assert_allclose(observation["xy"], [AFTER_ONE_STEP["xy"]] * 203, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("make", [Simulator, lambda *a, **k: Pool(*a, **k).simulator], ids=["Simulator", "Pool"])
def test_the_pure_functions_honour_all_three(northwards, make):
    simulator = make(northwards, **PARTS)
    step = jax.jit(lambda simulator: simulator.step(simulator.reset(0)[0], ACTION)[1])(simulator)
    check_step(step.observation, step.reward, step.reward_terms._asdict())


@pytest.mark.slow
def test_evaluate_honours_all_three(northwards):
    def policy(observation):
        return np.column_stack([np.where(observation["timestep"] < 10, 0.5, 1), 0 * observation["speed"]])

    (episode,) = routegym.evaluate(policy, northwards, **PARTS).episodes
    assert (episode.outcome, episode.steps) == (Outcome.GOAL, 10 + 28)  # 15 m, and then 84 m at 3 m a step
    assert episode.reward == pytest.approx(2 - 5**2 - 15**2, abs=1e-2)
    with pytest.raises(ValueError, match=r"follow.*observe"):
        routegym.evaluate("follow", northwards, observe=everything)


def test_the_sb3_env_honours_all_three(northwards):
    sb3 = pytest.importorskip("routegym.envs.sb3", exc_type=ImportError)
    envs = sb3.RouteDriveVecEnv(1, northwards, max_episode_steps=1, **PARTS)
    envs.reset()
    _, reward, _, (info,) = envs.step(ACTION[None])
    check_step(info["terminal_observation"], reward[0], info["reward_terms"])


@pytest.mark.slow
@pytest.mark.parametrize("distance", [4.6, np.nan])
def test_dynamics_cannot_teleport_to_the_goal(northwards, distance):
    def leap(pose, action):
        return pose._replace(y=pose.y + distance)

    (episode,) = routegym.evaluate("random", northwards, dynamics=leap).episodes
    assert (episode.outcome, episode.steps, episode.reward) == (Outcome.OFF_ROAD, 1, -1)


@pytest.mark.slow
@pytest.mark.parametrize(("turned", "speed"), [(np.pi, -5.0), (np.pi, 5.0), (0.0, 0.0)])
def test_dynamics_cannot_pass_through_a_parked_car_by_reversing_or_by_the_speed_that_they_give(turned, speed):
    def slide(pose, action):
        return Pose(pose.x + 0.5, pose.y, 0 * pose.yaw + turned, 0 * pose.speed + speed)

    tracks = [
        Track("sdc", TIMES, along([(0, 0), (100, 0)], 1)),
        Track("parked", TIMES[:51], np.tile([24.75, 0], (51, 1)), yaw=np.full(51, turned), size=(4.5, 1.9)),
    ]
    street = build(Recording("street", lanes=[Lane([(-50, 0), (150, 0)])], tracks=tracks, tasks=[0]))
    (episode,) = routegym.evaluate("random", street, dynamics=slide).episodes
    assert (episode.outcome, episode.steps) == (Outcome.COLLISION, 41)  # the bumpers start 20.25 m apart


@pytest.mark.slow
def test_a_function_may_sort_scatter_and_multiply_matrices(northwards):
    def observe(context):
        ahead = jnp.sort(context.road_users(3).xy[..., 0], axis=1)
        return ahead.at[:, 0].set(1.0) @ np.ones((3, 2), np.float32)

    observation, _ = gym.make_vec(ID, 40, scenarios=northwards, observe=observe).reset()
    np.testing.assert_allclose(observation, 1 + 20 + 60, atol=1e-3)


def wrong(context):
    return context.pose.speed.sum()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observe": wrong}, r"observe \(wrong\) must return .* first axis.*shape \(\)"),
        ({"observe": lambda c: {"a": c.size, "b": c.size.T}}, r"shape \(2, 7\) as 'b'"),
        ({"observe": lambda c: [c.size]}, "returned a list"),
        ({"observe": lambda c: np.asarray(c.size)}, r"observe \(<lambda>\) cannot be traced"),
        ({"observe": lambda c: c.speed}, "observe .* AttributeError.*speed"),
        ({"observe": lambda c: c.road_users(0).xy}, "k must be"),
        ({"observe": "lidar"}, "observe must be a function"),
        ({"terms": {"a": functools.partial(wrong)}}, r"terms\['a'\] \(wrong\) must return one number for each env"),
        ({"terms": {"a": lambda c: c.size[:, :1]}}, r"shape \(7, 1\)"),
        ({"terms": {"a": lambda c: 1.0 if c.timestep[0] else 0.0}}, r"terms\['a'\] .* cannot be traced"),
        ({"terms": {"goal": comfort}}, "'goal'"),
        ({"terms": {"a b": comfort}}, "'a b'"),
        ({"terms": [comfort]}, "terms must be a dict"),
        ({"dynamics": lambda pose, action: action}, r"dynamics \(<lambda>\) must return a Pose"),
        ({"dynamics": lambda pose, action: pose._replace(yaw=action)}, "as 'yaw'"),
    ],
)
def test_a_function_that_will_not_do_is_named(northwards, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gym.make(ID, scenarios=northwards, **settings)


@pytest.mark.slow
def test_an_env_with_its_own_observation_can_still_be_forked():
    code = """
import gymnasium as gym, routegym
from routegym.envs.observations import lidar
scenarios, fork = routegym.scenarios.generate(1), {"context": "fork"}
print(gym.make_vec("routegym/RouteDrive-v0", 2, "async", fork, scenarios=scenarios, observe=lidar).reset()[0].shape)"""
    assert python("-c", code, timeout=120).strip() == "(2, 32)"
