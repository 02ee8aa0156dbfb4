"""TorchRL drives the envs as it does Gymnasium's own."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import python

pytest.importorskip("torchrl")
import torch
from torchrl.envs import GymEnv, GymWrapper, check_env_specs

BARE, PAID = "routegym/Drive-v0", "routegym/RouteDrive-v0"
SWERVE = np.float32([0.5, 0.4])


def swerve(tensordict):
    return tensordict.set("action", torch.tensor(SWERVE).expand(*tensordict.batch_size, 2).clone())


def assert_rollout_is_that_of_plain_envs(env, name, scenarios):
    """Each episode in a rollout is what the same actions give in its scenario, in an env without TorchRL."""
    plain = gym.make(name, scenarios=scenarios)
    starts = np.array([plain.reset(options={"scenario": i})[0] for i in range(len(scenarios))])
    env.set_seed(0)
    for steps in env.rollout(60, swerve, break_when_any_done=False).reshape(-1, 60):
        done = True
        for step in steps:
            if done:
                errors = abs(starts - step["observation"].numpy()).max(axis=1)
                assert errors.min() < 1e-4
                plain.reset(options={"scenario": int(errors.argmin())})
            observation, reward, terminated, truncated, _ = plain.step(SWERVE)
            after, done = step["next"], terminated or truncated
            np.testing.assert_allclose(after["observation"], observation, atol=1e-3)
            assert after["reward"].item() == pytest.approx(reward, abs=1e-3)
            assert (after["terminated"].item(), after["truncated"].item()) == (terminated, truncated)
        assert steps["next", "done"].any()


@pytest.mark.parametrize("name", [BARE, PAID])
def test_a_single_env_is_made_or_wrapped(generated, name):
    for env in (GymEnv(name, scenarios=generated), GymWrapper(gym.make(name, scenarios=generated))):
        check_env_specs(env)
        assert_rollout_is_that_of_plain_envs(env, name, generated)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
@pytest.mark.parametrize("name", [BARE, PAID])
def test_a_vector_env_is_wrapped_in_each_mode_that_torchrl_supports(generated, name, mode):
    envs = gym.make_vec(name, 5, scenarios=generated, autoreset_mode=mode)
    assert_rollout_is_that_of_plain_envs(GymWrapper(envs), name, generated)


def test_the_terms_of_each_reward_arrive_with_it(generated):
    env = GymWrapper(gym.make_vec(PAID, 5, scenarios=generated, autoreset_mode="SameStep"))
    env.set_seed(0)
    after = env.rollout(60, swerve, break_when_any_done=False)["next"]
    assert after["done"].any()
    np.testing.assert_allclose(after["reward_terms"].sum(-1, keepdim=True), after["reward"], atol=1e-6)


@pytest.mark.parametrize(("name", "mode"), [(BARE, "SameStep"), (BARE, "Disabled"), (PAID, "Disabled")])
def test_gymnasiums_own_vector_env_is_wrapped(generated, name, mode):
    envs = gym.make_vec(name, 5, "sync", {"autoreset_mode": mode}, scenarios=generated)
    assert_rollout_is_that_of_plain_envs(GymWrapper(envs), name, generated)


def test_frames_are_skipped_and_drawn(generated):
    env = GymEnv(PAID, scenarios=generated, frame_skip=3, from_pixels=True, pixels_only=False)
    env.set_seed(0)
    steps = env.rollout(2, swerve)
    assert steps["pixels"].shape == (2, 416, 640, 3)
    assert env.unwrapped.simulator_state.timestep == 6


@pytest.mark.slow
def test_gym_env_runs_several_envs_in_processes():
    code = """
import routegym
from torchrl.envs import GymEnv

scenarios = routegym.scenarios.generate(3)
env = GymEnv("routegym:routegym/Drive-v0", num_envs=2, scenarios=scenarios, max_episode_steps=5)
steps = env.rollout(12, break_when_any_done=False)
env.close()
print(*steps["observation"].shape, steps["next", "truncated"][:, 4].all().item())"""
    assert python("-c", code).split()[-4:] == ["2", "12", "87", "True"]
