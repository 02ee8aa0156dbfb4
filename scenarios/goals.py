"""Goal regions: the outlines that a task's car has to enter."""

from collections.abc import Sequence

import numpy as np

from routegym.arrays import Array, namespace
from routegym.geometry import box_meets_segment, norm, project, simplify, winding
from routegym.scenarios.lanes import LaneGraph

_TOUCH_M = 0.5  # a car whose centre passes this close to a region has its body well inside
_KEPT_M = 40.0  # of a goal lane, either side of the goal: more than a car can be past it and on route
_PAIRS_AT_ONCE = 1 << 18  # of points and edges


def passes_edge(x0: Array, y0: Array, x: Array, y: Array, edge: Array) -> Array:
    """Whether a step from (x0, y0) to (x, y) crosses or touches an edge, given as x, y, dx and dy."""
    dx, dy = x - x0 + 1e-4, y - y0  # so that a standing car has a heading too
    length = namespace(x).sqrt(dx * dx + dy * dy)
    size = length + 2 * _TOUCH_M, 2 * _TOUCH_M
    return box_meets_segment(x - dx / 2, y - dy / 2, dx / length, dy / length, size, edge)


def region_of(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """The union of polygons (n, 2), as rows of x and y at both ends of their anticlockwise edges."""
    edges = [np.empty((0, 4))]
    for outline in outlines:
        (x, y), (next_x, next_y) = outline.T, np.roll(outline, -1, axis=0).T
        corners = outline if (x * next_y - y * next_x).sum() >= 0 else outline[::-1]
        edges.append(np.column_stack([corners, np.roll(corners, -1, axis=0)]))
    return np.concat(edges)


def lane_outlines(graph: LaneGraph, in_goal: np.ndarray, goal: np.ndarray) -> list[np.ndarray]:
    """The outlines of the lanes at the nodes `in_goal`, near the point `goal`."""
    nodes = np.flatnonzero(in_goal & (norm(graph.xy - goal) < _KEPT_M))
    outlines = []
    for run in np.split(nodes, np.flatnonzero((np.diff(nodes) > 1) | (np.diff(graph.lane[nodes]) != 0)) + 1):
        if len(run) > 1:
            left = graph.direction[run, ::-1] * [-1, 1] * graph.half_width[run, None]
            outline = np.concat([graph.xy[run] - left, (graph.xy[run] + left)[::-1]])
            corners = np.isin(np.arange(len(outline)), [0, len(run) - 1, len(run), len(outline) - 1])
            outlines.append(outline[simplify(outline, corners, tolerance=0.1)])
    return outlines


def way_in(region: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The shortest step (n, 2) from each point into a region, which is 0 for a point inside."""
    (x0, y0), (dx, dy) = region[:, :2].T, (region[:, 2:] - region[:, :2]).T
    steps = []
    for block in np.array_split(points, 1 + len(points) * len(region) // _PAIRS_AT_ONCE):
        x, y = block[:, :1], block[:, 1:2]
        share, squared = project(x - x0, y - y0, dx, dy)
        closest = np.arange(len(block)), squared.argmin(axis=1)
        step = np.column_stack([(x0 + share * dx - x)[closest], (y0 + share * dy - y)[closest]])
        steps.append(step * (winding(x, y, (x0, y0, dx, dy)).sum(axis=1, keepdims=True) == 0))
    return np.concat(steps)
