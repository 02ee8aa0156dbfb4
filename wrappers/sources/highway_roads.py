"""highway-env's road network as our lane graph, and its car's route as our paths."""

import itertools
import math
import sys
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, norm, simplify
from routegym.scenarios import routes
from routegym.scenarios.lanes import Lane, LaneGraph
from routegym.scenarios.scenario import Unusable
from routegym.state import Paths

Road = tuple[str, str]  # highway-env's name for the lanes between two nodes

_JOIN_M = 20.0  # a road that ends farther than this from the start of the next one joins it partway
_LAP_GAP_M = 6.0  # between the end of one lap's route and its start, so that the two are not abreast
_CLEAR_M = 3.0  # half a lane and half a car: this far from a lane's centre, a car no longer touches it
_CACHED_LAYOUTS = 32


class Itinerary(NamedTuple):
    """The roads that the car is to drive."""

    roads: tuple[Road, ...]  # in order; they go on past the destination, where a long last step may land
    destination: Road
    closed: bool  # whether the last road leads into the first


class Layout(NamedTuple):
    """An itinerary's geometry."""

    paths: Paths
    lines: list[np.ndarray]  # the on-route paths, as rows of x, y and arc length
    wrong_roads: frozenset[Road]  # where the other branches of its forks lead
    exit_xy: np.ndarray | None  # the first place on the destination road that is clear of those, if there are any


_layouts: dict[Any, Layout] = {}


def is_a(core: Any, module: str, name: str) -> bool:
    """Whether `core` is of one of highway-env's classes, without importing it."""
    return isinstance(core, getattr(sys.modules.get(f"highway_env.envs.{module}"), name, ()))


def itinerary(core: Any) -> Itinerary:
    """The way to the env's destination or, if it has none, straight on."""
    network = core.road.network
    planned = _planned_roads(core)
    roads = list(planned or [core.vehicle.lane_index[:2]])
    while (ahead := _onward(network, roads[-1])) and ahead[0] not in roads:
        roads.append(ahead[0])
    if planned:
        return Itinerary(tuple(roads), destination=planned[-1], closed=False)
    return Itinerary(tuple(roads), destination=roads[-1], closed=ahead[:1] == roads[:1])


def _planned_roads(core: Any) -> list[Road]:
    """The roads to the env's destination, if it has one."""
    car = core.vehicle
    if getattr(car, "route", None):
        return [(a, b) for a, b, _ in car.route]
    if is_a(core, "exit_env", "ExitEnv"):
        destination = "exit"
    elif is_a(core, "intersection_env", "IntersectionEnv"):
        # With continuous actions the env forgets a random destination. Drawing again would shift its seed.
        destination = core.config["destination"] or f"o{1 + int(abs(car.position[1]) * 1e6) % 3}"
    elif is_a(core, "roundabout_env", "RoundaboutEnv"):
        destination = "nxs"
    else:
        return []
    nodes = core.road.network.shortest_path(car.lane_index[1], destination)
    return [car.lane_index[:2], *itertools.pairwise(nodes)]


def _onward(network: Any, road: Road) -> list[Road]:
    """The roads that a car can take after `road` without turning back, the straightest first."""
    a, b = road
    lane = network.graph[a][b][0]
    heading = lane.heading_at(lane.length)
    alignment = {(b, c): math.cos(lanes[0].heading_at(0) - heading) for c, lanes in network.graph.get(b, {}).items()}
    forward = [after for after in alignment if alignment[after] >= 0]
    return sorted(forward, key=alignment.__getitem__, reverse=True)


def layout(network: Any, route: Itinerary, laps: int) -> Layout:
    """The geometry of `laps` laps of `route`. The network is new at each reset, but seldom different."""
    shape = [(*lane.position(0, 0), *lane.position(lane.length / 3, 1), lane.length) for lane in network.lanes_list()]
    key = tuple(shape), route, laps
    if key not in _layouts:
        if len(_layouts) >= _CACHED_LAYOUTS:
            _layouts.clear()
        _layouts[key] = _lay_out(network, route, laps)
    return _layouts[key]


def _lay_out(network: Any, route: Itinerary, laps: int) -> Layout:
    lanes, index = _lanes(network)
    centres = {road: [lanes[i].centre for i in members] for road, members in index.items()}
    try:
        paths = _paths(LaneGraph(lanes), _centre_line(centres, route), laps)
    except Unusable:
        nodes = " > ".join([route.roads[0][0], *(b for _, b in route.roads)])
        raise ValueError(f"no car can drive the route {nodes}: change the destination, or use Waypoints") from None
    wrong_roads = _wrong_roads(network, route)
    exit_xy = None
    if wrong_roads and not route.closed:
        wrong_xy = np.concat([centre for road in wrong_roads for centre in centres[road]])
        exit_xy = _first_clear(centres[route.destination][0], wrong_xy)
    return Layout(paths, paths.polylines(on_route=True), wrong_roads, exit_xy)


def _centre_line(centres: dict[Road, list[np.ndarray]], route: Itinerary) -> np.ndarray:
    """One lane of each road, end to end."""
    line = centres[route.roads[-1]][0]
    for road in route.roads[-2::-1]:  # backwards, so that each road's lane is the one that leads into the next
        feeder = min(centres[road], key=lambda centre: norm(centre[-1] - line[0]))
        gaps = norm(line - feeder[-1])
        line = np.concat([feeder, line[gaps.argmin() if gaps[0] > _JOIN_M else 0 :]])
    if route.closed:
        arc = arc_lengths(line)
        return line[arc < arc[-1] - _LAP_GAP_M]
    return line


def _paths(graph: LaneGraph, line: np.ndarray, laps: int) -> Paths:
    dx, dy = directions(line).T
    nodes = routes.match(graph, np.column_stack([line, np.arctan2(dy, dx)]))
    on_route, off_route = routes.derive_paths(graph, nodes, laps)
    return Paths.from_polylines(map(_simplified, on_route), off_route)


def _simplified(line: np.ndarray) -> np.ndarray:
    ends = np.zeros(len(line), bool)
    ends[[0, -1]] = True
    return line[simplify(line, ends, tolerance=1e-3)]


def _wrong_roads(network: Any, route: Itinerary) -> frozenset[Road]:
    """Every road that a car can reach by leaving the route before its destination."""
    wrong: set[Road] = set()
    pending = list(route.roads[: route.roads.index(route.destination)])
    while pending:
        found = set(_onward(network, pending.pop())).difference(route.roads, wrong)
        wrong |= found
        pending += found
    return frozenset(wrong)


def _first_clear(centre: np.ndarray, wrong_xy: np.ndarray) -> np.ndarray:
    """The first point of a lane that is clear of `wrong_xy`. Failing that, its end."""
    distance, _ = cKDTree(wrong_xy).query(centre)
    clear = distance >= _CLEAR_M
    clear[-1] = True
    return centre[clear.argmax()]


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
