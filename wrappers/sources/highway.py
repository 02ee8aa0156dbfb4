"""The built-in source for highway-env: its road network becomes our lane graph, and its route our paths."""

import itertools
import math
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from routegym import checks
from routegym.geometry import arc_lengths, directions, interpolate, norm, simplify
from routegym.scenarios import routes
from routegym.scenarios.lanes import Lane, LaneGraph
from routegym.scenarios.scenario import Unusable
from routegym.span import passes
from routegym.state import Paths, SimulatorState

Road = tuple[str, str]  # highway-env's name for the lanes between two nodes

_REACHABLE = 0.9  # of duration times starting speed
_INTERSECTION_EXIT_M = 24.0  # the env ends itself at 25
_MERGE_END_M = 370.0  # the x at which the env ends itself
_RAMP_M = 40.0  # far enough up the exit to be clear of the motorway
_LAP_GAP_M = 6.0  # between the end of one lap's route and its start, so that the two are not abreast
_CRACK_M = 0.2  # the racetrack's lanes do not quite touch
_LOG_SPACING_M = 4.0
_CACHED_ROUTES = 32
_cache: dict[Any, tuple[Paths, list[np.ndarray]]] = {}


def _is_a(env: gym.Env, module: str, name: str) -> bool:
    return isinstance(env.unwrapped, getattr(sys.modules.get(f"highway_env.{module}"), name, ()))


def is_highway_env(env: gym.Env) -> bool:
    return _is_a(env, "envs.common.abstract", "AbstractEnv")


class HighwaySource:
    """The state of a highway-env environment. `RouteReward` uses it unasked; pass one to move the goal.

    By default, the goal is the earliest of the route's end, the place where the env ends itself, and 90% of
    the way that the starting speed covers in the time allowed.

    Args:
        distance: Put the goal this many metres from the start.
        laps: On a closed track, put the goal this many laps from the start.
    """

    def __init__(self, distance: float | None = None, laps: float | None = None):
        if distance is not None and laps is not None:
            raise ValueError("give distance or laps, not both")
        self.distance = None if distance is None else checks.non_negative("distance", distance)
        self.laps = None if laps is None else checks.non_negative("laps", laps)
        self._start: SimulatorState | None = None

    def check(self, env: gym.Env) -> None:
        """Raise if `env` has no single route."""
        if not is_highway_env(env):
            why = "is not a highway-env environment"
        elif _is_a(env, "envs.parking_env", "ParkingEnv"):
            why = "has a parking space for a goal, and no route"
        elif len(env.get_wrapper_attr("controlled_vehicles")) > 1:
            why = "controls several agents"
        else:
            return
        raise ValueError(f"{type(env.unwrapped).__name__} {why}: pass source=Waypoints(route, position)")

    def reset(self, env: gym.Env) -> None:
        self.check(env)
        core: Any = env.unwrapped
        network, xy = core.road.network, np.array(core.vehicle.position, np.float64)
        roads, closed = _roads(env)
        if self.laps is not None and not closed:
            raise ValueError(f"laps needs a closed track, and {type(core).__name__} has none: use distance")
        distance, laps = _reachable(env) if self.distance is None else self.distance, 0
        if closed:
            lap = sum(min(lane.length for lane in network.graph[a][b]) for a, b in roads)
            laps = math.ceil(self.laps or (distance if distance < np.inf else lap) / (0.9 * lap)) + 2
        try:
            paths, lines = _paths(network, roads, laps)
        except Unusable:
            route = " > ".join([roads[0][0], *(b for _, b in roads)])
            raise ValueError(f"no car can drive the route {route}: change the destination, or use Waypoints") from None

        at = xy - paths.origin
        line, (_, starts) = min(((line, passes(line, at, 1.0)) for line in lines), key=lambda found: found[1][0][0])
        end = self._end(env, line, roads[-1], paths.origin)
        goal = min(starts[0] + distance, end)
        if self.laps is not None:
            goal = np.interp(self.laps, np.arange(len(starts)), starts)
        elif self.distance is not None and goal < starts[0] + distance:
            raise ValueError(f"distance is {distance:g} m, but the route ends {end - starts[0]:.0f} m from the start")
        elif self.distance is None and _is_a(env, "envs.exit_env", "ExitEnv"):
            goal = max(goal, _arc_of(line, network.get_lane((*roads[-1], 0)).position(_RAMP_M, 0) - paths.origin))
        arcs = np.linspace(starts[0], goal, max(int((goal - starts[0]) / _LOG_SPACING_M), 0) + 2)
        log = np.concat([[xy], interpolate(arcs[1:], line[:, 2], line[:, :2]) + paths.origin])
        self._start = SimulatorState.from_positions(xy, log, paths)
        # A car that the env steers itself cannot leave the road, though it cuts the roundabout's corners.
        self._steered = not hasattr(core.vehicle, "target_lane_index")

    def __call__(self, env: gym.Env) -> SimulatorState:
        if self._start is None:
            self.reset(env)
        assert self._start is not None
        core: Any = env.unwrapped
        car, start = core.vehicle, self._start
        # `on_road` only asks the nearest lane, and in a junction the car may be on another.
        off_road, lanes = self._steered and not car.on_road, core.road.network.lanes_list
        off_road = off_road and not any(lane.on_lane(car.position, margin=_CRACK_M) for lane in lanes())
        now = car.crashed, off_road, car.heading, car.speed
        return SimulatorState(car.position - start.origin, *start[1:6], core.steps, *now)

    def _end(self, env: gym.Env, line: np.ndarray, last: Road, origin: np.ndarray) -> float:
        """The arc length at which the route ends, or the env ends itself."""
        core: Any = env.unwrapped
        if _is_a(env, "envs.intersection_env", "IntersectionEnv"):
            return _arc_of(line, core.road.network.get_lane((*last, 0)).position(_INTERSECTION_EXIT_M, 0) - origin)
        if _is_a(env, "envs.merge_env", "MergeEnv"):
            return np.interp(getattr(core, "end_position", _MERGE_END_M) - origin[0] - 1, line[:, 0], line[:, 2])
        return line[-1, 2] - routes.BEYOND_M


