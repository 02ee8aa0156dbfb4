"""From a lane graph to a route through it, and from that route to on-route and off-route paths."""

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, interpolate, norm, simplify
from routegym.scenarios.lanes import NODE_SPACING_M, LaneGraph
from routegym.scenarios.scenario import MAX_PATHS, PATH_SPACING_M, Unusable

SNAP_M = 5.0  # how far a start or a goal may be from a lane's centre line
BEHIND_M = 10.0  # how far on-route paths reach behind the start
BEYOND_M = 20.0  # and beyond the goal
_BRANCH_M = 40.0  # how far a wrong branch is followed
_CORRIDOR_M = 12.0  # lanes farther than this from a log cannot be the ones it drove
_END_WEIGHT = 4.0  # makes a well-fitting start or goal worth more than the metres that a worse one saves


def plan(graph: LaneGraph, start: tuple[np.ndarray, np.ndarray], goal: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The nodes of the shortest route between two results of `LaneGraph.near`."""
    nodes = graph.cheapest(graph.length, start[0], _END_WEIGHT * start[1], goal[0], _END_WEIGHT * goal[1])
    if nodes is None:
        raise Unusable("no route along the lanes leads to the goal")
    return nodes


def match(graph: LaneGraph, log: np.ndarray, first: int | None = None) -> np.ndarray:
    """The nodes of the route that a log (rows of x, y and yaw) drove, from the node `first` if that is given."""
    (sources, source_fit), (targets, target_fit) = (graph.near(row[:2], SNAP_M, row[2]) for row in log[[0, -1]])
    if first is not None:
        sources, source_fit = np.array([first]), np.zeros(1)
    arc = arc_lengths(log)
    half = arc.searchsorted(arc[-1] / 2)
    if norm(log[-1] - log[0]) < 3 * SNAP_M < norm(log[half] - log[0]):  # or the cheapest route would be none at all
        out = match(graph, log[: half + 1], first)
        return np.concat([out[:-1], match(graph, log[half:], out[-1])])
    even = interpolate(np.linspace(0, arc[-1], int(arc[-1]) + 2), arc, log[:, :2])
    low, high = even.min(axis=0) - _CORRIDOR_M, even.max(axis=0) + _CORRIDOR_M
    boxed = np.flatnonzero(((graph.xy > low) & (graph.xy < high)).all(axis=1))
    distance, closest = cKDTree(even).query(graph.xy[boxed], distance_upper_bound=_CORRIDOR_M)
    agree = (directions(even)[np.minimum(closest, len(even) - 1)] * graph.direction[boxed]).sum(axis=1)
    misfit = np.full(len(graph.xy), np.inf)
    misfit[boxed] = 1 + distance**2 + 5 * (1 - agree)
    costs = (graph.length + 1e-6) * (misfit[graph.tail] + misfit[graph.head]) / 2
    nodes = graph.cheapest(costs, sources, _END_WEIGHT * source_fit, targets, _END_WEIGHT * target_fit)
    if nodes is None:
        raise Unusable("no route along the lanes fits the drive")
    return nodes


def derive_paths(graph: LaneGraph, route: np.ndarray, laps: int = 1) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The on-route and off-route polylines of a route, given as nodes. A closed one can be driven `laps` times."""
    lap, corridor = cover(graph, route)
    ways = lap
    for _ in range(laps - 1):
        ways = [_lapped(graph, way, lap) for way in ways]
    whole = [[*graph.walk(w[0], BEHIND_M, backwards=True)[::-1], *w, *graph.walk(w[-1], BEYOND_M)] for w in ways]
    lines = [_evenly(graph, nodes, way) for nodes, way in zip(whole, ways, strict=True)]
    return lines, off_route_lines(graph, ways, graph.mask(np.concat(whole)), corridor)


def _lapped(graph: LaneGraph, way: np.ndarray, lap: list[np.ndarray]) -> np.ndarray:
    """`way`, and then the lap that its lane leads into."""
    onward = np.array([way[-1], *graph.walk(way[-1], BEYOND_M)])
    gaps = norm(graph.xy[onward, None] - graph.xy[[other[0] for other in lap]])
    steps, which = divmod(int(gaps.argmin()), len(lap))
    return np.concat([way, onward[1:steps], lap[which]])


def cover(graph: LaneGraph, route: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Ways from start to goal that between them cover the route and the lanes beside it, and those lanes.

    Each is the cheapest way when lane that no earlier one covers is nearly free.
    """
    corridor = graph.abreast(graph.mask(graph.swept(route)))
    starts, goals = (np.flatnonzero(graph.abreast(graph.mask([node]))) for node in route[[0, -1]])
    # Of two nodes abreast on one lane, either will do, so the cost is only a preference for the car's own.
    start_costs, goal_costs = (0.2 * norm(graph.xy[n] - graph.xy[route[i]]) for n, i in ((starts, 0), (goals, -1)))
    lengths = np.where(corridor[graph.tail] & corridor[graph.head], graph.length, np.inf)
    ways: list[np.ndarray] = []
    covered = graph.mask([])
    while True:
        costs = lengths * np.where(covered[graph.head] | graph.changes_lane, 1, 0.02)
        way = graph.cheapest(costs, starts, start_costs + 5 * covered[starts], goals, goal_costs * (not ways) / 10)
        if way is None or (~covered[way]).sum() < min(3, len(way)):
            return ways, corridor
        if len(ways) == MAX_PATHS:
            raise Unusable(f"the route is over the limit of {MAX_PATHS} lanes abreast")
        ways.append(way)
        ends = way[[0, 0, -1, -1]]
        on_way = graph.mask([*way, *graph.previous[ends[:2]], *graph.next[ends[2:]]])
        covered |= on_way | graph.spread(on_way, graph.overlapping)


def off_route_lines(
    graph: LaneGraph, ways: list[np.ndarray], on_route: np.ndarray, corridor: np.ndarray
) -> list[np.ndarray]:
    """The branches that leave `ways`, and the oncoming lanes beside the `on_route` nodes."""
    leaving = graph.along[:, ~on_route[graph.along[1]]]
    wrong = edge = graph.spread(graph.mask(np.concat([way[:-1] for way in ways])), leaving)
    forks = dict(leaving[::-1, wrong[leaving[1]] & on_route[leaving[0]]].T.tolist())
    steps = 0
    while edge.any() and steps < _BRANCH_M / NODE_SPACING_M:
        steps += not (edge & corridor).any()
        edge = graph.spread(edge, leaving) & ~wrong
        wrong = wrong | edge
    wrong = wrong | (graph.spread(on_route, graph.oncoming) & ~on_route)

    left, onward, chains = set(np.flatnonzero(wrong).tolist()), graph.next.tolist(), []
    heads = wrong & ~graph.mask(graph.next[wrong & (graph.next != np.arange(len(wrong)))])
    for node in [*np.flatnonzero(heads).tolist(), *sorted(left)]:
        chain = [forks.get(node, graph.previous.item(node))]
        while node in left:
            left.remove(node)
            chain.append(node)
            node = onward[node]
        if len(chain) > 1:
            chains.append(chain)
    if not chains:
        return []
    ends, xy = np.cumsum([len(chain) for chain in chains]), graph.xy[np.concat(chains)]
    keep = np.zeros(len(xy), bool)
    keep[ends - 1] = keep[ends[:-1]] = keep[0] = True
    keep = simplify(xy, keep, tolerance=0.05)
    return np.split(xy[keep], np.cumsum(keep)[ends[:-1] - 1])


def _evenly(graph: LaneGraph, nodes: list[int], way: np.ndarray) -> np.ndarray:
    """The line through `nodes` at even spacing. Where the map ends too soon around `way`, it goes straight on."""
    line, first, last = graph.xy[nodes], nodes[0], nodes[-1]
    behind = max(BEHIND_M - norm(graph.xy[way[0]] - line[0]), 0) * (graph.previous[first] == first)
    beyond = max(BEYOND_M - norm(graph.xy[way[-1]] - line[-1]), 0) * (graph.next[last] == last)
    line = np.concat([line[:1] - behind * graph.direction[first], line, line[-1:] + beyond * graph.direction[last]])
    arc = arc_lengths(line)
    return interpolate(np.arange(0, arc[-1], PATH_SPACING_M), arc, line)
