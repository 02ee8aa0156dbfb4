"""From a lane graph to a route through it, and from that route to on-route and off-route paths."""

import numpy as np
from scipy.spatial import cKDTree

from routegym.geometry import arc_lengths, directions, distance_to, interpolate, norm, simplify
from routegym.scenarios.detours import evenly
from routegym.scenarios.lanes import NODE_SPACING_M, LaneGraph, quick_tree
from routegym.scenarios.scenario import LEVEL_M, MAX_PATHS, PATH_SPACING_M, Unusable
from routegym.span import MAX_DISTANCE_M, route_span

SNAP_M = 5.0  # how far a start or a goal may be from a lane's centre line
BEHIND_M = 10.0  # how far on-route paths reach behind the start
BEYOND_M = 20.0  # and beyond the goal
_BRANCH_M = 40.0  # how far a wrong branch is followed
_CORRIDOR_M = 12.0  # lanes farther than this from a log cannot be the ones it drove
_END_WEIGHT = 4.0  # makes a well-fitting start or goal worth more than the metres that a worse one saves
RESERVED_WEIGHT = 20.0  # what a metre on a reserved lane costs a plan
_COVERED_M = 1.0  # a lane whose centre is this close to a path is on it
_LOOP_M = 30.0  # the shortest loop that a car can drive


