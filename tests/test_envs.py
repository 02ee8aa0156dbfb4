"""The Gymnasium environments."""

import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from helpers import python
from PIL import ImageColor

from routegym import evaluate
from routegym.envs import colours, follow
from routegym.metrics import ProgressionMetric
from routegym.wrappers import Outcome, RouteReward, VectorRouteReward
from routegym.wrappers.infos import TermsArray

BARE, PAID = "routegym/Drive-v0", "routegym/RouteDrive-v0"


def assert_same(ours, theirs, atol):
    if isinstance(ours, TermsArray):
        assert list(ours.keys()) == [name for name in theirs if name[0] != "_"]
        for name in dict(ours):
            mask = theirs[f"_{name}"]
            assert_same(ours[name][mask], theirs[name][mask], atol)
    elif isinstance(theirs, dict | tuple):
        assert len(ours) == len(theirs)
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            mask = theirs.get(f"_{key}", ()) if isinstance(theirs, dict) else ()
            if isinstance(theirs[key], dict):
                assert_same(ours[key], theirs[key], atol)
            else:
                assert_same(np.asarray(ours[key])[mask], np.asarray(theirs[key])[mask], atol)
    else:
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(np.array(ours.tolist(), float), np.array(theirs.tolist(), float), atol=atol)


def wobbly(observation, rng):
    return follow(observation, speed=12) + rng.normal(0, (0.3, 0.5), (*observation.shape[:-1], 2))


@pytest.mark.parametrize("name", [BARE, PAID])
def test_gymnasiums_checker_has_nothing_to_say(name, generated):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(name, scenarios=generated).unwrapped)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"terminate_off_route": False, "max_distance": 1.0, "goal_bonus": 3}])
def test_route_drive_has_the_numbers_of_the_wrapped_bare_env(generated, settings):
    ours, wrapped = (
        gym.make(PAID, scenarios=generated, **settings),
        RouteReward(gym.make(BARE, scenarios=generated), **settings),
    )
    rng, outcomes = np.random.default_rng(0), set()
    for seed in range(25):
        result, expected = ours.reset(seed=seed), wrapped.reset(seed=seed)
        while not result[-1]["outcome"]:
            action = wobbly(result[0], rng) + np.array([0, 0.5 * (seed % 5 == 0)])
            result, expected = ours.step(action), wrapped.step(action)
            assert_same(result, expected, atol=1e-3)
        outcomes.add(result[-1]["outcome"])
    for env in (ours, wrapped):
        with pytest.warns(UserWarning, match="has ended"):
            assert env.step(action)[1:4] == (0, *result[2:4])
    assert len(outcomes) >= 3


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", [BARE, PAID])
def test_the_vector_env_has_the_numbers_of_single_envs(generated, mode, name):
    ours = gym.make_vec(name, 5, scenarios=generated, autoreset_mode=mode)
    singles = gym.make_vec(name, 5, "sync", {"autoreset_mode": mode}, scenarios=generated)
    result, rng, episodes = ours.reset(seed=7), np.random.default_rng(0), 0
    assert_same(result, singles.reset(seed=7), atol=1e-6)
    for _ in range(250):
        actions = wobbly(result[0], rng).astype(np.float32)
        result = ours.step(actions)
        assert_same(result, singles.step(actions), atol=1e-3)
        episodes += (done := result[2] | result[3]).sum()
        if mode == AutoresetMode.DISABLED and done.any():
            result = ours.reset(options={"reset_mask": done})
            assert_same(result, singles.reset(options={"reset_mask": done}), atol=1e-3)
    assert episodes >= 10


def last_step(env):
    """The step count, reward, flags and outcome at the end of a drive of scenario 0, in an env or a batch of one."""
    observation, _ = env.reset(options={"scenario": 0})
    for steps in range(1, 1000):
        observation, reward, terminated, truncated, info = env.step(follow(observation))
        if terminated or truncated:
            return [steps, *(np.asarray(value).item() for value in (reward, terminated, truncated, info["outcome"]))]
    pytest.fail("the episode never ended")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spare_steps", "ending"),
    [(-1, [False, True, Outcome.TIME_LIMIT]), (0, [True, True, Outcome.GOAL]), (1, [True, False, Outcome.GOAL])],
)
def test_max_episode_steps_ends_an_episode_alike_however_the_env_is_made(generated, spare_steps, ending):
    episodes = evaluate("follow", generated[:4]).episodes
    first = [episode.outcome for episode in episodes].index(Outcome.GOAL)
    to_goal = episodes[first].steps
    arguments = {"scenarios": generated[first:], "max_episode_steps": to_goal + spare_steps}
    single = gym.make(PAID, **arguments)
    expected = last_step(single)
    assert expected[0] == min(to_goal, to_goal + spare_steps)
    assert expected[2:] == ending
    assert (expected[1] > 1) == (ending[-1] == Outcome.GOAL)
    for env in (
        gym.make(single.spec),
        pickle.loads(pickle.dumps(single)),
        gym.make_vec(PAID, 1, **arguments),
        gym.make_vec(PAID, 1, "sync", **arguments),
        gym.make_vec(single.spec, 1),
    ):
        assert last_step(env) == pytest.approx(expected)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("limit", [30, -1])
