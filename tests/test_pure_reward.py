"""`reward.init` and `reward.step` on NumPy and JAX, against the wrapper and against geometry."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from helpers import ROOT, Run, along, circle, eight, python

from routegym import Route, reward
from routegym.reward import Outcome, RewardConfig

STEPS = 160
STRAIGHT = Route.from_points([(0, 0), (100, 0)])
GIVEN = [
    {"points": [[(0, 0), (150, 0)], [(0, 4), (150, 4)]], "off_route": [[(40, 0), (70, -20)], [(90, 4), (99, 30)]]},
    {"points": circle(12), "laps": 2, "width": 5},
    {"points": eight(25) + 5000},
    {"points": along([(0, 0), (70, 0), (0, 0)], 0.1)},
    {"points": circle(1, 0.7)},
]
RETRACING = 3
ROUTES = [Route.from_points(**given) for given in GIVEN]


def tracks(given, route, cars=8):
    """Positions (steps, cars, 2) along a route: steady, wandering, and with respawns."""
    rng, line = np.random.default_rng(0), np.array(given["points"], float)
    line = np.concatenate([line[0] if line.ndim == 3 else line] * given.get("laps", 1))
    line = along(line, route.length / 149.3)
    index = np.arange(STEPS)[:, None] + (np.arange(STEPS)[:, None] > 60) * rng.choice([0, 0, -40, 12, 50], cars)
    wander = np.sin(np.arange(STEPS)[:, None, None] / rng.uniform(9, 30, (cars, 2))) * np.linspace(0, 5, cars)[:, None]
    return line[index.clip(0, len(line) - 1)] + wander * route.scale


@jax.jit
def scanned(route, xy, config):
    def step(memory, xy):
        return reward.step(route, memory, xy, config=config)

    return jax.lax.scan(step, reward.init(route, xy[0], config), xy[1:])[1]


def looped(route, xy, config):
    memory, results = reward.init(route, xy[0], config), []
    for now in xy[1:]:
        memory, result = reward.step(route, memory, now, config=config)
        results.append(result)
    return jax.tree.map(lambda *steps: np.stack(steps), *results)


@pytest.fixture(scope="module")
def all_tracks():
    return np.stack([tracks(*pair) for pair in zip(GIVEN, ROUTES, strict=True)], axis=2)  # (steps, cars, routes, 2)


@pytest.mark.parametrize("terminate", [True, False])
def test_a_batch_of_routes_under_jit_or_on_numpy_gives_the_wrappers_numbers(all_tracks, terminate):
    config, routes = RewardConfig(terminate_off_route=terminate), Route.stack(ROUTES)
    on_jax, on_numpy = jax.device_get(scanned(routes, all_tracks, config)), looped(routes, all_tracks, config)
    for car, i in np.ndindex(all_tracks.shape[1:3]):
        run = Run(ROUTES[i], all_tracks[:, car, i], terminate_off_route=terminate)
        expected = np.pad(run.rewards, (0, STEPS - 1 - len(run.rewards)))
        np.testing.assert_allclose(on_numpy.reward[:, car, i], expected, atol=1e-9)
        assert on_jax.reward[:, car, i].sum() == pytest.approx(run.total, abs=2e-4)
        if i != RETRACING or car == 0:  # beside it, float32 may turn to the way back a step sooner or later
            np.testing.assert_allclose(on_jax.reward[:, car, i], expected, atol=2e-4)
        assert on_jax.outcome[-1, car, i] == on_numpy.outcome[-1, car, i] == run.outcome
    assert {Outcome.GOAL, Outcome.OFF_ROUTE} <= set(on_jax.outcome[-1].ravel().tolist())


def test_vmap_over_routes_gives_the_batchs_numbers_and_new_weights_compile_nothing(all_tracks):
    routes, config = Route.stack(ROUTES), RewardConfig()
    mapped = jax.vmap(reward.step)(routes, reward.init(routes, all_tracks[0, -1]), all_tracks[1, -1])[1]
    batched, compiled = scanned(routes, all_tracks, config), scanned._cache_size()
    np.testing.assert_allclose(mapped.reward, batched.reward[0, -1], atol=1e-5)
    heavier = scanned(routes, all_tracks, RewardConfig(progress_weight=3, goal_bonus=0))
    np.testing.assert_allclose(heavier.reward_terms.progress, 3 * batched.reward_terms.progress, atol=1e-6)
    assert scanned._cache_size() == compiled


@pytest.mark.slow
@pytest.mark.parametrize("xp", [np, jnp])
def test_a_search_of_a_long_route_finds_what_a_search_of_everything_does(xp):
    rng = np.random.default_rng(0)
    heading = np.cumsum(rng.normal(0, 0.15, 3000))
    line = np.cumsum(np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
    xy, config = rng.uniform(line.min(axis=0), line.max(axis=0), (300, 2)), RewardConfig(max_distance=1.0)
    route = Route.from_points(line)
    memory = reward.init(route, line[[0] * 300], config)
    memory, _ = reward.step(route, memory, line[[1] * 300], config=config)
    # After a jump, all of the route counts.
    found = reward.step(route, memory, xp.asarray(xy), config=config)[1].location.distance
    np.testing.assert_allclose(found, shapely.distance(shapely.LineString(line), shapely.points(xy)), atol=0.05)


def test_an_ended_episode_earns_nothing_until_it_is_restarted():
    memory = reward.init(STRAIGHT, np.zeros((3, 2)))
    memory, _ = reward.step(STRAIGHT, memory, [(10, 0), (10, 0), (100, 0)], collided=[False, True, False])
    memory = reward.restart(STRAIGHT, memory, [(0, 0), (50, 0), (0, 0)], [False, True, False])
    memory, result = reward.step(STRAIGHT, memory, [(20, 0), (60, 0), (90, 0)])
    np.testing.assert_allclose(result.reward, [0.1, 0.2, 0], atol=1e-6)
    assert result.outcome.tolist() == [Outcome.RUNNING, Outcome.RUNNING, Outcome.GOAL]
    assert not reward.step(STRAIGHT, memory, None)[1].reward.any()


def test_a_goal_region_that_is_not_entered_holds_back_the_goal():
    memory = reward.init(STRAIGHT, np.zeros((2, 2)))
    result = reward.step(STRAIGHT, memory, [(100, 0)] * 2, in_goal=[True, False], arrived=True)[1]
    assert result.outcome.tolist() == [Outcome.GOAL, Outcome.RUNNING]


def test_on_jax_what_cannot_raise_never_wins():
    memory = reward.init(STRAIGHT, jnp.array([(99.5, 0), (jnp.nan, 0), (0, 0)]))
    result = reward.step(STRAIGHT, memory, jnp.array([(100, 0), (100, 0), (jnp.nan, 0)]))[1]
    assert result.reward.tolist() == [-1, -1, 0]


@pytest.mark.parametrize("terminate", [True, False])
def test_on_jax_a_car_that_starts_off_route_earns_neither_progress_nor_the_goal(terminate):
    starts = [(0, 4.9), (0, 5.1), (0, 500), (95, 8)]
    xy = np.concatenate([[starts], along([(0, 0), (100, 0)], 10)[:, None].repeat(4, axis=1)])
    xy[1:, 2:] = (100, 0)
    result = scanned(STRAIGHT, xy, RewardConfig(terminate_off_route=terminate))
    assert result.outcome[-1].tolist() == [Outcome.GOAL] + [Outcome.OFF_ROUTE] * 3
    np.testing.assert_allclose(result.reward.sum(axis=0), [2, -1, -1, -1], atol=1e-5)


@pytest.mark.parametrize("xp", [np, jnp])
def test_an_env_reward_that_has_no_weight_may_be_anything(xp):
    memory = reward.init(STRAIGHT, np.zeros((3, 2)))
    result = reward.step(STRAIGHT, memory, [(10, 0)] * 3, env_reward=xp.array([np.nan, np.inf, 3]))[1]
    np.testing.assert_allclose(result.reward, 0.1, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda memory: reward.init([(0, 0), (9, 0)], (0, 0)), "route must be a Route"),
        (lambda memory: reward.init(STRAIGHT, [(0, 0), (0, 9)]), r"xy\[1\]: the car starts off route, 9.0 m"),
        (lambda memory: reward.init(STRAIGHT, (0, 0, 0, 0)), "xy must have shape"),
        (lambda memory: reward.init(Route.stack([STRAIGHT] * 2), np.zeros((3, 2))), "does not fit a batch"),
        (lambda memory: reward.step(STRAIGHT, memory, np.zeros((4, 2))), r"xy must have shape \(3, 2\)"),
        (lambda memory: reward.step(STRAIGHT, memory, np.full((3, 2), np.nan)), "not finite"),
        (lambda memory: reward.step(STRAIGHT, memory, np.zeros((3, 2)), collided=[0, 1]), "collided must be"),
        (lambda memory: reward.step(STRAIGHT, memory, None, arrived="False"), "arrived must be .* not text"),
        (lambda memory: reward.step(STRAIGHT, memory, None, off_road=[None, "no", 0]), "off_road must be .* not text"),
        (lambda memory: reward.step(STRAIGHT, memory, np.zeros((3, 2)), config={}), "config must be"),
        (lambda memory: reward.step(STRAIGHT, (memory, None), np.zeros((3, 2))), "memory must come from"),
        (lambda memory: reward.restart(STRAIGHT, memory, [(0, 9)] * 3, [0, 0, 1]), r"xy\[2\]"),
        (lambda memory: RewardConfig()._replace(goal_bonus=-1), "goal_bonus"),
        (lambda memory: Route.stack([]), "routes must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(reward.init(STRAIGHT, np.zeros((3, 2))))


def test_numpy_needs_no_jax_and_64_bit_jax_gives_its_numbers():
    code = """
import sys, numpy as np
from routegym import Route, reward
route, xy = Route.from_points([(0, 0), (70, 0), (70, 30)]), np.array([(0, 0), (7.7, 1), (21, 2)])
memory = reward.init(route, xy[0])
print(reward.step(route, memory, xy[1])[1].reward.round(12), "jax" in sys.modules)
import jax
jax.config.update("jax_enable_x64", True)
results = jax.lax.scan(lambda memory, xy: reward.step(route, memory, xy), memory, xy[1:])[1]
print(round(float(results.route_progress[-1]), 12))"""
    assert python("-c", code).split() == ["0.077", "False", "0.21"]


@pytest.mark.slow
def test_the_race_example_has_winners_and_losers():
    lines = python(ROOT / "examples" / "jax_race.py").splitlines()
    (mild, *endings), (harsh, *_) = ([float(n) for n in re.findall(r"-?[\d.]+", line)[1:]] for line in lines)
    collisions, _, off_route, goals = endings
    assert goals > collisions + off_route > 0
    assert mild - harsh == pytest.approx(4 * (collisions + off_route) / 256, abs=0.011)