def _arc_of(line: np.ndarray, xy: np.ndarray) -> float:
    return passes(line, xy, 0.0)[1][0]


def _reachable(env: gym.Env) -> float:
    core: Any = env.unwrapped
    steps = (env.spec and env.spec.max_episode_steps) or np.inf
    seconds = min(core.config.get("duration", np.inf), steps / core.config["policy_frequency"])
    return _REACHABLE * seconds * (core.vehicle.speed if core.vehicle.speed > 1 else core.vehicle.lane.speed_limit)


def _roads(env: gym.Env) -> tuple[list[Road], bool]:
    """The roads of the car's route, and whether they form a closed track."""
    core: Any = env.unwrapped
    car, graph = core.vehicle, core.road.network.graph
    if getattr(car, "route", None):
        return [(a, b) for a, b, _ in car.route], False
    roads, destination = [car.lane_index[:2]], None
    if _is_a(env, "envs.exit_env", "ExitEnv"):
        destination = "exit"
    elif _is_a(env, "envs.intersection_env", "IntersectionEnv"):
        # With continuous actions the env forgets a random destination. Drawing again would shift its seed.
        destination = core.config["destination"] or f"o{1 + int(abs(car.position[1]) * 1e6) % 3}"
    elif _is_a(env, "envs.roundabout_env", "RoundaboutEnv"):
        destination = "nxs"
    if destination is not None:
        nodes = core.road.network.shortest_path(roads[0][1], destination)
        return roads + list(itertools.pairwise(nodes)), False
    while True:
        a, b = roads[-1]
        heading = graph[a][b][0].heading_at(graph[a][b][0].length)
        onward = {c: math.cos(lanes[0].heading_at(0) - heading) for c, lanes in graph.get(b, {}).items()}
        best = max(onward, key=onward.__getitem__, default=None)
        if best is None or onward[best] < 0 or (b, best) in roads:
            return roads, best is not None and (b, best) == roads[0]
        roads.append((b, best))


def _paths(network: Any, roads: list[Road], laps: int) -> tuple[Paths, list[np.ndarray]]:
    """The route's paths, and its on-route polylines. The road is new at each reset, but seldom different."""
    shape = [(*lane.position(0, 0), *lane.position(lane.length / 3, 1), lane.length) for lane in network.lanes_list()]
    key = tuple(shape), tuple(roads), laps
    if key not in _cache:
        lanes, index = _lanes(network)
        graph = LaneGraph(lanes)
        line = lanes[index[roads[-1]][0]].centre
        for road in roads[-2::-1]:  # backwards, so that each road's lane is the one that leads into the next
            line = np.concat([min((lanes[i].centre for i in index[road]), key=lambda c: norm(c[-1] - line[0])), line])
        log = np.column_stack([line, np.arctan2(*directions(line).T[::-1])])
        log = log[arc_lengths(log) < arc_lengths(log)[-1] - _LAP_GAP_M] if laps else log
        on_route, off_route = routes.derive_paths(graph, routes.match(graph, log), max(laps, 1))
        on_route = [p[simplify(p, np.isin(np.arange(len(p)), [0, len(p) - 1]), 1e-3)] for p in on_route]
        if len(_cache) >= _CACHED_ROUTES:
            _cache.clear()
        paths = Paths.from_polylines(on_route, off_route)
        _cache[key] = paths, paths.polylines(on_route=True)
    return _cache[key]


def _lanes(network: Any) -> tuple[list[Lane], dict[Road, range]]:
    """Our lanes, and which of them make up each road."""
    lanes: list[Lane] = []
    index = {}
    for a, onward in network.graph.items():
        for b, theirs in onward.items():
            index[a, b] = range(len(lanes), len(lanes) + len(theirs))
            for lane in theirs:
                at = np.linspace(0, lane.length, min(int(lane.length) + 2, 1000))
                half_width = np.array([lane.width_at(s) for s in at]) / 2
                lanes.append(Lane(np.array([lane.position(s, 0) for s in at]), half_width))
    for (_, b), before in index.items():
        for c in network.graph.get(b, ()):
            after = index[b, c]
            jump = np.array([[lanes[j].centre[0] - lanes[i].centre[-1] for j in after] for i in before])
            gap = norm(jump)
            for row, i in enumerate(before):
                column = row if len(before) == len(after) else int(gap[row].argmin())
                # The env takes every lane to its nearest, as from the roundabout's inner ring to an exit. A car
                # can only follow that where it is not a jump sideways.
                ahead = jump[row, column] @ directions(lanes[i].centre)[-1] > gap[row, column] / 2
                if len(before) == len(after) or gap[:, column].argmin() == row or ahead:
                    lanes[i] = lanes[i]._replace(successors=[*lanes[i].successors, after[column]])
    return lanes, index
