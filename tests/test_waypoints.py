"""`Waypoints` names the mistakes in its arguments that would otherwise pass in silence."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import Puppet, where

from routegym.wrappers import Outcome, RouteReward, VectorRouteReward, Waypoints

STRAIGHT = [(0, 0), (100, 0)]


class Crashing(Puppet):
    """Sets its key only once it is true, on the second step."""

    def step(self, action):
        *step, info = super().step(action)
        return *step, info | ({"crashed": True} if self.steps == 2 else {})


def one(position=where, **flags):
    return RouteReward(Crashing(), Waypoints(STRAIGHT, position, **flags))


def several(position=where, **flags):
    source = Waypoints(STRAIGHT, lambda envs: [position(env) for env in envs.unwrapped.envs], **flags)
    return VectorRouteReward(gym.vector.SyncVectorEnv([Crashing] * 2), source)


def outcome_of_a_step(env):
    return np.ravel(env.step(np.ones(env.action_space.shape))[4]["outcome"])[0]


both_wrappers = pytest.mark.parametrize("wrapped", [one, several])


@both_wrappers
@pytest.mark.parametrize("flag", ["collided", "off_road", "arrived"])
def test_a_misspelt_key_is_named(wrapped, flag):
    env = wrapped(**{flag: "crashd"})
    env.reset()
    with pytest.warns(UserWarning, match=f"{flag}='crashd' is not a key"):
        outcome_of_a_step(env)
    with pytest.raises(ValueError, match="did you mean 'crashed'"):
        outcome_of_a_step(env)


@both_wrappers
def test_a_key_that_is_set_only_when_true_works_after_one_warning(wrapped):
    env = wrapped(collided="crashed")
    env.reset()
    with pytest.warns(UserWarning, match="false until the env sets it") as warned:
        outcomes = [outcome_of_a_step(env) for _ in range(2)]
    assert (outcomes, len(warned)) == ([Outcome.RUNNING, Outcome.COLLISION], 1)


@both_wrappers
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_key_that_is_there_gives_no_warning(wrapped):
    env = wrapped(off_road="own")
    env.reset()
    assert outcome_of_a_step(env) == Outcome.OFF_ROAD


@both_wrappers
def test_text_is_no_flag(wrapped):
    env = wrapped(arrived=lambda env: "False")
    env.reset()
    with pytest.raises(ValueError, match=r"arrived must be .* not text"):
        outcome_of_a_step(env)


@both_wrappers
def test_a_car_that_is_not_there_at_reset_is_named(wrapped):
    with pytest.raises(ValueError, match="no position at reset"):
        wrapped(position=lambda env: None).reset()
