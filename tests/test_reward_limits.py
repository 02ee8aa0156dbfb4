"""The reward, its wrappers and the metrics on both sides of their documented limits, on a straight 100 m."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from helpers import Puppet, Run, where

from routegym import Paths, SimulatorState
from routegym.metrics import OffRouteMetric, ProgressionMetric
from routegym.wrappers import Outcome, RouteObservation, RouteReward, VectorRouteReward, Waypoints

ROUTE = [(0, 0), (100, 0)]
PATHS = Paths.from_polylines([ROUTE])


def metres(first, last):
    return [(x, 0) for x in range(first, last + 1)]


def positions(envs):
    return np.array(envs.unwrapped.get_attr("xy"))


def lost_at_40(xy):
    """A state whose position is finite, but marked as not valid, wherever x is 40."""
    return SimulatorState.from_positions(xy, ROUTE, PATHS, valid=xy[..., 0] != 40)


@pytest.mark.parametrize(("skipped", "outcome"), [(9, Outcome.GOAL), (11, Outcome.OFF_ROUTE)])
def test_the_goal_counts_only_if_at_most_a_tenth_of_the_route_was_skipped(skipped, outcome):
    run = Run(ROUTE, [*metres(0, 30), *metres(30 + skipped, 100)])
    assert run.outcome == outcome
    assert run.infos[-2]["route_progress"] == pytest.approx((98 - skipped) / 100)


@pytest.mark.parametrize(("tolerance", "steps"), [(0.5, 100), (None, 99), (7.5, 93)])
def test_the_goal_is_reached_within_its_tolerance(tolerance, steps):
    run = Run(ROUTE, metres(0, 100), goal_tolerance=tolerance)
    assert (run.outcome, len(run.rewards), run.total) == (Outcome.GOAL, steps, pytest.approx(2))


def test_the_off_route_weight_is_charged_for_each_metre_away_and_refunded_on_the_way_back():
    run = Run(ROUTE, [(0, 0), (0, 6), (0, 8), (0, 4)], terminate_off_route=False, off_route_weight=0.5)
    assert run.rewards == pytest.approx([-3, -1, 4])


def test_a_position_that_is_not_valid_leaves_the_car_where_it_was():
    env = RouteReward(Puppet(), lambda env: lost_at_40(where(env)))
    env.reset()
    steps = [env.step(xy)[1:3] for xy in [(20, 0), (40, 0), (40, 30), (25, 0)]]
    assert steps == [(pytest.approx(reward), False) for reward in (0.2, 0, 0, 0.05)]


def test_a_position_that_is_not_valid_leaves_only_that_sub_envs_car_where_it_was():
    envs = VectorRouteReward(SyncVectorEnv([Puppet] * 3), lambda envs: lost_at_40(positions(envs)))
    envs.reset()
    moves = np.array([[(20, 0)] * 3, [(40, 0), (40, 30), (30, 0)], [(35, 0)] * 3])
    np.testing.assert_allclose([envs.step(xy)[1] for xy in moves], [[0.2] * 3, [0, 0, 0.1], [0.15, 0.15, 0.05]])


def test_a_sub_env_that_leaves_the_road_fails_alone():
    source = Waypoints(ROUTE, positions, off_road=lambda envs: positions(envs)[:, 1] > 1)
    envs = VectorRouteReward(SyncVectorEnv([Puppet] * 2), source)
    envs.reset()
    _, rewards, *_, info = envs.step(np.array([(10, 0), (10, 2)]))
    assert info["outcome"].tolist() == [Outcome.RUNNING, Outcome.OFF_ROAD]
    np.testing.assert_allclose(rewards, [0.1, -1])


def test_an_envs_own_entry_with_one_of_the_rewards_names_is_kept_beside_it():
    class Opinionated(Puppet):
        def step(self, action):
            return *super().step(action)[:4], {"outcome": "fine"}

    env = RouteReward(Opinionated(), Waypoints(ROUTE, where))
    env.reset()
    info = env.step((1, 0))[4]
    assert (info["outcome"], info["env_outcome"]) == (Outcome.RUNNING, "fine")


def test_the_route_is_observed_by_the_cars_heading_and_not_by_its_motion():
    env = RouteObservation(RouteReward(Puppet(), Waypoints(ROUTE, where, heading=lambda _: np.pi / 2)))
    env.reset()
    distances = np.array([0, 4, 8, 13, 20, 30, 45, 70])
    to_the_right = [*0 * distances, *-distances / (distances + 5)]
    np.testing.assert_allclose(env.step((10, 0))[0]["route"][:16], to_the_right, atol=1e-6)


def test_the_route_observation_stays_in_its_space_however_far_the_goal_is():
    env = RouteObservation(RouteReward(Puppet(), Waypoints([(0, 0), (900, 0)], where)))
    observation, _ = env.reset()
    assert observation in env.observation_space
    assert observation["route"][-1] == 2


@pytest.mark.parametrize(("gain", "progress"), [(0.08, 1), (0.12, 0.25)])
def test_a_log_counts_as_parked_only_if_it_gains_under_ten_centimetres(gain, progress):
    state = SimulatorState.from_positions((10.03, 0), [(10, 0), (10 + gain, 0)], PATHS)
    assert ProgressionMetric().compute(state).value == pytest.approx(progress)


@pytest.mark.parametrize("limit", ["max_distance", "max_relative_distance"])
def test_an_off_route_limit_may_be_zero(limit):
    paths = Paths.from_polylines([ROUTE], [[(0, 3), (100, 3)]])
    state = SimulatorState.from_positions((50, 2), ROUTE, paths)
    assert OffRouteMetric().compute(state).value == 0
    assert OffRouteMetric(**{limit: 0}).compute(state).value == pytest.approx(2)
