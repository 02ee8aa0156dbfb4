"""Which lanes the sparse points of a route can mean."""

from typing import Any, NamedTuple

import numpy as np

from routegym import checks
from routegym.geometry import arc_lengths, norm, simplify, to_frame
from routegym.scenarios.lanes import NODE_SPACING_M, LaneGraph
from routegym.scenarios.scenario import LEVEL_M

MAX_POINTS = 100_000
OFF_MAP_M = 5.0  # how far a point may lie outside every lane
_JUNCTION_M = 15.0  # from the middle of a wide junction to its right turns
_ABREAST_M = 100.0  # from a point to the farthest lane beside it
_TOUCH_M = 1.0  # a lane whose edge is this close holds a point
_ON_CENTRE_M = 0.25  # points that are all this close to a lane's centre came from a router that knows the lanes
_DOUBT_M = 0.75  # a lane is meant if its centre is within this, plus twice the distance to the closest one
_CROSSING_COS = 0.75
_SPARSE_M = 8.0  # points that are closer together than this say nothing more about the way
_STRAIGHT_M = 50.0  # nor do those of a dense line that are closer than this, where it runs straight
_MAX_LANE_POINTS = 2000  # of one of two lanes that are listed side by side
_NEXT_LANE_M = (1.5, 12.0)  # between the ends of lanes that lie side by side, which may be cut askew
# The metres of driving that a route would rather do than miss a point by a metre, sideways and along the lane.
_SIDEWAYS_COST, _ALONG_COST = 10.0, 2.0


class Stop(NamedTuple):
    """A point that a route passes, and the nodes at which it can."""

    number: int  # among the points as they were given
    xy: np.ndarray  # relative to the graph's origin
    nodes: np.ndarray
    costs: np.ndarray  # of passing at each, in metres
    held_by: int  # the lane that the point lies in, or -1


class _Around(NamedTuple):
    """The routable nodes around a point, and where it lies from the stretch of lane at each."""

    nodes: np.ndarray
    ahead: np.ndarray
    distance: np.ndarray  # from the stretch's centre line
    outside: np.ndarray  # its edge; negative within the lane

    def where(self, mask: np.ndarray) -> "_Around":
        return _Around(*(field[mask] for field in self))


def stops(graph: LaneGraph, origin: np.ndarray, given: np.ndarray, z: np.ndarray) -> list[Stop]:
    """Of the points `given` in map coordinates, those that decide a route, each with the nodes that it can mean."""
    xy = given - origin
    around = {number: _around(graph, xy[number], z[number]) for number in _sparse(xy, range(len(xy)))}
    doubtful = np.flatnonzero(graph.tree.query(xy)[0] > OFF_MAP_M)
    for number in sorted({*around, *doubtful.tolist()}):
        if not _on_map(around.get(number) or _around(graph, xy[number], z[number])):
            mirrored = all(_on_map(_around(graph, point * [1, -1] - origin, np.nan)) for point in given[list(around)])
            raise ValueError(_off_map(graph, origin, given, number, mirrored))
    exact = all(each.distance.min() <= _ON_CENTRE_M for each in around.values())
    deciding = _sparse(xy, _without_steps_back(graph, xy))
    local = graph.around(xy[deciding], _ABREAST_M)
    return [_stop(local, number, xy[number], _around(local, xy[number], z[number]), exact) for number in deciding]


def named(number: int, xy: np.ndarray) -> str:
    """A point as an error calls it."""
    return f"points[{number}], ({xy[0]:.1f}, {xy[1]:.1f})"


def coordinates(points: Any) -> tuple[np.ndarray, np.ndarray]:
    """The x and y of points, and their heights or NaN."""
    if not isinstance(points, np.ndarray) and np.iterable(points):
        points = list(points)
    xy = checks.points("points", points)
    if not 2 <= len(xy) <= MAX_POINTS:
        raise ValueError(f"points must hold from 2 to {MAX_POINTS:,} points, not {len(xy):,}")
    if abs(xy).max() > 1e9:
        number = int(abs(xy).max(axis=1).argmax())
        raise ValueError(f"points[{number}], {xy[number].tolist()}, is off the map")
    z = [getattr(point, "z", np.nan) if checks.is_point(point) else [*point, np.nan][2] for point in points]
    return xy, np.array(z, float)


def _off_map(graph: LaneGraph, origin: np.ndarray, given: np.ndarray, number: int, mirrored: bool) -> str:
    lanes = graph.xy[graph.routable] + origin
    (left, bottom), (right, top) = lanes.min(axis=0), lanes.max(axis=0)
    hint = f"The lanes span x from {left:.0f} to {right:.0f} and y from {bottom:.0f} to {top:.0f}"
    if mirrored:
        hint = "The points fit with y negated, as CARLA's have to be"
    return (
        f"{named(number, given[number])}, is off the map: {norm(lanes - given[number]).min():.0f} m from a lane. {hint}"
    )


