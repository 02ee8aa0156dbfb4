"""Scenarios made in code, on both sides of their documented limits."""

import numpy as np
import pytest

from routegym.scenarios import Lane, Recording, Task, Track, build


def street(*tracks, tasks=()):
    return build(Recording("street", lanes=[Lane([(-50, 0), (200, 0)])], tracks=tracks, tasks=tasks))


def steady(name, steps, speed=10.0, y=0.0):
    """A car that is seen at these steps, and that passes x = 0 at step 0."""
    times = np.asarray(steps) / 10
    return Track(name, times, np.column_stack([speed * times, np.full(len(times), y)]))


@pytest.mark.parametrize(("steps", "limit"), [(40, 70), (120, 170)])
def test_the_time_limit_is_a_quarter_longer_than_the_log_plus_two_seconds(steps, limit):
    assert street(steady("sdc", range(steps)))[0].time_limit == limit


def test_only_a_vehicle_that_moves_five_metres_gives_a_drive():
    scenarios = street(steady("short", range(11), speed=4.8), steady("long", range(11), speed=5.2))
    assert [scenario.name for scenario in scenarios] == ["street/long"]
    assert [source for source, _ in scenarios.skipped] == ["street/short"]


@pytest.mark.parametrize(("gap", "present"), [(14, 1), (16, 0)])
def test_a_road_user_is_absent_only_if_it_goes_unseen_for_over_a_second_and_a_half(gap, present):
    glimpsed = steady("glimpsed", [*range(11), *range(10 + gap, 50)], y=8)
    (scenario,) = street(steady("sdc", range(50)), glimpsed, tasks=[0])
    assert [len(scenario.others(step).xy) for step in (10, 17, 10 + gap)] == [1, present, 1]


def test_a_task_starts_among_the_traffic_of_its_own_time():
    task = Task("late", time=2.0, pose=(0, 0, 0, 10), duration=5.0)
    (scenario,) = street(steady("other", range(80), y=8), tasks=[task])
    np.testing.assert_allclose(scenario.others(0).xy + scenario.origin, [(20, 8)], atol=1e-3)
