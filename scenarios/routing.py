"""The `Route` along a map's lanes through sparse points."""

import itertools
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, norm
from routegym.lanes import measured
from routegym.route import Route
from routegym.scenarios import detours, routes
from routegym.scenarios.lanes import NODE_SPACING_M, LaneGraph
from routegym.scenarios.snapping import Stop, coordinates, named, stops
from routegym.span import passes
from routegym.state import origin_near
from routegym.table import ARC

_DIRECT_FACTOR, _DIRECT_M = 1.5, 150.0  # how far a search first looks, for points that are so far apart
_DETOUR_FACTOR, _DETOUR_M = 4.0, 1000.0  # and how far next, if a node that the point can mean is not yet reached
_SWERVE_MARGIN_M = 10.0  # how far before and after a point its lane is on route
_MAX_SWERVE_LANES = 3
_SAMPLE_NODES, _SEARCHED_M = 10, 150.0  # all paths and wrong branches lie this close to every so many nodes of a way
_END_WINDOW_M = 10.0  # how far the start and the goal can be from where a path usually has them


def route_through(graph: LaneGraph, origin: np.ndarray, points: Any) -> Route:
    """The shortest route that passes `points`, which are in map coordinates, in order."""
    given, z = coordinates(points)
    wanted = stops(graph, origin, given, z)
    nodes = way_through(graph, origin, wanted)
    if arc_lengths(graph.xy[nodes])[-1] <= NODE_SPACING_M:
        raise ValueError("points all lie at one place on the lanes: a route needs a goal that is farther on")
    graph = graph.around(graph.xy[[*nodes[::_SAMPLE_NODES], nodes[-1]]], _SEARCHED_M)
    nodes = graph.whole.searchsorted(nodes)
    on_route, off_route = routes.derive_paths(graph, nodes)
    corridor = graph.abreast(graph.mask(graph.swept(nodes))) & ~graph.reserved
    corridor |= np.isin(graph.whole, [*wanted[0].nodes, *wanted[-1].nodes])
    on_route += _to_missed_lanes(graph, corridor, on_route, given - origin)
    return route_of(on_route, off_route, origin, given)


def route_of(on_route: list[np.ndarray], off_route: list[np.ndarray], origin: np.ndarray, given: np.ndarray) -> Route:
    """The route on a graph's paths from the first of the points `given` in map coordinates to the last."""
    own_origin = origin_near(given[0])
    lines, wrong = ([measured(path + origin - own_origin) for path in paths] for paths in (on_route, off_route))
    start = np.array([_arc_abreast(line, given[0] - own_origin, routes.BEHIND_M) for line in lines])
    goal = np.array([_arc_abreast(line, given[-1] - own_origin, line[-1, ARC] - routes.BEYOND_M) for line in lines])
    return Route._of(own_origin, 1.0, lines, wrong, start, goal, lap=0 * goal)


def way_through(graph: LaneGraph, origin: np.ndarray, wanted: list[Stop]) -> np.ndarray:
    """The nodes of the cheapest way through one node of each stop. A later stop can decide which is meant before it."""
    used = np.isin(graph.lane, [stop.held_by for stop in wanted])
    costs = graph.length * np.where((graph.reserved & ~used)[graph.head], routes.RESERVED_WEIGHT, 1)
    for factor in (_DETOUR_FACTOR, np.inf):
        legs = _legs(graph, costs, wanted, factor)
        if len(legs) == len(wanted) - 1:
            break
    else:
        before, stop = wanted[len(legs) : len(legs) + 2]
        raise ValueError(
            f"{named(stop.number, stop.xy + origin)}, cannot be reached along the lanes from "
            f"{named(before.number, before.xy + origin)}"
        )
    pieces = [next(iter(legs[-1].values()))]
    for leg in legs[-2::-1]:
        pieces.append(leg[int(pieces[-1][0])])
    return np.concat([pieces[-1][:1], *(piece[1:] for piece in pieces[::-1])])


def _legs(graph: LaneGraph, costs: np.ndarray, wanted: list[Stop], factor: float) -> list[dict[int, np.ndarray]]:
    """For each stop after the first, until one is out of reach: the way to each of its nodes, the cheapest first."""
    legs, nodes, totals = [], wanted[0].nodes, wanted[0].costs
    for before, stop in itertools.pairwise(wanted):
        apart = norm(stop.xy - before.xy) + 1
        for limit in (_DIRECT_FACTOR * apart + _DIRECT_M, factor * apart + _DETOUR_M):
            search = graph.search(costs, nodes, totals - totals.min(), limit)
            if np.isfinite(search.total[stop.nodes]).all():
                break
        totals = search.total[stop.nodes] + stop.costs
        order = totals.argsort()[: np.isfinite(totals).sum()]
        if not len(order):
            break
        nodes, totals = stop.nodes[order], totals[order]
        legs.append({node: search.way_to(node) for node in nodes.tolist()})
    return legs


def _to_missed_lanes(
    graph: LaneGraph, corridor: np.ndarray, paths: list[np.ndarray], xy: np.ndarray
) -> list[np.ndarray]:
    """Paths into the lanes of a corridor that hold a point, but that only a swerve gets into or out of."""
    beside = np.flatnonzero(corridor)
    distance, closest = cKDTree(graph.xy[beside]).query(xy)
    held = graph.xy[np.unique(beside[closest][distance <= graph.half_width[beside[closest]]])]
    added: list[np.ndarray] = []
    for _ in range(_MAX_SWERVE_LANES):  # each round reaches the closest lane that is still missed
        missed = held[cKDTree(np.concat(paths + added)).query(held)[0] > detours.OUT_OF_LANE_M]
        added += detours.through(missed, paths + added, _SWERVE_MARGIN_M)
    return added


def _arc_abreast(line: np.ndarray, xy: np.ndarray, expected: float) -> float:
    """The arc length at which a line passes `xy` near the `expected` one: a route may pass the place again."""
    first, end = line[:, ARC].searchsorted([expected - _END_WINDOW_M, expected + _END_WINDOW_M])
    return float(passes(line[first:end, : ARC + 1], xy, margin=0.0)[1][0])
