"""The road surface, as the pieces of lane that the off-road test measures against."""

import numpy as np

from routegym.arrays import Array, namespace
from routegym.geometry import norm, project, simplify
from routegym.scenarios.lanes import LaneGraph

OVERHANG_M = 1.0  # how far a car's side may stick out past a lane's edge: maps and logs are no more exact
MAX_FLANK_M = 1.5  # a wider vehicle is tested as if it were twice this wide
_RUN_OUT_M = 4.0  # road added where the map ends, so that one step past a goal there is not off the road


def road_pieces(graph: LaneGraph) -> np.ndarray:
    """Rows of x, y and half-width at both ends of each straight piece of lane."""
    rows = np.column_stack([graph.xy, graph.half_width])
    kept = np.flatnonzero(simplify(rows, graph.mask([*graph.first, *graph.last]), tolerance=0.1))
    pairs = np.stack([kept[:-1], kept[1:]])[:, graph.lane[kept[:-1]] == graph.lane[kept[1:]]]
    gaps = graph.joins[:, norm(np.subtract(*graph.xy[graph.joins])) > 0.5]
    for ends, pointer, sign in ((graph.first, graph.previous, -1), (graph.last, graph.next, 1)):
        dead = ends[(pointer[ends] == ends) & graph.routable[ends]]
        rows[dead, :2] += sign * _RUN_OUT_M * graph.direction[dead]
    return np.concat(rows[np.concat([pairs, gaps], axis=1)], axis=1)


def on_piece(x: Array, y: Array, piece: Array) -> Array:
    """Whether (x, y) is on a piece of road, given as its six columns, or within the overhang of it."""
    x0, y0, half0, x1, y1, half1 = piece
    share, squared = project(x - x0, y - y0, x1 - x0, y1 - y0)
    return squared <= (half0 + share * (half1 - half0) + OVERHANG_M) ** 2


def flanks(x: Array, y: Array, cos: Array, sin: Array, width: Array) -> list[tuple[Array, Array]]:
    """The x and y of the middle of a car's left and right side. Both must be on the road."""
    side = namespace(x).minimum(width / 2, MAX_FLANK_M)
    return [(x - side * sin, y + side * cos), (x + side * sin, y - side * cos)]


def on_road(road: np.ndarray, pose: np.ndarray, width: float) -> bool:
    """Whether a car at `pose` (x, y, yaw) is on the road, by a search of every piece."""
    sides = flanks(pose[0], pose[1], np.cos(pose[2]), np.sin(pose[2]), width)
    return all(on_piece(x, y, road.T).any() for x, y in sides)
