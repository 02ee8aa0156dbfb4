"""The road surface, as the pieces that the off-road test measures against, and its kerbs."""

import numpy as np

from routegym.arrays import Array, namespace
from routegym.geometry import box_meets_segment, norm, project, simplify
from routegym.scenarios.lanes import LaneGraph
from routegym.scenarios.scenario import LEVEL_M, Scene

OVERHANG_M = 1.0  # how far a car's side may stick out past a lane's edge: maps and logs are no more exact
MAX_FLANK_M = 1.5  # a wider vehicle is tested as if it were twice this wide
_KERB_OVERHANG_M = 0.5  # and past a kerb
_MIN_CORE_WIDTH_M = 0.4
_RUN_OUT_M = 4.0  # road added where the lanes end, so that one step past a goal there is not off the road


def lane_pieces(graph: LaneGraph, has_edges: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rows of x, y and half-width at both ends of each straight piece of lane, and the heights of those ends.

    A piece has round ends. Where the source has edges, a lane's last one is drawn in so that it stays within them.
    """
    rows = np.column_stack([graph.xy, graph.half_width, graph.z / 5])  # heights need only be right to 0.5 m
    kept = np.flatnonzero(simplify(rows, graph.mask([*graph.first, *graph.last]), tolerance=0.1))
    pairs = np.stack([kept[:-1], kept[1:]])[:, graph.lane[kept[:-1]] == graph.lane[kept[1:]]]
    gaps = graph.joins[:, norm(np.subtract(*graph.xy[graph.joins])) > 0.5]
    for ends, pointer, sign in ((graph.first, graph.previous, -1), (graph.last, graph.next, 1)):
        dead = ends[(pointer[ends] == ends) & (graph.routable[ends] | has_edges)]
        added = -graph.half_width[dead, None] if has_edges else _RUN_OUT_M
        rows[dead, :2] += sign * added * graph.direction[dead]
    ends = np.concat([pairs, gaps], axis=1)
    return np.concat(rows[ends, :3], axis=1), graph.z[ends].T


def piece_outlines(road: np.ndarray, corners: int) -> np.ndarray:
    """Each piece as a polygon (pieces, 2 * corners, 2): a half circle round its end, and then one round its start."""
    start, end = road[:, None, :3], road[:, None, 3:]
    heading = np.arctan2(end[..., 1] - start[..., 1], end[..., 0] - start[..., 0])
    around = heading + np.linspace(-0.5, 0.5, corners) * np.pi
    rim = np.stack([np.cos(around), np.sin(around)], axis=-1)
    return np.concat([end[..., :2] + end[..., 2:] * rim, start[..., :2] - start[..., 2:] * rim], axis=1)


def on_piece(x: Array, y: Array, piece: Array) -> tuple[Array, Array]:
    """Whether (x, y) is on a piece of road, given as its six columns, or within the overhang; and how far along."""
    x0, y0, half0, x1, y1, half1 = piece
    share, squared = project(x - x0, y - y0, x1 - x0, y1 - y0)
    return squared <= (half0 + share * (half1 - half0) + OVERHANG_M) ** 2, share


def flanks(x: Array, y: Array, cos: Array, sin: Array, width: Array) -> list[tuple[Array, Array]]:
    """The x and y of the middle of a car's left and right side. Both must be on the road."""
    side = namespace(x).minimum(width / 2, MAX_FLANK_M)
    return [(x - side * sin, y + side * cos), (x + side * sin, y - side * cos)]


def on_kerb(x: Array, y: Array, cos: Array, sin: Array, width: Array, kerb: Array) -> Array:
    """Whether a kerb, given as x, y, dx and dy, runs under the middle of a car."""
    core = namespace(x).clip(width - 2 * _KERB_OVERHANG_M, _MIN_CORE_WIDTH_M, 2 * OVERHANG_M)
    return box_meets_segment(x, y, cos, sin, (2 * OVERHANG_M, core), kerb)


def on_road(scene: Scene, pose: np.ndarray, width: float, z: float = 0.0) -> bool:
    """Whether a car at `pose` (x, y, yaw) and height `z` is on the road, by a search of everything."""
    return all_on_road(scene, np.array([[*pose[:3], z]]), width)


def all_on_road(scene: Scene, poses: np.ndarray, width: float) -> bool:
    """Whether a car is on the road at all of `poses`, which are rows of x, y, yaw and height."""
    x, y, yaw, z = poses.T[:, :, None]
    for flank in flanks(x, y, np.cos(yaw), np.sin(yaw), width):
        on, share = on_piece(*flank, scene.road.T)
        if len(scene.road_z):
            on &= abs(scene.road_z[:, 0] + share * np.diff(scene.road_z)[:, 0] - z) < LEVEL_M
        if not on.any(axis=1).all():
            return False
    return not len(scene.kerbs) or not meets_a_kerb(scene, poses, width, poses[:, 3]).any()


def meets_a_kerb(scene: Scene, poses: np.ndarray, width: float, z: np.ndarray) -> np.ndarray:
    """Whether a car is on a kerb at each of `poses` (rows of x, y and yaw) and heights `z`."""
    a, b = scene.kerbs[:, :2], scene.kerbs[:, 2:]
    low, high = np.minimum(a, b) - MAX_FLANK_M, np.maximum(a, b) + MAX_FLANK_M
    x, y = poses[:, :1], poses[:, 1:2]
    pose, kerb = np.nonzero((x > low[:, 0]) & (x < high[:, 0]) & (y > low[:, 1]) & (y < high[:, 1]))
    x, y, yaw = poses[pose, :3].T
    meets = on_kerb(x, y, np.cos(yaw), np.sin(yaw), width, (*a[kerb].T, *(b - a)[kerb].T))
    if len(scene.kerb_z):
        meets &= abs(scene.kerb_z[kerb] - z[pose]) < LEVEL_M
    return np.bincount(pose[meets], minlength=len(poses)) > 0
