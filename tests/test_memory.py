"""Memory does not grow with an episode's length, or with the number of envs that have been made."""

import collections
import dataclasses
import gc
import pickle
import threading
import weakref

import gymnasium as gym
import numpy as np
import pytest
from helpers import car, lane, scene
from PIL import ImageColor

from routegym import checks
from routegym.envs import Simulator, colours, drawing
from routegym.envs.engine import compiled, cpu
from routegym.envs.moment import Moment
from routegym.scenarios import generate
from routegym.wrappers import plot_episode
from routegym.wrappers.trace import MAX_ENTRIES, Trace

ENV_ID = "routegym/RouteDrive-v0"


@pytest.fixture(scope="module")
def road():
    (scenario,) = scene([lane((0, 0), (200, 0))], car([(10 + i, 0) for i in range(150)]))
    return dataclasses.replace(scenario, time_limit=10**6)


@pytest.fixture
def start(road):
    env = gym.make(ENV_ID, scenarios=road)
    env.reset()
    return env.unwrapped.simulator_state


def traced(start, track):
    """The trace of a drive through `track` with random rewards and off-route distances, and all of its steps."""
    steps = np.column_stack([start.xy + track, np.random.default_rng(0).exponential(size=(len(track), 8))])
    trace = Trace(start)
    for step in steps.tolist():
        trace.add(tuple(step))
    return trace, steps


def test_a_long_trace_is_short_and_keeps_its_totals_and_peaks(start):
    trace, steps = traced(start, np.random.default_rng(1).normal(size=(100_000, 2)).cumsum(axis=0))
    kept, ends = np.array(trace.steps), trace.timesteps[1:] - 1
    assert len(kept) <= MAX_ENTRIES
    assert ends[-1] == len(steps) - 1
    assert np.diff(ends).max() < len(steps) / 250
    np.testing.assert_array_equal(kept[:, :4], steps[ends, :4])
    np.testing.assert_allclose(kept[:, 5:].cumsum(axis=0), steps[:, 5:].cumsum(axis=0)[ends])
    assert kept[:, 4].tolist() == [part.max() for part in np.split(steps[:, 4], ends[:-1] + 1)]


def test_a_long_wait_does_not_crowd_out_the_drive_before_it(start):
    angle = np.minimum(np.arange(1, 200_001), 300) / 50
    trace, steps = traced(start, 20 * np.column_stack([np.sin(angle), 1 - np.cos(angle)]))
    np.testing.assert_array_equal(trace.track[1:300], steps[:299, :2])
    assert not len(trace.gaps)


class Traced(gym.Env):
    def __init__(self, trace):
        self.trace = trace


def test_pictures_of_many_laps_show_the_circuit_and_no_short_cuts(road, start):
    angle = np.arange(1, 100_001) / 20
    trace, _ = traced(start, 20 * np.column_stack([np.sin(angle), 1 - np.cos(angle)]))
    centre = start.xy + np.array([0, 20])

    (driven,) = (line for line in plot_episode(Traced(trace)).axes[0].lines if line.get_label() == "driven")
    points = driven.get_xydata() - start.origin - centre
    assert np.nanmin(np.linalg.norm((points[1:] + points[:-1]) / 2, axis=1)) > 16
    assert np.histogram(np.arctan2(*points[np.isfinite(points[:, 0])].T), 36)[0].min() > 10

    moment = Moment(int(trace.timesteps[-1]), trace.track, 0.0, 0.0, 0.0, 0, tuple(trace.gaps.tolist()))
    is_track = (np.asarray(drawing.frame(road, moment)) == ImageColor.getrgb(colours.TRACK)).all(axis=-1)
    rows, columns = np.nonzero(is_track)
    points = trace.track[-1] - centre + np.column_stack([columns - 320, 208 - rows]) / 6
    assert moment.timestep == 100_000
    assert len(points) > 200
    assert np.linalg.norm(points, axis=1).min() > 16


def test_an_env_stays_the_same_size_through_a_long_episode_and_draws_all_of_it(road):
    env = gym.make(ENV_ID, scenarios=road)
    env.reset()
    total, sizes = 0.0, []
    for _ in range(5):
        for _ in range(MAX_ENTRIES):
            _, reward, _, _, info = env.step(np.float32([-0.1, 0]))
            total += reward
        sizes.append(len(pickle.dumps(env)))
    assert sizes[-1] < 1.2 * sizes[0]
    title = f"RUNNING after {5 * MAX_ENTRIES} steps: progress {info['route_progress']:.0%}, return {total:+.2f}"
    assert plot_episode(env).get_suptitle() == title


def use_env(scenario, goal_bonus):
    envs = gym.make_vec(ENV_ID, 200, scenarios=scenario, goal_bonus=goal_bonus)
    envs.reset()
    return envs


def use_simulator(scenario, goal_bonus):
    simulator = Simulator([scenario], goal_bonus=goal_bonus)
    simulator.reset(0)
    return simulator


@pytest.mark.parametrize("use", [use_env, use_simulator])
@pytest.mark.slow
def test_compiled_steps_are_shared_while_in_use_and_then_let_go(road, use, monkeypatch):
    def programs():
        gc.collect()
        clients = {cpu.device().client, Simulator([road]).drawn.device.client}
        return sum(len(client.live_executables()) for client in clients)

    monkeypatch.setattr(compiled, "_latest", collections.deque(maxlen=1))
    held = use(road, 11)
    use(road, 12)
    before = programs()
    use(road, 13)
    assert programs() == before
    assert sum(thread.name.startswith("routegym") for thread in threading.enumerate()) <= checks.cores()
    again = use(road, 11)
    assert programs() == before - 1  # nothing was compiled, and the step for 13 has gone
    assert again is not held


def test_a_used_simulator_can_be_pickled(road):
    simulator = use_simulator(road, 11)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(simulator)).reset(0)[1], simulator.reset(0)[1])


def test_scenarios_go_with_their_env():
    env = gym.make(ENV_ID, scenarios=generate(1))
    env.reset()
    assert env.unwrapped.simulator_state.sdc_paths.on_route.any()
    scene = weakref.ref(env.unwrapped.scenario.scene)
    del env
    gc.collect()
    assert scene() is None
