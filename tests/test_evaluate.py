import gymnasium as gym
import jax
import numpy as np
import pytest
from scipy.stats import binomtest

import routegym
from routegym.envs import Rate
from routegym.scenarios import load, write_pack


def creep(observation):
    return observation[..., [12, 14]] * np.float32([0, 3])


def test_each_scenario_is_driven_once_as_the_single_env_drives_it(generated, tmp_path):
    env, expected = gym.make("routegym/RouteDrive-v0", scenarios=generated), []
    for i, scenario in enumerate(generated):
        (observation, info), rewards, contact = env.reset(options={"scenario": i}), [], False
        while not info["outcome"]:
            observation, reward, *_, info = env.step(creep(observation))
            rewards.append(reward)
            contact |= info["contact"]
        close = (pytest.approx(value, abs=1e-4) for value in (sum(rewards), info["route_progress"]))
        expected.append((scenario.name, len(rewards), *close, info["outcome"], contact))
    write_pack(generated, tmp_path / "a.pack")
    assert [episode[:6] for episode in routegym.evaluate(creep, generated, batch_size=5).episodes] == expected
    result = routegym.evaluate(jax.jit(creep), load(tmp_path / "a.pack"), batch_size=5)
    assert [episode[:6] for episode in result.episodes] == expected
    assert sum(rate.value for rate in result.rates.values()) == pytest.approx(1)


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (3, 10), (10, 10), (480, 500)])
def test_rates_carry_wilsons_interval(hits, count):
    assert Rate.of(hits, count) == pytest.approx((hits / count, *binomtest(hits, count).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("policy", "message"), [("best", "policy must be"), (lambda o: o[0, :2], r"shape \(5, 2\)")])
def test_a_bad_policy_is_named(generated, policy, message):
    with pytest.raises(ValueError, match=message):
        routegym.evaluate(policy, generated, batch_size=5)
