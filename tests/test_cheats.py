"""A seeded search for cheats on random routes from 2 m to 10 km, under default settings."""

import numpy as np
import pytest
from helpers import along, length

from routegym import Route, reward
from routegym.reward import Outcome, RewardConfig
from routegym.trees import mapped

KINDS = "bends", "corners", "rows", "spiral", "blob", "oval", "polygon"
CLOSED = KINDS[-3:]


def random_route(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    angle = np.linspace(0, 2 * np.pi, 240)
    if kind == "bends":
        heading = sum(rng.normal(0, 1.2 / k) * np.sin(k * angle / 2 + rng.uniform(0, 7)) for k in range(1, 7))
        points = np.exp(1j * heading).cumsum()
    elif kind == "corners":
        count = rng.integers(2, 7)
        points = np.append(0, (rng.uniform(1, 3, count) * np.exp(1j * rng.uniform(-2.2, 2.2, count).cumsum())).cumsum())
    elif kind == "rows":
        corner = np.arange(2 * rng.integers(2, 6))
        points = (corner + 1) // 2 % 2 + 1j * rng.uniform(0.04, 0.4) * (corner // 2)
    elif kind == "spiral":
        points = (1 + rng.uniform(0.05, 0.5) * angle) * np.exp(1j * rng.uniform(1.2, 3) * angle)
    elif kind == "blob":
        radius = 1 + sum(rng.uniform(0, 0.5 / k) * np.cos(k * angle + rng.uniform(0, 7)) for k in range(2, 6))
        points = radius * np.exp(1j * angle)
    elif kind == "oval":
        turned = angle + rng.choice([0, rng.uniform(0, 7)])
        points = np.cos(turned) + 1j * np.exp(rng.uniform(-3, 0)) * np.sin(turned)
    else:
        count = rng.integers(3, 7)
        points = np.exp(2j * np.pi * (np.arange(count) + rng.uniform(0, 0.5, count)) / count)[[*range(count), 0]]
    points = np.column_stack([points.real, points.imag])
    metres = (2, 10_000)[seed % 2] if seed < 2 * len(KINDS) else np.exp(rng.uniform(np.log(2), np.log(10_000)))
    return points * metres / length(points), kind in CLOSED


def drive(route, tracks):
    """The last result of cars that visit `tracks` (steps, cars, 2)."""
    memory = reward.init(route, tracks[0])
    for xy in tracks[1:]:
        memory, result = reward.step(route, memory, xy)
        if result.terminated.all():
            break
    return result


def shortest_way_to_the_goal(route, start, step, steps, rng, headings=16):
    """A beam search. At each distance to the side of the route, it keeps the two cars that have been paid most."""
    band = min(RewardConfig().limits(route.scale, route.half_width).max_distance / 6, step / 2)
    memory, xy = reward.init(route, start[None]), start[None]
    for taken in range(1, steps + 1):
        parent = np.arange(len(xy)).repeat(headings)
        heading = 2 * np.pi * (np.arange(len(parent)) + rng.random(len(parent))) / headings
        xy = xy[parent] + step * np.column_stack([np.cos(heading), np.sin(heading)])
        memory, result = reward.step(route, mapped(lambda field, parent=parent: field[parent], memory), xy)
        if (result.outcome == Outcome.GOAL).any():
            return taken * step
        side = np.round(result.location.left[:, 0] / band)
        order = np.lexsort((-result.route_progress, side))
        order = order[~result.terminated[order]]
        kept = order[np.arange(len(order)) - side[order].searchsorted(side[order]) < 2]
        if not len(kept):
            break
        memory, xy = mapped(lambda field, kept=kept: field[kept], memory), xy[kept]
    return np.inf


@pytest.mark.parametrize("seed", range(28))
def test_honest_driving_reaches_the_goal_and_driving_backwards_earns_next_to_nothing(seed):
    (points, closed), rng = random_route(seed), np.random.default_rng(seed)
    route, line = Route.from_points(points), along(points, length(points) / 150)[:150]
    assert route.closed == closed
    if closed:
        steps = rng.integers(150, size=6) * [0, 1, 1, 1, 1, 1] + np.arange(153)[:, None]
        forwards, backwards = line[steps % 150], line[(2 * steps[0] - steps) % 150]
    else:
        forwards = np.concatenate([line, points[-1:]])[:, None].repeat(6, axis=1)
        backwards = 2 * line[0] - forwards
    wobble = np.sin(np.arange(len(forwards))[:, None, None] / 9 + rng.uniform(0, 7, (6, 2)))
    result = drive(route, np.concatenate([forwards + wobble * route.scale, forwards[-1:]]))
    assert (result.outcome == Outcome.GOAL).all()
    assert (result.route_progress == 1).all()
    assert drive(route, backwards).route_progress.max() < 0.05


@pytest.mark.parametrize("seed", range(28))
def test_no_drive_under_four_fifths_of_the_length_reaches_the_goal(seed):
    (points, _), rng = random_route(seed), np.random.default_rng(seed)
    route, whole = Route.from_points(points), length(points)
    # With short steps the limit alone sees to it, so a car that keeps within it is never refused the goal.
    assert shortest_way_to_the_goal(route._replace(least_share=0.0), points[0], whole / 80, 66, rng) > 0.8 * whole
    for count in (2, 3, 4, 6, 9, 14):  # leaps from one point of the route to another
        leaps = along(points, whole / count)
        if length(leaps) < 0.8 * whole:
            assert drive(route, leaps[:, None]).outcome != Outcome.GOAL


def test_the_search_finds_the_cheat_that_a_fixed_limit_allows():
    points = np.array([(0, 0), (10, 0), (10, 10)], float)
    wide = Route.from_points(points, width=10)
    assert shortest_way_to_the_goal(wide, points[0], 0.2, 100, np.random.default_rng(0)) < 0.8 * 20
