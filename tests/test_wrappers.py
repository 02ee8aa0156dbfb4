"""The vector reward, the route observation and the episode picture, on a scripted env."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import Puppet, Run, along, where
from PIL import Image

from routegym import Paths, Route, SimulatorState
from routegym.wrappers import RouteObservation, RouteReward, VectorRouteReward, Waypoints, plot_episode

ROUTES = [[(0, 0), (30, 0)], [[(0, 0), (45, 0)], [(0, 4), (45, 4)]], along([(0, 0), (20, 0), (60, 3)], 0.5)]
BRANCH = [[(8, 0), (12, -9)]]


def puppets(mode=AutoresetMode.NEXT_STEP, wrap=lambda env, i: env):
    makers = [lambda i=i: wrap(Puppet(ends_at=[None, 9, None][i], limit=14), i) for i in range(3)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


def positions(envs):
    return np.array(envs.unwrapped.get_attr("xy"))


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in (key for key in theirs if key[0] != "_"):
            np.testing.assert_array_equal(ours["_" + key], mask := theirs["_" + key])
            assert_same(*(side[key] if isinstance(side[key], dict) else side[key][mask] for side in (ours, theirs)))
    else:
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
@pytest.mark.parametrize("settings", [{}, {"terminate_off_route": False, "env_reward_weight": 0.1}])
def test_the_vector_reward_equals_one_wrapper_on_each_env(mode, settings):
    ours = VectorRouteReward(puppets(mode), Waypoints(lambda _: ROUTES, positions, BRANCH), **settings)
    theirs = puppets(mode, lambda env, i: RouteReward(env, Waypoints(ROUTES[i], where, BRANCH), **settings))
    rng, seen = np.random.default_rng(0), set()
    results = ours.reset(seed=0), theirs.reset(seed=0)
    for _ in range(300):
        for pair in zip(*results, strict=True):
            assert_same(*pair)
        xy = results[0][0]
        seen |= set(results[0][-1]["outcome"].tolist())
        if mode == AutoresetMode.DISABLED and len(results[0]) == 5 and (done := results[0][2] | results[0][3]).any():
            results = ours.reset(options={"reset_mask": done}), theirs.reset(options={"reset_mask": done})
        else:
            action = xy * [1, 0.7] + rng.normal((3, 0), 2, (3, 2))
            results = ours.step(action), theirs.step(action)
    assert seen == {0, 3, 4, 5, 6}


def test_a_sub_envs_new_route_leaves_the_others_alone():
    rng, lengths = np.random.default_rng(0), np.zeros(3)

    def routes(_):  # of ever-changing length, point count and lane count
        drawn = rng.uniform(20, 60, 3)
        lengths[fresh] = drawn[fresh]
        return [[along([(0, y), (x, y)], rng.uniform(0.3, 9)) for y in range(rng.integers(1, 5))] for x in drawn]

    envs, fresh = VectorRouteReward(puppets(AutoresetMode.DISABLED), Waypoints(routes, positions)), np.ones(3, bool)
    xy = envs.reset()[0]
    for _ in range(100):
        xy, _, terminated, truncated, info = envs.step(xy + np.array([1.0, 0]))
        np.testing.assert_allclose(info["route_progress"], xy[:, 0] / lengths)
        if (fresh := terminated | truncated | (rng.random(3) < 0.2)).any():
            xy = envs.reset(options={"reset_mask": fresh.copy()})[0]


def test_a_function_that_gives_a_batched_state_is_a_source():
    paths = Paths.from_polylines(ROUTES[:1])
    envs = VectorRouteReward(puppets(), lambda envs: SimulatorState.from_positions(positions(envs), ROUTES[0], paths))
    envs.reset()
    np.testing.assert_allclose(envs.step(np.array([(3, 0), (30, 0), (3, 9)]))[1], [0.1, 2, -1])
    np.testing.assert_array_equal(envs.step(np.full((3, 2), 1.0))[0], [(1, 1), (0, 0), (0, 0)])


def test_same_step_autoreset_is_refused_with_the_way_that_works():
    with pytest.raises(ValueError, match="NEXT_STEP"):
        VectorRouteReward(puppets(AutoresetMode.SAME_STEP), Waypoints(ROUTES[0], positions))


def test_a_vector_env_that_cannot_reset_one_sub_env_is_refused():
    source = Waypoints([(-1, 0), (50, 0)], lambda envs: envs.state[:2].T * [1, 0], collided=lambda _: [1, 0])
    envs = VectorRouteReward(gym.make_vec("CartPole-v1", 2), source)
    envs.reset(seed=0)
    envs.step(np.array([0, 0]))
    with pytest.raises(ValueError, match="ignores options"):
        envs.step(np.array([0, 0]))


def test_the_route_is_observed_in_the_cars_frame():
    lanes = [[(0, 0), (0, 90)], [(4, 0), (4, 90)]]
    env = RouteObservation(RouteReward(Puppet((1, 0)), Waypoints(lanes, where)))
    ahead = np.array([0, 4, 8, 13, 20, 30, 45, 70])
    for observation, left in ((env.reset()[0], 90), (env.step((1, 30))[0], 60)):
        expected = [*ahead / (ahead + 5), *1 / (ahead + 5), 0.275, 0.475, left / 100]
        np.testing.assert_allclose(observation["route"], expected, atol=1e-6)
        assert observation in env.observation_space
    with pytest.raises(TypeError, match="RouteReward"):
        RouteObservation(Puppet())


def test_an_episode_is_drawn_with_its_ending_and_its_terms(tmp_path):
    run = Run(ROUTES[0], [(0, 0), (6, 0), (10, -4.5)], BRANCH)
    figure = plot_episode(run.env, tmp_path / "why.png")
    assert figure.get_suptitle() == "OFF_ROUTE after 2 steps: progress 20%, return -0.80"
    assert [line.get_ydata()[-1] for line in figure.axes[1].lines] == pytest.approx([0.2, 0, -1, 0, 0])
    assert Image.open(tmp_path / "why.png").width == 1200


class Fickle(Puppet):
    """Takes no options, and starts far from the route on its first `bad` resets."""

    def __init__(self, bad):
        super().__init__()
        self.bad, self.seeds = bad, []

    def reset(self, *, seed=None):
        self.seeds.append(seed)
        self.start = (0, 99 * (len(self.seeds) <= self.bad))
        return super().reset(seed=seed)


def test_an_unusable_reset_is_tried_again_a_few_times():
    env = RouteReward(Fickle(2), Waypoints(ROUTES[0], where))
    with pytest.warns(UserWarning, match="starts off route"):
        assert env.reset(seed=7)[0].tolist() == [0, 0]
    assert (env.unwrapped.seeds, env.step((3, 0))[1]) == ([7, None, None], 0.1)
    with pytest.raises(ValueError, match="starts off route"):
        RouteReward(Fickle(5), Waypoints(ROUTES[0], where)).reset()


@pytest.mark.parametrize("route", [ROUTES[0], lambda _: [ROUTES[0]] * 2])
def test_a_sub_envs_unusable_reset_is_tried_again(route):
    class Lenient(Fickle):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    def wrapped(bad):
        return VectorRouteReward(SyncVectorEnv([lambda: Lenient(0), lambda: Lenient(bad)]), Waypoints(route, positions))

    envs = wrapped(2)
    with pytest.warns(UserWarning, match="env 1: the car starts off route"):
        assert not envs.reset(seed=0)[0].any()
    assert envs.unwrapped.get_attr("seeds") == ([0], [1, None, None])
    np.testing.assert_allclose(envs.step(np.array([(3, 0), (6, 0)]))[1], [0.1, 0.2])
    with pytest.raises(ValueError, match="env 1: the car starts off route"):
        wrapped(5).reset()


@pytest.mark.parametrize("flag", [(False, False), [False, False], np.zeros(2, bool), {"a": False}])
def test_the_flags_of_several_agents_are_pointed_to_the_pure_functions(flag):
    class Team(Puppet):
        def step(self, action):
            return super().step(action)[0], 0.0, flag, False, {}

    for env, source in ((Team(), {}), (Puppet(), {"collided": lambda _: flag})):
        env = RouteReward(env, Waypoints(ROUTES[0], where, **source))
        env.reset()
        with pytest.raises(ValueError, match=r"several agents.*reward\.init"):
            env.step((1, 0))


def test_flags_may_be_keys_of_info_and_a_car_that_is_gone_stays_where_it_was():
    class Vanishing(Puppet):
        def step(self, action):
            *step, _ = super().step(action)
            return *step, {"crash": self.xy[1] > 1, "arrive_dest": self.xy[0] < 0}

    def position(env):
        return None if where(env)[0] < 0 else where(env)

    keys, actions = {"collided": "crash", "arrived": "arrive_dest"}, np.array([[(28, 0), (28, 0)], [(-1, 0), (28, 2)]])
    singles = SyncVectorEnv([lambda: RouteReward(Vanishing(), Waypoints(ROUTES[0], position, **keys))] * 2)
    source = Waypoints(ROUTES[0], lambda envs: [position(env) for env in envs.envs], **keys)
    for envs in (singles, VectorRouteReward(SyncVectorEnv([Vanishing] * 2), source)):
        envs.reset()
        np.testing.assert_allclose(sum(envs.step(action)[1] for action in actions), [2, 28 / 30 - 1])


def test_a_batch_of_routes_gives_each_sub_env_its_own():
    routes = Route.stack([Route.from_points([(0, 0), (x, 0)]) for x in (30, 60, 100)])
    for route in (routes, lambda _: routes):
        envs = VectorRouteReward(puppets(), Waypoints(route, positions))
        envs.reset()
        np.testing.assert_allclose(envs.step(np.array([(6, 0)] * 3))[1], [0.2, 0.1, 0.06])


def test_stable_baselines_logs_the_route_rewards_episodes_from_inside_the_wrapper(tmp_path):
    util = pytest.importorskip("stable_baselines3.common.env_util")
    wrapper = {"wrapper_class": RouteReward, "wrapper_kwargs": {"source": Waypoints(ROUTES[0], where)}}
    envs = util.make_vec_env(lambda: Puppet(ends_at=3), monitor_dir=str(tmp_path), **wrapper)
    envs.reset()
    infos = [envs.step(np.array([(x, 0)]))[3][0] for x in (15, 30, 3, 6, 9)]  # our ending, then the env's
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos if "episode" in info] == [(2, 2), (0.3, 3)]
    envs.close()
    logged = np.loadtxt(tmp_path / "0.monitor.csv", delimiter=",", skiprows=2)
    assert logged[:, :2].tolist() == [[2, 2], [0.3, 3]]
