import dataclasses
import json

import gymnasium as gym
import jax
import numpy as np
import pytest
from scipy.stats import binomtest

import routegym
from routegym.envs import Rate, follow
from routegym.reward import Outcome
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


class Remembers:
    """Steers by the route, and brakes for a while at a step that only its memory can tell."""

    def __init__(self):
        self.steps, self.begun = np.full(5, -1000), 0

    def reset(self, mask):
        self.steps[mask] = 0
        self.begun += mask.sum()

    def __call__(self, observation):
        self.steps += 1
        return creep(observation) - np.outer((self.steps > 20) & (self.steps <= 30), (0.5, 0))


@pytest.mark.parametrize("style", ["reset", "episode_start"])
def test_a_policy_with_memory_is_told_once_of_each_episode_and_trajectories_show_what_it_did(generated, style):
    memory = Remembers()

    def function(observation, episode_start):
        memory.reset(episode_start)
        return memory(observation)

    result = routegym.evaluate(memory if style == "reset" else function, generated, batch_size=5, record="all")
    assert memory.begun == len(generated)
    for index, (trajectory, episode) in enumerate(zip(result.trajectories, result.episodes, strict=True)):
        assert (trajectory.episode, trajectory.scenario, len(trajectory.xy)) == (
            index,
            episode.scenario,
            episode.steps + 1,
        )
        assert np.flatnonzero(trajectory.action[:, 0]).tolist() == list(range(21, min(episode.steps, 30) + 1))


def test_a_reset_that_takes_no_mask_is_left_alone_with_a_warning(generated):
    class Seeded:
        __call__ = staticmethod(creep)

        def reset(self, seed=None):
            raise AssertionError

    with pytest.warns(UserWarning, match=r"reset\(mask\)"):
        routegym.evaluate(Seeded(), generated, batch_size=5)


@pytest.mark.slow
def test_a_saved_trajectory_is_what_the_single_env_drives_with_its_actions(generated, tmp_path):
    def dawdle(observation):  # for episodes of many hundred steps
        return creep(observation) + np.outer(0.1 - observation[:, 0], (5, 0))

    slow = [dataclasses.replace(scenario, time_limit=700) for scenario in generated]
    routegym.evaluate(dawdle, slow, batch_size=5, record="all").save_trajectories(tmp_path / "a.npz")
    saved = dict(np.load(tmp_path / "a.npz", allow_pickle=False))
    index = int(np.diff(saved["offsets"]).argmax())
    rows = slice(*saved["offsets"][index : index + 2])
    assert rows.stop - rows.start > 600
    env = gym.make("routegym/RouteDrive-v0", scenarios=generated).unwrapped
    env.reset(options={"scenario": index})
    assert saved["scenario"][index] == env.scenario.name
    for action, xy, reward in zip(*(saved[name][rows][1:100] for name in ("action", "xy", "reward")), strict=True):
        assert env.step(action)[1] == pytest.approx(reward, abs=1e-5)
        np.testing.assert_allclose(env.simulator_state.map_xy, xy, atol=1e-3)
    assert np.linalg.norm(np.diff(saved["xy"][rows][100:], axis=0), axis=1) == pytest.approx(0.2, abs=0.02)


def test_the_failed_episodes_are_kept_and_drawn_as_they_were_scored(generated, tmp_path):
    named = [dataclasses.replace(scenario, name="../a\n/b") for scenario in generated]

    def first_one_swerves(observation):
        return np.vstack([(1, 1), follow(observation[1:])])

    folder = tmp_path / "new" / "folder"
    result = routegym.evaluate(first_one_swerves, named, batch_size=5, record="failed", failures=folder)
    failed = {i: episode for i, episode in enumerate(result.episodes) if episode.outcome != Outcome.GOAL}
    assert 0 < len(failed) < len(named)
    assert {t.episode: len(t.xy) - 1 for t in result.trajectories} == {i: e.steps for i, e in failed.items()}
    files = sorted(str(path.relative_to(folder)) for path in tmp_path.rglob("*.png"))
    assert files == [f"{i:05}-_a_b-{episode.outcome.name.lower()}.png" for i, episode in failed.items()]


def test_the_table_and_the_json_hold_the_same_figures(generated):
    result = routegym.evaluate(creep, generated, batch_size=5)
    report = json.loads(result.to_json(), parse_constant=pytest.fail)
    scores = [episode["driving_score"] for episode in report["episodes"]]
    assert type(result.driving_score) is float
    assert report["overall"]["driving_score"]["value"] == pytest.approx(np.mean(scores), abs=1e-6)
    assert result.driving_score == pytest.approx(np.mean(scores), abs=1e-6)
    assert all(low <= value <= high for value, low, high in result.overall.values())
    lines = result.table().splitlines()
    assert [float(line.split()[5]) for line in lines[1:29]] == pytest.approx(scores, abs=1e-3)
    assert lines[30:] == result.table(episodes=False).splitlines()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"record": "some"}, "record must be"), ({"record": -1}, "record must be"), ({"failures": True}, "failures must")],
)
def test_a_bad_argument_is_named(generated, arguments, message):
    with pytest.raises(ValueError, match=message):
        routegym.evaluate(creep, generated, **arguments)
