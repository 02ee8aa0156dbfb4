"""The targets for reacting traffic hold on generated scenarios, and the benchmark's judges see a fault."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT

from routegym.envs import Pose
from routegym.scenarios import Lane, Recording, Track, build, generate
from routegym.scenarios.delays import Delays


@pytest.fixture(scope="module")
def bench():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "traffic.py"))


@pytest.mark.slow
def test_the_targets_hold_on_generated_scenarios(bench):
    shares = {name: share.of(slice(None)) for name, share in bench.measure(generate(56, seed=2)).items()}
    found = {name: cases / out_of for name, (cases, out_of) in shares.items()}
    assert found["on their logs"] >= 0.99
    assert found["log's goals"] >= found["log's goals, replay"]
    assert found["hit from behind"] < 0.02 < found["hit from behind, replay"]
    assert found["queue drives on"] == 1
    assert found["overlaps"] == found["locks"] == found["goals after contact"] == 0
    assert max(found["blind goals"], found["hanging back"]) <= 0.5


def held_still(bench, *cars):
    """Six seconds for which the SDC stands at x = 0. Each car has an x, a speed, and the step at which it stops."""
    times = np.arange(200) / 10
    tracks = [
        Track("car", times, np.column_stack([x + speed * times, 0 * times])) for x, speed, _ in ((0, 5, 0), *cars)
    ]
    (scenario,) = build(Recording("held", lanes=[Lane([(-100, 0), (400, 0)])], tracks=tracks, tasks=[0]))
    steps = np.arange(60.0)[:, None]
    lag = np.maximum(steps - [stops_at for *_, stops_at in cars], 0)
    delays = Delays(user=0 * lag + scenario.others(0).id, lag=lag, pace=0 * lag)
    pose = Pose(*np.tile([*-scenario.origin, 0, 0], (len(steps), 1)).T)
    return scenario, bench.Drive(pose, np.zeros(len(steps)), np.zeros(len(steps), bool), delays)


def test_a_queue_is_no_lock_but_two_cars_that_wait_for_each_other_are(bench):
    assert not bench.has_lock(*held_still(bench, (-7, 5, 0), (-14, 5, 0)))
    assert bench.has_lock(*held_still(bench, (40, 5, 0), (47, -5, 0)))


def test_an_overlap_counts_unless_the_logs_have_it_too(bench):
    assert not bench.has_new_overlap(*held_still(bench, (-7, 5, 0), (-14, 5, 0)))
    assert bench.has_new_overlap(*held_still(bench, (-7, 5, 0), (-14, 5, 8)))  # 4 m on, 3 m behind the first
    assert not bench.has_new_overlap(*held_still(bench, (-7, 5, 0), (-10, 5, 0)))
