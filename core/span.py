"""Where a drive starts and ends on each on-route path, on routes that may pass near themselves."""

import numpy as np

from routegym.geometry import arc_lengths, norm, project
from routegym.projection import MAX_DISTANCE_M, TIE_SHARE, reach, tie_cost

PARKED_M = 0.1  # a log that gains less than this has no way to go
_TIE_M = 0.1  # passes of one place differ by this much through their sampling alone
_FOLLOW_STEP_M = 4.0


def _projections(line: np.ndarray, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each segment: its distance from `xy`, and the arc length and share at its closest point."""
    step = line[1:] - line[:-1]
    share, squared = project(xy[0] - line[:-1, 0], xy[1] - line[:-1, 1], step[:, 0], step[:, 1])
    return np.sqrt(squared), line[:-1, 2] + share * step[:, 2], share


def passes(line: np.ndarray, xy: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The distance and arc length of each pass of `line` by `xy` within `margin` of the closest."""
    distance, arc, share = _projections(line, xy)
    is_pass = distance <= distance.min() + margin
    is_pass[:-1] &= share[:-1] < 1
    is_pass[1:] &= (share[1:] > 0) | (share[:-1] == 1)
    is_pass[distance.argmin()] = True
    return distance[is_pass], arc[is_pass]


def _near(line: np.ndarray, xy: np.ndarray, arc: float, radius: float) -> tuple[float, float]:
    """The distance and arc length of the point closest to `xy` within `radius` of `arc` along `line`."""
    first, end = line[:, 2].searchsorted([arc - radius, arc + radius])
    first = min(max(int(first) - 1, 0), len(line) - 2)
    distance, arcs, _ = _projections(line[first : max(end + 1, first + 2)], xy)
    squared = distance**2 + 1e12 * (abs(arcs - arc) > radius)
    rivals = (squared <= squared.min() + TIE_SHARE * radius**2).nonzero()[0].tolist()
    best = min(rivals, key=lambda i: tie_cost(squared.item(i), arcs.item(i), arc, radius))
    return distance[best], arcs[best]


def _follow(line: np.ndarray, log: np.ndarray, arc: float, max_distance: float) -> tuple[float, float]:
    """Track `log` along `line` from `arc`; the distance and arc length at its last point."""
    distance = 0.0
    for xy, moved in zip(log[1:], norm(np.diff(log, axis=0)), strict=True):
        distance, arc = _near(line, xy, arc, float(reach(moved, max_distance)))
    return distance, arc


def _start(line: np.ndarray, log: np.ndarray, at_first_point: bool, max_distance: float) -> float:
    distance, arc = passes(line, log[0], max_distance)
    if len(arc) == 1:
        return arc[0]
    first_distance, first_arc = _near(line, log[0], line[0, 2], 2 * max_distance)
    if at_first_point and first_distance <= distance.min() + max_distance:
        return first_arc
    if len(log) > 2:  # at a crossing, the right pass is the one that the log goes on along
        ahead = [_follow(line, log[:4], a, max_distance) for a in arc]
        distance = distance + [d + max(a - end, 0) for a, (d, end) in zip(arc, ahead, strict=True)]
    return arc[(distance <= distance.min() + _TIE_M).argmax()]


def _goal(line: np.ndarray, log: np.ndarray, start: float, at_last_point: bool, max_distance: float) -> float:
    distance, arc = passes(line, log[-1], max_distance)
    if len(arc) == 1:
        return arc[0]
    if len(log) > 2:
        followed_distance, followed = _follow(line, log, start, max_distance)
        sparse = norm(np.diff(log, axis=0)).max() > _FOLLOW_STEP_M + 2 * max_distance
        if followed_distance <= distance.min() + (_TIE_M if sparse else max_distance):
            return followed
    if at_last_point:
        return arc[-1]
    closest = arc[distance <= distance.min() + _TIE_M]
    return closest[(closest > start + _TIE_M).argmax()]


def route_span(
    lines: list[np.ndarray], log: np.ndarray, max_distance: float = MAX_DISTANCE_M
) -> tuple[np.ndarray, np.ndarray]:
    """The arc length of the start and of the goal on each line (rows of x, y and arc length).

    They are found by following `log` (n, 2). A line that begins after the start, or ends before the goal,
    gets an arc length outside its own, so that it cannot pay for more of the route than it covers.
    """
    if len(log) > 2:
        keep = np.diff(arc_lengths(log) // _FOLLOW_STEP_M, prepend=-1) > 0
        keep[[1, -1]] = True
        log = log[keep]
    before = norm(np.array([line[0, :2] for line in lines]) - log[0])
    after = norm(np.array([line[-1, :2] for line in lines]) - log[-1])
    start, goal = np.empty((2, len(lines)))
    for i, line in enumerate(lines):
        start[i] = _start(line, log, before.min() <= max_distance, max_distance)
        goal[i] = _goal(line, log, start[i], after.min() <= _TIE_M, max_distance)
    if len(lines) > 1:
        start -= _shortfall([line[1::-1] for line in lines], log[0], start, max_distance)
        goal += _shortfall([line[-2:] for line in lines], log[-1], goal, max_distance)
    return start, goal


def _shortfall(tips: list[np.ndarray], xy: np.ndarray, arc: np.ndarray, max_distance: float) -> np.ndarray:
    """How much farther `xy` lies past each line's tip (its outermost segment) than past the best line's."""
    inner, outer = np.stack(tips, axis=1)
    outward, gap = (outer - inner)[:, :2], xy - outer[:, :2]
    past = (outward * gap).sum(axis=1) / norm(outward)
    past = np.where(abs(arc - outer[:, 2]) < 1e-6, np.where(norm(gap) > 6 * max_distance, norm(gap), past), 0)
    past -= past.min()
    return np.where(past > max_distance, past, 0)