def _sparse(xy: np.ndarray, numbers: range | list[int]) -> list[int]:
    """The first and the last of some points, and those between them that say something of the way."""
    kept = [numbers[0]]
    for number in numbers[1:-1]:
        if norm(xy[number] - xy[kept[-1]]) >= _SPARSE_M:
            kept.append(number)
    if len(kept) > 1 and norm(xy[numbers[-1]] - xy[kept[-1]]) < _SPARSE_M:
        kept.pop()
    kept.append(numbers[-1])
    arc = arc_lengths(xy[kept])
    needed = np.diff(arc // _STRAIGHT_M, prepend=-1) > 0
    needed |= np.maximum(np.diff(arc, prepend=-np.inf), np.diff(arc, append=np.inf)) > 2 * _SPARSE_M
    return np.array(kept)[simplify(xy[kept], needed, _TOUCH_M)].tolist()


def _without_steps_back(graph: LaneGraph, xy: np.ndarray) -> list[int]:
    """The points, less those along lanes that are listed side by side for a lane change, as Lanelet2's routes do.

    The list then steps back from the end of one lane to the start of the next. The first start and last end stay.
    """
    step = np.diff(xy, axis=0)
    nodes = graph.tree.query(xy, k=range(1, min(6, len(graph.xy)) + 1))[1]
    ends = np.stack([graph.direction[nodes[:-1]], graph.direction[nodes[1:]]])
    against = ((ends * step[:, None]).sum(axis=-1) < -0.5 * norm(step)[:, None]).any(axis=2).all(axis=0)
    turns_back = np.zeros(len(step), bool)
    turns_back[1:-1] = ((step[1:-1] * step[:-2]).sum(axis=1) <= 0) & ((step[1:-1] * step[2:]).sum(axis=1) <= 0)
    keep = np.ones(len(xy), bool)
    for end in np.flatnonzero(against & turns_back).tolist():
        back, first_gap = _first_beside(xy[end - 1 :: -1], xy[end + 1])
        on, last_gap = _first_beside(xy[end + 2 :], xy[end])
        if _NEXT_LANE_M[0] <= max(first_gap, last_gap) <= _NEXT_LANE_M[1]:
            keep[end - back : end + 2 + on] = False
        elif norm(step[end]) <= _NEXT_LANE_M[1]:
            keep[end + 1] = False
    return np.flatnonzero(keep).tolist()


def _first_beside(line: np.ndarray, point: np.ndarray) -> tuple[int, float]:
    """Which of a line's points is closest to `point` on its first pass within a lane's width, and how close."""
    gaps = norm(line[:_MAX_LANE_POINTS] - point)
    closest = int(((gaps <= _NEXT_LANE_M[1]) & (np.diff(gaps, append=np.inf) > 0)).argmax())
    return closest, gaps[closest]


def _around(graph: LaneGraph, xy: np.ndarray, z: float) -> _Around:
    """The lanes around a point: on the level of `z`, if a lane there holds the point."""
    nodes, _ = graph.near(xy, max(_JUNCTION_M, graph.half_width.max() + OFF_MAP_M) + NODE_SPACING_M)
    ahead, left = to_frame(*(xy - graph.xy[nodes]).T, *graph.direction[nodes].T)
    # A node stands for its lane up to halfway to the next. One on a lane of no length has no heading.
    before, after = (norm(graph.xy[pointer[nodes]] - graph.xy[nodes]) / 2 for pointer in (graph.previous, graph.next))
    distance = np.hypot(left, ahead - ahead.clip(-before, after))
    distance = np.where(graph.direction[nodes].any(axis=1), distance, norm(xy - graph.xy[nodes]))
    around = _Around(nodes, ahead, distance, distance - graph.half_width[nodes])
    level = around.where(abs(graph.z[nodes] - z) < LEVEL_M)
    return level if (level.outside <= _TOUCH_M).any() else around


def _on_map(around: _Around) -> bool:
    return bool((around.outside <= OFF_MAP_M).any())


def _stop(graph: LaneGraph, number: int, xy: np.ndarray, around: _Around, exact: bool) -> Stop:
    """A point means the lanes that it is in, on any level, or between; or any lane through its junction."""
    closest, holding = around.distance.argmin(), around.outside <= _TOUCH_M
    meant = around.distance <= 2 * around.distance[closest] + _DOUBT_M
    meant |= holding & (abs(graph.z[around.nodes] - graph.z[around.nodes[closest]]) >= LEVEL_M)
    if not exact and _lanes_cross(graph, around.nodes[holding]):
        meant |= around.distance <= _JUNCTION_M
    nodes = np.flatnonzero(graph.abreast(graph.mask(around.nodes[meant])))
    ahead, left = to_frame(*(xy - graph.xy[nodes]).T, *graph.direction[nodes].T)
    costs = _SIDEWAYS_COST * abs(left) + _ALONG_COST * np.maximum(abs(ahead), norm(xy - graph.xy[nodes]) - abs(left))
    held_by = graph.source[around.nodes[closest]] if around.outside[closest] < 0 else -1
    return Stop(number, xy, graph.whole[nodes], costs, int(held_by))


def _lanes_cross(graph: LaneGraph, nodes: np.ndarray) -> bool:
    nodes = nodes[graph.direction[nodes].any(axis=1)]
    askew = abs(graph.direction[nodes] @ graph.direction[nodes].T) < _CROSSING_COS
    return bool((askew & (graph.lane[nodes, None] != graph.lane[nodes])).any())
