"""Straight roads with limits and lights. A car's x is its arc length, so results can be worked out."""

import dataclasses

import numpy as np

from routegym.scenarios import Lane, Light, Recording, Task, build

RED = [(42, "red"), (np.inf, "green")]  # for longer than an episode
HALF_CAR_M = 2.25
LANE_M = 3.5


def road(lights=(), limits=(np.nan,), start=20.0, speed=10.0, goal=200.0, seconds=40.0, more_lanes=(), change=None):
    """Lanes along x at y = 0, 3.5 and so on, one for each limit, and an oncoming one at y = -3.5.

    `change` is an x and the first lane's limit from there on.
    """
    x = np.array([0.0, goal + 50])
    lanes = [Lane(np.column_stack([x, [i * LANE_M] * 2]), speed_limit=limit) for i, limit in enumerate(limits)]
    lanes += [Lane(np.column_stack([x[::-1], [-LANE_M] * 2])), *more_lanes]
    if change is not None:
        at, limit = change
        lanes[0] = Lane([(0, 0), (at, 0)], successors=[len(lanes)], speed_limit=limits[0])
        lanes.append(Lane([(at, 0), (x[1], 0)], speed_limit=limit))
    top = len(limits) * LANE_M
    area = np.array([[goal - 2, -2], [goal + 2, -2], [goal + 2, top], [goal - 2, top]])
    task = Task("drive", 0.0, [start, 0, 0, speed], seconds, [area])
    (scenario,) = build(Recording("road", lanes=lanes, tasks=[task], lights=lights))
    # The made-up log waits for the lights, and would otherwise stretch the time limit.
    return dataclasses.replace(scenario, time_limit=round(seconds * 10))


def light(x, cycle=RED, lane=0, **more):
    return Light(lane, (x, lane * LANE_M), cycle, **more)
