import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, python

sb3 = pytest.importorskip("stable_baselines3")
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.evaluation import evaluate_policy  # noqa: E402
from stable_baselines3.common.monitor import Monitor  # noqa: E402
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize  # noqa: E402

from routegym.envs.sb3 import RouteDriveVecEnv  # noqa: E402


def ours_and_sb3s_own(scenarios, **arguments):
    ours = RouteDriveVecEnv(5, scenarios, **arguments)
    ours.seed(3)
    return ours, make_vec_env(lambda: gym.make("routegym/RouteDrive-v0", scenarios=scenarios, **arguments), 5, seed=3)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 40])
def test_the_vec_env_equals_sb3s_own_over_single_envs(generated, limit):
    ours, theirs = ours_and_sb3s_own(generated, max_episode_steps=limit)
    np.testing.assert_allclose(ours.reset(), theirs.reset(), atol=1e-6)
    actions, truncations = np.float32([(1, 0), (0, 0.3), (-1, 0), (0, -0.3), (0, 0)]), set()
    for _ in range(900):
        (*arrays, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        for a, b in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-3, strict=True)
        assert ours.reset_infos == theirs.reset_infos
        for info, other in zip(infos, expected_infos, strict=True):
            assert info.keys() == other.keys()
            assert info["reward_terms"] == pytest.approx(other["reward_terms"], abs=1e-4)
        for env in np.flatnonzero(arrays[2]):
            info, other = infos[env], expected_infos[env]
            np.testing.assert_allclose(info["terminal_observation"], other["terminal_observation"], atol=1e-3)
            assert [info["episode"][key] for key in "rl"] == pytest.approx(
                [other["episode"][key] for key in "rl"], abs=1e-4
            )
            assert all(info[key] == other[key] for key in ("TimeLimit.truncated", "is_success", "outcome"))
            truncations.add(info["TimeLimit.truncated"])
    assert truncations == {True, False}


@pytest.mark.parametrize(
    "options", [{"scenario": 4}, [{"scenario": i} for i in range(5)], [{}, {"scenario": 9}, {}, {}, {"scenario": 1}]]
)
def test_options_reach_their_own_envs_at_the_next_reset_only(generated, options):
    ours, theirs = ours_and_sb3s_own(generated)
    for envs in (ours, theirs):
        envs.set_options(options)
    for _ in range(2):
        np.testing.assert_allclose(ours.reset(), theirs.reset(), atol=1e-6)
        assert ours.reset_infos == theirs.reset_infos


def test_some_envs_can_be_given_scenarios_from_outside_the_pool(generated):
    envs = RouteDriveVecEnv(5, generated, pool_size=4)
    envs.set_options([{}, {"scenario": 27}, {}, {}, {"scenario": 1}])
    envs.reset()
    assert [scenario.name for scenario in envs.get_attr("scenario", [1, 4])] == [generated[27].name, generated[1].name]


@pytest.mark.parametrize(("options", "message"), [([{}] * 4 + [{"scene": 1}], "'scene'"), ([{}], "each of the 5")])
def test_bad_options_are_named(generated, options, message):
    envs = RouteDriveVecEnv(5, generated)
    envs.set_options(options)
    with pytest.raises(ValueError, match=message):
        envs.reset()


def test_attributes_and_methods_are_each_envs_own(generated):
    def answers(envs):
        envs.reset()
        envs.set_attr("label", "odd", [1, 3])
        envs.set_attr("label", "last", 4)
        ((observation, info),) = envs.env_method("reset", seed=1, indices=2)
        return [
            envs.get_attr("label", [3, 4]),
            [envs.has_attr(name) for name in ("label", "scenario", "action_masks", "num_envs")],
            [envs.get_attr(name) for name in ("observation_space", "action_space", "render_mode")],
            [scenario.name for scenario in envs.env_method("get_wrapper_attr", "scenario")],
            [state.xy.tolist() for state in envs.get_attr("simulator_state", [0, 2])],
            [envs.env_is_wrapped(wrapper, [0, 1]) for wrapper in (Monitor, gym.wrappers.ClipAction)],
            [observation.shape, info, envs.metadata["render_fps"]],
        ]

    ours, theirs = ours_and_sb3s_own(generated, render_mode="rgb_array")
    assert answers(ours) == answers(theirs)
    np.testing.assert_array_equal(ours.render(), theirs.render())


def test_there_are_no_images_without_a_render_mode(generated):
    assert RouteDriveVecEnv(5, generated).get_images() == [None] * 5


def test_sb3s_wrappers_and_evaluation_give_the_same_results_as_on_its_own(generated):
    results = []
    for envs in ours_and_sb3s_own(generated):
        wrapped = VecFrameStack(VecNormalize(envs), 2)
        model = sb3.PPO("MlpPolicy", wrapped, seed=0)
        results.append(evaluate_policy(model, wrapped, 10, return_episode_rewards=True))
    np.testing.assert_allclose(*results, atol=1e-3)


def test_ppo_logs_the_endings(generated):
    model = sb3.PPO("MlpPolicy", RouteDriveVecEnv(5, generated), n_steps=256, n_epochs=1, seed=0).learn(1000)
    assert len(model.ep_success_buffer) == len(model.ep_info_buffer) > 3


@pytest.mark.slow
def test_the_highway_example_trains_and_logs_success(tmp_path):
    printed = python(ROOT / "examples" / "train_highway.py", "--steps", 1, "--episodes", 1, cwd=tmp_path)
    assert [line.split(":")[0] for line in printed.splitlines()[-2:]] == ["trained", "random"]
