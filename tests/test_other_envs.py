"""The reward on the real CarRacing."""

import runpy

import numpy as np
import pytest
from helpers import ROOT

from routegym.wrappers import Outcome


@pytest.fixture
def racing():
    pytest.importorskip("Box2D")
    example = runpy.run_path(ROOT / "examples" / "car_racing.py")
    env = example["make_env"]()
    env.unwrapped._render = lambda mode: np.zeros((96, 96, 3), np.uint8)  # nine tenths of the time, and unused
    return env, example["drive"]


@pytest.mark.parametrize("seed", range(3))
def test_a_lap_of_car_racing_is_paid_evenly(racing, seed):
    env, drive = racing
    (observation, info), progress, track = env.reset(seed=seed), [], []
    while not info["outcome"]:
        observation, *_, info = env.step(drive(env, observation))
        progress.append(info["route_progress"])
        track.append(tuple(env.unwrapped.car.hull.position))
    driven = np.cumsum(np.linalg.norm(np.diff(track, axis=0, prepend=track[:1]), axis=1))
    assert (info["outcome"], progress[-1]) == (Outcome.GOAL, 1)
    np.testing.assert_allclose(progress, driven / driven[-1], atol=0.02)


def test_crossing_the_line_backwards_earns_nothing(racing):
    env, _ = racing
    env.reset(seed=0)
    core = env.unwrapped
    core.car.destroy()
    core.car = type(core.car)(core.world, core.track[0][1] + np.pi, *core.track[0][2:])
    info = {"outcome": Outcome.RUNNING}
    while not info["outcome"]:
        *_, info = env.step(np.array([0, 0.5, 0], np.float32))
    assert (info["outcome"], info["route_progress"]) == (Outcome.OFF_ROUTE, pytest.approx(0, abs=1e-4))
