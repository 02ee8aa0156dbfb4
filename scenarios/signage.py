"""Made-up speed limits and stop lines, for drives on a map that lacks them."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from routegym.scenarios.lanes import PARALLEL_COS, Lane, LaneGraph
from routegym.scenarios.phases import clusters
from routegym.scenarios.recording import Light
from routegym.scenarios.scenario import LEVEL_M

TOWN_LIMIT_M_S = 50 / 3.6
_TOUCH_M = 1.5  # lanes that cross have nodes this close
_CROSSING_COS = 0.3  # lanes that meet at under 73 degrees may only be merging, as at a roundabout or a slip road
_SAME_JUNCTION_M = 10.0  # between two places where lanes meet
_CLEAR_M = 5.0  # from a stop line to any such place
_WIDEST_JUNCTION_M = 60.0
_MOUTH_NODES = 8  # how far a stop line moves back, to where the junction's own lanes begin


def with_limits(lanes: Sequence[Lane]) -> list[Lane]:
    """The lanes, each with a limit: its own, the lowest on the nearest lanes that lead to it, or `TOWN_LIMIT_M_S`."""
    limits = {index: lane.speed_limit for index, lane in enumerate(lanes) if lane.speed_limit > 0}
    newest = limits.copy()
    while newest:
        inherited: dict[int, float] = {}
        for index, limit in newest.items():
            for after in lanes[index].successors:
                if after not in limits:
                    inherited[after] = min(limit, inherited.get(after, limit))
        limits |= inherited
        newest = inherited
    return [
        lane if lane.speed_limit > 0 else lane._replace(speed_limit=limits.get(index, TOWN_LIMIT_M_S))
        for index, lane in enumerate(lanes)
    ]


def junction_lights(graph: LaneGraph, origin: np.ndarray) -> list[list[Light]]:
    """For each junction at which lanes cross, a light with no cycle on every lane that leads in."""
    junction = _junctions(graph)
    before, after = graph.along
    enters = (junction[before] < 0) & (junction[after] >= 0) & ~graph.reserved[before]
    trails, entered = _trails(graph, before[enters]), junction[after[enters]]
    # A lane may be clear of the others for a few metres in the middle of a junction.
    from_outside = (junction[trails] != entered[:, None]).all(axis=1)
    # A line stands at a fork just before the junction or, failing that, at the end of a lane.
    ways_on = np.bincount(graph.joins[0], minlength=len(graph.xy))
    entries = trails[np.arange(len(trails)), np.minimum(ways_on[trails], 2).argmax(axis=1)]

    found = []
    for number in np.unique(entered):
        stops = np.unique(entries[from_outside & (entered == number)])
        if len(stops) > 1 and np.ptp(graph.xy[stops], axis=0).max() < _WIDEST_JUNCTION_M:
            found.append([Light(graph.lane.item(stop), graph.xy[stop] + origin) for stop in stops])
    return found


def _junctions(graph: LaneGraph) -> np.ndarray:
    """The number of the junction that each node is in, or -1."""
    nodes, crosses = _meetings(graph)
    if not crosses.any():
        return np.full(len(graph.xy), -1)
    meetings = cKDTree(graph.xy[nodes])
    cluster = clusters(meetings, _SAME_JUNCTION_M)
    distance, nearest = meetings.query(graph.xy, distance_upper_bound=_CLEAR_M)
    nearest = np.where(distance < np.inf, nearest, 0)
    inside = (distance < np.inf) & (abs(graph.z - graph.z[nodes[nearest]]) < LEVEL_M)
    inside &= np.isin(cluster[nearest], cluster[crosses])
    return np.where(inside, cluster[nearest], -1)


def _meetings(graph: LaneGraph) -> tuple[np.ndarray, np.ndarray]:
    """The nodes at which lanes meet at an angle, and whether they cross there."""
    a, b = graph.tree.query_pairs(_TOUCH_M, output_type="ndarray").T
    agree = (graph.direction[a] * graph.direction[b]).sum(axis=1)
    driven = graph.routable & ~graph.reserved
    meet = (abs(agree) < PARALLEL_COS) & driven[a] & driven[b] & (abs(graph.z[a] - graph.z[b]) < LEVEL_M)
    meet &= graph.lane[a] != graph.lane[b]
    nodes = np.union1d(a[meet], b[meet])
    return nodes, graph.mask(a[meet & (agree < _CROSSING_COS)])[nodes]


def _trails(graph: LaneGraph, nodes: np.ndarray) -> np.ndarray:
    """A row for each node: itself, and those that lead up to it, the closest first."""
    trail = [nodes]
    for _ in range(_MOUTH_NODES):
        trail.append(graph.previous[trail[-1]])
    return np.column_stack(trail)
