"""The built-in source for highway-env: the state at each step, and where each episode's goal is."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from routegym import checks
from routegym.geometry import interpolate
from routegym.span import passes
from routegym.state import SimulatorState
from routegym.wrappers.sources import highway_reach as reach
from routegym.wrappers.sources.highway_roads import Itinerary, Layout, Road, is_a, itinerary, layout

_SLACK = 0.9  # the share of a lawful driver's distance that is asked for; bends and lane changes cost the rest
_EXIT_SLACK = 0.95  # an exit is the task, so it is asked for with less to spare
_GIVE_WAY_SHARE = 0.5  # of the distance, left after waiting for traffic at a junction
_LEAST_SHARE = 0.25  # of the distance on an empty road: a car that stands at reset does not stand for ever
_INTERSECTION_EXIT_M = 24.0  # the env ends itself at 25
_MERGE_END_M = 370.0  # the x at which the env ends itself
_CRACK_M = 0.2  # the racetrack's lanes do not quite touch
_LAP_SHARE = 0.9  # of its pieces' lengths, which overlap: no lap is shorter
_LOG_SPACING_M = 4.0


class _Course(NamedTuple):
    """The on-route path that the car starts on, and the arc lengths of places on it."""

    line: np.ndarray  # rows of x, y and arc length, in map coordinates
    starts: np.ndarray  # the car's start, once for each lap
    exit: float | None  # where the right exit has parted from the wrong ones, if there are any
    end: float  # where the route ends, or the env ends itself


class _Episode(NamedTuple):
    """What is read once, at reset."""

    start: SimulatorState
    goal_roads: frozenset[Road]  # those on which the goal counts
    follows_lanes: bool


def is_highway_env(env: gym.Env) -> bool:
    return is_a(env.unwrapped, "common.abstract", "AbstractEnv")


class HighwaySource:
    """The state of a highway-env environment. `RouteReward` uses it unasked; pass one to move the goal.

    By default, the goal is 90% of the way that a lawful driver covers in the time allowed: one who holds the
    starting speed, as far as the actions and the speed limits allow, and stays behind slower traffic. Where the
    route has exits, the goal is in the right one, unless the episode is too short to get there. It is never past
    the route's end, or the place where the env ends itself.

    Args:
        distance: Put the goal this many metres from the start.
        laps: On a closed track, put the goal this many laps from the start.
    """

    def __init__(self, distance: float | None = None, laps: float | None = None):
        if distance is not None and laps is not None:
            raise ValueError("give distance or laps, not both")
        self.distance = None if distance is None else checks.non_negative("distance", distance)
        self.laps = None if laps is None else checks.non_negative("laps", laps)
        self._episode: _Episode | None = None

    def check(self, env: gym.Env) -> None:
        """Raise if `env` has no single route."""
        core: Any = env.unwrapped
        if not is_highway_env(env):
            why = "is not a highway-env environment"
        elif is_a(core, "parking_env", "ParkingEnv") or getattr(core.vehicle, "goal", None) is not None:
            why = "is a parking task, with a space for a goal and no route"
        elif len(core.controlled_vehicles) > 1:
            why = "controls several agents"
        else:
            return
        raise ValueError(f"{type(core).__name__} {why}: pass source=Waypoints(route, position)")

    def reset(self, env: gym.Env) -> None:
        self.check(env)
        core: Any = env.unwrapped
        clock = reach.clock(env)
        car = reach.controls(core, clock.step_seconds)
        route = itinerary(core)
        steady = reach.at_steady_speed(core, route, car, clock.seconds)
        geometry = layout(core.road.network, route, self._laps_needed(core, route, steady))
        course = _course(core, route, geometry)
        start = course.starts[0]
        if self.laps is not None:
            goal = float(np.interp(self.laps, np.arange(len(course.starts)), course.starts))
        elif self.distance is not None:
            goal = start + self.distance
            if goal > course.end:
                raise ValueError(
                    f"distance is {self.distance:g} m, but the route ends after {course.end - start:.0f} m"
                )
        else:
            goal = _default_goal(core, route, course, car, clock.seconds, steady)
        _check_steering(core, route, car, goal - start)

        xy = np.array(core.vehicle.position, np.float64)
        arcs = np.linspace(start, goal, max(int((goal - start) / _LOG_SPACING_M), 0) + 2)
        log = np.concat([[xy], interpolate(arcs[1:], course.line[:, 2], course.line[:, :2])])
        state = SimulatorState.from_positions(xy, log, geometry.paths)
        self._episode = _Episode(state, _goal_roads(core, route, geometry, course, goal), car.follows_lanes)

    def __call__(self, env: gym.Env) -> SimulatorState:
        if self._episode is None:
            self.reset(env)
        assert self._episode is not None
        core: Any = env.unwrapped
        car = core.vehicle
        episode = self._episode
        # A car that the env steers can swing wide, over the mouth of an exit that it is not taking.
        lane = car.target_lane_index if episode.follows_lanes else car.lane_index
        return episode.start._replace(
            xy=car.position - episode.start.origin,
            timestep=core.steps,
            collided=car.crashed,
            # A car that the env steers cannot leave the road, though it cuts the roundabout's corners.
            off_road=not (episode.follows_lanes or _on_road(car)),
            yaw=car.heading,
            speed=car.speed,
            in_goal=lane[:2] in episode.goal_roads,
        )

    def _laps_needed(self, core: Any, route: Itinerary, steady: float) -> int:
        """How many laps the paths must cover. One is for the way to the start, and one for passing the goal."""
        if not route.closed:
            if self.laps is not None:
                raise ValueError(f"laps needs a closed track, and {type(core).__name__} has none: use distance")
            return 1
        if self.laps is not None:
            return math.ceil(self.laps) + 2
        distance = steady if self.distance is None else self.distance
        lap = _LAP_SHARE * sum(min(lane.length for lane in core.road.network.graph[a][b]) for a, b in route.roads)
        return math.ceil(distance / lap if distance < np.inf else 1) + 2


def _on_road(car: Any) -> bool:
    # `on_road` only asks the nearest lane, and in a junction the car may be on another.
    return car.on_road or any(lane.on_lane(car.position, margin=_CRACK_M) for lane in car.road.network.lanes_list())


def _course(core: Any, route: Itinerary, geometry: Layout) -> _Course:
    xy = core.vehicle.position
    lines = [line + np.append(geometry.paths.origin, 0) for line in geometry.lines]
    line = min(lines, key=lambda line: passes(line, xy, 1.0)[0][0])
    _, starts = passes(line, xy, 1.0)

    last_lane = core.road.network.get_lane((*route.destination, 0))
    if is_a(core, "intersection_env", "IntersectionEnv"):
        end = _arc_of(line, last_lane.position(_INTERSECTION_EXIT_M, 0))
    elif is_a(core, "merge_env", "MergeEnv"):
        end = np.interp(getattr(core, "end_position", _MERGE_END_M) - 1, line[:, 0], line[:, 2])
    elif route.closed:
        end = starts[-1]
    else:
        end = _arc_of(line, last_lane.position(last_lane.length, 0))
    exit_ = None if geometry.exit_xy is None else _arc_of(line, geometry.exit_xy)
    return _Course(line, starts, exit_, end)


def _arc_of(line: np.ndarray, xy: np.ndarray) -> float:
    _, arcs = passes(line, xy, 0.0)
    return arcs[0]


def _default_goal(
    core: Any, route: Itinerary, course: _Course, car: reach.Controls, seconds: float, steady: float
) -> float:
    """The goal's arc length, where `steady` is the distance covered on an empty road."""
    start = course.starts[0]
    distance = steady
    if car.longitudinal and seconds < np.inf:  # a car that cannot brake has to pass the traffic
        distance = min(distance, reach.behind_traffic(core, route, course.line, start, seconds))
        if course.exit is not None and len(core.road.vehicles) > 1:
            distance = min(distance, _GIVE_WAY_SHARE * steady)
        least = max(_LEAST_SHARE * steady, reach.while_braking(car, seconds))
        distance = min(max(distance, least), steady)
    goal = start + _SLACK * distance
    if course.exit is not None and course.exit - start <= _EXIT_SLACK * reach.at_top_speed(core, route, car, seconds):
        goal = max(goal, course.exit)
    return min(goal, course.end)


