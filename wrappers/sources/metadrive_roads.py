"""The route of a MetaDrive agent, from its navigation and its map."""

import itertools
from typing import Any

import numpy as np

from routegym.geometry import arc_lengths
from routegym.route import Route
from routegym.scenarios.lanes import Lane
from routegym.wrappers.sources.roads import route_along

_GOAL_M = 3.0  # before the last road's end. MetaDrive reports arrival from 5 m, so its word comes first.
_SWING_M = 16.0  # how far a car that leaves a junction may overrun the oncoming lane
_DECORATION = "decoration"  # the node of the tapers beside ramps, which lead nowhere


def agent_route(core: Any) -> Route:
    navigation = core.agent.navigation
    if hasattr(navigation, "reference_trajectory"):  # a recorded scenario
        return Route.named("the recorded drive", navigation.checkpoints, 2 * core.config["max_lateral_dist"], None, ())
    if not hasattr(navigation, "final_road"):
        raise TypeError(
            f"env's navigation_module is {type(navigation).__name__}, which has no built-in source: "
            "pass source=Waypoints(route, position)"
        )
    way = list(itertools.pairwise(navigation.checkpoints))
    roads = _roads(core.current_map.road_network.graph, way)
    # MetaDrive's cars swing wide at a roundabout's exit, over the ring and the end of the oncoming lane. So neither
    # is a wrong path: no branch is linked, and a wrong turn shows by its distance alone.
    links = itertools.pairwise(way)
    for road in roads.keys() - way:
        roads[road] = [_shortened(lane) for lane in roads[road]]
    last = navigation.final_lane
    goal = np.array(last.position(last.length - _GOAL_M, 0))
    return route_along(roads, links, way, np.array(core.agent.position), goal)


def _shortened(lane: Lane) -> Lane:
    arc = arc_lengths(lane.centre)
    return lane._replace(centre=lane.centre[arc <= max(arc[-1] - _SWING_M, 0)])


def _roads(graph: dict[str, dict[str, list[Any]]], way: list[tuple[str, str]]) -> dict[Any, list[Lane]]:
    """The map's roads, by the nodes at their ends."""
    roads = {
        (start, end): [Lane(lane.get_polyline(), lane.width / 2) for lane in lanes]
        for start, ends in graph.items()
        for end, lanes in ends.items()
        if start != _DECORATION and lanes
    }
    # At a bottleneck, each lane that merges or splits off is two roads of its own, beside the one on the way.
    for start, end in way:
        for middle in graph[start]:
            if (start, middle) in roads and (middle, end) in roads:
                halves = zip(roads.pop((start, middle)), roads.pop((middle, end)), strict=False)
                roads[start, end] += [a._replace(centre=np.concat([a.centre, b.centre])) for a, b in halves]
    return roads