def plan(graph: LaneGraph, start: tuple[np.ndarray, np.ndarray], goal: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The nodes of the shortest route between two results of `LaneGraph.near`."""
    costs = graph.length * np.where(graph.reserved[graph.head], RESERVED_WEIGHT, 1)
    nodes = graph.cheapest(costs, start[0], _END_WEIGHT * start[1], goal[0], _END_WEIGHT * goal[1])
    if nodes is None:
        raise Unusable("no route along the lanes leads to the goal")
    return nodes


def match(graph: LaneGraph, log: np.ndarray, z: np.ndarray | None = None, first: int | None = None) -> np.ndarray:
    """The nodes of the route that a log (rows of x, y and yaw) drove at heights `z`, from the node `first` if given."""
    nodes, arc = _cheapest_fit(graph, log, z, first), arc_lengths(log)
    if not _cuts_a_loop(graph.xy[nodes], log):
        return nodes
    # The first half is matched with a little more, so that it ends on the branch that the log goes on along.
    half, more = arc.searchsorted([arc[-1] / 2, min(arc[-1] / 2 + _LOOP_M / 2, arc[-1] * 0.7)])
    if not 0 < half <= more < len(log) - 1:
        return nodes
    out = match(graph, log[: more + 1], None if z is None else z[: more + 1], first)
    along = arc_lengths(graph.xy[out])
    turn = int(np.where(along > along[-1] - _LOOP_M, norm(graph.xy[out] - log[half, :2]), np.inf).argmin())
    return np.concat([out[:turn], match(graph, log[half:], None if z is None else z[half:], out[turn])])


def _cuts_a_loop(way: np.ndarray, line: np.ndarray) -> bool:
    """Whether a way between the ends of a line is so much shorter because the line comes back to itself."""
    arc = arc_lengths(line)
    if arc_lengths(way)[-1] > arc[-1] - _LOOP_M / 2:
        return False
    at = np.arange(0, arc[-1], _CORRIDOR_M / 2)
    points = interpolate(at, arc, line[:, :2])
    back = cKDTree(points).query(points, k=range(1, 9), distance_upper_bound=2 * _CORRIDOR_M)[1]
    apart = abs(back - np.arange(len(at))[:, None]) * _CORRIDOR_M / 2
    return bool((apart[back < len(at)] >= _LOOP_M).any() and np.ptp(points, axis=0).max() > SNAP_M)


def _cheapest_fit(graph: LaneGraph, log: np.ndarray, z: np.ndarray | None, first: int | None) -> np.ndarray:
    (sources, source_fit), (targets, target_fit) = (
        graph.near(log[i, :2], SNAP_M, log[i, 2], None if z is None else z[i]) for i in (0, -1)
    )
    if first is not None:
        sources, source_fit = np.array([first]), np.zeros(1)
    arc, stretch = arc_lengths(log), 0 if z is None else _CORRIDOR_M / LEVEL_M  # puts other levels out of reach
    at = np.linspace(0, arc[-1], int(arc[-1]) + 2)
    even = interpolate(at, arc, np.column_stack([log[:, :2], 0 * arc if z is None else stretch * z]))
    low, high = even[:, :2].min(axis=0) - _CORRIDOR_M, even[:, :2].max(axis=0) + _CORRIDOR_M
    x, y = graph.xy.T
    boxed = np.flatnonzero((x > low[0]) & (x < high[0]) & (y > low[1]) & (y < high[1]))
    places = np.column_stack([graph.xy[boxed], stretch * graph.z[boxed]])
    distance, closest = quick_tree(even).query(places, distance_upper_bound=_CORRIDOR_M)
    agree = (directions(even)[np.minimum(closest, len(even) - 1)] * graph.direction[boxed]).sum(axis=1)
    misfit = np.full(len(graph.xy), np.inf)
    misfit[boxed] = 1 + distance**2 + 5 * (1 - agree) + graph.reserved[boxed]
    costs = (graph.length + 1e-6) * (misfit[graph.tail] + misfit[graph.head]) / 2
    nodes = graph.cheapest(costs, sources, _END_WEIGHT * source_fit, targets, _END_WEIGHT * target_fit)
    if nodes is None:
        raise Unusable("no route along the lanes fits the drive")
    return nodes


def derive_paths(
    graph: LaneGraph, route: np.ndarray, laps: int = 1, ends: np.ndarray | None = None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The on-route and off-route polylines of a route, given as nodes. A closed one can be driven `laps` times.

    `ends` marks the nodes at which on-route paths may reach the goal; by default, any that is abreast of it.
    """
    lap, corridor = cover(graph, route, ends)
    ways = lap
    for _ in range(laps - 1):
        ways = [_lapped(graph, way, lap) for way in ways]
    whole = [_extended(graph, way) for way in ways]
    lines = [_evenly(graph, nodes, way) for nodes, way in zip(whole, ways, strict=True)]
    if ends is not None:  # a lane that passes beside the goal is no wrong branch
        beside = cover(graph, route)[0]
        ways, whole = ways + beside, whole + [_extended(graph, way) for way in beside]
    return lines, off_route_lines(graph, ways, graph.mask(np.concat(whole)), corridor)


def paths_along(graph: LaneGraph, ways: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """`derive_paths` for ways that are known to cover all lanes of a route."""
    whole = [_extended(graph, way) for way in ways]
    lines = [_evenly(graph, nodes, way) for nodes, way in zip(whole, ways, strict=True)]
    return lines, off_route_lines(graph, ways, graph.mask(np.concat(whole)), graph.mask(np.concat(ways)))


def _extended(graph: LaneGraph, way: np.ndarray) -> list[int]:
    return [*graph.walk(way[0], BEHIND_M, backwards=True)[::-1], *way, *graph.walk(way[-1], BEYOND_M)]


def _lapped(graph: LaneGraph, way: np.ndarray, lap: list[np.ndarray]) -> np.ndarray:
    """`way`, and then the lap that its lane leads into."""
    onward = np.array([way[-1], *graph.walk(way[-1], BEYOND_M)])
    gaps = norm(graph.xy[onward, None] - graph.xy[[other[0] for other in lap]])
    steps, which = divmod(int(gaps.argmin()), len(lap))
    return np.concat([way, onward[1:steps], lap[which]])


def cover(graph: LaneGraph, route: np.ndarray, ends: np.ndarray | None = None) -> tuple[list[np.ndarray], np.ndarray]:
    """Ways from start to goal that between them cover the route and the lanes beside it, and those lanes."""
    ways, corridor = _shortest_cover(graph, route, ends)
    if len(route) < 4 or not _cuts_a_loop(graph.xy[ways[0]], graph.xy[route]):
        return ways, corridor
    half = len(route) // 2
    (out, first_corridor), (back, second_corridor) = cover(graph, route[: half + 1]), cover(graph, route[half:], ends)
    gaps = norm(graph.xy[[way[-1] for way in out], None] - graph.xy[[way[0] for way in back]])
    pairs = {*enumerate(gaps.argmin(axis=1).tolist())}
    pairs |= {(int(gaps[:, j].argmin()), j) for j in {*range(len(back))} - {j for _, j in pairs}}
    return [_joined(graph, out[i], back[j]) for i, j in sorted(pairs)], first_corridor | second_corridor


def _joined(graph: LaneGraph, way: np.ndarray, onward: np.ndarray) -> np.ndarray:
    """One way, and then another from where it is ahead of the first one's end."""
    ahead = (graph.xy[onward] - graph.xy[way[-1]]) @ graph.direction[way[-1]] > 0.1
    return np.concat([way, onward[ahead.argmax() :]])


def _shortest_cover(
    graph: LaneGraph, route: np.ndarray, ends: np.ndarray | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """`cover` of a route with no loop. Each way is the cheapest when lane that is not yet covered is nearly free."""
    swept = graph.swept(route)
    corridor = graph.abreast(graph.mask(swept))
    if graph.reserved.any():
        corridor &= ~graph.reserved | np.isin(graph.lane, graph.lane[swept])
    starts = np.flatnonzero(graph.across(route[0]) & corridor)
    goals = np.flatnonzero((graph.across(route[-1]) if ends is None else ends) & corridor)
    # Of two nodes abreast on one lane, either will do, so the cost is only a preference for the car's own.
    start_costs, goal_costs = (0.2 * norm(graph.xy[n] - graph.xy[route[i]]) for n, i in ((starts, 0), (goals, -1)))
    lengths = np.where(corridor[graph.tail] & corridor[graph.head], graph.length, np.inf)
    ways: list[np.ndarray] = []
    covered = graph.mask([])
    while (corridor & ~covered).any():
        costs = lengths * np.where(covered[graph.head] | graph.changes_lane, 1, 0.02)
        way = graph.cheapest(costs, starts, start_costs + 5 * covered[starts], goals, goal_costs * (not ways) / 10)
        if way is None or (~covered[way]).sum() < min(3, len(way)):
            break
        if len(ways) == MAX_PATHS:
            raise Unusable(f"the route is over the limit of {MAX_PATHS} lanes abreast")
        ways.append(way)
        ends = way[[0, 0, -1, -1]]
        on_way = graph.mask([*way, *graph.previous[ends[:2]], *graph.next[ends[2:]]])
        covered |= on_way | graph.spread(on_way, graph.overlapping)
    return ways + _late_changes(graph, ways, goals), corridor


def _late_changes(graph: LaneGraph, ways: list[np.ndarray], goals: np.ndarray) -> list[np.ndarray]:
    """Ways into the lanes beside the goal that `ways` miss, as they begin too late for an ordinary lane change."""
    found: list[np.ndarray] = []
    reached = {node for way in ways for node in (*way[-3:].tolist(), graph.next.item(way[-1]))}
    for goal in goals[norm(graph.xy[goals] - graph.xy[ways[0][-1]]).argsort()]:
        if goal in reached:
            continue
        tails = [graph.xy[[*way[-3:], *graph.walk(way[-1], NODE_SPACING_M)]] for way in ways + found]
        gaps = [distance_to([tail], graph.xy[goal]) for tail in tails]
        if min(gaps) < _COVERED_M or len(gaps) == MAX_PATHS:
            continue
        way = (ways + found)[int(np.argmin(gaps))]
        into = np.array([*graph.walk(goal, NODE_SPACING_M, backwards=True)[::-1], goal])
        chord = graph.xy[into[0]] - graph.xy[way]
        gentle = (chord * graph.direction[way]).sum(axis=1) > 0.8 * norm(chord)
        if len(turns := np.flatnonzero(gentle & (norm(chord) < 2 * BEYOND_M))):
            found.append(np.concat([way[: turns[-1] + 1], into]))
    return found


def off_route_lines(
    graph: LaneGraph, ways: list[np.ndarray], on_route: np.ndarray, corridor: np.ndarray
) -> list[np.ndarray]:
    """The branches that leave `ways`, and the oncoming and reserved lanes beside the `on_route` nodes."""
    leaving = graph.along[:, ~on_route[graph.along[1]]]
    wrong = edge = graph.spread(graph.mask(np.concat([way[:-1] for way in ways])), leaving)
    forks = dict(leaving[::-1, wrong[leaving[1]] & on_route[leaving[0]]].T.tolist())
    steps = 0
    while edge.any() and steps < _BRANCH_M / NODE_SPACING_M:
        steps += not (edge & corridor).any()
        edge = graph.spread(edge, leaving) & ~wrong
        wrong = wrong | edge
    beside = graph.oncoming(on_route, MAX_DISTANCE_M)
    if graph.reserved.any():
        beside |= graph.abreast(on_route) & graph.reserved & ~corridor
    wrong = (wrong | (beside & ~on_route)) & ~_above_or_below(graph, on_route)

    left, chains = set(np.flatnonzero(wrong).tolist()), []
    heads = wrong & ~graph.mask(graph.next[wrong & (graph.next != np.arange(len(wrong)))])
    for node in [*np.flatnonzero(heads).tolist(), *sorted(left)]:
        chain = [forks.get(node, graph.previous.item(node))]
        while node in left:
            left.remove(node)
            chain.append(node)
            node = graph.next.item(node)
        if len(chain) > 1:
            chains.append(chain)
    if not chains:
        return []
    ends, xy = np.cumsum([len(chain) for chain in chains]), graph.xy[np.concat(chains)]
    keep = np.zeros(len(xy), bool)
    keep[ends - 1] = keep[ends[:-1]] = keep[0] = True
    keep = simplify(xy, keep, tolerance=0.05)
    return np.split(xy[keep], np.cumsum(keep)[ends[:-1] - 1])


def _above_or_below(graph: LaneGraph, mask: np.ndarray) -> np.ndarray:
    """The nodes that pass those in `mask` on another level."""
    if np.ptp(graph.z) < LEVEL_M:
        return graph.mask([])
    pairs = cKDTree(graph.xy[mask]).sparse_distance_matrix(graph.tree, MAX_DISTANCE_M, output_type="ndarray")
    return graph.mask(pairs["j"][abs(graph.z[mask][pairs["i"]] - graph.z[pairs["j"]]) > LEVEL_M])


def _evenly(graph: LaneGraph, nodes: list[int], way: np.ndarray) -> np.ndarray:
    """The line through `nodes` at even spacing. Where the map ends too soon around `way`, it goes straight on."""
    line, first, last = graph.xy[nodes], nodes[0], nodes[-1]
    behind = max(BEHIND_M - norm(graph.xy[way[0]] - line[0]), 0) * (graph.previous[first] == first)
    beyond = max(BEYOND_M - norm(graph.xy[way[-1]] - line[-1]), 0) * (graph.next[last] == last)
    line = np.concat([line[:1] - behind * graph.direction[first], line, line[-1:] + beyond * graph.direction[last]])
    return evenly(line)


def spans(paths: list[np.ndarray], log: np.ndarray) -> np.ndarray:
    """The arc length on each evenly spaced path of a log's first and last point, as (paths, 2)."""
    lines = [np.column_stack([path, np.arange(len(path)) * PATH_SPACING_M]) for path in paths]
    return np.column_stack(route_span(lines, log[:, :2].astype(np.float64)))