def test_max_episode_steps_counts_each_episode_afresh(generated, mode, limit):
    arguments = {"scenarios": generated, "max_episode_steps": limit}
    ours = gym.make_vec(BARE, 5, autoreset_mode=mode, **arguments)
    singles = gym.make_vec(BARE, 5, "sync", {"autoreset_mode": mode}, **arguments)
    result, rng, truncations = ours.reset(seed=7), np.random.default_rng(0), 0
    singles.reset(seed=7)
    for _ in range(70):
        actions = wobbly(result[0], rng).astype(np.float32)
        result = ours.step(actions)
        assert_same(result, singles.step(actions), atol=1e-3)
        truncations += result[3].sum()
    assert (truncations > 3) == (limit == 30)


def test_a_batch_split_between_threads_and_blocks_keeps_its_envs_apart(generated):
    envs, index = gym.make_vec(PAID, 333, scenarios=generated), np.arange(333) % 28
    observation, _ = envs.reset(options={"scenario": index})
    for _ in range(15):
        observation = envs.step(follow(observation))[0]
    np.testing.assert_allclose(observation, observation[index], atol=1e-4)


def test_the_vector_reward_on_the_bare_vector_env_is_route_drive(generated):
    ours, wrapped = (
        gym.make_vec(PAID, 5, scenarios=generated),
        VectorRouteReward(gym.make_vec(BARE, 5, scenarios=generated)),
    )
    result, rng = ours.reset(seed=1), np.random.default_rng(0)
    wrapped.reset(seed=1)
    for _ in range(300):
        actions = wobbly(result[0], rng)
        result = ours.step(actions)
        assert_same(result, wrapped.step(actions), atol=1e-3)
    assert ProgressionMetric().compute(ours.simulator_state).valid.tolist() == [True] * 5


@pytest.mark.parametrize("count", [None, 5])
def test_an_env_repeats_exactly_from_a_seed_and_from_a_pickle(generated, count):
    env = gym.make(PAID, scenarios=generated) if count is None else gym.make_vec(PAID, count, scenarios=generated)
    fresh = pickle.loads(pickle.dumps(env))
    action = follow(env.reset(seed=4)[0])
    fresh.reset(seed=4)
    envs = env, fresh, pickle.loads(pickle.dumps(env))
    for call in (lambda e: e.step(action), lambda e: e.step(action), lambda e: e.reset()):
        first, *others = map(call, envs)
        for other in others:
            assert_same(other, first, atol=0)


@pytest.mark.slow
def test_async_vector_env_forks_safely_or_says_why_not():
    code = """
import gymnasium as gym, numpy as np, routegym
scenarios = routegym.scenarios.generate(3)

def rewards(mode):
    options = {"context": "fork"} if mode == "async" else {}
    envs = gym.make_vec("routegym/RouteDrive-v0", 2, mode, options, scenarios=scenarios)
    envs.reset(seed=0)
    return envs.step(np.zeros((2, 2), np.float32))[1].tolist()

print(rewards("async") == rewards("sync"))
try:
    rewards("async")
except RuntimeError as error:
    print("spawn" in str(error))"""
    assert python("-c", code).split() == ["True", "True"]


def test_actions_out_of_range_are_clipped_and_results_are_not_overwritten(generated):
    env, results = gym.make(PAID, scenarios=generated), []
    for action in ([1, -1], np.float32([50, -9]), (1e300, -1e300)):
        first = env.reset(options={"scenario": 2})[0]
        kept = first.copy()
        results.append(env.step(action)[0])
        np.testing.assert_array_equal(first, kept)
    np.testing.assert_array_equal(results, [results[0]] * 3)


@pytest.mark.parametrize("shape", [(), (5,)])
def test_misuse_is_named(generated, shape):
    env = gym.make_vec(PAID, *shape, scenarios=generated) if shape else gym.make(PAID, scenarios=generated).unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.zeros((*shape, 2)))
    for options, message in (({"scenario": 28}, "0 to 27"), ({"scenario": 1.5}, "index"), ({"scene": 1}, "unknown")):
        with pytest.raises(ValueError, match=message):
            env.reset(options=options)
    env.reset()
    for action, message in (
        (np.zeros(3), "shape"),
        (np.full((*shape, 2), np.nan, np.float32), "not finite"),
        ("go", "numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            env.step(action)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (PAID, {"goal_bonnus": 1}, "goal_bonnus"),
        (PAID, {"max_distance": -1}, "max_distance"),
        (PAID, {"goal_tolerance": 1000}, "already at the goal"),
        (PAID, {"max_episode_steps": 0}, "max_episode_steps"),
        (PAID, {"ego": "recorded"}, "argument of load"),
        (BARE, {"goal_bonus": 1}, "RouteDrive"),
        (BARE, {"scenarios": "nowhere"}, "nowhere"),
        (BARE, {"scenarios": []}, "no scenario"),
        (BARE, {"scenarios": 5}, "scenarios"),
    ],
)
def test_a_bad_argument_is_named(name, settings, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        gym.make(name, **settings).reset()


def test_a_frame_shows_the_road_the_paths_the_goal_and_the_cars(generated):
    env = gym.make(PAID, scenarios=generated, render_mode="rgb_array")
    envs = gym.make_vec(PAID, 5, scenarios=generated, render_mode="rgb_array")
    for each in (env, envs):
        each.reset(options={"scenario": 2})
    frame = env.render()
    shown = set(map(tuple, frame[24:-24].reshape(-1, 3).tolist()))
    assert shown >= {ImageColor.getrgb(c) for c in (colours.ROAD, colours.ON_ROUTE, colours.OFF_ROUTE, colours.GOAL)}
    assert tuple(frame[208, 320]) == ImageColor.getrgb(colours.SDC)
    np.testing.assert_array_equal(envs.render(), [frame] * 5)
