"""Jumps, leaps and bad position samples are told from driving, alike in the wrapper, on NumPy and on JAX."""

import jax
import numpy as np
import pytest
from helpers import Run, along, circle

from routegym import Route, reward
from routegym.reward import Outcome

ROAD = Route.from_points([(0, 0), (1000, 0)], width=10)
RING = Route.from_points(circle(20), width=6, laps=3)
CELLS = [(0, 0), (4, 0), (4, 1), (0, 1), (0, 2), (4, 2), (4, 3), (0, 3)]
GRID = Route.from_points(CELLS, width=1)
STEPS = 512


def driven(first, last, step=2):
    return along([(first, 0), (last, 0)], step).tolist()


def hops(radius, degrees):
    angle = np.radians(degrees) * np.arange(12)
    return radius * np.column_stack([np.cos(angle), np.sin(angle)])


WON, FAILED = Outcome.GOAL, Outcome.OFF_ROUTE
DRIVES = {
    "a jump past the goal, aside": (ROAD, [*driven(0, 996), (1020, 20)], FAILED, 0.996),
    "a jump past the goal, far ahead": (ROAD, [*driven(0, 996), (5000, 0)], FAILED, 0.996),
    "a long first step, then a jump": (ROAD, [(0, 0), *driven(200, 300), *driven(900, 1000)], FAILED, 0.398),
    "fast long ago, then a jump": (ROAD, [*driven(0, 200, 50), *driven(202, 400), *driven(480, 1000)], WON, 0.92),
    "a bad sample ahead": (ROAD, [*driven(0, 100), (400, 0), *driven(100, 1000)], WON, 1),
    "a bad sample just ahead": (ROAD, [*driven(0, 100), (120, 0), *driven(104, 1000)], WON, 1),
    "a bad sample behind": (ROAD, [*driven(0, 500), (100, 0), *driven(504, 1000)], WON, 1),
    "a bad sample on the goal": (ROAD, [*driven(0, 100), (1000, 0), *driven(104, 1000)], WON, 1),
    "three bad samples": (ROAD, [*driven(0, 100), (400, 0), (700, 0), (702, 0), *driven(108, 1000)], WON, 1),
    "a respawn, then a bad sample": (
        ROAD,
        [*driven(0, 50), *driven(100, 200), (600, 0), *driven(204, 1000)],
        WON,
        0.95,
    ),
    "jumping half way back": (ROAD, [*driven(0, 100), (400, 0), *driven(250, 1000)], FAILED, 0.698),
    "driving elsewhere instead": (
        ROAD,
        [*driven(0, 100, 5), *driven(400, 900, 5), (100, 0), *driven(600, 1000, 5)],
        FAILED,
        0.695,
    ),
    "waiting, then a jump to the goal": (ROAD, [(0, 0), (0, 0), (1000, 0)], FAILED, 0),
    "waiting on a grid": (GRID, [(0, 0), (0, 0), *along(CELLS, 1).repeat(3, axis=0)], WON, 1),
    "hopping across a ring": (RING, hops(20, 180), FAILED, 0),
    "fast round a ring": (RING, along(circle(20, 3.2), 15), WON, 1),
    "round the inside of a ring": (RING, along(circle(17.1, 3.2), 8), WON, 1),
}


def padded(track):
    return np.array([*track, *[track[-1]] * (STEPS - len(track))], float)


@jax.jit
def scanned(route, xy):
    return jax.lax.scan(lambda memory, xy: reward.step(route, memory, xy), reward.init(route, xy[0]), xy[1:])[1]


@pytest.mark.parametrize(("route", "track", "outcome", "progress"), DRIVES.values(), ids=DRIVES)
def test_only_what_was_driven_is_paid(route, track, outcome, progress):
    total = progress + (1 if outcome == WON else -1)
    run = Run(route, padded(track))
    assert (run.outcome, run.progress, run.total) == (outcome, pytest.approx(progress), pytest.approx(total))
    result = scanned(route, padded(track))
    assert (result.outcome[-1], result.reward.sum()) == (outcome, pytest.approx(total, abs=1e-4))


@pytest.mark.parametrize("radius", [17.1, 20, 22.9])
@pytest.mark.parametrize("degrees", [170, 180])
def test_hops_across_a_ring_do_not_win_from_either_edge(radius, degrees):
    memory = reward.init(RING, hops(radius, degrees)[:1])
    for xy in hops(radius, degrees)[1:]:
        memory, result = reward.step(RING, memory, xy[None])
    assert result.outcome[0] != WON
    assert result.route_progress[0] < 0.8
