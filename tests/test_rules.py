"""Limits and lights in the simulator, on straight roads where the results can be worked out."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lit_roads import HALF_CAR_M, LANE_M, RED, light, road

from routegym.envs import Pool, Pose, Simulator, View, evaluate, follow, observations
from routegym.reward import Outcome
from routegym.scenarios import Signal, load, write_pack

STEPS, CARS = 400, 256
GENERATIONS = 3
LIMIT = 10.0
ROADS = {
    "red": lambda: road([light(100)], limits=(np.nan, np.nan)),
    "staggered": lambda: road([light(100), light(106, lane=1)], limits=(np.nan, np.nan)),
    "changing": lambda: road([light(100, [(5, "green"), (3, "yellow"), (12, "red")])], limits=(LIMIT, np.nan)),
    "limited": lambda: road(limits=(LIMIT,)),
    "out of reach": lambda: road(limits=(LIMIT,), seconds=17.6),
    "just too late": lambda: road([light(100, [(4.5, "green"), (3, "yellow"), *RED])], limits=(LIMIT,)),
    "long wait": lambda: road([light(100, [(7.5, "green"), (25, "red")])], limits=(LIMIT,)),
    "slow, then fast": lambda: road(limits=(5,), change=(80, 20), seconds=13),
    "unknown": lambda: road([light(100, [(np.inf, "unknown")])]),
    "too near": lambda: road([light(30)]),
    "on the line": lambda: road([light(22)], speed=0),
    "past the line": lambda: road([light(15)]),
    "by the goal": lambda: road([light(199)]),
}


def glide(pose, action):
    """Dynamics that leave everything to the test: the action is the velocity, in 40 m/s."""
    return Pose(pose.x + 4 * action[:, 0], pose.y + 4 * action[:, 1], pose.yaw, 0 * pose.speed)


def told(context):
    names = "speed_limit", "stop_line_distance", "light", "ran_red_light"
    return {name: getattr(context, name) for name in names} | {"x": context.pose.x}


@pytest.fixture(scope="module")
def roads():
    return [make() for make in ROADS.values()]


@pytest.fixture(scope="module")
def drive(roads):
    """Drives cars along x at `speeds`, and at `y` across: each (cars, steps), or what broadcasts to that."""
    simulator = Simulator(roads, rules=True, dynamics=glide, observe=told)

    @jax.jit
    def run(simulator, index, actions):
        return jax.lax.scan(simulator.step, simulator.reset(index)[0], actions)[1]

    def drive(name, speeds, y=0.0):
        speeds, y, _ = np.broadcast_arrays(speeds, y, np.zeros((1, STEPS)))
        actions = np.stack([speeds / 40, np.diff(y, prepend=0) / 4], axis=-1).astype(np.float32)
        index = np.full(CARS, list(ROADS).index(name))
        steps = run(simulator, index, np.resize(actions, (CARS, STEPS, 2)).swapaxes(0, 1))
        return jax.tree.map(lambda array: np.asarray(array).swapaxes(0, 1)[: len(actions)], steps)

    return drive


def test_a_red_light_ends_the_episode_once_the_bumper_is_two_metres_over(drive):
    steps = drive("red", 10)
    seen = steps.observation
    # After step 80 the car is at x = 100, and its bumper at 102.25.
    assert np.flatnonzero(seen["ran_red_light"][0]).tolist() == [79]
    assert steps.outcome[0, 78:80].tolist() == [Outcome.RUNNING, Outcome.RED_LIGHT]
    assert (steps.reward[0, 79], steps.terminated[0, 79], steps.truncated[0, 79]) == (-1, True, False)
    assert steps.reward.sum() == pytest.approx(steps.route_progress[0, -1] - 1, abs=1e-5)
    np.testing.assert_allclose(seen["stop_line_distance"][0, :79], 80 - HALF_CAR_M - np.arange(1, 80), atol=0.01)
    assert (seen["light"][0, :79] == Signal.RED).all()
    assert (seen["stop_line_distance"][0, 79], seen["light"][0, 79]) == (np.inf, Signal.UNKNOWN)


def test_a_red_light_counts_before_the_goal(drive):
    steps = drive("by the goal", 20)
    assert (steps.outcome[0, -1], steps.reward_terms.goal.sum()) == (Outcome.RED_LIGHT, 0)


def test_what_counts_is_the_light_when_the_bumper_reaches_the_line(drive):
    # It is red from 8 s to 20 s, and the bumper has 77.75 m to go.
    arrivals = np.array([4.0, 7.0, 7.95, 8.25, 19.0, 20.1])
    outcomes = drive("changing", 77.75 / arrivals[:, None]).outcome[:, -1]
    assert (outcomes == Outcome.RED_LIGHT).tolist() == [False, False, False, True, True, False]


def test_a_car_may_creep_over_the_line_and_wait_but_not_go_on(drive):
    step = np.arange(STEPS)
    waits = [np.where((step < 99) | (step >= goes), 8, 0) for goes in (200, 150)]  # 1.45 m over
    assert drive("changing", waits).outcome[:, -1].tolist() == [Outcome.GOAL, Outcome.RED_LIGHT]


@pytest.mark.parametrize("name", ["unknown", "too near", "on the line", "past the line"])
def test_a_light_that_cannot_be_obeyed_binds_nobody(drive, name):
    steps = drive(name, 10)
    assert steps.reward.sum() == pytest.approx(2, abs=1e-4)
    assert (steps.observation["light"] == Signal.UNKNOWN).all()


@pytest.mark.parametrize("name", ["red", "staggered"])
def test_no_lane_and_no_swerve_leads_round_a_red_light(drive, name):
    rng = np.random.default_rng(0)
    speeds = rng.uniform(3, 30, (CARS, 1))
    x = 20 + speeds * np.arange(1, STEPS + 1) / 10
    before, after = rng.choice([-1.6, 0, 1.7, 1.8, LANE_M], (2, CARS, 1))
    y = np.where(x < rng.uniform(95, 110, (CARS, 1)), before, np.clip(after, before - 3, before + 3))
    assert (drive(name, speeds, y).outcome[:, -1] == Outcome.RED_LIGHT).all()


@pytest.mark.slow
def test_the_oncoming_lane_has_the_line_too_and_without_rules_the_offence_is_only_told(roads):
    simulator = Simulator(roads[:1], dynamics=glide, observe=told, terminate_off_route=False)
    actions = jnp.zeros((STEPS, 2)).at[:, 0].set(0.25).at[70, 1].set(-LANE_M / 4).at[85, 1].set(LANE_M / 4)
    steps = jax.lax.scan(simulator.step, simulator.reset(0)[0], actions)[1]
    assert np.flatnonzero(steps.observation["ran_red_light"]).tolist() == [79]
    assert steps.outcome[-1] == Outcome.GOAL and "rules" not in steps.observation


def test_ground_covered_beside_the_lanes_is_not_paid(drive):
    # A metre a step for 180 m. The edge of the lane is at y = 1.75, and the road lets the car's centre get to 1.8.
    step = np.arange(STEPS)
    y = [0 * step + 1.7, 0 * step + 1.78, np.where((step >= 50) & (step < 95), 1.78, 1.7)]
    steps = drive("limited", 10, y)
    assert (steps.outcome[:, -1] == Outcome.GOAL).all()
    np.testing.assert_allclose(steps.reward.sum(axis=1), [2, 0, 1.5], atol=0.02)


def test_pay_falls_to_nothing_at_five_miles_an_hour_over_the_limit(drive):
    excess = np.array([-2, 0, 0.5, 1.115, 2.23, 20])
    steps, share = drive("limited", LIMIT + excess[:, None]), np.clip(1 - excess / 2.23, 0, 1)
    assert (steps.outcome[:, -1] == Outcome.GOAL).all() and (steps.route_progress[:, -1] == 1).all()
    np.testing.assert_allclose(steps.reward_terms.progress.sum(axis=1), share, atol=1e-3)
    np.testing.assert_allclose(steps.reward_terms.goal.sum(axis=1), share, atol=1e-3)


def test_ground_covered_too_fast_is_never_paid_later(drive):
    speeds = np.repeat([30, -10, 10], [30, 60, STEPS - 90])  # half of the 180 m, back, and on within the limit
    assert drive("limited", speeds).reward.sum() == pytest.approx(0.5 + 0.5, abs=0.01)


def test_a_light_that_only_speeding_beat_costs_the_wait_that_it_saved(drive):
    # At 11 m/s the bumper reaches the line at 7.1 s. At the limit it would wait for green at 32.5 s, with 7.5 s left.
    steps = drive("long wait", np.where(np.arange(STEPS) < 73, 11, LIMIT))
    assert (steps.outcome[0, -1], steps.reward_terms.goal.sum()) == (Outcome.GOAL, 0)
    assert steps.reward.sum() == pytest.approx((80.3 * (1 - 1 / 2.23) + 75) / 180, abs=0.01)


def test_time_gained_by_speeding_is_given_back_by_standing(drive):
    # It gains 2 s and stands for 23.5 s, so it reaches the goal as late as a lawful car may.
    speeds = np.repeat([20, 0, LIMIT], [20, 235, STEPS - 255])
    assert drive("limited", speeds).reward.sum() == pytest.approx(2 * 140 / 180, abs=0.01)


# The most that a lawful car earns. The route is 180 m, and a bumper may stop 2 m over a line, 79.75 m from the start.
LAWFUL = {
    "red": 79.75 / 180,
    "staggered": 85.75 / 180,
    "changing": 2,
    "limited": 2,
    "out of reach": 176 / 180,
    "just too late": 79.75 / 180,
    "long wait": (79.75 + 76) / 180,
    "slow, then fast": (58.75 + 1.35 * 20) / 180,  # the higher limit holds from half a path's spacing early
}


@pytest.mark.parametrize("name", LAWFUL)
def test_a_search_finds_no_driver_that_earns_more_than_a_lawful_one(drive, name):
    """Each driver is a speed and a place across the road for every 2 s. The best are bred for some generations."""
    rng = np.random.default_rng(1)
    genes = np.stack([rng.uniform(-3, 16, (CARS, 20)), rng.uniform(-2, 4, (CARS, 20))])
    speeds, y = genes
    y[:192] = 0
    speeds[:64] = np.linspace(0, 21, 64)[:, None]  # steady
    speeds[64:96] = LIMIT + 3 * np.eye(32, 20)  # one burst
    speeds[96:128] = np.where(np.arange(20) < 4, 9.9, np.linspace(0, 0.5, 32)[:, None])  # up to the line, then creeping
    speeds[128:160] = np.where(np.arange(20) < 1, np.linspace(5, 39, 32)[:, None], 20)  # a dash at the start
    speeds[160:192] = np.repeat([9.9, 0, LIMIT], [4, 12, 4]) * np.linspace(0.95, 1.05, 32)[:, None]  # waiting for green
    for _ in range(GENERATIONS):
        earned = drive(name, *np.repeat(genes, STEPS // 20, axis=-1)).reward.sum(axis=1)
        assert earned.max() <= LAWFUL[name] + 0.002
        genes = np.repeat(genes[:, earned.argsort()[-CARS // 8 :]], 8, axis=1)
        genes = genes + rng.normal(0, 0.4, genes.shape) * (rng.random(genes.shape) < 0.2)
    assert earned.max() > 0.75 * LAWFUL[name], "the search is too weak to show anything"
    assert drive(name, 0).reward.sum() == 0


def test_speeding_to_the_goal_does_not_pay_under_a_discount_either(drive):
    rewards = drive("limited", np.linspace(LIMIT, 39, 60)[:, None]).reward
    assert (rewards @ 0.99 ** np.arange(STEPS)).argmax() == 0


@pytest.mark.slow
def test_the_observation_gains_five_floats_that_view_reads(roads):
    env = gym.make("routegym/RouteDrive-v0", scenarios=roads, rules=True)
    assert env.observation_space == gym.spaces.Box(-2, 2, (92,))
    observation, _ = env.reset(options={"scenario": list(ROADS).index("changing")})
    np.testing.assert_allclose(observation[87:], [0.5, 77.75 / 50, 1, 0, 0], atol=1e-4)
    view, plain = View.of(observation), View.of(observation[:87])
    assert (view.speed_limit, view.stop_line_distance, view.light) == pytest.approx((10, 77.75, Signal.GREEN), abs=0.01)
    assert (plain.speed_limit, plain.stop_line_distance, plain.light) == (np.inf, np.inf, Signal.UNKNOWN)
    far, _ = env.reset(options={"scenario": list(ROADS).index("by the goal")})
    assert far[87:].tolist() == [2, 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("observe", "cause"),
    [
        (lambda context: jnp.zeros((len(context.size), 3, 3)), "one row of floats"),
        (lambda context: context.light[:, None], "one row of floats"),
        (lambda context: {"rules": context.size}, "already has it"),
    ],
)
def test_an_observation_that_rules_cannot_be_added_to_is_refused(roads, observe, cause):
    with pytest.raises(ValueError, match=cause):
        Simulator(roads, observe=observe, rules=True)


def test_rules_are_added_to_an_observation_of_ones_own(roads):
    with pytest.raises(ValueError, match="rules must be True or False"):
        Simulator(roads, rules="no")
    space = gym.make("routegym/Drive-v0", scenarios=roads, rules=True, observe=observations.lidar).observation_space
    assert space.shape == (32 + 5,)
    space = gym.make("routegym/Drive-v0", scenarios=roads, rules=True, observe=told).observation_space
    assert space["rules"].shape == (5,)


@pytest.mark.slow
def test_follow_keeps_to_the_limit_and_stops_gently_whenever_the_light_changes():
    cycles = [[(green, "green"), (3, "yellow"), (8, "red"), (np.inf, "green")] for green in np.arange(0, 9, 0.5)]
    scenarios = [road([light(120, cycle)], limits=(13.9,), speed=13.0) for cycle in cycles]
    for episode in evaluate("follow", scenarios, rules=True).episodes:
        assert (episode.outcome, episode.speeding, episode.comfortable) == (Outcome.GOAL, 0, True)
        assert episode.reward == pytest.approx(2, abs=1e-4)


@pytest.mark.slow
def test_the_gymnasium_envs_end_at_a_red_light_with_or_without_the_reward(roads):
    envs = gym.make_vec("routegym/RouteDrive-v0", 2, scenarios=roads[:1], rules=True)
    env = gym.make("routegym/Drive-v0", scenarios=roads[:1], rules=True)
    envs.reset(), env.reset()
    for _ in range(80):
        observation, rewards, terminated, *_ = envs.step(np.zeros((2, 2), np.float32))
        _, reward, ended, *_ = env.step(np.zeros(2, np.float32))
    assert observation in envs.observation_space and terminated.all() and ended
    assert [*rewards, reward] == [-1, -1, 0]
    assert follow(observation).shape == (2, 2)


@pytest.mark.slow
def test_the_sb3_env_takes_rules(roads):
    pytest.importorskip("stable_baselines3")
    from routegym.envs.sb3 import RouteDriveVecEnv

    envs = RouteDriveVecEnv(2, scenarios=roads[:1], rules=True)
    assert envs.reset().shape == (2, 92)
    for _ in range(80):
        _, _, done, infos = envs.step(np.zeros((2, 2), np.float32))
    assert done.all() and infos[0]["outcome"] == Outcome.RED_LIGHT and not infos[0]["TimeLimit.truncated"]


@pytest.mark.slow
def test_a_pool_streams_scenarios_with_and_without_rules_from_a_pack(tmp_path):
    lines = [None if i % 3 else 40.0 + i for i in range(18)]
    scenarios = [road([light(x)] if x else [], limits=(5.0 + i if i % 2 else np.nan,)) for i, x in enumerate(lines)]
    write_pack(scenarios, tmp_path / "a.pack")
    pool = Pool(load(tmp_path / "a.pack"), size=3, rules=True, observe=told)
    for _ in range(6):
        places = pool.first + np.arange(3) % pool.count
        _, seen = pool.simulator.reset(places)
        for env, i in enumerate(pool.indices[places]):
            assert seen["speed_limit"][env] == (5 + i if i % 2 else np.inf)
            assert seen["stop_line_distance"][env] == pytest.approx((lines[i] or np.inf) - 22.25, abs=0.01)
            assert seen["light"][env] == (Signal.RED if lines[i] else Signal.UNKNOWN)
        pool.refresh([])
