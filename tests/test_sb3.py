import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, python

sb3 = pytest.importorskip("stable_baselines3")
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402

from routegym.envs.sb3 import RouteDriveVecEnv  # noqa: E402


def test_the_vec_env_equals_sb3s_own_over_single_envs(generated):
    ours = RouteDriveVecEnv(5, generated)
    theirs = make_vec_env(lambda: gym.make("routegym/RouteDrive-v0", scenarios=generated), 5, seed=3)
    ours.seed(3)
    np.testing.assert_allclose(ours.reset(), theirs.reset(), atol=1e-6)
    actions, truncations = np.float32([(1, 0), (0, 0.3), (-1, 0), (0, -0.3), (0, 0)]), set()
    for _ in range(400):
        (*arrays, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        for a, b in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-3)
        for env in np.flatnonzero(arrays[2]):
            info, other = infos[env], expected_infos[env]
            assert info.keys() == other.keys()
            np.testing.assert_allclose(info["terminal_observation"], other["terminal_observation"], atol=1e-3)
            assert [info["episode"][key] for key in "rl"] == pytest.approx(
                [other["episode"][key] for key in "rl"], abs=1e-4
            )
            assert all(info[key] == other[key] for key in ("TimeLimit.truncated", "is_success", "outcome"))
            truncations.add(info["TimeLimit.truncated"])
    assert truncations == {True, False}


def test_ppo_logs_the_endings(generated):
    model = sb3.PPO("MlpPolicy", RouteDriveVecEnv(5, generated), n_steps=256, n_epochs=1, seed=0).learn(1000)
    assert len(model.ep_success_buffer) == len(model.ep_info_buffer) > 3


def test_the_highway_example_trains_and_logs_success(tmp_path):
    printed = python(ROOT / "examples" / "train_highway.py", "--steps", 1, "--episodes", 1, cwd=tmp_path)
    assert [line.split(":")[0] for line in printed.splitlines()[-2:]] == ["trained", "random"]
