"""What a simulator can know of a step that positions do not show, and how it changes the reward's memory."""

import math
from typing import NamedTuple

import numpy as np

from routegym.reward import RewardConfig
from routegym.reward.episode import Memory, first_memory
from routegym.reward.single import SingleRoute
from routegym.route import Route

_LEAST_WAY_M = 1e-3  # keeps a goal ahead of its start


class NewRoute(NamedTuple):
    """A route that replaces the rest of the old one."""

    route: Route
    xy: np.ndarray  # where the car takes it up, in map coordinates


class Amendment(NamedTuple):
    """A simulator's word on one step of one car."""

    new_route: NewRoute | None = None
    jumped: bool | None = None  # `None` leaves it to the step's length
    at_goal: bool = False  # the trip ends here, wherever the goal was taken to be


def carried_over(memory: Memory, route: SingleRoute, xy: tuple[float, float], config: RewardConfig) -> Memory:
    """The memory of a car that takes up `route` at `xy`. That route is worth what was left of the old one."""
    fresh = first_memory(route, *xy, config.limits(route.scale, route.half_width))
    done = memory.progress.frontier
    ways = (max(goal - start, _LEAST_WAY_M) for start, goal in zip(fresh.span.start, fresh.span.goal, strict=True))
    starts = tuple(goal - way / max(1 - done, 1e-9) for goal, way in zip(fresh.span.goal, ways, strict=True))
    progress = memory.progress._replace(cursor=fresh.progress.cursor)
    return fresh._replace(span=fresh.span._replace(start=starts), pace=memory.pace, progress=progress)


def amended(memory: Memory, amendment: Amendment) -> Memory:
    """The memory with which the next step is judged as the simulator says."""
    if amendment.jumped is not None and memory.pace is not None:
        memory = memory._replace(pace=memory.pace._replace(allowed=0.0 if amendment.jumped else math.inf))
    if amendment.at_goal:
        places = zip(memory.span.start, memory.progress.cursor, strict=True)
        goals = tuple(max(cursor, start + _LEAST_WAY_M) for start, cursor in places)
        memory = memory._replace(span=memory.span._replace(goal=goals))
    return memory
