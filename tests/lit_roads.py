"""Straight roads with limits and lights, and drivers for them. A car's x is its arc length, so results can be worked out."""

import numpy as np

from routegym.scenarios import Lane, Light, Recording, Task, build

RED = [(np.inf, "red")]
HALF_CAR_M = 2.25
LANE_M = 3.5


def road(lights=(), limits=(np.nan,), start=20.0, speed=10.0, goal=200.0, seconds=40.0, more_lanes=()):
    """Lanes along x at y = 0, 3.5 and so on, one for each limit, and an oncoming one at y = -3.5."""
    x = np.array([0.0, goal + 50])
    lanes = [Lane(np.column_stack([x, [i * LANE_M] * 2]), speed_limit=limit) for i, limit in enumerate(limits)]
    lanes += [Lane(np.column_stack([x[::-1], [-LANE_M] * 2])), *more_lanes]
    top = len(limits) * LANE_M
    area = np.array([[goal - 2, -2], [goal + 2, -2], [goal + 2, top], [goal - 2, top]])
    task = Task("drive", 0.0, [start, 0, 0, speed], seconds, [area])
    (scenario,) = build(Recording("road", lanes=lanes, tasks=[task], lights=lights))
    return scenario


def light(x, cycle=RED, lane=0, **more):
    return Light(lane, (x, lane * LANE_M), cycle, **more)
