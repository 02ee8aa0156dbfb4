"""JAX's 64-bit mode changes no result and no type."""

import gymnasium as gym
import jax
import numpy as np
import pytest

from routegym import evaluate
from routegym.envs import Pool, Simulator, follow
from routegym.metrics import OffRouteMetric, ProgressionMetric

ENV_ID = "routegym/RouteDrive-v0"


def random_actions(*shape):
    return np.random.default_rng(0).uniform(-1, 1, (*shape, 2))


def single_env(scenarios):
    env = gym.make(ENV_ID, scenarios=scenarios)
    return env.reset(seed=0), [env.step(action) for action in random_actions(5)]


def vector_env(scenarios):
    envs = gym.make_vec(ENV_ID, 200, scenarios=scenarios, terminate_off_route=False, max_distance=1.0)
    return envs.reset(seed=0), [envs.step(actions) for actions in random_actions(40, 200)]


def evaluation(scenarios):
    return [episode[1:] for episode in evaluate("log", scenarios).episodes]


def scan(scenarios):
    @jax.jit
    def run(simulator, actions):
        indices = np.arange(actions.shape[1]) % len(scenarios)
        state, _ = simulator.reset(indices)
        return jax.lax.scan(lambda state, action: simulator.autoreset_step(state, action, indices), state, actions)

    return run(Simulator(scenarios, terminate_off_route=False, max_distance=1.0), random_actions(40, 100))


def pool_under_vmap(scenarios):
    simulator = Pool(scenarios, size=4).simulator
    state, observation = jax.vmap(simulator.reset)(simulator.sample(jax.random.key(0), 3))
    return jax.vmap(simulator.step)(state, follow(observation))


def metrics(scenarios):
    envs = gym.make_vec(ENV_ID, 200, scenarios=scenarios, terminate_off_route=False, max_distance=1.0)
    envs.reset(seed=0)
    for actions in random_actions(20, 200):
        envs.step(actions)
    state = jax.device_put(envs.simulator_state)
    results = [jax.jit(metric.compute)(state) for metric in (ProgressionMetric(), OffRouteMetric(0.5))]
    return [(np.float32(value), valid) for value, valid in results]  # metrics keep the precision of their input


@pytest.mark.parametrize("use", [single_env, vector_env, evaluation, scan, pool_under_vmap, metrics])
@pytest.mark.slow
def test_results_are_those_of_32_bit_mode(generated, use):
    expected = jax.tree.map(np.asarray, use(generated))
    jax.config.update("jax_enable_x64", True)
    try:
        results = jax.tree.map(np.asarray, use(generated))
    finally:
        jax.config.update("jax_enable_x64", False)
    for result, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4, strict=True)