def _goal_roads(core: Any, route: Itinerary, geometry: Layout, course: _Course, goal: float) -> frozenset[Road]:
    """Where the goal counts. A wrong branch begins too near the route to be off it, and may pass close to the goal."""
    if course.exit is not None and goal >= course.exit:
        return frozenset(route.roads[route.roads.index(route.destination) :])
    roads = frozenset((a, b) for a, onward in core.road.network.graph.items() for b in onward)
    return roads - geometry.wrong_roads


def _check_steering(core: Any, route: Itinerary, car: reach.Controls, distance: float) -> None:
    """Raise if the actions hold the car to a straight line that leaves the route within `distance`."""
    if car.lateral or (car.follows_lanes and not is_a(core, "exit_env", "ExitEnv")):
        return
    lanes = [lane for a, b in route.roads for lane in core.road.network.graph[a][b]]
    for ahead in np.arange(0, distance, _LOG_SPACING_M):
        xy = core.vehicle.position + ahead * core.vehicle.direction
        if not any(lane.on_lane(xy) for lane in lanes):
            raise ValueError(
                f"{type(core).__name__}'s route turns off within {ahead:.0f} m, and its actions cannot steer: "
                "set 'lateral': True in config['action'], or pass a shorter HighwaySource(distance=...)"
            )
